//! A release's options.

use towline_model::{
    Check, DriftExclusion, ObjectFilter, Propagation, ReleaseOptions, ValuesReuse,
};

use super::v1;

mirror_enum!(ValuesReuse <=> v1::Reuse { Nothing, Values, ValuesAndDefaults }, unspecified => Nothing);
mirror_enum!(Propagation <=> v1::Propagation { Background, Foreground, Orphan }, unspecified => Background);

/// Both ways, given the fields that are the same in both.
macro_rules! convert_options {
    ($($field:ident)*) => {
        impl From<&ReleaseOptions> for v1::ReleaseOptions {
            fn from(options: &ReleaseOptions) -> Self {
                let ReleaseOptions { $($field,)* reuse, propagation, drift_exclusions, checks_before, checks_after } = options.clone();
                Self {
                    $($field,)*
                    reuse: v1::Reuse::from(reuse).into(),
                    propagation: v1::Propagation::from(propagation).into(),
                    drift_exclusions: convert(drift_exclusions),
                    checks_before: convert(checks_before),
                    checks_after: convert(checks_after),
                }
            }
        }

        impl From<v1::ReleaseOptions> for ReleaseOptions {
            fn from(options: v1::ReleaseOptions) -> Self {
                Self {
                    reuse: options.reuse().into(),
                    propagation: options.propagation().into(),
                    drift_exclusions: convert(options.drift_exclusions),
                    checks_before: convert(options.checks_before),
                    checks_after: convert(options.checks_after),
                    $($field: options.$field,)*
                }
            }
        }
    };
}

convert_options! {
    timeout_seconds skip_crds skip_schema_validation skip_install_hooks create_namespace max_history
    skip_upgrade_hooks skip_uninstall_hooks wait wait_for_jobs atomic skip_field_validation run_tests labels
    description refuse_used_name take_on_install take_on_upgrade recover_after force cleanup_on_fail sub_notes
    upgrade_crds restart_pods keep_history delete_data recreate repair_drift skip_hook_patches max_failures
    namespaces after checked_state take_over service_account
}

macro_rules! mirror_struct {
    ($type:ident { $($field:ident)* }) => {
        impl From<$type> for v1::$type {
            fn from($type { $($field,)* }: $type) -> Self {
                Self { $($field,)* }
            }
        }

        impl From<v1::$type> for $type {
            fn from(v1::$type { $($field,)* }: v1::$type) -> Self {
                Self { $($field,)* }
            }
        }
    };
}

mirror_struct!(ObjectFilter { group version kind namespace name label_selector annotation_selector });
mirror_struct!(Check { title api_version kind namespace name label_selector lua cel });

pub(super) fn convert<T, U: From<T>>(items: Vec<T>) -> Vec<U> {
    items.into_iter().map(Into::into).collect()
}

impl From<DriftExclusion> for v1::DriftExclusion {
    fn from(DriftExclusion { paths, target }: DriftExclusion) -> Self {
        Self {
            paths,
            target: Some(target.into()),
        }
    }
}

impl From<v1::DriftExclusion> for DriftExclusion {
    fn from(v1::DriftExclusion { paths, target }: v1::DriftExclusion) -> Self {
        Self {
            paths,
            target: target.unwrap_or_default().into(),
        }
    }
}
