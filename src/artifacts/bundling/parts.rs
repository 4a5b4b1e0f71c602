//! Lists the parts of a bundle, and writes each from wherever its content is.

use std::collections::BTreeMap;
use std::io::Write;

use towline_link::bundle::{
    self, ASSIGNMENT_PATH, AgentInstaller, BundlePart, BundleWriter, GAPS_PATH, IMAGES_PATH,
    ImageGaps, LOCKED_KEY_PATH,
};
use towline_link::trust::DecryptionKey;
use towline_link::wire::v1::SignBundleResponse;
use towline_model::{Assignment, BlobRef, ChartRef, Digest, Image, SiteArtifacts};

use super::images::ChosenImages;
use super::{AgentPackage, BundleMaker, BundlingError};
use crate::images::{self, ResolvedImages};

/// Says where the content of each part of the bundle comes from.
#[derive(Default)]
pub struct PartSources {
    /// The small parts, by their paths in the bundle.
    in_memory: BTreeMap<String, Vec<u8>>,
    /// The charts to download from the hub, by their paths in the bundle.
    charts: BTreeMap<String, ChartRef>,
    /// The manifests, blobs and deltas to copy from the cache or from `pulled`, by their paths.
    image_parts: BTreeMap<String, BundlePart>,
    pulled: ResolvedImages,
}

impl PartSources {
    /// If there is a passphrase, makes a key pair and adds its private key, encrypted with the
    /// passphrase. Returns the public key, for which the hub has to encrypt the assignment.
    pub fn add_one_time_key(
        &mut self,
        passphrase: Option<&str>,
    ) -> Result<Option<String>, BundlingError> {
        let Some(passphrase) = passphrase else {
            return Ok(None);
        };
        let key = DecryptionKey::generate();
        let locked_key = key
            .encrypt_with_passphrase(passphrase)
            .map_err(|error| BundlingError::LockKey(error.into()))?;
        self.in_memory
            .insert(LOCKED_KEY_PATH.to_owned(), locked_key);
        Ok(Some(key.recipient()))
    }

    /// Adds the agent's chart. Its image is resolved along with the others.
    pub fn add_agent(&mut self, agent: &AgentPackage) -> AgentInstaller {
        let digest = Digest::of(&agent.chart_archive);
        self.in_memory
            .insert(bundle::chart_path(digest), agent.chart_archive.clone());
        AgentInstaller {
            chart: digest,
            image: agent.image.clone(),
        }
    }

    /// Adds the images' manifests, the blobs that the site lacks, and the files that list them. It
    /// returns the images for the list of contents, which an import must deliver. Those from the hub
    /// are among them only if `are_hub_images_required`.
    pub fn add_images(
        &mut self,
        chosen: ChosenImages,
        at_site: &SiteArtifacts,
        are_hub_images_required: bool,
    ) -> Result<Vec<Image>, BundlingError> {
        if chosen.gaps != ImageGaps::default() {
            self.in_memory
                .insert(GAPS_PATH.to_owned(), serde_json::to_vec(&chosen.gaps)?);
        }
        if chosen.for_store.all().next().is_some() || at_site.store.is_some() {
            let listed = &chosen.for_store;
            self.in_memory
                .insert(IMAGES_PATH.to_owned(), serde_json::to_vec(listed)?);
        }

        self.image_parts = chosen.from_hub.parts;
        for part in chosen.from_registries.parts_to_send(at_site) {
            self.image_parts.insert(part.path.clone(), part);
        }
        let mut listed = chosen.from_registries.images.clone();
        self.pulled = chosen.from_registries;
        if are_hub_images_required {
            listed.extend(chosen.from_hub.images);
            listed.sort_by(|left, right| left.name.cmp(&right.name));
        }

        if !listed.is_empty() {
            // The index lists only what a runtime could import from this bundle alone.
            let has_path = |path: &str| self.image_parts.contains_key(path);
            let complete: Vec<_> = listed
                .iter()
                .filter(|image| images::is_complete(image, has_path))
                .collect();
            for (path, content) in images::layout_files(&complete)? {
                self.in_memory.insert(path.to_owned(), content);
            }
        }
        Ok(listed)
    }

    /// Adds the charts that the site lacks, except one that [`Self::add_agent`] has added already.
    pub fn add_charts(&mut self, assignment: &Assignment, at_site: &SiteArtifacts) {
        for release in &assignment.releases {
            let chart = release.content.encoded_chart();
            let path = bundle::chart_path(chart.digest);
            if !at_site.charts.contains(&chart.digest) && !self.in_memory.contains_key(&path) {
                self.charts.insert(path, chart.clone());
            }
        }
    }

    /// Lists the parts in the order in which they are written.
    pub fn list_parts(&self) -> Vec<BundlePart> {
        let mut parts = Vec::new();
        for (path, content) in &self.in_memory {
            parts.push(BundlePart::of(path, content));
        }
        for (path, chart) in &self.charts {
            parts.push(BundlePart {
                path: path.clone(),
                size: chart.size,
                digest: chart.digest,
            });
        }
        parts.extend(self.image_parts.values().cloned());
        parts
    }
}

impl BundleMaker<'_> {
    /// Writes the whole archive: the signed manifest, its signature, the assignment, and the parts.
    pub(super) async fn write_parts<W: Write>(
        &mut self,
        signed: &SignBundleResponse,
        sources: &PartSources,
        output: W,
    ) -> Result<W, BundlingError> {
        let progress = self.progress;
        let mut writer = BundleWriter::start_bundle(output, &signed.manifest, &signed.signature)?;
        writer.add(ASSIGNMENT_PATH, &signed.assignment)?;

        for part in sources.list_parts() {
            if let Some(content) = sources.in_memory.get(&part.path) {
                writer.add(&part.path, content)?;
                progress.advance(part.size);
            } else if let Some(chart) = sources.charts.get(&part.path) {
                writer.add(&part.path, &self.client.pull_chart(chart).await?)?;
                progress.advance(part.size);
            } else {
                writer.begin_part(&part)?;
                self.write_blob(&part, &sources.pulled, &mut writer).await?;
                writer.end_part()?;
            }
        }
        Ok(writer.finish()?)
    }

    /// A blob from a registry goes straight into the bundle, and into the cache only for others.
    async fn write_blob(
        &mut self,
        part: &BundlePart,
        pulled: &ResolvedImages,
        writer: &mut BundleWriter<impl Write>,
    ) -> Result<(), BundlingError> {
        let blob = BlobRef {
            digest: part.digest,
            size: part.size,
        };
        if self.cache.has(blob.digest) {
            return Ok(self.cache.copy(blob, writer, self.progress)?);
        }

        let mut copy = self.options.makes_several.then(|| self.cache.writer(blob));
        let write = |piece: &[u8]| {
            self.progress.advance(piece.len() as u64);
            copy.as_mut().map_or(Ok(()), |copy| copy.write(piece))?;
            writer.write_to_part(piece)
        };
        pulled.copy(blob.digest, write).await?;
        // If the content is wrong, the bundle's writer says so.
        copy.map(super::cache::CacheWriter::finish);
        Ok(())
    }
}
