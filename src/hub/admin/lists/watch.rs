//! Sends a list once, or sends it and then follows its changes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::watch;
use towline_link::trust::Peer;

use crate::error::{Error, Result};
use crate::hub::Hub;
use crate::store::CacheCounters;

const MIN_PAUSE: Duration = Duration::from_millis(100);
/// A watch rests this many times as long as its last pass took.
const REST_FACTOR: u32 = 4;
/// A watch makes a pass this often even with no commit, since the death of a replica makes none.
const MAX_WAIT_FOR_COMMIT: Duration = Duration::from_secs(5);

/// The items of one pass. They may be made as they are sent, so that a long list costs no memory.
pub type Items<T> = Box<dyn Iterator<Item = T> + Send>;

/// A list that can be watched. It remembers what it has sent.
pub trait Listing: Send + 'static {
    /// In a watch, the default value marks the end of each pass.
    type Item: Default + Send + 'static;

    /// Returns whether the caller asked to follow the list.
    fn is_watch(&self) -> bool;

    /// Returns all items the first time, and after that those which may have changed.
    fn next_pass(&mut self, hub: &Hub) -> impl Future<Output = Result<Items<Self::Item>>> + Send;
}

/// Streams a listing. A watch ends when the hub stops, or when `caller` loses its rights.
pub async fn stream<L: Listing>(
    hub: &Arc<Hub>,
    caller: Peer,
    listing: L,
) -> Result<BoxStream<'static, Result<L::Item>>> {
    let mut watcher = Watcher {
        hub: hub.clone(),
        caller,
        listing,
        commits: hub.store.cache.subscribe(),
        last_pass_cost: Duration::ZERO,
    };
    let first_pass = watcher.timed_pass().await?;
    if !watcher.listing.is_watch() {
        return Ok(stream::iter(first_pass.map(Ok)).boxed());
    }

    let later_passes = stream::try_unfold(watcher, |mut watcher| async move {
        let items = watcher.wait_and_pass().await?;
        Ok::<_, Error>(Some((items, watcher)))
    });
    let passes = stream::iter([Ok(first_pass)]).chain(later_passes);
    let marked = passes.map_ok(|items| stream::iter(items.chain([L::Item::default()]).map(Ok)));
    Ok(marked.try_flatten().boxed())
}

struct Watcher<L> {
    hub: Arc<Hub>,
    caller: Peer,
    listing: L,
    commits: watch::Receiver<CacheCounters>,
    last_pass_cost: Duration,
}

impl<L: Listing> Watcher<L> {
    async fn timed_pass(&mut self) -> Result<Items<L::Item>> {
        let began = Instant::now();
        let items = self.listing.next_pass(&self.hub).await?;
        self.last_pass_cost = began.elapsed();
        Ok(items)
    }

    async fn wait_and_pass(&mut self) -> Result<Items<L::Item>> {
        let wait = async {
            tokio::time::sleep(MIN_PAUSE.max(REST_FACTOR * self.last_pass_cost)).await;
            _ = tokio::time::timeout(MAX_WAIT_FOR_COMMIT, self.commits.changed()).await;
        };
        if self.hub.shutdown.run_until_cancelled(wait).await.is_none() {
            return Err(Error::ShuttingDown);
        }
        self.hub.authenticator.authenticate(&self.caller).await?;
        self.timed_pass().await
    }
}
