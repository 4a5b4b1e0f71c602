//! Makes the candidate for the next revision, and checks it.
//!
//! It changes nothing in the cluster but the CRDs of `crds/`, which a template may ask about.

use std::collections::BTreeSet;

use tokio::time::Instant;
use towline_model::{Release, health};

use super::candidate::{Candidate, Operation};
use super::preflight::Preflight;
use super::runner::OperationRunner;
use crate::release::error::Result;
use crate::release::helm::{NextRevision, Record};
use crate::release::kubernetes::{ObjectRef, StateStore};
use crate::release::objects::{CrdsFolder, install_crds_folder};
use crate::release::render::{ChartRenderer, RenderSource, render_revision};
use crate::release::state::{Ledger, RecordCopy};

/// A candidate that has passed its checks.
pub struct PreparedRevision {
    pub candidate: Candidate,
    /// Those of its objects that may exist already.
    pub existing: BTreeSet<ObjectRef>,
    /// Whether it is a fresh render and not an earlier record again. Only then is it known what in
    /// it came from Secrets.
    pub is_fresh_render: bool,
}

/// Prepares the next revision of one release.
pub struct Preparation<'a> {
    pub runner: &'a OperationRunner<'a>,
    pub renderer: &'a ChartRenderer<'a>,
    pub store: &'a StateStore,
    pub ledger: &'a Ledger,
    pub release: &'a Release,
}

impl Preparation<'_> {
    /// Restores the agent's copy of the record if it has one for this very release, and otherwise
    /// renders the chart. It notes in `next` if the release turns out to run without records.
    pub async fn prepare(
        &self,
        source: &RenderSource<'_>,
        next: &mut NextRevision,
    ) -> Result<PreparedRevision> {
        let copy = RecordCopy::new(self.store, self.runner.key);
        match copy.load(self.ledger, self.release).await? {
            Some(record) if self.is_still_served(&record).await? => {
                self.restore(&record, next).await
            }
            _ => self.render_and_install_crds(source, next).await,
        }
    }

    /// Whether Kubernetes still has the API versions of a record. If an upgrade of the cluster has
    /// retired one, only a new render can choose its successor.
    async fn is_still_served(&self, record: &Record) -> Result<bool> {
        let cluster = &self.runner.applier.cluster;
        for object in record.objects(self.runner.key)? {
            let object = object.reference();
            if health::is_built_in_group(object.group()) && cluster.resolve(object).await?.is_none()
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn restore(&self, copy: &Record, next: &mut NextRevision) -> Result<PreparedRevision> {
        let runner = self.runner;
        let operation = match next.base {
            Some(_) => Operation::Rollback { to: copy.number() },
            None => Operation::Install,
        };
        let record = copy.copy_to(next.record_position(runner.key, &runner.options.labels));
        let mut candidate = runner.candidate(record, operation)?;
        let existing = self
            .preflight()
            .check(&candidate, next, self.ledger)
            .await?;

        next.has_lost_records |= self
            .runs_without_records(&candidate, &existing, next)
            .await?;
        if next.has_lost_records {
            candidate = runner.candidate(candidate.record, Operation::TakeOver)?;
        }
        Ok(PreparedRevision {
            candidate,
            existing,
            is_fresh_render: false,
        })
    }

    async fn render_and_install_crds(
        &self,
        source: &RenderSource<'_>,
        next: &mut NextRevision,
    ) -> Result<PreparedRevision> {
        let applier = &self.runner.applier;
        let (first, crds) = self
            .render(source, next, applier.cluster.discovery_since)
            .await?;
        let runs_without_records = self
            .runs_without_records(&first.candidate, &first.existing, next)
            .await?;
        next.has_lost_records |= runs_without_records;
        let has_new_apis = install_crds_folder(applier, crds).await?;
        if !has_new_apis && !runs_without_records {
            return Ok(first);
        }

        // The chart now sees other capabilities, or is rendered as an upgrade, in which it looks up
        // its passwords and runs no install hooks.
        let (second, _) = self.render(source, next, Instant::now()).await?;
        Ok(second)
    }

    async fn render(
        &self,
        source: &RenderSource<'_>,
        next: &NextRevision,
        since: Instant,
    ) -> Result<(PreparedRevision, CrdsFolder)> {
        let rendered = render_revision(self.renderer, self.release, source, next, since).await?;
        let candidate = self
            .runner
            .candidate(rendered.record, Operation::for_render(next))?;
        let existing = self
            .preflight()
            .check(&candidate, next, self.ledger)
            .await?;
        let prepared = PreparedRevision {
            candidate,
            existing,
            is_fresh_render: true,
        };
        Ok((prepared, rendered.crds))
    }

    /// Whether the release's objects run although neither a deployed record nor the ledger accounts
    /// for them.
    ///
    /// That is also so after a person's `helm install` has failed late. Helm upgrades such a
    /// release, so its install hooks do not run again and it keeps its passwords.
    async fn runs_without_records(
        &self,
        candidate: &Candidate,
        existing: &BTreeSet<ObjectRef>,
        next: &NextRevision,
    ) -> Result<bool> {
        let follows_failed_install = next.base.is_none() && !next.stray_objects.is_empty();
        let is_accounted_for = !next.older_records.is_empty() && !follows_failed_install;
        if is_accounted_for || next.is_retry() || self.ledger.intent.is_some() {
            return Ok(false);
        }
        self.preflight().is_running(candidate, existing).await
    }

    fn preflight(&self) -> Preflight<'_> {
        Preflight {
            cluster: self.runner.applier.cluster,
            key: self.runner.key,
            options: self.runner.options,
            scope: self.runner.scope,
            handover: self.runner.applier.deleter.handover,
        }
    }
}
