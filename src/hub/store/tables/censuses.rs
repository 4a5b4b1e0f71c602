//! Each site's census, which lists what the site has besides its releases. Censuses are kept only
//! in the database, and not in the cache.

use towline_model::{Census, ClusterName};

use crate::store::connection::args;
use crate::store::schema::CENSUSES;
use crate::store::{Result, Tx};

impl Tx {
    /// Returns the last census that a site sent, if it has sent one.
    pub async fn census(&mut self, cluster: &ClusterName) -> Result<Option<Census>> {
        let select = "SELECT body FROM censuses WHERE cluster = $1";
        match self
            .db
            .fetch_scalar::<String>(select, args![cluster.as_str()])
            .await?
        {
            Some(body) => Ok(Some(serde_json::from_str(&body)?)),
            None => Ok(None),
        }
    }

    /// Replaces a site's census.
    pub async fn save_census(&mut self, cluster: &ClusterName, census: &Census) -> Result<()> {
        let body = serde_json::to_string(census)?;
        self.put_row(&CENSUSES, args![cluster.as_str(), body]).await
    }
}
