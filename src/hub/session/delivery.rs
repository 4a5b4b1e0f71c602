//! Sends an agent its newest assignment, or as little of that as the agent needs.

use std::convert::Infallible;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use towline_link::wire::v1::sync_response::Message as ToAgent;
use towline_link::wire::v1::{AssignmentPart, BaseSums, Hello, PartialAssignment};
use towline_link::wire::{self, Numbers, PART_BYTES, PackedScripts, UpdateDraft};
use towline_model::{Assignment, Digest, Stamp, WINDOW_CAPABILITY};
use towline_plan::ClusterSnapshot;

use super::outbox::Outbox;
use crate::error::{LinkError, Result};
use crate::hub::Hub;
use crate::links::Link;
use crate::store::{ClusterPlan, ClusterRow};

/// After this long without the agent's sums, the update goes without deltas.
const SUMS_TIMEOUT: Duration = Duration::from_secs(60);
/// How often the hub looks whether the window has opened, for an agent that cannot keep to it.
const WINDOW_CHECK_INTERVAL: Duration = Duration::from_secs(5);

/// The scripts that were sent last. All clusters get the same, so they are packed only once.
#[derive(Default)]
pub struct ScriptsCache(Mutex<Option<Arc<PackedScripts>>>);

impl ScriptsCache {
    fn scripts_of(&self, assignment: &Assignment) -> Arc<PackedScripts> {
        let lock = || self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let last = lock().clone();
        if let Some(scripts) = last.filter(|scripts| scripts.are_those_of(assignment)) {
            return scripts;
        }
        let scripts = Arc::new(PackedScripts::of(assignment));
        *lock() = Some(scripts.clone());
        scripts
    }
}

/// What an agent has, going by its hello and by what it has been sent since.
pub struct AgentCopy {
    stamp: Stamp,
    /// Whether the agent understands updates. If not, it gets each assignment as it is encoded.
    takes_updates: bool,
    /// Whether the next update has to be whole.
    wants_whole: bool,
    scripts_digest: Option<Digest>,
    /// The counter of the last assignment that this link has sent whole.
    last_whole_counter: u64,
    /// The start of a transfer that broke off on an earlier link.
    partial: Option<PartialAssignment>,
}

impl AgentCopy {
    /// Reads what a hello says of the agent's assignment.
    pub fn from_hello(hello: &Hello) -> Result<Self> {
        let stamp = hello
            .report
            .as_ref()
            .and_then(|report| report.stamp.clone());
        let base = hello.update_base.as_ref();
        Ok(Self {
            stamp: wire::decode_stamp(stamp)?,
            takes_updates: base.is_some(),
            wants_whole: base.is_some_and(|base| base.wants_whole),
            scripts_digest: base.and_then(|base| base.scripts_digest.parse().ok()),
            last_whole_counter: 0,
            partial: hello.partial.clone(),
        })
    }

    /// Takes note that the agent could not rebuild the assignment with this counter. Whatever an
    /// agent claims, it gets no assignment whole twice on one link.
    fn note_misfit(&mut self, counter: u64) {
        if counter.min(self.stamp.counter) > self.last_whole_counter {
            self.stamp = Stamp::default();
        }
    }

    /// Returns the stamp that an update to `next` builds on. It is the default for a whole one.
    fn base_for(&self, next: &Stamp) -> Stamp {
        if self.wants_whole || !(1..next.counter).contains(&self.stamp.counter) {
            return Stamp::default();
        }
        self.stamp.clone()
    }

    fn note_sent(&mut self, base: &Stamp, sent: &Stamp, scripts_digest: Option<Digest>) {
        self.stamp = sent.clone();
        self.scripts_digest = scripts_digest;
        self.wants_whole = false;
        if base.counter == 0 {
            self.last_whole_counter = sent.counter;
        }
    }
}

/// Delivers the assignments of one link.
pub struct Delivery<'a> {
    hub: &'a Hub,
    link: &'a Link,
    outbox: &'a Outbox,
    /// The counter of an assignment that the agent has just failed to rebuild, or 0.
    misfit_counter: AtomicU64,
    /// This is set while an update waits for the agent's sums.
    sums_receiver: Mutex<Option<oneshot::Sender<BaseSums>>>,
}

