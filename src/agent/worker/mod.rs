//! Carries out one order for one release, trying again for as long as it takes, and then guards the result.

mod gates;
mod resting;

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::time::Instant;
use towline_link::net::Retry;
use towline_link::wire;
use towline_model::text::counted;
use towline_model::{Assignment, Release, ReleaseKey, ReleaseOptions, ReleaseState, Removal};
use tracing::Instrument;

use super::board::Line;
use super::orders::Order;
use super::{Agent, Complaints};
use crate::release::{
    Error, Ledger, Masks, Note, Redactor, Removable, Result, Session, Site, Source, Survey,
    Tracked, is_on_trial,
};

/// How often to look whether a person's `helm` has finished.
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
/// How often to look whether another controller has let go.
const FOREIGN_INTERVAL: Duration = Duration::from_secs(10);
/// Most charts are stored by then.
const CHART_PATIENCE: Duration = Duration::from_secs(3);
/// A running release's own webhook may be down only for a moment, and it may enforce a policy.
const FAILURES_BEFORE_CLEARING_A_WEBHOOK: u32 = 5;

pub async fn run(agent: Arc<Agent>, key: ReleaseKey, order: Order) {
    let line = agent.board.line(&key, order.generation());
    let mut worker = Worker {
        agent: &agent,
        key: &agent.site.seat.local(&key),
        line,
        failures: 0,
    };
    worker
        .persevere(&order)
        .instrument(tracing::error_span!("work", release = %key))
        .await;
}

/// Keeps a release as it is, and says nothing of it.
fn look_after(agent: &Agent, release: Release) -> BoxFuture<'_, ()> {
    Box::pin(async move {
        let key = release.key.clone();
        Worker {
            agent,
            key: &agent.site.seat.local(&key),
            line: agent.board.line(&key, u64::MAX),
            failures: 0,
        }
        .persevere(&Order::Deploy(release))
        .await;
    })
}

/// What the profile asks for, with what the site adds to it.
pub async fn effective<'a>(site: &Site, release: &'a Release) -> Result<Cow<'a, Release>> {
    let mut release = Cow::Borrowed(release);
    if !release.site_values.is_empty() {
        release = Cow::Owned(Box::pin(site.with_site_secrets(&release)).await?);
    }
    if site.seat.is_own(&release.key) {
        release = Cow::Owned(Box::pin(site.as_own(&release)).await?);
    }
    Ok(release)
}

/// For a profile's `policyRefs`, the objects that those of other profiles have.
pub fn spared_by(assignment: &Assignment, key: &ReleaseKey) -> BTreeSet<String> {
    let others = assignment
        .releases
        .iter()
        .filter(|other| key.is_resources() && other.key != *key);
    let reserved = assignment
        .reserved_objects
        .iter()
        .filter(|_| key.is_resources())
        .cloned();
    others
        .flat_map(|other| other.resources().into_keys())
        .chain(reserved)
        .collect()
}

fn quick_retries() -> Retry {
    Retry::new(Duration::from_secs(1), Duration::from_secs(30))
}

struct Worker<'a> {
    agent: &'a Agent,
    /// As the cluster knows it.
    key: &'a ReleaseKey,
    line: Line<'a>,
    /// In a row.
    failures: u32,
}

/// An order that has been carried out.
enum Done<'a> {
    ForGood,
    Applied(Box<Cow<'a, Release>>, Box<Ledger>, Vec<Tracked>),
}

