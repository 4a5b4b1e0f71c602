//! `probe`. On the host's network two pods may share a node, and a port could not tell which of them had answered.

use std::time::Duration;

use anyhow::{Context, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Args)]
pub struct Args {
    #[arg(value_parser = ["healthz", "readyz"])]
    endpoint: String,
    #[arg(long, env = "TOWLINE_PROBE_SOCKET", value_name = "NAME")]
    probe_socket: String,
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let ask = async {
        let mut socket = UnixStream::connect(format!("\0{}", args.probe_socket)).await?;
        let mut answer = String::new();
        socket
            .write_all(format!("GET /{} HTTP/1.0\r\n\r\n", args.endpoint).as_bytes())
            .await?;
        socket
            .take(64 << 10)
            .read_to_string(&mut answer)
            .await
            .map(|_| answer)
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let answer =
        runtime.block_on(async { anyhow::Ok(tokio::time::timeout(PATIENCE, ask).await??) });
    let answer = answer.context("the agent does not answer")?;
    let (head, body) = answer.split_once("\r\n\r\n").unwrap_or_default();
    ensure!(head.split(' ').nth(1) == Some("200"), "{}", body.trim());
    Ok(())
}
