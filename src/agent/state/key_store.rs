//! The site's keys, and whom it trusts. A key is stored before it is used, and never leaves the cluster.

use serde::{Deserialize, Serialize};
use towline_link::net::Credentials;
use towline_link::trust::{BundleKey, DecryptionKey, Fingerprint, JoinToken, PrivateKey};
use towline_model::{ClusterName, Digest};

use super::Agent;
use crate::release::{Error, Result, StateKind, StateStore};

pub const SECRET: &str = "towline.identity";

#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Keyring {
    pub identity: Option<Identity>,
    /// The key of an enrolment that has not been answered. The old identity stays until it is.
    pending: Option<PendingKey>,
    /// Signs the receipts of a site that has never enrolled.
    offline_key: Option<PrivateKey>,
    /// With --keep-cluster-name, that of a site that has no hub to enrol at.
    offline_name: Option<ClusterName>,
    pub decryption: Option<DecryptionKey>,
    /// What the agent was last started with.
    pub installed_bundle_key: Option<BundleKey>,
    /// That one, or the newest that a bundle or the link has named since.
    pub bundle_key: Option<BundleKey>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub cluster: ClusterName,
    pub authority: Fingerprint,
    pub key: PrivateKey,
    pub certificate: String,
    /// The hash of the token that it came from, to tell a new token from that one.
    pub token: Digest,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct PendingKey {
    cluster: ClusterName,
    token: Digest,
    key: PrivateKey,
}

impl Identity {
    /// With a certificate from the hub, and the CA that it names.
    pub fn certified(self, certificate: String) -> Self {
        Self {
            authority: towline_link::trust::authority_after(&certificate).unwrap_or(self.authority),
            certificate,
            ..self
        }
    }

    pub fn credentials(&self) -> anyhow::Result<Credentials> {
        Credentials::new(self.authority, Some((&self.certificate, &self.key)))
    }
}

impl Keyring {
    pub fn signing_key(&self) -> Option<&PrivateKey> {
        self.identity
            .as_ref()
            .map(|identity| &identity.key)
            .or(self.offline_key.as_ref())
    }

    /// Of the key that the site has, or is trying to enrol with `token`.
    pub fn fingerprint(&self, token: Option<&JoinToken>) -> Option<Fingerprint> {
        let pending = self.pending_for(token).map(|pending| &pending.key);
        Some(pending.or(self.signing_key())?.public().ok()?.fingerprint())
    }

    fn pending_for(&self, token: Option<&JoinToken>) -> Option<&PendingKey> {
        self.pending
            .as_ref()
            .filter(|pending| Some(pending.token) == token.map(JoinToken::hash))
    }

    pub fn recipient(&self) -> String {
        self.decryption
            .as_ref()
            .map(DecryptionKey::recipient)
            .unwrap_or_default()
    }
}

pub async fn read(store: &StateStore) -> Result<Keyring> {
    Ok(store.read(SECRET).await?.1.unwrap_or_default())
}

/// Writes only if the Secret then differs. Once the keys have been read, those in memory are the true ones.
pub async fn edit<T>(agent: &Agent, change: impl FnOnce(&mut Keyring) -> T) -> Result<T> {
    let _turn = agent.key_changes.lock().await;
    let store = &agent.site.store;
    let known = Some(agent.keys.borrow().clone()).filter(|known| *known != Keyring::default());
    // Damaged keys are not replaced by new ones, which would lock the site out for good.
    let (mut stored, before) = if known.is_some() {
        store.read_undamaged(SECRET).await?
    } else {
        store.read::<Keyring>(SECRET).await?
    };
    let mut keyring = known.or(before.clone()).unwrap_or_default();
    let result = change(&mut keyring);
    if before.as_ref() != Some(&keyring) || !stored.is_labelled() {
        agent
            .site
            .store
            .write(StateKind::Identity, &mut stored, &keyring)
            .await?;
    }
    agent
        .keys
        .send_if_modified(|known| std::mem::replace(known, keyring) != *known);
    Ok(result)
}

/// Writes the keys again from memory. Deleting them is how a site that the hub refuses gets new ones, so a Secret that
/// is gone comes back only while the hub accepts them.
pub async fn mend(agent: &Agent) -> Result<()> {
    // In the middle of an edit, the Secret and the memory differ for a good reason.
    let turn = agent.key_changes.lock().await;
    let (stored, found) = agent.site.store.read_undamaged::<Keyring>(SECRET).await?;
    if stored.is_labelled() && found.as_ref() == Some(&*agent.keys.borrow()) {
        return Ok(());
    }
    drop(turn);
    if !stored.exists() && !agent.link.borrow().connected {
        tracing::warn!(
            "the Secret {}/{SECRET} is gone, so a restart would lose this site's keys",
            agent.site.seat.home
        );
        return Ok(());
    }
    let before = agent.keys.borrow().clone();
    if edit(agent, |keys| *keys == before).await? {
        agent.site.report_rebuilt(SECRET);
    }
    Ok(())
}

fn generate() -> Result<PrivateKey> {
    PrivateKey::generate().map_err(|error| Error::new("cannot make a key", error))
}

/// Makes what the site lacks, and takes up a new `--bundle-key`.
pub async fn prepare(agent: &Agent) -> Result<()> {
    let given = agent.settings.bundle_key;
    let spare = generate()?;
    let change = |keys: &mut Keyring| {
        keys.decryption.get_or_insert_with(DecryptionKey::generate);
        if given.is_some() && given != keys.installed_bundle_key {
            keys.installed_bundle_key = given;
            keys.bundle_key = given;
        }
        if given.is_some() && keys.signing_key().is_none() {
            keys.offline_key = Some(spare);
        }
        if agent.settings.keeps_name && agent.settings.hubs.is_empty() {
            keys.offline_name
                .get_or_insert_with(|| agent.settings.cluster_name.clone());
        }
        let asked_for = keys
            .pending_for(agent.settings.token.as_ref())
            .map(|pending| pending.cluster.clone());
        keys.identity
            .as_ref()
            .map(|identity| identity.cluster.clone())
            .or(keys.offline_name.clone())
            .or(asked_for)
    };
    if let Some(name) = edit(agent, change)
        .await?
        .filter(|_| agent.settings.keeps_name)
    {
        _ = agent.kept_name.set(name);
    }
    Ok(())
}

/// The same key at each try with one token, so that a lost answer does not cost a second use.
pub async fn enrolment_key(agent: &Agent, token: &JoinToken) -> Result<PrivateKey> {
    let fresh = PendingKey {
        cluster: agent.name().clone(),
        token: token.hash(),
        key: generate()?,
    };
    let change = |keys: &mut Keyring| {
        keys.pending
            .take_if(|pending| (&pending.cluster, pending.token) != (&fresh.cluster, fresh.token));
        keys.pending.get_or_insert(fresh).key.clone()
    };
    edit(agent, change).await
}

pub async fn save(agent: &Agent, identity: &Identity) -> Result<()> {
    let change = |keys: &mut Keyring| {
        keys.pending.take_if(|pending| pending.key == identity.key);
        keys.identity = Some(identity.clone());
        keys.offline_key = None;
    };
    edit(agent, change).await
}
