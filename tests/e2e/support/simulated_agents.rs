//! Agents with no cluster. They run the real link, and report whatever they are assigned as applied.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures::{Stream, stream};
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::{AbortOnDropHandle, LocalPoolHandle};
use tonic::Streaming;
use towline_agent::link::{self, Ended, Failure, Host, Identity, Welcomed};
use towline_link::trust::{JoinToken, PrivateKey};
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::{Hello, SyncRequest, SyncResponse, sync_request};
use towline_model::{
    Assignment, ClusterName, Health, InstalledRevision, ReleaseState, ReleaseStatus, Report,
    UnhealthyObject,
};

use super::{Hub, RUNTIME, block_on};

#[derive(Default)]
pub struct Tally {
    pub connected: AtomicUsize,
    pub connections: AtomicUsize,
    pub assignments: AtomicUsize,
    /// While this is set, what is assigned stays `Progressing`.
    pub is_slow: AtomicBool,
    pub first_assignment: Mutex<Bytes>,
}

pub struct Simulated {
    pub name: ClusterName,
    token: Option<JoinToken>,
    key: PrivateKey,
    identity: Mutex<Option<Identity>>,
    pub report: watch::Sender<Report>,
    tally: Arc<Tally>,
}

impl Simulated {
    pub fn is_progressing(&self) -> bool {
        self.report
            .borrow()
            .releases
            .values()
            .any(|status| status.health == Health::Progressing)
    }

    /// With one Deployment at fault.
    pub fn degrade(&self, release: &str, cause: &str) {
        self.report.send_modify(|report| {
            for (key, status) in report
                .releases
                .iter_mut()
                .filter(|(key, _)| key.name.as_str() == release)
            {
                let finding = UnhealthyObject {
                    object: format!("Deployment {key}"),
                    health: Health::Degraded,
                    message: cause.to_owned(),
                    since: 0,
                };
                status.health = Health::Degraded;
                status.message = format!("{}: {cause}", finding.object);
                status.findings = vec![finding];
            }
        });
    }

    pub fn become_healthy(&self) {
        let heal = |status: &mut ReleaseStatus| {
            (status.health, status.message, status.findings) =
                (Health::Healthy, String::new(), Vec::new())
        };
        self.report
            .send_modify(|report| report.releases.values_mut().for_each(heal));
    }
}

struct Connected<'a>(&'a Tally);

impl Drop for Connected<'_> {
    fn drop(&mut self) {
        self.0.connected.fetch_sub(1, Relaxed);
    }
}

impl Host for Simulated {
    fn cluster(&self) -> &ClusterName {
        &self.name
    }

    fn token(&self) -> Option<&JoinToken> {
        self.token.as_ref()
    }

    fn identity(&self) -> Option<Identity> {
        self.identity.lock().unwrap().clone()
    }

    async fn enrolment_key(&self, _: &JoinToken) -> Result<PrivateKey, Failure> {
        Ok(self.key.clone())
    }

    async fn save(&self, identity: &Identity) -> Result<(), Failure> {
        *self.identity.lock().unwrap() = Some(identity.clone());
        Ok(())
    }

    async fn hello(&self) -> Hello {
        Hello {
            instance: self.name.to_string(),
            kubernetes_version: "v1.34.3".to_owned(),
            ..Hello::default()
        }
    }

    fn report(&self) -> Report {
        self.report.borrow().clone()
    }

    fn changes(&self) -> impl Stream<Item = ()> + Send {
        stream::unfold(self.report.subscribe(), |mut report| async move {
            report.changed().await.ok().map(|()| ((), report))
        })
    }

    fn receive(&self, bytes: Bytes) {
        let Assignment {
            stamp,
            releases,
            removals,
            ..
        } = towline_link::wire::decode_assignment(&bytes).unwrap();
        let health = if self.tally.is_slow.load(Relaxed) {
            Health::Progressing
        } else {
            Health::Healthy
        };
        let status = |profile, generation, state, installed| ReleaseStatus {
            profile,
            generation,
            state,
            health,
            message: String::new(),
            findings: Vec::new(),
            installed,
            drifted: false,
            held: false,
            log: String::new(),
            past: Default::default(),
        };
        let applied = releases.into_iter().map(|release| {
            let installed = InstalledRevision {
                chart: release.chart.name,
                version: release.chart.version,
                revision: release.generation as u32,
            };
            (
                release.key,
                status(
                    release.profile,
                    release.generation,
                    ReleaseState::Applied,
                    Some(installed),
                ),
            )
        });
        let removed = removals.into_iter().map(|removal| {
            (
                removal.key,
                status(
                    removal.profile,
                    removal.generation,
                    ReleaseState::Removed,
                    None,
                ),
            )
        });
        self.report.send_if_modified(|report| {
            let is_newer = stamp.counter > report.stamp.counter;
            if is_newer {
                report.stamp = stamp;
                report.releases = applied.chain(removed).collect();
            }
            is_newer
        });
        if self.name.as_str().ends_with("-0") {
            *self.tally.first_assignment.lock().unwrap() = bytes;
        }
        self.tally.assignments.fetch_add(1, Relaxed);
    }

