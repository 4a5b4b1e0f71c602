//! Tells from Helm's records whether an upgrade of the agent is still unproven.

use towline_model::ReleaseKey;

use crate::release::error::Result;
use crate::release::helm::{ReleaseRecords, RevisionStatus};
use crate::release::kubernetes::ApiServer;

/// Whether the agent has begun an upgrade of `key` that is neither finished nor rolled back.
pub async fn is_on_trial(api: &ApiServer, key: &ReleaseKey) -> Result<bool> {
    let history = ReleaseRecords::new(api, key).history().await?;
    let Some(latest) = history.latest_revision() else {
        return Ok(false);
    };
    let is_unfinished = matches!(
        latest.status,
        RevisionStatus::PendingUpgrade | RevisionStatus::Failed | RevisionStatus::PendingRollback
    );
    Ok(latest.is_by_towline && is_unfinished && history.running_record().is_some())
}
