//! The ledger is towline's own note on a release: what it applied, what it has begun, and every
//! object that it may have made. It is stored as JSON in one Secret in the agent's namespace.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;
use towline_model::health::HealthVerdict;
use towline_model::{Digest, Health, InstalledRevision, ProfileName, Release, ReleaseKey, Remedy};

use crate::release::error::Result;
use crate::release::helm::{ChartObject, InventoryEntry, Revision, RevisionStatus};
use crate::release::kubernetes::{ObjectRef, SecretMetadata, StateKind, StateStore};
use crate::release::masking::Masks;

const SECRET_NAME_PREFIX: &str = "towline.release.";
/// Repeats the ledger's `generation`, so that a list of metadata shows it.
const GENERATION_LABEL: &str = "towline.dev/generation";

/// One release's ledger. Changes stay in memory until it is saved.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    /// The profile that the release belongs to.
    pub profile: ProfileName,
    /// The last revision that succeeded, if any has.
    pub applied: Option<AppliedRevision>,
    /// An operation that was begun and has not succeeded.
    pub intent: Option<Intent>,
    /// Every object that the release may have. It grows before objects are applied, and shrinks
    /// only after they are pruned.
    pub inventory: Vec<InventoryEntry>,
    /// What the hooks of unfinished attempts may have left that should not stay.
    #[serde(rename = "hookObjects", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) hook_leftovers: Vec<HookLeftover>,
    /// Whether some of the release's objects existed before the agent first applied them.
    #[serde(
        rename = "inherited",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub(crate) has_inherited_objects: bool,
    /// The ids of those objects. They are noted only for a first install and for plain manifests.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) taken_over: BTreeSet<String>,
    /// Whether the release ran with no Helm record when the operation in `intent` began.
    #[serde(
        rename = "wasRunning",
        default,
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub(crate) ran_without_records: bool,
    /// The rollback of a failed atomic upgrade, until some revision succeeds.
    #[serde(rename = "undone", default, skip_serializing_if = "Option::is_none")]
    pub(crate) atomic_rollback: Option<AtomicRollback>,
    /// The generation whose checks have passed.
    #[serde(rename = "checked", default, skip_serializing_if = "Option::is_none")]
    checked_generation: Option<u64>,
    /// The generation that was applied with an operator's remedy, which is spent with that.
    #[serde(rename = "remedied", default, skip_serializing_if = "Option::is_none")]
    remedied_generation: Option<u64>,
    /// The newest generation of the release that the agent has acted on.
    #[serde(default)]
    pub(crate) generation: u64,
    /// The highest generation that has been seen on a Helm record. It can be from another hub.
    #[serde(default)]
    pub(crate) record_generation: u64,
    /// What the release's objects hold that came from Secrets. This is `None` until that has been
    /// worked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masks: Option<Masks>,
    #[serde(skip)]
    secret: SecretMetadata,
}

/// A revision that was deployed successfully.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedRevision {
    pub inputs: InputDigests,
    pub installed: InstalledRevision,
    /// Whether a person's `helm` made the revision.
    #[serde(rename = "adopted", default)]
    pub is_adopted: bool,
    /// Whether the agent has a copy of the record, which `helm uninstall` does not reach.
    #[serde(rename = "copied", default)]
    pub has_record_copy: bool,
}

impl AppliedRevision {
    /// Whether Helm's `revision` is this one, and is still deployed.
    pub(crate) fn is_deployed_as(&self, revision: &Revision) -> bool {
        revision.number == self.installed.revision
            && revision.status == RevisionStatus::Deployed
            && revision.is_by_towline != self.is_adopted
    }
}

/// Identifies what a revision was rendered from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputDigests {
    /// The digest of the chart, together with the patches if there are any.
    pub chart: Digest,
    /// The digest of the values' text. It is only a short cut: if it differs, the values in Helm's
    /// record are compared before anything is done.
    pub values: Digest,
}

impl InputDigests {
    /// Takes the digests of what `release` asks for.
    pub fn of(release: &Release) -> Self {
        let chart = if release.patches.expose().is_empty() {
            release.content.encoded_chart().digest
        } else {
            let patched_chart = json!([
                release.content.encoded_chart().digest,
                release.patches,
                release.options.skip_hook_patches
            ]);
            Digest::of(patched_chart.to_string().as_bytes())
        };
        Self {
            chart,
            values: Digest::of(release.content.encoded_values().as_bytes()),
        }
    }
}

