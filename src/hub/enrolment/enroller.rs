//! Trades tokens for certificates, and renews certificates.

use std::sync::Arc;
use std::time::Instant;

use tonic::{Request, Response, Status};
use towline_link::trust::{JoinToken, PeerRole, PublicKey};
use towline_link::wire::v1::enrolment_service_server::EnrolmentService;
use towline_link::wire::v1::{EnrolRequest, EnrolResponse, RenewRequest, RenewResponse};
use towline_model::{ClusterName, Digest, Labels};

use super::change::Change;
use super::{Hub, applicants, guard, now};
use crate::store::{Cluster, Token, TokenState};

pub struct Service(pub Arc<Hub>);

#[derive(Debug, PartialEq, Eq)]
enum Admission {
    /// The same site asks again, because it never saw the answer.
    Repeat,
    Enrol,
    AwaitApproval,
}

struct Attempt<'a> {
    token: &'a Token,
    name: &'a ClusterName,
    key: Digest,
    key_revoked: bool,
    /// It has asked before with this token, and waits.
    is_applicant: bool,
    known: Option<&'a Cluster>,
    now: i64,
}

fn admit(attempt: &Attempt) -> Result<Admission, Status> {
    let Attempt {
        token,
        name,
        key,
        known,
        ..
    } = *attempt;
    let deny = |why: &str| {
        Err(Status::permission_denied(format!(
            "the join token {} {why}; make another with `towline token create`",
            token.id
        )))
    };
    if known.is_some_and(|cluster| cluster.key == Some(key) && cluster.token_id == token.id) {
        return Ok(Admission::Repeat);
    }
    match (token.state(attempt.now), &token.cluster) {
        (TokenState::Revoked, _) => deny("was revoked"),
        (TokenState::Spent, _) => deny("is spent: it was already used as often as it allows"),
        (TokenState::Expired, _) if !attempt.is_applicant => deny(&format!(
            "expired at {}",
            jiff::Timestamp::from_second(token.expires).unwrap_or_default()
        )),
        (_, Some(only)) if only != name => deny(&format!("is for the cluster {only}, not {name}")),
        _ if attempt.key_revoked => deny("was used with a key that has been revoked"),
        _ if token.needs_approval => Ok(Admission::AwaitApproval),
        (_, None) if known.is_some_and(|cluster| cluster.key.is_none()) => {
            Err(Status::already_exists(format!(
                "the cluster name {name} is already in use by an entry at the hub; claim it with a token from `towline token create --cluster {name}`"
            )))
        }
        (_, None) if known.is_some_and(|cluster| cluster.key != Some(key)) => {
            Err(Status::already_exists(format!(
                "the cluster name {name} is already in use by another site; choose another --cluster-name, \
             or replace that site with a token from `towline token create --cluster {name}`"
            )))
        }
        _ => Ok(Admission::Enrol),
    }
}

/// Answers, without a write, a site that only goes on waiting and whoever comes too often. Gives whether the site waits.
async fn screen(
    hub: &Hub,
    presented: &JoinToken,
    name: &ClusterName,
    key: Digest,
) -> Result<bool, Status> {
    let mut tx = hub.store.read().await?;
    let token = tx
        .token(&presented.id)
        .await?
        .filter(|token| token.hash == presented.hash());
    let id = token.as_ref().map_or("", |token| &token.id);
    let applicant = if token.as_ref().is_some_and(|token| token.needs_approval) {
        tx.applicant(key).await?
    } else {
        None
    };
    let applicant =
        applicant.filter(|applicant| applicant.token_id == id && applicant.name == *name);
    match &applicant {
        Some(applicant) if now() - applicant.seen < applicants::SEEN_INTERVAL_SECONDS => {
            Err(applicants::waiting(name, key))
        }
        None if !hub.enrolment_pace.allows(id, Instant::now()) => Err(Status::resource_exhausted(
            "more sites are enrolling than the hub's --enrolment-rate allows",
        )),
        _ => Ok(applicant.is_some()),
    }
}

/// Tells the operator as well as the caller.
async fn refuse(
    mut change: Change,
    cluster: &str,
    refusal: Status,
) -> Result<Response<EnrolResponse>, Status> {
    change
        .warn(cluster, "EnrolmentRefused", refusal.message())
        .await?;
    change.commit().await?;
    Err(refusal)
}

