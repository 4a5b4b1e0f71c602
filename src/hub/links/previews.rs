//! Asks a connected agent what a change to one release would do. Nothing of it is stored.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tonic::Status;
use towline_link::trust::random_id;
use towline_link::wire::MAX_DIFF_BYTES;
use towline_link::wire::v1::AnswerPreviewRequest;
use towline_model::text::one_line;
use towline_model::{ClusterName, MAX_MESSAGE_BYTES};

use super::links::Link;

pub const PATIENCE: Duration = Duration::from_secs(60);

struct Call {
    cluster: ClusterName,
    preview: Bytes,
    answer: oneshot::Sender<AnswerPreviewRequest>,
}

#[derive(Default)]
pub struct Previews(Mutex<HashMap<String, Call>>);

/// Ends a call, however its caller goes.
struct Open<'a>(&'a Previews, String);

impl Drop for Open<'_> {
    fn drop(&mut self) {
        self.0.calls().remove(&self.1);
    }
}

fn unknown() -> Status {
    Status::not_found("nobody waits for that preview")
}

impl Previews {
    fn calls(&self) -> MutexGuard<'_, HashMap<String, Call>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The diff, or why there is none.
    pub async fn ask(
        &self,
        cluster: &ClusterName,
        link: &Link,
        preview: Bytes,
    ) -> Result<String, String> {
        let open = Open(self, random_id());
        let (answer, answered) = oneshot::channel();
        self.calls().insert(
            open.1.clone(),
            Call {
                cluster: cluster.clone(),
                preview,
                answer,
            },
        );
        let asking = async {
            let _turn = link.preview_turn.lock().await;
            link.preview.send_replace(open.1.clone());
            answered.await.ok()
        };
        match tokio::time::timeout(PATIENCE, link.ended.run_until_cancelled(asking)).await {
            Ok(Some(Some(answer))) if answer.error.is_empty() => {
                let diff = &answer.diff[..answer.diff.floor_char_boundary(MAX_DIFF_BYTES)];
                Ok(diff.replace(|c: char| c.is_control() && c != '\n', " "))
            }
            Ok(Some(Some(answer))) => Err(one_line(&answer.error, MAX_MESSAGE_BYTES)),
            Ok(_) => Err("the agent disconnected before it answered".to_owned()),
            Err(_) => Err(format!(
                "the agent did not answer within {} s",
                PATIENCE.as_secs()
            )),
        }
    }

    pub fn fetch(&self, cluster: &ClusterName, id: &str) -> Result<Bytes, Status> {
        self.calls()
            .get(id)
            .filter(|call| call.cluster == *cluster)
            .map(|call| call.preview.clone())
            .ok_or_else(unknown)
    }

    pub fn answer(
        &self,
        cluster: &ClusterName,
        answer: AnswerPreviewRequest,
    ) -> Result<(), Status> {
        self.fetch(cluster, &answer.id)?;
        let call = self.calls().remove(&answer.id).ok_or_else(unknown)?;
        call.answer.send(answer).map_err(|_| unknown())
    }
}
