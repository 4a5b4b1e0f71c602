//! Sets up a daemon's log, which goes to standard error.

use std::io::IsTerminal;

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, clap::Args)]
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

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl LogArgs {
    pub fn is_json(&self) -> bool {
        self.log_format == LogFormat::Json
    }

    /// Installs the process's `tracing` subscriber.
    pub fn start_logging(&self) -> anyhow::Result<()> {
        // Libraries log whole requests and responses, and with them Secrets, so only our own lines
        // are let through. A target matches as a prefix, so this covers the whole workspace.
        let only_towline = Targets::new().with_target("towline", self.log_level);

        let layer = tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .log_internal_errors(false);
        let layer = match self.log_format {
            LogFormat::Text => layer
                .with_target(false)
                .with_ansi(std::io::stderr().is_terminal())
                .boxed(),
            LogFormat::Json => layer
                .json()
                .with_target(false)
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };

        tracing_subscriber::registry()
            .with(layer)
            .with(only_towline)
            .try_init()?;
        Ok(())
    }
}
