//! What bundles need: the key that signs them, and what each site serves and holds.

use serde::{Deserialize, Serialize};
use towline_link::trust::Signer;
use towline_model::{ClusterName, SiteArtifacts};

use super::db::args;
use super::tables::{INVENTORIES, KEYS};
use super::{Damage, Result, Tx};

const SIGNER: &str = "key/bundle";

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inventory {
    pub api_versions: Vec<String>,
    /// By its last receipt.
    pub holdings: SiteArtifacts,
    /// The key for which its bundles are encrypted; empty if it is not known.
    pub recipient: String,
}

impl Tx {
    pub async fn ensure_signer(&mut self) -> Result<()> {
        if self.own_key::<Signer>(SIGNER).await?.is_none() {
            self.save_signer(&Signer::generate()).await
        } else {
            Ok(())
        }
    }

    pub async fn signer(&mut self) -> Result<Signer> {
        Ok(self
            .own_key(SIGNER)
            .await?
            .ok_or_else(|| Damage::table(&KEYS, "lacks the bundle key"))?)
    }

    pub async fn save_signer(&mut self, signer: &Signer) -> Result<()> {
        self.save_own_key(SIGNER, signer).await
    }

    pub async fn inventory(&mut self, cluster: &ClusterName) -> Result<Inventory> {
        match self
            .checked_row(&INVENTORIES, args![cluster.as_str()])
            .await?
        {
            Some(row) => Ok(serde_json::from_str(row.text(1)?)?),
            None => Ok(Inventory::default()),
        }
    }

    pub async fn save_inventory(
        &mut self,
        cluster: &ClusterName,
        inventory: &Inventory,
    ) -> Result<()> {
        self.put_row(
            &INVENTORIES,
            args![cluster.as_str(), serde_json::to_string(inventory)?],
        )
        .await
    }
}
