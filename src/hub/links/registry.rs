//! Which agents are connected. Each cluster has at most one link.

use std::collections::HashMap;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use towline_link::trust::random_id;
use towline_link::wire::v1::TunnelCall;
use towline_model::{ClusterName, Digest};

use super::now;

pub const PROBE_PATIENCE: Duration = Duration::from_secs(5);
const MAX_TUNNEL_CALLS: usize = 64;

pub struct Link {
    pub session: String,
    key: Digest,
    /// 0 until its first report is stored, so that "connected" never vouches for an earlier one.
    last_heard: AtomicI64,
    /// The cluster's plan or identity has changed.
    pub changed: Notify,
    pub probe: Notify,
    pub answered: Notify,
    /// The last that was called for. An agent is given one at a time.
    pub preview: watch::Sender<String>,
    pub preview_turn: tokio::sync::Mutex<()>,
    /// Those that the agent is still to hear of.
    tunnel_calls: Mutex<Vec<TunnelCall>>,
    pub has_tunnel_calls: Notify,
    pub ended: CancellationToken,
}

impl Link {
    pub fn heard(&self) {
        self.last_heard.store(now(), Ordering::Relaxed);
    }

    pub fn last_heard(&self) -> Option<i64> {
        Some(self.last_heard.load(Ordering::Relaxed)).filter(|time| *time > 0)
    }

    pub fn call_for_tunnel(&self, call: TunnelCall) -> Result<(), String> {
        let mut calls = self
            .tunnel_calls
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if calls.len() >= MAX_TUNNEL_CALLS {
            return Err("the agent does not read what the hub sends".to_owned());
        }
        calls.push(call);
        self.has_tunnel_calls.notify_one();
        Ok(())
    }

    pub fn take_tunnel_calls(&self) -> Vec<TunnelCall> {
        std::mem::take(
            &mut self
                .tunnel_calls
                .lock()
                .unwrap_or_else(PoisonError::into_inner),
        )
    }

    pub async fn answers(&self) -> bool {
        let answered = self.answered.notified();
        self.probe.notify_one();
        tokio::select! {
            () = answered => true,
            () = self.ended.cancelled() => false,
            () = tokio::time::sleep(PROBE_PATIENCE) => false,
        }
    }
}

#[derive(Default)]
pub struct Links(Mutex<HashMap<ClusterName, Arc<Link>>>);

impl Links {
    fn map(&self) -> MutexGuard<'_, HashMap<ClusterName, Arc<Link>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, cluster: &ClusterName) -> Option<Arc<Link>> {
        self.map().get(cluster).cloned()
    }

    /// When the holder of `key` was last heard, if it is connected.
    pub fn heard_from(&self, cluster: &ClusterName, key: Digest) -> Option<i64> {
        self.get(cluster)
            .filter(|link| link.key == key)?
            .last_heard()
    }

    pub fn count(&self) -> usize {
        self.map().len()
    }

    /// Makes the caller the cluster's link. `None` if the same identity is connected and answers: the caller is a clone.
    pub async fn claim(&self, cluster: &ClusterName, key: Digest) -> Option<Arc<Link>> {
        let link = Arc::new(Link {
            session: random_id(),
            key,
            last_heard: AtomicI64::new(0),
            changed: Notify::new(),
            probe: Notify::new(),
            answered: Notify::new(),
            preview: watch::Sender::default(),
            preview_turn: tokio::sync::Mutex::default(),
            tunnel_calls: Mutex::default(),
            has_tunnel_calls: Notify::new(),
            ended: CancellationToken::new(),
        });
        loop {
            let holder = self
                .map()
                .entry(cluster.clone())
                .or_insert_with(|| link.clone())
                .clone();
            if Arc::ptr_eq(&holder, &link) {
                return Some(link);
            }
            if holder.key == key && holder.answers().await {
                return None;
            }
            self.release(cluster, &holder);
        }
    }

    pub fn release(&self, cluster: &ClusterName, link: &Arc<Link>) {
        link.ended.cancel();
        let mut map = self.map();
        if map
            .get(cluster)
            .is_some_and(|holder| Arc::ptr_eq(holder, link))
        {
            map.remove(cluster);
        }
    }
}
