//! The checks on a candidate that are made before anything in the cluster changes.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_model::{ReleaseKey, ReleaseOptions};
use towline_render::chart::Hook;

use super::candidate::Candidate;
use crate::release::concurrency::in_parallel;
use crate::release::error::{Error, Result};
use crate::release::helm::marks::{
    has_keep_policy, is_hook, is_kept_with_data, is_owned_by, owning_release,
};
use crate::release::helm::{
    ChartObject, InventoryEntry, NextRevision, Record, ReleaseRecords, RevisionStatus,
};
use crate::release::kubernetes::metadata::is_being_deleted;
use crate::release::kubernetes::{ClusterAccess, LiveObject, ObjectRef, managed_fields};
use crate::release::objects::{Handover, refuse_missing_built_in, stays_when_dropped};
use crate::release::own_release::{check_own_upgrade, check_pod_security};
use crate::release::scope::AgentScope;
use crate::release::state::Ledger;

/// Checks the candidates of one release. It only reads.
pub struct Preflight<'a> {
    pub cluster: ClusterAccess<'a>,
    pub key: &'a ReleaseKey,
    pub options: &'a ReleaseOptions,
    pub scope: &'a AgentScope,
    pub handover: Handover<'a>,
}

/// What gives a release the right to an object that exists, besides Helm's annotations on it.
struct OwnershipRights<'a> {
    /// The objects of the running revision.
    running: BTreeSet<&'a ObjectRef>,
    /// The objects that the release's hooks make, or have left.
    hooks: BTreeSet<&'a ObjectRef>,
    /// The hooks of the running revision, of which the chart may have made ordinary objects since.
    earlier_hooks: Vec<Hook>,
    /// Whether the profile sets `takeOwnership` for this operation.
    takes_ownership: bool,
}

impl OwnershipRights<'_> {
    fn has_hook(&self, object: &ObjectRef) -> bool {
        let is_same = |hook: &Hook| hook.kind == object.kind && hook.name == object.name;
        self.hooks.contains(object) || self.earlier_hooks.iter().any(is_same)
    }
}

