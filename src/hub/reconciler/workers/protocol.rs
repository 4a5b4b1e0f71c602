//! What the hub and a worker say to each other. Both are the same binary, so nothing here has to
//! stay the same between releases.
//!
//! Everything travels in frames: a length of four bytes, and then that many bytes. A request is one
//! frame. The answer has the frames of one reply for each of the first jobs, and then an empty one.

use std::borrow::Cow;
use std::time::Duration;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};
use towline_model::{Digest, Document, DocumentId, RevisionContent};
use towline_plan::expand::{Reads, TargetCluster};

pub const LENGTH_BYTES: usize = size_of::<u32>();

/// A batch of expansions to render.
#[derive(Serialize, Deserialize)]
pub struct Request<'a> {
    pub revisions: Vec<Cow<'a, RevisionContent>>,
    /// The documents that the hub has looked up. `None` is one that does not exist.
    pub documents: Vec<(DocumentId, Option<Document>)>,
    /// Each job has the index of its revision.
    pub jobs: Vec<(usize, TargetCluster)>,
}

/// The first frame of a reply.
#[derive(Serialize, Deserialize)]
pub enum Heading {
    /// A frame with the outline's JSON follows, and then one with each packed payload.
    Expanded {
        reads: Reads,
        /// The digest of each payload.
        payloads: Vec<Digest>,
        time_taken: Duration,
    },
    /// The job needs these documents too.
    Unread(Vec<DocumentId>),
    /// The job went past a limit without noticing, and the worker ends.
    Stopped {
        reason: String,
        time_taken: Duration,
    },
}

/// The reply to one job.
pub struct Reply {
    pub heading: Heading,
    /// The frames that follow the heading.
    pub frames: Vec<Bytes>,
}

/// All that a worker said to one request.
#[derive(Default)]
pub struct Answer {
    pub replies: Vec<Reply>,
    /// Whether the worker was gone before it had said what became of its current job.
    pub is_cut_off: bool,
}

pub fn push_frame(output: &mut Vec<u8>, frame: &[u8]) {
    output.extend((frame.len() as u32).to_be_bytes());
    output.extend(frame);
}

fn take_frame(input: &mut Bytes) -> Option<Bytes> {
    let length = input.try_get_u32().ok()? as usize;
    (length <= input.len()).then(|| input.split_to(length))
}

fn take_reply(heading: &[u8], input: &mut Bytes) -> Option<Reply> {
    let heading = serde_json::from_slice(heading).ok()?;
    let frame_count = match &heading {
        Heading::Expanded { payloads, .. } => 1 + payloads.len(),
        Heading::Unread(_) | Heading::Stopped { .. } => 0,
    };
    let frames = (0..frame_count)
        .map(|_| take_frame(input))
        .collect::<Option<_>>()?;
    Some(Reply { heading, frames })
}

impl Answer {
    /// Reads as many whole replies as there are.
    pub fn decode(mut input: Bytes) -> Self {
        let mut answer = Self::default();
        while let Some(heading) = take_frame(&mut input) {
            if heading.is_empty() {
                return answer;
            }
            let Some(reply) = take_reply(&heading, &mut input) else {
                break;
            };
            let is_last = matches!(reply.heading, Heading::Stopped { .. });
            answer.replies.push(reply);
            if is_last {
                return answer;
            }
        }
        answer.is_cut_off = true;
        answer
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_that_ends_early_keeps_only_its_whole_replies() {
        let heading = Heading::Expanded {
            reads: Reads::default(),
            payloads: vec![Digest::of(b"")],
            time_taken: Duration::ZERO,
        };
        let mut reply = Vec::new();
        for frame in [
            &serde_json::to_vec(&heading).unwrap()[..],
            b"outline",
            b"payload",
        ] {
            push_frame(&mut reply, frame);
        }
        let mut whole = reply.repeat(2);
        push_frame(&mut whole, b"");

        for length in 0..=whole.len() {
            let answer = Answer::decode(whole[..length].to_vec().into());
            assert_eq!(answer.replies.len(), length / reply.len());
            assert_eq!(answer.is_cut_off, length < whole.len());
        }
    }
}
