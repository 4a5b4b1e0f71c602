//! Finds out why a claim is not bound. One that only waits for its first consumer is healthy.
//!
//! The claim itself does not say so. Its StorageClass does, and for an agent that may not read
//! those, so do the Events that Kubernetes keeps writing about the claim.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ListParams;
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;
use towline_model::Health;
use towline_model::health::{self, HealthVerdict};

use crate::channels::replace_if_changed;
use crate::release::concurrency::lock;
use crate::release::error::{Result, none_if_forbidden};
use crate::release::json;
use crate::release::kubernetes::metadata::{self, NamespacedName, annotation};
use crate::release::kubernetes::{ApiServer, ApiTarget};
use crate::supervisor::BackgroundTasks;

/// The pause before each look doubles from the first of these to the second.
const MIN_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);

/// The scheduler sets the first when it has placed a consumer, and a provisioner that fails may
/// remove it again. The other two are set when provisioning begins, and they stay.
const PROVISIONING_ANNOTATIONS: [&str; 3] = [
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-provisioner",
    "volume.beta.kubernetes.io/storage-provisioner",
];
/// The reasons of the Events about a claim whose binding is put off until a pod is scheduled.
const WAITING_REASONS: [&str; 2] = ["WaitForFirstConsumer", "WaitForPodScheduled"];

/// What matters of a claim that is not bound. If any of it changes, the looks start afresh.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PendingClaim {
    name: NamespacedName,
    uid: String,
    /// The class that could put off the binding. It is `None` if the claim has no class, names its
    /// volume, or is being provisioned.
    deferring_class: Option<String>,
}

impl PendingClaim {
    /// Returns `None` for a claim that is bound, lost or being deleted.
    pub fn of(claim: &Value) -> Option<Self> {
        if claim["status"]["phase"] != "Pending" || metadata::is_being_deleted(claim) {
            return None;
        }
        let is_under_way = json::non_empty_text(&claim["spec"]["volumeName"]).is_some()
            || PROVISIONING_ANNOTATIONS
                .iter()
                .any(|key| annotation(claim, key).is_some());
        Some(Self {
            name: NamespacedName::of(claim),
            uid: metadata::uid(claim).to_owned(),
            deferring_class: metadata::storage_class(claim)
                .filter(|class| !is_under_way && is_dns_name(class))
                .map(str::to_owned),
        })
    }
}

/// An annotation can name any text as the class, and the name goes into a URL.
fn is_dns_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '-' || c == '.')
}

/// Why a claim is not bound.
#[derive(Debug, Clone, Default, PartialEq)]
struct Finding {
    /// Whether it will be bound only once a pod that uses it is scheduled.
    awaits_consumer: bool,
    /// What keeps it from being bound, if anything is known to.
    obstacle: Option<String>,
}

/// Keeps looking at one claim, until it is dropped.
pub struct ClaimWatch {
    finding: Arc<Mutex<Finding>>,
    _task: AbortOnDropHandle<()>,
}

impl ClaimWatch {
    /// Starts the looks. It signals `changes` whenever its answers have changed.
    pub(super) fn start(
        api: ApiServer,
        claim: PendingClaim,
        changes: watch::Sender<()>,
        background: &BackgroundTasks,
    ) -> Self {
        let finding = Arc::<Mutex<Finding>>::default();
        let shared = finding.clone();
        let task = async move {
            let mut pause = MIN_PAUSE;
            loop {
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(MAX_PAUSE);
                // An API server that is out of reach shows in the watch on the claims.
                if let Ok(found) = look(&api, &claim).await
                    && replace_if_changed(&mut *lock(&shared), found)
                {
                    changes.send_replace(());
                }
            }
        };
        Self {
            finding,
            _task: background.spawn("look at a claim", task),
        }
    }

    /// Whether the claim will be bound only once a pod that uses it is scheduled.
    pub fn awaits_consumer(&self) -> bool {
        lock(&self.finding).awaits_consumer
    }

    /// Corrects the verdict that goes by the claim alone.
    pub fn correct(&self, unbound: &HealthVerdict) -> HealthVerdict {
        let finding = lock(&self.finding);
        match &finding.obstacle {
            Some(obstacle) => {
                let message = format!("{}: {obstacle}", unbound.message);
                HealthVerdict::new(Health::Progressing, message)
            }
            None if finding.awaits_consumer => HealthVerdict::HEALTHY,
            None => unbound.clone(),
        }
    }
}

