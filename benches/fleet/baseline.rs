//! A bare gRPC server that plans and stores nothing, to compare the hub with. It sends the same
//! bytes down every stream, and counts the reports that come back.
//!
//! Like the hub, it has a process for each replica, and the same simulated agents. [`measure`]
//! starts those processes, which run [`serve_parent`].

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use prost::Message;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, Semaphore, watch};
use tokio_rustls::TlsAcceptor;
use tonic::{Request, Response, Status, Streaming};
use towline_link::net;
use towline_link::trust::{Authorities, Authority};
use towline_link::wire::v1::agent_service_server::{AgentService, AgentServiceServer};
use towline_link::wire::v1::sync_request::Message as Inbound;
use towline_link::wire::v1::sync_response::Message as Outbound;
use towline_link::wire::v1::*;

use crate::agents::{Admission, Agents};
use crate::child::{self, ChildProcess};
use crate::common::{anonymous_mebibytes, median};
use crate::real_hub::FleetShape;
use crate::support::{block_on, unique_address};
use crate::timing::{TIMEOUT, seconds_for};

const HEARTBEAT_MILLIS: u32 = 16_000;
const MAX_HANDSHAKES: usize = 1_024;
/// A server sends to this many agents at once. Whole assignments for all would exhaust the memory.
const MAX_IN_FLIGHT: usize = 2_000;

/// The message that is being sent, and the count of the agents that have yet to report on it.
struct Broadcast {
    message: watch::Sender<Option<Outbound>>,
    streams: AtomicUsize,
    /// Sending takes a permit, and the agent's report gives it back.
    in_flight: Arc<Semaphore>,
    missing_reports: AtomicUsize,
    all_reported: Notify,
}

impl Broadcast {
    fn new() -> Self {
        Self {
            message: watch::Sender::default(),
            streams: AtomicUsize::default(),
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            missing_reports: AtomicUsize::default(),
            all_reported: Notify::new(),
        }
    }

    /// Returns the answer to an agent's message, if it needs one. `time` is the server's clock.
    fn answer(&self, message: Option<Inbound>, time: i64) -> Option<Outbound> {
        match message {
            Some(Inbound::Hello(_)) => Some(Outbound::Welcome(Welcome {
                heartbeat_millis: HEARTBEAT_MILLIS,
                time,
                ..Welcome::default()
            })),
            Some(Inbound::Heartbeat(heartbeat)) => Some(Outbound::Heartbeat(heartbeat)),
            // The simulated agents send nothing else but reports.
            _ => {
                self.in_flight.add_permits(1);
                let was_last = self.missing_reports.fetch_sub(1, Relaxed) == 1;
                if was_last {
                    self.all_reported.notify_one();
                }
                None
            }
        }
    }

    /// Returns a stream of each later message.
    fn messages(&self) -> BoxStream<'static, Outbound> {
        self.streams.fetch_add(1, Relaxed);
        let start = (self.message.subscribe(), self.in_flight.clone());
        let messages = stream::unfold(start, |(mut message, in_flight)| async move {
            message.changed().await.ok()?;
            in_flight.acquire().await.ok()?.forget();
            let latest = message.borrow_and_update().clone()?;
            Some((latest, (message, in_flight)))
        });
        messages.boxed()
    }

    /// Sends `message` to every agent, and waits for all their reports.
    async fn send(&self, message: Outbound) {
        let agents = self.streams.load(Relaxed);
        self.missing_reports.store(agents, Relaxed);
        self.message.send_replace(Some(message));
        if agents > 0 {
            let all_reported = tokio::time::timeout(TIMEOUT, self.all_reported.notified());
            all_reported.await.expect("gave up waiting");
        }
    }
}

type Reply<T> = Result<Response<T>, Status>;
type ReplyStream<T> = BoxStream<'static, Result<T, Status>>;

struct BareService(Arc<Broadcast>);