    async fn attend(&self, _: Welcomed<'_>) -> Ended {
        self.tally.connections.fetch_add(1, Relaxed);
        self.tally.connected.fetch_add(1, Relaxed);
        let _connected = Connected(&self.tally);
        std::future::pending().await
    }

    fn note_problem(&self, _: String) {}
}

/// The link's future is not `Send`.
static THREADS: std::sync::LazyLock<LocalPoolHandle> =
    std::sync::LazyLock::new(|| LocalPoolHandle::new(2));

/// Its members are `site-0`, `site-1` and so on. They stop when it is dropped.
#[derive(Default)]
pub struct Crowd {
    pub tally: Arc<Tally>,
    pub members: Vec<Arc<Simulated>>,
    tasks: Vec<AbortOnDropHandle<()>>,
}

impl Crowd {
    /// With the label `env=fv`, and connected.
    pub fn of(hub: &Hub, urls: &[String], count: usize) -> Self {
        let mut crowd = Self::default();
        let token = hub.token(&format!("--label env=fv --uses {count}"));
        (0..count).for_each(|_| crowd.add(urls, Some(&token), |_, _| None));
        crowd.await_connected();
        crowd
    }

    pub fn add(
        &mut self,
        urls: &[String],
        token: Option<&str>,
        identity: impl Fn(&ClusterName, &PrivateKey) -> Option<Identity>,
    ) {
        let name = format!("site-{}", self.members.len()).parse().unwrap();
        let key = PrivateKey::generate().unwrap();
        let identity = Mutex::new(identity(&name, &key));
        let report = watch::Sender::new(Report {
            complete: true,
            ..Report::default()
        });
        let member = Arc::new(Simulated {
            name,
            token: token.map(|token| token.parse().unwrap()),
            key,
            identity,
            report,
            tally: self.tally.clone(),
        });
        let host = member.clone();
        let urls = Vec::from_iter(urls.iter().map(|url| url.parse().unwrap()));
        self.tasks.push(AbortOnDropHandle::new(
            THREADS.spawn_pinned(|| async move { _ = link::run(&*host, &urls).await }),
        ));
        self.members.push(member);
    }

    /// That member goes dark.
    pub fn stop(&self, index: usize) {
        self.tasks[index].abort();
    }

    #[track_caller]
    pub fn await_connected(&self) {
        super::eventually(
            || self.tally.connected.load(Relaxed),
            |connected| *connected == self.members.len(),
        );
    }
}

/// A link that has said hello, and does only what its owner makes it do.
pub fn bare_link(hub: &Hub, name: &str) -> (mpsc::Sender<SyncRequest>, Streaming<SyncResponse>) {
    let (outbox, outbound) = mpsc::channel(2);
    let mut client = AgentServiceClient::new(hub.dial(&hub.enrol_new(name)));
    outbox
        .try_send(SyncRequest {
            message: Some(sync_request::Message::Hello(Hello::default())),
        })
        .unwrap();
    let mut inbound = block_on(client.sync(ReceiverStream::new(outbound)))
        .unwrap()
        .into_inner();
    block_on(inbound.message()).unwrap();
    (outbox, inbound)
}

/// Sends reports of 1,000 changing statuses as fast as the hub takes them, and reads nothing. Gives how many it has sent.
pub fn flood(hub: &Hub, name: &str) -> (Arc<AtomicUsize>, AbortOnDropHandle<()>) {
    use towline_link::wire::v1;
    let (outbox, inbound) = bare_link(hub, name);
    let sent = Arc::<AtomicUsize>::default();
    let count = sent.clone();
    let flooding = async move {
        let _unread = inbound;
        loop {
            let message = count.fetch_add(1, Relaxed).to_string();
            let key = |index| {
                Some(v1::ReleaseKey {
                    namespace: "flood".to_owned(),
                    name: format!("r{index}"),
                })
            };
            let releases = (0..1_000).map(|index| v1::ReleaseStatus {
                key: key(index),
                profile: "p".to_owned(),
                message: message.clone(),
                ..Default::default()
            });
            let report = v1::Report {
                releases: releases.collect(),
                ..Default::default()
            };
            if outbox
                .send(SyncRequest {
                    message: Some(sync_request::Message::Report(report)),
                })
                .await
                .is_err()
            {
                return;
            }
        }
    };
    (sent, AbortOnDropHandle::new(RUNTIME.spawn(flooding)))
}
