//! Follows one applied release, and checks each object and Helm record that changes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};
use towline_model::InstalledRevision;

use super::check::{Comparison, ObjectDrift, find_drift};
use super::pacing::RepairPacing;
use super::unknown_fields::UnknownFields;
use crate::release::client::ReleaseClient;
use crate::release::error::{Error, Result};
use crate::release::helm::{ChartObject, History, Revision, RevisionStatus};
use crate::release::kubernetes::{ApiTarget, SecretMetadata};
use crate::release::monitor::{Fingerprint, KindWatch, LatestRevision, TrackedObject};
use crate::release::objects::{ApplyOptions, Purpose};
use crate::release::state::{AppliedRevision, Ledger, record_decoding_permit};

/// How often to look for a kind that is not served, since no watch can announce it.
const MISSING_KIND_INTERVAL: Duration = Duration::from_secs(10);

/// Watches a release for drift. Its owner waits for a change and checks it, in a loop.
pub struct DriftWatcher<'a> {
    client: ReleaseClient<'a>,
    applied: Option<AppliedRevision>,
    tracked: Vec<TrackedObject>,
    /// For each of `tracked`, the fingerprint at which it was last checked.
    checked_fingerprints: Vec<Option<Fingerprint>>,
    /// The drift that has not been repaired, by index in `tracked`.
    drift_messages: BTreeMap<usize, String>,
    record_watch: Arc<KindWatch>,
    /// What `record_watch` showed when Helm's records were last checked.
    checked_revision: LatestRevision,
    /// This is set while Helm's latest revision is not the applied one.
    history_change: Option<HistoryChange>,
    unknown_fields: UnknownFields,
    pacing: RepairPacing,
    changes: watch::Receiver<()>,
}

/// What has happened to Helm's records since the release was applied.
struct HistoryChange {
    message: String,
    /// The revision that is deployed instead of the applied one, if any is.
    deployed: Option<InstalledRevision>,
    /// Whether towline wrote that revision, so that the records must have been put back.
    is_rewound: bool,
}

/// An object whose fingerprint has changed since it was last checked.
#[derive(Clone, Copy)]
struct ChangedObject {
    /// Its index in `tracked`.
    index: usize,
    fingerprint: Fingerprint,
}

impl<'a> DriftWatcher<'a> {
    /// Starts to watch the `tracked` objects. One that has just been written counts as checked.
    pub fn new(client: ReleaseClient<'a>, ledger: &Ledger, tracked: Vec<TrackedObject>) -> Self {
        client.reporter.add_stored_masks(ledger.masks.as_ref());
        let monitor = client.monitor();
        let mut unknown_fields = UnknownFields::new(Instant::now());
        let mut checked_fingerprints = Vec::new();
        for (index, object) in tracked.iter().enumerate() {
            let write = object.last_write.as_ref().filter(|write| !write.is_partial);
            checked_fingerprints.push(write.map(|write| write.fingerprint));
            if let Some(write) = write
                && is_custom_resource(object)
            {
                unknown_fields.update(index, &write.unknown_fields);
            }
        }
        Self {
            applied: ledger.applied.clone(),
            checked_fingerprints,
            unknown_fields,
            tracked,
            drift_messages: BTreeMap::new(),
            record_watch: monitor.watch_records(client.records.key()),
            checked_revision: LatestRevision::Unknown,
            history_change: None,
            pacing: RepairPacing::default(),
            changes: monitor.subscribe(),
            client,
        }
    }

    /// Returns the release's objects. A check may replace some of them.
    pub fn tracked(&self) -> &[TrackedObject] {
        &self.tracked
    }

    /// Returns how the cluster differs from what was applied, as sentences for the operator.
    pub fn drift(&self) -> Vec<String> {
        match &self.history_change {
            Some(change) => vec![change.message.clone()],
            None => self.drift_messages.values().cloned().collect(),
        }
    }

    /// Whether Helm's records have been changed or removed, as by a person's `helm`. No repair of
    /// single objects will do then.
    pub fn has_history_changed(&self) -> bool {
        self.history_change.is_some()
    }

    /// Whether Helm's records were put back to another revision of towline's, as by a restore from
    /// a backup. Nobody at the site chose that revision.
    pub fn is_rewound(&self) -> bool {
        self.history_change
            .as_ref()
            .is_some_and(|change| change.is_rewound)
    }

    /// Returns the revision that runs, whoever deployed it.
    pub fn installed(&self) -> Option<InstalledRevision> {
        if let Some(change) = &self.history_change
            && let Some(deployed) = &change.deployed
        {
            return Some(deployed.clone());
        }
        Some(self.applied.as_ref()?.installed.clone())
    }

