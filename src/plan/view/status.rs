//! The status of a cluster and of its releases, as operators and rollouts see it.

use towline_model::{
    AwaitedWindow, Digest, Health, ImageProgress, InstalledRevision, ProfileName, ReleaseKey,
    ReleaseState, ReleaseStatus, UnhealthyObject,
};

use super::summary::{Origin, ReleaseSummary};

/// The status of one cluster.
pub struct ClusterView {
    pub connected: bool,
    /// The worst health among the releases. It is unknown if the cluster is disconnected, or if its
    /// agent cannot use the API server.
    pub health: Health,
    /// The releases, sorted by profile and then by key.
    pub releases: Vec<ReleaseView>,
}

impl ClusterView {
    /// The releases that `profile` answers for. It does not answer for its orphans.
    pub(crate) fn releases_of(&self, profile: &ProfileName) -> impl Iterator<Item = &ReleaseView> {
        self.releases.iter().filter(move |release| {
            release.profile == *profile && release.state != ReleaseState::Orphaned
        })
    }
}

/// The status of one release on one cluster.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ReleaseView {
    pub key: ReleaseKey,
    pub profile: ProfileName,
    /// The chart that is wanted. For a removal or an orphan, it is the one that is installed.
    pub chart: String,
    /// The version of `chart`. For a release that waits at the hub, it may be a range.
    pub version: String,
    /// The digest of the assigned chart. `None` for a waiting release, a removal or an orphan.
    pub digest: Option<Digest>,
    /// The generation in the assignment. It is 0 for a waiting release or an orphan.
    pub generation: u64,
    pub state: ReleaseState,
    /// The health as far as the hub can vouch for it. Compare `reported_health`.
    pub health: Health,
    /// What explains the state and the health. It may be empty.
    pub message: String,
    /// Kubernetes' one word for why an operation failed, if the last report has one.
    pub reported_reason: Option<String>,
    /// The unhealthy objects in the last report.
    pub findings: Vec<UnhealthyObject>,
    /// What the last report said is installed.
    pub installed: Option<InstalledRevision>,
    /// Whether the agent has found objects that differ from what it applied.
    pub drifted: bool,
    /// Whether someone at the site has put a hold on the release.
    pub held: bool,
    /// The window that the change waits for, if it does.
    pub window: Option<AwaitedWindow>,
    /// How far the images that the change waits for have come, if it waits for any.
    pub images: Option<ImageProgress>,
    /// Whether the state only shows what a `DryRun` profile would do.
    pub is_preview: bool,
    /// The health in the last report, however old that is. `None` if there is no report.
    pub reported_health: Option<Health>,
    /// The generation that the last report is about. It is 0 if there is no report.
    pub reported_generation: u64,
    /// When the hub first heard of the last report's state and health, in Unix seconds. It is 0 if
    /// there is no report.
    pub since: i64,
}

impl ReleaseView {
    /// Whether the release has failed or is blocked, at the hub or at the site.
    pub fn has_failed(&self) -> bool {
        matches!(self.state, ReleaseState::Failed | ReleaseState::Blocked)
    }

    /// Returns Kubernetes' one word for what is wrong with the release. It is `None` if there is
    /// none, or if the release's message is about something else, such as a wait.
    pub fn failure_reason(&self) -> Option<&str> {
        match self.state {
            ReleaseState::Failed if self.reported_reason.is_some() => {
                self.reported_reason.as_deref()
            }
            ReleaseState::Applied | ReleaseState::Orphaned | ReleaseState::Failed => self
                .findings
                .iter()
                .find_map(|finding| finding.reason.as_deref()),
            _ => None,
        }
    }

    /// Copies a summary, with the chart that it is about and the details of its last report.
    pub(super) fn new(summary: &ReleaseSummary) -> Self {
        let mut view = Self {
            key: summary.key.clone(),
            profile: summary.profile.clone(),
            chart: String::new(),
            version: String::new(),
            digest: None,
            generation: summary.origin.generation(),
            state: summary.state,
            health: summary.health,
            message: summary.message.to_owned(),
            reported_reason: None,
            findings: Vec::new(),
            installed: None,
            drifted: false,
            held: false,
            window: summary.awaited_window().cloned(),
            images: summary.awaited_images(),
            is_preview: summary.is_preview(),
            reported_health: None,
            reported_generation: 0,
            since: 0,
        };
        if let Some(report) = summary.report {
            view.copy_from(report);
        }
        match summary.origin {
            Origin::Waiting(waiting) => {
                view.chart.clone_from(&waiting.chart);
                view.version.clone_from(&waiting.version);
            }
            Origin::Assigned(release, _) => {
                let chart = release.content.encoded_chart();
                view.chart.clone_from(&chart.name);
                view.version.clone_from(&chart.version);
                view.digest = Some(chart.digest);
            }
            Origin::Removal(_) | Origin::Orphan => {}
        }
        view
    }

    fn copy_from(&mut self, report: &ReleaseStatus) {
        if let Some(installed) = &report.installed {
            self.chart = installed.chart.clone();
            self.version = installed.version.clone();
        }
        self.reported_reason = report.reason.clone();
        self.findings = report.unhealthy_objects.clone();
        self.installed = report.installed.clone();
        self.drifted = report.drifted;
        self.held = report.held;
        self.reported_health = Some(report.health);
        self.reported_generation = report.generation;
        self.since = report.history.since;
    }
}
