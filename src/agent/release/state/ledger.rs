//! towline's own note on a release: what it applied, what it has begun, and every object that it may have made.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towline_model::health::HealthVerdict;
use towline_model::{Digest, Health, InstalledRevision, ProfileName, Release, ReleaseKey};

use super::decide::{Revision, Status};
use super::object::Object;
use super::{Masks, ObjectRef, Result, StateKind, StateStore, Stored};

const PREFIX: &str = "towline.release.";
/// Repeats [`Ledger::generation`], so that a list of metadata shows it.
const GENERATION_LABEL: &str = "towline.dev/generation";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Ledger {
    pub profile: ProfileName,
    /// The last revision that succeeded.
    pub applied: Option<Applied>,
    /// An operation that was begun and has not succeeded.
    pub intent: Option<Intent>,
    /// Grows before objects are applied, and shrinks only after they are pruned.
    pub inventory: Vec<Entry>,
    /// What the hooks of unfinished attempts may have left that should not stay.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) hook_objects: Vec<HookObject>,
    /// Some of its objects existed before the agent first applied them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) inherited: bool,
    /// The ids of those, for a first install or for plain manifests.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) taken_over: BTreeSet<String>,
    /// It ran with no record when the operation that is under way began.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(super) was_running: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) undone: Option<Undone>,
    /// The generation whose checks have passed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    checked: Option<u64>,
    /// The generation of the newest order that was acted on.
    #[serde(default)]
    pub(super) generation: u64,
    /// The highest generation that has been seen on a Helm record. It can be one of another hub's.
    #[serde(default)]
    pub(super) record_generation: u64,
    /// What its objects hold that came from Secrets. `None` until that has been worked out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub masks: Option<Masks>,
    #[serde(skip)]
    stored: Stored,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub inputs: Inputs,
    pub installed: InstalledRevision,
    /// A person's `helm` made the revision.
    #[serde(default)]
    pub adopted: bool,
    /// The agent has a copy of the record, which `helm uninstall` does not reach.
    #[serde(default)]
    pub copied: bool,
}

impl Applied {
    pub(super) fn is(&self, latest: Option<Revision>) -> bool {
        latest.is_some_and(|latest| {
            latest.number == self.installed.revision
                && latest.status == Status::Deployed
                && latest.ours != self.adopted
        })
    }
}

/// A failed upgrade that is being rolled back, or has been.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Undone {
    pub inputs: Inputs,
    /// The revision that ran before it, and the rollback's own.
    pub target: u32,
    pub rollback: u32,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct HookObject {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// Its policy deletes it once it has succeeded. If not, it goes only with a release that never did.
    pub transient: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    /// Together with the patches, if there are any.
    pub chart: Digest,
    /// Only a short cut: if it differs, the values in Helm's record are compared before anything is done.
    pub values: Digest,
}

