//! Stands in front of a whole service, so that no call can forget its check and no stranger's message is decoded.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::Extensions;
use tonic::Status;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::transport::server::TlsConnectInfo;
use tower::{Service, ServiceExt};
use towline_link::trust::{Peer, PeerRole};
use towline_model::{Digest, Operator};

use super::{Hub, admin, now};
use crate::store::{self, CredentialKind, Row};

#[derive(Clone)]
pub struct Guard<S> {
    hub: Arc<Hub>,
    role: PeerRole,
    inner: S,
}

impl<S> Guard<S> {
    pub fn new(hub: Arc<Hub>, role: PeerRole, inner: S) -> Self {
        Self { hub, role, inner }
    }
}

impl<S: NamedService> NamedService for Guard<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Guard<S>
where
    S: Service<
            http::Request<Body>,
            Response = http::Response<Body>,
            Error = Infallible,
            Future: Send,
        > + Clone
        + Send
        + 'static,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let Self { hub, role, inner } = self.clone();
        let peer = presented(request.extensions(), role);
        Box::pin(async move {
            let admitted = async { authorise(&hub, &peer?).await }
                .await
                .and_then(|operator| {
                    let Some(operator) = operator else {
                        return Ok(());
                    };
                    admin::check_call(&operator, request.uri().path())?;
                    request.extensions_mut().insert(operator);
                    Ok(())
                });
            match admitted {
                Ok(()) => inner.oneshot(request).await,
                Err(status) => Ok(status.into_http()),
            }
        })
    }
}

/// `None` is an agent.
pub async fn authorise(hub: &Hub, peer: &Peer) -> Result<Option<Operator>, Status> {
    let operator = check_standing(hub, peer).await?;
    if now() > peer.expires {
        return Err(Status::unauthenticated(
            "the client certificate has expired by the hub's clock",
        ));
    }
    Ok(operator)
}

/// The caller's certificate, which TLS has verified, if it has the role.
pub fn presented(extensions: &Extensions, role: PeerRole) -> Result<Peer, Status> {
    let chain = extensions
        .get::<TlsConnectInfo<()>>()
        .and_then(TlsConnectInfo::peer_certs);
    let needed = format!("this call needs an {}'s client certificate", role.as_str());
    match chain.and_then(|chain| Peer::from_certificate(chain.first()?).ok()) {
        Some(peer) if peer.role == role => Ok(peer),
        Some(_) => Err(Status::permission_denied(needed)),
        None => Err(Status::unauthenticated(needed)),
    }
}

/// All but expiry.
pub async fn check_standing(hub: &Hub, peer: &Peer) -> Result<Option<Operator>, Status> {
    if !hub.keys.get().issuers.contains(&peer.issuer) {
        return Err(Status::permission_denied(
            "the CA of this certificate has been retired",
        ));
    }
    let key = peer.key.fingerprint();
    match peer.role {
        PeerRole::Agent => check_site(hub, &peer.name, key).await.map(|()| None),
        PeerRole::Operator => check_operator(hub, key).await.map(Some),
    }
}

async fn check_site(hub: &Hub, name: &str, key: Digest) -> Result<(), Status> {
    let mirror = &hub.store.mirror;
    let is_known = speaks_for(
        mirror.row(&name.parse().map_err(crate::invalid)?),
        name,
        key,
    )
    .is_ok();
    if is_known && !mirror.is_unconfirmed(key) && !mirror.is_stale() {
        return Ok(());
    }
    // It may have enrolled or been confirmed elsewhere a moment ago.
    speaks_for(hub.store.read().await?.find(name), name, key)?;
    require_confirmed(hub, name, key)
}

/// The code is that of a revocation, at which an agent keeps its releases, goes on trying, and uses a new token if it has one.
fn require_confirmed(hub: &Hub, cluster: &str, key: Digest) -> Result<(), Status> {
    if hub.store.mirror.is_unconfirmed(key) {
        return Err(unconfirmed(CredentialKind::Cluster, cluster));
    }
    Ok(())
}

async fn check_operator(hub: &Hub, key: Digest) -> Result<Operator, Status> {
    let mut tx = hub.store.read().await?;
    let Some(operator) = tx.operator(key).await? else {
        return Err(Status::permission_denied(
            "this operator config was revoked; get a new one with `towline operator create` or `towline hub admin-config`",
        ));
    };
    if !tx.is_operator_confirmed(key).await? {
        return Err(unconfirmed(
            CredentialKind::Operator,
            operator.name.as_str(),
        ));
    }
    Ok(operator)
}

fn unconfirmed(kind: CredentialKind, name: &str) -> Status {
    Status::permission_denied(store::Error::Unconfirmed(kind, name.to_owned()).to_string())
}

/// The cluster's row, unless it was deleted or has another key now.
pub fn speaks_for(row: Option<Arc<Row>>, name: &str, key: Digest) -> Result<Arc<Row>, Status> {
    row.filter(|row| row.cluster.key == Some(key))
        .ok_or_else(|| revoked(name))
}

fn revoked(cluster: &str) -> Status {
    Status::permission_denied(format!(
        "the hub no longer accepts this identity of cluster {cluster}; its releases keep running, and a new --token enrols it again"
    ))
}
