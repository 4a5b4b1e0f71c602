//! The hub's own keys, which are its CAs and the key that signs bundles, and what a rotation of the
//! CA does to the credentials from before it.

use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use towline_link::trust::BundleSigner;
use towline_model::{Digest, Sensitive};

use super::settings::unchecked_setting;
use crate::store::connection::args;
use crate::store::schema::{KEYS, OPERATORS, TOKENS};
use crate::store::{Result, Store, Tx};

/// The row of `keys` that holds the CAs.
const AUTHORITIES: &str = "key/authorities";
/// The row of `keys` that holds the key that signs bundles.
const BUNDLE_SIGNER: &str = "key/bundle";
/// The setting that lists the credentials which existed when the newest CA was made. It holds the
/// tokens' ids and the operators' key fingerprints, separated by spaces.
const EARLIER_CREDENTIALS: &str = "earlier-credentials";

impl Store {
    /// Returns whether this store's data key belongs to another hub.
    ///
    /// That takes two signs: the setting `setting_name` holds something other than the key's
    /// `fingerprint`, and the key decrypts none of the hub's own keys. One sign alone is damage.
    pub async fn has_data_key_of_other_hub(
        &self,
        setting_name: &str,
        fingerprint: &str,
    ) -> Result<bool> {
        let mut db = self.pools.begin_read().await?;
        let stored_fingerprint = unchecked_setting(&mut db, setting_name).await?;
        if stored_fingerprint.is_none_or(|stored| stored == fingerprint) {
            return Ok(false);
        }

        let select = "SELECT name, sealed FROM keys";
        let rows: Vec<(String, Vec<u8>)> = db.fetch_all(select, args![]).await?;
        let decrypts_any = rows
            .into_iter()
            .any(|(name, sealed)| self.key.unseal::<IgnoredAny>(&name, sealed).is_ok());
        Ok(!decrypts_any)
    }
}

impl Tx {
    /// Returns each CA's certificate and key in PEM, oldest first. The last CA is the one that
    /// issues certificates. The list is empty before the hub's first start.
    pub async fn authorities(&mut self) -> Result<Vec<Sensitive<String>>> {
        Ok(self.hub_key(AUTHORITIES).await?.unwrap_or_default())
    }

    /// Replaces the list of CAs.
    pub async fn save_authorities(&mut self, authorities: &[Sensitive<String>]) -> Result<()> {
        self.save_hub_key(AUTHORITIES, &authorities).await
    }

    /// Generates the key that signs bundles, unless there is one.
    pub async fn ensure_bundle_signer(&mut self) -> Result<()> {
        if self.hub_key::<BundleSigner>(BUNDLE_SIGNER).await?.is_none() {
            self.save_bundle_signer(&BundleSigner::generate()).await?;
        }
        Ok(())
    }

    /// Returns the key that signs bundles. A hub that has started always has one.
    pub async fn bundle_signer(&mut self) -> Result<BundleSigner> {
        let signer = self.hub_key(BUNDLE_SIGNER).await?;
        signer.ok_or_else(|| KEYS.damage("lacks the bundle key").into())
    }

    /// Replaces the key that signs bundles.
    pub async fn save_bundle_signer(&mut self, signer: &BundleSigner) -> Result<()> {
        self.save_hub_key(BUNDLE_SIGNER, signer).await
    }

    /// Records which tokens and operator configs exist. Call it when a new CA is made.
    pub async fn mark_credentials_as_earlier(&mut self) -> Result<()> {
        let mut ids = Vec::new();
        for table in [&TOKENS, &OPERATORS] {
            for row in self.checked_rows(table).await? {
                let primary_key = row.text(0)?;
                ids.push(primary_key.to_owned());
            }
        }
        self.set_setting(EARLIER_CREDENTIALS, &ids.join(" ")).await
    }

    /// Revokes the tokens and operator configs from before the newest CA. Call it when the earlier
    /// CAs are retired, after which those credentials no longer work.
    pub async fn revoke_earlier_credentials(&mut self) -> Result<()> {
        let ids = self.setting(EARLIER_CREDENTIALS).await?.unwrap_or_default();
        for id in ids.split_whitespace() {
            // An id that is neither of these is a token that has expired and been deleted.
            if let Some(token) = self.token(id).await? {
                self.revoke_token(token).await?;
            } else if id.parse::<Digest>().is_ok() {
                self.revoke_operator(id).await?;
            }
        }
        self.note_revocation().await?;
        self.set_setting(EARLIER_CREDENTIALS, "").await
    }

    async fn hub_key<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let Some(row) = self.checked_row(&KEYS, args![name]).await? else {
            return Ok(None);
        };
        Ok(Some(self.key.unseal(name, row.into_sealed()?)?))
    }

    async fn save_hub_key(&mut self, name: &str, key: &(impl Serialize + Sync)) -> Result<()> {
        // Every hub reads its keys again when the inputs change.
        self.note_inputs_changed();
        let sealed = self.key.seal(name, key)?;
        self.put_row(&KEYS, args![name, sealed]).await
    }
}
