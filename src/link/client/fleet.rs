//! Keeps a live copy of the hub's clusters and profiles, and reconnects when the hub restarts.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::{self, Stream, StreamExt, TryStreamExt};
use tokio::sync::watch;

use super::address::HubAddress;
use super::calls::{HubClient, call};
use super::error::{ClientError, Unreachable};
use crate::net::Retry;
use crate::wire::v1::{self, ListClustersRequest, ListProfilesRequest};

/// The hub ends a batch every few seconds, even an empty one, so a longer silence means that the
/// connection is dead.
const MAX_SILENCE: Duration = Duration::from_secs(60);
const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(5);

/// What the hub last said of its fleet. It is cheap to clone.
#[derive(Clone, Default)]
pub struct FleetCache {
    /// Every cluster, by name.
    pub clusters: Arc<BTreeMap<String, Arc<v1::Cluster>>>,
    /// Every profile, by name.
    pub profiles: Arc<BTreeMap<String, Arc<v1::Profile>>>,
    /// The connection that feeds the cache. While it is `None`, the lists may be out of date.
    pub client: Option<HubClient>,
    /// Why there is no client. It is empty if there is one, and until the first attempt has ended.
    pub problem: String,
    /// How many connections have delivered both lists in full. It changes after each reconnect.
    pub connection_count: u64,
}

/// Keeps `cache` up to date for as long as the future is polled.
pub async fn follow_fleet(hub: &HubAddress, cache: &watch::Sender<FleetCache>) -> Infallible {
    let mut retry = Retry::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
    loop {
        let Err(error) = follow_one_connection(hub, cache, &mut retry).await;
        cache.send_modify(|cache| {
            cache.client = None;
            cache.problem = error.to_string();
        });
        retry.wait().await;
    }
}

async fn follow_one_connection(
    hub: &HubAddress,
    cache: &watch::Sender<FleetCache>,
    retry: &mut Retry,
) -> Result<Infallible, ClientError> {
    let mut client = hub.connect().await?;
    let mut messages = watch_fleet(&mut client).await?;

    let mut clusters = WatchedList::new();
    let mut profiles = WatchedList::new();
    loop {
        let Ok(Some(message)) = tokio::time::timeout(MAX_SILENCE, messages.next()).await else {
            return Err(Unreachable("the hub has fallen silent".to_owned()).into());
        };
        let ends_batch = match message? {
            FleetMessage::Cluster(message) => {
                let changed = message.cluster.map(|one| (one.name.clone(), one));
                clusters.apply(changed, &message.deleted)
            }
            FleetMessage::Profile(message) => {
                let changed = message.profile.map(|one| (one.name.clone(), one));
                profiles.apply(changed, &message.deleted)
            }
        };

        if ends_batch && clusters.is_complete && profiles.is_complete {
            retry.reset();
            cache.send_if_modified(|cache| cache.update(&client, &clusters, &profiles));
        }
    }
}

/// A message from either of the two watch streams.
enum FleetMessage {
    Cluster(Box<v1::ListClustersResponse>),
    Profile(Box<v1::ListProfilesResponse>),
}

async fn watch_fleet(
    client: &mut HubClient,
) -> Result<impl Stream<Item = Result<FleetMessage, tonic::Status>> + Unpin + use<>, ClientError> {
    let request = ListClustersRequest {
        watch: true,
        ..Default::default()
    };
    let clusters = call(client.admin().list_clusters(request)).await?;

    let request = ListProfilesRequest {
        watch: true,
        ..Default::default()
    };
    let profiles = call(client.admin().list_profiles(request)).await?;

    Ok(stream::select(
        clusters.map_ok(|message| FleetMessage::Cluster(message.into())),
        profiles.map_ok(|message| FleetMessage::Profile(message.into())),
    ))
}

impl FleetCache {
    /// Takes over the lists of one connection, and returns whether anything changed.
    fn update(
        &mut self,
        client: &HubClient,
        clusters: &WatchedList<v1::Cluster>,
        profiles: &WatchedList<v1::Profile>,
    ) -> bool {
        let is_new_connection = self.client.is_none();
        // A list is copied on its first change after an update, so equal pointers mean no change.
        let lists_are_unchanged = Arc::ptr_eq(&self.clusters, &clusters.items)
            && Arc::ptr_eq(&self.profiles, &profiles.items);

        self.client = Some(client.clone());
        self.clusters = clusters.items.clone();
        self.profiles = profiles.items.clone();
        self.problem.clear();
        if is_new_connection {
            self.connection_count += 1;
        }
        is_new_connection || !lists_are_unchanged
    }
}

/// The items that one watch stream has delivered, by name.
struct WatchedList<T> {
    items: Arc<BTreeMap<String, Arc<T>>>,
    /// Whether the first batch, which holds every item, has ended.
    is_complete: bool,
}

impl<T> WatchedList<T> {
    fn new() -> Self {
        Self {
            items: Arc::default(),
            is_complete: false,
        }
    }

    /// Applies one message, and returns whether it ends a batch. A message carries a changed item,
    /// or the name of a deleted one, or neither at the end of a batch.
    fn apply(&mut self, changed: Option<(String, T)>, deleted_name: &str) -> bool {
        if let Some((name, item)) = changed {
            Arc::make_mut(&mut self.items).insert(name, Arc::new(item));
            return false;
        }
        if !deleted_name.is_empty() {
            Arc::make_mut(&mut self.items).remove(deleted_name);
            return false;
        }
        self.is_complete = true;
        true
    }
}