#[tonic::async_trait]
impl AgentService for BareService {
    type SyncStream = ReplyStream<SyncResponse>;
    type FetchChartStream = ReplyStream<FetchChartResponse>;
    type FetchPreviewStream = ReplyStream<FetchPreviewResponse>;
    type CarryTunnelStream = ReplyStream<CarryTunnelResponse>;
    type TransferImagesStream = ReplyStream<TransferImagesResponse>;
    type WatchImageRulesStream = ReplyStream<WatchImageRulesResponse>;

    async fn sync(&self, request: Request<Streaming<SyncRequest>>) -> Reply<Self::SyncStream> {
        let broadcast = self.0.clone();
        let time = jiff::Timestamp::now().as_second();
        let answers = request.into_inner().filter_map(move |request| {
            let message = request.ok().and_then(|request| request.message);
            std::future::ready(broadcast.answer(message, time))
        });
        let responses = stream::select(answers, self.0.messages()).map(|message| {
            Ok(SyncResponse {
                message: Some(message),
            })
        });
        Ok(Response::new(responses.boxed()))
    }

    async fn fetch_chart(&self, _: Request<FetchChartRequest>) -> Reply<Self::FetchChartStream> {
        Err(Status::not_found("it has no charts"))
    }

    async fn fetch_preview(
        &self,
        _: Request<FetchPreviewRequest>,
    ) -> Reply<Self::FetchPreviewStream> {
        Err(Status::not_found("it has no previews"))
    }

    async fn answer_preview(
        &self,
        _: Request<AnswerPreviewRequest>,
    ) -> Reply<AnswerPreviewResponse> {
        Err(Status::not_found("it has no previews"))
    }

    async fn carry_tunnel(
        &self,
        _: Request<Streaming<CarryTunnelRequest>>,
    ) -> Reply<Self::CarryTunnelStream> {
        Err(Status::not_found("it has no tunnels"))
    }

    async fn transfer_images(
        &self,
        _: Request<Streaming<TransferImagesRequest>>,
    ) -> Reply<Self::TransferImagesStream> {
        Err(Status::not_found("it has no images"))
    }

    async fn watch_image_rules(
        &self,
        _: Request<WatchImageRulesRequest>,
    ) -> Reply<Self::WatchImageRulesStream> {
        Err(Status::not_found("it has no images"))
    }
}

/// What the benchmark asks of a server. It answers once that is done.
#[derive(Serialize, Deserialize)]
enum ServerRequest {
    Listen {
        address: String,
        ca_pem: String,
    },
    /// Holds an encoded assignment, in hex.
    SendAssignment(String),
    /// Holds an encoded update of the assignment that the agents have, in hex.
    SendUpdate(String),
}

/// Runs one server.
pub fn serve_parent() {
    let broadcast = Arc::new(Broadcast::new());
    for request in child::requests() {
        match request {
            ServerRequest::Listen { address, ca_pem } => {
                block_on(listen(&address, &ca_pem, broadcast.clone()));
            }
            ServerRequest::SendAssignment(hex) => {
                block_on(broadcast.send(Outbound::AssignmentPart(only_part(&hex))));
            }
            ServerRequest::SendUpdate(hex) => {
                block_on(broadcast.send(Outbound::UpdatePart(only_part(&hex))));
            }
        }
        child::answer(());
    }
}

fn only_part(hex: &str) -> AssignmentPart {
    let data = Bytes::from(hex::decode(hex).unwrap());
    AssignmentPart {
        size: data.len() as u64,
        data,
        ..Default::default()
    }
}

async fn listen(address: &str, ca_pem: &str, broadcast: Arc<Broadcast>) {
    let authorities = Authorities {
        earlier: Vec::new(),
        current: Authority::from_pem(ca_pem).unwrap(),
    };
    let tls = net::server_config(authorities.into(), Vec::new()).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(tls));
    let listener = net::listen(address).await.unwrap();
    let connections = stream::poll_fn(move |context| listener.poll_accept(context).map(Some))
        .map(move |accepted| {
            let (socket, _) = accepted.unwrap();
            socket.set_nodelay(true).unwrap();
            acceptor.accept(socket)
        })
        .buffer_unordered(MAX_HANDSHAKES);

    let service = AgentServiceServer::new(BareService(broadcast));
    let server = tonic::transport::Server::builder().add_service(service);
    tokio::spawn(server.serve_with_incoming(connections));
}