    /// Returns when there is something to check.
    pub async fn wait_for_change(&mut self) {
        let look_for_kinds_at = Instant::now() + MISSING_KIND_INTERVAL;
        loop {
            self.changes.mark_unchanged();
            if self.has_anything_to_check() {
                break;
            }
            let lacks_kinds = self.tracked.iter().any(|object| object.target.is_none());
            let times = [
                lacks_kinds.then_some(look_for_kinds_at),
                self.unknown_fields.next_check(),
            ];
            let Some(check_at) = times.into_iter().flatten().min() else {
                _ = self.changes.changed().await;
                continue;
            };
            if timeout_at(check_at, self.changes.changed()).await.is_err() {
                break;
            }
        }
        sleep(self.pacing.delay_before_check(Instant::now())).await;
    }

    /// Compares what has changed, and repairs it if the profile says so. Whatever fails stays to be
    /// checked again.
    pub async fn check(&mut self) -> Result<()> {
        self.client.restart(Instant::now());
        Box::pin(self.check_all())
            .await
            .map_err(|error| self.client.reporter.finish_error(error))
    }

    fn has_anything_to_check(&mut self) -> bool {
        let watched = self.watched_revision();
        if self.is_history_as_applied(watched) {
            // That needs no check, and is what later changes are told from.
            self.checked_revision = watched;
        }
        let have_records_changed =
            watched != LatestRevision::Unknown && watched != self.checked_revision;
        have_records_changed || (!self.has_history_changed() && !self.changed_objects().is_empty())
    }

    fn watched_revision(&self) -> LatestRevision {
        self.record_watch.latest_revision(self.client.records.key())
    }

    /// Whether both the watch and the last check show the applied revision as Helm's latest.
    fn is_history_as_applied(&self, watched: LatestRevision) -> bool {
        !self.has_history_changed()
            && matches!(watched, LatestRevision::Is(latest) if self.is_applied(&latest))
    }

    fn is_applied(&self, revision: &Revision) -> bool {
        self.applied
            .as_ref()
            .is_some_and(|applied| applied.is_deployed_as(revision))
    }

    fn changed_objects(&self) -> Vec<ChangedObject> {
        let mut changed = Vec::new();
        for (index, object) in self.tracked.iter().enumerate() {
            if let Some(fingerprint) = object.fingerprint()
                && self.checked_fingerprints[index] != Some(fingerprint)
            {
                changed.push(ChangedObject { index, fingerprint });
            }
        }
        changed
    }

    async fn check_all(&mut self) -> Result<()> {
        self.track_newly_served_kinds().await?;
        for index in self.unknown_fields.take_due(Instant::now()) {
            self.checked_fingerprints[index] = None;
        }
        let watched = self.watched_revision();
        let changed = self.changed_objects();
        if changed.is_empty() && self.is_history_as_applied(watched) {
            return Ok(());
        }

        // The records are listed, since the watch may trail and a repair must never cross a
        // person's `helm`.
        let history = self.client.records.history().await?;
        self.check_history(&history).await?;
        self.checked_revision = watched;
        if self.has_history_changed() || changed.is_empty() {
            return Ok(());
        }
        let Some(record) = history.records.last() else {
            return Ok(());
        };

        // One object that fails must not keep the others from being checked.
        let manifest_objects = self.read_manifest_objects(record, &changed).await?;
        let mut first_error = Ok(());
        for changed in changed {
            let reference = &self.tracked[changed.index].entry.object;
            match manifest_objects
                .iter()
                .find(|object| object.reference() == reference)
            {
                Some(object) => {
                    first_error = first_error.and(self.check_object(changed, object).await)
                }
                None => self.mark_checked(changed),
            }
        }
        first_error
    }

    async fn track_newly_served_kinds(&mut self) -> Result<()> {
        let cluster = self.client.cluster();
        for (index, object) in self.tracked.iter_mut().enumerate() {
            if object.is_out_of_reach() {
                let entries = std::slice::from_ref(&object.entry);
                let monitor = self.client.monitor();
                let tracking =
                    monitor.track_all(entries, cluster.discovery, cluster.discovery_since);
                *object = tracking.await?.remove(0);
            } else if object.target.is_none()
                && let Some(target) = cluster.resolve_if_available(&object.entry.object).await?
            {
                *object = self
                    .client
                    .monitor()
                    .track(&object.entry, Some(target), None);
                self.checked_fingerprints[index] = None;
            }
        }
        Ok(())
    }

    /// Brings `history_change` up to date, and warns of each new change.
    async fn check_history(&mut self, history: &History) -> Result<()> {
        let message = match history.latest_revision() {
            Some(latest) if self.is_applied(&latest) => {
                self.history_change = None;
                return Ok(());
            }
            Some(latest) => format!(
                "Helm was used on it, and revision {} is {}",
                latest.number,
                latest.status.as_str()
            ),
            None => "its Helm records are gone, as after `helm uninstall`".to_owned(),
        };
        if self
            .history_change
            .as_ref()
            .is_some_and(|known| known.message == message)
        {
            return Ok(());
        }

        let mut change = HistoryChange {
            message,
            deployed: None,
            is_rewound: false,
        };
        if let Some(record) = history.records.last() {
            let latest = Revision::of(record);
            if latest.status == RevisionStatus::Deployed {
                change.deployed = Some(self.client.records.read(record).await?.installed());
                change.is_rewound = latest.is_by_towline;
            }
        }
        if !change.is_rewound {
            self.client.reporter.warning("Drifted", &change.message);
        }
        self.history_change = Some(change);
        Ok(())
    }

