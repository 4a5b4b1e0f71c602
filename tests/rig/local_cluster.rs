//! A real Kubernetes control plane on loopback, with a simulated kubelet. It needs no root.
//!
//! `local-cluster DIR` writes `DIR/kubeconfig` once it is ready. It runs until it gets SIGTERM or
//! SIGINT, or, with `--until-stdin-closes`, until its standard input closes. It then removes `DIR`.
//!
//! With `--ipv6` the API server listens on `::1` alone, and IPv6 is the Services' first family.
//! With `--restricted` that is the level of PodSecurity in every namespace that names no other.

mod control_plane;
mod kubelet;

use std::path::{Path, PathBuf};

use anyhow::Context;
use control_plane::{ControlPlane, Options};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> anyhow::Result<()> {
    towline_link::net::install_crypto();
    let folder = std::env::args_os()
        .nth(1)
        .map(PathBuf::from)
        .context("usage: local-cluster DIR [--until-stdin-closes] [--ipv6] [--restricted]")?;
    // The folder is removed afterwards, so it must not be one that already exists.
    std::fs::create_dir(&folder).with_context(|| format!("cannot make {}", folder.display()))?;

    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (notify_closed, stdin_closed) = tokio::sync::oneshot::channel();
    if has_flag("--until-stdin-closes") {
        std::thread::spawn(|| {
            _ = std::io::copy(&mut std::io::stdin(), &mut std::io::sink());
            notify_closed.send(())
        });
    }

    let result = tokio::select! {
        failed = serve(&folder) => failed,
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
        Ok(()) = stdin_closed => Ok(()),
    };
    std::fs::remove_dir_all(&folder)?;
    result
}

fn has_flag(flag: &str) -> bool {
    std::env::args().any(|argument| argument == flag)
}

/// Runs the control plane and the simulated kubelet, until one of the processes ends.
async fn serve(folder: &Path) -> anyhow::Result<()> {
    let options = Options {
        is_ipv6: has_flag("--ipv6"),
        is_restricted: has_flag("--restricted"),
    };
    let (mut plane, client) = ControlPlane::start(&folder.canonicalize()?, options).await?;
    tokio::select! {
        failed = plane.watch_processes() => failed,
        () = kubelet::run(client) => Ok(()),
    }
}
