//! Gets an identity and keeps a connection to the hub, for ever.

mod arrival;
mod session;

use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{anyhow, bail};
use arrival::Arrival;
use bytes::Bytes;
use futures::{Stream, stream};
pub use session::{Ended, Outbox, Welcomed};
use tonic::{Code, Status};
use towline_link::net::{self, Credentials, DialError, HubUrl, Proxies, Retry};
use towline_link::trust::{JoinToken, PrivateKey};
use towline_link::wire::v1::enrolment_service_client::EnrolmentServiceClient;
use towline_link::wire::v1::{EnrolRequest, Hello, RenewRequest};
use towline_model::text::{one_line, root_cause};
use towline_model::{ClusterName, Report};

use super::Complaints;
pub use super::identity::Identity;
use crate::release;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
/// A connection that lasted this long was a good one, and its end is not held against the hub.
const STEADY: Duration = Duration::from_secs(3);

/// What the link works for: the agent, or one of the benchmark's thousands, which have no cluster.
pub trait Host: Sync {
    fn cluster(&self) -> &ClusterName;
    fn token(&self) -> Option<&JoinToken>;
    fn identity(&self) -> Option<Identity>;
    /// The same at each try with one token.
    fn enrolment_key(
        &self,
        token: &JoinToken,
    ) -> impl Future<Output = Result<PrivateKey, Failure>> + Send;
    fn save(&self, identity: &Identity) -> impl Future<Output = Result<(), Failure>> + Send;
    /// The link adds the protocol's own fields, and the report.
    fn hello(&self) -> impl Future<Output = Hello> + Send;
    fn report(&self) -> Report;
    /// Yields whenever the report may have changed.
    fn changes(&self) -> impl Stream<Item = ()> + Send;
    fn receive(&self, assignment: Bytes);
    /// All else that it does while it is connected. This is dropped when the link ends.
    fn attend(&self, link: Welcomed<'_>) -> impl Future<Output = Ended> + Send;
    /// Why there is no link.
    fn note_problem(&self, problem: String);

    /// Whether it has a reason to run without a hub.
    fn has_other_work(&self) -> bool {
        false
    }

    fn may_lead(&self) -> bool {
        true
    }

    /// Why it cannot use its cluster, now and at each change.
    fn outages(&self) -> impl Stream<Item = String> + Send {
        stream::pending()
    }

    /// Whether a chart has been arriving since this was last asked. On a slow link, heartbeats queue behind one.
    fn was_receiving(&self) -> bool {
        false
    }

    /// Forgets its journal up to `sequence`, and says where that ends now.
    fn trim_journal(&self, _sequence: u64) -> u64 {
        0
    }
}

/// What outlasts a connection.
#[derive(Default)]
struct Carried {
    arrival: Arrival,
    /// `Some` once a link has come up: how far the hub wants its fleet to spread out when it comes back.
    spread: Option<Duration>,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Dial(#[from] DialError),
    /// The hub itself said no, and will again.
    #[error("the hub refused this agent: {}", explain(.0))]
    Refused(Status),
    #[error("not enrolled yet: {}", explain(.0))]
    Deferred(Status),
    #[error("the link to the hub ended: {}", explain(.0))]
    Broken(Status),
    #[error("{0}")]
    Storage(#[from] release::Error),
    #[error("{0:#}")]
    Other(#[from] anyhow::Error),
}

fn explain(status: &Status) -> String {
    one_line(
        &std::error::Error::source(status).map_or_else(|| status.message().to_owned(), root_cause),
        1_000,
    )
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::PermissionDenied
            | Code::Unauthenticated
            | Code::AlreadyExists
            | Code::InvalidArgument => Self::Refused(status),
            _ => Self::Broken(status),
        }
    }
}

impl Failure {
    fn is_refusal(&self, code: Code) -> bool {
        matches!(self, Self::Refused(status) if status.code() == code)
    }

