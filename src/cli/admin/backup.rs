//! `backup` and `restore`. The file is the hub's lines in gzip, and that in age if there is a passphrase.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tokio::sync::mpsc;
use towline_console::display::timestamp;
use towline_link::trust;
use towline_link::wire::v1::BackupRequest;
use towline_model::text::counted;

use super::client::{Client, HubAddress, answer, explain};
use super::daemons::DatabaseArgs;
use super::output::{print, say};
use super::passphrase::PassphraseArgs;

/// The largest row is one cluster's plan.
const MAX_LINE_BYTES: u64 = 512 << 20;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// It appears whole or not at all, and only its owner can read it
    #[arg(short, long, value_name = "FILE|-")]
    output: PathBuf,
    #[command(flatten)]
    passphrase: PassphraseArgs,
}

async fn compress<W: Write>(client: &mut Client, output: W) -> anyhow::Result<W> {
    let mut parts = answer(client.0.backup(BackupRequest {})).await?;
    let mut compressed = GzEncoder::new(output, Compression::fast());
    while let Some(part) = parts.message().await.map_err(explain)? {
        compressed.write_all(&part.data)?;
    }
    Ok(compressed.finish()?)
}

async fn write<W: Write>(
    client: &mut Client,
    output: W,
    passphrase: Option<&str>,
) -> anyhow::Result<W> {
    match passphrase {
        Some(passphrase) => Ok(compress(client, trust::locking(passphrase, output)?)
            .await?
            .finish()?),
        None => compress(client, output).await,
    }
}

pub async fn backup(
    hub: &HubAddress,
    BackupArgs { output, passphrase }: BackupArgs,
) -> anyhow::Result<()> {
    let passphrase = passphrase.read_new()?;
    let mut client = hub.connect().await?;
    if passphrase.is_none() {
        say("warning: the backup holds the hub's keys and is not encrypted; see --passphrase-file");
    }
    if output == Path::new("-") {
        return Ok(write(&mut client, std::io::stdout(), passphrase.as_deref())
            .await?
            .flush()?);
    }
    let writing = async {
        let folder = output
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
            .unwrap_or(Path::new("."));
        let file = write(
            &mut client,
            tempfile::NamedTempFile::new_in(folder)?,
            passphrase.as_deref(),
        )
        .await?;
        file.as_file().sync_all()?;
        file.persist(&output)?;
        anyhow::Ok(File::open(folder)?.sync_all()?)
    };
    writing
        .await
        .map_err(|error| match error.is::<std::io::Error>() {
            true => error.context(format!("cannot write {}", output.display())),
            false => error,
        })?;
    print(format!("backup written to {}", output.display()))
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    #[arg(value_name = "FILE|-")]
    file: PathBuf,
    /// It must be empty or missing
    #[arg(long, env = "TOWLINE_DATA_DIR", value_name = "DIR")]
    data_dir: PathBuf,
    #[command(flatten)]
    database: DatabaseArgs,
    #[command(flatten)]
    passphrase: PassphraseArgs,
}

/// The last line is held back until the file's checksum has been seen to match.
fn read(
    path: &Path,
    passphrase: Option<String>,
    lines: &mpsc::Sender<String>,
) -> anyhow::Result<()> {
    let input: Box<dyn Read> = if path == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(File::open(path)?)
    };
    let mut input = BufReader::new(input);
    let mut plain = BufReader::new(match input.fill_buf()?.starts_with(trust::AGE_MAGIC) {
        true => Box::new(trust::unlocking(
            &passphrase.context("it is encrypted; pass --passphrase-file")?,
            input,
        )?) as Box<dyn Read>,
        false => Box::new(input),
    });
    ensure!(
        plain.fill_buf()?.starts_with(&[0x1f, 0x8b]),
        "it is not a towline backup"
    );
    let mut text = BufReader::new(GzDecoder::new(plain));
    let mut last = None;
    loop {
        let mut line = String::new();
        let is_end = (&mut text)
            .take(MAX_LINE_BYTES)
            .read_line(&mut line)
            .context("it is damaged or cut short")?
            == 0;
        if last
            .replace(line)
            .is_some_and(|line| lines.blocking_send(line).is_err())
            || is_end
        {
            return Ok(());
        }
    }
}

pub async fn restore(
    RestoreArgs {
        file,
        data_dir,
        database,
        passphrase,
    }: RestoreArgs,
) -> anyhow::Result<()> {
    let database = database.location()?;
    let passphrase = passphrase.read()?;
    let (sender, lines) = mpsc::channel(64);
    let path = file.clone();
    let reading = tokio::task::spawn_blocking(move || read(&path, passphrase, &sender));
    let restored = towline_hub::restore(&data_dir, database.as_ref(), lines).await;
    let (created, held) = reading
        .await?
        .and(restored)
        .with_context(|| format!("cannot restore {}", file.display()))?;
    let database_flag = if database.is_some() {
        " --database-url URL"
    } else {
        ""
    };
    say(format!(
        "no site, operator config or token of the backup works until you confirm it, since any may have been revoked since:\n  \
         towline hub confirm --data-dir {}{database_flag} --all\n\
         add --dry-run to list them, and --except KIND/NAME for each that was revoked; the hub writes a new admin.yaml, \
         and sites that enrolled since the backup need new tokens",
        data_dir.display()
    ));
    if held > 0 {
        say(format!(
            "{} will get no bundle until `towline resume cluster`; acknowledge a receipt first",
            counted(held, "offline site")
        ));
    }
    print(format!(
        "restored the hub of {} into {}",
        timestamp(created).unwrap_or_default(),
        data_dir.display()
    ))
}
