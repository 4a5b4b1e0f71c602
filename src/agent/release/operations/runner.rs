//! The steps that an install, an upgrade and a rollback share, from the pending record to the last
//! hook.

use k8s_openapi::api::core::v1::Pod;
use tokio::sync::watch;
use towline_model::text::counted;
use towline_model::{DeletionPropagation, ReleaseKey, ReleaseOptions, health};

use super::candidate::{Candidate, Operation};
use super::remedies::suggest_skipping_hooks;
use crate::release::attempt::Reporter;
use crate::release::concurrency::lock;
use crate::release::error::Result;
use crate::release::helm::{ChartObject, InventoryEntry, Record, ReleaseRecords, RevisionStatus};
use crate::release::hooks::{HookEvent, HookRunner};
use crate::release::kubernetes::{ApiTarget, ObjectRef, metadata};
use crate::release::monitor::{Monitor, TrackedObject};
use crate::release::objects::{Applier, ApplyOptions, WaveApplier};
use crate::release::own_release::wait_for_new_agents;
use crate::release::retention::DataPolicy;
use crate::release::scope::AgentScope;

/// The result of an operation that succeeded.
pub struct DeployOutcome {
    /// The revision's objects, which are being watched.
    pub tracked: Vec<TrackedObject>,
    /// The names of the objects that the chart dropped, and that were left in place.
    pub kept: Vec<String>,
}

/// Carries out an operation in the cluster and in Helm's records. It never writes the ledger.
pub struct OperationRunner<'a> {
    pub key: &'a ReleaseKey,
    pub options: &'a ReleaseOptions,
    pub scope: &'a AgentScope,
    pub reporter: &'a Reporter<'a>,
    pub records: &'a ReleaseRecords,
    pub applier: Applier<'a>,
    pub monitor: &'a Monitor,
    /// Whether the agent lacks the link to the hub by which its own upgrade is judged.
    pub lacks_link: &'a watch::Sender<bool>,
}

