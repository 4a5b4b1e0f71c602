//! Decides which images a bundle holds, and where each comes from.
//!
//! An image that the hub offers the cluster comes from there, as it would over a link. With
//! `--images`, the command line pulls the others from their registries itself.

use std::collections::{BTreeMap, BTreeSet};

use towline_link::bundle::{BundledImages, ImageGaps, pinned};
use towline_link::wire::v1::Workload;
use towline_model::{Assignment, Platform, ReleaseImages, ReleaseKey, SiteArtifacts};

use super::from_hub::{HubImages, HubPuller};
use super::{BundleMaker, BundlingError};
use crate::images::{self, Certainty, FoundImages, ResolvedImages};
use crate::stored::TransferError;
use crate::workloads::{self, WorkloadError};

/// The images of one bundle.
pub struct ChosenImages {
    pub from_hub: HubImages,
    pub from_registries: ResolvedImages,
    /// Says which release needs which of them.
    pub for_store: BundledImages,
    pub gaps: ImageGaps,
}

/// One cluster, as far as its images go.
pub struct Destination<'a> {
    pub cluster: &'a towline_model::ClusterName,
    pub workload: &'a Workload,
    pub assignment: &'a Assignment,
    /// What the bundle may leave out.
    pub at_site: &'a SiteArtifacts,
}

impl BundleMaker<'_> {
    pub(super) async fn choose_images(
        &mut self,
        site: &Destination<'_>,
    ) -> Result<ChosenImages, BundlingError> {
        let options = self.options;
        let mut platforms = options.images.platforms.clone();
        if let Some(store) = site.at_site.store.as_ref().filter(|_| platforms.is_empty()) {
            platforms.clone_from(&store.platforms);
        }
        let from_hub = self.pull_from_hub(site, &platforms).await?;

        let mut by_release = BTreeMap::new();
        let mut findings = FoundImages::default();
        if options.images.search_releases {
            let client = &mut *self.client;
            findings = workloads::annotated_images(site.workload)?;
            by_release =
                workloads::find_by_release(client, site.workload, &options.workload, self.progress)
                    .await?;
            by_release
                .values()
                .for_each(|found| findings.merge(found.clone()));
        }
        let agent_image = options.agent.iter().map(|agent| &agent.image);
        for name in options.images.added.iter().chain(agent_image) {
            findings.declare(name.clone());
        }

        let mut excluded = Vec::new();
        for name in &options.images.excluded {
            let removed = findings.images.remove(name);
            // The bundle lists the excluded names without encryption. An operator may have excluded
            // a guess because it is really a password, so a name is listed only if it cannot be one.
            if removed.is_some_and(|found| found.is_unmistakable) {
                excluded.push(name.clone());
            }
        }
        findings.images.retain(|name, _| {
            !from_hub.dismissed.contains(name)
                && from_hub.images.iter().all(|one| one.name != *name)
        });

        let gathered = images::gather(&mut self.resolver, &findings, &platforms).await?;
        for warning in gathered.warnings.iter().chain(&gathered.doubts) {
            self.progress.warn(warning);
        }
        let mut for_store =
            list_for_store(site.assignment, &from_hub, &gathered.images, &by_release);
        for_store.is_exhaustive = options.images.search_releases;
        if let Some(store) = &site.at_site.store {
            for_store.based_on = Some(store.digest());
            if !for_store.is_exhaustive {
                for_store.uncovered.clone_from(&from_hub.uncovered);
            }
        }
        Ok(ChosenImages {
            from_hub,
            from_registries: gathered.images,
            for_store,
            gaps: ImageGaps {
                excluded,
                doubts: gathered.doubts,
            },
        })
    }

    /// Without `--images`, the hub is asked only for a site that has a store, or may have one.
    async fn pull_from_hub(
        &mut self,
        site: &Destination<'_>,
        platforms: &[Platform],
    ) -> Result<HubImages, BundlingError> {
        let options = self.options;
        let searches_itself = options.images.search_releases;
        let has_never_reported = site.workload.kubernetes_version.is_empty();
        let mut pulled = HubImages::default();
        if !searches_itself && site.at_site.store.is_none() && !has_never_reported {
            return Ok(pulled);
        }

        let mut puller = HubPuller {
            client: self.client,
            cache: &mut self.cache,
            cluster: site.cluster,
            platforms,
            excluded: &options.images.excluded,
            at_site: site.at_site,
            progress: self.progress,
        };
        for release in &site.assignment.releases {
            match puller.pull(release, &mut pulled).await {
                Err(TransferError::HubTooOld) => break,
                Err(source) => {
                    let release = release.key.to_string();
                    return Err(BundlingError::HubImages { release, source });
                }
                Ok(Some(cause)) if !searches_itself => {
                    return Err(
                        WorkloadError::of_release(release, &cause, &options.workload).into(),
                    );
                }
                Ok(_) => {}
            }
        }
        if !searches_itself && site.at_site.store.is_some() {
            for image in BTreeSet::from_iter(pulled.uncovered.values().flatten()) {
                let warning = format!("no Registry offers {image}, so only --images adds it");
                self.progress.warn(&warning);
            }
        }
        Ok(pulled)
    }
}

/// Gives each release the images that were found in it, wherever they came from.
fn list_for_store(
    assignment: &Assignment,
    from_hub: &HubImages,
    from_registries: &ResolvedImages,
    by_release: &BTreeMap<ReleaseKey, FoundImages>,
) -> BundledImages {
    let mut listed = BundledImages {
        deltas: from_hub.deltas.clone(),
        ..BundledImages::default()
    };
    let mut claimed = BTreeSet::new();
    for release in &assignment.releases {
        let offered = from_hub
            .releases
            .iter()
            .find(|list| list.key == release.key);
        let mut images = offered.map(|list| list.images.clone()).unwrap_or_default();
        let found = by_release.get(&release.key).into_iter();
        for (name, found) in found.flat_map(|found| &found.images) {
            let mut carried = from_registries.images.iter().chain(&from_hub.images);
            if let Some(image) = carried.find(|image| image.name == *name)
                && images.iter().all(|one| one.name != *name)
            {
                images.push(pinned(image, found.certainty == Certainty::Declared));
                claimed.insert(name);
            }
        }
        if !images.is_empty() {
            listed.releases.push(ReleaseImages {
                key: release.key.clone(),
                generation: release.generation,
                images,
            });
        }
    }
    let unclaimed = from_registries
        .images
        .iter()
        .filter(|one| !claimed.contains(&one.name));
    listed.extras = unclaimed.map(|image| pinned(image, false)).collect();
    listed
}
