//! `backup`, which streams the keys and the whole database.

use bytes::Bytes;
use futures::stream::{self, Stream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use towline_link::wire::v1::BackupResponse;
use towline_model::Operator;

use crate::content;
use crate::error::{CommandError, Result};
use crate::hub::Hub;
use crate::store::Store;

/// How many lines wait for a slow reader, and how many are joined before they are sent.
const BUFFERED_LINES: usize = 64;
const MAX_MESSAGE_BYTES: usize = 1 << 20;

/// Streams a backup from one snapshot, which holds up no write. If it fails half way, the error is
/// the stream's last item.
pub async fn backup(
    hub: &Hub,
    operator: &Operator,
) -> Result<impl Stream<Item = Result<BackupResponse>> + use<>> {
    // A hub whose disk is full must still give a backup.
    if let Err(error) = audit_backup(hub, operator).await {
        tracing::warn!(
            "{} takes a backup, which cannot be put in the audit log: {error}",
            operator.name
        );
    }
    let header = hub
        .data_dir
        .backup_header()
        .map_err(|error| CommandError::BackupHeader(error.to_string()))?;

    let (line_sender, line_receiver) = mpsc::channel(BUFFERED_LINES);
    // The task ends by itself if the reader leaves, and its result is awaited below.
    let dump = tokio::spawn(dump_database(hub.store.clone(), line_sender));
    let failure = stream::once(dump).filter_map(|joined| async {
        match joined {
            Ok(Err(error)) => Some(Err(error)),
            // After a panic the backup lacks its last line, by which a reader knows it as cut off.
            Ok(Ok(())) | Err(_) => None,
        }
    });

    let lines = stream::iter([header]).chain(ReceiverStream::new(line_receiver));
    let messages = lines
        .ready_chunks(BUFFERED_LINES)
        .flat_map(|lines| stream::iter(into_messages(&lines)));
    Ok(messages.map(Ok).chain(failure))
}

async fn audit_backup(hub: &Hub, operator: &Operator) -> Result<()> {
    let change = hub.reconciler.begin().await?;
    change.commit_as(operator, "backup", "").await
}

async fn dump_database(store: Store, lines: mpsc::Sender<String>) -> Result<()> {
    // The inspection rebuilds what it can. If it fails, the rest is still worth saving.
    _ = store.inspect().await;

    let mut tx = store.read().await?;
    tx.verify_for_backup().await?;
    content::require_sound_charts(&mut tx).await?;
    Ok(tx.dump_backup(&lines).await?)
}

fn into_messages(lines: &[String]) -> Vec<BackupResponse> {
    let text = Bytes::from(lines.join("\n") + "\n");
    text.chunks(MAX_MESSAGE_BYTES)
        .map(|part| BackupResponse {
            data: text.slice_ref(part),
        })
        .collect()
}
