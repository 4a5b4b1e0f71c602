//! Tells when some of the agent's own Secrets have changed or gone. One watch on their metadata
//! serves all who ask.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use tokio::sync::watch;
use towline_model::Namespace;

use super::fingerprint::Fingerprint;
use super::kind_watch::KindWatch;
use crate::release::kubernetes::ApiTarget;

/// Follows a fixed set of the agent's own Secrets.
pub struct StateWatch {
    watch: Arc<KindWatch>,
    secrets: Vec<WatchedSecret>,
    changes: watch::Receiver<()>,
}

struct WatchedSecret {
    target: ApiTarget,
    /// The fingerprint at which it was last reported, or `None` if it has not been.
    reported: Option<Fingerprint>,
}

impl StateWatch {
    pub(super) fn new(
        watch: Arc<KindWatch>,
        namespace: &Namespace,
        names: impl IntoIterator<Item = String>,
        changes: watch::Receiver<()>,
    ) -> Self {
        let unreported = |name: String| WatchedSecret {
            target: ApiTarget::object::<Secret>(Some(namespace.as_str()), &name),
            reported: None,
        };
        Self {
            watch,
            secrets: names.into_iter().map(unreported).collect(),
            changes,
        }
    }

    /// Waits until some of the Secrets have changed since the last call, and returns their names.
    ///
    /// The agent's own writes count as changes too. The first call returns all names.
    pub async fn changed(&mut self) -> Vec<String> {
        loop {
            self.changes.mark_unchanged();
            let mut changed_names = Vec::new();
            for secret in &mut self.secrets {
                let current = self
                    .watch
                    .read(|table| table.observe(&secret.target, None).fingerprint());
                if current.is_some() && current != secret.reported {
                    secret.reported = current;
                    changed_names.push(secret.target.name.clone());
                }
            }
            if !changed_names.is_empty() {
                return changed_names;
            }
            _ = self.changes.changed().await;
        }
    }
}
