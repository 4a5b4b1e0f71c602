//! `backup` and `ca`.

use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;
use towline_link::trust::{Authorities, Authority, Peer};
use towline_link::wire::v1::{
    self, BackupResponse, ManageAuthoritiesRequest, ManageAuthoritiesResponse,
};
use towline_model::text::counted;
use towline_model::{Operator, Sensitive};

use super::List;
use crate::change::Change;
use crate::{Hub, restore};

/// Each is sent at every handshake.
const MAX_AUTHORITIES: usize = 4;
const MESSAGE_BYTES: usize = 1 << 20;

/// From one snapshot, which holds up no write.
pub async fn backup(hub: &Arc<Hub>, by: &Operator) -> Result<List<BackupResponse>, Status> {
    // A hub whose disk is full must still give a backup.
    if let Err(status) = async { Change::begin(hub).await?.commit_as(by, "backup", "").await }.await
    {
        tracing::warn!(
            "{} takes a backup, which cannot be put in the audit log: {}",
            by.name,
            status.message()
        );
    }
    let heading = restore::heading(&hub.data_dir.key_files)
        .map_err(|error| Status::internal(format!("{error:#}")))?;
    let (lines, receiver) = mpsc::channel(64);
    let store = hub.store.clone();
    let dumping = tokio::spawn(async move {
        // What can be rebuilt is rebuilt first. If that fails, the rest of the database is still worth saving.
        _ = store.inspect().await;
        let mut tx = store.read().await?;
        tx.verify_for_backup().await?;
        crate::archives::require_sound_charts(&mut tx).await?;
        Ok::<_, Status>(tx.dump(&lines).await?)
    });
    let messages = |lines: Vec<String>| {
        let text = Bytes::from(lines.join("\n") + "\n");
        stream::iter(Vec::from_iter(text.chunks(MESSAGE_BYTES).map(|part| {
            BackupResponse {
                data: text.slice_ref(part),
            }
        })))
        .map(Ok)
    };
    let failure = stream::once(async { dumping.await.unwrap_or(Ok(())).err() })
        .filter_map(|error| async { Some(Err(error?)) });
    Ok(stream::iter([heading])
        .chain(ReceiverStream::new(receiver))
        .ready_chunks(64)
        .flat_map(messages)
        .chain(failure)
        .boxed())
}

pub async fn authorities(
    hub: &Arc<Hub>,
    by: &Operator,
    caller: &Peer,
    request: ManageAuthoritiesRequest,
) -> Result<ManageAuthoritiesResponse, Status> {
    let mut change = Change::begin(hub).await?;
    let unusable = |error: towline_link::trust::Error| Status::internal(error.to_string());
    let mut pems = change.tx.authorities().await?;
    let rows = change.tx.rows();
    let before = Authorities::from_pems(&pems).map_err(unusable)?;
    let current = before.current.name();
    let known = Vec::from_iter(before.all().map(Authority::name));
    if request.rotate {
        if pems.len() >= MAX_AUTHORITIES {
            return Err(Status::failed_precondition(format!(
                "the hub has its limit of {MAX_AUTHORITIES} CAs; run `towline ca retire` first"
            )));
        }
        pems.push(Sensitive::new(Authority::generate_pem().map_err(unusable)?));
        change.tx.mark_credentials_as_earlier().await?;
        change.note(
            "",
            "AuthorityRotated",
            "a new CA issues certificates, and the earlier ones are still accepted",
        );
    } else if request.retire {
        let behind = rows
            .iter()
            .filter(|row| known.contains(&row.cluster.issuer) && row.cluster.issuer != current)
            .count();
        if caller.issuer != current && !request.force {
            return Err(Status::failed_precondition(
                "this operator config is from an earlier CA, and would stop working; get a new one with `towline hub admin-config`",
            ));
        } else if behind > 0 && !request.force {
            let sites = counted(behind, "site");
            return Err(Status::failed_precondition(format!(
                "that would lock out {sites}, which `towline ca status` lists; wait until they have connected, or pass --force"
            )));
        }
        pems.drain(..pems.len() - 1);
        change.tx.revoke_earlier_credentials().await?;
        change.note("", "AuthorityRetired", "only the newest CA is accepted");
    }
    if request.rotate || request.retire {
        change.tx.save_authorities(&pems).await?;
        change
            .commit_as(
                by,
                if request.rotate {
                    "ca rotate"
                } else {
                    "ca retire"
                },
                "",
            )
            .await?;
        hub.refresh_keys().await?;
    }
    let listed = |authority: &Authority| {
        let name = authority.name();
        let users = rows
            .iter()
            .filter(|row| row.cluster.issuer == name)
            .map(|row| row.cluster.name.to_string());
        v1::Authority {
            fingerprint: authority.fingerprint().to_string(),
            clusters: users.collect(),
        }
    };
    Ok(ManageAuthoritiesResponse {
        authorities: Authorities::from_pems(&pems)
            .map_err(unusable)?
            .all()
            .map(listed)
            .collect(),
    })
}
