//! What an operator allows an agent to do about one release that is stuck on one cluster.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Invalid, ReleaseKey, check_label_key};

/// The most finalizers and webhook configurations that one remedy may name together.
const MAX_NAMES: usize = 64;
/// Kubernetes' limit on the name of an object.
const MAX_NAME_BYTES: usize = 253;

/// Kubernetes' own controllers clear these. Each guards data, or objects that are still in use.
const GUARDING_FINALIZERS: [&str; 6] = [
    "kubernetes",
    "orphan",
    "foregroundDeletion",
    "kubernetes.io/pvc-protection",
    "kubernetes.io/pv-protection",
    "customresourcecleanup.apiextensions.k8s.io",
];

/// The decisions that `towline unblock` carries. With none of them, the agent only tries again.
///
/// It is displayed as that command's flags, each after a space.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Remedy {
    /// Runs none of the chart's hooks.
    pub skip_hooks: bool,
    /// Runs none of the profile's checks.
    pub skip_checks: bool,
    /// The finalizers to take off the deleted objects that the release waits for.
    pub remove_finalizers: BTreeSet<String>,
    /// The webhook configurations to delete, if they block the release by not answering.
    pub delete_webhooks: BTreeSet<String>,
    /// Sets aside stored state that is in the way: a Helm record that is damaged or pending, or a
    /// ledger that is an older copy.
    pub discard_state: bool,
    /// Ends a removal, and leaves in the cluster whatever is still there.
    pub abandon: bool,
}

/// The remedy for one release or removal of an assignment.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AssignedRemedy {
    pub key: ReleaseKey,
    pub remedy: Remedy,
}

impl Remedy {
    /// Whether it only asks for another attempt.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Adds what `other` allows. A release can meet a second obstacle once it is past the first.
    pub fn add(&mut self, other: &Self) {
        self.skip_hooks |= other.skip_hooks;
        self.skip_checks |= other.skip_checks;
        self.remove_finalizers
            .extend(other.remove_finalizers.iter().cloned());
        self.delete_webhooks
            .extend(other.delete_webhooks.iter().cloned());
        self.discard_state |= other.discard_state;
        self.abandon |= other.abandon;
    }

    /// Checks the names that an operator has given.
    pub fn check(&self) -> Result<(), Invalid> {
        if self.remove_finalizers.len() + self.delete_webhooks.len() > MAX_NAMES {
            return Err(Invalid(format!(
                "a release can be given at most {MAX_NAMES} finalizers and webhook configurations"
            )));
        }
        for finalizer in &self.remove_finalizers {
            // A finalizer has the same form as the key of a label.
            if check_label_key(finalizer).is_err() {
                return Err(Invalid(format!(
                    "{finalizer:?} is not a finalizer; give it as the release's status does, such \
                     as example.com/cleanup"
                )));
            }
            if !is_removable_finalizer(finalizer) {
                return Err(Invalid(format!(
                    "the finalizer {finalizer} is Kubernetes' own, and guards what is still in \
                     use; end that use, or pass --abandon"
                )));
            }
        }
        let is_name = |name: &str| {
            (1..=MAX_NAME_BYTES).contains(&name.len())
                && name
                    .bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
        };
        match self.delete_webhooks.iter().find(|name| !is_name(name)) {
            Some(name) => Err(Invalid(format!(
                "{name:?} is not the name of a webhook configuration; give it as the release's \
                 status does"
            ))),
            None => Ok(()),
        }
    }
}

/// Whether a remedy may name this finalizer.
pub fn is_removable_finalizer(finalizer: &str) -> bool {
    !GUARDING_FINALIZERS.contains(&finalizer)
}

impl fmt::Display for Remedy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let switches = [
            (self.skip_hooks, "--skip-hooks"),
            (self.skip_checks, "--skip-checks"),
            (self.discard_state, "--discard-state"),
            (self.abandon, "--abandon"),
        ];
        for (is_set, flag) in switches {
            if is_set {
                write!(f, " {flag}")?;
            }
        }
        for finalizer in &self.remove_finalizers {
            write!(f, " --remove-finalizer {finalizer}")?;
        }
        for name in &self.delete_webhooks {
            write!(f, " --delete-webhook {name}")?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn naming(finalizer: &str, webhook: &str) -> Remedy {
        Remedy {
            remove_finalizers: [finalizer.to_owned()].into(),
            delete_webhooks: [webhook.to_owned()].into(),
            ..Remedy::default()
        }
    }

    #[test]
    fn remedies_add_up_and_read_as_flags() {
        let mut remedy = Remedy {
            skip_hooks: true,
            ..Remedy::default()
        };
        remedy.add(&naming("example.com/drain", "policy"));
        assert_eq!(
            remedy.to_string(),
            " --skip-hooks --remove-finalizer example.com/drain --delete-webhook policy"
        );
    }

    #[test]
    fn malformed_names_and_the_finalizers_that_guard_data_are_refused() {
        assert_eq!(naming("example.com/drain", "a.b-c").check(), Ok(()));
        for (finalizer, webhook, expected) in [
            ("two words", "policy", "is not a finalizer"),
            ("kubernetes.io/pvc-protection", "policy", "Kubernetes' own"),
            ("example.com/drain", "a/b", "is not the name"),
            ("example.com/drain", "", "is not the name"),
        ] {
            let error = naming(finalizer, webhook).check().unwrap_err();
            assert!(error.0.contains(expected), "{error}");
        }
    }
}
