//! Decodes a chart's `options`.

use crate::manifest::field::Field;
use crate::manifest::kinds::metadata::read_labels;
use crate::manifest::mapping::Mapping;
use crate::{
    ChartOptions, DeletionPropagation, InstallOptions, Labels, UninstallOptions, UpgradeOptions,
};

const MAX_DESCRIPTION_BYTES: usize = 512;
const MAX_RECORD_LABELS: usize = 20;

/// The labels that Helm itself puts on a release record.
const HELM_RECORD_LABELS: [&str; 6] = [
    "name",
    "owner",
    "status",
    "version",
    "createdAt",
    "modifiedAt",
];

const PROPAGATION_POLICIES: [(&str, DeletionPropagation); 3] = [
    ("background", DeletionPropagation::Background),
    ("foreground", DeletionPropagation::Foreground),
    ("orphan", DeletionPropagation::Orphan),
];

/// Decodes the fields of `options`.
pub fn decode(fields: &mut Mapping) -> Option<ChartOptions> {
    Some(ChartOptions {
        timeout: fields.optional("timeout", |field| field.duration(1)),
        wait: fields.flag("wait"),
        wait_for_jobs: fields.flag("waitForJobs"),
        atomic: fields.flag("atomic"),
        skip_crds: fields.flag("skipCRDs"),
        skip_schema_validation: fields.flag("skipSchemaValidation"),
        disable_open_api_validation: fields.flag("disableOpenAPIValidation"),
        disable_hooks: fields.flag("disableHooks"),
        dependency_update: fields.flag("dependencyUpdate"),
        run_tests: fields.flag("runTests"),
        labels: fields.or_default("labels", read_record_labels),
        description: fields.or_default("description", read_description),
        enable_client_cache: fields.flag("enableClientCache"),
        pass_credentials_all: fields.flag("passCredentialsAll"),
        post_render_strategy: fields.optional("postRenderStrategy", read_post_render_strategy),
        install_options: fields
            .nested("installOptions", decode_install)
            .unwrap_or_default(),
        upgrade_options: fields
            .nested("upgradeOptions", decode_upgrade)
            .unwrap_or_default(),
        uninstall_options: fields
            .nested("uninstallOptions", decode_uninstall)
            .unwrap_or_default(),
    })
}

fn read_record_labels(field: &Field) -> Option<Labels> {
    let labels = read_labels(field)?;
    for key in labels.keys() {
        if HELM_RECORD_LABELS.contains(&key.as_str()) || key.starts_with("towline.dev/") {
            return field.refuse(format!("the label `{key}` is reserved; choose another"));
        }
    }
    if labels.len() > MAX_RECORD_LABELS {
        return field.refuse(format!(
            "there are more labels than the limit of {MAX_RECORD_LABELS}"
        ));
    }
    Some(labels)
}

fn read_description(field: &Field) -> Option<String> {
    let description = field.validated_text::<String>()?;
    if description.len() > MAX_DESCRIPTION_BYTES {
        return field.refuse(format!(
            "it is longer than the limit of {MAX_DESCRIPTION_BYTES} bytes"
        ));
    }
    Some(description)
}

fn read_post_render_strategy(field: &Field) -> Option<String> {
    let choices = ["combined", "separate", "nohooks"].map(|name| (name, name));
    field.one_of(&choices).map(str::to_owned)
}

fn decode_install(fields: &mut Mapping) -> Option<InstallOptions> {
    Some(InstallOptions {
        create_namespace: fields.optional("createNamespace", Field::boolean),
        replace: fields.optional("replace", Field::boolean),
        take_ownership: fields.flag("takeOwnership"),
        disable_hooks: fields.flag("disableHooks"),
        recover_after_consecutive_failures: fields
            .optional("recoverAfterConsecutiveFailures", |field| field.integer(0)),
    })
}

fn decode_upgrade(fields: &mut Mapping) -> Option<UpgradeOptions> {
    Some(UpgradeOptions {
        recreate: fields.or_default("recreate", read_recreate),
        max_history: fields.optional("maxHistory", |field| field.integer(1)),
        force: fields.flag("force"),
        reset_values: fields.flag("resetValues"),
        reuse_values: fields.flag("reuseValues"),
        reset_then_reuse_values: fields.flag("resetThenReuseValues"),
        cleanup_on_fail: fields.flag("cleanupOnFail"),
        sub_notes: fields.flag("subNotes"),
        upgrade_crds: fields.flag("upgradeCRDs"),
        take_ownership: fields.flag("takeOwnership"),
        disable_hooks: fields.flag("disableHooks"),
    })
}

fn read_recreate(field: &Field) -> Option<bool> {
    let recreates_pods = field.boolean()?;
    if recreates_pods {
        field.warn(
            "each upgrade will delete the pods of the release's workloads; \
             Sveltos ignores this field",
        );
    }
    Some(recreates_pods)
}

fn decode_uninstall(fields: &mut Mapping) -> Option<UninstallOptions> {
    Some(UninstallOptions {
        keep_history: fields.flag("keepHistory"),
        deletion_propagation: fields.or_default("deletionPropagation", |field| {
            field.one_of(&PROPAGATION_POLICIES)
        }),
        disable_hooks: fields.flag("disableHooks"),
    })
}
