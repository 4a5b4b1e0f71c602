//! A bare gRPC server that plans and stores nothing, to compare the hub with. It sends one encoded
//! assignment down every stream, and counts the reports that come back.
//!
//! Like the hub, it runs in a process of its own, and it has the same simulated agents. [`measure`]
//! starts that process, which runs [`serve`].

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::sync::{Notify, watch};
use tonic::{Request, Response, Status, Streaming};
use towline_agent::link::SiteIdentity;
use towline_link::trust::{Authorities, Authority, PeerRole, PrivateKey};
use towline_link::wire::v1::agent_service_server::{AgentService, AgentServiceServer};
use towline_link::wire::v1::sync_request::Message as Inbound;
use towline_link::wire::v1::sync_response::Message as Outbound;
use towline_link::wire::v1::*;
use towline_link::{net, wire};
use towline_model::{ClusterName, Digest};

use crate::common::{anonymous_mebibytes, median};
use crate::support::unique_address;
use crate::timing::{ROUNDS, connect_fleet, seconds_for};

/// This variable gives the server its CA, in PEM.
const CA_VARIABLE: &str = "BARE_CA";
const HEARTBEAT_MILLIS: u32 = 16_000;
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(86_400);

/// The assignment that is being sent, and the count of the agents that have yet to report on it.
#[derive(Default)]
struct Broadcast {
    assignment: watch::Sender<Bytes>,
    missing_reports: AtomicUsize,
    all_reported: Notify,
}

impl Broadcast {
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
                let was_last = self.missing_reports.fetch_sub(1, Relaxed) == 1;
                if was_last {
                    self.all_reported.notify_one();
                }
                None
            }
        }
    }

    /// Returns a stream of each later assignment, in one part.
    fn assignments(&self) -> BoxStream<'static, Outbound> {
        let parts = stream::unfold(self.assignment.subscribe(), |mut assignment| async move {
            assignment.changed().await.ok()?;
            let data = assignment.borrow_and_update().clone();
            let part = AssignmentPart {
                size: data.len() as u64,
                data,
                ..Default::default()
            };
            Some((Outbound::AssignmentPart(part), assignment))
        });
        parts.boxed()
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

    async fn sync(&self, request: Request<Streaming<SyncRequest>>) -> Reply<Self::SyncStream> {
        let broadcast = self.0.clone();
        let time = jiff::Timestamp::now().as_second();
        let answers = request.into_inner().filter_map(move |request| {
            let message = request.ok().and_then(|request| request.message);
            std::future::ready(broadcast.answer(message, time))
        });
        let responses = stream::select(answers, self.0.assignments()).map(|message| {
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
}

/// Runs the server, and prints a line once it listens. Each line on its standard input has a number
/// of agents and an assignment in hex. It prints another line when that many have reported on it.
pub async fn serve(address: &str) {
    let authorities = Authorities {
        earlier: Vec::new(),
        current: Authority::from_pem(&std::env::var(CA_VARIABLE).unwrap()).unwrap(),
    };
    let tls = net::server_config(authorities.into(), Vec::new()).unwrap();
    let tls = watch::Sender::new(Arc::new(tls));
    let listener = net::listen(address).await.unwrap();
    let connections = net::accept_tls(net::tcp_transports(listener), tls.subscribe());

    let broadcast = Arc::<Broadcast>::default();
    let service = AgentServiceServer::new(BareService(broadcast.clone()));
    let server = tonic::transport::Server::builder().add_service(service);
    tokio::spawn(server.serve_with_incoming(connections.map(Ok::<_, std::io::Error>)));
    println!("listening");

    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (agents, assignment) = line.split_once(' ').unwrap();
        broadcast
            .missing_reports
            .store(agents.parse().unwrap(), Relaxed);
        let assignment = hex::decode(assignment).unwrap();
        broadcast.assignment.send_replace(assignment.into());
        broadcast.all_reported.notified().await;
        println!("all in");
    }
}

/// What the bare server needs for the work that the hub is measured on.
pub struct BaselineCost {
    /// The median time until every agent has reported on a change to one release.
    pub change_seconds: f64,
    pub kibibytes_per_stream: f64,
}

/// Starts the server with `clusters` agents, and sends them changes to the encoded `assignment`.
pub fn measure(clusters: usize, assignment: &[u8]) -> BaselineCost {
    let ca_pem = Authority::generate_pem().unwrap();
    let address = unique_address();
    let mut server = Command::new(std::env::current_exe().unwrap())
        .arg(format!("--serve={address}"))
        .env(CA_VARIABLE, &ca_pem)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    let mut await_line = || output.next().unwrap().unwrap();
    await_line();
    let empty_mebibytes = anonymous_mebibytes(server.id());

    // The server enrols nobody, so each agent starts with an identity.
    let authority = Authority::from_pem(&ca_pem).unwrap();
    let urls = [format!("https://{address}")];
    let _fleet = connect_fleet(clusters, |fleet| {
        fleet.add(&urls, None, |name, key| {
            Some(identity(&authority, name, key))
        });
    });

    let mut assignment = wire::decode_assignment(assignment).unwrap();
    let mut time_one_change = || {
        assignment.stamp.counter += 1;
        assignment.releases[0].generation = assignment.stamp.counter;
        let encoded = hex::encode(wire::encode_assignment(&assignment));
        let line = format!("{clusters} {encoded}\n");
        seconds_for(|| {
            input.write_all(line.as_bytes()).unwrap();
            await_line();
        })
    };
    // The first round is not counted. Its reports have every release, and later ones have only the
    // release that changed.
    time_one_change();
    let change_seconds = median((0..ROUNDS).map(|_| time_one_change()));
    let grown_mebibytes = anonymous_mebibytes(server.id()) - empty_mebibytes;

    server.kill().unwrap();
    server.wait().unwrap();
    BaselineCost {
        change_seconds,
        kibibytes_per_stream: 1024.0 * grown_mebibytes / clusters as f64,
    }
}

fn identity(authority: &Authority, name: &ClusterName, key: &PrivateKey) -> SiteIdentity {
    let public_key = key.public().unwrap();
    let certificate = authority
        .certify(
            PeerRole::Agent,
            name.as_str(),
            &public_key,
            CERTIFICATE_LIFETIME,
        )
        .unwrap();
    SiteIdentity {
        cluster: name.clone(),
        authority: authority.fingerprint(),
        key: key.clone(),
        certificate,
        token_hash: Digest::of(b""),
    }
}
