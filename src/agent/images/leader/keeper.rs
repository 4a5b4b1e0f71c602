//! Sees to it that each assigned release gets its images, long before its worker needs them.
//!
//! Whenever anything changes that the downloads depend on, they are all cancelled and begun again.
//! That costs little, since each resumes where it stood.

use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Semaphore, watch};
use tokio::time::sleep;
use towline_artifacts::stored::TransferError;
use towline_link::net::Retry;
use towline_link::wire::v1::{self, WatchImageRulesRequest};
use towline_model::{Assignment, Census, Platform, ReleaseImages};
use towline_render::heap;

use super::SiteImages;
use super::download::{Download, DownloadRules};
use super::pacer::Pacer;
use super::platforms::list_platforms;
use crate::channels::send_if_changed;
use crate::images::catalog::{CatalogEntry, ImageCatalog};
use crate::retry::{WarningLog, retry_forever};
use crate::state::{AssignmentStore, ChartStore, HubSource};
use crate::status::{ImageWait, StatusTable};

/// The hub allows 64 calls at once on a connection, and others need some too.
const MAX_TRANSFERS: usize = 16;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(60);
const LOST_NOTE: &str = "the site's store has lost part of its images; they come again over the \
                         link, or in the bundle that follows the next receipt";

/// The task that fills the store over the link.
pub struct ImageKeeper<'a> {
    pub images: &'a SiteImages,
    pub assignments: &'a AssignmentStore,
    /// It knows the connection to the hub.
    pub charts: &'a ChartStore,
    pub statuses: &'a StatusTable,
    /// The newest census, which shows when nodes come or go.
    pub census: &'a watch::Sender<Option<Census>>,
}

