//! Puts an assignment together from the parts in which the hub sends it.

use bytes::{Bytes, BytesMut};
use towline_link::wire::v1::{AssignmentPart, PartialAssignment};
use towline_model::MAX_ASSIGNMENT_BYTES;

use super::error::Disconnect;

/// The parts that have come so far. It outlasts a connection, so that the transfer can resume.
#[derive(Default)]
pub struct AssignmentBuffer {
    /// The digest of the whole assignment, which the first part gives.
    digest: String,
    bytes: BytesMut,
}

impl AssignmentBuffer {
    /// Tells the hub where to resume. It is `None` if no transfer is under way.
    pub fn resume_point(&self) -> Option<PartialAssignment> {
        (!self.bytes.is_empty()).then(|| PartialAssignment {
            digest: self.digest.clone(),
            length: self.bytes.len() as u64,
        })
    }

    /// Adds a part, and returns the assignment if it is now whole. After that, and after an error,
    /// the buffer is empty.
    pub fn add(&mut self, part: AssignmentPart) -> Result<Option<Bytes>, Disconnect> {
        let mut buffer = std::mem::take(self);
        if part.offset == 0 {
            buffer = Self {
                digest: part.digest,
                bytes: BytesMut::new(),
            };
        }

        if part.size > MAX_ASSIGNMENT_BYTES as u64 {
            return Err(Disconnect::AssignmentTooLarge);
        }
        let follows_on = part.offset == buffer.bytes.len() as u64;
        if !follows_on || part.offset + part.data.len() as u64 > part.size {
            return Err(Disconnect::AssignmentPartsMismatch);
        }

        buffer.bytes.extend_from_slice(&part.data);
        if buffer.bytes.len() as u64 == part.size {
            return Ok(Some(buffer.bytes.freeze()));
        }
        *self = buffer;
        Ok(None)
    }
}
