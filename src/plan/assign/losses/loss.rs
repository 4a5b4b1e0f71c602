//! The description of one loss, as the hub's removal guard sees it.

use towline_model::{ProfileName, ReleaseKey, WithholdReason};

/// How much of a release a cluster loses.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum LossExtent {
    /// The whole release is uninstalled.
    Release,
    /// The objects of a source of plain manifests are deleted, because the source, which is named
    /// here, has come out empty.
    EmptySource(String),
    /// Some objects of plain manifests are deleted, as when an upgrade drops them from a chart.
    Objects,
}

/// Whether a loss goes ahead, and which change answers for it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LossVerdict {
    /// This change causes it.
    New,
    /// An earlier change caused it, and the rollout or pause that put it off has now ended.
    AcceptedEarlier,
    /// This change would cause it, and may not.
    Withheld(WithholdReason),
}

/// What one cluster loses of one release.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss {
    /// The profile that had the release.
    pub profile: ProfileName,
    pub key: ReleaseKey,
    pub extent: LossExtent,
    /// The ids of the plain objects that are lost. Empty for a chart.
    pub objects: Vec<String>,
    /// Whether the loss waits for a rollout to come to the cluster, or for the end of a pause.
    pub is_deferred: bool,
    pub verdict: LossVerdict,
}

impl Loss {
    /// Whether the loss counts towards the limits on uninstalls.
    pub fn is_uninstall(&self) -> bool {
        self.extent != LossExtent::Objects
    }

    /// Whether this loss takes away everything that `other` does.
    pub fn covers(&self, other: &Self) -> bool {
        self.key == other.key && other.objects.iter().all(|id| self.objects.contains(id))
    }

    /// The items that are lost.
    pub(crate) fn items(&self) -> Vec<String> {
        if self.key.is_resources() {
            self.objects.clone()
        } else {
            vec![self.key.to_string()]
        }
    }

    /// The part of the loss that concerns `items`, with the verdict on those.
    pub(super) fn part(&self, items: Vec<String>, verdict: LossVerdict) -> Self {
        let mut part = Self {
            verdict,
            ..self.clone()
        };
        if self.key.is_resources() {
            if self.extent == LossExtent::Release && items.len() < self.objects.len() {
                part.extent = LossExtent::Objects;
            }
            part.objects = items;
        }
        part
    }
}
