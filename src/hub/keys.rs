//! The hub's CAs and its bundle key, kept in memory and in step with the database.

use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::sync::{Mutex, watch};
use towline_link::net;
use towline_link::trust::{Authorities, Authority, PeerRole, PublicKey};

use crate::error::{KeyError, Result};
use crate::store::{self, CredentialKind, Store, Tx};

/// How long to wait after the keys could not be reloaded.
const RELOAD_RETRY_DELAY: Duration = Duration::from_secs(1);

/// The keys as the database had them at one moment.
pub struct Keys {
    pub authorities: Arc<Authorities>,
    /// The names of the CAs, oldest first.
    issuers: Vec<String>,
    /// The public key with which sites verify bundles.
    pub bundle_key: String,
}

impl Keys {
    async fn read(tx: &mut Tx) -> anyhow::Result<Self> {
        let authorities = Arc::new(Authorities::from_pems(&tx.authorities().await?)?);
        Ok(Self {
            issuers: authorities.all().map(Authority::name).collect(),
            authorities,
            bundle_key: tx.bundle_signer().await?.key().to_string(),
        })
    }

    /// Returns the name of the CA that issues new certificates.
    pub fn current_issuer(&self) -> &str {
        self.issuers.last().map_or("", String::as_str)
    }

    /// Returns whether `issuer` names a CA of this hub that has not been retired.
    pub fn accepts_issuer(&self, issuer: &str) -> bool {
        self.issuers.iter().any(|known| known == issuer)
    }
}

/// Holds the newest [`Keys`], and the TLS configuration that is made from them.
pub struct KeyRing {
    store: Store,
    keys: watch::Sender<Arc<Keys>>,
    tls_config: watch::Sender<Arc<ServerConfig>>,
    /// The host names for the hub's own certificate.
    hosts: Vec<String>,
    agent_certificate_lifetime: Duration,
    /// This is held during a reload, so that an earlier reading never replaces a later one.
    reloading: Mutex<()>,
}

impl KeyRing {
    /// Reads the keys when the hub starts.
    pub async fn load(
        store: Store,
        hosts: Vec<String>,
        agent_certificate_lifetime: Duration,
    ) -> anyhow::Result<Self> {
        let keys = Keys::read(&mut store.read().await?).await?;
        let tls_config = net::server_config(keys.authorities.clone(), hosts.clone())?;
        Ok(Self {
            store,
            keys: watch::Sender::new(Arc::new(keys)),
            tls_config: watch::Sender::new(Arc::new(tls_config)),
            hosts,
            agent_certificate_lifetime,
            reloading: Mutex::default(),
        })
    }

    /// Returns the newest keys.
    pub fn current(&self) -> Arc<Keys> {
        self.keys.borrow().clone()
    }

    /// Returns a receiver that sees each rotation and retirement.
    pub fn watch_keys(&self) -> watch::Receiver<Arc<Keys>> {
        self.keys.subscribe()
    }

    /// Returns a receiver of the configuration to accept new connections with.
    pub fn watch_tls_config(&self) -> watch::Receiver<Arc<ServerConfig>> {
        self.tls_config.subscribe()
    }

    /// Reads the keys again, and tells the receivers if they have changed.
    pub async fn reload(&self) -> Result<()> {
        let _reloading = self.reloading.lock().await;

        let old = self.current();
        let new = Keys::read(&mut self.store.read().await?)
            .await
            .map_err(|error| KeyError::Reload(format!("{error:#}")))?;
        if old.issuers == new.issuers && old.bundle_key == new.bundle_key {
            return Ok(());
        }

        let tls_config = net::server_config(new.authorities.clone(), self.hosts.clone())
            .map_err(|error| KeyError::Reload(error.to_string()))?;
        self.tls_config.send_replace(Arc::new(tls_config));
        self.keys.send_replace(Arc::new(new));
        Ok(())
    }

    /// Reloads the keys after each change to the database that may concern them, since another
    /// replica may have rotated one. It never returns.
    pub async fn reload_on_change(self: Arc<Self>) {
        let mut changes = self.store.cache.subscribe();
        loop {
            let seen = changes.borrow_and_update().planning_inputs;
            if self.reload().await.is_ok() {
                _ = changes
                    .wait_for(|latest| latest.planning_inputs != seen)
                    .await;
            } else {
                tokio::time::sleep(RELOAD_RETRY_DELAY).await;
            }
        }
    }

    /// Issues an agent's certificate from the current CA of `keys`. Returns it in PEM, followed by
    /// the certificate of that CA.
    pub fn certify_agent(&self, keys: &Keys, cluster: &str, key: &PublicKey) -> Result<String> {
        if self.store.cache.is_unconfirmed(key.fingerprint()) {
            let refusal = store::Error::Unconfirmed(CredentialKind::Cluster, cluster.to_owned());
            return Err(refusal.into());
        }

        let authority = &keys.authorities.current;
        let certificate = authority
            .certify(
                PeerRole::Agent,
                cluster,
                key,
                self.agent_certificate_lifetime,
            )
            .map_err(|error| KeyError::BadSigningRequest(error.to_string()))?;
        Ok(certificate + authority.certificate_pem())
    }
}
