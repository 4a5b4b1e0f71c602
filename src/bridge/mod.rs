//! Keeps the hub in step with a management cluster. It is level-triggered and keeps no state of its own: after any
//! change, one pass compares every object with what the hub was last sent.

mod bootstrap;
mod capi;
mod kinds;
mod management;
mod manifests;
mod pass;
mod sources;
mod status;

use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kinds::Kind;
pub use kinds::crds;
use management::Lists;
use pass::{Memory, Pass};
use serde_json::Value;
use sources::Sources;
use tokio::sync::watch;
use towline_link::client::{self, FleetCache, HubAddress};

/// Changes that come together are seen by one pass.
const PAUSES: std::ops::Range<Duration> = Duration::from_millis(200)..Duration::from_secs(5);
/// For retries, and for objects that are not watched.
const INTERVAL: Duration = Duration::from_secs(5);

pub struct Settings {
    pub agent_values: Value,
    pub token_ttl: Duration,
}

/// Returns only if the settings are wrong.
pub async fn run(hub: &HubAddress, api: kube::Client, settings: Settings) -> anyhow::Result<()> {
    let trial = bootstrap::agent_objects(
        &settings,
        &["https://hub.invalid".to_owned()],
        "trial",
        "trial",
    )
    .await;
    trial.map_err(|error| anyhow::anyhow!("--agent-values: {error:#}"))?;
    let fleet = watch::Sender::<FleetCache>::default();
    let lists = watch::Sender::<Lists>::default();
    let sources = Sources::new(api.clone());
    let passes = async {
        let mut fleets = fleet.subscribe();
        let mut lists = lists.subscribe();
        let mut memory = Memory::default();
        tracing::info!("the bridge has started");
        loop {
            let fleet = fleets.borrow_and_update().clone();
            let listed = lists.borrow_and_update().clone();
            let began = Instant::now();
            sources.drop_expired();
            Pass {
                api: &api,
                settings: &settings,
                sources: &sources,
                lists: &listed,
                fleet,
                memory: &mut memory,
            }
            .run()
            .await;
            let cost = began.elapsed();
            tokio::select! {
                _ = fleets.changed() => {}
                _ = lists.changed() => {}
                () = sources.changed.notified() => {}
                () = tokio::time::sleep(INTERVAL) => {}
            }
            tokio::time::sleep(cost.clamp(PAUSES.start, PAUSES.end)).await;
        }
    };
    let watches =
        futures::future::join_all(Kind::ALL.map(|kind| management::follow(&api, kind, &lists)));
    tokio::select! {
        never = client::follow(hub, &fleet) => match never {},
        never = passes => never,
        _ = watches => {}
        () = sources.watch::<Secret>() => {}
        () = sources.watch::<ConfigMap>() => {}
    }
    anyhow::bail!("a watch has ended; please report this")
}
