//! Hands the assignments and updates that arrive to the host, and says what the hub must be told.

use std::mem::discriminant;
use std::sync::{Mutex, MutexGuard, PoisonError};

use tokio::sync::Notify;
use towline_link::wire::v1::sync_request::Message as Outbound;
use towline_link::wire::v1::{
    AssignmentPart, BaseSums, BaseSumsRequest, PartialAssignment, UpdateBase, WholeUpdateRequest,
};
use towline_link::wire::{self, AssignmentUpdate};

use super::assignment_buffer::AssignmentBuffer;
use super::error::{ConnectionEnd, Disconnect};
use super::host::{LinkHost, Outbox};

/// Receives assignments. It outlasts a connection, so that a transfer can resume.
#[derive(Default)]
pub struct AssignmentReceiver {
    buffer: AssignmentBuffer,
    /// Whether the last update did not fit. Unless the next hello said so, the hub would send that
    /// update again, and a whole one that had broken off would start from its beginning.
    wants_whole: bool,
}

impl AssignmentReceiver {
    /// Tells the hub where to resume. It is `None` if no transfer is under way.
    pub fn resume_point(&self) -> Option<PartialAssignment> {
        self.buffer.resume_point()
    }

    /// Tells the hub what its first update can build on.
    pub fn update_base(&self, host: &impl LinkHost) -> UpdateBase {
        UpdateBase {
            scripts_digest: host.scripts_digest().to_string(),
            wants_whole: self.wants_whole,
        }
    }

    /// Takes a part of an encoded assignment.
    pub fn add_assignment_part(
        &mut self,
        host: &impl LinkHost,
        part: AssignmentPart,
    ) -> Result<(), Disconnect> {
        if let Some(assignment) = self.buffer.add(part)? {
            self.wants_whole = false;
            host.receive_assignment(assignment);
        }
        Ok(())
    }

    /// Takes a part of an update, and returns the reply to the hub if one is due.
    pub fn add_update_part(
        &mut self,
        host: &impl LinkHost,
        part: AssignmentPart,
    ) -> Result<Option<Outbound>, Disconnect> {
        let Some(encoded) = self.buffer.add(part)? else {
            return Ok(None);
        };
        self.wants_whole = false;

        let error = match AssignmentUpdate::decode(encoded) {
            Ok(update) => match host.receive_update(&update) {
                Ok(()) => return Ok(None),
                Err(error) if update.is_whole() => error,
                Err(error) => {
                    let counter = update.outline.stamp.counter;
                    tracing::info!(
                        "asking for all of assignment {counter}, since its update does not fit: \
                         {error}"
                    );
                    self.wants_whole = true;
                    let request = WholeUpdateRequest { counter };
                    return Ok(Some(Outbound::WholeUpdateRequest(request)));
                }
            },
            Err(error) => error,
        };
        // Asking again would bring the same bytes.
        tracing::error!(
            "the hub sent an assignment that cannot be read, so the stored one stands: {error}"
        );
        Ok(None)
    }
}

/// Describes the large contents that the hub asks about, as far as the host has them.
pub fn answer_sums_request(host: &impl LinkHost, request: BaseSumsRequest) -> Outbound {
    let stamp = wire::decode_stamp(request.base.clone()).ok();
    Outbound::BaseSums(match stamp.and_then(|stamp| host.assignment(&stamp)) {
        Some(base) => wire::base_sums(request, &base),
        None => BaseSums::default(),
    })
}

/// The replies that wait to be sent. A reply replaces an earlier one of its kind.
#[derive(Default)]
pub struct Replies {
    waiting: Mutex<Vec<Outbound>>,
    added: Notify,
}

impl Replies {
    fn waiting(&self) -> MutexGuard<'_, Vec<Outbound>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a reply without waiting.
    pub fn add(&self, reply: Outbound) {
        let mut waiting = self.waiting();
        waiting.retain(|earlier| discriminant(earlier) != discriminant(&reply));
        waiting.push(reply);
        self.added.notify_one();
    }

    /// Sends the replies as they are queued.
    pub async fn send_to(&self, outbox: &Outbox) -> ConnectionEnd {
        loop {
            self.added.notified().await;
            let replies = std::mem::take(&mut *self.waiting());
            for reply in replies {
                // The box keeps the message out of the state of every idle link.
                Box::pin(outbox.send(reply)).await;
            }
        }
    }
}
