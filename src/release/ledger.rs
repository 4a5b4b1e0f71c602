//! towline's own note on a release: what it applied, what it has begun, and every object that it may have made.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::object::{expires, is_marked_keep};
use super::{ObjectRef, Result, StateKind, StateStore, Stored};
use crate::model::{Digest, Installed, Namespace, ProfileName, Release, ReleaseKey};

const PREFIX: &str = "towline.release.";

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
    #[serde(skip)]
    stored: Stored,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Applied {
    pub inputs: Inputs,
    pub installed: Installed,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Inputs {
    pub chart: Digest,
    /// Only a short cut: if it differs, the values in Helm's record are compared before anything is done.
    pub values: Digest,
}

impl Inputs {
    pub fn of(release: &Release) -> Self {
        Self { chart: release.chart.digest, values: Digest::of(release.values.expose().as_bytes()) }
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
    /// The cluster deletes it by itself, so its absence is no fault.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expires: bool,
}

impl Entry {
    pub fn all(objects: &[Value], namespace: &Namespace) -> Result<Vec<Self>> {
        let entry = |object| {
            Ok(Self {
                object: ObjectRef::of(object, namespace)?,
                keep: is_marked_keep(object),
                expires: expires(object),
            })
        };
        objects.iter().map(entry).collect()
    }
}

impl Ledger {
    /// An empty one if the release has none yet.
    pub async fn load(store: &StateStore, key: &ReleaseKey, profile: &ProfileName) -> Result<Self> {
        let blank = || Self {
            profile: profile.clone(),
            applied: None,
            intent: None,
            inventory: Vec::new(),
            stored: Stored::named(name(key)),
        };
        Ok(Self::find(store, key).await?.unwrap_or_else(blank))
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
        Ok(store.list(StateKind::Ledger).await?.iter().filter_map(key).collect())
    }

    pub fn installed(&self) -> Option<Installed> {
        self.applied.as_ref().map(|applied| applied.installed.clone())
    }

    /// A later entry for an object replaces an earlier one.
    pub(super) fn extend(&mut self, entries: &[Entry]) {
        let added: std::collections::BTreeSet<_> = entries.iter().map(|entry| &entry.object).collect();
        self.inventory.retain(|entry| !added.contains(&entry.object));
        self.inventory.extend_from_slice(entries);
    }

    pub(super) async fn save(&mut self, store: &StateStore) -> Result<()> {
        let mut stored = self.stored.clone();
        store.write(StateKind::Ledger, &mut stored, self).await?;
        self.stored = stored;
        Ok(())
    }

    pub(super) async fn delete(self, store: &StateStore) -> Result<()> {
        store.delete(&self.stored).await
    }
}

fn name(key: &ReleaseKey) -> String {
    format!("{PREFIX}{}.{}", key.namespace, key.name)
}
