//! Links on which a test plays the agent itself, so that it can break the protocol's rules.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::task::AbortOnDropHandle;
use tonic::transport::Channel;
use tonic::{Status, Streaming};
use towline_link::net::HubCredentials;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::{self, SyncRequest, SyncResponse, sync_request, sync_response};

use super::environment::RUNTIME;
use super::{Hub, block_on};

/// A link that has said hello and was welcomed. It sends and reads nothing more by itself, not
/// even heartbeats.
pub struct RawLink {
    /// A client for the agent's other calls, on the same connection.
    pub client: AgentServiceClient<Channel>,
    pub outbound: mpsc::Sender<SyncRequest>,
    /// The session id from the hub's welcome.
    pub session: String,
    inbound: Streaming<SyncResponse>,
}

impl RawLink {
    /// Enrols a cluster with the label `env=fv`, and connects as its agent.
    pub fn enrol(hub: &Hub, name: &str) -> Self {
        Self::connect(hub, &hub.enrol_new(name))
    }

    /// Connects as an agent that has already enrolled.
    pub fn connect(hub: &Hub, credentials: &HubCredentials) -> Self {
        let mut client = AgentServiceClient::new(hub.dial(credentials));
        let (outbound, requests) = mpsc::channel(2);
        let hello = sync_request::Message::Hello(v1::Hello::default());
        outbound.try_send(request(hello)).unwrap();

        let response = block_on(client.sync(ReceiverStream::new(requests))).unwrap();
        let mut inbound = response.into_inner();
        let first = block_on(inbound.message()).unwrap().unwrap();
        let Some(sync_response::Message::Welcome(welcome)) = first.message else {
            panic!("no welcome")
        };
        Self {
            client,
            outbound,
            session: welcome.session,
            inbound,
        }
    }

    /// Sends a message, and returns false if the link has ended.
    pub fn try_send(&self, message: sync_request::Message) -> bool {
        block_on(self.outbound.send(request(message))).is_ok()
    }

    /// Sends a message on a link that must still be open.
    #[track_caller]
    pub fn send(&self, message: sync_request::Message) {
        assert!(self.try_send(message), "the link has ended");
    }

    /// Reads until the hub ends the link, which it must do with an error, and returns that error.
    #[track_caller]
    pub fn await_error(&mut self) -> Status {
        loop {
            match block_on(self.inbound.message()) {
                Ok(Some(_)) => {}
                Ok(None) => panic!("the hub ended the link without an error"),
                Err(status) => return status,
            }
        }
    }
}

/// An agent that sends reports of 1,000 changing statuses as fast as the hub takes them, and reads
/// nothing. It stops when this is dropped.
pub struct ReportFlood {
    sent: Arc<AtomicUsize>,
    _task: AbortOnDropHandle<()>,
}

impl ReportFlood {
    /// Enrols the cluster `name`, and starts to send.
    pub fn start(hub: &Hub, name: &str) -> Self {
        let link = RawLink::enrol(hub, name);
        let sent = Arc::<AtomicUsize>::default();
        let task = RUNTIME.spawn(send_reports(link, sent.clone()));
        Self {
            sent,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Returns how many reports have been sent.
    pub fn sent(&self) -> usize {
        self.sent.load(Relaxed)
    }
}

async fn send_reports(link: RawLink, sent: Arc<AtomicUsize>) {
    loop {
        // A new message makes every status differ from the one that the hub has.
        let message = sent.fetch_add(1, Relaxed).to_string();
        let status = |index| v1::ReleaseStatus {
            key: Some(v1::ReleaseKey {
                namespace: "flood".to_owned(),
                name: format!("r{index}"),
            }),
            profile: "p".to_owned(),
            message: message.clone(),
            ..Default::default()
        };
        let report = sync_request::Message::Report(v1::Report {
            releases: (0..1_000).map(status).collect(),
            ..Default::default()
        });
        if link.outbound.send(request(report)).await.is_err() {
            return;
        }
    }
}

fn request(message: sync_request::Message) -> SyncRequest {
    SyncRequest {
        message: Some(message),
    }
}
