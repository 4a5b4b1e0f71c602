//! `towline backup` saves a running hub, and `towline restore` makes a hub from such a file.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::Context;
use tokio::sync::mpsc;
use towline_console::display::timestamp;
use towline_link::client::{HubAddress, backup};
use towline_model::text::counted;

use crate::cli::input::passphrase::PassphraseArgs;
use crate::cli::input::{DatabaseArgs, files};
use crate::cli::output::{print, say, warn};

/// How many lines of a backup may be read ahead of the database.
const QUEUED_LINES: usize = 64;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// The backup file; it is written whole or not at all, and only its owner can read it
    #[arg(short, long, value_name = "FILE|-")]
    output: PathBuf,
    #[command(flatten)]
    passphrase: PassphraseArgs,
}

pub async fn backup(hub: &HubAddress, args: BackupArgs) -> anyhow::Result<()> {
    let passphrase = args.passphrase.read_for_encryption()?;
    let passphrase = passphrase.as_deref();
    let mut client = hub.connect().await?;
    if passphrase.is_none() {
        warn("the backup holds the hub's keys and is not encrypted; see --passphrase-file");
    }

    if files::is_dash(&args.output) {
        let mut stdout = backup::write(&mut client, std::io::stdout(), passphrase).await?;
        return Ok(stdout.flush()?);
    }
    backup::save_to_file(&mut client, &args.output, passphrase).await?;
    print(format!("backup written to {}", args.output.display()))
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[arg(value_name = "FILE|-")]
    file: PathBuf,
    /// The data directory to make; it must be empty or missing
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseArgs,
    #[command(flatten)]
    passphrase: PassphraseArgs,
}

pub async fn restore(args: RestoreArgs) -> anyhow::Result<()> {
    let database = args.database.location()?;
    let passphrase = args.passphrase.read()?;

    let (sender, lines) = mpsc::channel(QUEUED_LINES);
    let path = args.file.clone();
    let reading = tokio::task::spawn_blocking(move || {
        backup::read_lines(files::open(&path)?, passphrase.as_deref(), &sender)
    });
    let restored = towline_hub::restore(&args.data_dir, database.as_ref(), lines).await;

    // If the file cannot be read, the hub only sees its lines end, so the reader's error is first.
    let failure = || format!("cannot restore {}", args.file.display());
    reading.await?.with_context(failure)?;
    let restored = restored.with_context(failure)?;

    explain_confirmation(&args.data_dir, database.is_some());
    if restored.offline_sites > 0 {
        say(format!(
            "{} will get no bundle until `towline resume cluster`; acknowledge a receipt first",
            counted(restored.offline_sites, "offline site")
        ));
    }
    print(format!(
        "restored the hub of {} into {}",
        timestamp(restored.created).unwrap_or_default(),
        args.data_dir.display()
    ))
}

fn explain_confirmation(data_dir: &Path, uses_postgres: bool) {
    let mut flags = format!("--data-dir {}", data_dir.display());
    if uses_postgres {
        // The real URL may hold a password.
        flags += " --database-url URL";
    }
    say(format!(
        "no site, operator config or token of the backup works until you confirm it, since any may \
         have been revoked since:\n  \
         towline hub confirm {flags} --all\n\
         add --dry-run to list them, and --except KIND/NAME for each that was revoked; the hub \
         writes a new admin.yaml, and sites that enrolled since the backup need new tokens"
    ));
}
