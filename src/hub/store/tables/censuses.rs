//! Each site's census, which lists what the site has besides its releases. Censuses are kept only
//! in the database, and not in the cache.

use std::collections::HashMap;

use towline_model::{Census, ClusterName};

use crate::store::connection::args;
use crate::store::schema::CENSUSES;
use crate::store::{Result, Tx};

impl Tx {
    /// Returns the last census that a site sent, if it has sent one.
    pub async fn census(&mut self, cluster: &ClusterName) -> Result<Option<Census>> {
        Ok(self.censuses(&[cluster]).await?.remove(cluster))
    }

    /// Returns the last census of each of these sites that has sent one.
    pub async fn censuses(
        &mut self,
        clusters: &[&ClusterName],
    ) -> Result<HashMap<ClusterName, Census>> {
        let select = "SELECT cluster, body FROM censuses WHERE cluster IN (VALUES ..)";
        let keys = clusters.iter().map(|name| args![name.as_str()]).collect();
        let mut censuses = HashMap::new();
        for row in self.db.fetch_batched(select, keys).await? {
            censuses.insert(row.text(0)?.parse()?, serde_json::from_str(row.text(1)?)?);
        }
        Ok(censuses)
    }

    /// Replaces a site's census.
    pub async fn save_census(&mut self, cluster: &ClusterName, census: &Census) -> Result<()> {
        let body = serde_json::to_string(census)?;
        self.put_row(&CENSUSES, args![cluster.as_str(), body]).await
    }
}
