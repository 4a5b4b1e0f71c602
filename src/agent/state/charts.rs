//! Gets a chart from the cluster's own copy, and fills that from the hub. A transfer resumes where it broke.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Semaphore, watch};
use tonic::transport::Channel;
use towline_link::net::Retry;
use towline_link::wire::v1::FetchChartRequest;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_model::{ChartRef, Digest};

use super::Complaints;
use super::blobs::{Blobs, CHUNK_BYTES};
use crate::release::{Error, Result};

/// Few enough to leave a slow link room for heartbeats.
const PARALLEL_TRANSFERS: usize = 4;

/// The link, while there is one.
#[derive(Clone)]
pub struct Connection {
    pub client: AgentServiceClient<Channel>,
    pub session: String,
}

type Reading = tokio::sync::Mutex<Option<Bytes>>;

pub struct Charts {
    pub connection: watch::Sender<Option<Connection>>,
    /// One for each chart that is being read, so that all who want it at one time share one reading.
    locks: Mutex<HashMap<Digest, Weak<Reading>>>,
    transfers: Semaphore,
    /// Set by each piece. On a slow link heartbeats queue behind those.
    pub has_received: AtomicBool,
}

impl Default for Charts {
    fn default() -> Self {
        Self {
            connection: watch::Sender::default(),
            locks: Mutex::default(),
            transfers: Semaphore::new(PARALLEL_TRANSFERS),
            has_received: AtomicBool::new(false),
        }
    }
}

enum Interruption {
    Link(String),
    Storage(Error),
}

impl Charts {
    /// Waits for the hub for as long as it takes, if the chart is not stored.
    pub async fn get(&self, blobs: &Blobs, chart: &ChartRef) -> Result<Bytes> {
        let lock = self.lock_for(chart.digest);
        let mut shared = lock.lock().await;
        if let Some(archive) = &*shared {
            return Ok(archive.clone());
        }
        let mut archive = blobs.read(chart.into()).await?;
        // What has come of the next chunk, which a bad link may need many tries for.
        let mut received = Vec::new();
        let mut connections = self.connection.subscribe();
        let mut retry = Retry::new(Duration::from_secs(1), Duration::from_secs(30));
        let mut complaints = Complaints::default();
        while archive.len() < chart.size as usize {
            let connection = connections
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|connection| connection.clone());
            let Some(connection) = connection else {
                continue;
            };
            // A dead connection says nothing by itself; it is the link that notices.
            let interruption = tokio::select! {
                ended = self.transfer(connection, blobs, chart, &mut archive, &mut received) => ended.err(),
                _ = connections.changed() => None,
            };
            match interruption {
                Some(Interruption::Storage(error)) => return Err(error),
                Some(Interruption::Link(cause)) => {
                    complaints.add(format!(
                        "the transfer of chart {} {} stopped, and will resume: {cause}",
                        chart.name, chart.version
                    ));
                    _ = tokio::time::timeout(retry.next_delay(), connections.changed()).await;
                }
                None => {}
            }
        }
        if Digest::of(&archive) != chart.digest {
            blobs.discard(chart.digest).await?;
            return Err(Error::new(
                format!("the stored chart does not have the digest {}", chart.digest),
                "it will be fetched again",
            ));
        }
        Ok(shared.insert(archive.into()).clone())
    }

    /// Like `get`, for one that is not needed yet.
    pub async fn store(&self, blobs: &Blobs, chart: &ChartRef) -> Result<()> {
        if blobs.is_complete(chart.into()).await? {
            Ok(())
        } else {
            self.get(blobs, chart).await.map(drop)
        }
    }

    fn lock_for(&self, digest: Digest) -> Arc<Reading> {
        let mut locks = self.locks.lock().unwrap_or_else(PoisonError::into_inner);
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks
            .get(&digest)
            .and_then(Weak::upgrade)
            .unwrap_or_default();
        locks.insert(digest, Arc::downgrade(&lock));
        lock
    }

    /// `archive` only ever grows by a chunk that has been stored.
    async fn transfer(
        &self,
        connection: Connection,
        blobs: &Blobs,
        chart: &ChartRef,
        archive: &mut Vec<u8>,
        received: &mut Vec<u8>,
    ) -> std::result::Result<(), Interruption> {
        let _slot = self.transfers.acquire().await;
        let broken = |status: tonic::Status| Interruption::Link(status.message().to_owned());
        let Connection {
            mut client,
            session,
        } = connection;
        let request = FetchChartRequest {
            session,
            digest: chart.digest.to_string(),
            offset: (archive.len() + received.len()) as u64,
        };
        let mut parts = client
            .fetch_chart(request)
            .await
            .map_err(broken)?
            .into_inner();
        while archive.len() < chart.size as usize {
            let wanted = CHUNK_BYTES.min(chart.size as usize - archive.len());
            while received.len() < wanted {
                let part = parts
                    .message()
                    .await
                    .map_err(broken)?
                    .ok_or_else(|| Interruption::Link("the hub sent too little".to_owned()))?;
                received.extend_from_slice(&part.data);
                self.has_received.store(true, Relaxed);
            }
            blobs
                .write_chunk(
                    chart.digest,
                    archive.len() / CHUNK_BYTES,
                    &received[..wanted],
                )
                .await
                .map_err(Interruption::Storage)?;
            archive.extend(received.drain(..wanted));
        }
        Ok(())
    }
}
