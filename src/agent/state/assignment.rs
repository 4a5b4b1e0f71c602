//! All that the agent acts on, as it is stored in the cluster. One write to the head switches from the old to the new.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use towline_model::{Assignment, Digest, Image, Release, ReleaseKey, Stamp};

use super::blobs::{Blob, Blobs};
use crate::release::{Result, StateKind, StateStore, Stored, calls_for_upgrade};

pub const HEAD: &str = "towline.assignment";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Hold {
    pub key: ReleaseKey,
    /// It is held at its previous version, and not just left alone.
    pub rolled_back: bool,
}

/// The images that the last bundle to bring any left at the site.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// That bundle's.
    pub manifest: Blob,
    pub in_registry: bool,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Head {
    pub stamp: Stamp,
    #[serde(flatten)]
    pub assignment: Blob,
    /// An assignment that holds [`Stock::previous`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous: Option<Blob>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<Delivery>,
}

impl Head {
    /// A damaged one counts as none.
    pub async fn read(store: &StateStore) -> Result<(Stored, Option<Self>)> {
        store.read_undamaged(HEAD).await
    }

    pub async fn write(&self, store: &StateStore, mut stored: Stored) -> Result<()> {
        store.write(StateKind::Assignment, &mut stored, self).await
    }

    pub fn blobs(&self) -> impl Iterator<Item = Digest> {
        [
            Some(self.assignment),
            self.previous,
            self.delivery.map(|delivery| delivery.manifest),
        ]
        .into_iter()
        .flatten()
        .map(|blob| blob.digest)
    }
}

/// What bundles have brought, as far as the site knows, and whether that went to a registry.
pub async fn delivered_images(store: &StateStore) -> Result<(Vec<Image>, bool)> {
    let Some(delivery) = Head::read(store).await?.1.and_then(|head| head.delivery) else {
        return Ok(Default::default());
    };
    let bytes = Blobs::new(store.clone())
        .read_whole(delivery.manifest)
        .await?
        .unwrap_or_default();
    let cargo =
        serde_json::from_slice::<towline_link::bundle::BundleContents>(&bytes).unwrap_or_default();
    Ok((cargo.images, delivery.in_registry))
}

#[derive(Clone, Default)]
pub struct StoredAssignment {
    pub assignment: Arc<Assignment>,
    /// For each release, the last entry that ran and differs from its present one.
    pub previous: Arc<Assignment>,
    pub holds: Vec<Hold>,
}

impl StoredAssignment {
    pub fn hold(&self, key: &ReleaseKey) -> Option<&Hold> {
        self.holds.iter().find(|hold| hold.key == *key)
    }

    /// Those whose charts are kept.
    pub fn releases(&self) -> impl Iterator<Item = &Release> {
        self.assignment
            .releases
            .iter()
            .chain(&self.previous.releases)
    }

    /// The entries that `next` would upgrade or remove.
    pub fn outgoing<'a>(&'a self, next: &'a Assignment) -> impl Iterator<Item = &'a Release> {
        self.assignment.releases.iter().filter(|old| {
            next.release(&old.key)
                .is_none_or(|new| new != *old && calls_for_upgrade(old, new))
        })
    }

    /// What is previous once `next` is stored. `running` are the outgoing entries that were applied.
    pub fn previous_after(&self, next: &Assignment, running: &[&Release]) -> Assignment {
        let is_pinned = |key| self.hold(key).is_some_and(|hold| hold.rolled_back);
        let is_listed = |key| {
            next.release(key).is_some() || next.removals.iter().any(|removal| removal.key == *key)
        };
        let (pinned, free): (Vec<_>, Vec<_>) = self
            .previous
            .releases
            .iter()
            .partition(|old| is_pinned(&old.key));
        let candidates = running
            .iter()
            .copied()
            .chain(free)
            .filter(|old| is_listed(&old.key));
        let mut seen = BTreeSet::new();
        let releases = pinned
            .into_iter()
            .chain(candidates)
            .filter(|old| seen.insert(&old.key));
        Assignment {
            releases: releases.cloned().collect(),
            ..Assignment::default()
        }
    }
}

#[test]
fn the_previous_version_is_the_last_one_that_ran() {
    use towline_model::{ChartRef, Values};
    let key = ReleaseKey::parse("ns", "web").unwrap();
    let at = |version: &str| {
        let chart = ChartRef {
            name: "web".into(),
            version: version.into(),
            digest: Digest::of(version.as_bytes()),
            size: 1,
        };
        let release = Release::new(key.clone(), "p".parse().unwrap(), chart, Values::default());
        Assignment {
            releases: Vec::from_iter((!version.is_empty()).then_some(release)),
            ..Assignment::default()
        }
    };
    for (case, next, ran, rolled_back, previous) in [
        ("an upgrade", "3", true, false, "2"),
        ("another release changed", "2", true, false, "1"),
        ("2 never succeeded", "3", false, false, "1"),
        ("it is held at 1", "3", true, true, "1"),
        ("it is gone", "", true, false, ""),
        ("it is gone, and held", "", true, true, "1"),
    ] {
        let stock = StoredAssignment {
            assignment: at("2").into(),
            previous: at("1").into(),
            holds: vec![Hold {
                key: key.clone(),
                rolled_back,
            }],
        };
        let next = at(next);
        assert_eq!(
            stock.previous_after(
                &next,
                &Vec::from_iter(stock.outgoing(&next).filter(|_| ran))
            ),
            at(previous),
            "{case}"
        );
    }
}
