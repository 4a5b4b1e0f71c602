//! Carries out one order for one release, trying again for as long as it takes.

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;

use super::board::Line;
use super::orders::Order;
use super::{Agent, Complaints};
use crate::model::text::counted;
use crate::model::{Assignment, Release, ReleaseKey, Removal, State};
use crate::net::Retry;
use crate::release::{self, Ledger, Result, Source, Survey};
use crate::wire;

/// How often to look whether a person's `helm` has finished.
const BUSY_INTERVAL: Duration = Duration::from_secs(3);

pub async fn run(agent: Arc<Agent>, key: ReleaseKey, order: Order) {
    let worker = Worker { agent: &agent, key: &key, line: agent.board.line(&key, order.generation()) };
    let (mut retry, mut complaints) =
        (Retry::new(Duration::from_secs(1), Duration::from_secs(30)), Complaints::default());
    let attempts = async {
        while let Err(error) = worker.attempt(&order).await {
            complaints.add(&error);
            worker.line.set(State::Failed, error.to_string());
            retry.wait().await;
        }
    };
    attempts.instrument(tracing::error_span!("release", name = %key)).await;
}

struct Worker<'a> {
    agent: &'a Agent,
    key: &'a ReleaseKey,
    line: Line<'a>,
}

impl Worker<'_> {
    async fn attempt(&self, order: &Order) -> Result<()> {
        match order {
            Order::Deploy(release) => return self.deploy(release).await,
            Order::Remove(removal) => return self.remove(removal).await,
            Order::Refuse { profile, lacking, .. } => {
                self.track(&Ledger::load(&self.agent.store, self.key, profile).await?).await?;
                self.line.set(
                    State::Blocked,
                    format!("agent {} does not support {}; upgrade the agent", wire::VERSION, lacking.join(", ")),
                );
            }
            Order::Leave => match Ledger::find(&self.agent.store, self.key).await? {
                Some(ledger) => {
                    self.track(&ledger).await?;
                    self.line.set(State::Orphaned, "");
                }
                None => self.line.erase(),
            },
        }
        Ok(())
    }

    async fn track(&self, ledger: &Ledger) -> Result<()> {
        self.line.track(
            &ledger.profile,
            ledger.installed(),
            release::locate(&self.agent.api, &ledger.inventory).await?,
        );
        Ok(())
    }

    async fn deploy(&self, release: &Release) -> Result<()> {
        let Agent { api, store, charts, blobs, renderer, .. } = self.agent;
        let mut ledger = loop {
            let mut ledger = Ledger::load(store, self.key, &release.profile).await?;
            let survey = release::survey(api, store, &mut ledger, release).await?;
            self.track(&ledger).await?;
            match survey {
                Survey::Current => {
                    self.line.set(State::Applied, "");
                    return Ok(());
                }
                Survey::Busy(reason) => self.line.set(State::Blocked, reason),
                Survey::Outdated => break ledger,
            }
            tokio::time::sleep(BUSY_INTERVAL).await;
        };
        if !release.independent {
            self.await_turn(State::Pending, State::Applied, earlier_releases).await;
        }
        self.line.advance(State::Pending, "getting the chart");
        let archive = charts.get(blobs, &release.chart).await?;
        let progress = |note| self.line.advance(State::Applying, note);
        match release::deploy(api, store, &mut ledger, release, Source { archive: &archive, renderer }, &progress).await
        {
            Ok(deployed) => {
                tracing::info!("applied {} {}", release.chart.name, release.chart.version);
                self.line.track(&release.profile, ledger.installed(), deployed.tracked);
                self.line.set(State::Applied, kept_note(&deployed.kept).unwrap_or_default());
                Ok(())
            }
            Err(error) => {
                // What the attempt did make counts towards health too.
                _ = self.track(&ledger).await;
                Err(error)
            }
        }
    }

    async fn remove(&self, removal: &Removal) -> Result<()> {
        let Agent { api, store, .. } = self.agent;
        self.line.advance(State::Removing, "");
        // Without a ledger this agent never touched it, and a release of that name is someone else's.
        let mut kept = Vec::new();
        if let Some(ledger) = Ledger::find(store, self.key).await? {
            self.track(&ledger).await?;
            if !removal.independent {
                self.await_turn(State::Removing, State::Removed, earlier_removals).await;
            }
            kept = release::uninstall(api, store, ledger, removal, &|note| self.line.advance(State::Removing, note))
                .await?;
        }
        let note = kept_note(&kept).map_or_else(|| "uninstalled".to_owned(), |kept| format!("uninstalled; {kept}"));
        tracing::info!("{note}");
        self.line.track(&removal.profile, None, Vec::new());
        self.line.set(State::Removed, note);
        Ok(())
    }

    /// Waits, showing `waiting`, until all that `earlier` lists has reached `done`.
    async fn await_turn(
        &self,
        waiting: State,
        done: State,
        earlier: fn(&Assignment, &ReleaseKey) -> Vec<(ReleaseKey, u64)>,
    ) {
        let (mut changes, mut shown) = (self.agent.board.subscribe(), None);
        loop {
            let earlier = earlier(&self.agent.assignment.borrow(), self.key);
            let ahead = {
                let standing = changes.borrow_and_update();
                earlier.into_iter().find(|(key, generation)| !standing.has_reached(key, *generation, done))
            };
            let Some((ahead, _)) = ahead else { return };
            if shown.as_ref() != Some(&ahead) {
                self.line.advance(waiting, format!("waiting for {ahead}, which goes first in this profile"));
                shown = Some(ahead);
            }
            _ = changes.changed().await;
        }
    }
}

fn earlier_releases(assignment: &Assignment, key: &ReleaseKey) -> Vec<(ReleaseKey, u64)> {
    let profile = assignment.release(key).map(|release| &release.profile);
    let before = assignment.releases.iter().take_while(|release| release.key != *key);
    before
        .filter(|release| Some(&release.profile) == profile)
        .map(|release| (release.key.clone(), release.generation))
        .collect()
}

fn earlier_removals(assignment: &Assignment, key: &ReleaseKey) -> Vec<(ReleaseKey, u64)> {
    let profile = assignment.removals.iter().find(|removal| removal.key == *key).map(|removal| &removal.profile);
    let before = assignment.removals.iter().take_while(|removal| removal.key != *key);
    before
        .filter(|removal| Some(&removal.profile) == profile)
        .map(|removal| (removal.key.clone(), removal.generation))
        .collect()
}

fn kept_note(kept: &[String]) -> Option<String> {
    (!kept.is_empty()).then(|| format!("kept {}: {}", counted(kept.len(), "object"), kept.join(", ")))
}
