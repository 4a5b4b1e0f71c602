//! A tonic server that plans and stores nothing. It sends one encoded assignment down every stream, and counts the replies.
//! It runs in a process of its own, as the hub does, and the agents are the same.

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
use towline_agent::link::Identity;
use towline_link::trust::{Authorities, Authority, PeerRole, PrivateKey};
use towline_link::wire::v1::agent_service_server::{AgentService, AgentServiceServer};
use towline_link::wire::v1::sync_request::Message as Inbound;
use towline_link::wire::v1::sync_response::Message as Outbound;
use towline_link::wire::v1::*;
use towline_link::{net, wire};
use towline_model::{ClusterName, Digest};

use super::common::{median, memory};
use super::support::own_address;
use super::{ROUNDS, gather, seconds};

#[derive(Default)]
struct Bare {
    message: watch::Sender<Bytes>,
    awaited: AtomicUsize,
    all_in: Notify,
}

type Reply<T> = Result<Response<T>, Status>;
type Items<T> = BoxStream<'static, Result<T, Status>>;

struct Service(Arc<Bare>);

#[tonic::async_trait]
impl AgentService for Service {
    type SyncStream = Items<SyncResponse>;
    type FetchChartStream = Items<FetchChartResponse>;
    type FetchPreviewStream = Items<FetchPreviewResponse>;

    type CarryTunnelStream = Items<CarryTunnelResponse>;

    async fn carry_tunnel(
        &self,
        _: Request<Streaming<CarryTunnelRequest>>,
    ) -> Reply<Self::CarryTunnelStream> {
        Err(Status::not_found("it has no tunnels"))
    }

    async fn sync(&self, request: Request<Streaming<SyncRequest>>) -> Reply<Self::SyncStream> {
        let bare = self.0.clone();
        let time = jiff::Timestamp::now().as_second();
        let answers = request.into_inner().filter_map(move |request| {
            std::future::ready(match request.ok().and_then(|request| request.message) {
                Some(Inbound::Hello(_)) => Some(Outbound::Welcome(Welcome {
                    heartbeat_millis: 20_000,
                    time,
                    ..Welcome::default()
                })),
                Some(Inbound::Heartbeat(beat)) => Some(Outbound::Heartbeat(beat)),
                _ => (bare.awaited.fetch_sub(1, Relaxed) == 1)
                    .then(|| bare.all_in.notify_one())
                    .and(None),
            })
        });
        let parts = stream::unfold(self.0.message.subscribe(), |mut message| async move {
            message.changed().await.ok()?;
            let data = message.borrow_and_update().clone();
            Some((
                Outbound::AssignmentPart(AssignmentPart {
                    size: data.len() as u64,
                    data,
                    ..Default::default()
                }),
                message,
            ))
        });
        Ok(Response::new(
            stream::select(answers, parts)
                .map(|message| {
                    Ok(SyncResponse {
                        message: Some(message),
                    })
                })
                .boxed(),
        ))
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
}

/// Each line on its input is a number of replies and a message in hex, and it answers with a line when they are in.
pub async fn serve(address: &str) {
    let authorities = Authorities {
        earlier: Vec::new(),
        current: Authority::from_pem(&std::env::var("BARE_CA").unwrap()).unwrap(),
    };
    let config = watch::Sender::new(Arc::new(
        net::server_config(authorities.into(), Vec::new()).unwrap(),
    ));
    let bare = Arc::<Bare>::default();
    let connections = net::accept(
        net::sockets(net::listen(address).await.unwrap()),
        config.subscribe(),
    );
    let server = tonic::transport::Server::builder()
        .add_service(AgentServiceServer::new(Service(bare.clone())));
    tokio::spawn(server.serve_with_incoming(connections.map(Ok::<_, std::io::Error>)));
    println!("listening");
    for line in std::io::stdin().lines().map(Result::unwrap) {
        let (count, message) = line.split_once(' ').unwrap();
        bare.awaited.store(count.parse().unwrap(), Relaxed);
        bare.message
            .send_replace(hex::decode(message).unwrap().into());
        bare.all_in.notified().await;
        println!("all in");
    }
}

/// Gives the time of a change to one release of `assignment`, and the KiB for each stream.
pub fn measure(clusters: usize, assignment: &[u8]) -> (f64, f64) {
    let pem = Authority::generate_pem().unwrap();
    let address = own_address();
    let mut command = Command::new(std::env::current_exe().unwrap());
    let mut server = command
        .arg(format!("--serve={address}"))
        .env("BARE_CA", &pem)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = server.stdin.take().unwrap();
    let mut output = BufReader::new(server.stdout.take().unwrap()).lines();
    output.next().unwrap().unwrap();
    let authority = Authority::from_pem(&pem).unwrap();
    let empty = memory(&server.id().to_string(), "RssAnon:");
    let identity = |name: &ClusterName, key: &PrivateKey| {
        let certificate = authority
            .certify(
                PeerRole::Agent,
                name.as_str(),
                &key.public().unwrap(),
                Duration::from_secs(86_400),
            )
            .unwrap();
        Some(Identity {
            cluster: name.clone(),
            authority: authority.fingerprint(),
            key: key.clone(),
            certificate,
            token: Digest::of(b""),
        })
    };
    let _crowd = gather(clusters, |crowd| {
        crowd.add(&[format!("https://{address}")], None, identity)
    });
    let mut assignment = wire::decode_assignment(assignment).unwrap();
    let mut change = |_| {
        assignment.stamp.counter += 1;
        assignment.releases[0].generation = assignment.stamp.counter;
        let line = format!(
            "{clusters} {}\n",
            hex::encode(wire::encode_assignment(&assignment))
        );
        seconds(|| {
            input.write_all(line.as_bytes()).unwrap();
            output.next().unwrap().unwrap();
        })
    };
    // The first reports every release, and the others only the one that changes.
    change(0);
    let time = median::<ROUNDS>(std::array::from_fn(change));
    let grown = memory(&server.id().to_string(), "RssAnon:") - empty;
    server.kill().and_then(|()| server.wait()).unwrap();
    (time, 1024.0 * grown / clusters as f64)
}
