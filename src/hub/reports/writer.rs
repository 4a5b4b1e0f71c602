//! Stores the reports of all links in shared transactions, so that one sync to disk serves hundreds
//! of them. Each link has at most one write waiting, which bounds the queue.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use towline_model::text::one_line;
use towline_model::{ClusterName, Digest};

use super::pending::PendingReport;
use super::record::{ReportOutcome, record_report};
use crate::access::require_cluster_key;
use crate::counters::Counters;
use crate::error::{Error, LinkError, Result};
use crate::event;
use crate::reconciler::{Change, Reconciler};
use crate::store::{self, Cluster, LinkOwner};

/// Batches are bounded so that an operator's command never waits long for the write lock.
const MAX_ROWS_PER_BATCH: usize = 4_000;
const MAX_DISCONNECT_CAUSE_BYTES: usize = 200;
/// How long to wait after a failure that the next batch would probably meet too.
const FAILURE_DELAY: Duration = Duration::from_secs(1);

/// Names one link of one agent.
#[derive(Clone)]
pub struct LinkIdentity {
    pub cluster: ClusterName,
    /// The fingerprint of the key that the agent connected with.
    pub key: Digest,
    pub session_id: String,
}

/// Something that happened on a link, and has to be stored.
pub enum LinkEvent {
    /// The agent has sent its hello. `issuer` names the CA of its certificate.
    Connected {
        report: PendingReport,
        issuer: String,
    },
    Reported(PendingReport),
    /// The link has ended. `last_heard` is in Unix seconds.
    Disconnected {
        last_heard: i64,
        cause: String,
    },
}

impl LinkEvent {
    /// Returns how many rows storing this may write: the cluster's own, and one for each status.
    fn row_count(&self) -> usize {
        match self {
            Self::Connected { report, .. } | Self::Reported(report) => {
                1 + report.report.releases.len()
            }
            Self::Disconnected { .. } => 1,
        }
    }
}

struct QueuedWrite {
    link: LinkIdentity,
    event: LinkEvent,
    result: oneshot::Sender<Result<()>>,
}

/// The handle through which links queue their writes.
#[derive(Clone)]
pub struct ReportWriter {
    sender: mpsc::UnboundedSender<Box<QueuedWrite>>,
}

/// The other end of a [`ReportWriter`], which one background task drains.
pub struct ReportQueue {
    receiver: mpsc::UnboundedReceiver<Box<QueuedWrite>>,
}

impl ReportWriter {
    pub fn new() -> (Self, ReportQueue) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self { sender }, ReportQueue { receiver })
    }

    /// Queues the event at once. The future completes when it is committed or refused, and dropping
    /// the future does not withdraw it.
    pub fn write(
        &self,
        link: &LinkIdentity,
        event: LinkEvent,
    ) -> impl Future<Output = Result<()>> + use<> {
        let (result_sender, result_receiver) = oneshot::channel();
        let write = QueuedWrite {
            link: link.clone(),
            event,
            result: result_sender,
        };
        // If the queue is gone, the write is dropped together with its sender.
        _ = self.sender.send(Box::new(write));
        async { result_receiver.await.unwrap_or(Err(Error::ShuttingDown)) }
    }
}

impl ReportQueue {
    /// Waits for a write, and returns it together with those that are queued behind it.
    async fn next_batch(&mut self) -> Vec<Box<QueuedWrite>> {
        let mut batch = Vec::new();
        let mut rows = 0;
        let mut next = self.receiver.recv().await;
        while let Some(write) = next.take() {
            rows += write.event.row_count();
            batch.push(write);
            if rows < MAX_ROWS_PER_BATCH {
                next = self.receiver.try_recv().ok();
            }
        }
        batch
    }

    /// Stores the queued writes in batches, as the replica with this id. It never returns.
    pub async fn run(
        mut self,
        reconciler: Arc<Reconciler>,
        counters: Arc<Counters>,
        replica_id: String,
    ) {
        // These are the halves of batches that failed. The last one is tried next.
        let mut retries: Vec<Vec<Box<QueuedWrite>>> = Vec::new();
        loop {
            let mut batch = retries.pop().unwrap_or_default();
            if batch.is_empty() {
                batch = self.next_batch().await;
            }

            match write_batch(&reconciler, &replica_id, &batch).await {
                Ok(results) => {
                    counters.reports_stored.inc_by(batch.len() as u64);
                    for (write, result) in batch.into_iter().zip(results) {
                        _ = write.result.send(result);
                    }
                }
                // Halving finds the cluster at fault, which must not end the others' links.
                Err(error) if is_caused_by_one_cluster(&error) && batch.len() > 1 => {
                    retries.push(batch.split_off(batch.len() / 2));
                    retries.push(batch);
                }
                Err(error) => {
                    for write in batch {
                        _ = write.result.send(Err(error.clone()));
                    }
                    if !is_caused_by_one_cluster(&error) {
                        tokio::time::sleep(FAILURE_DELAY).await;
                    }
                }
            }
        }
    }
}

