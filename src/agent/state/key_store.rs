//! Keeps the site's keyring in its Secret. A key is stored before it is used. Once the keyring has
//! been read, the copy in memory is the true one.

use std::sync::Arc;

use tokio::sync::{Mutex, watch};
use towline_link::trust::{BundleKey, JoinToken, PrivateKey};
use towline_model::ClusterName;

use super::keyring::{IDENTITY_SECRET, Keyring, SiteIdentity};
use crate::channels::send_if_changed;
use crate::release::{Error, Result, Site, StateKind};
use crate::settings::AgentSettings;
use crate::status::LinkState;

/// Reads and changes the keyring.
pub struct KeyStore {
    site: Arc<Site>,
    /// Holds an empty keyring until the Secret has been read.
    keyring: watch::Sender<Keyring>,
    /// Is held during an edit, when the Secret and the memory may differ for a good reason.
    edit_lock: Mutex<()>,
}

impl KeyStore {
    /// Makes a store that starts from `keyring`, or from the Secret if that is empty. Call
    /// [`Self::prepare`] before anything else.
    pub fn new(site: Arc<Site>, keyring: Keyring) -> Self {
        Self {
            site,
            keyring: watch::Sender::new(keyring),
            edit_lock: Mutex::default(),
        }
    }

    /// Returns a copy of the keyring.
    pub fn current(&self) -> Keyring {
        self.keyring.borrow().clone()
    }

    /// Watches the keyring.
    pub fn subscribe(&self) -> watch::Receiver<Keyring> {
        self.keyring.subscribe()
    }

    /// Reads the keyring and completes it from the settings. Returns the name that the site goes
    /// by.
    pub async fn prepare(&self, settings: &AgentSettings) -> Result<ClusterName> {
        let fresh_key = generate_key()?;
        self.edit(|keyring| {
            keyring.apply_settings(settings, fresh_key);
            keyring.cluster_name(settings).clone()
        })
        .await
    }

    /// Returns the key to enrol with. It is the same at each try with one token, so that a lost
    /// answer does not cost a second use of the token.
    pub async fn enrolment_key(
        &self,
        cluster: &ClusterName,
        token: &JoinToken,
    ) -> Result<PrivateKey> {
        let fresh_key = generate_key()?;
        self.edit(|keyring| keyring.start_enrolment(cluster, token, fresh_key))
            .await
    }

    /// Stores a new or renewed identity.
    pub async fn save_identity(&self, identity: &SiteIdentity) -> Result<()> {
        self.edit(|keyring| keyring.set_identity(identity)).await
    }

    /// Stores the key whose bundles the site accepts from now on.
    pub async fn trust_bundle_key(&self, key: BundleKey) -> Result<()> {
        self.edit(|keyring| keyring.bundle_key = Some(key)).await
    }

    /// Writes the keyring from memory if the Secret differs, whether or not the link is up.
    pub async fn flush(&self) -> Result<()> {
        self.edit(|_| ()).await
    }

    /// Rebuilds the Secret if it was changed or deleted.
    ///
    /// Deleting the Secret is how a site that the hub refuses gets new keys. So a deleted one comes
    /// back only while the link is up, which shows that the hub accepts these keys.
    pub async fn repair(&self, link: &watch::Sender<LinkState>) -> Result<()> {
        let editing = self.edit_lock.lock().await;
        let store = &self.site.store;
        let (secret, found) = store
            .read_unless_damaged::<Keyring>(IDENTITY_SECRET)
            .await?;
        let before = self.current();
        if secret.has_state_labels() && found.as_ref() == Some(&before) {
            return Ok(());
        }
        drop(editing);

        if !secret.exists() && !link.borrow().connected {
            tracing::warn!(
                "the Secret {}/{IDENTITY_SECRET} is gone, so a restart would lose this site's keys",
                self.site.scope.agent_namespace
            );
            return Ok(());
        }
        // If another edit came first, it has written the Secret, and there is nothing to report.
        let is_unedited = self.edit(|keyring| *keyring == before).await?;
        if is_unedited {
            self.site.report_rebuilt(IDENTITY_SECRET);
        }
        Ok(())
    }

    /// Applies `change`, writes the Secret if it then differs, and only then updates the memory.
    async fn edit<T>(&self, change: impl FnOnce(&mut Keyring) -> T) -> Result<T> {
        let _editing = self.edit_lock.lock().await;
        let store = &self.site.store;
        let mut keyring = self.current();
        let is_loaded = keyring != Keyring::default();

        // With no copy in memory, a damaged Secret is an error. Replacing it by new keys would lock
        // the site out for good.
        let (mut secret, found) = if is_loaded {
            store
                .read_unless_damaged::<Keyring>(IDENTITY_SECRET)
                .await?
        } else {
            store.read::<Keyring>(IDENTITY_SECRET).await?
        };
        if !is_loaded {
            keyring = found.clone().unwrap_or_default();
        }

        let result = change(&mut keyring);
        if found.as_ref() != Some(&keyring) || !secret.has_state_labels() {
            store
                .write(StateKind::Identity, &mut secret, &keyring)
                .await?;
        }
        send_if_changed(&self.keyring, keyring);
        Ok(result)
    }
}

fn generate_key() -> Result<PrivateKey> {
    PrivateKey::generate().map_err(|error| Error::new("cannot make a key", error))
}