/// An operation that has begun.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "operation")]
pub enum Intent {
    /// An install or upgrade to that revision. `chart` is as in [`InputDigests`].
    Deploy {
        revision: u32,
        chart: Digest,
    },
    Uninstall(UninstallProgress),
}

/// What an uninstall that is taken up again has to know.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UninstallProgress {
    /// Whether the pre-delete hooks have run. They are not run again, since they may lack what
    /// they need once objects have started to go.
    pub pre_delete_done: bool,
    /// Whether the release ever ran. If not, its delete hooks have nothing to clean up, and may
    /// lack what they need.
    #[serde(rename = "hooksApply")]
    pub has_run: bool,
}

/// A failed upgrade that is being rolled back, or has been.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct AtomicRollback {
    /// What the failed upgrade was rendered from.
    #[serde(rename = "inputs")]
    pub failed_inputs: InputDigests,
    /// The revision that ran before the upgrade.
    #[serde(rename = "target")]
    pub target_revision: u32,
    /// The rollback's own revision.
    #[serde(rename = "rollback")]
    pub rollback_revision: u32,
}

/// An object that a hook may have left behind.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookLeftover {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Whether its delete policy is `hook-succeeded`. If not, it is deleted only together with a
    /// release that never ran.
    #[serde(rename = "transient")]
    pub is_transient: bool,
}

/// Reading and writing the Secret.
impl Ledger {
    /// Reads a release's ledger. If it has none, or a damaged one, this returns an empty ledger,
    /// and Helm's records then say what the release has.
    pub async fn load(store: &StateStore, key: &ReleaseKey, profile: &ProfileName) -> Result<Self> {
        let (secret, ledger) = store.read_unless_damaged::<Self>(&secret_name(key)).await?;
        if let Some(ledger) = ledger {
            return Ok(Self { secret, ..ledger });
        }
        let is_damaged = secret.exists();
        if is_damaged {
            tracing::warn!(
                "the Secret {} is damaged, and is being rebuilt",
                secret.name
            );
        }
        Ok(Self {
            profile: profile.clone(),
            applied: None,
            intent: None,
            inventory: Vec::new(),
            hook_leftovers: Vec::new(),
            has_inherited_objects: is_damaged,
            taken_over: BTreeSet::new(),
            ran_without_records: false,
            atomic_rollback: None,
            checked_generation: None,
            remedied_generation: None,
            generation: 0,
            record_generation: 0,
            masks: None,
            secret,
        })
    }

    /// Reads a release's ledger, if it has one. Fails as unusable if the ledger is damaged.
    pub async fn find(store: &StateStore, key: &ReleaseKey) -> Result<Option<Self>> {
        let (secret, ledger) = store.read::<Self>(&secret_name(key)).await?;
        Ok(ledger.map(|ledger| Self { secret, ..ledger }))
    }

    /// Returns every release that this agent has ever touched and has not removed.
    pub async fn keys(store: &StateStore) -> Result<Vec<ReleaseKey>> {
        let secrets = store.list(StateKind::Ledger).await?;
        Ok(secrets
            .iter()
            .filter_map(|secret| parse_secret_name(&secret.name))
            .collect())
    }

    /// Returns the highest generation in any ledger. No assignment with a lower counter can be the
    /// newest that this site has had.
    pub async fn highest_generation(store: &StateStore) -> Result<u64> {
        let secrets = store.list(StateKind::Ledger).await?;
        let generations = secrets
            .iter()
            .filter_map(|secret| secret.label(GENERATION_LABEL).parse().ok());
        Ok(generations.max().unwrap_or(0))
    }

    /// Returns the metadata of the ledger's Secret, which may not exist yet.
    pub(crate) fn secret(&self) -> &SecretMetadata {
        &self.secret
    }

    /// Writes the ledger. Fails with a conflict if its Secret has changed since it was read.
    pub(crate) async fn save(&mut self, store: &StateStore) -> Result<()> {
        let mut secret = self.secret.clone();
        secret.set_label(GENERATION_LABEL, self.generation);
        store.write(StateKind::Ledger, &mut secret, self).await?;
        self.secret = secret;
        Ok(())
    }

    /// Writes the ledger over whatever has become of its Secret. This is for a release at rest,
    /// whose ledger in memory is known to be right.
    pub(crate) async fn overwrite(&mut self, store: &StateStore) -> Result<()> {
        self.secret = store.metadata_for_write(&self.secret.name).await?;
        self.save(store).await
    }

