//! `towline ui` serves the fleet's web page on the operator's own machine.

use std::net::SocketAddr;

use anyhow::{Context, bail};
use tokio::signal::unix::{SignalKind, signal};
use towline_console::page;
use towline_link::client::HubAddress;

use super::output::{print, say};

#[derive(clap::Args)]
pub struct UiArgs {
    /// The loopback address to serve the page on; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = parse_loopback)]
    listen: SocketAddr,
}

/// The page has no TLS and shows the fleet with the operator's rights, so it stays on this machine.
fn parse_loopback(text: &str) -> anyhow::Result<SocketAddr> {
    let (host, port) = text
        .rsplit_once(':')
        .context("expected an address such as 127.0.0.1:8080")?;
    let host = match host {
        "" | "localhost" => "127.0.0.1",
        host => host,
    };
    match format!("{host}:{port}").parse::<SocketAddr>() {
        Ok(address) if address.ip().is_loopback() => Ok(address),
        _ => bail!(
            "the page is served on loopback only, such as 127.0.0.1:8080; from elsewhere, forward \
             that port with ssh"
        ),
    }
}

pub async fn run(hub: &HubAddress, args: UiArgs) -> anyhow::Result<()> {
    let mut terminations = signal(SignalKind::terminate())?;
    let announce = |url| {
        print(url)?;
        say("whoever has this URL on this machine sees the fleet, until you press Ctrl-C");
        Ok(())
    };
    tokio::select! {
        result = page::serve(hub, args.listen, announce) => result,
        _ = terminations.recv() => Ok(()),
    }
}
