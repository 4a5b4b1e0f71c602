//! Each site's inventory, which is what the hub has to know about a site to make a bundle for it.
//!
//! It is unrelated to a release's inventory, which is the agent's list of the release's objects.

use serde::{Deserialize, Serialize};
use towline_model::{ClusterName, SiteArtifacts};

use crate::store::connection::args;
use crate::store::schema::INVENTORIES;
use crate::store::{Result, Tx};

const BODY_COLUMN: usize = 1;

/// What a site last said that it serves and holds.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SiteInventory {
    /// The API versions that the site's API server serves.
    pub api_versions: Vec<String>,
    /// The charts and images that the site has, according to its last receipt.
    #[serde(rename = "holdings")]
    pub artifacts: SiteArtifacts,
    /// The key for which the site's bundles are encrypted, or empty if that is not known.
    pub recipient: String,
}

impl Tx {
    /// Returns a site's inventory, which is empty if the site has sent none.
    pub async fn inventory(&mut self, cluster: &ClusterName) -> Result<SiteInventory> {
        let row = self
            .checked_row(&INVENTORIES, args![cluster.as_str()])
            .await?;
        match row {
            Some(row) => Ok(serde_json::from_str(row.text(BODY_COLUMN)?)?),
            None => Ok(SiteInventory::default()),
        }
    }

    /// Replaces a site's inventory.
    pub async fn save_inventory(
        &mut self,
        cluster: &ClusterName,
        inventory: &SiteInventory,
    ) -> Result<()> {
        let body = serde_json::to_string(inventory)?;
        self.put_row(&INVENTORIES, args![cluster.as_str(), body])
            .await
    }
}
