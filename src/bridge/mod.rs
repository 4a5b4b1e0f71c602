//! Keeps the hub in step with a management cluster. It copies profiles, clusters and their like to
//! the hub, and writes their status back.
//!
//! The bridge is level-triggered and stores nothing of its own. After any change, one pass compares
//! every object with what the hub was last sent. Start reading at [`run`], and then at `sync`.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `sync` | Makes one pass over all objects. |
//! | `management` | Calls and watches the management cluster. |
//! | `references` | Finds and reads the Secrets and other objects that profiles refer to. |
//! | `manifests` | Turns objects into manifests for the hub. |
//! | `status` | Says how an object is doing, and writes that to it. |
//! | `capi` | Holds what is particular to Cluster API's clusters. |
//! | `kinds`, `crds` | List the kinds that are followed, and define those that are towline's. |

mod capi;
mod crds;
mod error;
mod keys;
mod kinds;
mod management;
mod manifests;
mod object;
mod references;
mod settings;
mod status;
mod sync;

use std::time::{Duration, Instant};

pub use crds::crds;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kinds::WatchedKind;
use management::{DeletedClusters, ObjectLists};
use references::ReferenceCache;
pub use settings::BridgeSettings;
use sync::{Pass, PassMemory};
use tokio::sync::watch;
use towline_link::client::{self, FleetCache, HubAddress};

/// The pause before a pass is as long as the last pass took, within these limits. Changes that come
/// together are thus seen by one pass.
const MIN_PAUSE: Duration = Duration::from_millis(200);
const MAX_PAUSE: Duration = Duration::from_secs(5);
/// How often a pass runs without a change, for retries and for objects that are not watched.
const RESYNC_INTERVAL: Duration = Duration::from_secs(5);

/// Runs the bridge until it is dropped. It returns only if the settings are wrong.
pub async fn run(
    hub: &HubAddress,
    api: kube::Client,
    settings: BridgeSettings,
) -> anyhow::Result<()> {
    capi::check_agent_values(&settings)
        .await
        .map_err(|error| anyhow::anyhow!("--agent-values: {error}"))?;

    let fleet = watch::Sender::<FleetCache>::default();
    let lists = watch::Sender::<ObjectLists>::default();
    let deleted = watch::Sender::<DeletedClusters>::default();
    let references = ReferenceCache::new(api.clone());
    let watches = WatchedKind::ALL.map(|kind| management::watch_kind(&api, kind, &lists, &deleted));
    tokio::select! {
        never = client::follow_fleet(hub, &fleet) => match never {},
        () = run_passes(&api, &settings, &references, &fleet, &lists, &deleted) => {}
        _ = join_all(watches) => {}
        () = references.evict_on_change::<Secret>() => {}
        () = references.evict_on_change::<ConfigMap>() => {}
    }
    anyhow::bail!("a watch has ended; please report this")
}

/// Makes a pass whenever something has changed at the hub or in the management cluster.
async fn run_passes(
    api: &kube::Client,
    settings: &BridgeSettings,
    references: &ReferenceCache,
    fleet: &watch::Sender<FleetCache>,
    lists: &watch::Sender<ObjectLists>,
    deleted: &watch::Sender<DeletedClusters>,
) {
    let mut fleet_changes = fleet.subscribe();
    let mut list_changes = lists.subscribe();
    let mut memory = PassMemory::default();
    tracing::info!("the bridge has started");
    loop {
        let fleet = fleet_changes.borrow_and_update().clone();
        let lists = list_changes.borrow_and_update().clone();
        let started = Instant::now();
        references.evict_expired();
        let pass = Pass {
            api,
            settings,
            references,
            fleet,
            memory: &mut memory,
        };
        pass.run(&lists, deleted).await;
        let duration = started.elapsed();

        tokio::select! {
            _ = fleet_changes.changed() => {}
            _ = list_changes.changed() => {}
            () = references.wait_for_change() => {}
            () = tokio::time::sleep(RESYNC_INTERVAL) => {}
        }
        tokio::time::sleep(duration.clamp(MIN_PAUSE, MAX_PAUSE)).await;
    }
}
