//! A copy of the hub's clusters and profiles that follows it, also through a restart.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, StreamExt, TryStreamExt};
use tokio::sync::watch;

use super::{Client, HubAddress, Unreachable, answer, explain};
use crate::net::Retry;
use crate::wire::v1::{self, ListClustersRequest, ListProfilesRequest};

/// A hub ends a batch every few seconds, even an empty one.
const SILENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Default)]
pub struct FleetCache {
    pub clusters: Arc<BTreeMap<String, Arc<v1::Cluster>>>,
    pub profiles: Arc<BTreeMap<String, Arc<v1::Profile>>>,
    /// `None` while the rest may be out of date.
    pub client: Option<Client>,
    /// Why there is no client; empty before the first try has ended.
    pub problem: String,
    /// How often it has been read afresh.
    pub connections: u64,
}

struct List<T> {
    items: Arc<BTreeMap<String, Arc<T>>>,
    is_whole: bool,
}

impl<T> List<T> {
    fn new() -> Self {
        Self {
            items: Arc::default(),
            is_whole: false,
        }
    }

    /// Whether that was the end of a batch.
    fn take_in(&mut self, item: Option<(String, T)>, deleted: &str) -> bool {
        match item {
            Some((name, item)) => _ = Arc::make_mut(&mut self.items).insert(name, item.into()),
            None if !deleted.is_empty() => _ = Arc::make_mut(&mut self.items).remove(deleted),
            None => {
                self.is_whole = true;
                return true;
            }
        }
        false
    }
}

enum News {
    Cluster(Box<v1::ListClustersResponse>),
    Profile(Box<v1::ListProfilesResponse>),
}

async fn connection(
    hub: &HubAddress,
    fleet: &watch::Sender<FleetCache>,
    retry: &mut Retry,
) -> anyhow::Result<Infallible> {
    let mut client = hub.connect().await?;
    let clusters = answer(client.0.list_clusters(ListClustersRequest {
        watch: true,
        ..Default::default()
    }))
    .await?;
    let profiles = answer(client.0.list_profiles(ListProfilesRequest {
        watch: true,
        ..Default::default()
    }))
    .await?;
    let mut news = stream::select(
        clusters.map_ok(|item| News::Cluster(item.into())),
        profiles.map_ok(|item| News::Profile(item.into())),
    );
    let mut clusters = List::new();
    let mut profiles = List::new();
    loop {
        let next = tokio::time::timeout(SILENCE, news.next())
            .await
            .ok()
            .flatten();
        let ends_batch = match next
            .ok_or_else(|| Unreachable("the hub has fallen silent".to_owned()))?
            .map_err(explain)?
        {
            News::Cluster(item) => clusters.take_in(
                item.cluster.map(|one| (one.name.clone(), one)),
                &item.deleted,
            ),
            News::Profile(item) => profiles.take_in(
                item.profile.map(|one| (one.name.clone(), one)),
                &item.deleted,
            ),
        };
        if ends_batch && clusters.is_whole && profiles.is_whole {
            retry.reset();
            fleet.send_if_modified(|fleet| {
                let is_new = fleet.client.replace(client.clone()).is_none();
                let is_same = Arc::ptr_eq(&fleet.clusters, &clusters.items)
                    && Arc::ptr_eq(&fleet.profiles, &profiles.items);
                fleet.clusters = clusters.items.clone();
                fleet.profiles = profiles.items.clone();
                fleet.connections += u64::from(is_new);
                fleet.problem.clear();
                is_new || !is_same
            });
        }
    }
}

pub async fn follow(hub: &HubAddress, fleet: &watch::Sender<FleetCache>) -> Infallible {
    let mut retry = Retry::new(Duration::from_millis(500), Duration::from_secs(5));
    loop {
        let Err(error) = connection(hub, fleet, &mut retry).await;
        fleet.send_modify(|fleet| (fleet.client, fleet.problem) = (None, format!("{error:#}")));
        retry.wait().await;
    }
}
