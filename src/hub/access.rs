//! Decides whether the holder of a client certificate may still call the hub.
//!
//! TLS checks only that one of the hub's CAs issued the certificate. Expiry, revocation and roles
//! are checked here, for each call and again from time to time during a watch or a tunnel.

use std::sync::Arc;

use towline_link::trust::{Peer, PeerRole};
use towline_model::{Digest, Operator, OperatorRole};

use crate::clock::Clock;
use crate::error::{AccessError, Result};
use crate::keys::KeyRing;
use crate::store::{self, ClusterRow, CredentialKind, Store};

/// A caller whose certificate is accepted.
pub enum Caller {
    Agent,
    Operator(Operator),
    Replica,
}

/// Checks certificates against the database.
pub struct Authenticator {
    pub store: Store,
    pub keys: Arc<KeyRing>,
    pub clock: Clock,
}

impl Authenticator {
    /// Fails if the certificate is revoked, unconfirmed, expired or from a retired CA.
    pub async fn authenticate(&self, peer: &Peer) -> Result<Caller> {
        let caller = self.authenticate_ignoring_expiry(peer).await?;
        if self.clock.now() > peer.expires {
            return Err(AccessError::CertificateExpired.into());
        }
        Ok(caller)
    }

    /// Makes every check but that of expiry, so that a site that was away for long can renew.
    pub async fn authenticate_ignoring_expiry(&self, peer: &Peer) -> Result<Caller> {
        if !self.keys.current().accepts_issuer(&peer.issuer) {
            return Err(AccessError::AuthorityRetired.into());
        }

        let key = peer.key.fingerprint();
        match peer.role {
            PeerRole::Agent => {
                self.check_site(&peer.name, key).await?;
                Ok(Caller::Agent)
            }
            PeerRole::Operator => Ok(Caller::Operator(self.find_operator(key).await?)),
            // Only a hub issues such a certificate, and only to itself.
            PeerRole::Replica => Ok(Caller::Replica),
        }
    }

    async fn check_site(&self, cluster: &str, key: Digest) -> Result<()> {
        let mirror = &self.store.cache;
        let is_known = require_cluster_key(mirror.row(&cluster.parse()?), cluster, key).is_ok();
        if is_known && !mirror.is_unconfirmed(key) && !mirror.is_stale() {
            return Ok(());
        }

        // The site may have enrolled or been confirmed at another replica a moment ago. Opening a
        // transaction brings the copy in memory up to date.
        require_cluster_key(self.store.read().await?.find_row(cluster), cluster, key)?;
        if mirror.is_unconfirmed(key) {
            return Err(unconfirmed(CredentialKind::Cluster, cluster).into());
        }
        Ok(())
    }

    async fn find_operator(&self, key: Digest) -> Result<Operator> {
        let mut tx = self.store.read().await?;
        let Some(operator) = tx.operator(key).await? else {
            return Err(AccessError::OperatorRevoked.into());
        };
        if !tx.is_operator_confirmed(key).await? {
            return Err(unconfirmed(CredentialKind::Operator, operator.name.as_str()).into());
        }
        Ok(operator)
    }
}

fn unconfirmed(kind: CredentialKind, name: &str) -> AccessError {
    AccessError::Unconfirmed(Arc::new(store::Error::Unconfirmed(kind, name.to_owned())))
}

/// Returns the cluster's row, unless the cluster was deleted or now has another key than `key`.
pub fn require_cluster_key(
    row: Option<Arc<ClusterRow>>,
    cluster: &str,
    key: Digest,
) -> Result<Arc<ClusterRow>, AccessError> {
    match row {
        Some(row) if row.cluster.key == Some(key) => Ok(row),
        _ => Err(AccessError::SiteRevoked {
            cluster: cluster.to_owned(),
        }),
    }
}

/// Fails unless the operator has the role `needed` or a higher one.
pub fn require_role(operator: &Operator, needed: OperatorRole) -> Result<(), AccessError> {
    if operator.role >= needed {
        return Ok(());
    }
    Err(AccessError::RoleTooLow {
        operator: operator.name.clone(),
        needed,
        actual: operator.role,
    })
}

/// Returns the lowest role that may call a method of `AdminService`. A method that is not named
/// here is for admins, so a new one is never open to others by mistake.
pub fn role_needed_for(method: &str) -> OperatorRole {
    match method {
        "ListClusters" | "ListProfiles" | "ListReleases" | "ListCharts" | "ListSecrets"
        | "ListHealthRules" | "ListObjects" | "ListEvents" | "ListAudit" | "ListApplicants"
        | "ListCensuses" | "GetRollout" | "GetBundleKey" | "ListPushedImages" | "Tunnel"
        | "WatchCall" => OperatorRole::Viewer,
        "Apply" | "Diff" | "Delete" | "LabelCluster" | "PreviewLabels" | "ConfirmRemovals"
        | "CreateCluster" | "ResetCluster" | "JudgeApplicants" | "PauseClusters"
        | "ResumeClusters" | "PinProfile" | "SteerRollout" | "CreateToken" | "ListTokens"
        | "RevokeToken" | "UnblockRelease" | "PushChart" | "PullChart" | "ListWorkloads"
        | "PushImageBlob" | "PushImage" | "DeletePushedImage" | "PullImages" | "SignBundle"
        | "AcknowledgeReceipt" => OperatorRole::Operator,
        _ => OperatorRole::Admin,
    }
}
