//! One attempt to bring a release to what its profile says.

use std::collections::BTreeSet;

use towline_model::{Release, ReleaseContent};

use super::candidate::{Candidate, Operation};
use super::history::find_next_revision;
use super::prepare::{Preparation, PreparedRevision};
use super::recover::{FailedAttempt, may_recreate_objects};
use super::runner::{DeployOutcome, OperationRunner};
use super::settle::settle;
use crate::release::error::Result;
use crate::release::helm::{ChartObject, History, NextRevision, RevisionStatus};
use crate::release::hooks::{LeftoverSelection, delete_hook_leftovers, expect_hook_leftovers};
use crate::release::kubernetes::StateStore;
use crate::release::objects::{ApplyOptions, Purpose, resolve_when_served};
use crate::release::render::{ChartRenderer, RenderSource};
use crate::release::state::{InputDigests, Intent, Ledger};

/// How many objects failed attempts may leave before they are deleted. A chart that generates names
/// leaves more at each retry, and they must not outgrow the ledger.
const MAX_LEFTOVERS: usize = 100;

/// Installs or upgrades one release.
pub struct Deployer<'a> {
    pub runner: OperationRunner<'a>,
    pub renderer: ChartRenderer<'a>,
    pub store: &'a StateStore,
    /// How many attempts in a row have failed before this one.
    pub earlier_failures: u32,
}

