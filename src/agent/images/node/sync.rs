//! Makes the node follow the catalog, and tells the leader how far it has come.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use tokio::time::{sleep, timeout};
use towline_artifacts::registry::Reference;
use towline_link::net::Retry;
use towline_model::Digest;
use towline_model::text::one_line;
use towline_render::heap;

use super::NodeStore;
use super::preload::Preloader;
use super::sweep::{Sweeper, make_room};
use crate::channels::{replace_if_changed, send_if_changed};
use crate::images::catalog::{CatalogEntry, ImageCatalog};
use crate::images::peers::{CopyError, Peers};
use crate::images::record::NodeRecord;
use crate::release::{Result, StateKind};
use crate::retry::{WarningLog, retry_forever};

/// How often the node is checked although nothing has changed. k3s rewrites containerd's folder of
/// hosts when it starts, and a watch can fall silent.
const CHECK_INTERVAL: Duration = Duration::from_secs(60);
const PULSE_INTERVAL: Duration = Duration::from_secs(5);
const MAX_PROBLEM_BYTES: usize = 500;

/// What one round has found.
#[derive(Default)]
struct RoundOutcome {
    problems: BTreeMap<String, String>,
    /// The blobs of current images that no node has.
    lost: BTreeSet<Digest>,
}

impl NodeStore {
    /// Takes each new catalog from the Secret. If that is gone, the node goes on with what it has.
    pub(super) async fn follow_catalog(&self) {
        let mut changes = self.store.changes(StateKind::ImageCatalog);
        loop {
            if let Some(catalog) = retry_forever(|| ImageCatalog::read(&self.store)).await {
                send_if_changed(&self.catalog, Arc::new(catalog));
            }
            _ = timeout(CHECK_INTERVAL, changes.next()).await;
        }
    }

    /// Writes the record whenever it changes, and again if the leader has deleted it.
    pub(super) async fn publish_record(&self) {
        let mut records = self.record.subscribe();
        loop {
            retry_forever(|| self.write_record()).await;
            _ = timeout(CHECK_INTERVAL, records.changed()).await;
        }
    }

    async fn write_record(&self) -> Result<()> {
        let record = self.record.borrow().clone();
        let name = NodeRecord::secret_name(&record.instance);
        let (mut secret, stored) = self.store.read_unless_damaged::<NodeRecord>(&name).await?;
        if stored.as_ref() == Some(&record) {
            return Ok(());
        }
        let kind = StateKind::ImageNode;
        self.store.write(kind, &mut secret, &record).await
    }

    /// Works through each version of the catalog. `mirror` is where containerd finds this agent.
    pub(super) async fn keep_in_step(&self, mirror: SocketAddr) {
        let mut catalogs = self.catalog.subscribe();
        let mut preloader = Preloader::default();
        let mut sweeper = Sweeper::default();
        let mut backoff = Retry::new(Duration::from_secs(1), Duration::from_secs(30));
        let mut warnings = WarningLog::default();
        let mut copied = ImageCatalog::read_copy(&self.folder).map(Arc::new);
        loop {
            let catalog = catalogs.borrow_and_update().clone();
            if copied.as_ref() != Some(&catalog) && catalog.version > 0 {
                match catalog.write_copy(&self.folder) {
                    Ok(()) => copied = Some(catalog.clone()),
                    Err(error) => warnings.warn(format!("cannot copy the list of images: {error}")),
                }
                heap::trim_soon();
            }
            // Without a catalog nothing is known to be unused.
            if catalog.version > 0
                && let Err(error) = sweeper.sweep(&self.folder, &catalog).await
            {
                warnings.warn(format!("cannot delete unused images: {error}"));
            }

            let round = Box::pin(self.run_round(&catalog, mirror, &mut preloader));
            let outcome = tokio::select! {
                outcome = round => outcome,
                never = self.pulse() => match never {},
            };
            outcome.problems.values().for_each(|one| warnings.warn(one));
            let mut pause = CHECK_INTERVAL;
            if outcome.problems.is_empty() {
                backoff.reset();
            } else {
                pause = backoff.next_delay();
            }
            let has_problems = !outcome.problems.is_empty();
            self.report(catalog.version, outcome);

            tokio::select! {
                _ = catalogs.changed() => {}
                () = self.blob_lost.notified() => {}
                () = sleep(pause) => {}
                // The problems of a node that has gone silent hold up no upgrade.
                never = self.pulse(), if has_problems => match never {},
            }
        }
    }