    /// Whether the Secret holds what this ledger in memory does.
    pub(crate) async fn matches_secret(&self, store: &StateStore) -> Result<bool> {
        let (secret, stored) = store.read_unless_damaged::<Self>(&self.secret.name).await?;
        let Some(mut stored) = stored else {
            return Ok(false);
        };
        // A survey fills these two in, which alone is not worth a write.
        stored.record_generation = self.record_generation;
        if stored.masks.is_none() && self.masks.as_ref().is_some_and(Masks::is_empty) {
            stored.masks = self.masks.clone();
        }
        Ok(secret.has_state_labels() && json!(stored) == json!(self))
    }

    /// Deletes the ledger's Secret, after which the agent no longer has the release.
    pub(crate) async fn delete(self, store: &StateStore) -> Result<()> {
        store.delete(&self.secret).await
    }

    /// Deletes a release's ledger, even one that cannot be read.
    pub(crate) async fn delete_unread(store: &StateStore, key: &ReleaseKey) -> Result<()> {
        store.delete_named(&secret_name(key)).await
    }

    /// Notes that this generation has been applied with `remedy`, and writes the ledger.
    pub async fn save_remedy_spent(
        &mut self,
        store: &StateStore,
        release: &Release,
        remedy: &Remedy,
    ) -> Result<()> {
        self.remedied_generation = Some(release.generation);
        if remedy.skip_checks {
            self.checked_generation = Some(release.generation);
        }
        self.overwrite(store).await
    }

    /// Notes that the checks of this generation have passed, and writes the ledger.
    pub async fn save_checks_passed(
        &mut self,
        store: &StateStore,
        release: &Release,
    ) -> Result<()> {
        self.checked_generation = Some(release.generation);
        self.overwrite(store).await
    }
}

/// Questions about the release.
impl Ledger {
    /// Returns the chart and the number of the last revision that succeeded.
    pub fn installed(&self) -> Option<InstalledRevision> {
        Some(self.applied.as_ref()?.installed.clone())
    }

    /// Whether `release` is the last one that succeeded, whatever has been tried since.
    pub fn is_last_applied(&self, release: &Release) -> bool {
        self.applied
            .as_ref()
            .is_some_and(|applied| applied.inputs == InputDigests::of(release))
    }

    /// Whether the profile has checks to run after a deployment that this generation has not
    /// passed.
    pub fn has_checks_due(&self, release: &Release) -> bool {
        !release.options.checks_after.is_empty()
            && self.checked_generation != Some(release.generation)
    }

    /// Whether this generation has been applied with its remedy, which then allows nothing more.
    pub fn has_spent_remedy(&self, generation: u64) -> bool {
        self.remedied_generation == Some(generation)
    }

    /// Returns the ids of the objects that were there before the agent first applied them.
    pub fn taken_over(&self) -> &BTreeSet<String> {
        &self.taken_over
    }

    /// Whether an uninstall has begun.
    pub fn is_uninstalling(&self) -> bool {
        matches!(self.intent, Some(Intent::Uninstall(_)))
    }

    /// Whether the release has never run, and all of its objects are of the agent's own making.
    pub fn has_never_run(&self) -> bool {
        self.applied.is_none() && !self.has_inherited_objects
    }

    /// Whether the agent has neither applied the release nor begun to.
    pub(crate) fn has_no_operations(&self) -> bool {
        self.applied.is_none() && self.intent.is_none()
    }

    /// Returns the rollback that followed a failed upgrade to exactly this release, if one did.
    pub(crate) fn rollback_after(&self, release: &Release) -> Option<AtomicRollback> {
        self.atomic_rollback
            .filter(|rollback| rollback.failed_inputs == InputDigests::of(release))
    }

    /// Whether towline wrote `latest` after it wrote this ledger. The ledger is then an older copy
    /// that was put back, as from a backup.
    pub(crate) fn is_older_than(&self, latest: &Revision) -> bool {
        self.secret.exists()
            && latest.is_by_towline
            && latest.generation > self.generation.max(self.record_generation)
    }

    /// Whether `latest` is a revision that towline deployed, and not the one that the ledger names.
    pub(crate) fn is_contradicted_by(&self, latest: &Revision, release: &Release) -> bool {
        let is_at_rest = self.intent.is_none()
            && latest.is_by_towline
            && latest.status == RevisionStatus::Deployed;
        let names_another_revision = self
            .applied
            .as_ref()
            .is_some_and(|applied| !applied.is_deployed_as(latest));
        let is_being_retried = self.rollback_after(release).is_some();
        self.is_older_than(latest) || (is_at_rest && names_another_revision && !is_being_retried)
    }

