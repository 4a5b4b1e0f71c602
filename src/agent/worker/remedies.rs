//! Finds the remedy that an operator has given a release, and words the advice that names one.

use towline_model::text::one_line;
use towline_model::{ClusterName, MAX_STATUS_MESSAGE_BYTES, ReleaseKey, Remedy};

use super::context::Reconciler;
use crate::release::Ledger;

impl Reconciler<'_> {
    /// Returns what an operator allows for this generation of the release. That ends once the
    /// release has been applied, and it never covers a version that the site has chosen.
    pub(super) fn remedy(&self, ledger: Option<&Ledger>) -> Remedy {
        let stored = self.context.stored_assignment();
        let is_spent = ledger.is_some_and(|ledger| ledger.has_spent_remedy(self.generation));
        // A worker that maintains an older version meanwhile has another generation.
        let is_other_version = stored.hold(self.key).is_some()
            || stored
                .assignment
                .release(self.key)
                .is_some_and(|release| release.generation != self.generation);
        match stored.assignment.remedy(self.key) {
            Some(remedy) if !is_spent && !is_other_version => remedy.clone(),
            _ => Remedy::default(),
        }
    }

    /// Adds to a status message the command that gives this release `remedy`.
    pub(super) fn with_advice(&self, message: &str, remedy: &Remedy) -> String {
        with_advice(message, &self.context.cluster, self.key, remedy)
    }
}

/// Adds to a status message the command that gives `remedy` to the release that the hub knows as
/// `key`. A long message is cut, so that the command is not.
pub fn with_advice(
    message: &str,
    cluster: &ClusterName,
    key: &ReleaseKey,
    remedy: &Remedy,
) -> String {
    let purpose = purpose_of(remedy);
    let advice = format!("; {purpose}, run `towline unblock {key} --cluster {cluster}{remedy}`");
    let room = MAX_STATUS_MESSAGE_BYTES.saturating_sub(advice.len());
    one_line(message, room) + &advice
}

/// Says when to choose the remedy, or what it costs.
fn purpose_of(remedy: &Remedy) -> &'static str {
    if remedy.abandon {
        "to give up and leave the rest in the cluster"
    } else if !remedy.delete_webhooks.is_empty() {
        "to delete that webhook configuration from the hub"
    } else if !remedy.remove_finalizers.is_empty() {
        "if the finalizer's controller is gone for good"
    } else if remedy.discard_state {
        "to set that aside and go on"
    } else if remedy.skip_hooks {
        "to go on without the chart's hooks"
    } else if remedy.skip_checks {
        "to go on without the profile's checks"
    } else {
        "to try again"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_survives_a_message_of_any_length() {
        let key = ReleaseKey::parse("shop", "till").unwrap();
        let remedy = Remedy {
            skip_hooks: true,
            ..Remedy::default()
        };
        let long = "ä".repeat(MAX_STATUS_MESSAGE_BYTES);
        let message = with_advice(&long, &"edge".parse().unwrap(), &key, &remedy);
        assert!(message.len() <= MAX_STATUS_MESSAGE_BYTES);
        assert!(message.ends_with("run `towline unblock shop/till --cluster edge --skip-hooks`"));
    }
}
