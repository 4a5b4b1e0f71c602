//! Streams a file of the store in reply to a GET, or describes it in reply to a HEAD.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use bytes::Bytes;
use futures::{TryStreamExt, stream};
use http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE, RANGE};
use http::request::Parts;
use http::{HeaderValue, Method, StatusCode};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use towline_model::{Digest, DigestHasher};

use super::NodeStore;
use super::server::{Reply, plain_reply};

const PIECE_BYTES: u64 = 128 << 10;

/// Reads a range of a file, piece by piece.
struct PieceReader {
    file: File,
    rest: Range<u64>,
    /// The digest that the content must have, if all of it is read.
    check: Option<(Digest, DigestHasher)>,
}

impl PieceReader {
    /// The last piece of a damaged blob is an error, so that no client ever has all of it.
    fn read_next(&mut self) -> io::Result<Bytes> {
        let mut piece = vec![0; PIECE_BYTES.min(self.rest.end - self.rest.start) as usize];
        self.file.read_exact_at(&mut piece, self.rest.start)?;
        self.rest.start += piece.len() as u64;
        if let Some((_, hasher)) = &mut self.check {
            hasher.update(&piece);
        }
        if let Some((digest, hasher)) = self.check.take_if(|_| self.rest.is_empty())
            && hasher.finish() != digest
        {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(piece.into())
    }
}

/// Answers with `file`. `digest` is `None` if that is only the start of a blob.
pub fn blob_reply(
    node: Arc<NodeStore>,
    request: &Parts,
    file: File,
    digest: Option<Digest>,
) -> Reply {
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let asked = request
        .headers
        .get(RANGE)
        .and_then(|range| parse_range(range, size));
    let range = asked.clone().unwrap_or(0..size);
    if asked.as_ref().is_some_and(Range::is_empty) {
        return plain_reply(StatusCode::RANGE_NOT_SATISFIABLE, "");
    }

    let mut reply = plain_reply(StatusCode::OK, "");
    let headers = reply.headers_mut();
    headers.insert(CONTENT_LENGTH, (range.end - range.start).into());
    headers.insert(ACCEPT_RANGES, HeaderValue::from_static("bytes"));
    headers.insert(
        CONTENT_TYPE,
        HeaderValue::from_static("application/octet-stream"),
    );
    if asked.is_some() {
        let stated = format!("bytes {}-{}/{size}", range.start, range.end - 1);
        headers.extend(HeaderValue::try_from(stated).map(|value| (CONTENT_RANGE, value)));
        *reply.status_mut() = StatusCode::PARTIAL_CONTENT;
    }
    if request.method == Method::HEAD {
        return reply;
    }

    let check = digest.filter(|_| range == (0..size));
    let reader = PieceReader {
        file,
        rest: range,
        check: check.map(|digest| (digest, DigestHasher::default())),
    };
    let pieces = stream::try_unfold(reader, |mut reader| async move {
        if reader.rest.is_empty() {
            return Ok(None);
        }
        let reading = tokio::task::spawn_blocking(move || Ok(Some((reader.read_next()?, reader))));
        reading.await.map_err(io::Error::other)?
    });
    let frames = pieces
        .map_ok(Frame::data)
        .inspect_err(move |error: &io::Error| {
            if let Some(digest) = digest.filter(|_| error.kind() == io::ErrorKind::InvalidData) {
                tracing::warn!("the stored blob {digest} is damaged, and is deleted");
                _ = node.folder.remove(digest);
                node.blob_lost.notify_one();
            }
        });
    reply.map(|_| StreamBody::new(frames).boxed_unsync())
}

/// Reads `bytes=FIRST-` or `bytes=FIRST-LAST`. HTTP lets a server ignore any other form.
fn parse_range(header: &HeaderValue, size: u64) -> Option<Range<u64>> {
    let (first, last) = header
        .to_str()
        .ok()?
        .strip_prefix("bytes=")?
        .split_once('-')?;
    let end = match last {
        "" => size,
        last => last.parse::<u64>().ok()?.saturating_add(1).min(size),
    };
    Some(first.parse().ok()?..end)
}