    fn is_foreign_hub(&self) -> bool {
        matches!(self, Self::Dial(error) if error.is_another_hub())
    }
}

/// Returns only if this site has never had an identity and cannot get one, which a person must see.
pub async fn run(host: &impl Host, hubs: &[HubUrl]) -> anyhow::Result<Infallible> {
    if hubs.is_empty() {
        return std::future::pending().await;
    }
    let mut identity = host.identity();
    let mut carried = Carried::default();
    let mut last_spread = Duration::ZERO;
    let mut retry = Retry::new(Duration::from_millis(500), Duration::from_secs(15));
    let mut complaints = Complaints::default();
    if identity.is_none() && host.token().is_none() && !host.has_other_work() {
        bail!(
            "this cluster has not enrolled yet; pass --token with what `towline token create` prints"
        );
    }
    loop {
        let mut refusals = 0;
        let mut troubles = Vec::new();
        for url in hubs {
            let started = Instant::now();
            let Err(failure) = Box::pin(attempt(host, url, &mut identity, &mut carried)).await;
            if carried.spread.is_some() && started.elapsed() > STEADY {
                retry.reset();
                complaints = Complaints::default();
            }
            let wrong_hub = identity.is_none() && failure.is_foreign_hub();
            refusals += usize::from(
                wrong_hub || (identity.is_none() && matches!(failure, Failure::Refused(_))),
            );
            let trouble = if wrong_hub {
                format!("the join token was not made by this hub: {failure}")
            } else {
                failure.to_string()
            };
            if refusals == hubs.len() && !host.has_other_work() {
                bail!(trouble);
            }
            complaints.add(&trouble);
            troubles.push(trouble);
            if let Some(spread) = carried.spread.take() {
                last_spread = spread;
                host.note_problem(troubles.join("; "));
                tokio::time::sleep(spread.mul_f64(rand::random())).await;
            }
        }
        host.note_problem(troubles.join("; "));
        // Quick retries would gather the fleet at the moment that its hub comes back.
        tokio::time::sleep(
            retry
                .next_delay()
                .max(last_spread.mul_f64(rand::random_range(0.5..1.0))),
        )
        .await;
    }
}

/// One try at one address, with at most one renewal or enrolment on the way.
async fn attempt(
    host: &impl Host,
    url: &HubUrl,
    slot: &mut Option<Identity>,
    carried: &mut Carried,
) -> Ended {
    let name = host.cluster();
    let token = host.token();
    let identity = match (
        slot.as_mut().filter(|identity| identity.cluster == *name),
        token,
    ) {
        (Some(identity), _) => {
            let Err(failure) = session::run(host, url, identity, carried).await;
            let is_rejected =
                failure.is_refusal(Code::PermissionDenied) || failure.is_foreign_hub();
            match token.filter(|token| token.hash() != identity.token) {
                _ if failure.is_refusal(Code::Unauthenticated) => renew(url, identity)
                    .await
                    .inspect(|_| tracing::info!("renewed a certificate that had expired"))?,
                Some(new_token) if is_rejected => enrol(host, url, new_token).await?,
                _ => return Err(failure),
            }
        }
        (None, Some(token)) => enrol(host, url, token).await?,
        (None, None) => {
            return Err(anyhow!(
                "this cluster has not enrolled as {name}; for that, pass a new --token"
            )
            .into());
        }
    };
    host.save(&identity).await?;
    session::run(host, url, slot.insert(identity), carried).await
}

async fn answered<T>(
    call: impl Future<Output = Result<tonic::Response<T>, Status>>,
) -> Result<T, Failure> {
    let answer = tokio::time::timeout(CALL_TIMEOUT, call)
        .await
        .map_err(|_| Status::deadline_exceeded("the hub did not answer"))?;
    Ok(answer?.into_inner())
}

async fn enrol(host: &impl Host, url: &HubUrl, token: &JoinToken) -> Result<Identity, Failure> {
    let key = host.enrolment_key(token).await?;
    let cluster = host.cluster().clone();
    let signing_request = key.signing_request().map_err(anyhow::Error::from)?.into();
    let channel = net::dial(
        url,
        &Credentials::new(token.authority, None)?,
        Proxies::Always,
    )
    .await?;
    let request = EnrolRequest {
        token: token.expose(),
        cluster_name: cluster.to_string(),
        signing_request,
    };
    let certificate = match answered(EnrolmentServiceClient::new(channel).enrol(request)).await {
        Err(Failure::Broken(status))
            if matches!(
                status.code(),
                Code::FailedPrecondition | Code::ResourceExhausted
            ) =>
        {
            return Err(Failure::Deferred(status));
        }
        other => other?.certificate_pem,
    };
    tracing::info!("enrolled as {cluster}");
    Ok(Identity {
        cluster,
        authority: token.authority,
        key,
        certificate: String::new(),
        token: token.hash(),
    }
    .certified(certificate))
}

pub async fn renew(url: &HubUrl, identity: &Identity) -> Result<Identity, Failure> {
    let channel = net::dial(url, &identity.credentials()?, Proxies::Always).await?;
    let certificate = answered(EnrolmentServiceClient::new(channel).renew(RenewRequest {}))
        .await?
        .certificate_pem;
    Ok(identity.clone().certified(certificate))
}
