//! Calls over real HTTP/2, on pipes in memory so that the clock can be paused.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, stream};
use hyper_util::rt::TokioIo;
use tokio::io::{copy_bidirectional, duplex};
use tokio::sync::watch;
use tonic::transport::{Endpoint, Server};
use tonic::{Request, Response, Status};
use towline_link::wire::VERSION;
use towline_link::wire::v1::replica_service_server::{ReplicaService, ReplicaServiceServer};

use super::*;
use crate::error::Error;

const ID: &str = "helper";
const WORK_TIME: Duration = Duration::from_secs(600);

/// A replica that reverses each request. It takes [`WORK_TIME`] over `slow`, and fails at `fail`.
struct Reverser;

async fn reverse(mut request: Vec<u8>) -> Result<Vec<u8>> {
    match request.as_slice() {
        b"slow" => tokio::time::sleep(WORK_TIME).await,
        b"fail" => return Err(Error::ShuttingDown),
        b"grow" => return Ok(vec![0; MAX_BYTES + 1]),
        _ => {}
    }
    request.reverse();
    Ok(request)
}

#[tonic::async_trait]
impl ReplicaService for Reverser {
    type ExpandStream = Responses;

    async fn expand(
        &self,
        request: Request<Streaming<ExpandRequest>>,
    ) -> Result<Response<Responses>, Status> {
        let handler: Handler = Arc::new(|request| reverse(request).boxed());
        let responses = exchange::answer(request.into_inner(), ID, handler).await;
        Ok(Response::new(responses.map_err(Error::from)?))
    }
}

#[derive(Clone, Copy)]
enum Fault {
    Break,
    Freeze,
}

/// The way to a [`Reverser`]. A fault strikes the connections that are open.
#[derive(Default)]
struct Network {
    dials: AtomicUsize,
    faults: watch::Sender<Option<Fault>>,
}

impl Network {
    fn peer(self: &Arc<Self>, id: &str) -> PeerReplica {
        let network = self.clone();
        PeerReplica::new(id, Box::new(move || network.clone().dial().boxed()))
    }

    async fn dial(self: Arc<Self>) -> anyhow::Result<Channel> {
        self.dials.fetch_add(1, Relaxed);
        let (client_end, mut towards_client) = duplex(1 << 16);
        let (server_end, mut towards_server) = duplex(1 << 16);
        let mut faults = self.faults.subscribe();
        tokio::spawn(async move {
            tokio::select! {
                _ = copy_bidirectional(&mut towards_client, &mut towards_server) => return,
                _ = faults.changed() => {}
            }
            if matches!(*faults.borrow(), Some(Fault::Freeze)) {
                std::future::pending::<()>().await;
            }
        });

        let incoming = stream::iter([std::io::Result::Ok(server_end)]).chain(stream::pending());
        let server = Server::builder().add_service(ReplicaServiceServer::new(Reverser));
        tokio::spawn(server.serve_with_incoming(incoming));

        let mut client_end = Some(TokioIo::new(client_end));
        let connector = tower::service_fn(move |_: http::Uri| {
            std::future::ready(
                client_end
                    .take()
                    .ok_or(std::io::Error::other("it has ended")),
            )
        });
        let endpoint = Endpoint::from_static("http://hub");
        Ok(endpoint.connect_with_connector(connector).await?)
    }
}

#[tokio::test(start_paused = true)]
async fn calls_of_any_size_and_duration_share_one_connection() {
    let network = Arc::new(Network::default());
    let peer = network.peer(ID);
    let large: Vec<u8> = (0..5_000_000_u32)
        .map(|index| (index % 251) as u8)
        .collect();
    let mut requests = vec![Vec::new(), large];
    requests.extend(vec![b"slow".to_vec(); 3 * MAX_CALLS_PER_REPLICA]);

    let calls = requests.iter().map(|request| peer.expand(request.clone()));
    let answers = futures::future::try_join_all(calls).await.unwrap();

    for (request, answer) in requests.iter().zip(answers) {
        assert!(answer.iter().rev().eq(request));
    }
    assert_eq!(network.dials.load(Relaxed), 1);

    // A connection that ended between two calls is replaced.
    network.faults.send_replace(Some(Fault::Break));
    assert_eq!(peer.expand(b"ab".to_vec()).await.unwrap(), b"ba");
    assert_eq!(network.dials.load(Relaxed), 2);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_dies_or_freezes_fails_soon_and_is_left_out_for_a_while() {
    for fault in [Fault::Break, Fault::Freeze] {
        let network = Arc::new(Network::default());
        let peer = network.peer(ID);
        let started = Instant::now();
        let strike = async {
            tokio::time::sleep(WORK_TIME / 2).await;
            network.faults.send_replace(Some(fault));
        };

        let (outcome, ()) = tokio::join!(peer.expand(b"slow".to_vec()), strike);

        assert!(outcome.is_err());
        assert!(started.elapsed() <= WORK_TIME / 2 + MAX_SILENCE + Duration::from_secs(1));
        assert!(peer.is_left_out());
        tokio::time::sleep(PAUSE_AFTER_FAILURE).await;
        assert_eq!(peer.expand(b"ab".to_vec()).await.unwrap(), b"ba");
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_names_its_cause() {
    for (id, request, cause, is_left_out) in [
        (ID, b"fail".to_vec(), "the hub is stopping", true),
        (ID, b"grow".to_vec(), "the limit of 64 MiB", false),
        (ID, vec![0; MAX_BYTES + 1], "the limit of 64 MiB", false),
        ("its predecessor", vec![0; 3 << 20], "another process", true),
    ] {
        let peer = Arc::new(Network::default()).peer(id);

        let error = peer.expand(request).await.err().unwrap().to_string();

        assert!(error.contains(cause), "{error}");
        assert_eq!(peer.is_left_out(), is_left_out, "{cause}");
    }
}

#[test]
fn only_the_same_version_is_answered() {
    for (version, size, code) in [
        (VERSION, 5, None),
        ("0.0.9", 5, Some(tonic::Code::FailedPrecondition)),
        (VERSION, u64::MAX, Some(tonic::Code::OutOfRange)),
    ] {
        let first = ExpandRequest {
            version: version.to_owned(),
            replica: ID.to_owned(),
            size,
            data: Bytes::new(),
        };
        let refusal = exchange::check_first_message(first, ID).err();
        let actual = refusal.map(|error| Status::from(Error::from(error)).code());
        assert_eq!(actual, code, "{version}, {size} bytes");
    }
}