    async fn pulse(&self) -> std::convert::Infallible {
        loop {
            sleep(PULSE_INTERVAL).await;
            self.record.send_modify(|record| record.pulse += 1);
        }
    }

    fn report(&self, version: u64, outcome: RoundOutcome) {
        self.record.send_if_modified(|record| {
            let mut next = record.clone();
            if next.version != version {
                // A runtime that still lacks a layer asks for it again.
                next.wanted.clear();
            }
            next.version = version;
            next.problems = outcome.problems;
            next.wanted.extend(outcome.lost);
            next.wanted.retain(|digest| !self.folder.has(*digest));
            replace_if_changed(record, next)
        });
    }

    async fn run_round(
        &self,
        catalog: &ImageCatalog,
        mirror: SocketAddr,
        preloader: &mut Preloader,
    ) -> RoundOutcome {
        let mut outcome = RoundOutcome::default();
        let hosts_problem = self.enter_as_mirror(catalog, mirror).err();
        let peers = Peers::new(&self.folder, catalog, &self.address());
        preloader.begin_round(catalog);

        for entry in catalog.entries.iter().filter(|one| catalog.is_current(one)) {
            if entry.is_empty() {
                continue;
            }
            let copied = self.copy_entry(&peers, catalog, entry).await;
            if let Err(CopyError::Nowhere(digest)) = copied {
                outcome.lost.insert(digest);
            }
            let problem = match (copied, &hosts_problem) {
                (_, Some(problem)) => Some(problem.clone()),
                (Ok(()), None) => preloader.preload(self, catalog, entry).await.err(),
                // The scheduler avoids a full node, so it matters only if the release runs there.
                (Err(CopyError::Blob(error)), None) if error.is_lack_of_room() => {
                    let is_needed = preloader.is_needed_here(self, catalog, entry).await;
                    is_needed.then(|| error.to_string())
                }
                (Err(error), None) => Some(error.to_string()),
            };
            if let Some(problem) = problem {
                let key = NodeRecord::problem_key(&entry.list.key, entry.list.generation);
                outcome
                    .problems
                    .insert(key, one_line(&problem, MAX_PROBLEM_BYTES));
            }
        }

        // Nothing waits for the others. One that fails now is tried in the next round.
        for image in catalog.served_images() {
            _ = peers.copy_image(image).await;
        }
        outcome
    }

    async fn copy_entry(
        &self,
        peers: &Peers<'_>,
        catalog: &ImageCatalog,
        entry: &CatalogEntry,
    ) -> std::result::Result<(), CopyError> {
        for image in &entry.list.images {
            match peers.copy_image(image).await {
                Err(CopyError::Blob(error)) if error.is_lack_of_room() => {
                    make_room(&self.folder, catalog).await?;
                    peers.copy_image(image).await?;
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    fn enter_as_mirror(
        &self,
        catalog: &ImageCatalog,
        mirror: SocketAddr,
    ) -> std::result::Result<(), String> {
        let Some(folder) = &self.settings.runtime.hosts_folder else {
            return Ok(());
        };
        if catalog.version == 0 {
            return Ok(());
        }
        let names = catalog.served_images().map(|image| &image.name);
        let registries = names.filter_map(|name| Some(Reference::parse(name)?.registry));
        super::hosts::update(folder, &registries.collect(), mirror)
            .map_err(|error| format!("cannot write to {}: {error}", folder.display()))
    }
}
