//! Builds a cluster's summary and its view from what the hub knows of it.

use std::collections::BTreeSet;

use towline_model::text::format_age;
use towline_model::{
    Health, Plan, ProfileName, ReleaseKey, ReleaseState, ReleaseStatus, WaitingRelease, WindowWait,
};

use super::status::{ClusterView, ReleaseView};
use super::statuses::SharedStatuses;
use super::summary::{ClusterSummary, Origin, ReleaseSummary};

const CLUSTER_HELD_MESSAGE: &str = "the cluster is held, because it runs an assignment that this \
    hub never issued; see `towline resume cluster NAME --dry-run`";
const ORPHAN_MESSAGE: &str =
    "the hub has no record of this release, or its profile has left it, so it is left running";

/// What the hub knows of one cluster.
#[derive(Clone, Copy)]
pub struct ClusterSnapshot<'a> {
    /// The cluster's plan. Clusters share a stored plan if they differ only in their counters, so
    /// the generations in it are not used.
    pub plan: &'a Plan,
    /// The cluster's generation of each release in the assignment, and then of each removal.
    pub generations: &'a [u64],
    /// The counter of the cluster's assignment in which the HealthRules last changed.
    pub rules_generation: u64,
    /// The last status that the agent reported for each release.
    pub reported: &'a SharedStatuses,
    /// The counter of the assignment that the site has.
    pub reported_counter: u64,
    pub connected: bool,
    /// Whether the site is served by bundles.
    pub offline: bool,
    /// How long ago the hub last heard of the site, by its own clock. `None` if it never has.
    pub seconds_since_seen: Option<u64>,
    /// Whether the site runs an assignment that this hub never issued. The generations in its
    /// reports then mean nothing here.
    pub held: bool,
    /// Why the agent cannot use its API server. Empty if it can.
    pub api_server_error: &'a str,
    /// The time by the hub's clock, in Unix seconds, if the agent is too old to keep to windows.
    /// See [`Self::wait_at_hub`].
    pub hub_enforces_windows_at: Option<i64>,
}