/// What the hub sent to one site for a series of changes to a profile.
pub struct Traffic {
    /// The site's whole assignment before the first change, encoded.
    pub assignment: Vec<u8>,
    /// The bytes that travelled for each change.
    pub updates: Vec<Vec<u8>>,
}

/// How long the bare servers need until every agent has reported on a change to one release.
pub struct BareFigures {
    /// If each agent is sent its whole assignment.
    pub whole_seconds: f64,
    /// If each agent is sent what the hub sent. This is the median.
    pub update_seconds: f64,
}

/// Starts a server for each replica and an agent for each connected site, and sends every agent
/// `traffic`.
pub fn measure(shape: &FleetShape, traffic: &Traffic) -> BareFigures {
    let ca_pem = Authority::generate_pem().unwrap();
    let (mut servers, urls): (Vec<_>, Vec<_>) =
        (0..shape.replicas).map(|_| start_server(&ca_pem)).unzip();
    let empty_mebibytes = mebibytes(&servers);
    // There is no `site-0`, which would check the updates against its own values.
    let numbers = 1..shape.connected + 1;
    let _agents = Agents::connect(numbers, &urls, &Admission::Authority(ca_pem));

    // This is not timed, since its reports have every release. Without values it is quick.
    let mut assignment = Assignment::decode(traffic.assignment.as_slice()).unwrap();
    let mut outline = assignment.clone();
    for release in &mut outline.releases {
        release.values_yaml.clear();
    }
    time_assignment(&mut servers, &outline);

    let update_seconds = median(traffic.updates.iter().map(|update| {
        time_fan_out(
            &mut servers,
            &ServerRequest::SendUpdate(hex::encode(update)),
        )
    }));
    let kibibytes = 1024.0 * (mebibytes(&servers) - empty_mebibytes) / shape.connected as f64;

    let stamp = assignment.stamp.as_mut().unwrap();
    stamp.counter += traffic.updates.len() as u64 + 1;
    assignment.releases[0].generation = stamp.counter;
    let whole_seconds = time_assignment(&mut servers, &assignment);

    println!(
        "  the bare fan-out: {update_seconds:.3} s for the {} bytes that travelled, \
         {whole_seconds:.3} s for the whole {} bytes; {kibibytes:.0} KiB for each stream",
        traffic.updates[0].len(),
        traffic.assignment.len()
    );
    BareFigures {
        whole_seconds,
        update_seconds,
    }
}

/// Returns a server that listens, and its URL.
fn start_server(ca_pem: &str) -> (ChildProcess, String) {
    let address = unique_address();
    let mut server = ChildProcess::start("bare-server");
    server.ask::<()>(&ServerRequest::Listen {
        address: address.to_string(),
        ca_pem: ca_pem.to_owned(),
    });
    (server, format!("https://{address}"))
}

fn mebibytes(servers: &[ChildProcess]) -> f64 {
    let ids = servers.iter().map(ChildProcess::id);
    ids.map(anonymous_mebibytes).sum()
}

fn time_assignment(servers: &mut [ChildProcess], assignment: &Assignment) -> f64 {
    let encoded = hex::encode(assignment.encode_to_vec());
    time_fan_out(servers, &ServerRequest::SendAssignment(encoded))
}

/// Returns the seconds until all servers, working at once, have carried out `request`.
fn time_fan_out(servers: &mut [ChildProcess], request: &ServerRequest) -> f64 {
    seconds_for(|| {
        for server in servers.iter_mut() {
            server.send(request);
        }
        for server in servers.iter_mut() {
            server.receive::<()>();
        }
    })
}
