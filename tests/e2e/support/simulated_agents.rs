//! Simulated agents, for tests of the hub that need many sites and no cluster. They run the agent's
//! real link code, and report whatever they are assigned as applied.
//!
//! There may be very many, so each keeps only its report, and unpacks no payload. The exception is
//! `site-0`, which rebuilds its whole assignment as a real agent does.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex};

use bytes::Bytes;
use futures::{Stream, stream};
use tokio::sync::watch;
use tokio_util::task::{AbortOnDropHandle, LocalPoolHandle};
use towline_agent::link::{self, ConnectionEnd, LinkError, LinkHost, OpenConnection, SiteIdentity};
use towline_link::trust::{JoinToken, PrivateKey};
use towline_link::wire::v1::Hello;
use towline_link::wire::{
    AssignmentUpdate, decode_assignment, digest_of_scripts, encode_assignment,
};
use towline_model::{
    AGENT_CAPABILITIES, Assignment, ClusterName, Digest, Health, InstalledRevision, Invalid,
    ReleaseKey, ReleaseState, ReleaseStatus, Report, Stamp, UnhealthyObject, WINDOW_CAPABILITY,
};

use super::{Hub, eventually_eq};

/// The link's future is not `Send`, so the agents cannot run on the shared runtime.
static AGENT_THREADS: LazyLock<LocalPoolHandle> = LazyLock::new(|| LocalPoolHandle::new(2));

/// Simulated agents named `site-0`, `site-1` and so on. They stop when this is dropped.
#[derive(Default)]
pub struct SimulatedFleet {
    pub agents: Vec<Arc<SimulatedAgent>>,
    /// The number in the first agent's name, for a fleet that is a part of a larger one.
    pub first_number: usize,
    shared: Arc<FleetState>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

/// The counters and settings that all agents of one simulated fleet share.
#[derive(Default)]
struct FleetState {
    connected_now: AtomicUsize,
    connections_made: AtomicUsize,
    assignments_received: AtomicUsize,
    stays_progressing: AtomicBool,
    predates_windows: AtomicBool,
    site_0_assignment: Mutex<Arc<Assignment>>,
    site_0_last_update: Mutex<Bytes>,
}

impl SimulatedFleet {
    /// Enrols `count` agents with the label `env=fv`, and waits until all are connected. They dial
    /// `urls`, which may belong to a proxy or to another replica than `hub`.
    pub fn start(hub: &Hub, urls: &[String], count: usize) -> Self {
        let mut fleet = Self::default();
        let token = hub.create_token(&format!("--label env=fv --uses {count}"));
        for _ in 0..count {
            fleet.add_with_token(urls, &token);
        }
        fleet.await_connected();
        fleet
    }

    /// Starts one more agent, which enrols with `token`. It does not wait for the agent.
    pub fn add_with_token(&mut self, urls: &[String], token: &str) {
        self.add(urls, Some(token), |_, _| None);
    }

    /// Starts one more agent. `make_identity` gets its name and key, and may return an identity,
    /// in which case the agent needs no token.
    pub fn add(
        &mut self,
        urls: &[String],
        token: Option<&str>,
        make_identity: impl Fn(&ClusterName, &PrivateKey) -> Option<SiteIdentity>,
    ) {
        let number = self.first_number + self.agents.len();
        let name = format!("site-{number}").parse().unwrap();
        let key = PrivateKey::generate().unwrap();
        let empty_report = Report {
            is_complete: true,
            ..Report::default()
        };
        let agent = Arc::new(SimulatedAgent {
            identity: Mutex::new(make_identity(&name, &key)),
            name,
            token: token.map(|token| token.parse().unwrap()),
            key,
            report: watch::Sender::new(empty_report),
            scripts_digest: Mutex::new(digest_of_scripts(&Assignment::default())),
            fleet: self.shared.clone(),
        });
        self.agents.push(agent.clone());

        let urls: Vec<_> = urls.iter().map(|url| url.parse().unwrap()).collect();
        let task = AGENT_THREADS.spawn_pinned(|| async move {
            _ = link::run(&*agent, &urls).await;
        });
        self.tasks.push(AbortOnDropHandle::new(task));
    }

    /// Makes the agents that connect from now on pass for ones that do not know windows.
    pub fn predate_windows(&self) {
        self.shared.predates_windows.store(true, Relaxed);
    }

    /// Disconnects the agent at `index` for good.
    pub fn stop(&self, index: usize) {
        self.tasks[index].abort();
    }

    /// Waits until every agent is connected.
    #[track_caller]
    pub fn await_connected(&self) {
        eventually_eq(|| self.connected_now(), self.agents.len());
    }

