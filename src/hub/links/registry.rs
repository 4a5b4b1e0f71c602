//! The links that this process holds. Each cluster has at most one.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;
use towline_link::trust::random_id;
use towline_link::wire::v1::TunnelCall;
use towline_model::{ClusterName, Digest};

use crate::error::AgentCallError;

/// How long an agent has to answer a probe before its link is taken for dead.
pub const PROBE_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_QUEUED_TUNNEL_CALLS: usize = 64;
/// How many sessions are woken before the hub's other tasks get a turn.
const SESSIONS_WOKEN_AT_ONCE: usize = 16;
/// The value of [`Link::last_heard`] until the link's hello is stored.
const NEVER_HEARD: i64 = 0;

/// The signals between the session that serves an agent's stream and the rest of the hub.
pub struct Link {
    /// A random id that tells this link from the cluster's earlier and later ones.
    pub session_id: String,
    /// The fingerprint of the key that the agent connected with.
    key: Digest,
    /// This is set only once the link's hello is stored. A cluster that shows as connected thus
    /// never shows a report from an earlier link.
    last_heard: AtomicI64,
    /// This is notified when the cluster's plan or identity has changed.
    pub cluster_changed: Notify,
    /// This is notified to make the session send a probe.
    pub probe_requested: Notify,
    /// The session notifies this when the agent answers a probe.
    pub probe_answered: Notify,
    /// The id of the last preview that was asked of the agent, if any was.
    pub requested_preview: watch::Sender<Option<String>>,
    /// This is held while a preview is open, since an agent is given one at a time.
    pub(super) preview_lock: tokio::sync::Mutex<()>,
    /// The calls for tunnels that have not been sent to the agent yet.
    tunnel_calls: Mutex<Vec<TunnelCall>>,
    /// This is notified when [`Self::take_tunnel_calls`] has something to give.
    pub tunnel_call_queued: Notify,
    /// This is cancelled when the link is released or replaced.
    pub ended: CancellationToken,
}

impl Link {
    fn new(key: Digest) -> Self {
        Self {
            session_id: random_id(),
            key,
            last_heard: AtomicI64::new(NEVER_HEARD),
            cluster_changed: Notify::new(),
            probe_requested: Notify::new(),
            probe_answered: Notify::new(),
            requested_preview: watch::Sender::default(),
            preview_lock: tokio::sync::Mutex::default(),
            tunnel_calls: Mutex::default(),
            tunnel_call_queued: Notify::new(),
            ended: CancellationToken::new(),
        }
    }

    /// Records that the agent sent a message at `now`.
    pub fn mark_heard(&self, now: i64) {
        self.last_heard.store(now, Ordering::Relaxed);
    }

    /// Returns when the agent last sent a message, or `None` until its hello is stored.
    pub fn last_heard(&self) -> Option<i64> {
        let time = self.last_heard.load(Ordering::Relaxed);
        (time > NEVER_HEARD).then_some(time)
    }

    fn lock_tunnel_calls(&self) -> MutexGuard<'_, Vec<TunnelCall>> {
        self.tunnel_calls
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Queues a call for the session to send. It fails if the queue is full.
    pub(super) fn queue_tunnel_call(&self, call: TunnelCall) -> Result<(), AgentCallError> {
        let mut calls = self.lock_tunnel_calls();
        if calls.len() >= MAX_QUEUED_TUNNEL_CALLS {
            return Err(AgentCallError::NotReading);
        }
        calls.push(call);
        self.tunnel_call_queued.notify_one();
        Ok(())
    }

    /// Empties the queue of calls for tunnels.
    pub fn take_tunnel_calls(&self) -> Vec<TunnelCall> {
        std::mem::take(&mut self.lock_tunnel_calls())
    }

    /// Probes the agent, and returns whether it answers within [`PROBE_TIMEOUT`].
    pub(super) async fn answers_probe(&self) -> bool {
        // The waiter is made before the probe is sent, so that it cannot miss a quick answer.
        let answered = self.probe_answered.notified();
        self.probe_requested.notify_one();
        tokio::select! {
            () = answered => true,
            () = self.ended.cancelled() => false,
            () = tokio::time::sleep(PROBE_TIMEOUT) => false,
        }
    }
}

/// The links of this process, by cluster.
#[derive(Default)]
pub struct Links {
    by_cluster: Mutex<HashMap<ClusterName, Arc<Link>>>,
    /// The clusters whose sessions have yet to be told of a change.
    changed: Mutex<BTreeSet<ClusterName>>,
    changed_has_grown: Notify,
}