impl<'a> Delivery<'a> {
    pub fn new(hub: &'a Hub, link: &'a Link, outbox: &'a Outbox) -> Self {
        Self {
            hub,
            link,
            outbox,
            misfit_counter: AtomicU64::new(0),
            sums_receiver: Mutex::default(),
        }
    }

    /// Takes the agent's word that it could not rebuild the assignment with this counter.
    pub fn receive_misfit(&self, counter: u64) {
        self.misfit_counter.fetch_max(counter, SeqCst);
        self.link.cluster_changed.notify_one();
    }

    /// Takes the agent's sums. They are dropped if no update waits for them.
    pub fn receive_sums(&self, sums: BaseSums) {
        if let Some(receiver) = self.sums_receiver().take() {
            _ = receiver.send(sums);
        }
    }

    fn sums_receiver(&self) -> MutexGuard<'_, Option<oneshot::Sender<BaseSums>>> {
        let locked = self.sums_receiver.lock();
        locked.unwrap_or_else(PoisonError::into_inner)
    }

    /// Sends the newest assignment whenever the agent lacks it and the cluster is not held. Any in
    /// between are skipped. `current_row` fails once the link may no longer be used.
    pub async fn run(
        &self,
        copy: &mut AgentCopy,
        current_row: impl Fn() -> Result<Arc<ClusterRow>>,
    ) -> Result<Infallible> {
        loop {
            copy.note_misfit(self.misfit_counter.swap(0, SeqCst));
            let row = current_row()?;
            // An outdated plan is about to be replaced, and must not be installed first.
            if row.cluster.held || row.plan.is_outdated || row.plan.stamp == copy.stamp {
                drop(row);
                self.link.cluster_changed.notified().await;
            } else if self.waits_for_window(&row, copy) {
                drop(row);
                let changed = self.link.cluster_changed.notified();
                _ = tokio::time::timeout(WINDOW_CHECK_INTERVAL, changed).await;
            } else {
                // The box keeps the state of a delivery out of every idle session.
                Box::pin(self.deliver(&row, copy, &current_row)).await?;
            }
        }
    }

    /// Whether the agent is too old to keep to windows, and the assignment has a change that must.
    fn waits_for_window(&self, row: &ClusterRow, copy: &AgentCopy) -> bool {
        if row.cluster.agent.supports(WINDOW_CAPABILITY) {
            return false;
        }
        let snapshot = ClusterSnapshot {
            connected: true,
            reported_counter: copy.stamp.counter.max(row.cluster.reported.counter),
            hub_enforces_windows_at: Some(self.hub.clock.now()),
            ..self.hub.connectivity.snapshot(row)
        };
        snapshot.wait_at_hub().is_some()
    }

    async fn deliver(
        &self,
        row: &ClusterRow,
        copy: &mut AgentCopy,
        current_row: impl Fn() -> Result<Arc<ClusterRow>>,
    ) -> Result<()> {
        let plan = &row.plan;
        let shared = self.hub.store.plan_without_payloads(plan).await?;
        if !copy.takes_updates || !supports_all_releases(row, &shared.assignment) {
            let encoded = wire::encode_assignment(&self.hub.store.assignment(plan).await?);
            copy.note_sent(&Stamp::default(), &plan.stamp, None);
            return self.send(&encoded, copy, ToAgent::AssignmentPart).await;
        }

        let base = copy.base_for(&plan.stamp);
        let scripts = self.hub.scripts.scripts_of(&shared.assignment);
        let mut draft = self.draft(&base, plan, &shared.assignment).await?;
        drop(shared);
        draft.set_scripts(&scripts, copy.scripts_digest);
        let draft = self.with_deltas(draft).await?;
        // The agent may have taken its time over the sums.
        if current_row()?.cluster.held {
            return Ok(());
        }

        copy.note_sent(&base, &plan.stamp, Some(scripts.digest));
        self.send(&draft.encode(), copy, ToAgent::UpdatePart).await
    }

    /// Starts an update, and reads the payloads that have changed since `base`.
    async fn draft(
        &self,
        base: &Stamp,
        plan: &ClusterPlan,
        without_payloads: &Assignment,
    ) -> Result<UpdateDraft> {
        let numbers = Numbers {
            stamp: &plan.stamp,
            generations: &plan.generations,
            rules_generation: plan.rules_generation,
        };
        let mut draft = UpdateDraft::new(base, without_payloads, &numbers);
        let indexes = draft.sent_indexes();
        draft.set_payloads(self.hub.store.packed_payloads(plan, &indexes).await?);
        Ok(draft)
    }

    /// If `draft` has anything large, asks the agent what it has of that, and leaves it out.
    async fn with_deltas(&self, mut draft: UpdateDraft) -> Result<UpdateDraft> {
        let Some(request) = draft.sums_request() else {
            return Ok(draft);
        };
        let (sender, answer) = oneshot::channel();
        *self.sums_receiver() = Some(sender);
        self.outbox.send(ToAgent::BaseSumsRequest(request)).await?;
        let Ok(Ok(sums)) = tokio::time::timeout(SUMS_TIMEOUT, answer).await else {
            return Ok(draft);
        };

        // When a whole fleet changes, one thread for each link would take too much memory.
        let _slot = self.hub.delta_slots.acquire().await;
        let working = tokio::task::spawn_blocking(move || {
            draft.use_deltas(&sums);
            draft
        });
        working.await.map_err(|_| LinkError::Closed.into())
    }

    /// Sends `bytes` in parts, and skips those that the agent has from an earlier link.
    async fn send(
        &self,
        bytes: &Bytes,
        copy: &mut AgentCopy,
        into_message: fn(AssignmentPart) -> ToAgent,
    ) -> Result<()> {
        self.hub.counters.assignments_sent.inc();
        let size = bytes.len() as u64;
        let mut digest = Digest::of(bytes).to_string();
        let first_offset = match copy.partial.take() {
            Some(partial) if partial.digest == digest && partial.length < size => {
                partial.length as usize
            }
            _ => 0,
        };

        for offset in (first_offset..bytes.len()).step_by(PART_BYTES) {
            let end = bytes.len().min(offset + PART_BYTES);
            let part = AssignmentPart {
                offset: offset as u64,
                size,
                data: bytes.slice(offset..end),
                // Only the first part that is sent carries the digest.
                digest: std::mem::take(&mut digest),
            };
            self.outbox.send(into_message(part)).await?;
        }
        Ok(())
    }
}

