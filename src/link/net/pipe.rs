//! A byte stream made of two streams of messages.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio_util::io::{ReaderStream, StreamReader};

pub const PART_BYTES: usize = 32 << 10;

/// What is written to the first comes out of the second, which ends when the first is shut down or dropped.
pub fn outlet() -> (DuplexStream, impl Stream<Item = Bytes> + Send + 'static) {
    let (writer, reader) = tokio::io::duplex(PART_BYTES);
    (
        writer,
        ReaderStream::with_capacity(reader, PART_BYTES)
            .filter_map(|part| std::future::ready(part.ok())),
    )
}

pub fn join(
    inbound: impl Stream<Item = Result<Bytes, tonic::Status>> + Send + 'static,
    outlet: DuplexStream,
) -> impl AsyncRead + AsyncWrite + Unpin + Send + 'static {
    tokio::io::join(
        StreamReader::new(inbound.map_err(io::Error::other).boxed()),
        outlet,
    )
}

/// Until `from` ends. An error is that of `to`.
async fn pour(
    from: &mut (impl AsyncRead + Unpin),
    to: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let mut buffer = vec![0; PART_BYTES];
    while let Ok(count @ 1..) = from.read(&mut buffer).await {
        to.write_all(&buffer[..count]).await?;
        to.flush().await?;
    }
    to.shutdown().await
}

/// Copies both ways until the caller has left. To stop with the server would reset streams that still hold its last bytes.
pub async fn splice(caller: impl AsyncRead + AsyncWrite, server: impl AsyncRead + AsyncWrite) {
    let (mut from_caller, mut to_caller) = tokio::io::split(caller);
    let (mut from_server, mut to_server) = tokio::io::split(server);
    let asking = async {
        if pour(&mut from_caller, &mut to_server).await.is_err() {
            _ = pour(&mut from_caller, &mut tokio::io::sink()).await;
        }
    };
    tokio::select! {
        () = asking => {}
        Err(_) = pour(&mut from_server, &mut to_caller) => {}
    }
}

/// A request's messages. The compiler cannot see that a call is `Send` if its stream's type has a lifetime or a closure.
pub struct Requests<T>(BoxStream<'static, T>);

impl<T: Send + 'static> Requests<T> {
    pub fn new(first: T, rest: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(stream::iter([first]).chain(rest).boxed())
    }
}

impl<T> Stream for Requests<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(context)
    }
}

#[tokio::test]
async fn a_servers_last_bytes_reach_a_caller_that_is_slow_and_still_writes() {
    let (mut caller, near) = tokio::io::duplex(1);
    let (mut server, far) = tokio::io::duplex(64);
    server.write_all(b"exit code 3").await.unwrap();
    drop(server);
    let splicing = tokio::spawn(splice(near, far));
    caller.write_all(b"ping").await.unwrap();
    let mut answer = String::new();
    caller.read_to_string(&mut answer).await.unwrap();
    assert_eq!(answer, "exit code 3");
    caller.write_all(b"still open").await.unwrap();
    drop(caller);
    splicing.await.unwrap();
}