    /// Makes the agents report later assignments as `Progressing`, each until
    /// [`SimulatedAgent::become_healthy`] is called.
    pub fn stay_progressing(&self) {
        self.shared.stays_progressing.store(true, Relaxed);
    }

    /// Returns how many agents are connected.
    pub fn connected_now(&self) -> usize {
        self.shared.connected_now.load(Relaxed)
    }

    /// Returns how many times any agent has connected.
    pub fn connections_made(&self) -> usize {
        self.shared.connections_made.load(Relaxed)
    }

    /// Returns how many assignments have arrived at all agents together.
    pub fn assignments_received(&self) -> usize {
        self.shared.assignments_received.load(Relaxed)
    }

    /// Returns the whole of the last assignment that `site-0` received, encoded.
    pub fn site_0_assignment(&self) -> Bytes {
        encode_assignment(&self.shared.site_0_assignment.lock().unwrap())
    }

    /// Returns the bytes that travelled to `site-0` for its last assignment.
    pub fn site_0_last_update(&self) -> Bytes {
        self.shared.site_0_last_update.lock().unwrap().clone()
    }

    /// Returns the stamp of each agent's current assignment.
    pub fn stamps(&self) -> Vec<Stamp> {
        self.agents
            .iter()
            .map(|agent| agent.report.borrow().stamp.clone())
            .collect()
    }
}

/// One agent that installs nothing, and keeps its identity in memory.
pub struct SimulatedAgent {
    pub name: ClusterName,
    /// The agent's current report. Any change to it is sent to the hub.
    pub report: watch::Sender<Report>,
    token: Option<JoinToken>,
    key: PrivateKey,
    identity: Mutex<Option<SiteIdentity>>,
    scripts_digest: Mutex<Digest>,
    fleet: Arc<FleetState>,
}

impl SimulatedAgent {
    fn is_site_0(&self) -> bool {
        self.name.as_str() == "site-0"
    }

    /// Returns the keys of the releases that `update` leaves as they are.
    fn kept_releases(&self, update: &AssignmentUpdate) -> Result<Vec<ReleaseKey>, Invalid> {
        let report = self.report.borrow();
        if !update.is_whole() && update.base != report.stamp {
            return Err(Invalid("it builds on another assignment".to_owned()));
        }
        let statuses = report.releases.iter();
        update.pick_kept(statuses.map(|(key, status)| (key, status.generation, key.clone())))
    }

    /// Reports on a new assignment, which has the releases of `changes` and those in `kept`.
    fn take_assignment(&self, changes: &Assignment, kept: Vec<ReleaseKey>, scripts: Digest) {
        let health = if self.fleet.stays_progressing.load(Relaxed) {
            Health::Progressing
        } else {
            Health::Healthy
        };
        self.report.send_if_modified(|report| {
            let is_newer = changes.stamp.counter > report.stamp.counter;
            if is_newer {
                report_as_done(report, changes, kept, health);
                *self.scripts_digest.lock().unwrap() = scripts;
            }
            is_newer
        });
        self.fleet.assignments_received.fetch_add(1, Relaxed);
    }

    /// Whether the agent reports any release as `Progressing`.
    pub fn is_progressing(&self) -> bool {
        let report = self.report.borrow();
        let mut statuses = report.releases.values();
        statuses.any(|status| status.health == Health::Progressing)
    }

    /// Reports `release` as `Degraded`, because of one Deployment whose message is `cause`.
    pub fn degrade(&self, release: &str, cause: &str) {
        self.degrade_with_reason(release, cause, None);
    }

    /// Does the same as [`Self::degrade`], and also sends Kubernetes' reason.
    pub fn degrade_with_reason(&self, release: &str, cause: &str, reason: Option<&str>) {
        self.report.send_modify(|report| {
            for (key, status) in &mut report.releases {
                if key.name.as_str() != release {
                    continue;
                }
                let deployment = UnhealthyObject {
                    object: format!("Deployment {key}"),
                    health: Health::Degraded,
                    message: cause.to_owned(),
                    reason: reason.map(str::to_owned),
                    since: 0,
                };
                status.health = Health::Degraded;
                status.message = format!("{}: {cause}", deployment.object);
                status.unhealthy_objects = vec![deployment];
            }
        });
    }

    /// Reports every release as `Healthy`.
    pub fn become_healthy(&self) {
        self.report.send_modify(|report| {
            for status in report.releases.values_mut() {
                status.health = Health::Healthy;
                status.message.clear();
                status.unhealthy_objects.clear();
            }
        });
    }
}

impl LinkHost for SimulatedAgent {
    fn cluster(&self) -> &ClusterName {
        &self.name
    }

    fn token(&self) -> Option<&JoinToken> {
        self.token.as_ref()
    }

