//! One attempt to bring a release to what its profile says, and what follows if it fails.

use std::collections::BTreeSet;

use tokio::time::Instant;
use towline_model::Release;

use super::decide::Status;
use super::ledger::{Inputs, Intent, Undone};
use super::object::Object;
use super::operation::{Candidate, Deployed, Operation};
use super::prepare::Place;
use super::record::{Record, Slot, revision};
use super::remove::Removing;
use super::session::lock;
use super::survey::History;
use super::waves::Ground;
use super::{Error, Ledger, ObjectRef, Result, Session, Source, Tracked};

impl Session<'_> {
    /// A failure leaves what ran before running, and its message holds no values.
    pub async fn deploy(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        history: History,
        source: Source<'_>,
    ) -> Result<Deployed> {
        Box::pin(self.attempt(ledger, release, history, source))
            .await
            .map_err(|error| self.conclude(error))
    }

    async fn attempt(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        history: History,
        source: Source<'_>,
    ) -> Result<Deployed> {
        self.recall_masks(ledger);
        let mut place = self.place(ledger, release, history).await?;
        let (mut candidate, existing) = self.prepare(ledger, release, &mut place, &source).await?;
        self.begin(ledger, release, &mut place, &candidate, &existing)
            .await?;

        candidate.record.set_generation(ledger.generation);
        candidate.record.set_chart_digest(Inputs::of(release).chart);
        let is_untried = ledger.is_untried() && place.base.is_none();
        let recovers = is_untried && (1..=self.failures).contains(&self.options.recover_after);
        let ground = Ground {
            previous: &place.running,
            existing: Some(&existing),
            is_retry: !place.abandoned.is_empty(),
            replaces: self.options.force && candidate.operation == Operation::Upgrade,
            may_recreate: self.options.recreate || recovers,
        };
        match self.enact(ledger, &mut candidate, &ground).await {
            Ok(deployed) => {
                self.finish(&mut candidate).await?;
                self.records
                    .tidy(&place.older, self.options.max_history)
                    .await?;
                self.settle(ledger, release, &candidate.record, &candidate.objects)
                    .await?;
                Ok(deployed)
            }
            Err(error) => Err(Box::pin(
                self.recover(error, ledger, release, &place, &candidate, is_untried),
            )
            .await),
        }
    }

    /// Changes nothing but the CRDs of `crds/`, which a template may ask about. Also gives the objects that may exist.
    async fn prepare(
        &self,
        ledger: &Ledger,
        release: &Release,
        place: &mut Place,
        source: &Source<'_>,
    ) -> Result<(Candidate, BTreeSet<ObjectRef>)> {
        let has_no_records =
            place.older.is_empty() && place.abandoned.is_empty() && ledger.intent.is_none();
        if let Some(copy) = self.copy_of(ledger, release).await? {
            let operation = if place.base.is_some() {
                Operation::Rollback { to: copy.number() }
            } else {
                Operation::Install
            };
            let mut candidate = self.candidate(copy.reissue(self.slot(place)), operation)?;
            let existing = self.check(ledger, &candidate, place).await?;
            place.lost_records |= has_no_records && self.is_running(&candidate, &existing).await?;
            if place.lost_records {
                candidate = self.candidate(candidate.record, Operation::TakeOver)?;
            }
            return Ok((candidate, existing));
        }
        let (mut candidate, definitions) = self.render(release, source, place, self.since).await?;
        let mut existing = self.check(ledger, &candidate, place).await?;
        // Rendered as an upgrade, a chart looks up its passwords and runs no install hooks.
        let is_found = has_no_records && self.is_running(&candidate, &existing).await?;
        place.lost_records |= is_found;
        if self.apply_definitions(definitions).await? || is_found {
            candidate = self.render(release, source, place, Instant::now()).await?.0;
            existing = self.check(ledger, &candidate, place).await?;
        }
        Ok((candidate, existing))
    }

    /// Records the intent, and makes room for the revision.
    async fn begin(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        place: &mut Place,
        candidate: &Candidate,
        existing: &BTreeSet<ObjectRef>,
    ) -> Result<()> {
        Box::pin(self.bound_leftovers(ledger, place, candidate)).await?;
        let known: BTreeSet<_> = ledger.inventory.iter().map(|entry| &entry.object).collect();
        ledger.inherited |= !place.strays.is_empty()
            || existing
                .iter()
                .any(|object| !known.contains(object) && !object.holds_data());
        if release.key.is_resources() || place.base.is_none() {
            ledger.taken_over.extend(
                existing
                    .iter()
                    .filter(|object| !known.contains(object))
                    .map(ObjectRef::id),
            );
        }
        ledger.profile = release.profile.clone();
        ledger.was_running = place.lost_records;
        ledger.intent = Some(Intent::Deploy {
            revision: place.revision,
            chart: Inputs::of(release).chart,
        });
        if let (Some(applied), Some(base), true) =
            (&mut ledger.applied, &place.base, place.is_rewound)
        {
            applied.installed = base.installed();
        }
        [&place.strays, &place.running, &candidate.objects]
            .into_iter()
            .for_each(|objects| ledger.extend(objects));
        ledger.expect_jobs(&candidate.objects);
        ledger.generation = ledger.generation.max(release.generation);
        if ledger.masks.is_some() || candidate.is_rendered {
            ledger.masks = Some(self.redactor().masks().bounded());
        }
        ledger.expect_hooks(&candidate.hooks);
        ledger.save(&self.site.store).await?;

        if let (Some(base), Some(stored), true) =
            (&mut place.base, place.older.last_mut(), place.is_rewound)
        {
            self.records.write(base, Status::Deployed, "").await?;
            *stored = base.stored().clone();
        }
        for stored in place.abandoned.iter().skip(1).rev() {
            self.records.delete(stored).await?;
        }
        if place.base.is_none() && self.options.create_namespace {
            self.create_namespace(&candidate.objects).await?;
        }
        for name in self
            .options
            .namespaces
            .iter()
            .filter(|_| !self.site.seat.is_confined())
        {
            self.site
                .api
                .ensure_namespace_through(&self.api, name)
                .await?;
        }
        Ok(())
    }

    /// A chart that makes up names leaves more objects at each retry, and they must not outgrow the ledger.
    async fn bound_leftovers(
        &self,
        ledger: &mut Ledger,
        place: &Place,
        candidate: &Candidate,
    ) -> Result<()> {
        const MAX_LEFTOVERS: usize = 100;
        if place.abandoned.is_empty() {
            return Ok(());
        }
        if ledger.hook_objects.len() > candidate.hooks.len() + MAX_LEFTOVERS {
            self.sweep_hook_objects(ledger, |leftover| leftover.transient)
                .await?;
            ledger.hook_objects.retain(|leftover| !leftover.transient);
        }
        let wanted: BTreeSet<_> = place
            .running
            .iter()
            .chain(&candidate.objects)
            .map(Object::name)
            .collect();
        let leftovers = ledger
            .inventory
            .iter()
            .filter(|entry| !wanted.contains(&entry.object));
        if leftovers.count() > MAX_LEFTOVERS {
            self.prune(
                &ledger.inventory,
                &self
                    .track(place.running.iter().chain(&candidate.objects))
                    .await?,
                Removing::default(),
            )
            .await?;
            ledger
                .inventory
                .retain(|entry| wanted.contains(&entry.object));
        }
        Ok(())
    }

    async fn track(&self, objects: impl Iterator<Item = &Object>) -> Result<Vec<Tracked>> {
        self.site
            .locate(
                &Vec::from_iter(objects.map(|object| object.entry.clone())),
                self.since,
            )
            .await
    }

    /// For a release that no order covers any more. Helm refuses to work on one that is left pending.
    pub async fn abandon(&self, ledger: &Ledger) -> Result<()> {
        self.recall_masks(ledger);
        match ledger.intent {
            Some(Intent::Deploy { .. }) if self.site.seat.is_own(self.key) => {
                Box::pin(self.end_trial(ledger))
                    .await
                    .map_err(|error| self.conclude(error))
            }
            Some(Intent::Deploy { .. }) => self.close_pending().await,
            _ => Ok(()),
        }
    }

    pub(super) async fn close_pending(&self) -> Result<()> {
        let history = self.records.history(self.key).await?;
        match history.last().map(|stored| (stored, revision(stored))) {
            Some((stored, latest)) if latest.ours && latest.status.is_under_way() => {
                self.records
                    .write(
                        &mut self.records.read(stored).await?,
                        Status::Failed,
                        "Interrupted",
                    )
                    .await
            }
            _ => Ok(()),
        }
    }

    /// If the chart has the namespace among its objects, it is made with the release's marks, or a retry would find it unowned.
    async fn create_namespace(&self, objects: &[Object]) -> Result<()> {
        let name = self.key.namespace.as_str();
        match objects
            .iter()
            .find(|object| object.name().is_namespace() && object.name().name == name)
        {
            Some(object) => self
                .apply(
                    object,
                    &self.require_served(object.name()).await?,
                    &Ground::default(),
                )
                .await
                .map(drop),
            // The site has made its namespaces itself.
            None if self.site.seat.is_confined() => Ok(()),
            None => {
                self.site
                    .api
                    .ensure_namespace_through(&self.api, name)
                    .await
            }
        }
    }

    /// Does what the options ask for after a failure, and adds that to the error.
    async fn recover(
        &self,
        error: Error,
        ledger: &mut Ledger,
        release: &Release,
        place: &Place,
        failed: &Candidate,
        is_untried: bool,
    ) -> Error {
        // Without a record of the attempt, nothing has changed, or the API server is not to be had.
        if !failed.has_failed() {
            return error;
        }
        let (outcome, what) = match &place.base {
            Some(base) if self.options.atomic && failed.operation == Operation::Upgrade => (
                self.roll_back(ledger, release, place, base, failed).await,
                format!("rolled back to revision {}", base.number()),
            ),
            // Only what never ran is uninstalled.
            None if self.options.atomic && is_untried => (
                self.take_back_install(ledger, failed).await,
                "uninstalled".to_owned(),
            ),
            Some(_) if self.options.cleanup_on_fail => {
                let cleaned = async {
                    self.prune(
                        &ledger.inventory,
                        &self.track(place.running.iter()).await?,
                        Removing::default(),
                    )
                    .await
                };
                (cleaned.await.map(drop), "cleaned up".to_owned())
            }
            _ => return error,
        };
        let error = Error {
            undone: true,
            ..error
        };
        match outcome {
            Ok(()) => error.within(&format!(
                "the {} failed, and was {what}",
                failed.operation.noun()
            )),
            Err(second) => Error {
                cause: format!(
                    "{}; it could not be {what}: {second}",
                    self.redactor().clean(&error.cause)
                ),
                ..error
            },
        }
    }

    async fn roll_back(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        place: &Place,
        base: &Record,
        failed: &Candidate,
    ) -> Result<()> {
        let target = base.installed().revision;
        let rollback = place.revision.saturating_add(1);
        let record = base.reissue(Slot {
            revision: rollback,
            replaces: None,
            ..self.slot(place)
        });
        let mut candidate = self.candidate(record, Operation::Rollback { to: target.into() })?;
        candidate.record.set_generation(ledger.generation);
        ledger.undone = Some(Undone {
            inputs: Inputs::of(release),
            target,
            rollback,
        });
        ledger.expect_hooks(&candidate.hooks);
        ledger.save(&self.site.store).await?;

        let ground = Ground {
            previous: &place.running,
            may_recreate: self.options.recreate,
            ..Ground::default()
        };
        self.enact(ledger, &mut candidate, &ground).await?;
        self.finish(&mut candidate).await?;
        // The next try starts from the target, so that stays whatever the history's limit is.
        let older = [&place.older[..], &[failed.record.stored().clone()]].concat();
        self.records
            .tidy(&older, self.options.max_history.max(3))
            .await?;
        if let Some(applied) = ledger
            .applied
            .as_mut()
            .filter(|applied| applied.installed.revision == target)
        {
            applied.installed = candidate.record.installed();
            applied.adopted = false;
        }
        ledger.finish(&candidate.objects);
        ledger.save(&self.site.store).await
    }

    async fn take_back_install(&self, ledger: &mut Ledger, failed: &Candidate) -> Result<()> {
        self.restart_clock();
        self.sweep_hook_objects(ledger, |_| true).await?;
        self.remove(
            ledger.inventory.iter().collect(),
            Removing {
                waits: true,
                record: Some(&failed.record),
                ..Removing::default()
            },
        )
        .await?;
        self.records.delete(failed.record.stored()).await?;
        // What was kept stays in the inventory, for the next try to prune or a removal to report.
        let kept = lock(&self.kept).clone();
        let is_kept_secret = |object: &ObjectRef| {
            object.is_secret() && kept.iter().any(|kept| kept.name == object.name)
        };
        ledger.inventory.retain(|entry| {
            entry.keep || entry.object.holds_data() || is_kept_secret(&entry.object)
        });
        ledger.save(&self.site.store).await
    }
}
