//! Converts a release's options, with the checks and drift exclusions among them.

use towline_model::{
    ChangeTiming, DeletionPropagation, DriftExclusion, ObjectCheck, ObjectFilter, ReleaseOptions,
    ValuesReuse,
};

use super::convert::{convert_all, copy_fields, map_variants};
use super::v1;

/// Implements `From` both ways for `ReleaseOptions`.
///
/// Like `copy_fields!`, it copies the fields that are listed in its call, which have the same type
/// on both sides. A field whose type differs gets a line in each of the two functions here.
macro_rules! convert_release_options {
    ($($field:ident),* $(,)?) => {
        impl From<&ReleaseOptions> for v1::ReleaseOptions {
            fn from(options: &ReleaseOptions) -> Self {
                let options = options.clone();
                Self {
                    reuse: v1::Reuse::from(options.reuse).into(),
                    timing: (options.timing != ChangeTiming::default())
                        .then(|| options.timing.into()),
                    propagation: v1::Propagation::from(options.propagation).into(),
                    drift_exclusions: convert_all(options.drift_exclusions),
                    checks_before: convert_all(options.checks_before),
                    checks_after: convert_all(options.checks_after),
                    $($field: options.$field,)*
                }
            }
        }

        impl From<v1::ReleaseOptions> for ReleaseOptions {
            fn from(options: v1::ReleaseOptions) -> Self {
                Self {
                    reuse: options.reuse().into(),
                    timing: options.timing.unwrap_or_default().into(),
                    propagation: options.propagation().into(),
                    drift_exclusions: convert_all(options.drift_exclusions),
                    checks_before: convert_all(options.checks_before),
                    checks_after: convert_all(options.checks_after),
                    $($field: options.$field,)*
                }
            }
        }
    };
}

convert_release_options!(
    after,
    atomic,
    checked_state,
    cleanup_on_fail,
    create_namespace,
    delete_data,
    description,
    force,
    keep_history,
    labels,
    max_failures,
    max_history,
    namespaces,
    recover_after,
    recreate,
    refuse_used_name,
    repair_drift,
    restart_pods,
    run_tests,
    service_account,
    skip_crds,
    skip_field_validation,
    skip_hook_patches,
    skip_install_hooks,
    skip_schema_validation,
    skip_uninstall_hooks,
    skip_upgrade_hooks,
    sub_notes,
    take_on_install,
    take_on_upgrade,
    take_over,
    timeout_seconds,
    upgrade_crds,
    wait,
    wait_for_jobs,
);

map_variants!(
    ValuesReuse,
    v1::Reuse,
    [Nothing, Values, ValuesAndDefaults],
    ValuesReuse::Nothing
);

map_variants!(
    DeletionPropagation,
    v1::Propagation,
    [Background, Foreground, Orphan],
    DeletionPropagation::Background
);

copy_fields!(
    ObjectFilter,
    v1::ObjectFilter,
    [
        group,
        version,
        kind,
        namespace,
        name,
        label_selector,
        annotation_selector
    ]
);

copy_fields!(
    ObjectCheck,
    v1::Check,
    [
        title,
        api_version,
        kind,
        namespace,
        name,
        label_selector,
        lua,
        cel
    ]
);

impl From<DriftExclusion> for v1::DriftExclusion {
    fn from(exclusion: DriftExclusion) -> Self {
        Self {
            paths: exclusion.paths,
            target: Some(exclusion.target.into()),
        }
    }
}

impl From<v1::DriftExclusion> for DriftExclusion {
    fn from(exclusion: v1::DriftExclusion) -> Self {
        Self {
            paths: exclusion.paths,
            target: exclusion.target.unwrap_or_default().into(),
        }
    }
}
