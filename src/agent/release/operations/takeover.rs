//! Keeps towline from taking a release that Fleet, Flux or k3s still manages.

use towline_model::ReleaseOptions;

use crate::release::error::Result;
use crate::release::helm::{
    ControllerClaims, ControllerMarks, History, ReleaseRecords, Revision, RevisionStatus,
};
use crate::release::kubernetes::ClusterAccess;
use crate::release::scope::AgentScope;
use crate::release::state::Ledger;

/// Looks for another controller of one release. It only reads.
pub struct TakeoverCheck<'a> {
    pub cluster: ClusterAccess<'a>,
    pub records: &'a ReleaseRecords,
    pub options: &'a ReleaseOptions,
    pub scope: &'a AgentScope,
}

impl TakeoverCheck<'_> {
    /// Describes the controller that manages the release, if one does and the profile does not
    /// overrule it.
    ///
    /// This holds only until the release is towline's. After that, what others do to it is drift.
    pub async fn other_controller(
        &self,
        ledger: &Ledger,
        history: &History,
    ) -> Result<Option<String>> {
        let key = self.records.key();
        if self.options.take_over
            || !ledger.has_no_operations()
            || self.scope.is_plain_manifests(key)
        {
            return Ok(None);
        }
        let marks = match history.records.last() {
            Some(latest) if Revision::of(latest).status != RevisionStatus::Uninstalled => {
                ControllerMarks::of(&self.records.read(latest).await?, key)
            }
            _ => ControllerMarks::default(),
        };
        let cluster = &self.cluster;
        let claims = ControllerClaims::list(
            cluster.agent_api,
            cluster.discovery,
            cluster.discovery_since,
        )
        .await?;
        Ok(claims.controller_of(key, &marks))
    }
}
