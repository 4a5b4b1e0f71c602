//! A release's options.

use super::v1;
use crate::model::{DriftExclusion, ObjectFilter, Propagation, ReleaseOptions, Reuse};

mirror_enum!(Reuse { Nothing, Values, ValuesAndDefaults }, unspecified => Nothing);
mirror_enum!(Propagation { Background, Foreground, Orphan }, unspecified => Background);

/// Both ways, given the fields that are the same in both.
macro_rules! convert_options {
    ($($field:ident)*) => {
        impl From<&ReleaseOptions> for v1::ReleaseOptions {
            fn from(options: &ReleaseOptions) -> Self {
                let ReleaseOptions { $($field,)* reuse, propagation, drift_exclusions } = options.clone();
                Self {
                    $($field,)*
                    reuse: v1::Reuse::from(reuse).into(),
                    propagation: v1::Propagation::from(propagation).into(),
                    drift_exclusions: drift_exclusions.into_iter().map(Into::into).collect(),
                }
            }
        }

        impl From<v1::ReleaseOptions> for ReleaseOptions {
            fn from(options: v1::ReleaseOptions) -> Self {
                Self {
                    reuse: options.reuse().into(),
                    propagation: options.propagation().into(),
                    drift_exclusions: options.drift_exclusions.into_iter().map(Into::into).collect(),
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
    upgrade_crds restart_pods keep_history delete_data recreate repair_drift
}

impl From<DriftExclusion> for v1::DriftExclusion {
    fn from(DriftExclusion { paths, target }: DriftExclusion) -> Self {
        let ObjectFilter { group, version, kind, namespace, name, label_selector, annotation_selector } = target;
        let target = v1::ObjectFilter { group, version, kind, namespace, name, label_selector, annotation_selector };
        Self { paths, target: Some(target) }
    }
}

impl From<v1::DriftExclusion> for DriftExclusion {
    fn from(v1::DriftExclusion { paths, target }: v1::DriftExclusion) -> Self {
        let v1::ObjectFilter { group, version, kind, namespace, name, label_selector, annotation_selector } =
            target.unwrap_or_default();
        Self {
            paths,
            target: ObjectFilter { group, version, kind, namespace, name, label_selector, annotation_selector },
        }
    }
}
