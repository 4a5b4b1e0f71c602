//! Asks an agent that is connected to this process what a change to one release would do.
//!
//! The link carries only the preview's id. The agent then fetches the preview and sends its answer
//! in calls of their own. It asks for the chart apart, and only if it lacks it. The hub stores
//! nothing of a preview.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use tokio::sync::oneshot;
use towline_link::trust::random_id;
use towline_link::wire::v1::{AnswerPreviewRequest, Preview, PreviewPart};
use towline_link::wire::{MAX_DIFF_BYTES, unpack_diff};
use towline_model::text::one_line;
use towline_model::{ClusterName, MAX_STATUS_MESSAGE_BYTES, deflate};

use super::registry::Link;
use crate::error::{AgentCallError, LinkError, Result};

/// How long a preview may take, including its wait behind the agent's other previews.
pub const PREVIEW_TIMEOUT: Duration = Duration::from_secs(60);

struct PendingPreview {
    cluster: ClusterName,
    /// An encoded `v1::Preview`.
    encoded: Bytes,
    answer: oneshot::Sender<AnswerPreviewRequest>,
}

/// The previews that wait for an agent's answer.
#[derive(Default)]
pub struct Previews {
    by_id: Mutex<HashMap<String, PendingPreview>>,
}

/// Forgets a preview when it is dropped, so that a cancelled call leaves nothing behind.
struct RemoveOnDrop<'a> {
    previews: &'a Previews,
    id: &'a str,
}

impl Drop for RemoveOnDrop<'_> {
    fn drop(&mut self) {
        self.previews.lock().remove(self.id);
    }
}

impl Previews {
    fn lock(&self) -> MutexGuard<'_, HashMap<String, PendingPreview>> {
        self.by_id.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Offers an encoded `v1::Preview` to the agent, and returns the diff that it answers with.
    pub(super) async fn ask(
        &self,
        cluster: &ClusterName,
        link: &Link,
        encoded: Bytes,
    ) -> Result<String, AgentCallError> {
        let id = random_id();
        let _cleanup = RemoveOnDrop {
            previews: self,
            id: &id,
        };
        let (answer_sender, answer_receiver) = oneshot::channel();
        let pending = PendingPreview {
            cluster: cluster.clone(),
            encoded,
            answer: answer_sender,
        };
        self.lock().insert(id.clone(), pending);

        let exchange = async {
            let _only_preview = link.preview_lock.lock().await;
            link.requested_preview.send_replace(Some(id.clone()));
            answer_receiver.await.ok()
        };
        let exchange = link.ended.run_until_cancelled(exchange);
        let answer = tokio::time::timeout(PREVIEW_TIMEOUT, exchange)
            .await
            .map_err(|_| AgentCallError::TimedOut(PREVIEW_TIMEOUT))?
            .flatten()
            .ok_or(AgentCallError::Disconnected)?;

        if !answer.error.is_empty() {
            let error = one_line(&answer.error, MAX_STATUS_MESSAGE_BYTES);
            return Err(AgentCallError::Remote(error));
        }
        if answer.packed_diff.is_empty() {
            return Ok(printable_diff(&answer.diff));
        }
        match unpack_diff(&answer.packed_diff) {
            Ok(diff) => Ok(printable_diff(&diff)),
            Err(error) => Err(AgentCallError::Remote(error.to_string())),
        }
    }

    /// Returns an encoded `v1::Preview` that has only `part` of the preview with this id.
    pub async fn fetch(&self, cluster: &ClusterName, id: &str, part: PreviewPart) -> Result<Bytes> {
        let whole = self.whole(cluster, id)?;
        let cutting = tokio::task::spawn_blocking(move || part_of_preview(whole, part));
        let encoded = cutting.await.ok().flatten();
        encoded.ok_or_else(|| LinkError::UnknownPreview.into())
    }

    /// Returns the encoded preview with this id, if it was asked of `cluster`.
    fn whole(&self, cluster: &ClusterName, id: &str) -> Result<Bytes> {
        match self.lock().get(id) {
            Some(pending) if pending.cluster == *cluster => Ok(pending.encoded.clone()),
            _ => Err(LinkError::UnknownPreview.into()),
        }
    }

    /// Hands an agent's answer to the caller that waits for it.
    pub fn answer(&self, cluster: &ClusterName, answer: AnswerPreviewRequest) -> Result<()> {
        // Only the cluster that was asked may answer.
        self.whole(cluster, &answer.id)?;

        let pending = self.lock().remove(&answer.id);
        let pending = pending.ok_or(LinkError::UnknownPreview)?;
        let sent = pending.answer.send(answer);
        sent.map_err(|_| LinkError::UnknownPreview.into())
    }
}

/// Returns `None` if `encoded` is no `v1::Preview`.
fn part_of_preview(encoded: Bytes, part: PreviewPart) -> Option<Bytes> {
    let whole = Preview::decode(encoded.clone()).ok()?;
    let wanted = match part {
        PreviewPart::Unspecified => return Some(encoded),
        PreviewPart::Proposal => Preview {
            packed_assignment: deflate(&whole.assignment).into(),
            has_archive: !whole.archive.is_empty(),
            ..Preview::default()
        },
        PreviewPart::Archive => Preview {
            archive: whole.archive,
            ..Preview::default()
        },
    };
    Some(wanted.encode_to_vec().into())
}

/// Bounds a diff from an agent, and blanks the control characters that a terminal would obey.
fn printable_diff(diff: &str) -> String {
    let bounded = &diff[..diff.floor_char_boundary(MAX_DIFF_BYTES)];
    bounded.replace(|c: char| c.is_control() && c != '\n', " ")
}
