//! A list that is sent once, or sent and then followed.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::stream::{self, StreamExt, TryStreamExt};
use tonic::{Request, Response, Status};
use towline_link::trust::{Peer, PeerRole};

use super::{List, Reply};
use crate::{Hub, guard};

const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// The silence of another hub is no commit, and is noticed by looking.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub type Items<T> = Box<dyn Iterator<Item = T> + Send>;

pub trait Pass: Send + 'static {
    type Item: Default + Send + 'static;

    /// At first all items, and then those that may have changed.
    fn next(
        &mut self,
        hub: &Arc<Hub>,
    ) -> impl Future<Output = Result<Items<Self::Item>, Status>> + Send;
}

pub fn peer<T>(request: &Request<T>) -> Result<Peer, Status> {
    guard::presented(request.extensions(), PeerRole::Operator)
}

/// A watch ends when the hub stops, or `caller` loses its rights.
pub async fn list<P: Pass>(
    hub: &Arc<Hub>,
    caller: Peer,
    is_watch: bool,
    mut pass: P,
) -> Reply<List<P::Item>> {
    let news = hub.store.mirror.subscribe();
    let began = Instant::now();
    let first = pass.next(hub).await?;
    if !is_watch {
        return Ok(Response::new(stream::iter(first.map(Ok)).boxed()));
    }
    let later = stream::try_unfold(
        (hub.clone(), caller, pass, news, began.elapsed()),
        |(hub, caller, mut pass, mut news, cost)| async move {
            let pause = async {
                tokio::time::sleep(LEAST_PAUSE.max(4 * cost)).await;
                _ = tokio::time::timeout(LONGEST_PAUSE, news.changed()).await;
            };
            hub.shutdown
                .run_until_cancelled(pause)
                .await
                .ok_or_else(|| Status::unavailable("the hub is stopping"))?;
            guard::authorise(&hub, &caller).await?;
            let began = Instant::now();
            let items = pass.next(&hub).await?;
            Ok::<_, Status>(Some((items, (hub, caller, pass, news, began.elapsed()))))
        },
    );
    let batches = stream::iter([Ok(first)]).chain(later);
    Ok(Response::new(
        batches
            .map_ok(|items| stream::iter(items.chain([P::Item::default()]).map(Ok)))
            .try_flatten()
            .boxed(),
    ))
}
