//! Carries out the requests of someone at the site. It relies on no check that the command made.

use std::collections::BTreeSet;
use std::sync::Arc;

use tokio::sync::{Notify, watch};
use towline_link::bundle::{BundledImages, IMAGES_PATH, Receipt, SignedManifest};
use towline_link::wire;
use towline_model::{
    AGENT_CAPABILITIES, Assignment, Census, ChartRef, ClusterName, Digest, MAX_ASSIGNMENT_BYTES,
    ReleaseKey, SiteArtifacts,
};

use super::error::RequestError;
use super::mailbox::{BundleImport, SiteAnswer, SiteRequest};
use crate::images::{ImageImportError, SiteImages};
use crate::release::Site;
use crate::state::blobs::{Blob, BlobStore};
use crate::state::head::{ImageDelivery, delivered_images};
use crate::state::{AssignmentStore, Hold, KeyStore, StatusPublisher, StoredAssignment};
use crate::status::StatusTable;

type Result<T> = std::result::Result<T, RequestError>;

/// The limit on a bundle's assignment. It leaves room for what encryption adds.
const MAX_BUNDLED_ASSIGNMENT_BYTES: u64 = 2 * MAX_ASSIGNMENT_BYTES as u64;

/// What answering a request needs.
pub struct RequestHandler<'a> {
    pub site: &'a Site,
    pub assignments: &'a AssignmentStore,
    pub keys: &'a KeyStore,
    pub statuses: &'a StatusTable,
    pub publisher: &'a StatusPublisher<'a>,
    pub cluster: &'a ClusterName,
    /// The newest census, or `None` before the first.
    pub census: &'a watch::Sender<Option<Census>>,
    /// The last assignment that the workers have their orders from.
    pub dispatched: &'a watch::Sender<Arc<StoredAssignment>>,
    /// Is notified after an import, so that blobs which are not needed get deleted.
    pub unused_blobs: &'a Notify,
    /// `None` if the site has no image store.
    pub images: Option<&'a SiteImages>,
}

