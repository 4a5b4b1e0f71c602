//! Builds a cluster's view from what the hub knows of it.

use std::collections::BTreeSet;

use towline_model::text::format_age;
use towline_model::{
    Health, Plan, ProfileName, Release, ReleaseKey, ReleaseState, ReleaseStatus, ReleaseStatuses,
    WaitingRelease,
};

use super::status::{ClusterView, ReleaseView};
use crate::assign::DRY_RUN_REASON;

const CLUSTER_HELD_MESSAGE: &str = "the cluster is held, because it runs an assignment that this \
    hub never issued; see `towline resume cluster NAME --dry-run`";
const ORPHAN_MESSAGE: &str =
    "the hub has no record of this release, or its profile has left it, so it is left running";

/// What the hub knows of one cluster.
pub struct ClusterSnapshot<'a> {
    /// The cluster's plan. Clusters share a stored plan if they differ only in their counters, so
    /// the generations in it are not used.
    pub plan: &'a Plan,
    /// The cluster's generation of each release in the assignment, and then of each removal.
    pub generations: &'a [u64],
    /// The counter of the cluster's assignment in which the HealthRules last changed.
    pub rules_generation: u64,
    /// The last status that the agent reported for each release.
    pub reported: &'a ReleaseStatuses,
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
}

impl ClusterSnapshot<'_> {
    /// The status of the cluster, with all of its releases.
    pub fn view(&self) -> ClusterView {
        self.view_of(|_| true)
    }

    /// The status of the cluster as if it had only the releases of the profiles for which
    /// `is_wanted` holds. Its health goes by those alone.
    pub fn view_of(&self, is_wanted: impl Fn(&ProfileName) -> bool) -> ClusterView {
        let mut releases = self.list_releases(is_wanted);
        for release in &mut releases {
            self.add_withheld_note(release);
            if !self.connected {
                release.health = Health::Unknown;
                release.message = joined(&self.describe_silence(release), &release.message);
            } else if !self.api_server_error.is_empty() {
                release.health = Health::Unknown;
                release.message = self.api_server_error.to_owned();
            }
        }
        releases.sort_by(|a, b| (&a.profile, &a.key).cmp(&(&b.profile, &b.key)));

        let health = if self.connected && self.api_server_error.is_empty() {
            let healths = releases.iter().map(ReleaseView::health_for_cluster);
            healths.max().unwrap_or(Health::Healthy)
        } else {
            Health::Unknown
        };
        ClusterView {
            connected: self.connected,
            health,
            releases,
        }
    }

    /// Lists the waiting releases, the assigned ones, the removals and the orphans.
    fn list_releases(&self, is_wanted: impl Fn(&ProfileName) -> bool) -> Vec<ReleaseView> {
        let assignment = &self.plan.assignment;
        let mut views = Vec::new();

        // If a release's owner has a change waiting, that is shown in place of the old version.
        let mut shown_as_waiting = BTreeSet::new();
        for waiting in &self.plan.waiting {
            if waiting.is_owner {
                shown_as_waiting.insert(&waiting.key);
            }
            if is_wanted(&waiting.profile) {
                views.push(self.waiting_view(waiting));
            }
        }
        let is_shown = |key, profile| is_wanted(profile) && !shown_as_waiting.contains(key);

        let mut generations = self.generations.iter().copied();
        for (release, generation) in assignment.releases.iter().zip(&mut generations) {
            if is_shown(&release.key, &release.profile) {
                views.push(self.assigned_view(release, generation));
            }
        }
        for (removal, generation) in assignment.removals.iter().zip(generations) {
            if is_shown(&removal.key, &removal.profile) {
                let state = ReleaseState::Removing;
                views.push(self.ordered_view(&removal.key, &removal.profile, generation, state));
            }
        }
        for (key, report) in self.reported {
            if is_shown(key, &report.profile) && self.is_orphan(key, report) {
                views.push(orphan_view(key, report));
            }
        }
        views
    }

    fn waiting_view(&self, waiting: &WaitingRelease) -> ReleaseView {
        // If another profile owns the release, the report is about that profile's version.
        let report = self.reported.get(&waiting.key).filter(|_| waiting.is_owner);
        let view = ReleaseView::new(
            &waiting.key,
            &waiting.profile,
            report,
            waiting.state,
            &waiting.reason,
        );
        ReleaseView {
            chart: waiting.chart.clone(),
            version: waiting.version.clone(),
            // A stored plan marks a preview in no other way.
            is_preview: waiting.reason.starts_with(DRY_RUN_REASON),
            ..view
        }
    }

    fn assigned_view(&self, release: &Release, generation: u64) -> ReleaseView {
        let state = ReleaseState::Pending;
        ReleaseView {
            chart: release.content.encoded_chart().name.clone(),
            version: release.content.encoded_chart().version.clone(),
            digest: Some(release.content.encoded_chart().digest),
            ..self.ordered_view(&release.key, &release.profile, generation, state)
        }
    }

    /// The view of a release or a removal that is in the assignment. It has `unreported_state`
    /// until the agent reports on this `generation`.
    fn ordered_view(
        &self,
        key: &ReleaseKey,
        profile: &ProfileName,
        generation: u64,
        unreported_state: ReleaseState,
    ) -> ReleaseView {
        let report = self.reported.get(key);
        let current_report = report.filter(|report| {
            report.generation == generation && report.state != ReleaseState::Removed
        });
        let (state, message) = if self.held {
            (ReleaseState::Blocked, CLUSTER_HELD_MESSAGE)
        } else if let Some(report) = current_report {
            (report.state, report.message.as_str())
        } else if self.offline {
            (unreported_state, "no receipt has answered this change yet")
        } else {
            let message = "waiting for the agent to receive this change";
            (unreported_state, message)
        };

        let mut view = ReleaseView::new(key, profile, report, state, message);
        view.generation = generation;
        if state == ReleaseState::Applied && self.reported_counter < self.rules_generation {
            view.health = Health::Progressing;
            view.message = "waiting for the agent to receive the changed HealthRules".to_owned();
        }
        // The health of the version before says nothing about this one.
        if state == ReleaseState::Pending && view.health == Health::Healthy {
            view.health = Health::Progressing;
        }
        view
    }

    /// Whether the site has something of a release that is not in its assignment.
    fn is_orphan(&self, key: &ReleaseKey, report: &ReleaseStatus) -> bool {
        let has_objects = report.installed.is_some() || report.state == ReleaseState::Orphaned;
        has_objects && self.plan.assignment.keys().all(|listed| listed != key)
    }

    /// Says so if the release, or some of its objects, are withheld from removal.
    fn add_withheld_note(&self, release: &mut ReleaseView) {
        if let Some(placement) = self.plan.placements.get(&release.profile)
            && let Some(note) = placement.withheld_message(&release.key)
        {
            release.message = joined(&release.message, &note);
        }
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

fn orphan_view(key: &ReleaseKey, report: &ReleaseStatus) -> ReleaseView {
    let message = if report.held {
        &report.message
    } else {
        ORPHAN_MESSAGE
    };
    let state = ReleaseState::Orphaned;
    ReleaseView::new(key, &report.profile, Some(report), state, message)
}

/// Joins two messages, either of which may be empty.
fn joined(first: &str, second: &str) -> String {
    if first.is_empty() || second.is_empty() {
        format!("{first}{second}")
    } else {
        format!("{first}; {second}")
    }
}
