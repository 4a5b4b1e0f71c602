//! Both ends of one `Expand` call.
//!
//! The request and the answer travel in parts. From the first message on, the called replica sends
//! something every second. The caller can thus tell slow work, or a slow transfer, from a replica
//! that is gone.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use tonic::{Code, Status, Streaming};
use towline_link::net::pipe::RequestStream;
use towline_link::wire::v1::replica_service_client::ReplicaServiceClient;
use towline_link::wire::v1::{ExpandRequest, ExpandResponse};
use towline_link::wire::{PART_BYTES, VERSION};
use towline_model::text::root_cause;

use crate::error::{Error, PeerError, Result};

/// The limit on a request, and on an answer.
pub const MAX_BYTES: usize = 64 << 20;
/// After this long without a message, the called replica is taken for gone.
pub const MAX_SILENCE: Duration = Duration::from_secs(6);
const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);

/// Turns a request into its answer.
pub type Handler = Arc<dyn Fn(Vec<u8>) -> BoxFuture<'static, Result<Vec<u8>>> + Send + Sync>;
/// The messages with which a replica answers one call.
pub type Responses = BoxStream<'static, Result<ExpandResponse, Status>>;

/// Begins a call to the replica `replica_id`, and returns once that has accepted it.
pub async fn send(
    channel: &Channel,
    replica_id: &str,
    request: Bytes,
) -> Result<Streaming<ExpandResponse>, PeerError> {
    let first = ExpandRequest {
        version: VERSION.to_owned(),
        replica: replica_id.to_owned(),
        size: request.len() as u64,
        data: Bytes::new(),
    };
    let rest = parts(request).map(|data| ExpandRequest {
        data,
        ..ExpandRequest::default()
    });

    let mut client = ReplicaServiceClient::new(channel.clone());
    let response = client.expand(RequestStream::new(first, stream::iter(rest)));
    match response.await {
        Ok(response) => Ok(response.into_inner()),
        Err(status) if status.code() == Code::FailedPrecondition => {
            Err(PeerError::Incompatible(status.message().to_owned()))
        }
        Err(status) if status.code() == Code::Unimplemented => Err(PeerError::Incompatible(
            "it runs an older version of towline".to_owned(),
        )),
        Err(status) => Err(failure(status)),
    }
}

/// Waits for the answer to a call that [`send`] began.
pub async fn read_answer(mut responses: Streaming<ExpandResponse>) -> Result<Vec<u8>, PeerError> {
    let mut answer = Vec::new();
    loop {
        let next = timeout(MAX_SILENCE, responses.message()).await;
        let next = next.map_err(|_| PeerError::Silent)?.map_err(failure)?;
        let part = next.ok_or(PeerError::CutShort)?;
        if answer.len() + part.data.len() > MAX_BYTES {
            return Err(PeerError::TooLarge);
        }
        answer.extend_from_slice(&part.data);
        if part.last {
            // A stream that is dropped before its end is reset, and HTTP/2 limits resets.
            _ = timeout(MAX_SILENCE, responses.message()).await;
            return Ok(answer);
        }
    }
}

/// Accepts a call that is meant for this replica and its version, and has `handler` answer it.
pub async fn answer(
    mut requests: Streaming<ExpandRequest>,
    own_id: &str,
    handler: Handler,
) -> Result<Responses, PeerError> {
    let first = requests.message().await.map_err(failure)?;
    let size = check_first_message(first.ok_or(PeerError::CutShort)?, own_id)?;

    // On a task of its own, a handler that keeps its thread busy delays no heartbeat.
    let work = tokio::spawn(async move { handler(read_request(requests, size).await?).await });
    let responses = stream::unfold(Some(AbortOnDropHandle::new(work)), |work| async move {
        let mut work = work?;
        let Ok(joined) = timeout(HEARTBEAT_INTERVAL, &mut work).await else {
            return Some((vec![Ok(ExpandResponse::default())], Some(work)));
        };
        let outcome =
            joined.unwrap_or_else(|crash| Err(PeerError::Failed(crash.to_string()).into()));
        Some((last_responses(outcome), None))
    });
    Ok(responses.flat_map(stream::iter).boxed())
}

/// Returns the size of the request.
pub fn check_first_message(first: ExpandRequest, own_id: &str) -> Result<usize, PeerError> {
    if first.version != VERSION {
        return Err(PeerError::OtherVersion {
            caller: first.version,
            called: VERSION.to_owned(),
        });
    }
    if first.replica != own_id {
        return Err(PeerError::OtherReplica);
    }
    if first.size > MAX_BYTES as u64 {
        return Err(PeerError::TooLarge);
    }
    Ok(first.size as usize)
}

async fn read_request(
    mut requests: Streaming<ExpandRequest>,
    size: usize,
) -> Result<Vec<u8>, PeerError> {
    let mut request = Vec::with_capacity(size);
    while let Some(part) = requests.message().await.map_err(failure)? {
        if request.len() + part.data.len() > size {
            return Err(PeerError::TooLarge);
        }
        request.extend_from_slice(&part.data);
    }
    if request.len() < size {
        return Err(PeerError::CutShort);
    }
    Ok(request)
}

fn last_responses(outcome: Result<Vec<u8>, Error>) -> Vec<Result<ExpandResponse, Status>> {
    let answer = match outcome {
        Ok(answer) => answer,
        Err(error) => return vec![Err(error.into())],
    };
    let last = ExpandResponse {
        data: Bytes::new(),
        last: true,
    };
    parts(answer.into())
        .map(|data| ExpandResponse { data, last: false })
        .chain([last])
        .map(Ok)
        .collect()
}

fn parts(whole: Bytes) -> impl Iterator<Item = Bytes> {
    let starts = (0..whole.len()).step_by(PART_BYTES);
    starts.map(move |start| whole.slice(start..whole.len().min(start + PART_BYTES)))
}

fn failure(status: Status) -> PeerError {
    // A status has a source only if tonic made it on this side, from a transport error.
    match std::error::Error::source(&status) {
        Some(cause) => PeerError::Failed(format!("the connection broke: {}", root_cause(cause))),
        None => PeerError::Failed(status.message().to_owned()),
    }
}
