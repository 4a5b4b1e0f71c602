//! The connected client, and the wrappers that give each gRPC call a timeout and a typed error.

use std::time::Duration;

use futures::TryStreamExt;
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

use super::error::{ClientError, Unreachable};
use crate::wire::v1::admin_service_client::AdminServiceClient;

/// This is long enough to push the largest chart over a slow line.
const CALL_TIMEOUT: Duration = Duration::from_secs(600);
const MAX_RESPONSE_BYTES: usize = 128 << 20;

/// A connection to the hub. Clones share it.
#[derive(Clone)]
pub struct HubClient(pub AdminServiceClient<Channel>);

impl HubClient {
    pub(super) fn new(channel: Channel) -> Self {
        Self(AdminServiceClient::new(channel).max_decoding_message_size(MAX_RESPONSE_BYTES))
    }

    /// Returns the generated gRPC client. Pass its futures to [`call`] or [`collect`].
    pub fn admin(&mut self) -> &mut AdminServiceClient<Channel> {
        &mut self.0
    }
}

/// Awaits the response to a gRPC call. If that is a stream, the timeout covers only its start.
pub async fn call<T>(
    request: impl Future<Output = Result<Response<T>, Status>>,
) -> Result<T, ClientError> {
    Ok(with_timeout(request).await?.into_inner())
}

/// Reads a streamed response to its end, and returns what `item_of` finds in each message. The
/// result is the whole list or an error, and never a part of the list.
pub async fn collect<M, T>(
    request: impl Future<Output = Result<Response<Streaming<M>>, Status>>,
    item_of: fn(M) -> Option<T>,
) -> Result<Vec<T>, ClientError> {
    let read_all = async { request.await?.into_inner().try_collect().await };
    let messages: Vec<M> = with_timeout(read_all).await?;
    Ok(messages.into_iter().filter_map(item_of).collect())
}

async fn with_timeout<T>(
    request: impl Future<Output = Result<T, Status>>,
) -> Result<T, ClientError> {
    let Ok(response) = tokio::time::timeout(CALL_TIMEOUT, request).await else {
        let seconds = CALL_TIMEOUT.as_secs();
        return Err(Unreachable(format!("the hub did not answer within {seconds} s")).into());
    };
    Ok(response?)
}