impl Inputs {
    pub fn of(release: &Release) -> Self {
        let patching = serde_json::json!([
            release.chart.digest,
            release.patches,
            release.options.skip_hook_patches
        ]);
        let chart = if release.patches.expose().is_empty() {
            release.chart.digest
        } else {
            Digest::of(patching.to_string().as_bytes())
        };
        Self {
            chart,
            values: Digest::of(release.values.expose().as_bytes()),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", tag = "operation")]
pub enum Intent {
    Deploy {
        revision: u32,
        chart: Digest,
    },
    /// Once objects have started to go, a pre-delete hook may lack what it needs, and is not run again.
    #[serde(rename_all = "camelCase")]
    Uninstall {
        pre_delete_done: bool,
        hooks_apply: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    #[serde(flatten)]
    pub object: ObjectRef,
    /// The chart marks it `helm.sh/resource-policy: keep`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep: bool,
    /// It is a Job that the cluster deletes by itself once it has ended.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expires: bool,
    /// How a Job that expires has ended, or that it has not been seen to. `None` if the agent did not start it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_verdict: Option<HealthVerdict>,
    /// It is a ClusterRole whose rules a controller gathers from others.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub aggregates: bool,
    /// Argo CD's sync wave.
    #[serde(default)]
    pub wave: i64,
}

impl Ledger {
    /// An empty one if the release has none, or a damaged one. Helm's records then say what the release has.
    pub async fn load(store: &StateStore, key: &ReleaseKey, profile: &ProfileName) -> Result<Self> {
        let (stored, ledger) = store.read_undamaged::<Self>(&name(key)).await?;
        if let Some(ledger) = ledger {
            return Ok(Self { stored, ..ledger });
        }
        if stored.exists() {
            tracing::warn!(
                "the Secret {} is damaged, and is being rebuilt",
                stored.name
            );
        }
        Ok(Self {
            profile: profile.clone(),
            applied: None,
            intent: None,
            inventory: Vec::new(),
            hook_objects: Vec::new(),
            inherited: stored.exists(),
            taken_over: BTreeSet::new(),
            was_running: false,
            undone: None,
            checked: None,
            generation: 0,
            record_generation: 0,
            masks: None,
            stored,
        })
    }

    pub async fn find(store: &StateStore, key: &ReleaseKey) -> Result<Option<Self>> {
        let (stored, ledger) = store.read::<Self>(&name(key)).await?;
        Ok(ledger.map(|ledger| Self { stored, ..ledger }))
    }

    /// Every release that this agent has ever touched and not removed.
    pub async fn keys(store: &StateStore) -> Result<Vec<ReleaseKey>> {
        let key = |stored: &Stored| {
            let (namespace, name) = stored.name.strip_prefix(PREFIX)?.split_once('.')?;
            ReleaseKey::parse(namespace, name).ok()
        };
        Ok(store
            .list(StateKind::Ledger)
            .await?
            .iter()
            .filter_map(key)
            .collect())
    }

    /// No assignment with a lower counter can be the newest that this site has had.
    pub async fn highest_generation(store: &StateStore) -> Result<u64> {
        let all = store.list(StateKind::Ledger).await?;
        Ok(all
            .iter()
            .filter_map(|stored| stored.label(GENERATION_LABEL).parse().ok())
            .max()
            .unwrap_or(0))
    }

    pub(super) fn stored(&self) -> &Stored {
        &self.stored
    }

    /// Whether towline wrote `latest` after it wrote this ledger, which is then an older copy that was put back.
    pub(super) fn is_older_than(&self, latest: &Revision) -> bool {
        self.stored.exists()
            && latest.ours
            && latest.generation > self.generation.max(self.record_generation)
    }

    /// Whether `latest` is a revision that towline deployed, and not the one that this ledger vouches for.
    pub(super) fn is_contradicted_by(&self, latest: &Revision, release: &Release) -> bool {
        let is_being_retried = self
            .undone
            .is_some_and(|undone| undone.inputs == Inputs::of(release));
        let names_another = self
            .applied
            .as_ref()
            .is_some_and(|applied| !applied.is(Some(*latest)));
        let is_settled = self.intent.is_none() && latest.ours && latest.status == Status::Deployed;
        self.is_older_than(latest) || (is_settled && names_another && !is_being_retried)
    }

    /// Leaves it to Helm's records to say what runs. The inventory stays, so that nothing escapes pruning.
    pub(super) fn forget_operations(&mut self) {
        self.applied = None;
        self.intent = None;
        self.undone = None;
        self.inherited = true;
    }

    pub fn installed(&self) -> Option<InstalledRevision> {
        self.applied
            .as_ref()
            .map(|applied| applied.installed.clone())
    }

    /// Whether that is the last one that succeeded, whatever has been tried since.
    pub fn last_applied(&self, release: &Release) -> bool {
        self.applied
            .as_ref()
            .is_some_and(|applied| applied.inputs == Inputs::of(release))
    }

    pub(super) fn has_applied(&self, release: &Release) -> bool {
        self.intent.is_none() && self.last_applied(release)
    }

    pub fn has_checks_due(&self, release: &Release) -> bool {
        !release.options.checks_after.is_empty() && self.checked != Some(release.generation)
    }

    pub async fn note_checked(&mut self, store: &StateStore, release: &Release) -> Result<()> {
        self.checked = Some(release.generation);
        self.save_latest(store).await
    }

    /// The ids of the objects that were there before the agent first applied them.
    pub fn taken_over(&self) -> &BTreeSet<String> {
        &self.taken_over
    }

    pub fn is_uninstalling(&self) -> bool {
        matches!(self.intent, Some(Intent::Uninstall { .. }))
    }

    /// Whether it has never run, and all that it has is of its own making.
    pub fn is_untried(&self) -> bool {
        self.applied.is_none() && !self.inherited
    }

    /// A later entry for an object replaces an earlier one, except for what is known of how a Job ended.
    pub(super) fn extend(&mut self, objects: &[Object]) {
        let added: BTreeSet<_> = objects.iter().map(Object::name).collect();
        let replaced = self
            .inventory
            .extract_if(.., |entry| added.contains(&entry.object));
        let mut verdicts: BTreeMap<_, _> = replaced
            .filter_map(|entry| Some((entry.object, entry.last_verdict?)))
            .collect();
        for object in objects {
            self.inventory.push(Entry {
                last_verdict: verdicts.remove(object.name()),
                ..object.entry.clone()
            });
        }
    }

    /// Notes that the expiring Jobs among `objects` are about to run, so that their absence proves nothing.
    pub(super) fn expect_jobs(&mut self, objects: &[Object]) {
        for object in objects.iter().filter(|object| object.entry.expires) {
            if let Some(entry) = self
                .inventory
                .iter_mut()
                .find(|entry| entry.object == *object.name())
            {
                entry.last_verdict = Some(HealthVerdict::new(Health::Progressing, ""));
            }
        }
    }

    /// After an operation that left exactly these.
    pub(super) fn finish(&mut self, objects: &[Object]) {
        let left: BTreeSet<_> = objects.iter().map(Object::name).collect();
        self.intent = None;
        self.inventory.retain(|entry| left.contains(&entry.object));
        if !self.taken_over.is_empty() {
            self.taken_over = &self.taken_over & &left.iter().map(|object| object.id()).collect();
        }
        self.extend(objects);
    }

    pub(super) async fn save(&mut self, store: &StateStore) -> Result<()> {
        let mut stored = self.stored.clone();
        stored.set_label(GENERATION_LABEL, self.generation);
        store.write(StateKind::Ledger, &mut stored, self).await?;
        self.stored = stored;
        Ok(())
    }

    /// For the ledger of a release at rest, whose copy in memory is right whatever has become of the Secret.
    pub(super) async fn save_latest(&mut self, store: &StateStore) -> Result<()> {
        self.stored = store.locate(&self.stored.name).await?;
        self.save(store).await
    }

    /// Whether the Secret holds what this copy in memory does.
    pub(super) async fn is_stored(&self, store: &StateStore) -> Result<bool> {
        let (stored, found) = store.read_undamaged::<Self>(&self.stored.name).await?;
        // A survey fills these two in, which alone is not worth a write.
        let masks = self.masks.clone().filter(Masks::is_empty);
        let found = found.map(|found| Self {
            record_generation: self.record_generation,
            masks: found.masks.or(masks),
            ..found
        });
        Ok(stored.is_labelled() && serde_json::json!(found) == serde_json::json!(self))
    }

    pub(super) async fn delete(self, store: &StateStore) -> Result<()> {
        store.delete(&self.stored).await
    }
}

fn name(key: &ReleaseKey) -> String {
    format!("{PREFIX}{}.{}", key.namespace, key.name)
}
