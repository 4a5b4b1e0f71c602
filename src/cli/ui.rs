//! The `ui` command.

use std::net::SocketAddr;

use tokio::signal::unix::{SignalKind, signal};
use towline_console::page;
use towline_link::client::HubAddress;

use super::output::{print, say};

#[derive(clap::Args)]
pub struct Args {
    /// A loopback address; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = loopback)]
    listen: SocketAddr,
}

fn loopback(text: &str) -> Result<SocketAddr, &'static str> {
    let (host, port) = text
        .rsplit_once(':')
        .ok_or("expected an address such as 127.0.0.1:8080")?;
    let host = if matches!(host, "" | "localhost") {
        "127.0.0.1"
    } else {
        host
    };
    let address = format!("{host}:{port}")
        .parse()
        .ok()
        .filter(|address: &SocketAddr| address.ip().is_loopback());
    address.ok_or(
        "the page is served on loopback only, such as 127.0.0.1:8080; from elsewhere, forward that port with ssh",
    )
}

pub async fn run(hub: &HubAddress, args: Args) -> anyhow::Result<()> {
    let mut terminations = signal(SignalKind::terminate())?;
    let announce = |url| {
        print(url)?;
        say("whoever has this URL on this machine sees the fleet, until you press Ctrl-C");
        Ok(())
    };
    tokio::select! {
        ended = page::serve(hub, args.listen, announce) => ended,
        _ = terminations.recv() => Ok(()),
    }
}
