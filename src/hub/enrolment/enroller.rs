//! Handles one site's request to enrol.

use std::sync::Arc;

use tokio::sync::Semaphore;
use towline_link::trust::{JoinToken, PublicKey};
use towline_link::wire::v1::EnrolRequest;
use towline_model::{ClusterName, Digest};

use super::applicants;
use super::rate_limit::EnrolmentRateLimit;
use super::registration::{NewSite, register_site};
use super::rules::{self, Admission, EnrolmentAttempt};
use crate::clock::Clock;
use crate::error::{EnrolmentError, KeyError, Result};
use crate::event::NO_CLUSTER;
use crate::keys::KeyRing;
use crate::reconciler::{Change, Planning, Reconciler};
use crate::settings::HubSettings;
use crate::store::{self, Store, StoredToken, TokenState, Tx};

/// Only a few enrolments queue for the write lock at once, so that an operator's command never
/// waits behind those of a whole fleet.
const MAX_CONCURRENT_ENROLMENTS: usize = 4;

/// Enrols sites. Its callers are strangers, who have no certificate yet.
pub struct Enroller {
    store: Store,
    reconciler: Arc<Reconciler>,
    keys: Arc<KeyRing>,
    clock: Clock,
    max_applicants: u64,
    rate_limit: EnrolmentRateLimit,
    slots: Semaphore,
}

impl Enroller {
    pub fn new(
        settings: &HubSettings,
        store: Store,
        reconciler: Arc<Reconciler>,
        keys: Arc<KeyRing>,
        clock: Clock,
    ) -> Self {
        Self {
            store,
            reconciler,
            keys,
            clock,
            max_applicants: settings.max_applicants,
            rate_limit: EnrolmentRateLimit::per_second(settings.enrolment_rate),
            slots: Semaphore::new(MAX_CONCURRENT_ENROLMENTS),
        }
    }

    /// Returns the site's certificate chain in PEM. A site that waits for approval gets an error,
    /// and asks again.
    pub async fn enrol(&self, request: EnrolRequest) -> Result<String> {
        let presented: JoinToken = request.token.parse()?;
        let name: ClusterName = request.cluster_name.parse()?;
        let public_key = PublicKey::from_signing_request(&request.signing_request)
            .map_err(|error| KeyError::BadSigningRequest(error.to_string()))?;
        let key = public_key.fingerprint();

        let _slot = self.slots.acquire().await;
        let is_applicant = self.check_without_writing(&presented, &name, key).await?;
        let attempt = |planning| {
            self.try_enrolling(
                planning,
                &presented,
                name.clone(),
                &public_key,
                is_applicant,
            )
        };
        self.reconciler.plan(attempt).await
    }

    async fn try_enrolling(
        &self,
        planning: Planning,
        presented: &JoinToken,
        name: ClusterName,
        public_key: &PublicKey,
        is_applicant: bool,
    ) -> Result<String> {
        let key = public_key.fingerprint();
        let mut change = planning.begin().await?;
        let Some(token) = find_token(&mut change.tx, presented).await? else {
            // Nothing that a stranger sent goes into the event, so strangers cause only this one.
            return refuse(change, NO_CLUSTER, EnrolmentError::UnknownToken).await;
        };
        let keys = self.keys.current();
        let is_authority_known = keys
            .authorities
            .all()
            .any(|authority| authority.fingerprint() == presented.authority);
        if !is_authority_known {
            return refuse(change, NO_CLUSTER, EnrolmentError::AuthorityRetired).await;
        }

        let existing = change.tx.cluster(name.as_str());
        let attempt = EnrolmentAttempt {
            token: &token,
            name: &name,
            key,
            is_key_revoked: change.tx.is_revoked(key).await?,
            is_applicant,
            existing: existing.as_ref(),
        };
        let now = self.clock.now();
        match rules::admit(&attempt, now) {
            Ok(Admission::Repeat) => self.keys.certify_agent(&keys, name.as_str(), public_key),
            Ok(Admission::Enrol) => {
                let certificate = self.keys.certify_agent(&keys, name.as_str(), public_key)?;
                let issuer = keys.current_issuer();
                let site = NewSite {
                    name: name.clone(),
                    key,
                    issuer,
                };
                register_site(&mut change, site, token).await?;
                change.replan(&[name]).await?;
                change.commit().await?;
                Ok(certificate)
            }
            Ok(Admission::AwaitApproval) => {
                let answer =
                    applicants::add(change, name, key, &token, self.max_applicants).await?;
                Err(answer.into())
            }
            Err(refusal) => {
                // A dead token is trusted no more than an unknown one, and must not be able to make
                // events under names of its choosing either.
                let is_name_trusted = existing.is_some() || token.state(now) == TokenState::Active;
                let cluster = if is_name_trusted {
                    name.as_str()
                } else {
                    NO_CLUSTER
                };
                refuse(change, cluster, refusal).await
            }
        }
    }

    /// Turns away, without the write lock, a site that only goes on waiting and any caller that
    /// comes too often. For other callers, it returns whether they wait for approval already.
    async fn check_without_writing(
        &self,
        presented: &JoinToken,
        name: &ClusterName,
        key: Digest,
    ) -> Result<bool> {
        let mut tx = self.store.read().await?;
        let token = find_token(&mut tx, presented).await?;

        if let Some(token) = &token
            && token.needs_approval
            && let Some(applicant) = tx.applicant(key).await?
            && applicant.token_id == token.id
            && applicant.name == *name
        {
            if applicants::was_seen_recently(&applicant, self.clock.now()) {
                let name = name.clone();
                return Err(EnrolmentError::AwaitingApproval { name, key }.into());
            }
            return Ok(true);
        }

        let token_id = token.as_ref().map(|token| token.id.as_str());
        if !self.rate_limit.allows(token_id) {
            return Err(EnrolmentError::RateLimited.into());
        }
        Ok(false)
    }
}

/// Returns the stored token with the presented id, if the presented secret is right.
async fn find_token(tx: &mut Tx, presented: &JoinToken) -> store::Result<Option<StoredToken>> {
    let token = tx.token(&presented.id).await?;
    Ok(token.filter(|token| token.hash == presented.hash()))
}

/// Commits a warning event for operators, and then fails with the refusal.
async fn refuse<T>(mut change: Change, cluster: &str, refusal: EnrolmentError) -> Result<T> {
    change
        .warn(cluster, "EnrolmentRefused", &refusal.to_string())
        .await?;
    change.commit().await?;
    Err(refusal.into())
}
