//! Finds out whether a release needs work, by comparing what is wanted with the ledger and with
//! Helm's records. Where only the ledger is behind, it brings that up to date.

use jiff::Timestamp;
use towline_model::{Release, TAKE_OVER_ANNOTATION};
use towline_render::version;

use super::settle::settle;
use super::takeover::TakeoverCheck;
use crate::release::attempt::Reporter;
use crate::release::error::Result;
use crate::release::helm::decide::{self, NextStep};
use crate::release::helm::{History, Record, ReleaseRecords, Revision, values};
use crate::release::kubernetes::{ClusterAccess, SecretMetadata, StateStore};
use crate::release::state::{InputDigests, Intent, Ledger};

/// What a release needs. Each text is for the operator.
pub enum SurveyOutcome {
    /// The cluster has what is wanted, and the ledger says so.
    UpToDate,
    /// A person's `helm` is at work on the release, and is expected to end soon.
    HelmRunning(String),
    /// Another controller manages the release.
    Blocked(String),
    /// The ledger is an older copy, and a later generation has been deployed already.
    Overtaken(String),
    /// The release has to be deployed, starting from this history.
    Outdated(History),
}

/// Surveys one release. It applies no objects.
pub struct Surveyor<'a> {
    pub cluster: ClusterAccess<'a>,
    pub records: &'a ReleaseRecords,
    pub store: &'a StateStore,
    pub reporter: &'a Reporter<'a>,
    pub takeover: TakeoverCheck<'a>,
    /// Whether an operator has said to go on although the ledger is an older copy.
    pub discards_state: bool,
}

impl Surveyor<'_> {
    /// Says what `release` needs. It may change `ledger`, and write it.
    pub async fn survey(&self, ledger: &mut Ledger, release: &Release) -> Result<SurveyOutcome> {
        let history = self.records.history().await?;
        if let Some(latest) = history.latest_revision() {
            let is_overtaken =
                ledger.is_older_than(&latest) && release.generation < latest.generation;
            if is_overtaken && !self.discards_state {
                return Ok(SurveyOutcome::Overtaken(ledger.restored_copy_message()));
            }
            align_with_records(ledger, &latest, release);
        }

        let is_applied = ledger.intent.is_none() && ledger.is_last_applied(release);
        if is_applied && self.confirm_applied(ledger, release, &history).await? {
            return Ok(SurveyOutcome::UpToDate);
        }
        if let Some(controller) = Box::pin(self.takeover.other_controller(ledger, &history)).await?
        {
            return Ok(SurveyOutcome::Blocked(format!(
                "{controller} manages this release; stop that, then annotate the profile with \
                 {TAKE_OVER_ANNOTATION}: \"true\""
            )));
        }

        let Some((latest, older)) = history.records.split_last() else {
            return Ok(SurveyOutcome::Outdated(history));
        };
        match decide::next_step(&history.revisions(), Timestamp::now()) {
            NextStep::WaitForHelm => Ok(SurveyOutcome::HelmRunning(
                Revision::of(latest).busy_message(),
            )),
            NextStep::Deploy => Ok(SurveyOutcome::Outdated(history)),
            NextStep::CompareDeployed => {
                let record = self.records.read(latest).await?;
                if !is_up_to_date(&record, ledger, release)? {
                    return Ok(SurveyOutcome::Outdated(history));
                }
                self.accept_deployed(ledger, release, &record, older)
                    .await?;
                Ok(SurveyOutcome::UpToDate)
            }
        }
    }

    /// Follows up on a ledger that says that `release` is applied. Returns whether that is enough,
    /// without a look at the content of Helm's record.
    async fn confirm_applied(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        history: &History,
    ) -> Result<bool> {
        let mut can_be_restored = false;
        if let Some(applied) = &ledger.applied
            && let Some(latest) = history.records.last()
            && applied.is_deployed_as(&Revision::of(latest))
        {
            self.records.mark_as_adopted(latest).await?;
            can_be_restored = applied.has_record_copy;
        }
        if ledger.profile != release.profile {
            ledger.profile = release.profile.clone();
            ledger.save(self.store).await?;
        }
        // Unless drift is repaired, what a person has done to the release since is only reported.
        Ok(!release.options.repair_drift || can_be_restored)
    }

    /// Makes the ledger say that `record` is applied, which it turned out to be.
    async fn accept_deployed(
        &self,
        ledger: &mut Ledger,
        release: &Release,
        record: &Record,
        older_records: &[SecretMetadata],
    ) -> Result<()> {
        let key = self.records.key();
        let revision = record.revision();
        let is_adoption = ledger.applied.is_none() && !revision.is_by_towline;
        // Only an operation of ours that was cut short leaves older records to retire.
        if ledger.intent.is_some() {
            self.records
                .retire(older_records, release.options.max_history)
                .await?;
        }
        self.records.mark_as_adopted(record.secret()).await?;

        let objects = record.objects(key)?;
        if revision.is_by_towline && ledger.inventory.is_empty() {
            // The ledger was lost, and it alone knew how the Jobs ended that have expired since.
            ledger.add_to_inventory(&objects);
            ledger.expect_jobs(&objects);
        }
        settle(
            &self.cluster,
            self.store,
            key,
            ledger,
            release,
            record,
            &objects,
        )
        .await?;
        if is_adoption {
            let message = format!("adopted revision {} as it is", revision.number);
            self.reporter.event("Adopted", &message);
        }
        Ok(())
    }
}

/// Drops from the ledger in memory whatever Helm's latest revision contradicts.
fn align_with_records(ledger: &mut Ledger, latest: &Revision, release: &Release) {
    if ledger.is_contradicted_by(latest, release) {
        tracing::warn!(
            "the Secret {} does not match Helm's records, and is being rebuilt",
            ledger.secret().name
        );
        ledger.forget_operations();
    }
    ledger.record_generation = ledger.record_generation.max(latest.generation);
}

/// Whether the deployed `record` has the chart and the values that `release` asks for.
fn is_up_to_date(record: &Record, ledger: &Ledger, release: &Release) -> Result<bool> {
    if !has_wanted_chart(record, ledger, release) {
        return Ok(false);
    }
    Ok(values::are_up_to_date(
        record,
        &values::of(release)?,
        release.options.reuse,
    ))
}

/// The ledger is the best evidence of which chart a record is from. Without one, the label on
/// towline's own records is, and for a person's record the chart's name and version must do.
fn has_wanted_chart(record: &Record, ledger: &Ledger, release: &Release) -> bool {
    let wanted_chart = InputDigests::of(release).chart;
    let deployed = record.revision();
    match (ledger.intent, &ledger.applied) {
        (Some(Intent::Deploy { revision, chart }), _)
            if revision == deployed.number && deployed.is_by_towline =>
        {
            chart == wanted_chart
        }
        // An attempt that failed may have changed objects, whatever became of its record.
        (Some(_), _) => false,
        (None, Some(applied)) => {
            applied.is_deployed_as(&deployed) && applied.inputs.chart == wanted_chart
        }
        (None, None) => {
            let installed = record.installed();
            let has_no_patches = release.patches.expose().is_empty();
            record
                .has_chart_digest(wanted_chart)
                .unwrap_or(has_no_patches)
                && installed.chart == release.content.encoded_chart().name
                && version::is_same(&installed.version, &release.content.encoded_chart().version)
        }
    }
}