#[tonic::async_trait]
impl EnrolmentService for Service {
    async fn enrol(
        &self,
        request: Request<EnrolRequest>,
    ) -> Result<Response<EnrolResponse>, Status> {
        let request = request.into_inner();
        let presented: JoinToken = request.token.parse().map_err(crate::invalid)?;
        let name: ClusterName = request.cluster_name.parse().map_err(crate::invalid)?;
        let public = PublicKey::from_signing_request(&request.signing_request)
            .map_err(|error| Status::invalid_argument(error.to_string()))?;
        let key = public.fingerprint();

        let _turn = self.0.enrolments.acquire().await;
        let is_applicant = screen(&self.0, &presented, &name, key).await?;
        let mut change = Change::begin(&self.0).await?;
        let Some(token) = change
            .tx
            .token(&presented.id)
            .await?
            .filter(|token| token.hash == presented.hash())
        else {
            // Nothing that a stranger sent goes into the event, so strangers can fill only this one.
            let unknown = "the join token is not one that this hub made; check it, or make another with `towline token create`";
            return refuse(change, "", Status::permission_denied(unknown)).await;
        };
        let keys = self.0.keys.get();
        if keys
            .authorities
            .all()
            .all(|authority| authority.fingerprint() != presented.authority)
        {
            return refuse(
                change,
                "",
                Status::permission_denied("the join token is from a CA that has been retired"),
            )
            .await;
        }
        let known = change.tx.cluster(name.as_str());
        let key_revoked = change.tx.is_revoked(key).await?;
        let admission = match admit(&Attempt {
            token: &token,
            name: &name,
            key,
            key_revoked,
            is_applicant,
            known: known.as_ref(),
            now: now(),
        }) {
            Ok(admission) => admission,
            Err(refusal) => {
                // A dead token is no more trusted than none, and must not be able to invent events either.
                let trusted = known.is_some() || token.state(now()) == TokenState::Active;
                return refuse(change, if trusted { name.as_str() } else { "" }, refusal).await;
            }
        };
        if admission == Admission::AwaitApproval {
            return Err(applicants::enlist(change, name, key, &token).await?);
        }
        let certificate_pem = self.0.certify_agent(&keys, name.as_str(), &public)?;
        if admission == Admission::Enrol {
            register(&mut change, name, (key, keys.issuer()), token, known).await?;
            change.commit().await?;
        }
        Ok(Response::new(EnrolResponse { certificate_pem }))
    }

    async fn renew(
        &self,
        request: Request<RenewRequest>,
    ) -> Result<Response<RenewResponse>, Status> {
        let peer = guard::presented(request.extensions(), PeerRole::Agent)?;
        guard::check_standing(&self.0, &peer).await?;
        Ok(Response::new(RenewResponse {
            certificate_pem: self
                .0
                .certify_agent(&self.0.keys.get(), &peer.name, &peer.key)?,
        }))
    }
}

/// Spends one use of `token`.
pub async fn register(
    change: &mut Change,
    name: ClusterName,
    (key, issuer): (Digest, &str),
    mut token: Token,
    known: Option<Cluster>,
) -> Result<(), Status> {
    token.used += 1;
    change.tx.save_token(&token).await?;
    change.tx.drop_applicant(key).await?;
    let mut message = format!("joined with the token {}", token.id);
    if let Some(replaced) = known
        .as_ref()
        .and_then(|cluster| cluster.key)
        .filter(|old| *old != key)
    {
        change.tx.revoke_key(replaced).await?;
        change.tx.forget_site(&name).await?;
        message.push_str("; the identity that had this name is revoked");
    }
    let is_new = known.is_none();
    let Cluster {
        mut labels,
        created,
        mut entry,
        token_id,
        ..
    } = known.unwrap_or_else(|| Cluster::new(name.clone(), Labels::new(), now()));
    if token.cluster.is_some() || token.needs_approval {
        entry.is_name_unapproved = false;
    } else if is_new {
        entry.is_name_unapproved = true;
    }
    // The labels of a shared image are for a new site. They must not undo what an operator has decided for this one.
    match (
        token.needs_approval && token.cluster.is_none(),
        token_id.is_empty(),
    ) {
        (false, _) => labels.extend(token.labels),
        (true, true) => labels = token.labels.into_iter().chain(labels).collect(),
        (true, false) => {}
    }
    let cluster = Cluster {
        key: Some(key),
        token_id: token.id,
        issuer: issuer.to_owned(),
        entry,
        ..Cluster::new(name, labels, created)
    };
    change.tx.save_cluster(cluster.clone());
    change.replan(std::slice::from_ref(&cluster.name)).await?;
    change.note(cluster.name.as_str(), "Enrolled", &message);
    Ok(())
}
