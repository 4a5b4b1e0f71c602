//! Finds out whether one object has drifted from its release's stored manifest.

use serde_json::Value;

use super::compare::{differing_paths, is_untouched};
use crate::release::error::{Error, Result};
use crate::release::helm::ChartObject;
use crate::release::helm::marks::owning_release;
use crate::release::kubernetes::ApiTarget;
use crate::release::kubernetes::metadata::{annotation, is_being_deleted, resource_version};
use crate::release::objects::{Applier, ApplyOptions, ObjectWrite, Purpose};

/// An object with this annotation, in the chart or in the cluster, is never checked.
const IGNORE_ANNOTATION: &str = "projectsveltos.io/driftDetectionIgnore";
/// How often an object is compared if it keeps changing during the comparison.
const MAX_COMPARISONS: usize = 3;

/// How one object departs from the manifest.
pub struct ObjectDrift {
    /// The rest of a sentence that starts with the object's name, such as "was deleted".
    pub description: String,
    /// Whether applying the object again could mend it.
    pub is_repairable: bool,
    /// Why the comparison could not be made, if it could not. It then has to be tried again.
    pub comparison_error: Option<Error>,
}

impl ObjectDrift {
    fn repairable(description: impl Into<String>) -> Self {
        Self {
            description: description.into(),
            is_repairable: true,
            comparison_error: None,
        }
    }

    /// Describes drift that is only ever reported.
    pub fn unrepairable(description: impl Into<String>) -> Self {
        Self {
            is_repairable: false,
            ..Self::repairable(description)
        }
    }

    fn in_fields(paths: &[String]) -> Self {
        Self::repairable(format!("differs in {}", paths.join(", ")))
    }
}

/// The result of comparing one object.
#[derive(Default)]
pub struct Comparison {
    pub drift: Option<ObjectDrift>,
    /// The chart's fields that the cluster does not know. This is `None` if it was not asked.
    pub unknown_fields: Option<Vec<String>>,
}

impl From<ObjectDrift> for Comparison {
    fn from(drift: ObjectDrift) -> Self {
        Self {
            drift: Some(drift),
            unknown_fields: None,
        }
    }
}

/// Compares the live object with what applying `object` would make of it, by a dry run. `target` is
/// `None` if the cluster does not serve its kind.
pub async fn find_drift(
    applier: &Applier<'_>,
    object: &ChartObject,
    target: Option<&ApiTarget>,
) -> Result<Comparison> {
    if is_ignored(&object.to_json()) {
        return Ok(Comparison::default());
    }
    let Some(target) = target else {
        return Ok(ObjectDrift::repairable("is gone, with its CRD").into());
    };

    let how = ApplyOptions {
        previous: std::slice::from_ref(object),
        purpose: Purpose::Compare,
        ..ApplyOptions::default()
    };
    let write = applier.write_of(object, target, &how);
    let may_vanish = object.entry.is_expiring_job;
    let mut comparison = Comparison::default();
    for _ in 0..MAX_COMPARISONS {
        let live = match applier.cluster.profile_api.get(target).await? {
            None if may_vanish => return Ok(Comparison::default()),
            None => return Ok(ObjectDrift::repairable("was deleted").into()),
            Some(live) => live,
        };
        if is_ignored(&live) || (may_vanish && is_being_deleted(&live)) {
            return Ok(Comparison::default());
        }
        if is_being_deleted(&live) {
            return Ok(ObjectDrift::unrepairable("is being deleted").into());
        }
        if let Some(owner) = owning_release(&live)
            && owner != *applier.key
        {
            let description = format!("was taken over by the release {owner}");
            return Ok(ObjectDrift::unrepairable(description).into());
        }

        if is_untouched(&write.wanted(Some(&live)), &live) {
            return Ok(Comparison::default());
        }
        let applied = match write.send(Some(&live)).await {
            Ok(applied) => applied,
            Err(refusal) => return Ok(drift_despite_refusal(&write, &live, refusal).into()),
        };
        let paths = differing_paths(&applied.answer, &live);
        comparison = Comparison {
            drift: (!paths.is_empty()).then(|| ObjectDrift::in_fields(&paths)),
            unknown_fields: Some(applied.unknown_fields),
        };
        // With another version, the object changed between the read and the dry run.
        if paths.is_empty() || resource_version(&applied.answer) == resource_version(&live) {
            break;
        }
    }
    Ok(comparison)
}

fn is_ignored(object: &Value) -> bool {
    annotation(object, IGNORE_ANNOTATION).is_some()
}

/// Says what can be said when the API server refuses the dry run. That is not certain, since only
/// the API server knows which spellings mean the same.
fn drift_despite_refusal(write: &ObjectWrite<'_>, live: &Value, refusal: Error) -> ObjectDrift {
    if !refusal.immutable_fields().is_empty() {
        return ObjectDrift::in_fields(refusal.immutable_fields());
    }
    let paths = differing_paths(&write.merged_with(live), live);
    let description = if paths.is_empty() {
        "could not be checked".to_owned()
    } else if refusal.invalid_fields().is_empty() {
        format!(
            "could not be checked, and seems to differ in {}",
            paths.join(", ")
        )
    } else {
        // The edit is what makes the merged object invalid, so the refusal itself shows the drift.
        return ObjectDrift::in_fields(&paths);
    };
    ObjectDrift {
        comparison_error: Some(refusal),
        ..ObjectDrift::repairable(description)
    }
}