/// Summaries, in which the state and the health of each release are decided.
impl<'a> ClusterSnapshot<'a> {
    /// The summary of the cluster as if it had only the releases of the profiles for which
    /// `is_wanted` holds. Its health goes by those alone.
    pub fn summary_of(&self, is_wanted: impl Fn(&ProfileName) -> bool) -> ClusterSummary<'a> {
        let mut releases = self.planned_releases(&is_wanted);
        self.add_orphans(&mut releases, &is_wanted);
        self.summarise(releases)
    }

    /// Works like [`Self::summary_of`], but leaves the orphans out. It therefore looks at no report
    /// about the releases of other profiles.
    pub fn summary_without_orphans(
        &self,
        is_wanted: impl Fn(&ProfileName) -> bool,
    ) -> ClusterSummary<'a> {
        self.summarise(self.planned_releases(is_wanted))
    }

    fn summarise(&self, mut releases: Vec<ReleaseSummary<'a>>) -> ClusterSummary<'a> {
        releases.sort_by_key(|release| (release.profile, release.key));
        let health = if self.connected && self.api_server_error.is_empty() {
            let healths = releases.iter().map(ReleaseSummary::health_for_cluster);
            healths.max().unwrap_or(Health::Healthy)
        } else {
            for release in &mut releases {
                release.health = Health::Unknown;
            }
            Health::Unknown
        };
        ClusterSummary {
            connected: self.connected,
            health,
            releases,
        }
    }

    /// Lists the waiting releases, the assigned ones and the removals.
    fn planned_releases(
        &self,
        is_wanted: impl Fn(&ProfileName) -> bool,
    ) -> Vec<ReleaseSummary<'a>> {
        let assignment = &self.plan.assignment;
        let mut releases = Vec::new();
        for waiting in &self.plan.waiting {
            if is_wanted(&waiting.profile) {
                releases.push(self.waiting_release(waiting));
            }
        }

        let shown_as_waiting = self.shown_as_waiting();
        let is_shown = |key, profile| is_wanted(profile) && !shown_as_waiting.contains(key);
        let mut generations = self.generations.iter().copied();
        for (release, generation) in assignment.releases.iter().zip(&mut generations) {
            if is_shown(&release.key, &release.profile) {
                let origin = Origin::Assigned(release, generation);
                releases.push(self.ordered_release(&release.key, &release.profile, origin));
            }
        }
        for (removal, generation) in assignment.removals.iter().zip(generations) {
            if is_shown(&removal.key, &removal.profile) {
                let origin = Origin::Removal(generation);
                releases.push(self.ordered_release(&removal.key, &removal.profile, origin));
            }
        }
        releases
    }

    /// The releases whose owner has a change waiting. That is shown in place of the old version.
    fn shown_as_waiting(&self) -> BTreeSet<&'a ReleaseKey> {
        let owned = self.plan.waiting.iter().filter(|waiting| waiting.is_owner);
        owned.map(|waiting| &waiting.key).collect()
    }

    fn waiting_release(&self, waiting: &'a WaitingRelease) -> ReleaseSummary<'a> {
        // If another profile owns the release, the report is about that profile's version.
        let report = self.reported.get(&waiting.key).filter(|_| waiting.is_owner);
        ReleaseSummary {
            key: &waiting.key,
            profile: &waiting.profile,
            state: waiting.state,
            health: report.map_or(Health::Missing, |report| report.health),
            message: &waiting.reason,
            report,
            origin: Origin::Waiting(waiting),
        }
    }

    /// Sums up a release or a removal that is in the assignment. It is `Pending` or `Removing`
    /// until the agent reports on its generation.
    fn ordered_release(
        &self,
        key: &'a ReleaseKey,
        profile: &'a ProfileName,
        origin: Origin<'a>,
    ) -> ReleaseSummary<'a> {
        let unreported_state = match origin {
            Origin::Removal(_) => ReleaseState::Removing,
            _ => ReleaseState::Pending,
        };
        let report = self.reported.get(key);
        let current_report = report.filter(|report| {
            report.generation == origin.generation() && report.state != ReleaseState::Removed
        });
        let (state, mut message) = if self.held {
            (ReleaseState::Blocked, CLUSTER_HELD_MESSAGE)
        } else if let Some(report) = current_report {
            (report.state, report.message.as_str())
        } else if self.offline {
            (unreported_state, "no receipt has answered this change yet")
        } else {
            let message = "waiting for the agent to receive this change";
            (unreported_state, message)
        };

        let mut health = report.map_or(Health::Missing, |report| report.health);
        if state == ReleaseState::Applied && self.reported_counter < self.rules_generation {
            health = Health::Progressing;
            message = "waiting for the agent to receive the changed HealthRules";
        }
        // The health of the version before says nothing about this one. But that version may be
        // what runs for weeks, if the change waits for a window.
        let awaits_window = current_report.is_some_and(|report| report.window.is_some());
        if state == ReleaseState::Pending && health == Health::Healthy && !awaits_window {
            health = Health::Progressing;
        }
        ReleaseSummary {
            key,
            profile,
            state,
            health,
            message,
            report,
            origin,
        }
    }

    /// Adds the orphans to the planned `releases`.
    fn add_orphans(
        &self,
        releases: &mut Vec<ReleaseSummary<'a>>,
        is_wanted: impl Fn(&ProfileName) -> bool,
    ) {
        // On most clusters every report is about a release of the assignment.
        let explained_reports = releases.iter().filter(|release| {
            release.report.is_some() && !matches!(release.origin, Origin::Waiting(_))
        });
        if explained_reports.count() == self.reported.len() {
            return;
        }

        let shown_as_waiting = self.shown_as_waiting();
        for (key, report) in self.reported.iter() {
            if is_wanted(&report.profile)
                && !shown_as_waiting.contains(key)
                && self.is_orphan(key, report)
            {
                releases.push(orphan(key, report));
            }
        }
    }

    /// Whether the site has something of a release that is not in its assignment.
    fn is_orphan(&self, key: &ReleaseKey, report: &ReleaseStatus) -> bool {
        let has_objects = report.installed.is_some() || report.state == ReleaseState::Orphaned;
        has_objects && self.plan.assignment.keys().all(|listed| listed != key)
    }
}

