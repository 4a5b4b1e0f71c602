//! Keeps the text behind each `remoteURL`. One that fails keeps what it last gave.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use tokio_util::task::AbortOnDropHandle;
use tonic::Status;
use towline_link::net::Retry;
use towline_model::text::{one_line, parse_duration};
use towline_model::{Document, DocumentId, MAX_MESSAGE_BYTES, Profile, RemoteUrl};

use super::Hub;
use super::change::Change;

const DEFAULT_INTERVAL: Duration = Duration::from_secs(300);

pub async fn fetch(
    hub: &Hub,
    url: &RemoteUrl,
    secret: Option<towline_model::Secret>,
) -> Result<String, String> {
    hub.sources.fetch_text(url, secret).await.map_err(|error| {
        one_line(
            &format!("cannot fetch {}: {error}", url.url),
            MAX_MESSAGE_BYTES,
        )
    })
}

/// Whether it could be fetched.
async fn refresh(hub: &Arc<Hub>, url: &RemoteUrl) -> Result<bool, Status> {
    let secret = hub
        .store
        .read()
        .await?
        .secret(url.secret_ref.as_ref())
        .await?;
    let fetched = fetch(hub, url, secret).await;
    let mut change = Change::begin(hub).await?;
    let old = change.tx.document(&url.id()).await?;
    let new = url.document(fetched.clone());
    if let Err(error) = &fetched {
        change.warn("", "SourceUnavailable", error).await?;
    }
    if old
        .as_ref()
        .is_none_or(|old| *old != new && (fetched.is_ok() || old.data().is_empty()))
    {
        change.tx.put(&new).await?;
        change.replan_all().await?;
    }
    change.commit().await?;
    Ok(fetched.is_ok())
}

async fn follow(hub: Arc<Hub>, url: RemoteUrl) {
    let interval = url
        .interval
        .as_deref()
        .and_then(|text| parse_duration(text).ok())
        .unwrap_or(DEFAULT_INTERVAL);
    let mut retry = Retry::new(
        Duration::from_secs(1),
        interval.min(Duration::from_secs(60)),
    );
    loop {
        if refresh(&hub, &url).await.unwrap_or(false) {
            retry.reset();
            tokio::time::sleep(interval).await;
        } else {
            retry.wait().await;
        }
    }
}

/// Forgets what `followed` had and no profile names now.
async fn survey(hub: &Hub, followed: BTreeSet<DocumentId>) -> crate::store::Result<Vec<RemoteUrl>> {
    let urls = Vec::from_iter(
        hub.store
            .read()
            .await?
            .profiles()
            .await?
            .iter()
            .flat_map(Profile::remote_urls),
    );
    if followed
        .iter()
        .any(|id| urls.iter().all(|url| url.id() != *id))
    {
        let mut tx = hub.store.write().await?;
        let named = BTreeSet::from_iter(
            tx.profiles()
                .await?
                .iter()
                .flat_map(Profile::remote_urls)
                .map(|url| url.id()),
        );
        for id in followed.difference(&named) {
            tx.remove::<Document>(&id.to_string()).await?;
        }
        tx.commit().await?;
    }
    Ok(urls)
}

pub async fn run(hub: Arc<Hub>) {
    let mut inputs = hub.store.mirror.subscribe();
    let mut tasks: BTreeMap<(DocumentId, Option<String>), AbortOnDropHandle<()>> = BTreeMap::new();
    loop {
        let seen = inputs.borrow_and_update().refetches;
        let Ok(urls) = survey(&hub, tasks.keys().map(|(id, _)| id.clone()).collect())
            .await
            .inspect_err(|error| tracing::error!("{error}"))
        else {
            tokio::time::sleep(Duration::from_secs(5)).await;
            continue;
        };
        let wanted = BTreeMap::from_iter(
            urls.into_iter()
                .map(|url| ((url.id(), url.interval.clone()), url)),
        );
        tasks.retain(|key, _| wanted.contains_key(key));
        for (key, url) in wanted {
            tasks
                .entry(key)
                .or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(follow(hub.clone(), url))));
        }
        _ = inputs.wait_for(|news| news.refetches != seen).await;
    }
}
