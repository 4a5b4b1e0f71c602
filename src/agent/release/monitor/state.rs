//! Tells when some of the agent's own Secrets have changed or gone. One watch on their metadata serves all who ask.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::api::ApiResource;
use tokio::sync::watch;
use towline_model::Namespace;

use super::table::Look;
use super::{Kind, Monitor};
use crate::release::Target;
use crate::release::secrets::KIND_LABEL;

pub struct StateWatch {
    kind: Arc<Kind>,
    /// Each Secret, with the fingerprint at which it was last reported. That is 0 for one that does not exist.
    secrets: Vec<(Target, Option<u64>)>,
    changes: watch::Receiver<()>,
}

impl Monitor {
    pub fn watch_state(
        &self,
        home: &Namespace,
        names: impl IntoIterator<Item = String>,
    ) -> StateWatch {
        StateWatch {
            kind: self.kind(
                &ApiResource::erase::<Secret>(&()),
                Some(home.as_str()),
                KIND_LABEL,
            ),
            secrets: names
                .into_iter()
                .map(|name| (Target::of::<Secret>(Some(home.as_str()), &name), None))
                .collect(),
            changes: self.subscribe(),
        }
    }
}

impl StateWatch {
    /// The names of those that have changed since the last call, by the agent's own writes too. At first that is all.
    pub async fn changed(&mut self) -> Vec<String> {
        loop {
            self.changes.mark_unchanged();
            let mut changed = Vec::new();
            for (target, reported) in &mut self.secrets {
                let now = self.kind.read(|table| match table.look(target, None) {
                    Look::Unsure(_) => *reported,
                    Look::Absent => Some(0),
                    Look::Present(fingerprint, _) => Some(fingerprint),
                });
                if std::mem::replace(reported, now) != now {
                    changed.push(target.name.clone());
                }
            }
            if !changed.is_empty() {
                return changed;
            }
            _ = self.changes.changed().await;
        }
    }
}
