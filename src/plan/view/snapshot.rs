//! Joins a cluster's plan with its reports. A report counts only for the generation that it names,
//! and a silent cluster's health is unknown.

use std::collections::BTreeSet;

use towline_model::text::age;
use towline_model::{
    Digest, Health, InstalledRevision, Plan, ProfileName, ProfilePlacement, ReleaseKey,
    ReleaseState, ReleaseStatus, ReleaseStatuses, UnhealthyObject,
};

use super::claims::DRY_RUN;

/// What the hub knows of one cluster.
pub struct ClusterSnapshot<'a> {
    pub plan: &'a Plan,
    /// These two count in place of the plan's own: of its releases and then its removals, and of its rules.
    pub generations: &'a [u64],
    pub rules_generation: u64,
    pub reported: &'a ReleaseStatuses,
    /// The counter of the assignment that the site has.
    pub reported_counter: u64,
    pub connected: bool,
    /// It is served by bundles.
    pub offline: bool,
    /// By the hub's clock; `None` if it never connected.
    pub seconds_since_seen: Option<u64>,
    /// It runs an assignment that this hub never issued, so its generations mean nothing here.
    pub held: bool,
    /// Why the agent cannot use its API server; empty if it can.
    pub outage: &'a str,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReleaseView {
    pub key: ReleaseKey,
    pub profile: ProfileName,
    pub chart: String,
    pub version: String,
    pub digest: Option<Digest>,
    pub generation: u64,
    pub state: ReleaseState,
    pub health: Health,
    pub message: String,
    pub findings: Vec<UnhealthyObject>,
    pub installed: Option<InstalledRevision>,
    pub drifted: bool,
    pub held: bool,
    /// Its state is only what a `DryRun` profile would do.
    pub is_preview: bool,
    pub reported_health: Option<Health>,
    pub reported_generation: u64,
    /// Of the last report's state and health; 0 if there is none.
    pub since: i64,
}

pub struct ClusterView {
    pub connected: bool,
    pub health: Health,
    pub releases: Vec<ReleaseView>,
}

impl ClusterView {
    /// The release that gives the cluster its health, unless that is good.
    pub fn worst(&self) -> Option<&ReleaseView> {
        self.releases
            .iter()
            .find(|release| self.health != Health::Healthy && rolled_up(release) == self.health)
    }
}

impl ReleaseView {
    pub fn has_failed(&self) -> bool {
        matches!(self.state, ReleaseState::Failed | ReleaseState::Blocked)
    }

    fn new(
        key: &ReleaseKey,
        profile: &ProfileName,
        status: Option<&ReleaseStatus>,
        state: ReleaseState,
        message: &str,
    ) -> Self {
        let installed = status.and_then(|status| status.installed.clone());
        Self {
            key: key.clone(),
            profile: profile.clone(),
            chart: installed
                .as_ref()
                .map(|installed| installed.chart.clone())
                .unwrap_or_default(),
            version: installed
                .as_ref()
                .map(|installed| installed.version.clone())
                .unwrap_or_default(),
            digest: None,
            generation: 0,
            state,
            health: status.map_or(Health::Missing, |status| status.health),
            message: message.to_owned(),
            findings: status
                .map(|status| status.findings.clone())
                .unwrap_or_default(),
            installed,
            drifted: status.is_some_and(|status| status.drifted),
            held: status.is_some_and(|status| status.held),
            is_preview: false,
            reported_health: status.map(|status| status.health),
            reported_generation: status.map_or(0, |status| status.generation),
            since: status.map_or(0, |status| status.past.since),
        }
    }
}