/// Views, which add the messages and the reports' details to a summary.
impl ClusterSnapshot<'_> {
    /// The status of the cluster, with all of its releases.
    pub fn view(&self) -> ClusterView {
        self.view_of(|_| true)
    }

    /// The status of the cluster as if it had only the releases of the profiles for which
    /// `is_wanted` holds. Its health goes by those alone.
    pub fn view_of(&self, is_wanted: impl Fn(&ProfileName) -> bool) -> ClusterView {
        let summary = self.summary_of(is_wanted);
        let releases = summary.releases.iter();
        ClusterView {
            connected: summary.connected,
            health: summary.health,
            releases: releases.map(|release| self.release_view(release)).collect(),
        }
    }

    /// The full status of one release from a summary of this snapshot.
    pub fn release_view(&self, summary: &ReleaseSummary) -> ReleaseView {
        let mut release = ReleaseView::new(summary);
        self.add_withheld_note(&mut release);
        self.add_pin_note(&mut release);
        if let Some(wait) = self.wait_at_hub_for(&release) {
            release.message = wait.message;
            release.window = Some(wait.window);
        }
        if !self.connected {
            release.message = joined(&self.describe_silence(&release), &release.message);
        } else if !self.api_server_error.is_empty() {
            release.message = self.api_server_error.to_owned();
        }
        release
    }

    /// Says so if the release, or some of its objects, are withheld from removal.
    fn add_withheld_note(&self, release: &mut ReleaseView) {
        if let Some(placement) = self.plan.placements.get(&release.profile)
            && let Some(note) = placement.withheld_message(&release.key)
        {
            release.message = joined(&release.message, &note);
        }
    }

    fn add_pin_note(&self, release: &mut ReleaseView) {
        if let Some(placement) = self.plan.placements.get(&release.profile)
            && placement.is_pinned
        {
            let note = if placement.behind_reason.is_empty() {
                "pinned"
            } else {
                "pinned, and behind its profile"
            };
            release.message = joined(&release.message, note);
        }
    }

    fn wait_at_hub_for(&self, release: &ReleaseView) -> Option<WindowWait> {
        let is_undelivered = release.generation > self.reported_counter && !self.held;
        is_undelivered.then(|| self.wait_at_hub())?
    }

    /// Says how old the hub's knowledge of a release on a disconnected cluster is.
    fn describe_silence(&self, release: &ReleaseView) -> String {
        let elapsed = self.seconds_since_seen.map(format_age);
        match (elapsed, release.reported_health) {
            (Some(elapsed), Some(health)) if self.offline => {
                format!("the site is offline, and its receipt of {elapsed} ago said {health}")
            }
            _ if self.offline => "the site is offline".to_owned(),
            (Some(elapsed), Some(health)) => {
                format!("the cluster is disconnected, and last reported {health} {elapsed} ago")
            }
            (Some(elapsed), None) => {
                format!("the cluster is disconnected, and was last seen {elapsed} ago")
            }
            (None, _) => "the cluster has not connected yet".to_owned(),
        }
    }
}

fn orphan<'a>(key: &'a ReleaseKey, report: &'a ReleaseStatus) -> ReleaseSummary<'a> {
    let message = if report.held {
        &report.message
    } else {
        ORPHAN_MESSAGE
    };
    ReleaseSummary {
        key,
        profile: &report.profile,
        state: ReleaseState::Orphaned,
        health: report.health,
        message,
        report: Some(report),
        origin: Origin::Orphan,
    }
}

/// Joins two messages, either of which may be empty.
fn joined(first: &str, second: &str) -> String {
    if first.is_empty() || second.is_empty() {
        format!("{first}{second}")
    } else {
        format!("{first}; {second}")
    }
}
