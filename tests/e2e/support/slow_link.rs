//! A TCP proxy that delays bytes and limits their rate, as a satellite link does. It forwards to one
//! address only.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use super::environment::RUNTIME;
use super::{block_on, unique_address};

const PACKET_BYTES: usize = 512;
const QUEUED_PACKETS: usize = 1_024;

/// The proxy, which stops when this is dropped.
pub struct SlowLink {
    pub address: SocketAddr,
    _server: AbortOnDropHandle<()>,
}

impl SlowLink {
    /// Starts a proxy with this `delay` and rate in each direction.
    pub fn to(target: SocketAddr, delay: Duration, bytes_per_second: u32) -> Self {
        let address = unique_address();
        let listener = block_on(TcpListener::bind(address)).unwrap();
        let server = RUNTIME.spawn(async move {
            let mut directions = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let Ok(server) = TcpStream::connect(target).await else {
                    continue;
                };
                let (from_client, to_client) = client.into_split();
                let (from_server, to_server) = server.into_split();
                directions.spawn(carry(from_client, to_server, delay, bytes_per_second));
                directions.spawn(carry(from_server, to_client, delay, bytes_per_second));
            }
        });
        Self {
            address,
            _server: AbortOnDropHandle::new(server),
        }
    }

    /// Returns the proxy's address as an HTTPS URL.
    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }
}

async fn carry(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    delay: Duration,
    bytes_per_second: u32,
) -> io::Result<()> {
    let (in_flight, mut arrivals) = mpsc::channel(QUEUED_PACKETS);
    let send = async move {
        let mut busy_until = Instant::now();
        let mut packet = [0; PACKET_BYTES];
        while let Ok(length @ 1..) = from.read(&mut packet).await {
            let sending_time = Duration::from_secs(length as u64) / bytes_per_second;
            busy_until = busy_until.max(Instant::now()) + sending_time;
            let arrival = (busy_until + delay, packet[..length].to_vec());
            _ = in_flight.send(arrival).await;
        }
        Ok(())
    };
    let deliver = async move {
        while let Some((time, packet)) = arrivals.recv().await {
            sleep_until(time).await;
            to.write_all(&packet).await?;
        }
        Ok(())
    };
    tokio::try_join!(send, deliver).map(drop)
}