async fn look(api: &ApiServer, claim: &PendingClaim) -> Result<Finding> {
    let namespace = Some(claim.name.namespace.as_str());
    let mut is_deferred = Some(false);
    if let Some(name) = &claim.deferring_class {
        let class = api
            .get(&ApiTarget::object::<StorageClass>(None, name))
            .await;
        is_deferred = none_if_forbidden(class)?.map(|class| {
            class.is_some_and(|class| class["volumeBindingMode"] == "WaitForFirstConsumer")
        });
    }

    if is_deferred != Some(true) {
        let about_claim = format!("involvedObject.uid={}", claim.uid);
        let events = list(api, ApiTarget::collection::<Event>(namespace), &about_claim).await?;
        if is_deferred.is_some() || !is_deferred_by_events(&events) {
            return Ok(Finding {
                awaits_consumer: false,
                obstacle: obstacle_in_events(&events),
            });
        }
    }

    let pods = ApiTarget::collection::<Pod>(namespace);
    let pending_pods = list(api, pods, "status.phase=Pending").await?;
    Ok(Finding {
        awaits_consumer: true,
        obstacle: unschedulable_consumer(&pending_pods, &claim.name.name),
    })
}

/// Lists the objects that match a field selector. There are none for an agent that lacks the right.
async fn list(api: &ApiServer, collection: ApiTarget, fields: &str) -> Result<Vec<Value>> {
    let params = ListParams::default().fields(fields);
    let list = none_if_forbidden(api.list(&collection, &params).await)?;
    Ok(json::into_list_items(list.unwrap_or_default()))
}

/// Times in UTC sort as text.
fn latest<'a>(events: impl Iterator<Item = &'a Value>) -> Option<&'a Value> {
    events.max_by_key(|event| json::text(&event["lastTimestamp"]))
}

fn is_deferred_by_events(events: &[Value]) -> bool {
    latest(events.iter())
        .is_some_and(|event| WAITING_REASONS.contains(&json::text(&event["reason"])))
}

/// Kubernetes reports `FailedBinding` as a normal Event.
fn obstacle_in_events(events: &[Value]) -> Option<String> {
    let is_trouble =
        |event: &&Value| event["type"] == "Warning" || event["reason"] == "FailedBinding";
    let event = latest(events.iter().filter(is_trouble))?;
    json::non_empty_text(&event["message"]).map(str::to_owned)
}

/// Says why a pod that uses the claim cannot be scheduled, as when no local volume is left.
fn unschedulable_consumer(pods: &[Value], claim_name: &str) -> Option<String> {
    let is_unplaced_consumer = |pod: &&Value| {
        let mut volumes = json::items(&pod["spec"]["volumes"]).iter();
        pod["spec"]["nodeName"].is_null()
            && volumes.any(|volume| volume["persistentVolumeClaim"]["claimName"] == claim_name)
    };
    pods.iter().filter(is_unplaced_consumer).find_map(|pod| {
        let problem = health::pod_problem(pod)?;
        Some(format!("pod {}: {}", metadata::name(pod), problem.message))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_claim_that_nothing_has_begun_to_bind_can_be_deferred() {
        let late = json!({"storageClassName": "late"});
        let named = json!({"storageClassName": "late", "volumeName": "disk"});
        let old_style = "volume.beta.kubernetes.io/storage-class";
        for (case, spec, annotation, expected) in [
            ("it has a class", &late, "other", Some("late")),
            ("an annotation wins", &late, old_style, Some("text")),
            ("it has no class", &json!({}), "other", None),
            ("it names its volume", &named, "other", None),
            ("a pod is placed", &late, PROVISIONING_ANNOTATIONS[0], None),
            (
                "provisioning began",
                &late,
                PROVISIONING_ANNOTATIONS[1],
                None,
            ),
        ] {
            let claim = json!({
                "metadata": {"annotations": {annotation: "text"}},
                "spec": spec,
                "status": {"phase": "Pending"},
            });
            let pending = PendingClaim::of(&claim).unwrap();
            assert_eq!(pending.deferring_class.as_deref(), expected, "{case}");
        }
    }

    #[test]
    fn the_latest_event_says_whether_a_claim_is_deferred() {
        let event = |reason, time| json!({"reason": reason, "lastTimestamp": time});
        let failed = event("ProvisioningFailed", "2026-01-01T00:00:05Z");
        let earlier = event("WaitForFirstConsumer", "2026-01-01T00:00:00Z");
        let later = event("WaitForPodScheduled", "2026-01-01T00:00:09Z");
        assert!(!is_deferred_by_events(&[]));
        assert!(!is_deferred_by_events(&[failed.clone(), earlier]));
        assert!(is_deferred_by_events(&[later, failed]));
    }

    #[test]
    fn a_consumer_that_cannot_be_scheduled_is_named() {
        let condition = json!({"type": "PodScheduled", "status": "False", "message": "no volume"});
        let pods = [json!({
            "metadata": {"name": "backup"},
            "spec": {"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]},
            "status": {"conditions": [condition]},
        })];
        let obstacle = unschedulable_consumer(&pods, "data");
        assert_eq!(obstacle.as_deref(), Some("pod backup: no volume"));
        assert_eq!(unschedulable_consumer(&pods, "other"), None);
    }
}