impl ImageKeeper<'_> {
    /// Runs until it is cancelled.
    pub async fn run(&self) {
        let platforms = watch::Sender::default();
        tokio::select! {
            () = self.images.follow_nodes() => {}
            () = self.follow_platforms(&platforms) => {}
            () = self.drop_unused() => {}
            () = self.repair() => {}
            () = self.show_omissions() => {}
            () = self.download_forever(platforms.subscribe()) => {}
        }
    }

    async fn follow_platforms(&self, platforms: &watch::Sender<Vec<Platform>>) {
        let mut censuses = self.census.subscribe();
        // A node reports its platform by the time that it is ready.
        let nodes_of = |census: &Option<Census>| {
            let census = census.as_ref()?;
            let names = census.nodes.iter().map(|node| node.name.clone());
            Some((
                census.node_count,
                census.ready_nodes,
                names.collect::<BTreeSet<_>>(),
            ))
        };
        loop {
            let nodes = nodes_of(&censuses.borrow_and_update());
            let listed = retry_forever(|| list_platforms(&self.images.site)).await;
            retry_forever(|| {
                self.images
                    .edit(|catalog| catalog.platforms.clone_from(&listed))
            })
            .await;
            send_if_changed(platforms, listed);
            _ = censuses.wait_for(|census| nodes_of(census) != nodes).await;
        }
    }

    async fn drop_unused(&self) {
        let mut assignments = self.assignments.subscribe();
        let mut catalogs = self.images.subscribe();
        let mut statuses = self.statuses.subscribe();
        loop {
            retry_forever(|| self.images.edit(|catalog| self.drop_unused_from(catalog))).await;

            // The images of a release that has left the assignment go once it is uninstalled.
            let assignment = self.assignments.current().assignment.clone();
            let is_leaving = |entry: &CatalogEntry| assignment.release(&entry.list.key).is_none();
            let has_leavers = self.images.catalog().entries.iter().any(is_leaving);
            tokio::select! {
                _ = assignments.changed() => {}
                _ = catalogs.changed() => {}
                _ = statuses.changed(), if has_leavers => {}
            }
        }
    }

    /// Takes the images out of the catalog that no release needs any more.
    pub(super) fn drop_unused_from(&self, catalog: &mut ImageCatalog) {
        let stored = self.assignments.current();
        catalog.drop_unused(&stored, |key| self.statuses.may_be_running(key));
    }

    /// Says in each release's status what the store lacks of its images.
    async fn show_omissions(&self) {
        let mut assignments = self.assignments.subscribe();
        let mut catalogs = self.images.subscribe();
        let mut nodes = self.images.nodes.subscribe();
        loop {
            let catalog = self.images.catalog();
            for release in &self.assignments.current().assignment.releases {
                let entry = catalog.entry(&release.key, release.generation);
                let note = match entry {
                    Some(entry) if self.images.has_lost_part_of(&entry.list) => {
                        LOST_NOTE.to_owned()
                    }
                    Some(entry) => entry.describe_omissions(),
                    None => String::new(),
                };
                let status = self.statuses.writer(&release.key, release.generation);
                status.set_image_note(note);
            }
            tokio::select! {
                _ = assignments.changed() => {}
                _ = catalogs.changed() => {}
                _ = nodes.changed() => {}
            }
        }
    }

    async fn repair(&self) {
        loop {
            retry_forever(|| self.images.repair()).await;
            sleep(UPKEEP_INTERVAL).await;
        }
    }

    async fn download_forever(&self, mut platforms: watch::Receiver<Vec<Platform>>) {
        let mut assignments = self.assignments.subscribe();
        let mut sources = self.charts.subscribe_to_source();
        let mut nodes = self.images.nodes.subscribe();
        _ = platforms.wait_for(|platforms| !platforms.is_empty()).await;
        loop {
            let assignment = assignments.borrow_and_update().assignment.clone();
            let source = sources.borrow_and_update().clone();
            let current_platforms = platforms.borrow_and_update().clone();
            let wanted = self.images.wanted_blobs();
            self.show_waits(&assignment, source.is_some());

            let downloading = async {
                match source {
                    Some(source) => {
                        Box::pin(self.download_over(source, &assignment, &current_platforms)).await;
                    }
                    None => pending().await,
                }
            };
            let more_wanted = async {
                let mut wanted = wanted;
                loop {
                    _ = nodes.changed().await;
                    let earlier = std::mem::replace(&mut wanted, self.images.wanted_blobs());
                    if !wanted.is_subset(&earlier) {
                        return;
                    }
                }
            };
            tokio::select! {
                () = downloading => {}
                () = more_wanted => {}
                _ = assignments.changed() => {}
                _ = sources.changed() => {}
                _ = platforms.changed() => {}
            }
        }
    }

    /// Shows, for each release that has no images yet, that they are to come from the hub.
    fn show_waits(&self, assignment: &Assignment, is_connected: bool) {
        let catalog = self.images.catalog();
        self.statuses.retain_image_waits(|key, generation| {
            let is_assigned = assignment
                .release(key)
                .is_some_and(|one| one.generation == generation);
            is_assigned && (is_connected || catalog.entry(key, generation).is_none())
        });
        for release in &assignment.releases {
            if !self.images.has_hub || catalog.entry(&release.key, release.generation).is_some() {
                continue;
            }
            let status = self.statuses.writer(&release.key, release.generation);
            match status.image_wait() {
                Some(wait) if is_connected || wait.is_failure => {}
                _ if is_connected => status.set_image_wait(Some(ImageWait::listing())),
                earlier => {
                    let progress = earlier.map(|wait| wait.progress).unwrap_or_default();
                    status.set_image_wait(Some(ImageWait::for_link(progress)));
                }
            }
        }
    }

    /// Downloads over one connection, for as long as that lasts.
    async fn download_over(
        &self,
        source: HubSource,
        assignment: &Assignment,
        platforms: &[Platform],
    ) {
        let mut backoff = Retry::new(Duration::from_secs(1), Duration::from_secs(30));
        let mut warnings = WarningLog::default();
        loop {
            let Err(error) = self
                .follow_rules(source.clone(), assignment, platforms)
                .await;
            warnings.warn(&error);
            if matches!(error, TransferError::HubTooOld) {
                self.go_without_images(assignment).await;
                return pending().await;
            }
            backoff.wait().await;
        }
    }

    /// Each assignment asks for the rules afresh, so that a Window which came with it counts.
    async fn follow_rules(
        &self,
        source: HubSource,
        assignment: &Assignment,
        platforms: &[Platform],
    ) -> Result<std::convert::Infallible, TransferError> {
        let mut client = source.client.clone();
        let mut updates = client
            .watch_image_rules(WatchImageRulesRequest {})
            .await?
            .into_inner();
        let pacer = Pacer::new(self.images.node.settings.download_rate);
        let slots = Semaphore::new(MAX_TRANSFERS);
        let mut next = updates.message().await?;
        loop {
            let ended = || TransferError::Interrupted("the hub has ended the call".to_owned());
            let message: v1::ImageRules = next.and_then(|one| one.rules).ok_or_else(ended)?;
            let rules = DownloadRules::new(message, platforms)?;
            let downloads = assignment.releases.iter().map(|release| {
                let remedy = assignment.remedy(&release.key);
                let download = Download {
                    skips_unavailable: remedy.is_some_and(|remedy| remedy.skip_checks),
                    images: self.images,
                    keeper: self,
                    source: &source,
                    rules: &rules,
                    pacer: &pacer,
                    slots: &slots,
                    release,
                    status: self.statuses.writer(&release.key, release.generation),
                };
                download.run()
            });
            let downloading = async {
                join_all(downloads).await;
                heap::trim_soon();
                pending().await
            };
            next = tokio::select! {
                next = updates.message() => next?,
                never = downloading => never,
            };
        }
    }

    /// Lets the releases go ahead under a hub that has no images to send. They keep those they have.
    async fn go_without_images(&self, assignment: &Assignment) {
        let carry_over = |catalog: &mut ImageCatalog| {
            for release in &assignment.releases {
                let earlier = catalog.entry_up_to(&release.key, release.generation);
                let list = ReleaseImages {
                    key: release.key.clone(),
                    generation: release.generation,
                    images: earlier
                        .map(|one| one.list.images.clone())
                        .unwrap_or_default(),
                };
                catalog.insert(CatalogEntry {
                    warnings: vec![TransferError::HubTooOld.to_string()],
                    ..CatalogEntry::without_hub(list)
                });
            }
        };
        retry_forever(|| self.images.edit(carry_over)).await;
        self.statuses.retain_image_waits(|_, _| false);
    }
}
