//! The handles that all workers share, and the view of one release that a worker's steps share.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::watch;
use tokio::time::Instant;
use towline_model::text::counted;
use towline_model::{ClusterName, Release, ReleaseKey, ReleaseState};
use towline_render::chart::Renderer;

use super::inputs::objects_of_other_profiles;
use super::neighbours::WantedObjectsCache;
use crate::images::SiteImages;
use crate::release::{Ledger, ProgressNote, RenderSource, Result, Site, TrackedObject};
use crate::state::{ChartStore, StoredAssignment};
use crate::status::{ClockCheck, StatusTable, StatusWriter};
use crate::telemetry::Counters;

/// The handles that all workers of a term share. `leader.rs` builds it.
pub struct WorkerContext {
    pub site: Arc<Site>,
    /// The name by which the hub knows this cluster.
    pub cluster: ClusterName,
    pub charts: Arc<ChartStore>,
    /// `None` if the site has no image store.
    pub images: Option<Arc<SiteImages>>,
    pub renderer: Renderer,
    pub statuses: StatusTable,
    /// The assignment that is in effect. A worker reads it to learn about the other releases.
    pub stored: watch::Receiver<Arc<StoredAssignment>>,
    pub clock: ClockCheck,
    pub counters: Counters,
    pub wanted_objects: WantedObjectsCache,
}

impl WorkerContext {
    /// Returns the assignment that is in effect now.
    pub(super) fn stored_assignment(&self) -> Arc<StoredAssignment> {
        self.stored.borrow().clone()
    }

    /// Returns what `release` is rendered from, once its chart is stored if it has one.
    pub(super) async fn render_source<'a>(
        &'a self,
        release: &'a Release,
    ) -> Result<RenderSource<'a>> {
        self.charts.render_source(release, &self.renderer).await
    }
}

/// Works on one generation of one release. The other files of this module add its steps.
pub struct Reconciler<'a> {
    pub context: &'a WorkerContext,
    pub site: &'a Site,
    /// The key that the hub uses.
    pub key: &'a ReleaseKey,
    pub generation: u64,
    /// The release's key in the cluster. For plain manifests it differs from the hub's.
    pub local_key: ReleaseKey,
    pub status: StatusWriter<'a>,
}

impl<'a> Reconciler<'a> {
    /// Prepares to work on the release that the hub knows as `key`.
    pub fn new(context: &'a WorkerContext, key: &'a ReleaseKey, generation: u64) -> Self {
        Self {
            context,
            site: &context.site,
            key,
            generation,
            local_key: context.site.scope.to_cluster_key(key),
            status: context.statuses.writer(key, generation),
        }
    }

    /// Returns whether this is the release that the agent itself belongs to.
    pub fn is_agents_own_release(&self) -> bool {
        self.site.scope.is_own_release(&self.local_key)
    }

    /// Watches the objects in a ledger, and makes the status follow their health. Cached API
    /// discovery is used only if it is no older than `discovery_since`.
    pub async fn track_objects(
        &self,
        ledger: &Ledger,
        discovery_since: Instant,
    ) -> Result<Vec<TrackedObject>> {
        let objects = self
            .site
            .track_inventory(&ledger.inventory, discovery_since)
            .await?;
        self.status.set_masks(ledger.masks.clone());
        self.status
            .set_installed(&ledger.profile, ledger.installed(), objects.clone());
        Ok(objects)
    }

    /// Returns a callback that shows an operation's progress in the status, under `state`.
    pub fn progress_reporter(&self, state: ReleaseState) -> impl Fn(ProgressNote) + Sync {
        move |note| match note {
            ProgressNote::Step(message) => self.status.set_state_unless_failed(state, message),
            ProgressNote::Stalled(message) => self.status.set_state(state, message),
        }
    }

    /// Returns the ids of the objects that must not be deleted: those of other profiles, and those
    /// that were there before a revision that has been undone. `key` is the one that the hub uses.
    pub fn objects_to_spare(&self, key: &ReleaseKey, ledger: &Ledger) -> BTreeSet<String> {
        let stored = self.context.stored_assignment();
        let mut spared = objects_of_other_profiles(&stored.assignment, key);

        let undone = &stored.assignment.undone_items;
        let is_release_undone = undone.contains(&key.to_string());
        for id in ledger.taken_over() {
            if is_release_undone || undone.contains(id) {
                spared.insert(id.clone());
            }
        }
        spared
    }
}

/// Describes the objects that an operation left in place, or returns `None` if there are none.
pub fn describe_kept(kept: &[String]) -> Option<String> {
    if kept.is_empty() {
        return None;
    }
    let count = counted(kept.len(), "object");
    Some(format!("kept {count}: {}", kept.join(", ")))
}
