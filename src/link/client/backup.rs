//! Writes and reads backup files.
//!
//! The hub streams a backup as lines of JSON. The file holds those lines in gzip, and that is
//! encrypted with age if there is a passphrase.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;
use tokio::sync::mpsc;

use super::calls::{HubClient, call};
use super::error::{BoxError, ClientError};
use crate::trust;
use crate::wire::v1::BackupRequest;

/// A line holds one row of the database, and the largest row is one cluster's plan.
const MAX_LINE_BYTES: u64 = 512 << 20;
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

/// Why a backup could not be written or read.
#[derive(Debug, thiserror::Error)]
pub enum BackupError {
    #[error(transparent)]
    Hub(#[from] ClientError),
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("cannot write {}", path.display())]
    WriteFile { path: PathBuf, source: io::Error },
    /// The finished file could not be moved into place.
    #[error(transparent)]
    Rename(#[from] tempfile::PersistError),
    #[error("it is encrypted; pass --passphrase-file")]
    NeedsPassphrase,
    #[error(transparent)]
    Decrypt(BoxError),
    #[error("it is not a towline backup")]
    NotABackup,
    #[error("it is damaged or cut short")]
    Damaged(#[source] io::Error),
}

/// Saves a backup of the hub at `path`. The file appears whole or not at all, and only its owner
/// can read it.
pub async fn save_to_file(
    client: &mut HubClient,
    path: &Path,
    passphrase: Option<&str>,
) -> Result<(), BackupError> {
    match write_and_rename(client, path, passphrase).await {
        Err(BackupError::Io(source)) => Err(BackupError::WriteFile {
            path: path.to_owned(),
            source,
        }),
        other => other,
    }
}

async fn write_and_rename(
    client: &mut HubClient,
    path: &Path,
    passphrase: Option<&str>,
) -> Result<(), BackupError> {
    let folder = match path.parent() {
        Some(folder) if !folder.as_os_str().is_empty() => folder,
        _ => Path::new("."),
    };
    let file = write(client, NamedTempFile::new_in(folder)?, passphrase).await?;

    file.as_file().sync_all()?;
    file.persist(path)?;
    File::open(folder)?.sync_all()?;
    Ok(())
}

/// Writes a backup of the hub to `output`, and returns `output` without flushing it.
pub async fn write<W: Write>(
    client: &mut HubClient,
    output: W,
    passphrase: Option<&str>,
) -> Result<W, BackupError> {
    let Some(passphrase) = passphrase else {
        return write_compressed(client, output).await;
    };
    let encrypting = trust::passphrase_writer(passphrase, output).map_err(io::Error::other)?;
    let encrypting = write_compressed(client, encrypting).await?;
    Ok(encrypting.finish()?)
}

async fn write_compressed<W: Write>(client: &mut HubClient, output: W) -> Result<W, BackupError> {
    let mut parts = call(client.admin().backup(BackupRequest {})).await?;
    let mut compressing = GzEncoder::new(output, Compression::fast());
    while let Some(part) = parts.message().await.map_err(ClientError::from)? {
        compressing.write_all(&part.data)?;
    }
    Ok(compressing.finish()?)
}

/// Sends the lines of a backup to `lines`, and stops early if the receiver is dropped. This blocks,
/// so it needs a thread of its own.
///
/// Each line is sent only once the next read has succeeded. The last line, on which the receiver
/// commits, therefore never arrives unless gzip's checksum has matched.
pub fn read_lines(
    input: impl Read,
    passphrase: Option<&str>,
    lines: &mpsc::Sender<String>,
) -> Result<(), BackupError> {
    let mut compressed = BufReader::new(decrypt_if_needed(input, passphrase)?);
    if !compressed.fill_buf()?.starts_with(&GZIP_MAGIC) {
        return Err(BackupError::NotABackup);
    }

    let mut text = BufReader::new(GzDecoder::new(compressed));
    let mut next_line = read_line(&mut text)?;
    while let Some(line) = next_line {
        next_line = read_line(&mut text)?;
        if lines.blocking_send(line).is_err() {
            break;
        }
    }
    Ok(())
}

fn decrypt_if_needed<'a>(
    input: impl Read + 'a,
    passphrase: Option<&str>,
) -> Result<Box<dyn Read + 'a>, BackupError> {
    let mut input = BufReader::new(input);
    if !input.fill_buf()?.starts_with(trust::AGE_MAGIC) {
        return Ok(Box::new(input));
    }

    let passphrase = passphrase.ok_or(BackupError::NeedsPassphrase)?;
    match trust::passphrase_reader(passphrase, input) {
        Ok(decrypted) => Ok(Box::new(decrypted)),
        Err(error) => Err(BackupError::Decrypt(error.into())),
    }
}

/// Returns `None` at the end of the text.
fn read_line(text: &mut impl BufRead) -> Result<Option<String>, BackupError> {
    let mut line = String::new();
    match text.take(MAX_LINE_BYTES).read_line(&mut line) {
        Ok(0) => Ok(None),
        Ok(_) => Ok(Some(line)),
        Err(error) => Err(BackupError::Damaged(error)),
    }
}
