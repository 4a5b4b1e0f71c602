//! A daemon's log, and how it stops.

use std::io::IsTerminal;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
pub struct LogArgs {
    /// error, warn, info or debug
    #[arg(
        long,
        env = "TOWLINE_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: LevelFilter,
    #[arg(
        long,
        env = "TOWLINE_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text"
    )]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// Starts the log, and returns what SIGTERM and SIGINT cancel.
pub fn start(logs: &LogArgs) -> anyhow::Result<CancellationToken> {
    // Libraries log whole requests and responses, and with them Secrets, so only our own lines are let through.
    // A target is matched as a prefix, so this one covers every crate of the workspace.
    let ours = Targets::new().with_target("towline", logs.log_level);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let lines = match logs.log_format {
        LogFormat::Text => lines
            .with_target(false)
            .with_ansi(std::io::stderr().is_terminal())
            .boxed(),
        LogFormat::Json => lines
            .json()
            .with_target(false)
            .flatten_event(true)
            .with_span_list(false)
            .boxed(),
    };
    tracing_subscriber::registry()
        .with(lines)
        .with(ours)
        .try_init()?;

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

/// In a JSON log, the last line is JSON too.
pub fn conclude(result: anyhow::Result<()>, logs: &LogArgs) -> anyhow::Result<()> {
    match (result, logs.log_format) {
        (Err(error), LogFormat::Json) => {
            tracing::error!("{error:#}");
            Err(super::AlreadySaid.into())
        }
        (result, _) => result,
    }
}
