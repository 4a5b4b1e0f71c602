//! Works out which of a record's hooks run at which event, and in what order.

use std::fmt;

use serde_json::Value;
use towline_model::{Digest, ReleaseKey};
use towline_render::chart::{self, Hook};

use crate::release::attempt::Reporter;
use crate::release::error::Result;
use crate::release::helm::{ChartObject, Record};
use crate::release::json;

/// As in Kubernetes, a generated name has at most 63 bytes, of which the last five are the suffix.
const MAX_NAME_PREFIX_BYTES: usize = 58;
const NAME_SUFFIX_BYTES: usize = 5;

/// A point in an operation at which hooks run.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum HookEvent {
    PreInstall,
    PostInstall,
    PreUpgrade,
    PostUpgrade,
    PreRollback,
    PostRollback,
    PreDelete,
    PostDelete,
    Test,
}

impl HookEvent {
    /// Returns the event as the annotation `helm.sh/hook` spells it.
    fn as_str(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PostInstall => "post-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PostUpgrade => "post-upgrade",
            Self::PreRollback => "pre-rollback",
            Self::PostRollback => "post-rollback",
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
            Self::Test => "test",
        }
    }
}

impl fmt::Display for HookEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// A value of the annotation `helm.sh/hook-delete-policy`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeletePolicy {
    BeforeCreation,
    OnSuccess,
    OnFailure,
}

impl DeletePolicy {
    fn as_str(self) -> &'static str {
        match self {
            Self::BeforeCreation => "before-hook-creation",
            Self::OnSuccess => "hook-succeeded",
            Self::OnFailure => "hook-failed",
        }
    }
}

/// A hook that is to run at one event.
pub struct ScheduledHook {
    pub event: HookEvent,
    pub objects: Vec<ChartObject>,
    /// Its position among the record's hooks.
    pub(super) index: usize,
    hook: Hook,
}

impl ScheduledHook {
    /// Names one of its objects for the operator, such as "the pre-install hook Job migrate".
    pub(super) fn title(&self, object: &ChartObject) -> String {
        format!("the {} hook {}", self.event, object.reference())
    }

    /// Whether the chart gives it a delete policy, instead of leaving Helm's default.
    pub(super) fn names_delete_policy(&self) -> bool {
        !self.hook.delete_policies.is_empty()
    }

    /// Whether the hook has that policy. As in Helm, one with none is deleted before its creation.
    pub(super) fn has_delete_policy(&self, policy: DeletePolicy) -> bool {
        if !self.names_delete_policy() {
            return policy == DeletePolicy::BeforeCreation;
        }
        self.hook
            .delete_policies
            .iter()
            .any(|name| name == policy.as_str())
    }
}

/// Returns the record's hooks for `events`, in the order in which they run within each event. The
/// reporter learns the Secrets among them.
pub fn schedule_hooks(
    record: &Record,
    key: &ReleaseKey,
    events: &[HookEvent],
    reporter: &Reporter<'_>,
) -> Result<Vec<ScheduledHook>> {
    let mut scheduled = Vec::new();
    for (index, hook) in record.hooks().into_iter().enumerate() {
        for &event in events {
            if !hook.events.iter().any(|name| name == event.as_str()) {
                continue;
            }
            let name_seed = format!("{key} {} {event} {index}", record.number());
            let objects = parse_hook(&hook, key, &name_seed)?;
            reporter.redactor().add_revision(record, &objects);
            scheduled.push(ScheduledHook {
                event,
                objects,
                index,
                hook: hook.clone(),
            });
        }
    }
    // The sort is stable, so Helm's order of kinds settles ties.
    scheduled.sort_by(|left, right| {
        (left.hook.weight, &left.hook.name).cmp(&(right.hook.weight, &right.hook.name))
    });
    Ok(scheduled)
}

fn parse_hook(hook: &Hook, key: &ReleaseKey, name_seed: &str) -> Result<Vec<ChartObject>> {
    let mut objects = Vec::new();
    let add = |mut json: Value| -> Result<()> {
        complete_generated_name(&mut json, &format!("{name_seed} {}", objects.len()));
        objects.push(ChartObject::new(&json, &key.namespace)?.unowned());
        Ok(())
    };
    chart::for_each_object(&hook.document.manifest_parts().concat(), |_| true, add)?;
    Ok(objects)
}

/// Names an object that has only a `generateName`. The suffix comes from `seed` and not by chance,
/// so that a retry replaces the object instead of adding another.
fn complete_generated_name(object: &mut Value, seed: &str) {
    if json::non_empty_text(&object["metadata"]["name"]).is_some() {
        return;
    }
    let Some(prefix) = object["metadata"]["generateName"].as_str() else {
        return;
    };
    let prefix = &prefix[..prefix.floor_char_boundary(MAX_NAME_PREFIX_BYTES)];
    let hash = Digest::of(seed.as_bytes()).hex();
    let name = format!("{prefix}{}", &hash[..NAME_SUFFIX_BYTES]);
    object["metadata"]["name"] = name.into();
}
