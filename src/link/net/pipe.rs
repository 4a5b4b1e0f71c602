//! Carries a stream of bytes in a two-way gRPC call, as tunnels do.
//!
//! Call [`outbound_parts`], send its stream of parts in [`RequestStream`], and [`join`] its
//! writer with the call's responses. The result is a byte stream, which [`splice`] can connect to
//! another.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio_util::io::{ReaderStream, StreamReader};

use crate::wire::PART_BYTES;

/// Returns a writer, and a stream of the parts that are written to it. The stream ends when the
/// writer is shut down or dropped.
pub fn outbound_parts() -> (DuplexStream, impl Stream<Item = Bytes> + Send + 'static) {
    let (writer, reader) = tokio::io::duplex(PART_BYTES);
    let parts = ReaderStream::with_capacity(reader, PART_BYTES)
        .filter_map(|part| std::future::ready(part.ok()));
    (writer, parts)
}

/// Makes a byte stream that reads the `inbound` parts of a call, and writes to the writer from
/// [`outbound_parts`].
pub fn join(
    inbound: impl Stream<Item = Result<Bytes, tonic::Status>> + Send + 'static,
    outbound: DuplexStream,
) -> impl AsyncRead + AsyncWrite + Unpin + Send + 'static {
    let reader = StreamReader::new(inbound.map_err(io::Error::other).boxed());
    tokio::io::join(reader, outbound)
}

/// Copies bytes both ways until the caller has left.
///
/// It does not stop when the server leaves, because that would reset streams which still hold the
/// server's last bytes.
pub async fn splice(caller: impl AsyncRead + AsyncWrite, server: impl AsyncRead + AsyncWrite) {
    let (mut from_caller, mut to_caller) = tokio::io::split(caller);
    let (mut from_server, mut to_server) = tokio::io::split(server);

    let forward_requests = async {
        let has_server_left = copy_to_end(&mut from_caller, &mut to_server).await.is_err();
        if has_server_left {
            // The caller must not block on a write while it has yet to read the last answer.
            _ = copy_to_end(&mut from_caller, &mut tokio::io::sink()).await;
        }
    };
    // If the server's bytes end without an error, its pattern fails and the first branch goes on.
    tokio::select! {
        () = forward_requests => {}
        Err(_caller_has_left) = copy_to_end(&mut from_server, &mut to_caller) => {}
    }
}

/// Copies until `reader` ends, and then shuts `writer` down. An error in reading counts as the end,
/// so every error that is returned is the writer's.
async fn copy_to_end(
    reader: &mut (impl AsyncRead + Unpin),
    writer: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let mut buffer = vec![0; PART_BYTES];
    while let Ok(count @ 1..) = reader.read(&mut buffer).await {
        writer.write_all(&buffer[..count]).await?;
        writer.flush().await?;
    }
    writer.shutdown().await
}

/// The messages of a streaming request.
///
/// This type hides that of the stream inside. If a request's type has a lifetime or a closure in
/// it, the compiler cannot see that the gRPC call is `Send`.
pub struct RequestStream<T>(BoxStream<'static, T>);

impl<T: Send + 'static> RequestStream<T> {
    /// Sends the message `first`, which opens the call, and then the `rest`.
    pub fn new(first: T, rest: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(stream::iter([first]).chain(rest).boxed())
    }
}

impl<T> Stream for RequestStream<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(context)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_servers_last_bytes_reach_a_caller_that_is_slow_and_still_writes() {
        // A buffer of one byte makes the caller slow.
        let (mut caller, callers_end) = tokio::io::duplex(1);
        let (mut server, servers_end) = tokio::io::duplex(64);
        server.write_all(b"exit code 3").await.unwrap();
        drop(server);
        let splicing = tokio::spawn(splice(callers_end, servers_end));

        caller.write_all(b"ping").await.unwrap();
        let mut answer = String::new();
        caller.read_to_string(&mut answer).await.unwrap();
        assert_eq!(answer, "exit code 3");

        caller.write_all(b"still open").await.unwrap();
        drop(caller);
        splicing.await.unwrap();
    }
}