impl Links {
    fn lock(&self) -> MutexGuard<'_, HashMap<ClusterName, Arc<Link>>> {
        self.by_cluster
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the cluster's link, if it is to this process.
    pub fn get(&self, cluster: &ClusterName) -> Option<Arc<Link>> {
        self.lock().get(cluster).cloned()
    }

    /// Returns how many agents are connected to this process.
    pub fn count(&self) -> usize {
        self.lock().len()
    }

    /// Returns whether the cluster's link is the one with this session id.
    pub fn has_session(&self, cluster: &ClusterName, session_id: &str) -> bool {
        self.get(cluster)
            .is_some_and(|link| link.session_id == session_id)
    }

    /// Returns when the cluster was last heard, if it is connected here with `key`.
    pub(super) fn last_heard(&self, cluster: &ClusterName, key: Digest) -> Option<i64> {
        let link = self.get(cluster)?;
        if link.key != key {
            return None;
        }
        link.last_heard()
    }

    fn lock_changed(&self) -> MutexGuard<'_, BTreeSet<ClusterName>> {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the cluster's session look at its row again soon, if it has a session here.
    pub fn notify_cluster_changed(&self, cluster: &ClusterName) {
        if self.lock().contains_key(cluster) {
            self.lock_changed().insert(cluster.clone());
            self.changed_has_grown.notify_one();
        }
    }

    /// Wakes the sessions of changed clusters, a few at a time, and never returns. If a whole fleet
    /// were woken at once, every other task would queue behind it, even one with the write lock.
    pub async fn wake_changed_sessions(self: Arc<Self>) {
        for count in (1..=SESSIONS_WOKEN_AT_ONCE).cycle() {
            let next = self.lock_changed().pop_first();
            let Some(cluster) = next else {
                self.changed_has_grown.notified().await;
                continue;
            };
            if let Some(link) = self.get(&cluster) {
                link.cluster_changed.notify_one();
            }
            if count == SESSIONS_WOKEN_AT_ONCE {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Gives the cluster a new link, and ends the one that it had.
    ///
    /// Returns `None` and changes nothing if the present link has the same key and answers a probe.
    /// Two agents then share one identity, and the newcomer is taken for the clone.
    pub async fn claim(&self, cluster: &ClusterName, key: Digest) -> Option<Arc<Link>> {
        let link = Arc::new(Link::new(key));
        loop {
            let holder = self
                .lock()
                .entry(cluster.clone())
                .or_insert_with(|| link.clone())
                .clone();
            if Arc::ptr_eq(&holder, &link) {
                return Some(link);
            }
            if holder.key == key && holder.answers_probe().await {
                return None;
            }
            self.release(cluster, &holder);
        }
    }

    /// Ends `link`. If a newer link has replaced it already, that one stays.
    pub fn release(&self, cluster: &ClusterName, link: &Arc<Link>) {
        link.ended.cancel();
        let mut links = self.lock();
        let is_holder = links
            .get(cluster)
            .is_some_and(|holder| Arc::ptr_eq(holder, link));
        if is_holder {
            links.remove(cluster);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    async fn answer_probe_after(link: Arc<Link>, seconds: u64) {
        link.probe_requested.notified().await;
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        link.probe_answered.notify_waiters();
    }

    #[tokio::test(start_paused = true)]
    async fn a_newcomer_replaces_a_link_unless_the_same_identity_answers_on_it() {
        let cluster: ClusterName = "site".parse().unwrap();
        let key = Digest::of(b"key");
        let new_key = Digest::of(b"new key");

        for (case, newcomer_key, answer_seconds, is_replaced, seconds_taken) in [
            ("a clone of an agent that answers", key, 4, false, 4),
            ("the agent of a link that is silent", key, 60, true, 5),
            ("a site that enrolled in its place", new_key, 0, true, 0),
        ] {
            let links = Links::default();
            let first = links.claim(&cluster, key).await.unwrap();
            tokio::spawn(answer_probe_after(first.clone(), answer_seconds));
            let began = Instant::now();

            let second = links.claim(&cluster, newcomer_key).await;

            assert_eq!(second.is_some(), is_replaced, "{case}");
            assert_eq!(first.ended.is_cancelled(), is_replaced, "{case}");
            assert_eq!(began.elapsed().as_secs(), seconds_taken, "{case}");
        }
    }

    #[tokio::test]
    async fn releasing_a_replaced_link_leaves_the_newer_one() {
        let cluster: ClusterName = "site".parse().unwrap();
        let links = Links::default();
        let old = links.claim(&cluster, Digest::of(b"old")).await.unwrap();
        let new = links.claim(&cluster, Digest::of(b"new")).await.unwrap();

        links.release(&cluster, &old);

        assert!(links.has_session(&cluster, &new.session_id));
    }
}
