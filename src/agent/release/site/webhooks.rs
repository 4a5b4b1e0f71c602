//! Explains a write that failed because an admission webhook cannot be reached: whose webhook it
//! is, and what would mend it.

use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Service;
use serde_json::Value;
use towline_model::{DeletionPropagation, ReleaseKey, Remedy};

use crate::release::error::{Error, UnreachableWebhook};
use crate::release::helm::marks::{has_keep_policy, is_hook, owning_release};
use crate::release::json;
use crate::release::kubernetes::metadata::is_being_deleted;
use crate::release::kubernetes::{
    ApiServer, ApiTarget, EventRecorder, EventType, LiveObject, ObjectRef,
};
use crate::release::state::Ledger;

/// A webhook that the API server could not call.
pub struct BlockingWebhook {
    configuration: LiveObject,
    /// A clause that tells the operator what is wrong, and what to do.
    explanation: String,
}

impl BlockingWebhook {
    /// Returns the release that the webhook's configuration is annotated with.
    pub fn owner(&self) -> Option<ReleaseKey> {
        owning_release(&self.configuration.json)
    }

    /// Whether that release may delete the configuration, as one of its objects or as a leftover of
    /// its hooks.
    pub fn belongs_to(&self, key: &ReleaseKey, ledger: &Ledger) -> bool {
        let LiveObject { target, json } = &self.configuration;
        let is_this =
            |object: &ObjectRef| object.kind == target.resource.kind && object.name == target.name;
        match self.owner() {
            Some(owner) => {
                owner == *key
                    && !has_keep_policy(json)
                    && ledger.inventory.iter().any(|entry| is_this(&entry.object))
            }
            None => {
                is_hook(json)
                    && ledger
                        .hook_leftovers
                        .iter()
                        .any(|hook| is_this(&hook.object))
            }
        }
    }

    /// Adds the explanation to the error that the webhook caused.
    pub fn explain(&self, mut error: Error) -> Error {
        error.action = format!("{}, since {}", error.action, self.explanation);
        error.with_remedy(Remedy {
            delete_webhooks: [self.configuration.target.name.clone()].into(),
            ..Remedy::default()
        })
    }

    /// Deletes the configuration if `remedy` names it, and warns of that on the release `key`.
    /// Returns whether it did.
    pub(super) async fn delete_by_remedy(
        &self,
        api: &ApiServer,
        events: &EventRecorder,
        key: &ReleaseKey,
        remedy: &Remedy,
    ) -> bool {
        let LiveObject { target, json } = &self.configuration;
        if !remedy.delete_webhooks.contains(&target.name) || is_being_deleted(json) {
            return false;
        }
        let deletion = api.delete(target, json, DeletionPropagation::Background);
        let outcome = deletion.await;
        let message = match &outcome {
            Ok(()) => format!("deleted {target} on an operator's order"),
            Err(error) => error.to_string(),
        };
        tracing::warn!("{message}");
        events.record(key, EventType::Warning, "WebhookRemoved", &message);
        outcome.is_ok()
    }

    /// Deletes the configuration, and warns of that on the release `key`. A failure is ignored,
    /// since the release's next attempt meets the same webhook.
    pub(super) async fn delete(&self, api: &ApiServer, events: &EventRecorder, key: &ReleaseKey) {
        let LiveObject { target, json } = &self.configuration;
        if api
            .delete(target, json, DeletionPropagation::Background)
            .await
            .is_err()
        {
            return;
        }
        let message = format!(
            "deleted the release's own {target}, which blocked it and whose backend does not answer"
        );
        tracing::warn!("{message}");
        events.record(key, EventType::Warning, "WebhookRemoved", &message);
    }
}

/// A configuration that has a webhook with the name in question.
struct MatchingConfiguration {
    configuration: LiveObject,
    /// The Service that the webhook calls, or `None` if it calls a URL.
    service: Option<ApiTarget>,
}

impl MatchingConfiguration {
    fn calls_host(&self, host: Option<&str>) -> bool {
        let (Some(service), Some(host)) = (&self.service, host) else {
            return false;
        };
        let namespace = service.namespace.as_deref().unwrap_or_default();
        host.starts_with(&format!("{}.{namespace}.", service.name))
    }
}

/// Finds the configuration of `webhook`. Returns `None` if there is none, or it cannot be read.
pub async fn find_blocking_webhook(
    api: &ApiServer,
    webhook: &UnreachableWebhook,
) -> Option<BlockingWebhook> {
    let mut matches = list_matching_configurations(api, &webhook.name).await?;
    if matches.is_empty() {
        return None;
    }
    // Two configurations may use one name for their webhooks.
    let called_index = matches
        .iter()
        .position(|candidate| candidate.calls_host(webhook.host.as_deref()));
    let MatchingConfiguration {
        configuration,
        service,
    } = matches.swap_remove(called_index.unwrap_or(0));

    let problem_and_remedy = match service {
        Some(service) => match api.get_metadata(&service).await.ok()? {
            Some(_) => format!("{service}, which does not answer; mend the pods behind it"),
            None => format!("{service}, which does not exist; restore the Service"),
        },
        None => "a URL that does not answer; restore what served it".to_owned(),
    };
    let target = &configuration.target;
    let explanation = format!(
        "the webhook {} of {target} calls {problem_and_remedy}, or if its product is gone, \
         run `kubectl delete {} {}`",
        webhook.name,
        target.resource.kind.to_lowercase(),
        target.name
    );
    Some(BlockingWebhook {
        configuration,
        explanation,
    })
}

/// Lists the configurations that have a webhook of that name, whose failure blocks a request.
async fn list_matching_configurations(
    api: &ApiServer,
    webhook_name: &str,
) -> Option<Vec<MatchingConfiguration>> {
    let collections = [
        ApiTarget::collection::<MutatingWebhookConfiguration>(None),
        ApiTarget::collection::<ValidatingWebhookConfiguration>(None),
    ];
    let mut matches = Vec::new();
    for collection in collections {
        for json in api.list_all(&collection).await.ok()? {
            let webhooks = json::items(&json["webhooks"]);
            let Some(webhook) = webhooks
                .iter()
                .find(|webhook| webhook["name"] == webhook_name)
            else {
                continue;
            };
            if webhook["failurePolicy"] == "Ignore" {
                continue;
            }
            let service = service_of(webhook);
            let target = collection.item(&json);
            matches.push(MatchingConfiguration {
                configuration: LiveObject { target, json },
                service,
            });
        }
    }
    Some(matches)
}

fn service_of(webhook: &Value) -> Option<ApiTarget> {
    let service = &webhook["clientConfig"]["service"];
    if !service.is_object() {
        return None;
    }
    let namespace = json::text(&service["namespace"]);
    Some(ApiTarget::object::<Service>(
        Some(namespace),
        json::text(&service["name"]),
    ))
}
