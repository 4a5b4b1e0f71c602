//! Keeps an APIService that is down from holding up a deletion for ever.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};
use towline_model::health::Condition;

use super::delete::Deleter;
use crate::release::error::Result;
use crate::release::helm::InventoryEntry;
use crate::release::kubernetes::{ApiTarget, ObjectRef};

/// How long a deletion waits for an APIService to come back, as from a restart.
const MAX_RECOVERY_TIME: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// Waits a while for the APIServices of `entries` that are down. It then takes out the objects
/// whose APIService is still down and is itself among `entries`, and returns their names.
///
/// Nobody is going to mend an APIService that is on its way out. Any other that stays down fails
/// the deletion of its objects, which is then tried again.
pub(super) async fn set_aside_unreachable(
    deleter: &Deleter<'_>,
    entries: &mut Vec<&InventoryEntry>,
) -> Result<Vec<String>> {
    let started_at = Instant::now();
    let give_up_at = deleter.deadline.for_wait_from(started_at);
    let give_up_at = give_up_at.min(started_at + MAX_RECOVERY_TIME);
    let objects: Vec<_> = entries.iter().map(|&entry| &entry.object).collect();
    let mut unreachable =
        find_unreachable(deleter, &objects, deleter.cluster.discovery_since).await?;
    while !unreachable.is_empty() && Instant::now() < give_up_at {
        sleep(POLL_INTERVAL).await;
        unreachable = find_unreachable(deleter, &unreachable, Instant::now()).await?;
    }

    unreachable.retain(|object| objects.iter().any(|own| own.is_api_service_of(object)));
    entries.retain(|entry| !unreachable.contains(&&entry.object));
    let describe = |object| format!("{object} (its APIService was down)");
    Ok(unreachable.iter().map(describe).collect())
}

/// Returns those of `objects` whose APIService is down. `since` bounds the age of discovery.
async fn find_unreachable<'o>(
    deleter: &Deleter<'_>,
    objects: &[&'o ObjectRef],
    since: Instant,
) -> Result<Vec<&'o ObjectRef>> {
    let discovery = deleter.cluster.discovery;
    let mut unreachable = Vec::new();
    for &object in objects {
        match discovery.resolve_in_any_version(object, since).await {
            Ok(_) => {}
            Err(error) if error.is_api_service_down() => {
                let step = format!("waiting to delete {object}");
                deleter.reporter.step_with_cause(&step, &error.to_string());
                unreachable.push(object);
            }
            Err(error) => return Err(error),
        }
    }
    Ok(unreachable)
}

/// Whether `live` is a deleted Namespace that stays only because some APIService is down.
///
/// Kubernetes has then emptied it of all that it can see, and finishes by itself later.
pub(super) fn is_namespace_held_by_outage(target: &ApiTarget, live: &Value) -> bool {
    let has = |type_| Condition::find_true(live, type_).is_some();
    target.resource.kind == "Namespace"
        && !target.is_custom_resource()
        && has("NamespaceDeletionDiscoveryFailure")
        && !has("NamespaceContentRemaining")
}
