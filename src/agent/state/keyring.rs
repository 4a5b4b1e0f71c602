//! The site's keys, and whom it trusts. The private keys never leave the cluster.

use serde::{Deserialize, Serialize};
use towline_link::net::{HubCredentials, TlsConfigError};
use towline_link::trust::{self, BundleKey, DecryptionKey, Fingerprint, JoinToken, PrivateKey};
use towline_model::{ClusterName, Digest};

use crate::release::{Result, StateStore};
use crate::settings::AgentSettings;

pub const IDENTITY_SECRET: &str = "towline.identity";

/// The content of the Secret `towline.identity`.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keyring {
    /// `None` until the site has enrolled.
    pub identity: Option<SiteIdentity>,
    /// An enrolment that the hub has not answered. The old identity stays until it does.
    pending: Option<PendingEnrolment>,
    /// The key that signs the receipts of a site that has never enrolled.
    offline_key: Option<PrivateKey>,
    /// The name that `--keep-cluster-name` keeps for a site that has no hub to enrol at.
    offline_name: Option<ClusterName>,
    /// The key that opens the bundles which are encrypted for this site.
    pub decryption: Option<DecryptionKey>,
    /// The `--bundle-key` that the agent was last started with.
    pub installed_bundle_key: Option<BundleKey>,
    /// The key whose bundles are accepted: the installed one, or the newest that a bundle or the
    /// link has named since.
    pub bundle_key: Option<BundleKey>,
}

/// What an enrolled site connects to its hub with.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SiteIdentity {
    pub cluster: ClusterName,
    /// The fingerprint of the CA that the hub must present.
    pub authority: Fingerprint,
    pub key: PrivateKey,
    /// The site's certificate, in PEM.
    pub certificate: String,
    /// The hash of the join token that the site enrolled with, to tell a new token from that one.
    #[serde(rename = "token")]
    pub token_hash: Digest,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct PendingEnrolment {
    cluster: ClusterName,
    #[serde(rename = "token")]
    token_hash: Digest,
    key: PrivateKey,
}

impl SiteIdentity {
    /// Returns this identity with a new certificate from the hub, and with the CA that it names.
    pub fn with_certificate(self, certificate: String) -> Self {
        Self {
            authority: trust::authority_in_chain(&certificate).unwrap_or(self.authority),
            certificate,
            ..self
        }
    }

    /// Returns the TLS credentials with which to dial the hub.
    pub fn credentials(&self) -> std::result::Result<HubCredentials, TlsConfigError> {
        HubCredentials::new(self.authority, Some((&self.certificate, &self.key)))
    }
}

impl Keyring {
    /// Reads the stored keys. The keyring is empty if the Secret does not exist.
    pub async fn read(store: &StateStore) -> Result<Self> {
        let (_, keyring) = store.read(IDENTITY_SECRET).await?;
        Ok(keyring.unwrap_or_default())
    }

    /// Returns the key that signs receipts.
    pub fn signing_key(&self) -> Option<&PrivateKey> {
        match &self.identity {
            Some(identity) => Some(&identity.key),
            None => self.offline_key.as_ref(),
        }
    }

    /// Returns the fingerprint of the key that the site is trying to enrol with `token`, or else of
    /// the key that it has.
    pub fn fingerprint(&self, token: Option<&JoinToken>) -> Option<Fingerprint> {
        let key = match self.pending_enrolment(token) {
            Some(pending) => &pending.key,
            None => self.signing_key()?,
        };
        Some(key.public().ok()?.fingerprint())
    }

    /// Returns the public key to encrypt this site's bundles for. It is empty if there is none.
    pub fn recipient(&self) -> String {
        let key = self.decryption.as_ref();
        key.map(DecryptionKey::recipient).unwrap_or_default()
    }

    fn pending_enrolment(&self, token: Option<&JoinToken>) -> Option<&PendingEnrolment> {
        let token_hash = token?.hash();
        let pending = self.pending.as_ref();
        pending.filter(|pending| pending.token_hash == token_hash)
    }

    /// Adds the keys that the site lacks, and takes up a new `--bundle-key`. `fresh_key` is used if
    /// the site takes bundles and has no key to sign its receipts with.
    pub(super) fn apply_settings(&mut self, settings: &AgentSettings, fresh_key: PrivateKey) {
        self.decryption.get_or_insert_with(DecryptionKey::generate);
        if settings.bundle_key.is_some() {
            if settings.bundle_key != self.installed_bundle_key {
                self.installed_bundle_key = settings.bundle_key;
                self.bundle_key = settings.bundle_key;
            }
            if self.signing_key().is_none() {
                self.offline_key = Some(fresh_key);
            }
        }
        if settings.keep_cluster_name && settings.hubs.is_empty() && self.offline_name.is_none() {
            self.offline_name = Some(settings.cluster_name.clone());
        }
    }

    /// Returns the name that the site goes by. With `--keep-cluster-name`, that is the one that it
    /// already has or has applied for.
    pub(super) fn cluster_name<'a>(&'a self, settings: &'a AgentSettings) -> &'a ClusterName {
        if !settings.keep_cluster_name {
            &settings.cluster_name
        } else if let Some(identity) = &self.identity {
            &identity.cluster
        } else if let Some(name) = &self.offline_name {
            name
        } else if let Some(pending) = self.pending_enrolment(settings.token.as_ref()) {
            &pending.cluster
        } else {
            &settings.cluster_name
        }
    }

    /// Returns the key of the pending enrolment for this name and token. If there is none, it
    /// starts one with `fresh_key`.
    pub(super) fn start_enrolment(
        &mut self,
        cluster: &ClusterName,
        token: &JoinToken,
        fresh_key: PrivateKey,
    ) -> PrivateKey {
        if let Some(pending) = self.pending_enrolment(Some(token))
            && pending.cluster == *cluster
        {
            return pending.key.clone();
        }
        self.pending = Some(PendingEnrolment {
            cluster: cluster.clone(),
            token_hash: token.hash(),
            key: fresh_key.clone(),
        });
        fresh_key
    }

    /// Takes up a new or renewed identity, and drops the keys that it makes obsolete.
    pub(super) fn set_identity(&mut self, identity: &SiteIdentity) {
        self.pending.take_if(|pending| pending.key == identity.key);
        self.identity = Some(identity.clone());
        self.offline_key = None;
    }
}