    /// Reads the changed objects from the stored manifest. Where it can, it parses only the
    /// documents that name them.
    async fn read_manifest_objects(
        &self,
        record: &SecretMetadata,
        changed: &[ChangedObject],
    ) -> Result<Vec<ChartObject>> {
        let _permit = record_decoding_permit().await;
        let record = self.client.records.read(record).await?;
        let key = self.client.records.key();

        let wanted: Vec<_> = changed
            .iter()
            .map(|changed| &self.tracked[changed.index].entry.object)
            .collect();
        let names_one = |document: &str| {
            wanted
                .iter()
                .any(|object| document.contains(&object.name) && document.contains(&object.kind))
        };
        let mut objects =
            ChartObject::parse_matching(record.manifest(), &key.namespace, names_one)?;
        let has_all = wanted
            .iter()
            .all(|&wanted| objects.iter().any(|object| object.reference() == wanted));
        if !has_all {
            objects = record.objects(key)?;
        }

        objects.retain(|object| wanted.contains(&object.reference()));
        self.client
            .reporter
            .redactor()
            .add_revision(&record, &objects);
        Ok(objects)
    }

    async fn check_object(&mut self, changed: ChangedObject, object: &ChartObject) -> Result<()> {
        let applier = self.client.applier();
        let target = applier.cluster.resolve(object.reference()).await?;
        // If it exists and is not served in the manifest's version, that version has been retired.
        let comparison = if target.is_none() && changed.fingerprint != Fingerprint::ABSENT {
            Comparison::from(ObjectDrift::unrepairable(format!(
                "could not be checked, since the cluster no longer serves {}",
                object.reference().api_version
            )))
        } else {
            find_drift(&applier, object, target.as_ref()).await?
        };
        let knows_more_fields = match &comparison.unknown_fields {
            Some(paths) if is_custom_resource(&self.tracked[changed.index]) => {
                self.unknown_fields.update(changed.index, paths)
            }
            _ => false,
        };
        let Some(drift) = comparison.drift else {
            self.drift_messages.remove(&changed.index);
            self.mark_checked(changed);
            return Ok(());
        };

        let name = &self.tracked[changed.index];
        let message = applier
            .reporter
            .mask_names(&format!("{name} {}", drift.description));
        let earlier_message = self.drift_messages.insert(changed.index, message.clone());
        // Adding those fields finishes the upgrade, but must not undo an edit that is only reported.
        let finishes_upgrade = knows_more_fields && earlier_message.is_none();
        if (applier.options.repair_drift || finishes_upgrade) && drift.is_repairable {
            let Some(target) = target else {
                return Err(Error::new(
                    format!("cannot restore {name}"),
                    "install its CRD",
                ));
            };
            return self.repair(changed, object, target, &drift, &message).await;
        }

        if earlier_message.as_ref() != Some(&message) {
            applier.reporter.warning("Drifted", &message);
        }
        if let Some(error) = drift.comparison_error {
            return Err(error);
        }
        self.mark_checked(changed);
        Ok(())
    }

    async fn repair(
        &mut self,
        changed: ChangedObject,
        object: &ChartObject,
        target: ApiTarget,
        drift: &ObjectDrift,
        message: &str,
    ) -> Result<()> {
        let applier = self.client.applier();
        let how = ApplyOptions {
            previous: std::slice::from_ref(object),
            may_recreate: applier.options.recreate,
            purpose: Purpose::Repair,
            ..ApplyOptions::default()
        };
        let write = applier.apply(object, &target, &how).await?;
        // If the comparison failed and the apply changed nothing, there was no drift after all.
        if drift.comparison_error.is_none() || write.fingerprint != changed.fingerprint {
            tracing::info!("repaired drift: {message}");
            applier.reporter.event("DriftRepaired", message);
        }

        let index = changed.index;
        self.drift_messages.remove(&index);
        self.checked_fingerprints[index] = Some(write.fingerprint);
        self.tracked[index] = self
            .client
            .monitor()
            .track(&object.entry, Some(target), Some(write));
        self.pacing
            .note_repair(self.client.discovery_since, Instant::now());
        Ok(())
    }

    fn mark_checked(&mut self, changed: ChangedObject) {
        self.checked_fingerprints[changed.index] = Some(changed.fingerprint);
    }
}

fn is_custom_resource(object: &TrackedObject) -> bool {
    object
        .target
        .as_ref()
        .is_some_and(ApiTarget::is_custom_resource)
}