impl Preflight<'_> {
    /// Fails if the cluster will never serve one of the candidate's objects, or if one exists and
    /// is not this release's to take. Returns the objects that may exist already.
    pub async fn check(
        &self,
        candidate: &Candidate,
        next: &NextRevision,
        ledger: &Ledger,
    ) -> Result<BTreeSet<ObjectRef>> {
        if self.scope.is_own_release(self.key) {
            let api = self.cluster.agent_api;
            Box::pin(check_own_upgrade(
                api,
                &next.base_objects,
                &candidate.objects,
            ))
            .await?;
        }
        if self.scope.is_own_release(self.key) || self.scope.is_installer() {
            let api = self.cluster.agent_api;
            let namespace = self.key.namespace.as_str();
            Box::pin(check_pod_security(api, namespace, &candidate.objects)).await?;
        }

        let rights = OwnershipRights {
            running: next
                .base_objects
                .iter()
                .map(ChartObject::reference)
                .collect(),
            hooks: candidate
                .hook_objects()
                .map(ChartObject::reference)
                .chain(
                    ledger
                        .hook_leftovers
                        .iter()
                        .map(|leftover| &leftover.object),
                )
                .collect(),
            earlier_hooks: next.base.iter().flat_map(Record::hooks).collect(),
            takes_ownership: match next.base {
                Some(_) => self.options.take_on_upgrade,
                None => self.options.take_on_install,
            },
        };
        let checks = candidate
            .objects
            .iter()
            .map(|object| self.check_object(&object.entry, candidate, &rights))
            .collect();
        Ok(in_parallel(checks).await?.into_iter().flatten().collect())
    }

    /// Whether the release is running, as shown by one of the `existing` objects that is its own
    /// and that an uninstall would have deleted.
    pub async fn is_running(
        &self,
        candidate: &Candidate,
        existing: &BTreeSet<ObjectRef>,
    ) -> Result<bool> {
        for object in &candidate.objects {
            let reference = object.reference();
            if !existing.contains(reference)
                || object.entry.has_keep_policy
                || reference.holds_data()
            {
                continue;
            }
            if let Some(LiveObject { json, .. }) = self.cluster.find_live(reference).await?
                && is_owned_by(&json, self.key)
                && !is_being_deleted(&json)
                && !has_keep_policy(&json)
                && !is_kept_with_data(&json)
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Checks one object, and returns it if it may exist.
    async fn check_object(
        &self,
        entry: &InventoryEntry,
        candidate: &Candidate,
        rights: &OwnershipRights<'_>,
    ) -> Result<Option<ObjectRef>> {
        let object = &entry.object;
        refuse_missing_built_in(&self.cluster, object).await?;
        if !rights.running.contains(object) {
            let live = match self.cluster.find_live(object).await {
                Ok(Some(live)) => live,
                Ok(None) => return Ok(None),
                // Only applying the candidate can bring up an APIService that is part of it.
                Err(error) if error.is_api_service_down() && candidate.serves(object) => {
                    return Ok(Some(object.clone()));
                }
                Err(error) => return Err(error),
            };
            if !rights.takes_ownership {
                self.check_ownership(entry, &live, rights).await?;
            }
        }
        Ok(Some(object.clone()))
    }

    async fn check_ownership(
        &self,
        entry: &InventoryEntry,
        live: &LiveObject,
        rights: &OwnershipRights<'_>,
    ) -> Result<()> {
        let is_plain_manifests = self.scope.is_plain_manifests(self.key);
        let obstacle = match owning_release(&live.json) {
            Some(owner) if self.may_take_from(&owner, entry, live).await? => return Ok(()),
            Some(owner) => format!("the release {owner} owns it"),
            None if is_plain_manifests => return Ok(()),
            None if rights.has_hook(&entry.object) && is_hook(&live.json) => return Ok(()),
            None if entry.is_aggregated_role && is_recreated_by_aggregation(&live.json) => {
                return Ok(());
            }
            None => "it exists and no Helm release owns it".to_owned(),
        };
        let remedy = if is_plain_manifests {
            "rename it, or change it through that release's patches"
        } else {
            "rename it in the chart, delete it, or set takeOwnership in the chart's installOptions \
             or upgradeOptions"
        };
        let action = format!("cannot take over {}, since {obstacle}", live.target);
        Err(Error::new(action, remedy))
    }

    /// Whether this release may have an object whose annotations name the release `owner`.
    async fn may_take_from(
        &self,
        owner: &ReleaseKey,
        entry: &InventoryEntry,
        live: &LiveObject,
    ) -> Result<bool> {
        let is_plain_manifests = self.scope.is_plain_manifests(self.key);
        // Between the plain manifests of two profiles, the hub has decided.
        if owner == self.key || (is_plain_manifests && self.scope.is_plain_manifests(owner)) {
            return Ok(true);
        }
        let owners_history = ReleaseRecords::new(self.cluster.agent_api, owner)
            .history()
            .await?;
        let is_owner_gone = owners_history
            .latest_revision()
            .is_none_or(|latest| latest.status == RevisionStatus::Uninstalled);
        let was_kept = stays_when_dropped(&entry.object, &live.json);
        if is_owner_gone && (was_kept || is_plain_manifests) {
            return Ok(true);
        }
        Box::pin(self.handover.is_given_up(owner, &entry.object, live)).await
    }
}

/// Whether `live` is the bare ClusterRole that Kubernetes' controller leaves if it writes to an
/// aggregated role just after that was deleted.
fn is_recreated_by_aggregation(live: &Value) -> bool {
    live["metadata"]["labels"].is_null()
        && live["metadata"]["annotations"].is_null()
        && managed_fields::entries(live)
            .iter()
            .all(|entry| entry["manager"] == "clusterrole-aggregation-controller")
}