impl Deployer<'_> {
    /// Deploys `release` as a new revision. A failure leaves what ran before running.
    pub async fn deploy(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        history: History,
        source: RenderSource<'_>,
    ) -> Result<DeployOutcome> {
        let runner = &self.runner;
        let OperationRunner {
            key,
            options,
            reporter,
            records,
            ..
        } = *runner;
        reporter.add_stored_masks(ledger.masks.as_ref());

        let mut next =
            find_next_revision(records, reporter, options, ledger, release, history).await?;
        let preparation = Preparation {
            runner,
            renderer: &self.renderer,
            store: self.store,
            ledger,
            release,
        };
        let mut prepared = preparation.prepare(&source, &mut next).await?;

        if next.is_retry() {
            Box::pin(self.limit_leftovers(ledger, &next, &prepared.candidate)).await?;
        }
        self.save_intent(ledger, release, &next, &prepared).await?;
        self.clear_abandoned_records(&mut next).await?;
        self.create_namespaces(&next, &prepared.candidate.objects)
            .await?;

        let candidate = &mut prepared.candidate;
        candidate.record.set_generation(ledger.generation);
        candidate
            .record
            .set_chart_digest(InputDigests::of(release).chart);
        let has_never_run = ledger.has_never_run() && next.base.is_none();
        let how = ApplyOptions {
            previous: &next.base_objects,
            attempted: next.attempted_objects(),
            existing: Some(&prepared.existing),
            is_retry: next.is_retry(),
            replaces: options.force && candidate.operation == Operation::Upgrade,
            may_recreate: may_recreate_objects(options, has_never_run, self.earlier_failures),
            purpose: Purpose::Deploy,
        };
        let deployed = match runner.run(candidate, &ledger.inventory, &how).await {
            Ok(deployed) => deployed,
            Err(error) => {
                let attempt = FailedAttempt {
                    runner,
                    store: self.store,
                    release,
                    next: &next,
                    candidate,
                    has_never_run,
                };
                return Err(Box::pin(attempt.recover(ledger, error)).await);
            }
        };

        runner.mark_deployed(candidate).await?;
        records
            .retire(&next.older_records, options.max_history)
            .await?;
        let cluster = &runner.applier.cluster;
        settle(
            cluster,
            self.store,
            key,
            ledger,
            release,
            &candidate.record,
            &candidate.objects,
        )
        .await?;
        Ok(deployed)
    }

    /// Deletes what earlier attempts have left, if that has become too much.
    async fn limit_leftovers(
        &self,
        ledger: &mut Ledger,
        next: &NextRevision,
        candidate: &Candidate,
    ) -> Result<()> {
        if ledger.hook_leftovers.len() > candidate.hooks.len() + MAX_LEFTOVERS {
            let cluster = &self.runner.applier.cluster;
            delete_hook_leftovers(cluster, ledger, LeftoverSelection::Transient).await?;
            ledger
                .hook_leftovers
                .retain(|leftover| !leftover.is_transient);
        }

        let wanted: BTreeSet<_> = next
            .base_objects
            .iter()
            .chain(&candidate.objects)
            .map(ChartObject::reference)
            .collect();
        let leftover_count = ledger
            .inventory
            .iter()
            .filter(|entry| !wanted.contains(&entry.object))
            .count();
        if leftover_count > MAX_LEFTOVERS {
            self.runner
                .prune_all_but(&ledger.inventory, &[&next.base_objects, &candidate.objects])
                .await?;
            ledger
                .inventory
                .retain(|entry| wanted.contains(&entry.object));
        }
        Ok(())
    }

    /// Writes to the ledger what the attempt is about to do, and every object that it may make.
    async fn save_intent(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        next: &NextRevision,
        prepared: &PreparedRevision,
    ) -> Result<()> {
        let candidate = &prepared.candidate;
        note_inherited_objects(ledger, release, next, prepared);

        ledger.profile = release.profile.clone();
        ledger.generation = ledger.generation.max(release.generation);
        ledger.ran_without_records = next.has_lost_records;
        ledger.intent = Some(Intent::Deploy {
            revision: next.number,
            chart: InputDigests::of(release).chart,
        });
        // The rollback's record is about to go, so its target is the applied revision again.
        if next.replaces_rollback
            && let Some(applied) = &mut ledger.applied
            && let Some(base) = &next.base
        {
            applied.installed = base.installed();
        }

        ledger.add_to_inventory(&next.stray_objects);
        ledger.add_to_inventory(&next.base_objects);
        ledger.add_to_inventory(&candidate.objects);
        ledger.expect_jobs(&candidate.objects);
        expect_hook_leftovers(ledger, &candidate.hooks);
        if ledger.masks.is_some() || prepared.is_fresh_render {
            ledger.masks = Some(self.runner.reporter.redactor().masks().for_storage());
        }
        ledger.save(self.store).await
    }

    /// Puts Helm's history back to where it was before the abandoned attempts. The first of their
    /// records stays, for the new one to overwrite.
    async fn clear_abandoned_records(&self, next: &mut NextRevision) -> Result<()> {
        let records = self.runner.records;
        if next.replaces_rollback
            && let Some(base) = &mut next.base
            && let Some(listed_base) = next.older_records.last_mut()
        {
            records.write(base, RevisionStatus::Deployed, None).await?;
            *listed_base = base.secret().clone();
        }
        for record in next.abandoned_records.iter().skip(1).rev() {
            records.delete(record).await?;
        }
        Ok(())
    }

    /// Creates the release's own namespace for an install, and the others that the profile lists.
    async fn create_namespaces(&self, next: &NextRevision, objects: &[ChartObject]) -> Result<()> {
        let options = self.runner.options;
        if next.base.is_none() && options.create_namespace {
            self.create_release_namespace(objects).await?;
        }
        for name in &options.namespaces {
            self.ensure_namespace(name).await?;
        }
        Ok(())
    }

    async fn create_release_namespace(&self, objects: &[ChartObject]) -> Result<()> {
        let name = self.runner.key.namespace.as_str();
        let from_chart = objects
            .iter()
            .find(|object| object.reference().is_namespace() && object.reference().name == name);
        let Some(namespace) = from_chart else {
            return self.ensure_namespace(name).await;
        };
        // The chart's own Namespace gets the release's marks, or a retry would find it unowned.
        let applier = &self.runner.applier;
        let target = resolve_when_served(applier, namespace.reference()).await?;
        applier
            .apply(namespace, &target, &ApplyOptions::default())
            .await?;
        Ok(())
    }

    async fn ensure_namespace(&self, name: &str) -> Result<()> {
        // A site that confines the agent has made its namespaces itself.
        if self.runner.scope.is_confined() {
            return Ok(());
        }
        let cluster = &self.runner.applier.cluster;
        cluster
            .agent_api
            .ensure_namespace_as(cluster.profile_api, name)
            .await
    }
}

/// Notes the objects that exist although the agent did not make them, so that undoing this revision
/// never deletes them. It must come before they are added to the inventory.
fn note_inherited_objects(
    ledger: &mut Ledger,
    release: &Release,
    next: &NextRevision,
    prepared: &PreparedRevision,
) {
    let known: BTreeSet<_> = ledger.inventory.iter().map(|entry| &entry.object).collect();
    let inherited: Vec<_> = prepared
        .existing
        .iter()
        .filter(|object| !known.contains(object))
        .collect();
    if !next.stray_objects.is_empty() || inherited.iter().any(|object| !object.holds_data()) {
        ledger.has_inherited_objects = true;
    }
    if matches!(release.content, ReleaseContent::Objects(_)) || next.base.is_none() {
        ledger
            .taken_over
            .extend(inherited.iter().map(|object| object.id()));
    }
}
