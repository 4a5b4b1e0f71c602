//! Finds out whether a release needs work, and notes when it needs no more.

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use towline_model::{Release, TAKE_OVER};
use towline_render::version;

use super::decide::{Revision, Status, Step, next_step};
use super::ledger::{Applied, Inputs, Intent};
use super::managers::Marks;
use super::object::Object;
use super::record::{Record, revision};
use super::{Error, Ledger, Result, Session, StateKind, Stored, values};

pub enum Survey {
    /// The cluster has what is wanted, and the ledger says so.
    Current,
    /// A person's `helm` is at work.
    Busy(String),
    /// Another controller has it, or a later order than this one has been carried out.
    Foreign(String),
    Outdated(History),
}

/// Oldest first.
pub struct History {
    pub(super) records: Vec<Stored>,
    pub(super) listed: Instant,
}

/// The agent's own copy of a record, from which it restores a release with the passwords that it had.
#[derive(Serialize, Deserialize)]
struct Copy {
    inputs: Inputs,
    record: String,
}

pub(super) fn busy(latest: &Revision) -> String {
    format!(
        "a Helm command is at work on revision {} ({}); waiting for it to end",
        latest.number,
        latest.status.as_str()
    )
}

/// Why an order is not carried out that is older than the release's last revision.
pub(super) fn superseded(ledger: &Ledger) -> String {
    format!(
        "an older copy of the agent's state was put back, so the release stays as it is until the hub or a bundle brings \
         the current assignment; to follow this one instead, delete the Secret {}",
        ledger.stored().name
    )
}

/// The ledger vouches for a record. Without one, the label on our own records does, or name and version must do.
fn has_chart(ledger: &Ledger, record: &Record, release: &Release) -> bool {
    let installed = record.installed();
    let latest = revision(record.stored());
    match (ledger.intent, &ledger.applied) {
        (Some(Intent::Deploy { revision, chart }), _)
            if revision == latest.number && latest.ours =>
        {
            chart == Inputs::of(release).chart
        }
        // An attempt that failed may have changed objects, whatever became of its record.
        (Some(_), _) => false,
        (None, Some(applied)) => {
            applied.is(Some(latest)) && applied.inputs.chart == Inputs::of(release).chart
        }
        (None, None) => {
            record
                .has_chart_digest(Inputs::of(release).chart)
                .unwrap_or(release.patches.expose().is_empty())
                && installed.chart == release.chart.name
                && version::same(&installed.version, &release.chart.version)
        }
    }
}

