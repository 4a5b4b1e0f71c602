//! Stores what all links have to say in shared transactions, so that one sync to disk serves hundreds of reports.
//! Each link has at most one job waiting, which bounds the queue.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tonic::{Code, Status};
use towline_model::text::one_line;
use towline_model::{ClusterName, Digest};

use super::change::{Change, event};
use super::reports::{self, Account};
use super::{Hub, guard};
use crate::store::{Cluster, Presence};

/// So that an operator's command never waits long for the write lock.
const MAX_BATCH: usize = 2_000;

pub enum LinkEvent {
    /// With the CA of its certificate.
    Hello(Account, String),
    News(Account),
    Gone {
        last_heard: i64,
        cause: String,
    },
}

pub struct Job {
    cluster: ClusterName,
    key: Digest,
    session: String,
    word: LinkEvent,
    done: oneshot::Sender<Result<(), Status>>,
}

pub struct ReportWriter(mpsc::UnboundedSender<Box<Job>>);

impl ReportWriter {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Box<Job>>) {
        let (jobs, queue) = mpsc::unbounded_channel();
        (Self(jobs), queue)
    }

    /// Returns once it is committed.
    pub fn store(
        &self,
        cluster: &ClusterName,
        key: Digest,
        session: &str,
        word: LinkEvent,
    ) -> impl Future<Output = Result<(), Status>> + use<> {
        let (done, answer) = oneshot::channel();
        _ = self.0.send(Box::new(Job {
            cluster: cluster.clone(),
            key,
            session: session.to_owned(),
            word,
            done,
        }));
        async {
            answer
                .await
                .unwrap_or_else(|_| Err(Status::unavailable("the hub is stopping")))
        }
    }
}

/// The inner error is that link's alone. Success says whether the cluster has to be planned again.
async fn carry_out(
    change: &mut Change,
    Job {
        cluster: name,
        key,
        session,
        word,
        ..
    }: &Job,
) -> Result<Result<bool, Status>, Status> {
    let row = match guard::speaks_for(change.tx.row(name), name.as_str(), *key) {
        Ok(row) => row,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let cluster = Cluster::clone(&row.cluster);
    let has_link = row
        .cluster
        .link
        .as_ref()
        .is_some_and(|link| link.session == *session);
    Ok(match word {
        LinkEvent::Hello(account, issuer) => {
            let link = Some(Presence {
                replica: change.hub.replica.clone(),
                session: session.clone(),
            });
            change.note(
                name.as_str(),
                "Connected",
                &format!("agent {} has connected", account.facts.version),
            );
            reports::absorb(
                change,
                &row,
                Cluster {
                    offline: false,
                    link,
                    issuer: issuer.clone(),
                    ..cluster
                },
                account,
            )
            .await?
        }
        LinkEvent::News(account) if has_link => {
            reports::absorb(change, &row, cluster, account).await?
        }
        LinkEvent::News(_) => Err(replaced()),
        LinkEvent::Gone { last_heard, cause } => {
            if has_link {
                change.tx.save_cluster(Cluster {
                    link: None,
                    last_seen: Some(*last_heard),
                    ..cluster
                });
            }
            // One that a newer link has replaced is no loss.
            if has_link || row.cluster.link.is_none() {
                change.alert(event(
                    name.as_str(),
                    true,
                    "Disconnected",
                    &one_line(cause, 200),
                ));
            }
            Ok(false)
        }
    })
}

pub fn replaced() -> Status {
    Status::aborted("a newer connection has replaced this one")
}

async fn store_all(hub: &Arc<Hub>, jobs: &[Box<Job>]) -> Result<Vec<Result<bool, Status>>, Status> {
    let mut change = Change::begin(hub).await?;
    let mut results = Vec::new();
    for job in jobs {
        results.push(carry_out(&mut change, job).await?);
    }
    let due = jobs
        .iter()
        .zip(&results)
        .filter(|(_, result)| matches!(result, Ok(true)))
        .map(|(job, _)| job.cluster.clone());
    change
        .replan(&Vec::from_iter(std::collections::BTreeSet::from_iter(due)))
        .await?;
    change.commit().await?;
    hub.metrics.reports.inc_by(jobs.len() as u64);
    Ok(results)
}

pub async fn run(hub: Arc<Hub>, mut queue: mpsc::UnboundedReceiver<Box<Job>>) {
    let mut batches: Vec<Vec<Box<Job>>> = Vec::new();
    loop {
        let mut jobs = batches.pop().unwrap_or_default();
        if jobs.is_empty() {
            queue.recv_many(&mut jobs, MAX_BATCH).await;
        }
        match store_all(&hub, &jobs).await {
            Ok(results) => jobs
                .into_iter()
                .zip(results)
                .for_each(|(job, result)| _ = job.done.send(result.map(drop))),
            // One of the clusters cannot be planned, and must not take the others' links with it.
            Err(status) if status.code() == Code::FailedPrecondition && jobs.len() > 1 => {
                batches.push(jobs.split_off(jobs.len() / 2));
                batches.push(jobs);
            }
            Err(status) => {
                jobs.into_iter()
                    .for_each(|job| _ = job.done.send(Err(status.clone())));
                if status.code() != Code::FailedPrecondition {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}
