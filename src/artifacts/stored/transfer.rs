//! The caller's end of a transfer, in which the hub hands out the images of one release. An agent
//! and `bundle create` make the same requests, over different services.

use bytes::Bytes;
use futures::channel::mpsc;
use futures::stream::{BoxStream, StreamExt};
use tonic::{Code, Status};
use towline_link::wire::v1::image_reply::Answer;
use towline_link::wire::v1::image_request::Step;
use towline_link::wire::v1::{FindDeltas, ImageReply, ImageRequest, ListImages, ReadBlob};
use towline_model::{Digest, ImageProgress, Invalid, LayerDelta, PinnedImage};

use crate::blobs::BlobError;

/// Why a transfer stopped.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    /// The hub cannot get an image, and a person may have to act. This holds the cause.
    #[error("{0}")]
    Refused(String),
    /// The call failed in a way that may pass by itself. This holds the cause.
    #[error("the transfer of the images stopped: {0}")]
    Interrupted(String),
    #[error("the hub is too old to send images")]
    HubTooOld,
    #[error("the hub sent something wrong: {0}")]
    Invalid(#[from] Invalid),
    #[error(transparent)]
    Blob(#[from] BlobError),
}

impl From<Status> for TransferError {
    fn from(status: Status) -> Self {
        match status.code() {
            Code::FailedPrecondition => Self::Refused(status.message().to_owned()),
            Code::Unimplemented => Self::HubTooOld,
            _ => Self::Interrupted(status.message().to_owned()),
        }
    }
}

/// The images of a release, all of which are in the hub's store.
#[derive(Default)]
pub struct ImageList {
    pub images: Vec<PinnedImage>,
    /// Whether the release may have images that the cluster does not get from the hub.
    pub is_partial: bool,
    /// A sentence for each image that was left out, and that a pod may need.
    pub warnings: Vec<String>,
    /// The names that the hub has looked up, and found to be nothing that the site needs.
    pub dismissed: Vec<String>,
    /// The containers' images that no Registry offers the cluster, unless their names are secret.
    pub uncovered: Vec<String>,
}

/// How the hub answers the request for a list.
pub enum ListOutcome {
    Listed(ImageList),
    /// The hub cannot render the release. The cause may quote the release's secrets.
    Unrendered(String),
}

/// An open transfer.
pub struct ImageTransfer {
    /// A caller has at most two requests unanswered, so this never holds more.
    requests: mpsc::UnboundedSender<ImageRequest>,
    replies: BoxStream<'static, Result<Option<ImageReply>, Status>>,
}

impl ImageTransfer {
    /// Begins with the request for a list. `call` makes the gRPC call, and unwraps its replies.
    pub async fn open<F>(
        list: ListImages,
        call: impl FnOnce(BoxStream<'static, ImageRequest>) -> F,
    ) -> Result<Self, TransferError>
    where
        F: Future<Output = Result<BoxStream<'static, Result<Option<ImageReply>, Status>>, Status>>,
    {
        let (requests, outgoing) = mpsc::unbounded();
        let step = Some(Step::List(list));
        _ = requests.unbounded_send(ImageRequest { step });
        let replies = call(outgoing.boxed()).await?;
        Ok(Self { requests, replies })
    }

    /// If the call has ended, the next reply says why.
    fn send(&self, step: Step) {
        _ = self
            .requests
            .unbounded_send(ImageRequest { step: Some(step) });
    }

    async fn next_answer(&mut self) -> Result<Answer, TransferError> {
        let reply = self.replies.next().await.transpose()?.flatten();
        let answer = reply.and_then(|reply| reply.answer);
        answer.ok_or_else(unexpected_answer)
    }

    /// Waits until the hub has all the images. `on_progress` hears how far it has come.
    pub async fn list(
        &mut self,
        on_progress: impl Fn(ImageProgress),
    ) -> Result<ListOutcome, TransferError> {
        loop {
            match self.next_answer().await? {
                Answer::Progress(progress) => on_progress(progress.into()),
                Answer::RenderError(cause) => return Ok(ListOutcome::Unrendered(cause)),
                Answer::List(list) => {
                    let images = list.images.into_iter().map(TryInto::try_into);
                    return Ok(ListOutcome::Listed(ImageList {
                        images: images.collect::<Result<_, _>>()?,
                        is_partial: list.is_partial,
                        warnings: list.warnings,
                        dismissed: list.dismissed,
                        uncovered: list.uncovered,
                    }));
                }
                _ => return Err(unexpected_answer()),
            }
        }
    }

    /// Waits for the deltas that make `layers` from those of `held_manifests`.
    pub async fn find_deltas(
        &mut self,
        layers: &[Digest],
        held_manifests: &[Digest],
    ) -> Result<Vec<LayerDelta>, TransferError> {
        if layers.is_empty() || held_manifests.is_empty() {
            return Ok(Vec::new());
        }
        let as_texts = |digests: &[Digest]| digests.iter().map(Digest::to_string).collect();
        self.send(Step::FindDeltas(FindDeltas {
            layers: as_texts(layers),
            held_manifests: as_texts(held_manifests),
        }));
        let Answer::Deltas(found) = self.next_answer().await? else {
            return Err(unexpected_answer());
        };
        let deltas = found.deltas.into_iter().map(TryInto::try_into);
        Ok(deltas.collect::<Result<_, _>>()?)
    }

    /// Asks for a piece of a blob. `is_suspect` has the hub check its own copy first.
    pub fn request_piece(&self, digest: Digest, offset: u64, length: u32, is_suspect: bool) {
        self.send(Step::Read(ReadBlob {
            digest: digest.to_string(),
            offset,
            length,
            is_suspect,
        }));
    }

    /// Returns the oldest piece that was asked for, which must have this `length`.
    pub async fn next_piece(&mut self, length: u32) -> Result<Bytes, TransferError> {
        match self.next_answer().await? {
            Answer::Data(data) if data.len() == length as usize => Ok(data),
            _ => Err(unexpected_answer()),
        }
    }
}

fn unexpected_answer() -> TransferError {
    TransferError::Interrupted("the hub did not answer what was asked".to_owned())
}