/// Returns whether a batch that failed like this may succeed without one of its clusters.
fn is_caused_by_one_cluster(error: &Error) -> bool {
    matches!(error, Error::UnconfirmedCredential(_))
}

/// Stores a batch in one transaction, and returns the result for each write. An error of the whole
/// means that nothing was stored.
async fn write_batch(
    reconciler: &Arc<Reconciler>,
    replica_id: &str,
    batch: &[Box<QueuedWrite>],
) -> Result<Vec<Result<()>>> {
    let mut change = reconciler.begin().await?;
    let mut results = Vec::with_capacity(batch.len());
    let mut to_replan = BTreeSet::new();
    for write in batch {
        match record_event(&mut change, replica_id, &write.link, &write.event).await? {
            ReportOutcome::Stored => results.push(Ok(())),
            ReportOutcome::NeedsReplanning => {
                to_replan.insert(write.link.cluster.clone());
                results.push(Ok(()));
            }
            ReportOutcome::Refused(refusal) => results.push(Err(refusal)),
        }
    }

    let to_replan: Vec<_> = to_replan.into_iter().collect();
    change.replan_or_defer(&to_replan).await?;
    change.commit().await?;
    Ok(results)
}

async fn record_event(
    change: &mut Change,
    replica_id: &str,
    link: &LinkIdentity,
    event: &LinkEvent,
) -> store::Result<ReportOutcome> {
    let name = link.cluster.as_str();
    let row = match require_cluster_key(change.tx.row(&link.cluster), name, link.key) {
        Ok(row) => row,
        Err(refusal) => return Ok(ReportOutcome::Refused(refusal.into())),
    };
    let mut cluster = Cluster::clone(&row.cluster);
    let stored_link = StoredLink::of(&cluster, &link.session_id);

    match event {
        LinkEvent::Connected { report, issuer } => {
            cluster.offline = false;
            cluster.issuer = issuer.clone();
            cluster.link = Some(LinkOwner {
                replica: replica_id.to_owned(),
                session: link.session_id.clone(),
            });
            let message = format!("agent {} has connected", report.agent.version);
            change.note(name, "Connected", &message);
            record_report(change, &row, cluster, report).await
        }
        LinkEvent::Reported(report) => {
            if stored_link != StoredLink::This {
                return Ok(ReportOutcome::Refused(LinkError::Replaced.into()));
            }
            record_report(change, &row, cluster, report).await
        }
        LinkEvent::Disconnected { last_heard, cause } => {
            if stored_link == StoredLink::This {
                cluster.link = None;
                cluster.offline = cluster.attributes.is_declared_offline;
                cluster.last_seen = Some(*last_heard);
                change.tx.save_cluster(cluster);
            }
            // The cluster is still connected if a newer link has replaced this one.
            if stored_link != StoredLink::Other {
                let cause = one_line(cause, MAX_DISCONNECT_CAUSE_BYTES);
                change.add_event(event::warning(change.now(), name, "Disconnected", &cause));
            }
            Ok(ReportOutcome::Stored)
        }
    }
}

/// Which link the database lists for a cluster, from the point of view of one session.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StoredLink {
    This,
    Other,
    Absent,
}

impl StoredLink {
    /// Compares the cluster's stored link with the one that has this session id.
    pub fn of(cluster: &Cluster, session_id: &str) -> Self {
        match &cluster.link {
            Some(link) if link.session == session_id => Self::This,
            Some(_) => Self::Other,
            None => Self::Absent,
        }
    }
}

#[cfg(test)]
mod tests {
    use towline_model::Labels;

    use super::*;

    #[test]
    fn a_session_knows_whether_it_has_been_replaced() {
        for (case, stored_session, expected) in [
            ("its own link is stored", Some("own"), StoredLink::This),
            ("a newer link is stored", Some("newer"), StoredLink::Other),
            ("no link is stored", None, StoredLink::Absent),
        ] {
            let mut cluster = Cluster::new("site".parse().unwrap(), Labels::new(), 0);
            cluster.link = stored_session.map(|session| LinkOwner {
                replica: "replica".to_owned(),
                session: session.to_owned(),
            });
            assert_eq!(StoredLink::of(&cluster, "own"), expected, "{case}");
        }
    }
}
