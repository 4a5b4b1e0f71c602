//! A hub bounds its connections, and floods of its ports lock nobody out. The hubs here have few
//! open files, so that some hundred sockets are a flood. All of them come from one address.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, stream};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use rustls::{ClientConfig, ClientConnection, RootCertStore};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tonic::Code;
use tonic::transport::Channel;
use towline_link::net::{self, HubCredentials, ProxyPolicy};
use towline_link::trust::JoinToken;
use towline_link::wire::v1::FetchPreviewRequest;
use towline_link::wire::v1::agent_service_client::AgentServiceClient;
use towline_link::wire::v1::relay_service_client::RelayServiceClient;

use crate::support::*;

const OPEN_FILES: u64 = 256;
const FLOOD_SOCKETS: usize = 300;
const UPGRADE: &[u8] = b"GET / HTTP/1.1\r\nHost: hub\r\nConnection: Upgrade\r\n\
    Upgrade: websocket\r\nSec-WebSocket-Version: 13\r\n\
    Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";

/// Gives the hub this limit on open files, and this process the highest one that it may have.
fn limit_open_files(hub: &Hub, files: u64) {
    let mut own = getrlimit(Resource::Nofile);
    own.current = own.maximum;
    setrlimit(Resource::Nofile, own).unwrap();

    let pid = Pid::from_raw(hub.process.as_ref().unwrap().id() as i32);
    let limit = Rlimit {
        current: Some(files),
        maximum: Some(files),
    };
    prlimit(pid, Resource::Nofile, limit).unwrap();
}

fn count_open_files(hub: &Hub) -> usize {
    let pid = hub.process.as_ref().unwrap().id();
    std::fs::read_dir(format!("/proc/{pid}/fd"))
        .unwrap()
        .count()
}

/// Opens sockets that send `bytes` and no more. Each one that the hub closes is opened again, until
/// the result is dropped.
fn flood(address: SocketAddr, bytes: &[u8], sockets: usize) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    block_on(async {
        for _ in 0..sockets {
            let bytes = bytes.to_vec();
            let mut first = TcpStream::connect(address).await;
            tasks.spawn(async move {
                while let Ok(mut socket) = first {
                    _ = socket.write_all(&bytes).await;
                    _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
                    first = TcpStream::connect(address).await;
                }
            });
        }
    });
    tasks
}

fn client_hello() -> Vec<u8> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let config = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let mut client = ClientConnection::new(Arc::new(config), "hub".try_into().unwrap()).unwrap();
    let mut hello = Vec::new();
    client.write_tls(&mut hello).unwrap();
    hello
}

fn anonymous_credentials(hub: &Hub) -> HubCredentials {
    let token: JoinToken = hub.create_token("").parse().unwrap();
    HubCredentials::new(token.authority, None).unwrap()
}

/// Opens connections without a certificate, each with calls that never send their message.
fn idle_strangers(hub: &Hub, count: usize) -> JoinSet<()> {
    let credentials = anonymous_credentials(hub);
    let mut calls = JoinSet::new();
    for _ in 0..count {
        let channel = hub.dial(&credentials);
        block_on(async {
            for _ in 0..8 {
                let mut client = RelayServiceClient::new(channel.clone());
                calls.spawn(async move { client.relay(stream::pending()).map(drop).await });
            }
        });
    }
    calls
}

/// Makes a call that every enrolled site may make, and returns the code of its answer.
fn call_as_site(channel: &Channel) -> Code {
    let mut client = AgentServiceClient::new(channel.clone());
    let answer = block_on(client.fetch_preview(FetchPreviewRequest::default()));
    answer.unwrap_err().code()
}

#[test]
fn floods_of_unfinished_handshakes_lock_out_no_operator_probe_or_slow_site() {
    let web_address = unique_address();
    let hub = Hub::start(&[&format!("--web-listen={web_address}")]);
    limit_open_files(&hub, OPEN_FILES);
    let connected = SimulatedFleet::start(&hub, &[hub.url()], 3);
    let site = hub.enrol_new("ship");
    let delay = Duration::from_millis(300);
    let direct = SlowLink::to(hub.address, delay, 32_000);
    let web = SlowLink::to(web_address, delay, 32_000);
    let urls = [direct.url(), format!("ws://{}", web.address)];
    let hello = client_hello();
    let half_a_hello = &hello[..hello.len() / 2];

    for (case, address, bytes) in [
        ("silent", hub.address, &[][..]),
        ("half-a-hello", hub.address, half_a_hello),
        ("only-a-hello", hub.address, &hello),
        ("idle-web-socket", web_address, UPGRADE),
        ("metrics", hub.metrics_address, b"GET /"),
    ] {
        let _flood = flood(address, bytes, FLOOD_SOCKETS);

        let (hub, site) = (&hub, &site);
        std::thread::scope(|scope| {
            for url in &urls {
                scope.spawn(move || {
                    let url = url.parse().unwrap();
                    let channel = block_on(net::dial(&url, site, ProxyPolicy::Never)).unwrap();
                    assert_eq!(call_as_site(&channel), Code::NotFound, "{case}");
                });
            }
            hub.run(&format!("label cluster site-0 flood={case}")).ok();
            assert_contains(hub.scrape("/readyz"), "200 OK");
        });
    }

    assert_eq!(connected.connections_made(), 3);
    assert_contains(hub.log(), "a port is full");
    assert_not_contains(hub.log(), "Too many open files");
}

#[test]
fn strangers_and_single_sites_hold_a_bounded_number_of_connections() {
    let hub = Hub::start(&[]);
    limit_open_files(&hub, 1_024);
    let files_before = count_open_files(&hub);

    // The hub keeps 512 connections without a certificate, and a new site still enrols.
    let _strangers = idle_strangers(&hub, 600);
    eventually(
        || count_open_files(&hub),
        |files| *files < files_before + 530,
    );
    let site = hub.enrol_new("greedy");

    // A site has at most 128 connections, and keeps its oldest.
    let mut channels: Vec<_> = (0..128).map(|_| hub.dial(&site)).collect();
    hub.await_log("the agent greedy has 128 connections");
    let is_served = || {
        let url = hub.url().parse().unwrap();
        let dialled = block_on(net::dial(&url, &site, ProxyPolicy::Never));
        dialled.is_ok_and(|channel| call_as_site(&channel) == Code::NotFound)
    };
    assert!(!is_served());
    assert_eq!(call_as_site(&channels[0]), Code::NotFound);
    channels.pop();
    eventually_eq(is_served, true);

    // A ClientHello that goes on and on is cut off long before TLS's own limit of 64 KiB.
    let mut socket = std::net::TcpStream::connect(hub.address).unwrap();
    _ = socket.write_all(&[&[22, 3, 1, 64, 0, 1, 0, 255, 0][..], &[0; 16_000]].concat());
    _ = socket.read_to_end(&mut Vec::new());
    hub.await_log("the caller sent more than 12288 bytes");
}

#[test]
fn a_fleet_that_outgrows_the_limit_on_open_files_leaves_room_for_operators() {
    let hub = Hub::start(&[]);
    let site = hub.enrol_new("edge");
    limit_open_files(&hub, 80);

    let channels: Vec<_> = (0..29).map(|_| hub.dial(&site)).collect();
    let codes: Vec<_> = channels.iter().map(call_as_site).collect();

    assert_eq!(codes[..27], [Code::NotFound; 27]);
    assert_eq!(codes[28], Code::Unavailable);
    hub.run("label cluster edge still=reachable").ok();
}
