//! Reads what a deletion is about to remove, and has `retention` protect the volumes and Secrets
//! that would go with it.

use serde_json::Value;

use super::delete::{DeleteOptions, Deleter, remaining_targets};
use crate::release::concurrency::in_parallel;
use crate::release::error::Result;
use crate::release::helm::InventoryEntry;
use crate::release::helm::marks::{has_keep_policy, owning_release};
use crate::release::kubernetes::{ApiTarget, LiveObject};
use crate::release::retention::{
    DataPolicy, PlannedDeletion, ProtectedData, list_data_near, may_use_data, protect_data,
};

impl Deleter<'_> {
    /// Protects the data that deleting `entries` would take along.
    pub(super) async fn protect_data_of_all(
        &self,
        entries: &[&InventoryEntry],
        how: &DeleteOptions<'_>,
    ) -> Result<ProtectedData> {
        let mut targets = Vec::new();
        for entry in entries {
            if let Some(target) = self.cluster.resolve_in_any_version(&entry.object).await? {
                targets.push(target);
            }
        }
        let nearby_data = list_data_near(self.cluster.agent_api, &targets).await?;
        let may_keep_any = entries
            .iter()
            .any(|entry| entry.has_keep_policy || entry.object.holds_data());
        if nearby_data.is_empty() && !may_keep_any {
            return Ok(ProtectedData::default());
        }

        let deletion = self.plan_deletion(entries, how).await?;
        protect_data(self.cluster, self.key, &deletion, &nearby_data).await
    }

    async fn plan_deletion<'h>(
        &self,
        entries: &[&InventoryEntry],
        how: &DeleteOptions<'h>,
    ) -> Result<PlannedDeletion<'h>> {
        let mut deletion = PlannedDeletion {
            remaining: remaining_targets(how).collect(),
            data_policy: how.data_policy,
            record: how.record,
            ..PlannedDeletion::default()
        };
        let reads = entries
            .iter()
            .map(|entry| self.read_deletable(entry, how))
            .collect();
        let objects = in_parallel(reads).await?;
        for (entry, live) in entries.iter().zip(objects) {
            let Some(live) = live else { continue };
            let is_kept_data = entry.object.holds_data() && how.data_policy == DataPolicy::Keep;
            if entry.has_keep_policy || has_keep_policy(&live.json) || is_kept_data {
                deletion.to_keep.push(live);
            } else {
                deletion.to_delete.push(live);
            }
        }
        Ok(deletion)
    }

    /// Like [`Self::find_deletable`], with the whole object if it can name a claim or a Secret.
    ///
    /// If data is kept, it also returns a workload that another release has taken already. The
    /// volumes of that may still be opened by the Secrets of this release.
    async fn read_deletable(
        &self,
        entry: &InventoryEntry,
        how: &DeleteOptions<'_>,
    ) -> Result<Option<LiveObject>> {
        let mut found = self.find_deletable(entry, how).await?;
        if found.is_none() && how.data_policy == DataPolicy::Keep {
            found = self.cluster.find_live(&entry.object).await?.filter(|live| {
                let is_taken = owning_release(&live.json).is_some_and(|owner| owner != *self.key);
                is_taken && may_use_data(&live.target)
            });
        }
        let Some(mut live) = found else {
            return Ok(None);
        };
        if may_use_data(&live.target)
            && let Some(whole) = self.cluster.profile_api.get(&live.target).await?
        {
            live.json = whole;
        }
        Ok(Some(live))
    }

    /// Protects the data that deleting the one object `live` would take along.
    pub(super) async fn protect_data_of_one(&self, target: &ApiTarget, live: &Value) -> Result<()> {
        let nearby_data =
            list_data_near(self.cluster.agent_api, std::slice::from_ref(target)).await?;
        let deletion = PlannedDeletion {
            to_delete: vec![LiveObject {
                target: target.clone(),
                json: live.clone(),
            }],
            ..PlannedDeletion::default()
        };
        protect_data(self.cluster, self.key, &deletion, &nearby_data).await?;
        Ok(())
    }
}
