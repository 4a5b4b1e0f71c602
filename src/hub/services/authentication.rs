//! Checks the caller in front of a whole service. No method can then forget the check, and no
//! stranger's message is decoded.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::future::BoxFuture;
use http::Extensions;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::transport::server::TlsConnectInfo;
use tonic::{Request, Status};
use tower::{Service, ServiceExt};
use towline_link::trust::{Peer, PeerRole};
use towline_model::Operator;

use super::connections::Connection;
use crate::access::{self, Authenticator, Caller};
use crate::error::{AccessError, LinkError, Result};

/// Wraps a service so that only the callers with one role reach it.
#[derive(Clone)]
pub struct Authenticated<S> {
    authenticator: Arc<Authenticator>,
    role: PeerRole,
    inner: S,
}

impl<S> Authenticated<S> {
    pub fn new(authenticator: Arc<Authenticator>, role: PeerRole, inner: S) -> Self {
        Self {
            authenticator,
            role,
            inner,
        }
    }
}

impl<S: NamedService> NamedService for Authenticated<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<http::Request<Body>> for Authenticated<S>
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = Infallible>,
    S: Clone + Send + 'static,
    S::Future: Send,
{
    type Response = S::Response;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<S::Response, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        // Each call uses a clone of the inner service, and waits for that to be ready.
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        let Self {
            authenticator,
            role,
            inner,
        } = self.clone();
        Box::pin(async move {
            match check_caller(&authenticator, role, &mut request).await {
                Ok(()) => inner.oneshot(request).await,
                Err(error) => Ok(Status::from(error).into_http()),
            }
        })
    }
}

/// Fails unless the caller may make this call. An operator is attached to the request, for
/// [`calling_operator`] to find.
async fn check_caller(
    authenticator: &Authenticator,
    role: PeerRole,
    request: &mut http::Request<Body>,
) -> Result<()> {
    let peer = client_certificate(request.extensions(), role)?;
    let caller = authenticator.authenticate(&peer).await?;
    let slot = &connection_of(request.extensions())?.slot;
    match caller {
        Caller::Agent if slot.trust_as_site() => {}
        Caller::Agent => return Err(LinkError::HubFull.into()),
        Caller::Replica => slot.trust(),
        Caller::Operator(operator) => {
            slot.trust();
            let method = request.uri().path().rsplit('/').next().unwrap_or_default();
            access::require_role(&operator, access::role_needed_for(method))?;
            request.extensions_mut().insert(operator);
        }
    }
    Ok(())
}

/// Returns the connection that a request came on.
pub fn connection_of(extensions: &Extensions) -> Result<&Connection> {
    Ok(extensions.get().ok_or(AccessError::NotAuthenticated)?)
}

/// Returns what the caller's certificate says, if it is for the role `needed`. TLS has verified its
/// issuer, but neither its expiry nor whether it was revoked.
pub fn client_certificate(extensions: &Extensions, needed: PeerRole) -> Result<Peer> {
    let chain = extensions
        .get::<TlsConnectInfo<()>>()
        .and_then(TlsConnectInfo::peer_certs);
    let peer = chain.and_then(|chain| Peer::from_certificate(chain.first()?).ok());
    match peer {
        Some(peer) if peer.role == needed => Ok(peer),
        Some(_) => Err(AccessError::WrongKindOfCertificate { needed }.into()),
        None => Err(AccessError::NoCertificate { needed }.into()),
    }
}

/// Returns the operator that [`Authenticated`] has let through.
pub fn calling_operator<T>(request: &Request<T>) -> Result<Operator> {
    let operator = request.extensions().get::<Operator>();
    Ok(operator.ok_or(AccessError::NotAuthenticated)?.clone())
}
