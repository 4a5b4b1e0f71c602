//! Keeps rollouts moving. All their state is in the database, so a restart only interrupts the looking.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tonic::Status;
use towline_model::SyncMode;
use towline_plan::{MemberCondition, ProfileState, RemovalTerms, RolloutClock, RolloutMember};

use super::change::Change;
use super::observed::Observed;
use super::{Hub, fleet, now};
use crate::store::{self, Tx};

const INTERVAL: Duration = Duration::from_millis(250);

/// The clusters that it is for, but for those that `OneTime` has set for good.
pub fn members(
    hub: &Hub,
    tx: &Tx,
    ProfileState {
        profile, history, ..
    }: &ProfileState,
) -> Vec<RolloutMember> {
    let member = |row: Arc<store::Row>| {
        let standing = row
            .placement
            .shape
            .outline
            .standings
            .get(&profile.name)
            .filter(|standing| standing.matched)?;
        let is_set = profile.spec.sync_mode == SyncMode::OneTime
            && standing.complete
            && standing.revision != Some(history.target);
        let cluster = &row.cluster;
        let Observed { contact, view, .. } =
            Observed::narrowed(hub, row.clone(), |name| *name == profile.name);
        (!is_set).then(|| RolloutMember {
            name: cluster.name.clone(),
            labels: cluster.all_labels(),
            revision: standing.revision,
            connected: contact.connected,
            last_heard: contact.last_heard.filter(|_| !cluster.offline),
            is_exempt: cluster.entry.paused
                || cluster.held
                || standing.contested
                || view.releases.iter().any(|release| release.held),
            condition: MemberCondition::of(&profile.name, standing, &view),
        })
    };
    tx.rows().into_iter().filter_map(member).collect()
}

async fn under_way(
    hub: &Hub,
    tx: &mut Tx,
) -> store::Result<Vec<(ProfileState, Vec<RolloutMember>)>> {
    let fleet = hub.fleet(tx).await?;
    Ok(fleet
        .planner
        .courses()
        .filter(|course| course.can_move())
        .map(|course| (course.clone(), members(hub, tx, course)))
        .collect())
}

impl Hub {
    fn clock(&self) -> RolloutClock {
        RolloutClock {
            now: now(),
            hub_started: self.started.load(Relaxed),
        }
    }
}

impl Change {
    /// Takes every rollout as far as it can go now.
    pub async fn steer(&mut self) -> Result<(), Status> {
        let mut started = Vec::new();
        let mut moves_all = false;
        let mut is_undo = false;
        for (mut course, members) in under_way(&self.hub, &mut self.tx).await? {
            let before = course.history.clone();
            let steps = course.advance(&members, self.hub.clock());
            for (is_warning, reason, message) in steps.events {
                let message = format!("profile {}: {message}", course.profile.name);
                if is_warning {
                    self.warn("", reason, &message).await?
                } else {
                    self.note("", reason, &message)
                }
            }
            if steps.must_undo {
                course.undo().map_err(crate::invalid)?;
                is_undo = true;
                self.note(
                    "",
                    "RolloutUndone",
                    &format!(
                        "profile {} is back at revision {}",
                        course.profile.name, course.history.target
                    ),
                );
                self.rewrite(&mut course).await?;
            }
            if course.history != before {
                self.tx.put(&course.history).await?;
            }
            // Those that wait are told why.
            moves_all |= steps.is_complete || steps.has_halted;
            started.extend(steps.started);
        }
        started.sort();
        started.dedup();
        // These steps are the hub's own, even if they come up in an operator's command.
        let confirmation = self.guard.confirmation.take();
        let terms = std::mem::replace(
            &mut self.guard.terms,
            RemovalTerms {
                is_undo,
                ..RemovalTerms::default()
            },
        );
        let result = if moves_all {
            self.replan_rows(self.tx.rows()).await
        } else {
            self.replan(&started).await
        };
        self.guard.confirmation = confirmation;
        self.guard.terms = terms;
        result
    }

    /// Stores a profile that an undo or a retry has taken to another revision.
    pub async fn rewrite(&mut self, course: &mut ProfileState) -> store::Result<()> {
        self.tx.save_profile(&course.profile, now()).await?;
        course.accept(&fleet::live(&mut self.tx, course).await?);
        self.tx.refetch();
        Ok(())
    }
}

/// Whether any is under way. It looks without the write lock, and takes that only if there is something to store.
async fn look(hub: &Arc<Hub>) -> Result<bool, Status> {
    let rolling = under_way(hub, &mut hub.store.read().await?).await?;
    let is_any = !rolling.is_empty();
    let mut has_news = false;
    for (mut course, members) in rolling {
        let before = course.history.clone();
        let steps = course.advance(&members, hub.clock());
        steps
            .to_probe
            .iter()
            .filter_map(|cluster| hub.links.get(cluster))
            .for_each(|link| link.probe.notify_one());
        has_news |= course.history != before;
    }
    if has_news {
        let mut change = Change::begin(hub).await?;
        change.steer().await?;
        change.commit().await?;
    }
    Ok(is_any)
}

pub async fn run(hub: Arc<Hub>) {
    let mut news = hub.store.mirror.subscribe();
    loop {
        let began = Instant::now();
        let seen = news.borrow_and_update().inputs;
        match look(&hub).await {
            // A large fleet is looked at less often, and not with more of the processor.
            Ok(true) => tokio::time::sleep(INTERVAL.max(began.elapsed() * 4)).await,
            Ok(false) => _ = news.wait_for(|news| news.inputs != seen).await,
            Err(status) => {
                tracing::error!("cannot move rollouts on: {}", status.message());
                tokio::time::sleep(Duration::from_secs(5)).await;
            }
        }
    }
}
