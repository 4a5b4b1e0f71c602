//! What the agent does for the hub while the link is up, besides reporting. All of it ends with the
//! connection.

use std::future::pending;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use tokio::sync::watch;
use towline_link::wire;
use towline_link::wire::v1::ApiList;
use towline_link::wire::v1::sync_request::Message as Outbound;
use towline_model::Census;
use towline_render::heap;

use super::error::ConnectionEnd;
use super::host::OpenConnection;
use super::preview::Previewer;
use super::tunnel;
use crate::release::Site;
use crate::retry::retry_forever;
use crate::state::KeyStore;
use crate::telemetry::Counters;

const MAX_OPEN_TUNNELS: usize = 32;

/// What those services need.
pub struct LinkServices<'a> {
    pub site: &'a Site,
    pub keys: &'a KeyStore,
    pub counters: &'a Counters,
    /// The newest census, or `None` before the first.
    pub census: &'a watch::Sender<Option<Census>>,
    /// `None` unless the site allows tunnels.
    pub tunnel_client: Option<&'a kube::Client>,
    pub previewer: Previewer<'a>,
}

impl LinkServices<'_> {
    /// Serves a new connection until it is dropped.
    pub async fn run(&self, link: &OpenConnection<'_>) -> ConnectionEnd {
        self.counters.hub_connections.inc();
        tokio::select! {
            ended = self.answer_previews(link) => ended,
            ended = self.serve_tunnels(link) => ended,
            ended = self.prepare_for_bundles(link) => ended,
            ended = self.send_censuses(link) => ended,
        }
    }

    /// Answers one preview at a time. The hub asks for the next only when it no longer waits for
    /// the last, so a new id cancels the one before.
    async fn answer_previews(&self, link: &OpenConnection<'_>) -> ConnectionEnd {
        let mut ids = link.preview_ids.clone();
        loop {
            let id = ids.borrow_and_update().clone();
            let answering = async {
                if let Some(id) = id {
                    Box::pin(self.previewer.answer(link, id)).await;
                    heap::trim_soon();
                }
                pending().await
            };
            tokio::select! {
                _ = ids.changed() => {}
                () = answering => {}
            }
        }
    }

    /// Opens the tunnels that the hub asks for. They end with the link, and so also when the hub
    /// stops accepting this site.
    async fn serve_tunnels(&self, link: &OpenConnection<'_>) -> ConnectionEnd {
        let mut calls = link.tunnel_calls.lock().await;
        let mut open = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(call) = calls.recv() => {
                    let count = open.len();
                    if count < MAX_OPEN_TUNNELS {
                        let serving = tunnel::serve(self.tunnel_client, self.keys, link.url, call);
                        open.push(serving.boxed());
                    } else {
                        tracing::warn!("refused a tunnel, since the limit of {count} are open");
                    }
                }
                Some(outcome) = open.next() => match outcome {
                    Ok(()) => heap::trim_soon(),
                    Err(error) => tracing::warn!("cannot open a tunnel: {error}"),
                },
                else => return pending().await,
            }
        }
    }

    /// Exchanges what bundles will need, should the link go for good. The site learns which key
    /// signs them, and the hub learns which APIs their charts will see.
    async fn prepare_for_bundles(&self, link: &OpenConnection<'_>) -> ConnectionEnd {
        if let Ok(key) = link.welcome.bundle_key.parse() {
            retry_forever(|| self.keys.trust_bundle_key(key)).await;
        }

        let mut digest_at_hub = link.welcome.api_list_digest.clone();
        let mut deployments_at_last_look = None;
        loop {
            // It is releases that bring new APIs, so discovery is repeated only after a deployment.
            let deployments = Some(self.counters.deployments.get());
            if deployments != deployments_at_last_look
                && let Ok(capabilities) = self.site.capabilities().await
            {
                deployments_at_last_look = deployments;
                let digest = wire::digest_of_api_versions(&capabilities.api_versions);
                if digest != digest_at_hub {
                    digest_at_hub = digest;
                    let api_versions = capabilities.api_versions.clone();
                    let message = Outbound::ApiList(ApiList { api_versions });
                    link.outbox.send(message).await;
                }
            }
            tokio::time::sleep(link.heartbeat_interval).await;
        }
    }

    /// Sends the census whenever it differs from the one that the hub has.
    async fn send_censuses(&self, link: &OpenConnection<'_>) -> ConnectionEnd {
        let mut censuses = self.census.subscribe();
        let mut digest_at_hub = link.welcome.census_digest.parse().ok();
        loop {
            let census = censuses.borrow_and_update().clone();
            if let Some(census) = census {
                let digest = Some(wire::digest_of_census(&census));
                if digest != digest_at_hub {
                    digest_at_hub = digest;
                    link.outbox.send(Outbound::Census(census.into())).await;
                }
            }
            _ = censuses.changed().await;
        }
    }
}