/// Returns whether the agent has every capability that `assignment` requires. One that does not
/// would drop the fields that it does not know in rebuilding, and miss them after its own upgrade.
fn supports_all_releases(row: &ClusterRow, assignment: &Assignment) -> bool {
    let releases = assignment.releases.iter().map(|release| &release.requires);
    let removals = assignment.removals.iter().map(|removal| &removal.requires);
    let mut required = releases.chain(removals).flatten();
    let agent = &row.cluster.agent;
    let supports_windows = !assignment.has_windows() || agent.supports(WINDOW_CAPABILITY);
    required.all(|name| agent.supports(name)) && supports_windows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(counter: u64) -> Stamp {
        Stamp {
            counter,
            id: "id".to_owned(),
        }
    }

    fn copy_at(counter: u64) -> AgentCopy {
        AgentCopy {
            stamp: stamp(counter),
            ..AgentCopy::from_hello(&Hello::default()).unwrap()
        }
    }

    #[test]
    fn an_update_builds_only_on_an_earlier_assignment() {
        for (case, counter, wants_whole, expected) in [
            ("an earlier one", 3, false, stamp(3)),
            ("the agent has none", 0, false, Stamp::default()),
            ("the same counter", 5, false, Stamp::default()),
            ("the agent is ahead", 6, false, Stamp::default()),
            ("an update did not fit", 3, true, Stamp::default()),
        ] {
            let copy = AgentCopy {
                wants_whole,
                ..copy_at(counter)
            };
            assert_eq!(copy.base_for(&stamp(5)), expected, "{case}");
        }
    }

    #[test]
    fn an_assignment_is_sent_whole_at_most_once() {
        for (case, last_whole_counter, misfit, is_sent_again) in [
            ("no complaint", 0, 0, false),
            ("the last update did not fit", 2, 5, true),
            ("an earlier one did not fit", 2, 4, true),
            ("a whole one has followed it", 5, 4, false),
            ("the whole one did not fit", 5, 5, false),
            ("a counter that was never sent", 5, 99, false),
        ] {
            let mut copy = AgentCopy {
                last_whole_counter,
                ..copy_at(5)
            };
            copy.note_misfit(misfit);
            assert_eq!(copy.stamp != stamp(5), is_sent_again, "{case}");
        }
    }
}