impl ClusterSnapshot<'_> {
    pub fn view(&self) -> ClusterView {
        self.view_of(|_| true)
    }

    /// With the releases of some profiles alone, which its health then goes by.
    pub fn view_of(&self, is_wanted: impl Fn(&ProfileName) -> bool) -> ClusterView {
        let Plan {
            assignment,
            waiting,
            ..
        } = self.plan;
        let mut releases = Vec::new();
        for waiting in waiting.iter().filter(|waiting| is_wanted(&waiting.profile)) {
            let status = self.reported.get(&waiting.key).filter(|_| waiting.owner);
            let view = ReleaseView::new(
                &waiting.key,
                &waiting.profile,
                status,
                waiting.state,
                &waiting.reason,
            );
            let chart = waiting.chart.clone();
            let version = waiting.version.clone();
            releases.push(ReleaseView {
                chart,
                version,
                is_preview: waiting.reason.starts_with(DRY_RUN),
                ..view
            });
        }
        let awaited = BTreeSet::from_iter(
            waiting
                .iter()
                .filter(|waiting| waiting.owner)
                .map(|waiting| &waiting.key),
        );
        let is_shown = |key, profile| is_wanted(profile) && !awaited.contains(key);
        let mut generations = self.generations.iter().copied();
        for (release, generation) in assignment
            .releases
            .iter()
            .zip(&mut generations)
            .filter(|(release, _)| is_shown(&release.key, &release.profile))
        {
            let view = self.ordered(
                &release.key,
                &release.profile,
                generation,
                ReleaseState::Pending,
            );
            let chart = release.chart.name.clone();
            let version = release.chart.version.clone();
            releases.push(ReleaseView {
                chart,
                version,
                digest: Some(release.chart.digest),
                ..view
            });
        }
        for (removal, generation) in assignment
            .removals
            .iter()
            .zip(generations)
            .filter(|(removal, _)| is_shown(&removal.key, &removal.profile))
        {
            releases.push(self.ordered(
                &removal.key,
                &removal.profile,
                generation,
                ReleaseState::Removing,
            ));
        }
        let has_objects = |status: &ReleaseStatus| {
            status.installed.is_some() || status.state == ReleaseState::Orphaned
        };
        let is_loose = |key| assignment.keys().all(|listed| listed != key);
        for (key, status) in self.reported.iter().filter(|(key, status)| {
            is_shown(key, &status.profile) && has_objects(status) && is_loose(*key)
        }) {
            let message = if status.held {
                &status.message
            } else {
                "the hub has no record of this release, or its profile has left it, so it is left running"
            };
            releases.push(ReleaseView::new(
                key,
                &status.profile,
                Some(status),
                ReleaseState::Orphaned,
                message,
            ));
        }
        for release in &mut releases {
            let standing = self.plan.standings.get(&release.profile);
            if let Some(note) = standing.and_then(|standing| standing.withheld_note(&release.key)) {
                release.message = if release.message.is_empty() {
                    note
                } else {
                    format!("{}; {note}", release.message)
                };
            }
        }
        if !self.connected {
            releases
                .iter_mut()
                .for_each(|release| self.mark_silent(release));
        } else if !self.outage.is_empty() {
            releases.iter_mut().for_each(|release| {
                (release.health, release.message) = (Health::Unknown, self.outage.to_owned())
            });
        }
        releases
            .sort_by(|left, right| (&left.profile, &left.key).cmp(&(&right.profile, &right.key)));
        let worst = releases
            .iter()
            .map(rolled_up)
            .max()
            .unwrap_or(Health::Healthy);
        ClusterView {
            connected: self.connected,
            health: if self.connected && self.outage.is_empty() {
                worst
            } else {
                Health::Unknown
            },
            releases,
        }
    }

    /// A release or removal that is in the assignment. `unanswered` is its state until the agent reports on it.
    fn ordered(
        &self,
        key: &ReleaseKey,
        profile: &ProfileName,
        generation: u64,
        unanswered: ReleaseState,
    ) -> ReleaseView {
        let status = self.reported.get(key);
        let (state, message) = match status {
            _ if self.held => (
                ReleaseState::Blocked,
                "the cluster is held, because it runs an assignment that this hub never issued; see `towline resume cluster NAME --dry-run`",
            ),
            Some(status)
                if status.generation == generation && status.state != ReleaseState::Removed =>
            {
                (status.state, status.message.as_str())
            }
            _ if self.offline => (unanswered, "no receipt has answered this change yet"),
            _ => (unanswered, "waiting for the agent to receive this change"),
        };
        let mut view = ReleaseView {
            generation,
            ..ReleaseView::new(key, profile, status, state, message)
        };
        if state == ReleaseState::Applied && self.reported_counter < self.rules_generation {
            view.health = Health::Progressing;
            view.message = "waiting for the agent to receive the changed HealthRules".to_owned();
        }
        if state == ReleaseState::Pending && view.health == Health::Healthy {
            view.health = Health::Progressing;
        }
        view
    }

    fn mark_silent(&self, release: &mut ReleaseView) {
        let silence = match (self.seconds_since_seen, release.reported_health) {
            (Some(seconds), Some(health)) if self.offline => {
                format!(
                    "the site is offline, and its receipt of {} ago said {health}",
                    age(seconds)
                )
            }
            _ if self.offline => "the site is offline".to_owned(),
            (Some(seconds), Some(health)) => {
                format!(
                    "the cluster is disconnected, and last reported {health} {} ago",
                    age(seconds)
                )
            }
            (Some(seconds), None) => format!(
                "the cluster is disconnected, and was last seen {} ago",
                age(seconds)
            ),
            (None, _) => "the cluster has not connected yet".to_owned(),
        };
        release.message = if release.message.is_empty() {
            silence
        } else {
            format!("{silence}; {}", release.message)
        };
        release.health = Health::Unknown;
    }
}

/// A cluster whose old revision runs well while the new one fails is not healthy.
fn rolled_up(release: &ReleaseView) -> Health {
    match (release.state, release.health) {
        _ if release.is_preview => release
            .installed
            .as_ref()
            .map_or(Health::Healthy, |_| release.health),
        // Nobody asks for an orphan, so the site may remove it.
        (ReleaseState::Orphaned, Health::Missing) if !release.held => Health::Healthy,
        (ReleaseState::Applied | ReleaseState::Orphaned, health) => health,
        (ReleaseState::Failed | ReleaseState::Blocked, _) => Health::Degraded,
        (
            ReleaseState::Pending
            | ReleaseState::Applying
            | ReleaseState::Removing
            | ReleaseState::Removed,
            health,
        ) => health.max(Health::Progressing),
    }
}

/// Numbers of clusters.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct ProfileCounts {
    pub matched: u32,
    pub applied: u32,
    pub healthy: u32,
    pub failed: u32,
    /// Of those that have not failed.
    pub degraded: u32,
    pub unreachable: u32,
}

impl ProfileCounts {
    /// Counts one cluster that `profile` selects.
    pub fn add(
        &mut self,
        profile: &ProfileName,
        standing: &ProfilePlacement,
        cluster: &ClusterView,
    ) {
        let releases = || {
            cluster.releases.iter().filter(|release| {
                release.profile == *profile && release.state != ReleaseState::Orphaned
            })
        };
        let applied = standing.behind.is_empty()
            && releases().all(|release| release.state == ReleaseState::Applied);
        self.matched += 1;
        self.applied += u32::from(applied);
        self.healthy += u32::from(
            applied
                && cluster.connected
                && releases().all(|release| release.health == Health::Healthy),
        );
        let has_failed = releases().any(ReleaseView::has_failed);
        self.failed += u32::from(has_failed);
        self.degraded += u32::from(
            !has_failed
                && releases().any(|release| {
                    release.state == ReleaseState::Applied
                        && matches!(release.health, Health::Degraded | Health::Missing)
                }),
        );
        self.unreachable += u32::from(!cluster.connected);
    }
}
