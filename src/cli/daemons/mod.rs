//! The commands that run until they are stopped: `hub`, `agent` and `bridge`. Each turns its flags
//! into its crate's settings, and starts through [`run_daemon`].

pub mod agent;
pub mod bridge;
pub mod hub;
mod image_store;
mod logs;
pub mod probe;
mod recovery;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::logs::LogArgs;
use super::exit::SilentFailure;

/// Starts the log, and runs `serve` with a token that SIGTERM and SIGINT cancel.
async fn run_daemon(
    logs: LogArgs,
    serve: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    logs.start_logging()?;
    match serve(cancel_on_signal()?).await {
        // In a JSON log, the last line has to be JSON too.
        Err(error) if logs.is_json() => {
            tracing::error!("{error:#}");
            Err(SilentFailure.into())
        }
        result => result,
    }
}

fn cancel_on_signal() -> std::io::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;

    let shutdown = CancellationToken::new();
    let trigger = shutdown.clone();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        trigger.cancel();
    });
    Ok(shutdown)
}
