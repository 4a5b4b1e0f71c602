//! Answers the requests of one transfer: the list of a release's images, their deltas, and then
//! pieces of blobs. The caller can read only the blobs of that list.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use futures::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::mpsc;
use towline_link::wire::MAX_BLOB_PIECE_BYTES;
use towline_link::wire::v1::image_reply::Answer;
use towline_link::wire::v1::image_request::Step;
use towline_link::wire::v1::{self, FindDeltas, ImageReply, ListImages, ReadBlob};
use towline_model::{BlobRef, ClusterName, Digest, ProfileName, ReleaseKey};

use super::Images;
use super::release::{FetchedRelease, ListRequest, ListResult};
use crate::error::{FetchError, ImageError, LinkError, Result};
use crate::links::Links;
use crate::store::ClusterRow;

const MAX_PLATFORMS: usize = 32;
const MAX_DIGESTS: usize = 20_000;

/// Who asks for images.
pub struct TransferCaller {
    pub cluster: ClusterName,
    /// The links, and the id of the one that an agent must hold. It is `None` for an operator.
    pub link: Option<(Arc<Links>, String)>,
}

type Replies = mpsc::Sender<Result<ImageReply>>;

impl Images {
    /// Answers `requests` until they end, or until one fails.
    pub fn transfer(
        self: Arc<Self>,
        caller: TransferCaller,
        requests: BoxStream<'static, Option<Step>>,
    ) -> impl Stream<Item = Result<ImageReply>> {
        let (replies, receiver) = mpsc::channel(1);
        let answering = async move {
            if let Err(error) = answer_all(self, caller, requests, &replies).await {
                _ = replies.send(Err(error)).await;
            }
        };
        // The work is part of the stream, so that it ends with the call.
        let work = stream::once(answering).filter_map(|()| std::future::ready(None));
        stream::select(tokio_stream::wrappers::ReceiverStream::new(receiver), work)
    }
}

async fn answer_all(
    images: Arc<Images>,
    caller: TransferCaller,
    mut requests: BoxStream<'static, Option<Step>>,
    replies: &Replies,
) -> Result<()> {
    let Some(Some(Step::List(list))) = requests.next().await else {
        return Err(ImageError::UnexpectedRequest.into());
    };
    let Some(mut transfer) = Transfer::begin(images, caller, list, replies).await? else {
        return Ok(());
    };
    while let Some(step) = requests.next().await {
        let answer = match step {
            Some(Step::FindDeltas(request)) => transfer.find_deltas(request).await?,
            Some(Step::Read(request)) => transfer.read(request).await?,
            Some(Step::List(_)) | None => return Err(ImageError::UnexpectedRequest.into()),
        };
        send(replies, answer).await;
    }
    Ok(())
}

async fn send(replies: &Replies, answer: Answer) {
    let answer = Some(answer);
    _ = replies.send(Ok(ImageReply { answer })).await;
}

/// A transfer whose list has been sent.
struct Transfer {
    images: Arc<Images>,
    caller: TransferCaller,
    request: ListRequest,
    release: FetchedRelease,
    /// What the cluster could get when the list was made.
    coverage: Digest,
    /// The sizes of the blobs that the caller may read.
    readable: HashMap<Digest, u64>,
}

impl Transfer {
    /// Answers the request for a list. Returns `None` if the release cannot be rendered.
    async fn begin(
        images: Arc<Images>,
        caller: TransferCaller,
        list: ListImages,
        replies: &Replies,
    ) -> Result<Option<Self>> {
        let request = decode_list_request(list)?;
        let (row, profile) = require_assigned(&images, &caller, &request)?;
        let rules = images.rules().await?;
        let revision = rules.revision_of(&profile, &row);

        let (progress, mut updates) = mpsc::channel(1);
        let forwarding = async {
            while let Some(update) = updates.recv().await {
                send(replies, Answer::Progress(v1::ImageProgress::from(update))).await;
            }
        };
        let fetching = images.fetch_release(&rules, &row, &revision, &request, progress);
        let release = match tokio::join!(fetching, forwarding).0? {
            ListResult::Fetched(release) => release,
            ListResult::Unrendered(cause) => {
                send(replies, Answer::RenderError(cause)).await;
                return Ok(None);
            }
        };

        let list = v1::ImageList {
            images: release
                .images
                .iter()
                .map(|(image, _)| image.into())
                .collect(),
            is_partial: release.is_partial,
            warnings: release.warnings.clone(),
            uncovered: release.uncovered.clone(),
            dismissed: release.dismissed.clone(),
        };
        send(replies, Answer::List(list)).await;
        Ok(Some(Self {
            readable: blobs_of(&release)
                .map(|blob| (blob.digest, blob.size))
                .collect(),
            coverage: rules.coverage_of(&row.cluster),
            images,
            caller,
            request,
            release,
        }))
    }