impl Worker<'_> {
    async fn persevere(&mut self, order: &Order) {
        // An attempt that is undone disturbs the workload twice, so those come further and further apart.
        let fresh = || {
            (
                quick_retries(),
                Retry::new(Duration::from_secs(5), Duration::from_secs(300)),
                Complaints::default(),
            )
        };
        let (mut retry, mut slow_retry, mut complaints) = fresh();
        loop {
            match Box::pin(self.attempt(order)).await {
                Ok(Done::ForGood) => return,
                Ok(Done::Applied(release, ledger, tracked)) => {
                    (retry, slow_retry, complaints) = fresh();
                    self.failures = 0;
                    Box::pin(self.rest(order, &release, *ledger, tracked)).await;
                }
                Err(error) => {
                    self.failures = self.failures.saturating_add(1);
                    self.agent.vitals.failures.inc();
                    let error =
                        Box::pin(self.diagnose(error, matches!(order, Order::Remove(_)))).await;
                    complaints.add(&error);
                    self.agent.site.warn(self.key, "Failed", error.to_string());
                    if matches!(order, Order::Deploy(release) if (1..=self.failures).contains(&release.options.max_failures))
                    {
                        let note = format!(
                            "gave up after {}, until the release changes: {error}",
                            counted(self.failures as usize, "failure")
                        );
                        self.line.fail(note, error.log.as_deref());
                        Box::pin(self.await_site_values(order, None)).await;
                        self.failures = 0;
                        continue;
                    }
                    self.line.fail(error.to_string(), error.log.as_deref());
                    tokio::select! {
                        () = if error.undone { &mut slow_retry } else { &mut retry }.wait() => {}
                        () = Box::pin(self.await_site_values(order, None)) => {}
                    }
                }
            }
        }
    }

    /// Names a webhook that is in the way, and removes it if it is the release's own and would block every retry.
    async fn diagnose(&self, error: Error, is_removal: bool) -> Error {
        let site = &self.agent.site;
        let Some(blocker) = site.find_blocker(&error).await else {
            return error;
        };
        if let Ok(Some(ledger)) = Ledger::find(&site.store, self.key).await
            && blocker.is_of(self.key, &ledger)
            && error.came_before_webhooks()
            && (is_removal
                || ledger.is_untried()
                || self.failures >= FAILURES_BEFORE_CLEARING_A_WEBHOOK)
        {
            site.clear_blocker(self.key, &blocker).await;
        }
        blocker.explain(error)
    }

    async fn attempt<'a>(&self, order: &'a Order) -> Result<Done<'a>> {
        let Site { store, seat, .. } = &self.agent.site;
        match order {
            _ if !seat.reaches(&self.key.namespace) => self.keep_out(order).await?,
            Order::Deploy(release) => return self.deploy(release).await,
            Order::Remove(removal) => self.remove(removal).await?,
            Order::Refuse {
                profile, lacking, ..
            } => {
                self.let_be(&Ledger::load(store, self.key, profile).await?)
                    .await?;
                self.line.set(
                    ReleaseState::Blocked,
                    format!(
                        "agent {} does not support {}; upgrade the agent",
                        wire::VERSION,
                        lacking.join(", ")
                    ),
                );
            }
            Order::Hold { profile, .. } => {
                match (Ledger::find(store, self.key).await?, profile) {
                    (Some(ledger), _) => self.let_be(&ledger).await?,
                    (None, Some(profile)) => self.line.track(profile, None, Vec::new()),
                    (None, None) => {}
                }
                self.line.set(ReleaseState::Orphaned, "");
            }
            Order::Leave => match Ledger::find(store, self.key).await? {
                Some(ledger) => {
                    self.let_be(&ledger).await?;
                    self.line.set(ReleaseState::Orphaned, "");
                }
                None => self.line.erase(),
            },
        }
        Ok(Done::ForGood)
    }

    /// For a release in a namespace that the site has not granted.
    async fn keep_out(&self, order: &Order) -> Result<()> {
        let ledger = Ledger::find(&self.agent.site.store, self.key).await?;
        match (order, ledger) {
            (Order::Leave, None) => self.line.erase(),
            (Order::Remove(_), None) => self
                .line
                .set(ReleaseState::Removed, "it was never installed"),
            (_, ledger) => {
                ledger.inspect(|ledger| self.line.attribute(&ledger.profile));
                let namespace = &self.key.namespace;
                self.line.set(ReleaseState::Blocked, format!("the site does not let the agent into the namespace {namespace}; add it to rbac.namespaces there"));
            }
        }
        Ok(())
    }

    async fn track(&self, ledger: &Ledger, since: Instant) -> Result<Vec<Tracked>> {
        let tracked = self.agent.site.locate(&ledger.inventory, since).await?;
        self.line.mask_with(ledger.masks.clone());
        self.line
            .track(&ledger.profile, ledger.installed(), tracked.clone());
        Ok(tracked)
    }

    async fn let_be(&self, ledger: &Ledger) -> Result<()> {
        self.track(ledger, Instant::now()).await?;
        Session::new(
            &self.agent.site,
            self.key,
            &ReleaseOptions::default(),
            Redactor::default(),
            &drop,
        )
        .abandon(ledger)
        .await
    }

    fn tell(&self, state: ReleaseState) -> impl Fn(Note) + Sync {
        move |note| match note {
            Note::Step(note) => self.line.advance(state, note),
            Note::Stalled(note) => self.line.set(state, note),
        }
    }

    /// A new agent is judged by whether it reaches the hub, so the old one must. One that is under way has to be seen through.
    async fn await_link(&self) -> Result<()> {
        let site = &self.agent.site;
        if *site.lacks_link.borrow() && !is_on_trial(&site.api, self.key).await? {
            self.line.advance(
                ReleaseState::Pending,
                "waiting for the hub: the agent upgrades itself only while it is connected",
            );
            _ = site.lacks_link.subscribe().wait_for(|lacks| !lacks).await;
        }
        Ok(())
    }

    /// An upgrade starts only when the charts of its whole profile are stored, which can take days. Whether they were at
    /// once: if not, the version that runs has been looked after meanwhile.
    async fn await_charts(&self, release: &Release, ledger: &Ledger) -> Result<bool> {
        let Agent { charts, blobs, .. } = self.agent;
        let stock = self.agent.stock.borrow().clone();
        let siblings = stock.assignment.releases.iter().filter(|other| {
            !release.independent && !other.key.is_resources() && other.profile == release.profile
        });
        let needed = BTreeMap::from_iter(
            siblings
                .chain([release])
                .map(|release| (release.chart.digest, &release.chart)),
        );
        self.line
            .advance(ReleaseState::Pending, "getting the chart");
        let mut storing = pin!(async {
            for chart in needed.into_values() {
                charts.store(blobs, chart).await?;
            }
            Ok(())
        });
        if let Ok(stored) = tokio::time::timeout(CHART_PATIENCE, &mut storing).await {
            return stored.map(|()| true);
        }
        let Some(running) = stock
            .previous
            .release(&release.key)
            .filter(|old| ledger.last_applied(old))
        else {
            return storing.await.map(|()| true);
        };
        tokio::select! {
            stored = storing => stored.map(|()| false),
            () = look_after(self.agent, running.alone()) => Ok(false),
        }
    }

    async fn deploy<'a>(&self, ordered: &'a Release) -> Result<Done<'a>> {
        loop {
            let release = effective(&self.agent.site, ordered).await?;
            if !ordered.site_values.is_empty() {
                self.line.redact_with(Redactor::for_release(&release));
            }
            match self.pursue(ordered, &release).await? {
                Some((ledger, tracked)) => {
                    return Ok(Done::Applied(Box::new(release), Box::new(ledger), tracked));
                }
                None => tokio::time::sleep(BUSY_INTERVAL).await,
            }
        }
    }

    /// `None` if a person's `helm` or another controller has come between.
    async fn pursue(
        &self,
        ordered: &Release,
        release: &Release,
    ) -> Result<Option<(Ledger, Vec<Tracked>)>> {
        let Agent {
            site,
            charts,
            blobs,
            renderer,
            ..
        } = self.agent;
        let progress = self.tell(ReleaseState::Applying);
        let mut session = Session::new(
            site,
            self.key,
            &release.options,
            Redactor::for_release(release),
            &progress,
        );
        session.failures = self.failures;
        let mut ledger = Ledger::load(&site.store, self.key, &release.profile).await?;
        if !release.has_secrets() && ledger.masks.is_none() {
            ledger.masks = Some(Masks::default());
        }
        let survey = session.survey(&mut ledger, release).await?;
        let tracked = self.track(&ledger, session.since).await?;
        let history = match survey {
            Survey::Current => {
                self.show_applied(release, &ledger, String::new());
                return Ok(Some((ledger, tracked)));
            }
            Survey::Busy(reason) => {
                self.line.set(ReleaseState::Blocked, reason);
                return Ok(None);
            }
            Survey::Foreign(reason) => {
                self.line.set(ReleaseState::Blocked, reason);
                tokio::time::sleep(FOREIGN_INTERVAL).await;
                return Ok(None);
            }
            Survey::Outdated(history) => history,
        };
        if !ledger.last_applied(release) && !self.await_charts(release, &ledger).await? {
            return Ok(None);
        }
        if Box::pin(self.await_start(release)).await {
            // Those before it may have brought new APIs.
            session.since = Instant::now();
        }
        session.spared = self.spared(&release.key, &ledger);
        self.line
            .advance(ReleaseState::Pending, "getting the chart");
        let archive = charts.get(blobs, &release.chart).await?;
        if site.seat.is_own(self.key) {
            self.await_link().await?;
            if *effective(&self.agent.site, ordered).await? != *release {
                return Ok(None);
            }
        }
        match session
            .deploy(
                &mut ledger,
                release,
                history,
                Source {
                    archive: &archive,
                    renderer,
                },
            )
            .await
        {
            Ok(deployed) => {
                tracing::info!("applied {} {}", release.chart.name, release.chart.version);
                self.line.mask_with(ledger.masks.clone());
                self.line.track(
                    &release.profile,
                    ledger.installed(),
                    deployed.tracked.clone(),
                );
                self.show_applied(
                    release,
                    &ledger,
                    kept_note(&deployed.kept).unwrap_or_default(),
                );
                self.agent.vitals.deployments.inc();
                Ok(Some((ledger, deployed.tracked)))
            }
            Err(error) => {
                // What the attempt did make counts towards health too.
                _ = self.track(&ledger, session.since).await;
                Err(error)
            }
        }
    }

    /// The objects that must not be deleted: other profiles', and those that were there before an undone revision.
    /// `key` is the assignment's, which for plain manifests may have another namespace than the worker's.
    fn spared(&self, key: &ReleaseKey, ledger: &Ledger) -> BTreeSet<String> {
        let assignment = &self.agent.stock.borrow().assignment;
        let mut spared = spared_by(assignment, key);
        let undone = &assignment.undone_items;
        let is_all_undone = undone.contains(&key.to_string());
        spared.extend(
            ledger
                .taken_over()
                .iter()
                .filter(|id| is_all_undone || undone.contains(*id))
                .cloned(),
        );
        spared
    }

    async fn remove(&self, removal: &Removal) -> Result<()> {
        let site = &self.agent.site;
        self.line.advance(ReleaseState::Removing, "");
        let progress = self.tell(ReleaseState::Removing);
        let stock = self.agent.stock.borrow().clone();
        let redactor = stock
            .previous
            .release(&removal.key)
            .map(Redactor::for_release)
            .unwrap_or_default();
        let mut session = Session::new(site, self.key, &removal.options, redactor, &progress);
        let mut note = "uninstalled".to_owned();
        let is_undone = stock
            .assignment
            .undone_items
            .contains(&removal.key.to_string());
        match session.find_removable(removal).await? {
            Removable::Nothing => {}
            Removable::SomeoneElses => {
                note = "left running, since this agent did not install it".to_owned()
            }
            Removable::Release(ledger) if is_undone && session.was_adopted(&ledger).await? => {
                session.disown(*ledger).await?;
                note = "left running, since it ran before the revision that was undone".to_owned();
            }
            Removable::Release(ledger) => {
                // Health is no reason to hold up a removal.
                _ = self.track(&ledger, Instant::now()).await;
                Box::pin(self.await_removal(removal, &ledger)).await;
                session.since = Instant::now();
                session.spared = self.spared(&removal.key, &ledger);
                if site.seat.is_own(self.key) {
                    session.disown(*ledger).await?;
                } else if let Some(kept) = kept_note(&session.uninstall(*ledger).await?) {
                    note = format!("{note}; {kept}");
                }
            }
        }
        if site.seat.is_own(self.key) {
            note =
                "left running, since it is the agent itself; only `helm uninstall` at the site removes it".to_owned();
        }
        Box::pin(self.confirm_removal(removal)).await;
        tracing::info!("{note}");
        self.line.track(&removal.profile, None, Vec::new());
        self.line.set(ReleaseState::Removed, note);
        Ok(())
    }
}

fn kept_note(kept: &[String]) -> Option<String> {
    (!kept.is_empty()).then(|| {
        format!(
            "kept {}: {}",
            counted(kept.len(), "object"),
            kept.join(", ")
        )
    })
}
