//! An assignment on its way from the hub. What has come of it outlasts the connection.

use bytes::{Bytes, BytesMut};
use tonic::Status;
use towline_link::wire::v1::{AssignmentPart, PartialAssignment};
use towline_model::MAX_ASSIGNMENT_BYTES;

#[derive(Default)]
pub struct Arrival {
    digest: String,
    bytes: BytesMut,
}

impl Arrival {
    pub fn so_far(&self) -> Option<PartialAssignment> {
        (!self.bytes.is_empty()).then(|| PartialAssignment {
            digest: self.digest.clone(),
            length: self.bytes.len() as u64,
        })
    }

    /// Gives the assignment if it is now whole.
    pub fn add(&mut self, part: AssignmentPart) -> Result<Option<Bytes>, Status> {
        let Self {
            mut digest,
            mut bytes,
        } = std::mem::take(self);
        if part.offset == 0 {
            digest = part.digest;
            bytes = BytesMut::new();
        }
        if part.size > MAX_ASSIGNMENT_BYTES as u64 {
            return Err(Status::out_of_range(format!(
                "the assignment is larger than the limit of {} MiB",
                MAX_ASSIGNMENT_BYTES >> 20
            )));
        }
        if part.offset != bytes.len() as u64 || part.offset + part.data.len() as u64 > part.size {
            return Err(Status::data_loss(
                "the parts of the assignment do not fit together",
            ));
        }
        bytes.extend_from_slice(&part.data);
        if bytes.len() as u64 == part.size {
            return Ok(Some(bytes.freeze()));
        }
        *self = Self { digest, bytes };
        Ok(None)
    }
}
