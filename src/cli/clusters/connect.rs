//! `towline connect` runs a program such as kubectl, with a temporary kubeconfig that leads to a
//! cluster through a tunnel.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use towline_link::client::HubAddress;
use towline_link::client::tunnel::TunnelPort;
use towline_model::ClusterName;

use crate::cli::exit::ChildExitCode;
use crate::cli::output::say;

const OWNER_ONLY: u32 = 0o700;
/// A shell reports a program that a signal has killed with this plus the signal's number.
const SIGNAL_EXIT_BASE: i32 = 128;

#[derive(clap::Args)]
pub struct ConnectArgs {
    cluster: ClusterName,
    /// The command to run, such as kubectl or helm, with its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

pub async fn run(hub: &HubAddress, args: ConnectArgs) -> anyhow::Result<()> {
    let port = TunnelPort::open(hub, &args.cluster).await?;

    let folder = tempfile::Builder::new()
        .permissions(Permissions::from_mode(OWNER_ONLY))
        .tempdir()?;
    let kubeconfig = folder.path().join("kubeconfig");
    towline_hub::write_private_file(&kubeconfig, port.kubeconfig())?;

    let mut command = Command::new(&args.command[0]);
    command
        .args(&args.command[1..])
        .env("KUBECONFIG", &kubeconfig)
        .env("KUBECACHEDIR", folder.path().join("cache"));
    let status = tokio::select! {
        status = run_to_end(command) => status?,
        () = port.serve(|error| say(format!("towline: {error}"))) => {
            bail!("the tunnel's port has closed")
        }
    };

    let killed_by = status.signal().unwrap_or(0);
    match status.code().unwrap_or(SIGNAL_EXIT_BASE + killed_by) {
        0 => Ok(()),
        code => Err(ChildExitCode(code as u8).into()),
    }
}

/// Runs the program, and passes SIGTERM on to it. Neither that nor Ctrl-C ends this process.
async fn run_to_end(mut command: Command) -> anyhow::Result<ExitStatus> {
    // A terminal sends Ctrl-C to the program too, and the program decides what it means.
    let _ignored_interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;

    let program = command.as_std().get_program().to_owned();
    let mut child = command
        .spawn()
        .with_context(|| format!("cannot run {}", program.display()))?;
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));

    loop {
        tokio::select! {
            status = child.wait() => return Ok(status?),
            _ = terminations.recv() => {}
        }
        if let Some(pid) = pid {
            // The program may have ended just now.
            _ = kill_process(pid, Signal::TERM);
        }
    }
}