    fn identity(&self) -> Option<SiteIdentity> {
        self.identity.lock().unwrap().clone()
    }

    async fn enrolment_key(&self, _: &JoinToken) -> Result<PrivateKey, LinkError> {
        Ok(self.key.clone())
    }

    async fn save_identity(&self, identity: &SiteIdentity) -> Result<(), LinkError> {
        *self.identity.lock().unwrap() = Some(identity.clone());
        Ok(())
    }

    async fn hello(&self) -> Hello {
        let mut capabilities: Vec<_> = AGENT_CAPABILITIES.iter().map(ToString::to_string).collect();
        if self.fleet.predates_windows.load(Relaxed) {
            capabilities.retain(|name| name != WINDOW_CAPABILITY);
        }
        Hello {
            capabilities,
            instance: self.name.to_string(),
            kubernetes_version: "v1.34.3".to_owned(),
            ..Hello::default()
        }
    }

    fn report(&self) -> Report {
        self.report.borrow().clone()
    }

    fn report_changes(&self) -> impl Stream<Item = ()> + Send {
        stream::unfold(self.report.subscribe(), |mut report| async move {
            report.changed().await.ok()?;
            Some(((), report))
        })
    }

    fn receive_assignment(&self, bytes: Bytes) {
        let assignment = decode_assignment(&bytes).unwrap();
        if self.is_site_0() {
            *self.fleet.site_0_assignment.lock().unwrap() = assignment.clone().into();
            *self.fleet.site_0_last_update.lock().unwrap() = bytes;
        }
        self.take_assignment(&assignment, Vec::new(), digest_of_scripts(&assignment));
    }

    fn receive_update(&self, update: &AssignmentUpdate) -> Result<(), Invalid> {
        let kept = self.kept_releases(update)?;
        if self.is_site_0() {
            let assignment = update.rebuild(&self.assignment(&update.base).unwrap_or_default())?;
            *self.fleet.site_0_assignment.lock().unwrap() = assignment.into();
            *self.fleet.site_0_last_update.lock().unwrap() = update.encode();
        }
        self.take_assignment(&update.outline, kept, update.scripts_digest);
        Ok(())
    }

    fn scripts_digest(&self) -> Digest {
        *self.scripts_digest.lock().unwrap()
    }

    fn assignment(&self, stamp: &Stamp) -> Option<Arc<Assignment>> {
        let assignment = self.fleet.site_0_assignment.lock().unwrap().clone();
        (self.is_site_0() && assignment.stamp == *stamp).then_some(assignment)
    }

    async fn while_connected(&self, _: OpenConnection<'_>) -> ConnectionEnd {
        self.fleet.connections_made.fetch_add(1, Relaxed);
        self.fleet.connected_now.fetch_add(1, Relaxed);
        let _connected = CountedAsConnected(&self.fleet);
        std::future::pending().await
    }

    fn note_link_problem(&self, _: String) {}
}

/// Takes an agent off the count of connected ones when its connection's future is dropped.
struct CountedAsConnected<'a>(&'a FleetState);

impl Drop for CountedAsConnected<'_> {
    fn drop(&mut self) {
        self.0.connected_now.fetch_sub(1, Relaxed);
    }
}

/// Makes `report` say that the releases of `changes` and those in `kept` are applied, and that
/// every removal is done.
fn report_as_done(
    report: &mut Report,
    changes: &Assignment,
    kept: Vec<ReleaseKey>,
    health: Health,
) {
    let status = |profile, generation, state| ReleaseStatus {
        window: None,
        images: None,
        profile,
        generation,
        state,
        health,
        message: String::new(),
        unhealthy_objects: Vec::new(),
        installed: None,
        drifted: false,
        held: false,
        log: String::new(),
        reason: None,
        history: Default::default(),
    };

    report.stamp = changes.stamp.clone();
    let mut earlier = std::mem::take(&mut report.releases);
    for key in kept {
        let old = earlier.remove(&key).unwrap();
        let mut applied = status(old.profile, old.generation, ReleaseState::Applied);
        applied.installed = old.installed;
        report.releases.insert(key, applied);
    }
    for release in &changes.releases {
        let mut applied = status(
            release.profile.clone(),
            release.generation,
            ReleaseState::Applied,
        );
        applied.installed = Some(InstalledRevision {
            chart: release.content.encoded_chart().name.clone(),
            version: release.content.encoded_chart().version.clone(),
            revision: release.generation as u32,
        });
        report.releases.insert(release.key.clone(), applied);
    }
    for removal in &changes.removals {
        let removed = status(
            removal.profile.clone(),
            removal.generation,
            ReleaseState::Removed,
        );
        report.releases.insert(removal.key.clone(), removed);
    }
}
