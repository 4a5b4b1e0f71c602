//! Starts a tokio runtime of the size that a command needs.

use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use tokio::runtime::Builder;

/// Only the hub has enough work for more threads than this.
const WORKER_THREADS: usize = 2;
/// At the end, tasks get this long to drop what they hold, such as a child process. A thread that
/// is blocked for longer is not waited for.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(1);

/// Runs a command that uses the network, with TLS set up.
pub fn block_on(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let mut builder = Builder::new_multi_thread();
    run_with(
        builder.worker_threads(WORKER_THREADS),
        command.boxed_local(),
    )
}

/// Does what [`block_on`] does, with a thread for each core.
pub fn block_on_all_cores(command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    run_with(&mut Builder::new_multi_thread(), command.boxed_local())
}

/// Runs a future that needs timers, local sockets or child processes, but no TLS and no threads.
pub fn block_on_this_thread<T>(future: impl Future<Output = T>) -> std::io::Result<T> {
    let runtime = Builder::new_current_thread().enable_all().build()?;
    Ok(runtime.block_on(future))
}

/// The future is boxed so that tokio's code is compiled once, and not for each command.
fn run_with(
    builder: &mut Builder,
    command: LocalBoxFuture<'_, anyhow::Result<()>>,
) -> anyhow::Result<()> {
    towline_link::net::install_crypto();
    let runtime = builder.enable_all().build()?;
    let result = runtime.block_on(command);
    runtime.shutdown_timeout(SHUTDOWN_TIMEOUT);
    result
}
