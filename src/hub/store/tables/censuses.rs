//! What each site last said that it has besides its releases. None of it is kept in memory.

use towline_model::{Census, ClusterName};

use super::db::args;
use super::tables::CENSUSES;
use super::{Result, Tx};

impl Tx {
    pub async fn census(&mut self, cluster: &ClusterName) -> Result<Option<Census>> {
        let body = self
            .db
            .value::<String>(
                "SELECT body FROM censuses WHERE cluster = $1",
                args![cluster.as_str()],
            )
            .await?;
        Ok(body.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub async fn save_census(&mut self, cluster: &ClusterName, census: &Census) -> Result<()> {
        self.put_row(
            &CENSUSES,
            args![cluster.as_str(), serde_json::to_string(census)?],
        )
        .await
    }
}
