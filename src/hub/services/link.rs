//! Serves `AgentService.Sync`, the one call that every connected site keeps open.
//!
//! tonic gives each call two buffers, which grow to its largest messages and never shrink. That
//! would double the memory of a site at rest. Here each message has a buffer of its own, so this
//! file does gRPC's framing: a byte that says "not compressed", the length, and the message.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::{BufMut, Bytes};
use futures::future::{Either, Ready, ready};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_util::io::StreamReader;
use tonic::Status;
use tonic::body::Body;
use tonic::metadata::GRPC_CONTENT_TYPE;
use tonic::server::NamedService;
use tower::Service;
use towline_link::trust::PeerRole;
use towline_link::wire::v1::{SyncRequest, SyncResponse};

use super::MAX_AGENT_MESSAGE_BYTES;
use super::authentication::{client_certificate, connection_of};
use crate::error::{Error, LinkError, Result};
use crate::hub::Hub;
use crate::session;

const SYNC_PATH: &str = "/towline.v1.AgentService/Sync";
const NOT_COMPRESSED: u8 = 0;
const HEADER_BYTES: usize = 5;

/// Wraps `AgentService`, and takes over its `Sync` calls.
#[derive(Clone)]
pub struct WithLinks<S> {
    pub hub: Arc<Hub>,
    pub inner: S,
}

impl<S: NamedService> NamedService for WithLinks<S> {
    const NAME: &'static str = S::NAME;
}

impl<S> Service<Request<Body>> for WithLinks<S>
where
    S: Service<Request<Body>, Response = Response<Body>, Error = Infallible>,
{
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Either<Ready<Result<Response<Body>, Infallible>>, S::Future>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        if request.uri().path() != SYNC_PATH {
            return Either::Right(self.inner.call(request));
        }
        let response = open_link(self.hub.clone(), request)
            .unwrap_or_else(|error| Status::from(error).into_http());
        Either::Left(ready(Ok(response)))
    }
}

fn open_link(hub: Arc<Hub>, request: Request<Body>) -> Result<Response<Body>> {
    let peer = client_certificate(request.extensions(), PeerRole::Agent)?;
    let activity = connection_of(request.extensions())?.activity.clone();
    let chunks = request.into_body().into_data_stream();
    let reader = StreamReader::new(chunks.map_err(io::Error::other));
    let requests = stream::unfold(reader, |mut reader| async {
        let request = read_message(&mut reader).await;
        Some((request, reader))
    });

    let responses = session::start(hub, peer, requests.boxed(), activity);
    let mut response = Response::new(Body::new(StreamBody::new(into_frames(responses))));
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, GRPC_CONTENT_TYPE);
    Ok(response)
}

/// Reads one message. Only one that is too large is the agent's to hear of.
async fn read_message(reader: &mut (impl AsyncRead + Unpin)) -> Result<SyncRequest, LinkError> {
    let mut header = [0; HEADER_BYTES];
    let outcome = reader.read_exact(&mut header).await;
    let (Ok(_), [NOT_COMPRESSED, length @ ..]) = (outcome, header) else {
        return Err(LinkError::Closed);
    };
    let length = u32::from_be_bytes(length) as usize;
    if length > MAX_AGENT_MESSAGE_BYTES {
        return Err(LinkError::MessageTooLarge {
            bytes: length,
            limit: MAX_AGENT_MESSAGE_BYTES,
        });
    }

    let mut message = vec![0; length];
    let outcome = reader.read_exact(&mut message).await;
    outcome.map_err(|_| LinkError::Closed)?;
    SyncRequest::decode(Bytes::from(message)).map_err(|_| LinkError::Closed)
}

/// Encodes the messages. The first error, or else the end, becomes the call's status.
fn into_frames(
    responses: impl Stream<Item = Result<SyncResponse>> + Unpin,
) -> impl Stream<Item = Result<Frame<Bytes>, Status>> {
    stream::unfold(Some(responses), |responses| async {
        let mut responses = responses?;
        Some(match responses.next().await {
            Some(Ok(response)) => (Ok(Frame::data(encode(&response))), Some(responses)),
            Some(Err(error)) => (trailers(Some(error)), None),
            None => (trailers(None), None),
        })
    })
}

fn encode(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(HEADER_BYTES + length);
    bytes.put_u8(NOT_COMPRESSED);
    bytes.put_u32(length as u32);
    // Only a buffer that cannot grow makes this fail.
    _ = message.encode(&mut bytes);
    bytes.into()
}

fn trailers(error: Option<Error>) -> Result<Frame<Bytes>, Status> {
    let status = error.map_or_else(|| Status::ok(""), Status::from);
    let mut trailers = HeaderMap::new();
    status.add_header(&mut trailers)?;
    Ok(Frame::trailers(trailers))
}

#[cfg(test)]
mod tests {
    use towline_link::wire::v1::{ApiList, sync_request};

    use super::*;

    #[tokio::test]
    async fn messages_are_read_however_they_are_cut_and_a_bad_one_ends_the_link() {
        let request = SyncRequest {
            message: Some(sync_request::Message::ApiList(ApiList {
                api_versions: vec!["apps/v1".to_owned()],
            })),
        };
        let too_large = LinkError::MessageTooLarge {
            bytes: u32::MAX as usize,
            limit: MAX_AGENT_MESSAGE_BYTES,
        };
        for (case, rest, expected) in [
            ("an empty message", vec![0; 5], Ok(SyncRequest::default())),
            ("the end", vec![], Err(LinkError::Closed)),
            ("half a header", vec![0, 0], Err(LinkError::Closed)),
            ("cut short", vec![0, 0, 0, 0, 9, 1], Err(LinkError::Closed)),
            ("garbled", vec![0, 0, 0, 0, 1, 255], Err(LinkError::Closed)),
            ("compressed", vec![1, 0, 0, 0, 0], Err(LinkError::Closed)),
            ("too large", vec![0, 255, 255, 255, 255], Err(too_large)),
        ] {
            let bytes = [encode(&request).to_vec(), rest].concat();
            for chunk_size in [1, 7, 100] {
                let chunks = bytes.chunks(chunk_size).map(Ok::<_, io::Error>);
                let mut reader = StreamReader::new(stream::iter(chunks));

                assert!(read_message(&mut reader).await == Ok(request.clone()));
                assert!(read_message(&mut reader).await == expected, "{case}");
            }
        }
    }
}
