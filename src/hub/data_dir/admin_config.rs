//! Makes configs for the built-in admin: `admin.yaml`, and the output of `hub admin-config`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use futures::future::LocalBoxFuture;
use towline_link::net::HubUrl;
use towline_link::trust::{Authorities, OperatorConfig, PeerRole, PrivateKey};
use towline_model::{Operator, OperatorRole};

use super::files::{ADMIN_CONFIG_FILE, AUDIT_OPERATOR, URLS_FILE, write_private_file};
use super::open::DataDir;
use crate::clock::Clock;
use crate::store::DatabaseLocation;

/// Operators' certificates are not renewed. They end by being revoked.
pub const OPERATOR_CERTIFICATE_LIFETIME: Duration = Duration::from_secs(10 * 365 * 86_400);
/// The setting that holds the URLs of the hub that started last, separated by spaces.
const URLS_SETTING: &str = "urls";

/// What becomes of the built-in admin's other configs when a new one is made.
#[derive(Clone, Copy, PartialEq, Eq)]
enum OtherConfigs {
    Keep,
    Revoke,
}

/// Returns a new config for the built-in admin of the hub at `path`, in YAML.
pub fn new_admin_config<'a>(
    path: &'a Path,
    database: Option<&'a DatabaseLocation>,
    revoke_others: bool,
) -> LocalBoxFuture<'a, anyhow::Result<String>> {
    Box::pin(async move {
        let others = if revoke_others {
            OtherConfigs::Revoke
        } else {
            OtherConfigs::Keep
        };
        let data_dir = DataDir::open_existing(path, database, Clock::SYSTEM).await?;
        let config = data_dir.issue_admin_config(None, others).await?;
        data_dir.store.close().await;
        Ok(config)
    })
}

impl DataDir {
    /// Records where the hub can be reached, sees to it that `admin.yaml` exists, and returns the
    /// path of that file.
    pub async fn record_urls(&self, urls: &[HubUrl]) -> anyhow::Result<PathBuf> {
        let mut tx = self.store.write().await?;
        tx.set_setting(URLS_SETTING, &join_urls(urls)).await?;
        tx.commit().await?;
        // Replicas overwrite each other's setting, so each keeps its own URLs too.
        if matches!(self.location, DatabaseLocation::Postgres(_)) {
            write_private_file(&self.path.join(URLS_FILE), &join_urls(urls))?;
        }

        self.renew_admin_config(urls).await?;
        Ok(self.path.join(ADMIN_CONFIG_FILE))
    }

    /// Writes `admin.yaml` if it is missing, if its CA is retired, or if lost history has made it
    /// useless. A file that cannot be read is left alone.
    pub async fn renew_admin_config(&self, urls: &[HubUrl]) -> anyhow::Result<()> {
        let path = self.path.join(ADMIN_CONFIG_FILE);
        let is_due = match read_config(&path) {
            Some(config) => self.is_outdated(&config).await?,
            None => !path.exists(),
        };
        if is_due {
            let config = self
                .issue_admin_config(Some(urls), OtherConfigs::Keep)
                .await?;
            write_private_file(&path, &config)?;
        }
        Ok(())
    }

    fn read_replica_urls(&self) -> Option<String> {
        let text = fs::read_to_string(self.path.join(URLS_FILE)).ok()?;
        let urls: Result<Vec<HubUrl>, _> = text.trim().split(' ').map(str::parse).collect();
        Some(join_urls(&urls.ok()?))
    }

    async fn is_outdated(&self, config: &OperatorConfig) -> anyhow::Result<bool> {
        let mut tx = self.store.read().await?;
        let authorities = Authorities::from_pems(&tx.authorities().await?)?;
        let is_authority_known = authorities
            .all()
            .any(|ca| ca.certificate_pem().trim() == config.ca.trim());
        if !is_authority_known {
            return Ok(true);
        }

        let Ok(public_key) = config.key.public() else {
            return Ok(false);
        };
        let key = public_key.fingerprint();
        if tx.operator(key).await?.is_some() {
            return Ok(!tx.is_operator_confirmed(key).await?);
        }
        // The database does not know the key. That may be due to lost history, but a config that an
        // admin has revoked stays so.
        let has_lost_history = tx.trust_reset_time().await? > 0;
        Ok(has_lost_history && !tx.is_revoked(key).await?)
    }

    /// Registers a new key for the built-in admin, and returns its config in YAML. Without `urls`,
    /// the config names those of this directory's replica, or else of the hub that started last.
    async fn issue_admin_config(
        &self,
        urls: Option<&[HubUrl]>,
        others: OtherConfigs,
    ) -> anyhow::Result<String> {
        let private_key = PrivateKey::generate()?;
        let public_key = private_key.public()?;
        let admin = Operator {
            name: Operator::BUILT_IN_NAME.parse()?,
            role: OperatorRole::Admin,
        };

        let mut tx = self.store.write().await?;
        let now = self.clock.now();
        if others == OtherConfigs::Revoke {
            tx.revoke_operators_named(&admin.name).await?;
        }
        tx.add_operator(public_key.fingerprint(), &admin, now)
            .await?;
        let subject = match others {
            OtherConfigs::Keep => "operator/admin",
            OtherConfigs::Revoke => "operator/admin, revoking the others",
        };
        tx.add_audit_entry(now, AUDIT_OPERATOR, "hub admin-config", subject)
            .await?;

        let authority = Authorities::from_pems(&tx.authorities().await?)?.current;
        let urls = match urls.map(join_urls).or_else(|| self.read_replica_urls()) {
            Some(urls) => urls,
            None => tx
                .setting(URLS_SETTING)
                .await?
                .context("this hub has not finished its first start")?,
        };
        let certificate = authority.certify(
            PeerRole::Operator,
            Operator::BUILT_IN_NAME,
            &public_key,
            OPERATOR_CERTIFICATE_LIFETIME,
        )?;
        let config = OperatorConfig::new(
            urls.split(' ').map(str::to_owned).collect(),
            authority.certificate_pem().to_owned(),
            certificate,
            private_key,
        );
        let yaml = serde_saphyr::to_string(&config)?;
        tx.commit().await?;
        Ok(yaml)
    }
}

fn read_config(path: &Path) -> Option<OperatorConfig> {
    serde_saphyr::from_str(&fs::read_to_string(path).ok()?).ok()
}

/// Returns the URLs in the form of [`URLS_SETTING`].
fn join_urls(urls: &[HubUrl]) -> String {
    let mut urls: Vec<_> = urls.iter().map(HubUrl::to_string).collect();
    urls.dedup();
    urls.join(" ")
}