    async fn find_deltas(&mut self, request: FindDeltas) -> Result<Answer> {
        let (row, profile) = require_assigned(&self.images, &self.caller, &self.request)?;
        let rules = self.images.rules().await?;
        let manifests = decode_digests(&request.held_manifests)?;
        let held = self
            .images
            .held_images(&rules, &row.cluster, &profile, manifests);
        let held = held.await.map_err(ImageError::Store)?;

        let lacking = decode_digests(&request.layers)?;
        let deltas = self.images.find_deltas(&self.release, &held, lacking).await;
        for found in &deltas {
            self.readable.insert(found.delta.digest, found.delta.size);
        }
        let deltas = deltas.into_iter().map(Into::into).collect();
        Ok(Answer::Deltas(v1::LayerDeltas { deltas }))
    }

    /// A transfer can take days, so each piece is authorised anew.
    async fn read(&self, request: ReadBlob) -> Result<Answer> {
        let (row, _) = require_assigned(&self.images, &self.caller, &self.request)?;
        if self.images.rules().await?.coverage_of(&row.cluster) != self.coverage {
            return Err(ImageError::RulesChanged.into());
        }
        let digest: Digest = request.digest.parse()?;
        let size = self.readable.get(&digest);
        let size = size.ok_or(ImageError::NotInRelease(digest))?;
        let length = u64::from(request.length.min(MAX_BLOB_PIECE_BYTES));
        let length = length.min(size.saturating_sub(request.offset));
        if length == 0 {
            return Ok(Answer::Data(Default::default()));
        }

        let blobs = &self.images.blobs;
        let reading = async {
            if request.is_suspect && !blobs.verify(digest).await? {
                return Err(FetchError::Missing(digest));
            }
            blobs.read(digest, request.offset, length).await
        };
        match reading.await {
            Ok(data) => {
                self.images.counters.image_bytes_sent.inc_by(length);
                Ok(Answer::Data(data))
            }
            // A blob that was cut short fails in another way than one that is gone.
            Err(_) if matches!(blobs.verify(digest).await, Ok(false)) => {
                self.images.forget_fetches();
                Err(ImageError::BlobLost(digest).into())
            }
            Err(error) => Err(ImageError::Store(error).into()),
        }
    }
}

fn blobs_of(release: &FetchedRelease) -> impl Iterator<Item = BlobRef> {
    release.images.iter().flat_map(|(pinned, image)| {
        let contents = image.platforms.iter().flat_map(|platform| {
            let layers = platform.layers.iter().map(|layer| layer.blob);
            layers.chain([platform.config])
        });
        pinned.manifests.iter().copied().chain(contents)
    })
}

/// Returns the cluster's row and the release's profile, if the caller may have its images.
fn require_assigned(
    images: &Images,
    caller: &TransferCaller,
    request: &ListRequest,
) -> Result<(Arc<ClusterRow>, ProfileName)> {
    if let Some((links, session)) = &caller.link
        && !links.has_session(&caller.cluster, session)
    {
        return Err(LinkError::NotLinkHolder.into());
    }
    let assigned = images.store.cache.row(&caller.cluster).and_then(|row| {
        let releases = row.plan.shared.outline.assignment.releases.iter();
        let (release, _) = releases
            .zip(&row.plan.generations)
            .find(|(release, generation)| {
                release.key == request.key && **generation == request.generation
            })?;
        let profile = release.profile.clone();
        Some((row, profile))
    });
    Ok(assigned.ok_or_else(|| ImageError::NotAssigned {
        key: request.key.clone(),
        generation: request.generation,
        cluster: caller.cluster.clone(),
    })?)
}

fn decode_list_request(list: ListImages) -> Result<ListRequest> {
    require_at_most(list.platforms.len(), MAX_PLATFORMS, "platforms")?;
    let key = list.key.unwrap_or_default();
    let platforms = list.platforms.iter().map(|text| text.parse());
    let platforms: BTreeSet<_> = platforms.collect::<Result<_, _>>()?;
    Ok(ListRequest {
        key: ReleaseKey::parse(&key.namespace, &key.name)?,
        generation: list.generation,
        platforms: platforms.into_iter().collect(),
        excluded: list.excluded,
        skips_unavailable: list.skips_unavailable,
    })
}

fn decode_digests(texts: &[String]) -> Result<BTreeSet<Digest>> {
    require_at_most(texts.len(), MAX_DIGESTS, "digests")?;
    Ok(texts
        .iter()
        .map(|text| text.parse())
        .collect::<Result<_, _>>()?)
}

fn require_at_most(count: usize, limit: usize, what: &'static str) -> Result<(), ImageError> {
    if count > limit {
        return Err(ImageError::RequestTooLarge { what, limit });
    }
    Ok(())
}