impl Session<'_> {
    pub(super) async fn history(&self) -> Result<History> {
        Ok(History {
            listed: Instant::now(),
            records: self.records.history(self.key).await?,
        })
    }

    /// Where only the ledger is behind, it brings that up to date.
    pub async fn survey(&self, ledger: &mut Ledger, release: &Release) -> Result<Survey> {
        // It applies nothing, so a webhook that was removed for its sake would not come back.
        self.look(ledger, release).await.map_err(|error| Error {
            past_webhooks: true,
            ..self.conclude(error)
        })
    }

    /// Only until the release is towline's. After that, what others do to it is drift.
    pub(super) async fn other_manager(
        &self,
        ledger: &Ledger,
        history: &History,
    ) -> Result<Option<String>> {
        if self.options.take_over
            || ledger.applied.is_some()
            || ledger.intent.is_some()
            || self.site.seat.holds_resources(self.key)
        {
            return Ok(None);
        }
        let marks = match history
            .records
            .last()
            .filter(|latest| revision(latest).status != Status::Uninstalled)
        {
            Some(latest) => Marks::of(&self.records.read(latest).await?, self.key),
            None => Marks::default(),
        };
        Ok(self
            .site
            .claims(self.since)
            .await?
            .manager(self.key, &marks))
    }

    async fn look(&self, ledger: &mut Ledger, release: &Release) -> Result<Survey> {
        let history = self.history().await?;
        let revisions: Vec<_> = history.records.iter().map(revision).collect();
        if let Some(latest) = revisions.last() {
            if ledger.is_older_than(latest) && release.generation < latest.generation {
                return Ok(Survey::Foreign(superseded(ledger)));
            }
            if ledger.is_contradicted_by(latest, release) {
                tracing::warn!(
                    "the Secret {} does not match Helm's records, and is being rebuilt",
                    ledger.stored().name
                );
                ledger.forget_operations();
            }
            ledger.record_generation = ledger.record_generation.max(latest.generation);
        }
        let applied = ledger
            .applied
            .clone()
            .filter(|_| ledger.has_applied(release));
        if let Some(stored) = history.records.last()
            && applied
                .as_ref()
                .is_some_and(|applied| applied.is(revisions.last().copied()))
        {
            self.records.mark_as_adopted(stored).await?;
        }
        if applied.is_some() && ledger.profile != release.profile {
            ledger.profile = release.profile.clone();
            ledger.save(&self.site.store).await?;
        }
        if applied.is_some() && !self.options.repair_drift {
            return Ok(Survey::Current);
        }
        if let Some(manager) = Box::pin(self.other_manager(ledger, &history)).await? {
            return Ok(Survey::Foreign(format!(
                "{manager} manages this release; stop that, then annotate the profile with {TAKE_OVER}: \"true\""
            )));
        }
        let (Some((stored, older)), Some(latest)) =
            (history.records.split_last(), revisions.last())
        else {
            return Ok(Survey::Outdated(history));
        };
        if applied.is_some_and(|applied| applied.copied && applied.is(Some(*latest))) {
            return Ok(Survey::Current);
        }
        match next_step(&revisions, true) {
            Step::Wait => return Ok(Survey::Busy(busy(latest))),
            Step::Deploy { .. } => return Ok(Survey::Outdated(history)),
            Step::Settle => {}
        }
        let record = self.records.read(stored).await?;
        if !has_chart(ledger, &record, release)
            || !values::are_in(
                &record,
                latest.ours,
                &values::of(release)?,
                self.options.reuse,
            )
        {
            return Ok(Survey::Outdated(history));
        }
        // Only an operation of ours that was cut short leaves records to tidy.
        if ledger.intent.is_some() {
            self.records.tidy(older, self.options.max_history).await?;
        }
        let is_adoption = ledger.applied.is_none() && !latest.ours;
        self.records.mark_as_adopted(stored).await?;
        let objects = record.objects(self.key)?;
        if latest.ours && ledger.inventory.is_empty() {
            // The lost ledger alone knew how the Jobs ended that have expired since.
            ledger.extend(&objects);
            ledger.expect_jobs(&objects);
        }
        self.settle(ledger, release, &record, &objects).await?;
        if is_adoption {
            self.event(
                "Adopted",
                format!("adopted revision {} as it is", latest.number),
            );
        }
        Ok(Survey::Current)
    }

    /// `record` is deployed, and is what `release` asks for.
    pub(super) async fn settle(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        record: &Record,
        objects: &[Object],
    ) -> Result<()> {
        self.sweep_hook_objects(ledger, |leftover| leftover.transient)
            .await?;
        let inputs = Inputs::of(release);
        let copied = self.options.repair_drift;
        if copied {
            self.save_copy(inputs, record).await?;
        }
        ledger.generation = ledger.generation.max(release.generation);
        if let Some(masks) = &mut ledger.masks {
            masks.has_site_data = !release.site_values.is_empty();
        }
        ledger.profile = release.profile.clone();
        ledger.applied = Some(Applied {
            inputs,
            installed: record.installed(),
            adopted: !revision(record.stored()).ours,
            copied,
        });
        ledger.undone = None;
        ledger.hook_objects = Vec::new();
        ledger.was_running = false;
        ledger.finish(objects);
        ledger.save(&self.site.store).await
    }

    pub(super) async fn save_copy(&self, inputs: Inputs, record: &Record) -> Result<()> {
        let mut stored = self.site.store.locate(&self.copy_name()).await?;
        self.site
            .store
            .write(
                StateKind::Record,
                &mut stored,
                &Copy {
                    inputs,
                    record: record.encode()?,
                },
            )
            .await
    }

    pub(super) fn copy_name(&self) -> String {
        format!("towline.record.{}.{}", self.key.namespace, self.key.name)
    }

    /// The record of when `release` last succeeded, if the agent has a copy.
    pub(super) async fn copy_of(
        &self,
        ledger: &Ledger,
        release: &Release,
    ) -> Result<Option<Record>> {
        let inputs = Inputs::of(release);
        if !ledger
            .applied
            .as_ref()
            .is_some_and(|applied| applied.copied && applied.inputs == inputs)
        {
            return Ok(None);
        }
        let bytes = self
            .site
            .store
            .read_bytes(&self.copy_name())
            .await?
            .map(|(_, bytes)| bytes)
            .unwrap_or_default();
        let copy = serde_json::from_slice::<Copy>(&bytes)
            .ok()
            .filter(|copy| copy.inputs == inputs);
        Ok(copy.and_then(|copy| Record::decode(Stored::default(), copy.record.as_bytes())))
    }

    pub(super) async fn delete_copy(&self) -> Result<()> {
        self.site.store.delete_named(&self.copy_name()).await
    }
}
