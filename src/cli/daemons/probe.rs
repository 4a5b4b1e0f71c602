//! `towline probe` asks the agent in the same pod for its health, as Kubernetes' exec probe.
//!
//! It uses an abstract Unix socket, and not a port. Two agents on the host's network may share a
//! node, and a port could not tell which of them had answered.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::cli::runtime::block_on_this_thread;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_RESPONSE_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct ProbeArgs {
    #[arg(value_parser = ["healthz", "readyz"])]
    endpoint: String,
    #[arg(long, env = "TOWLINE_PROBE_SOCKET", value_name = "NAME")]
    probe_socket: String,
}

pub fn run(args: &ProbeArgs) -> anyhow::Result<()> {
    let request = async { anyhow::Ok(tokio::time::timeout(TIMEOUT, http_get(args)).await??) };
    let response = block_on_this_thread(request)?.context("the agent does not answer")?;

    let (head, body) = response.split_once("\r\n\r\n").unwrap_or_default();
    let status_code = head.split(' ').nth(1);
    ensure!(status_code == Some("200"), "{}", body.trim());
    Ok(())
}

/// Returns the whole response. With HTTP/1.0, the server closes the connection at its end.
async fn http_get(args: &ProbeArgs) -> std::io::Result<String> {
    // A name that starts with a zero byte is in the abstract namespace.
    let mut socket = UnixStream::connect(format!("\0{}", args.probe_socket)).await?;
    let request = format!("GET /{} HTTP/1.0\r\n\r\n", args.endpoint);
    socket.write_all(request.as_bytes()).await?;

    let mut response = String::new();
    let mut limited = socket.take(MAX_RESPONSE_BYTES);
    limited.read_to_string(&mut response).await?;
    Ok(response)
}