    /// Tells the operator why an assignment is not followed when [`Self::is_older_than`] holds, and
    /// the assignment is older than the last revision too.
    pub(crate) fn restored_copy_message(&self) -> String {
        format!(
            "an older copy of the agent's state was put back, so the release stays as it is until \
             the hub or a bundle brings the current assignment; to follow this one instead, \
             delete the Secret {}",
            self.secret.name
        )
    }
}

/// Changes in memory.
impl Ledger {
    /// Leaves it to Helm's records to say what runs. The inventory stays, so that nothing escapes
    /// pruning.
    pub(crate) fn forget_operations(&mut self) {
        self.applied = None;
        self.intent = None;
        self.atomic_rollback = None;
        self.has_inherited_objects = true;
    }

    /// Adds objects to the inventory. A new entry replaces an earlier one for the same object,
    /// except for what is known of how a Job ended.
    pub(crate) fn add_to_inventory(&mut self, objects: &[ChartObject]) {
        let added: BTreeSet<_> = objects.iter().map(ChartObject::reference).collect();
        let mut job_verdicts: BTreeMap<_, _> = self
            .inventory
            .extract_if(.., |entry| added.contains(&entry.object))
            .filter_map(|replaced| Some((replaced.object, replaced.last_verdict?)))
            .collect();
        for object in objects {
            self.inventory.push(InventoryEntry {
                last_verdict: job_verdicts.remove(object.reference()),
                ..object.entry.clone()
            });
        }
    }

    /// Notes that the expiring Jobs among `objects` are about to run, so that their absence does
    /// not pass for success.
    pub(crate) fn expect_jobs(&mut self, objects: &[ChartObject]) {
        for object in objects {
            if object.entry.is_expiring_job {
                self.set_job_verdict(
                    object.reference(),
                    HealthVerdict::new(Health::Progressing, ""),
                );
            }
        }
    }

    /// Notes the state of an expiring Job, if the inventory has it.
    pub(crate) fn set_job_verdict(&mut self, job: &ObjectRef, verdict: HealthVerdict) {
        if let Some(entry) = self.inventory.iter_mut().find(|entry| entry.object == *job) {
            entry.last_verdict = Some(verdict);
        }
    }

    /// Ends the operation in `intent`, which has left exactly `objects` in the cluster.
    pub(crate) fn finish_operation(&mut self, objects: &[ChartObject]) {
        let remaining: BTreeSet<_> = objects.iter().map(ChartObject::reference).collect();
        self.intent = None;
        self.inventory
            .retain(|entry| remaining.contains(&entry.object));
        if !self.taken_over.is_empty() {
            let remaining_ids: BTreeSet<_> = remaining.iter().map(|object| object.id()).collect();
            self.taken_over.retain(|id| remaining_ids.contains(id));
        }
        self.add_to_inventory(objects);
    }
}

fn secret_name(key: &ReleaseKey) -> String {
    format!("{SECRET_NAME_PREFIX}{}.{}", key.namespace, key.name)
}

fn parse_secret_name(secret_name: &str) -> Option<ReleaseKey> {
    let (namespace, name) = secret_name
        .strip_prefix(SECRET_NAME_PREFIX)?
        .split_once('.')?;
    ReleaseKey::parse(namespace, name).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_field_keeps_its_name() {
        let inputs = json!({"chart": Digest::of(b"chart"), "values": Digest::of(b"values")});
        let stored = json!({
            "profile": "shop",
            "applied": {
                "inputs": inputs,
                "installed": {"chart": "till", "version": "1.0.0", "revision": 1},
                "adopted": true,
                "copied": true,
            },
            "intent": {"operation": "uninstall", "preDeleteDone": true, "hooksApply": true},
            "inventory": [{
                "apiVersion": "batch/v1", "kind": "Job", "namespace": "shop", "name": "a",
                "keep": true, "expires": true, "aggregates": true, "wave": 2,
            }],
            "hookObjects": [{
                "apiVersion": "v1", "kind": "Pod", "namespace": "shop", "name": "b",
                "transient": true,
            }],
            "inherited": true,
            "takenOver": ["Pod shop/c"],
            "wasRunning": true,
            "undone": {"inputs": inputs, "target": 1, "rollback": 3},
            "checked": 4,
            "remedied": 4,
            "generation": 5,
            "recordGeneration": 6,
            "masks": {"words": ["new"], "earlierWords": ["old"], "hasSiteData": true},
        });
        let ledger = Ledger::deserialize(&stored).unwrap();
        assert_eq!(json!(ledger), stored);
    }
}