impl RequestHandler<'_> {
    /// Carries out a request. Whatever it changed shows in the status Secret when this returns.
    pub async fn handle(&self, request: SiteRequest) -> Result<SiteAnswer> {
        let answer = match request {
            SiteRequest::Receipt => return Ok(SiteAnswer::Done(self.make_receipt().await?)),
            SiteRequest::Import(offer) => {
                let outcome = self.import(offer).await;
                // This also drops what a refused bundle brought.
                self.unused_blobs.notify_one();
                outcome?
            }
            SiteRequest::Refresh => done(),
            SiteRequest::Hold(key) => self.hold(key).await?,
            SiteRequest::Rollback(key) => self.roll_back(key).await?,
            SiteRequest::Resume(key) => self.resume(key).await?,
        };

        self.wait_until_dispatched().await;
        self.publisher.publish().await?;
        Ok(answer)
    }

    /// Waits until the workers, and so the statuses, follow the assignment that is in effect.
    async fn wait_until_dispatched(&self) {
        let is_current =
            |stored: &Arc<StoredAssignment>| Arc::ptr_eq(stored, &self.assignments.current());
        _ = self.dispatched.subscribe().wait_for(is_current).await;
    }

    fn blobs(&self) -> BlobStore {
        BlobStore::new(self.site.store.clone())
    }

    async fn hold(&self, key: ReleaseKey) -> Result<SiteAnswer> {
        self.check_release_exists(&key)?;
        let hold = Hold {
            key,
            rolled_back: false,
        };
        self.store_hold(hold, "held at the site").await
    }

    async fn roll_back(&self, key: ReleaseKey) -> Result<SiteAnswer> {
        self.check_release_exists(&key)?;
        let stored = self.assignments.current();
        let Some(previous) = stored.previous.release(&key) else {
            return Err(RequestError::NoPreviousVersion(key));
        };

        let chart = previous.content.encoded_chart();
        let event = format!(
            "rolled back at the site to {} {}",
            chart.name, chart.version
        );
        let hold = Hold {
            key,
            rolled_back: true,
        };
        self.store_hold(hold, &event).await
    }

    fn check_release_exists(&self, key: &ReleaseKey) -> Result<()> {
        if self.statuses.report().releases.contains_key(key) {
            Ok(())
        } else {
            Err(RequestError::UnknownRelease(key.clone()))
        }
    }

    /// Stores a hold, and adds `event` to the journal.
    async fn store_hold(&self, hold: Hold, event: &str) -> Result<SiteAnswer> {
        let key = hold.key.clone();
        self.assignments.set_hold(&key, Some(hold)).await?;
        self.site
            .journal_info("HeldAtSite", &format!("{key}: {event}"));
        Ok(done())
    }

    async fn resume(&self, key: ReleaseKey) -> Result<SiteAnswer> {
        if self.assignments.current().hold(&key).is_none() {
            return Err(RequestError::NotHeld(key));
        }
        self.assignments.set_hold(&key, None).await?;
        let event = format!("{key}: handed back at the site");
        self.site.journal_info("Resumed", &event);
        Ok(done())
    }

    /// Checks a bundle's signature and contents, and puts its assignment into effect.
    async fn import(&self, offer: BundleImport) -> Result<SiteAnswer> {
        let blobs = self.blobs();
        let keys = self.keys.current();
        let trusted_key = keys.bundle_key.ok_or(RequestError::NoBundleKey)?;

        let Some(manifest) = blobs.read_verified(offer.manifest).await? else {
            return Ok(SiteAnswer::Missing("its list of contents".to_owned()));
        };
        let signed = SignedManifest::open(&manifest, offer.signature.as_bytes())?;
        let old_stamp = self.assignments.current().assignment.stamp.clone();
        signed.check_site(trusted_key, self.cluster, &old_stamp)?;

        let Some(mut encoded) = blobs.read_verified(assignment_blob(&signed)?).await? else {
            return Ok(SiteAnswer::Missing("its assignment".to_owned()));
        };
        if signed.manifest.encrypted {
            let mut decryption_keys = keys.decryption.iter().chain(&offer.key);
            let decrypted = decryption_keys.find_map(|key| key.decrypt(&encoded));
            encoded = decrypted.ok_or(RequestError::WrongRecipient)?;
        }
        let assignment = wire::decode_assignment(&encoded)?;
        if let Some(chart) = self.first_missing_chart(&assignment).await? {
            let missing = format!("the chart {} {}", chart.name, chart.version);
            return Ok(SiteAnswer::Missing(missing));
        }

        let importing = self.import_images(&signed, &assignment, offer.fills_image_store);
        if let Some(missing) = importing.await? {
            return Ok(SiteAnswer::Missing(missing));
        }

        let delivery = offer.images_in_registry.map(|in_registry| ImageDelivery {
            manifest: offer.manifest,
            in_registry,
        });
        let accepting = self.assignments.accept(&encoded, assignment, delivery);
        if !accepting.await? {
            return Err(RequestError::OutdatedBundle);
        }
        self.keys.trust_bundle_key(signed.signer).await?;

        let clock = &self.publisher.conditions.clock;
        clock.note_bundle_time(signed.manifest.created.as_second());
        if let Some(problem) = clock.problem() {
            self.site.journal_warning("ClockSkew", &problem);
        }

        let stamp = &signed.manifest.stamp;
        if *stamp != old_stamp {
            let event = format!("assignment {} came in a bundle", stamp.counter);
            self.site.journal_info("Imported", &event);
        }
        Ok(done())
    }

    /// Lists the bundle's images in the site's store, if it has one. Returns what the site lacks of
    /// them, if anything. Unless `are_uploaded`, each release keeps the images that it has.
    async fn import_images(
        &self,
        signed: &SignedManifest,
        assignment: &Assignment,
        are_uploaded: bool,
    ) -> Result<Option<String>> {
        let Some(images) = self.images else {
            return Ok(None);
        };
        let mut bundled = BundledImages::default();
        if are_uploaded {
            let contents = &signed.manifest.contents;
            let mut listing = None;
            if let Some(part) = contents.parts.iter().find(|part| part.path == IMAGES_PATH) {
                let blob = Blob {
                    digest: part.digest,
                    size: part.size as usize,
                };
                let Some(json) = self.blobs().read_verified(blob).await? else {
                    return Ok(Some("its list of images".to_owned()));
                };
                listing = Some(json);
            }
            let decoded = BundledImages::decode(listing.as_deref(), contents);
            bundled = decoded.map_err(|_| RequestError::UnreadableImageList)?;
        }
        match Box::pin(images.import(&bundled, assignment)).await {
            Ok(()) => Ok(None),
            Err(ImageImportError::Lacking(name)) => Ok(Some(format!("part of the image {name}"))),
            Err(error) => Err(error.into()),
        }
    }

    /// Returns a chart of `assignment` that is not stored whole, if there is one.
    async fn first_missing_chart<'a>(
        &self,
        assignment: &'a Assignment,
    ) -> Result<Option<&'a ChartRef>> {
        let blobs = self.blobs();
        let mut checked = BTreeSet::new();
        for release in &assignment.releases {
            let chart = release.content.encoded_chart();
            let is_unchecked = checked.insert(chart.digest);
            if is_unchecked && blobs.read_verified(chart.into()).await?.is_none() {
                return Ok(Some(chart));
            }
        }
        Ok(None)
    }

    /// Returns a signed receipt, which tells the hub all that the link would.
    async fn make_receipt(&self) -> Result<String> {
        let keys = self.keys.current();
        let capabilities = self.site.capabilities().await?;
        let charts = self.stored_charts().await?;
        let (images, in_registry) = delivered_images(&self.site.store).await?;
        let store = match self.images {
            Some(images) => Some(images.holdings_for_receipt().await?),
            None => None,
        };
        let status = self.publisher.current_status();
        let sequence = self.site.next_sequence();

        let receipt = Receipt {
            cluster: status.cluster,
            bundle_key: keys.bundle_key,
            sequence,
            created: jiff::Timestamp::now(),
            agent_version: status.version,
            capabilities: AGENT_CAPABILITIES.iter().map(ToString::to_string).collect(),
            instance: status.instance,
            kubernetes_version: capabilities.version.clone(),
            api_versions: capabilities.api_versions.clone(),
            recipient: keys.recipient(),
            facts: self.statuses.report().facts,
            census: self.census.borrow().clone(),
            assignment: status.assignment,
            releases: status.releases,
            journal: self.site.journal.borrow().entries.clone(),
            artifacts: SiteArtifacts {
                charts: charts.into_iter().collect(),
                images,
                in_registry,
                store,
            },
        };
        let signing_key = keys.signing_key().ok_or(RequestError::NoSigningKey)?;
        receipt.sign(signing_key).map_err(RequestError::Signing)
    }

    /// Returns the digests of the charts that are stored whole, which a bundle can leave out.
    async fn stored_charts(&self) -> Result<BTreeSet<Digest>> {
        let blobs = self.blobs();
        let stored = self.assignments.current();
        let mut digests = BTreeSet::new();
        for release in stored.all_versions() {
            let chart = release.content.encoded_chart();
            if digests.contains(&chart.digest) {
                continue;
            }
            let archive = blobs.read(chart.into()).await?;
            if Digest::of(&archive) == chart.digest {
                digests.insert(chart.digest);
            }
        }
        Ok(digests)
    }
}

fn done() -> SiteAnswer {
    SiteAnswer::Done(String::new())
}

/// Returns the blob that holds a bundle's assignment.
fn assignment_blob(signed: &SignedManifest) -> Result<Blob> {
    let part = &signed.manifest.assignment;
    if part.size > MAX_BUNDLED_ASSIGNMENT_BYTES {
        return Err(RequestError::AssignmentTooLarge);
    }
    Ok(Blob {
        digest: part.digest,
        size: part.size as usize,
    })
}
