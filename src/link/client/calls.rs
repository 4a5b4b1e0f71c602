//! The connected client, and the wrappers that give each gRPC call a timeout and a typed error.

use futures::TryStreamExt;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Response, Status, Streaming};

use super::error::ClientError;
use super::progress::{CallTagger, NewPlanDisplay, with_timeout};
use crate::wire::v1::admin_service_client::AdminServiceClient;

const MAX_RESPONSE_BYTES: usize = 128 << 20;

type AdminClient = AdminServiceClient<InterceptedService<Channel, CallTagger>>;

/// A connection to the hub. Clones share it.
#[derive(Clone)]
pub struct HubClient(AdminClient);

impl HubClient {
    pub(super) fn new(channel: Channel, plan_display: Option<NewPlanDisplay>) -> Self {
        let tagger = CallTagger::new(channel.clone(), plan_display);
        let client = AdminServiceClient::with_interceptor(channel, tagger);
        Self(client.max_decoding_message_size(MAX_RESPONSE_BYTES))
    }

    /// Returns the generated gRPC client. Pass its futures to [`call`] or [`collect`].
    pub fn admin(&mut self) -> &mut AdminClient {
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
