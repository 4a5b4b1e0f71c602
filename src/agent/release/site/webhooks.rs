//! A write that fails because an admission webhook cannot be reached: who it is, and what would mend it.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Service;
use kube::api::ListParams;
use serde_json::Value;
use towline_model::{Propagation, ReleaseKey};

use super::object::{is_hook, is_marked_keep, owner};
use super::{Error, Ledger, Site, Target};

/// A webhook that the API server could not call.
pub struct Blocker {
    configuration: Target,
    live: Value,
    /// What to tell the operator.
    explanation: String,
}

impl Blocker {
    pub fn owner(&self) -> Option<ReleaseKey> {
        owner(&self.live)
    }

    /// Whether it belongs to that release, as one of its objects or of its unfinished hooks.
    pub fn is_of(&self, key: &ReleaseKey, ledger: &Ledger) -> bool {
        let is_this = |object: &super::ObjectRef| {
            object.kind == self.configuration.resource.kind
                && object.name == self.configuration.name
        };
        match self.owner() {
            Some(owner) => {
                owner == *key
                    && !is_marked_keep(&self.live)
                    && ledger.inventory.iter().any(|entry| is_this(&entry.object))
            }
            None => {
                is_hook(&self.live) && ledger.hook_objects.iter().any(|hook| is_this(&hook.object))
            }
        }
    }

    pub fn explain(&self, error: Error) -> Error {
        Error {
            action: format!("{}, since {}", error.action, self.explanation),
            ..error
        }
    }
}

impl Error {
    /// Whether a webhook of the release's own would be in the way of the same attempt again.
    pub fn came_before_webhooks(&self) -> bool {
        !self.past_webhooks
    }
}

impl Site {
    pub async fn find_blocker(&self, error: &Error) -> Option<Blocker> {
        let name = error.webhook.as_ref()?;
        let kinds = [
            Target::of::<MutatingWebhookConfiguration>(None, ""),
            Target::of::<ValidatingWebhookConfiguration>(None, ""),
        ];
        let mut candidates = Vec::new();
        for kind in kinds {
            let mut list = self.api.list(&kind, &ListParams::default()).await.ok()?;
            for live in std::mem::take(list.get_mut("items")?.as_array_mut()?) {
                let webhook = live["webhooks"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(|webhook| webhook["name"] == name.name);
                let Some(webhook) = webhook.filter(|webhook| webhook["failurePolicy"] != "Ignore")
                else {
                    continue;
                };
                let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
                let service = &webhook["clientConfig"]["service"];
                let service = service
                    .is_object()
                    .then(|| (text(&service["namespace"]), text(&service["name"])));
                candidates.push((
                    Target {
                        name: text(&live["metadata"]["name"]),
                        ..kind.clone()
                    },
                    service,
                    live,
                ));
            }
        }
        // Two configurations may use one name for their webhooks.
        let was_called = |(namespace, service): &(String, String)| {
            name.host.starts_with(&format!("{service}.{namespace}."))
        };
        let (configuration, service, live) = candidates
            .into_iter()
            .rev()
            .max_by_key(|(_, service, _)| service.as_ref().is_some_and(was_called))?;
        let (problem, remedy) = match service {
            Some((namespace, service)) => {
                let service = Target::of::<Service>(Some(&namespace), &service);
                match self.api.get_metadata(&service).await.ok()? {
                    Some(_) => (
                        format!("{service}, which does not answer"),
                        "mend the pods behind it",
                    ),
                    None => (
                        format!("{service}, which does not exist"),
                        "restore the Service",
                    ),
                }
            }
            None => (
                "a URL that does not answer".to_owned(),
                "restore what served it",
            ),
        };
        let explanation = format!(
            "the webhook {} of {configuration} calls {problem}; {remedy}, or if its product is gone, run `kubectl delete {} {}`",
            name.name,
            configuration.resource.kind.to_lowercase(),
            configuration.name
        );
        Some(Blocker {
            configuration,
            live,
            explanation,
        })
    }

    /// For a configuration that is the release's own. If the release still wants it, its next attempt puts it back.
    pub async fn clear_blocker(&self, key: &ReleaseKey, blocker: &Blocker) {
        if self
            .api
            .delete(
                &blocker.configuration,
                &blocker.live,
                Propagation::Background,
            )
            .await
            .is_ok()
        {
            let message = format!(
                "deleted the release's own {}, which blocked it and whose backend does not answer",
                blocker.configuration
            );
            tracing::warn!("{message}");
            self.warn(key, "WebhookRemoved", message);
        }
    }
}