impl OperationRunner<'_> {
    /// Prepares `record` to be deployed by `operation`.
    pub fn candidate(&self, record: Record, operation: Operation) -> Result<Candidate> {
        Candidate::new(record, operation, self.key, self.options, self.reporter)
    }

    /// Writes the candidate's record as pending, and changes the cluster. Whatever of `inventory`
    /// the candidate lacks is pruned.
    ///
    /// After a success the record is still pending, for [`Self::mark_deployed`]. After a failure it
    /// is marked as failed.
    pub async fn run(
        &self,
        candidate: &mut Candidate,
        inventory: &[InventoryEntry],
        how: &ApplyOptions<'_>,
    ) -> Result<DeployOutcome> {
        let names = candidate.operation.names();
        let description = format!("{} under way", names.title);
        self.records
            .write(
                &mut candidate.record,
                names.pending_status,
                Some(&description),
            )
            .await?;
        self.reporter
            .event(names.started_reason, &candidate.summary());

        let result = Box::pin(self.change_cluster(candidate, inventory, how)).await;
        if let Err(error) = &result {
            let error = self.reporter.finish_error(error.clone());
            let description = format!("{} failed: {error}", names.title);
            // If this write fails too, the next attempt finds the pending record and replaces it.
            let written = self
                .records
                .write(
                    &mut candidate.record,
                    RevisionStatus::Failed,
                    Some(&description),
                )
                .await;
            candidate.is_recorded_as_failed = written.is_ok();
        }
        result
    }

    /// Writes the record of a candidate that has run successfully as deployed.
    pub async fn mark_deployed(&self, candidate: &mut Candidate) -> Result<()> {
        let names = candidate.operation.names();
        let description = match candidate.operation {
            Operation::Rollback { to } => format!("Rollback to {to}"),
            _ if self.options.description.is_empty() => format!("{} complete", names.title),
            _ => self.options.description.clone(),
        };
        self.records
            .write(
                &mut candidate.record,
                RevisionStatus::Deployed,
                Some(&description),
            )
            .await?;
        self.reporter
            .event(names.finished_reason, &candidate.summary());
        Ok(())
    }

    /// Deletes whatever of `inventory` is not among `wanted`, other than data. This is for cleaning
    /// up after attempts that failed.
    pub async fn prune_all_but(
        &self,
        inventory: &[InventoryEntry],
        wanted: &[&[ChartObject]],
    ) -> Result<()> {
        let entries: Vec<_> = wanted
            .iter()
            .copied()
            .flatten()
            .map(|object| object.entry.clone())
            .collect();
        let cluster = &self.applier.cluster;
        let remaining = self
            .monitor
            .track_all(&entries, cluster.discovery, cluster.discovery_since)
            .await?;
        self.applier
            .deleter
            .prune(inventory, &remaining, DataPolicy::Keep)
            .await?;
        Ok(())
    }

    async fn change_cluster(
        &self,
        candidate: &mut Candidate,
        inventory: &[InventoryEntry],
        how: &ApplyOptions<'_>,
    ) -> Result<DeployOutcome> {
        let applier = &self.applier;
        let monitor = self.monitor;
        let hooks = HookRunner { applier, monitor };
        let waves = WaveApplier { applier, monitor };
        let names = candidate.operation.names();
        let is_upgrade = candidate.operation == Operation::Upgrade;
        *lock(applier.pending_crds) = crds_of(candidate);

        hooks
            .run(&mut candidate.record, &candidate.hooks, names.pre_hook)
            .await
            .map_err(suggest_skipping_hooks)?;
        let tracked = waves.apply_all(&candidate.objects, inventory, how).await?;
        // This comes before pruning, which could take away what a rollback needs.
        if is_upgrade && self.scope.is_own_release(self.key) {
            Box::pin(wait_for_new_agents(
                applier,
                self.lacks_link,
                &candidate.objects,
            ))
            .await?;
        }
        let data_policy = DataPolicy::of(self.options);
        let kept = applier
            .deleter
            .prune(inventory, &tracked, data_policy)
            .await?;

        if is_upgrade && self.options.restart_pods {
            self.restart_pods(&candidate.objects).await?;
        }
        if self.options.wait {
            let awaited: Vec<_> = tracked
                .iter()
                .filter(|tracked| self.is_awaited(&tracked.entry.object))
                .collect();
            waves.wait_until_healthy(&awaited, None).await?;
        }
        hooks
            .run(&mut candidate.record, &candidate.hooks, names.post_hook)
            .await
            .map_err(suggest_skipping_hooks)?;
        hooks
            .run(&mut candidate.record, &candidate.hooks, HookEvent::Test)
            .await
            .map_err(suggest_skipping_hooks)?;
        Ok(DeployOutcome { tracked, kept })
    }

    /// Whether the option `wait` covers this object.
    fn is_awaited(&self, object: &ObjectRef) -> bool {
        if object.is_job() {
            return self.options.wait_for_jobs;
        }
        // An APIService may need what a post hook makes, and Helm does not wait for one either.
        health::is_built_in_group(object.group()) && object.kind != "APIService"
    }

    /// Deletes the pods of every workload in the group `apps`.
    async fn restart_pods(&self, objects: &[ChartObject]) -> Result<()> {
        let api = self.applier.cluster.profile_api;
        let mut deleted_count = 0;
        for object in objects {
            let workload = object.reference();
            if workload.group() != "apps" {
                continue;
            }
            let Some(selector) = health::pod_selector("apps", &workload.kind, &object.to_json())
            else {
                continue;
            };
            let namespace = Some(workload.namespace.as_str());
            let pods = ApiTarget::collection::<Pod>(namespace);
            for pod in api.list_selected(&pods, &selector).await? {
                let target = ApiTarget::object::<Pod>(namespace, metadata::name(&pod));
                api.delete(&target, &pod, DeletionPropagation::Background)
                    .await?;
                deleted_count += 1;
            }
        }
        self.reporter.event(
            "Restarted",
            &format!("deleted {}", counted(deleted_count, "pod")),
        );
        Ok(())
    }
}

fn crds_of(candidate: &Candidate) -> Vec<ChartObject> {
    candidate
        .objects
        .iter()
        .chain(candidate.hook_objects())
        .filter(|object| object.reference().is_crd())
        .cloned()
        .collect()
}
