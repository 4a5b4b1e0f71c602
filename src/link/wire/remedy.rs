//! Converts remedies, which travel from an operator to the hub, and from there in an assignment.

use towline_model::{AssignedRemedy, Invalid, Remedy};

use super::identifiers::decode_release_key;
use super::v1;

impl From<&Remedy> for v1::Remedy {
    fn from(remedy: &Remedy) -> Self {
        Self {
            skip_hooks: remedy.skip_hooks,
            skip_checks: remedy.skip_checks,
            remove_finalizers: remedy.remove_finalizers.iter().cloned().collect(),
            delete_webhooks: remedy.delete_webhooks.iter().cloned().collect(),
            discard_state: remedy.discard_state,
            abandon: remedy.abandon,
        }
    }
}

impl From<v1::Remedy> for Remedy {
    fn from(remedy: v1::Remedy) -> Self {
        Self {
            skip_hooks: remedy.skip_hooks,
            skip_checks: remedy.skip_checks,
            remove_finalizers: remedy.remove_finalizers.into_iter().collect(),
            delete_webhooks: remedy.delete_webhooks.into_iter().collect(),
            discard_state: remedy.discard_state,
            abandon: remedy.abandon,
        }
    }
}

impl From<&AssignedRemedy> for v1::AssignedRemedy {
    fn from(assigned: &AssignedRemedy) -> Self {
        Self {
            key: Some((&assigned.key).into()),
            remedy: Some((&assigned.remedy).into()),
        }
    }
}

impl TryFrom<v1::AssignedRemedy> for AssignedRemedy {
    type Error = Invalid;

    fn try_from(assigned: v1::AssignedRemedy) -> Result<Self, Invalid> {
        Ok(Self {
            key: decode_release_key(assigned.key)?,
            remedy: assigned.remedy.unwrap_or_default().into(),
        })
    }
}
