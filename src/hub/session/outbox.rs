//! The short queue of messages to one agent.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio::time::timeout;
use towline_link::wire::v1::{SyncResponse, sync_response};

use crate::error::{Error, LinkError, Result};

const CAPACITY: usize = 2;
/// How long one message may wait for an agent that still sends, but does not read.
const SEND_TIMEOUT: Duration = Duration::from_secs(600);

/// The sending end of the queue.
pub struct Outbox {
    /// The items are boxed, because a channel allocates room for 32 of them whatever its capacity.
    sender: mpsc::Sender<Box<Result<SyncResponse>>>,
}

impl Outbox {
    /// Returns an outbox, and the stream of what is put into it.
    ///
    /// The hub answers each `heartbeat`, but on a slow link those wait behind a large report. So
    /// that the agent does not give the hub up, the stream fills such a pause with an empty message.
    pub fn new(heartbeat: Duration) -> (Self, BoxStream<'static, Result<SyncResponse>>) {
        let (sender, receiver) = mpsc::channel::<Box<Result<SyncResponse>>>(CAPACITY);
        // Nothing may come before the welcome, so the first pause has no end.
        let start = (receiver, Duration::MAX);
        let responses = stream::unfold(start, move |(mut receiver, longest_pause)| async move {
            let item = match timeout(longest_pause, receiver.recv()).await {
                Ok(item) => *item?,
                Err(_elapsed) => Ok(SyncResponse { message: None }),
            };
            Some((item, (receiver, heartbeat * 3 / 2)))
        });
        (Self { sender }, responses.boxed())
    }

    /// Waits for room, and queues a message.
    // As an `async fn` it would keep the unboxed message in every session's state.
    pub fn send(&self, message: sync_response::Message) -> impl Future<Output = Result<()>> {
        let item = Box::new(Ok(SyncResponse {
            message: Some(message),
        }));
        async {
            let sent = self.sender.send_timeout(item, SEND_TIMEOUT).await;
            sent.map_err(|_| LinkError::Closed.into())
        }
    }

    /// Tells the agent why its link ends, if there is room in the queue.
    pub fn close_with(&self, reason: Error) {
        _ = self.sender.try_send(Box::new(Err(reason)));
    }
}
