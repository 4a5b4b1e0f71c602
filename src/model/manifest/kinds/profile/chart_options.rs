//! A chart's `options`.

use super::fields::{Field, Fields};
use super::metadata::labels;
use crate::{ChartOptions, InstallOptions, Labels, Propagation, UninstallOptions, UpgradeOptions};

const MAX_DESCRIPTION_BYTES: usize = 512;
const MAX_LABELS: usize = 20;
const HELMS_LABELS: [&str; 6] = [
    "name",
    "owner",
    "status",
    "version",
    "createdAt",
    "modifiedAt",
];

pub fn decode(fields: &mut Fields) -> Option<ChartOptions> {
    let strategies = ["combined", "separate", "nohooks"].map(|name| (name, name.to_owned()));
    Some(ChartOptions {
        timeout: fields.take("timeout").and_then(|field| field.duration(1)),
        wait: fields.flag("wait"),
        wait_for_jobs: fields.flag("waitForJobs"),
        atomic: fields.flag("atomic"),
        skip_crds: fields.flag("skipCRDs"),
        skip_schema_validation: fields.flag("skipSchemaValidation"),
        disable_open_api_validation: fields.flag("disableOpenAPIValidation"),
        disable_hooks: fields.flag("disableHooks"),
        dependency_update: fields.flag("dependencyUpdate"),
        run_tests: fields.flag("runTests"),
        labels: fields
            .take("labels")
            .and_then(|field| record_labels(&field))
            .unwrap_or_default(),
        description: fields
            .take("description")
            .and_then(|field| description(&field))
            .unwrap_or_default(),
        enable_client_cache: fields.flag("enableClientCache"),
        pass_credentials_all: fields.flag("passCredentialsAll"),
        post_render_strategy: fields
            .take("postRenderStrategy")
            .and_then(|field| field.one_of(&strategies)),
        install_options: fields.nested("installOptions", install).unwrap_or_default(),
        upgrade_options: fields.nested("upgradeOptions", upgrade).unwrap_or_default(),
        uninstall_options: fields
            .nested("uninstallOptions", uninstall)
            .unwrap_or_default(),
    })
}

fn record_labels(field: &Field) -> Option<Labels> {
    let labels = labels(field);
    match labels
        .keys()
        .find(|key| HELMS_LABELS.contains(&key.as_str()) || key.starts_with("towline.dev/"))
    {
        Some(key) => field.refuse(format!("the label `{key}` is reserved; choose another")),
        None if labels.len() > MAX_LABELS => field.refuse(format!(
            "there are more labels than the limit of {MAX_LABELS}"
        )),
        None => Some(labels),
    }
}

fn description(field: &Field) -> Option<String> {
    let fitting =
        Some(field.name_of::<String>()?).filter(|text| text.len() <= MAX_DESCRIPTION_BYTES);
    fitting.or_else(|| {
        field.refuse(format!(
            "it is longer than the limit of {MAX_DESCRIPTION_BYTES} bytes"
        ))
    })
}

fn count(fields: &mut Fields, name: &'static str, least: u32) -> Option<u32> {
    fields.take(name)?.count(least)
}

fn install(fields: &mut Fields) -> Option<InstallOptions> {
    Some(InstallOptions {
        create_namespace: fields
            .take("createNamespace")
            .and_then(|field| field.boolean()),
        replace: fields.take("replace").and_then(|field| field.boolean()),
        take_ownership: fields.flag("takeOwnership"),
        disable_hooks: fields.flag("disableHooks"),
        recover_after_consecutive_failures: count(fields, "recoverAfterConsecutiveFailures", 0),
    })
}

fn upgrade(fields: &mut Fields) -> Option<UpgradeOptions> {
    let recreate = fields
        .take("recreate")
        .filter(|field| field.boolean() == Some(true));
    if let Some(field) = &recreate {
        field.warn("each upgrade will delete the pods of the release's workloads; Sveltos ignores this field");
    }
    Some(UpgradeOptions {
        max_history: count(fields, "maxHistory", 1),
        force: fields.flag("force"),
        reset_values: fields.flag("resetValues"),
        reuse_values: fields.flag("reuseValues"),
        reset_then_reuse_values: fields.flag("resetThenReuseValues"),
        cleanup_on_fail: fields.flag("cleanupOnFail"),
        sub_notes: fields.flag("subNotes"),
        upgrade_crds: fields.flag("upgradeCRDs"),
        recreate: recreate.is_some(),
        take_ownership: fields.flag("takeOwnership"),
        disable_hooks: fields.flag("disableHooks"),
    })
}

fn uninstall(fields: &mut Fields) -> Option<UninstallOptions> {
    let choices = [
        ("background", Propagation::Background),
        ("foreground", Propagation::Foreground),
        ("orphan", Propagation::Orphan),
    ];
    Some(UninstallOptions {
        keep_history: fields.flag("keepHistory"),
        deletion_propagation: fields
            .take("deletionPropagation")
            .and_then(|field| field.one_of(&choices))
            .unwrap_or_default(),
        disable_hooks: fields.flag("disableHooks"),
    })
}
