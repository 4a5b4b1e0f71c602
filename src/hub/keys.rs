//! The CAs and the bundle key, as the database has them now.

use std::sync::Arc;
use std::time::Duration;

use rustls::ServerConfig;
use tokio::sync::{Mutex, watch};
use tonic::Status;
use towline_link::net;
use towline_link::trust::{Authorities, Authority, PeerRole, PublicKey};

use super::Hub;
use crate::store::{self, CredentialKind, Tx};

pub struct Keys {
    pub authorities: Arc<Authorities>,
    /// Of the CAs, oldest first.
    pub issuers: Vec<String>,
    pub bundle_key: String,
}

impl Keys {
    pub async fn read(tx: &mut Tx) -> anyhow::Result<Self> {
        let authorities = Arc::new(Authorities::from_pems(&tx.authorities().await?)?);
        Ok(Self {
            issuers: authorities.all().map(Authority::name).collect(),
            authorities,
            bundle_key: tx.signer().await?.key().to_string(),
        })
    }

    pub fn issuer(&self) -> &str {
        self.issuers.last().map_or("", String::as_str)
    }
}

pub struct Keeper {
    pub current: watch::Sender<Arc<Keys>>,
    pub tls: watch::Sender<Arc<ServerConfig>>,
    hosts: Vec<String>,
    /// So that an earlier reading never replaces a later one.
    reading: Mutex<()>,
}

impl Keeper {
    pub fn new(keys: Keys, hosts: Vec<String>) -> anyhow::Result<Self> {
        let tls = watch::Sender::new(Arc::new(net::server_config(
            keys.authorities.clone(),
            hosts.clone(),
        )?));
        Ok(Self {
            current: watch::Sender::new(Arc::new(keys)),
            tls,
            hosts,
            reading: Mutex::default(),
        })
    }

    pub fn get(&self) -> Arc<Keys> {
        self.current.borrow().clone()
    }
}

impl Hub {
    pub(super) async fn refresh_keys(&self) -> Result<(), Status> {
        let keeper = &self.keys;
        let failed = |error| Status::unavailable(format!("cannot read the hub's keys: {error:#}"));
        let _alone = keeper.reading.lock().await;
        let old = keeper.get();
        let new = Keys::read(&mut self.store.read().await?)
            .await
            .map_err(failed)?;
        if (&old.issuers, &old.bundle_key) != (&new.issuers, &new.bundle_key) {
            keeper.tls.send_replace(Arc::new(
                net::server_config(new.authorities.clone(), keeper.hosts.clone())
                    .map_err(failed)?,
            ));
            keeper.current.send_replace(Arc::new(new));
        }
        Ok(())
    }

    /// In PEM, followed by its CA's.
    pub(super) fn certify_agent(
        &self,
        keys: &Keys,
        name: &str,
        key: &PublicKey,
    ) -> Result<String, Status> {
        if self.store.mirror.is_unconfirmed(key.fingerprint()) {
            return Err(store::Error::Unconfirmed(CredentialKind::Cluster, name.to_owned()).into());
        }
        let authority = &keys.authorities.current;
        let certificate = authority.certify(
            PeerRole::Agent,
            name,
            key,
            self.settings.certificate_lifetime,
        );
        Ok(
            certificate.map_err(|error| Status::invalid_argument(error.to_string()))?
                + authority.certificate_pem(),
        )
    }
}

/// Another hub may have rotated one.
pub async fn follow(hub: Arc<Hub>) {
    let mut news = hub.store.mirror.subscribe();
    loop {
        let seen = news.borrow_and_update().inputs;
        if hub.refresh_keys().await.is_ok() {
            _ = news.wait_for(|news| news.inputs != seen).await;
        } else {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
