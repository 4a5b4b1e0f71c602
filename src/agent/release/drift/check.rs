//! Whether one object has drifted from its release's stored manifest.

use serde_json::Value;

use super::compare;
use crate::release::api::Write;
use crate::release::object::{Object, annotation, is_being_deleted, owner};
use crate::release::overlay::overlay;
use crate::release::{Error, Result, Session, Target};

const IGNORE: &str = "projectsveltos.io/driftDetectionIgnore";
/// How often to look again at an object that changes while it is compared.
const MAX_LOOKS: usize = 3;

pub struct Drift {
    /// Such as `was deleted`.
    pub description: String,
    pub is_repairable: bool,
    /// Why the comparison could not be made, if it could not. It then has to be tried again.
    pub failure: Option<Error>,
}

fn drift(description: impl Into<String>, is_repairable: bool) -> Result<Option<Drift>> {
    Ok(Some(Drift {
        description: description.into(),
        is_repairable,
        failure: None,
    }))
}

/// What can be said when the API server refuses the dry run. Only it knows which spellings mean the same.
fn without_dry_run(wanted: &Value, live: &Value, error: Error) -> Drift {
    let paths = compare::differences(&overlay(live, wanted, &[]), live).join(", ");
    let (description, failure) = if paths.is_empty() {
        ("could not be checked".to_owned(), Some(error))
    } else if error.invalid_fields.is_empty() {
        (
            format!("could not be checked, and seems to differ in {paths}"),
            Some(error),
        )
    } else {
        (format!("differs in {paths}"), None)
    };
    Drift {
        description,
        is_repairable: true,
        failure,
    }
}

impl Session<'_> {
    /// `target` is `None` if the cluster does not serve its kind.
    pub(super) async fn find_drift(
        &self,
        object: &Object,
        target: Option<&Target>,
    ) -> Result<Option<Drift>> {
        let is_ignored = |value: &Value| annotation(value, IGNORE).is_some();
        if is_ignored(&object.value()) {
            return Ok(None);
        }
        let Some(target) = target else {
            return drift("is gone, with its CRD", true);
        };
        let mut paths = Vec::new();
        for _ in 0..MAX_LOOKS {
            let live = match self.api.get(target).await? {
                None if object.entry.expires => return Ok(None),
                None => return drift("was deleted", true),
                Some(live) if is_ignored(&live) => return Ok(None),
                Some(live) if is_being_deleted(&live) && object.entry.expires => return Ok(None),
                Some(live) if is_being_deleted(&live) => return drift("is being deleted", false),
                Some(live) => live,
            };
            if let Some(owner) = owner(&live).filter(|owner| owner != self.key) {
                return drift(format!("was taken over by the release {owner}"), false);
            }
            let mut wanted = self.as_given(object, target);
            self.leave_alone(&mut wanted, &live, Some(object), true);
            if compare::is_untouched(&wanted, &live) {
                return Ok(None);
            }
            let applied = match self.write(object, target, wanted, Write::DryRun).await {
                Err(error) if !error.immutable.is_empty() => {
                    return drift(format!("differs in {}", error.immutable.join(", ")), true);
                }
                Err(error) => {
                    let mut wanted = self.as_given(object, target);
                    self.leave_alone(&mut wanted, &live, Some(object), true);
                    return Ok(Some(without_dry_run(&wanted, &live, error)));
                }
                Ok(applied) => applied,
            };
            paths = compare::differences(&applied, &live);
            if paths.is_empty()
                || applied["metadata"]["resourceVersion"] == live["metadata"]["resourceVersion"]
            {
                break;
            }
        }
        if paths.is_empty() {
            Ok(None)
        } else {
            drift(format!("differs in {}", paths.join(", ")), true)
        }
    }
}
