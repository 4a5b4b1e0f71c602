//! `bundle`: the files that go to a site that never connects, and come back from it.

mod create;
mod delivery;
mod import;
mod inspect;
mod receipt;

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use towline_link::bundle::Bundle;
use towline_link::trust::BundleKey;
use towline_link::wire::v1::GetBundleKeyRequest;

use super::client::{HubAddress, answer};
use super::files::read_text;
use super::output::{print, say};
use super::passphrase::PassphraseArgs;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the public key that signs this hub's bundles, for the agent's --bundle-key
    Key {
        /// First replace it; sites take up the new one with their next bundle
        #[arg(long)]
        rotate: bool,
    },
    /// Write a cluster's signed assignment and charts, and perhaps its images
    Create(create::Args),
    /// List and verify what a bundle holds; needs no hub and no cluster
    Inspect(inspect::Args),
    /// At a site: verify a bundle, deliver its images and hand it to the agent
    Import(Box<import::Args>),
    /// At a site: write its signed status, to take back to the hub
    Receipt(receipt::WriteArgs),
    /// Record a site's receipt
    Acknowledge(receipt::AcknowledgeArgs),
}

pub async fn run(hub: &HubAddress, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Key { rotate } => {
            let key = answer(
                hub.connect()
                    .await?
                    .0
                    .get_bundle_key(GetBundleKeyRequest { rotate }),
            )
            .await?
            .key;
            if rotate {
                say(
                    "the key is replaced; a site stops trusting the old one when it imports a bundle from the new, or connects",
                );
            }
            print(key)
        }
        Command::Create(args) => create::run(hub, args).await,
        Command::Inspect(args) => inspect::run(&args),
        Command::Import(args) => import::run(*args).await,
        Command::Receipt(args) => receipt::write(args).await,
        Command::Acknowledge(args) => receipt::acknowledge(hub, args).await,
    }
}

pub fn read_key(path: &Path) -> anyhow::Result<BundleKey> {
    read_text(path, 1 << 10)?
        .parse()
        .with_context(|| path.display().to_string())
}

#[derive(clap::Args)]
struct RegistryArgs {
    /// A registry that may have any certificate, or no TLS; repeatable
    #[arg(long, value_name = "HOST:PORT")]
    insecure_registry: Vec<String>,
}

/// It shows only on a terminal.
fn progress_bar(doing: &'static str, bytes: u64) -> ProgressBar {
    let style = ProgressStyle::with_template(
        "{msg:9} {wide_bar} {decimal_bytes}/{decimal_total_bytes}, {eta} left",
    );
    ProgressBar::new(bytes)
        .with_style(style.unwrap_or(ProgressStyle::default_bar()))
        .with_message(doing)
        .with_finish(ProgressFinish::AndClear)
}

fn open(path: &Path) -> Result<Bundle, towline_link::bundle::Error> {
    Bundle::open(File::open(path)?)
}

fn verify(bundle: &Bundle) -> Result<(), towline_link::bundle::Error> {
    let bar = progress_bar("verifying", bundle.length);
    bundle.verify(|bytes| bar.inc(bytes))
}

/// Has the disk work while more is written, and not only during the sync at the end.
struct EagerFile {
    file: File,
    /// Bytes that the disk has not been told of.
    waiting: usize,
}

impl Write for EagerFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        const BATCH_BYTES: usize = 16 << 20;
        let written = self.file.write(bytes)?;
        self.waiting += written;
        if self.waiting >= BATCH_BYTES {
            self.waiting = 0;
            #[cfg(target_os = "linux")]
            // SAFETY: it takes no pointer, and the file is open. It is a hint, and the sync reports any failure.
            unsafe {
                libc::sync_file_range(
                    std::os::fd::AsRawFd::as_raw_fd(&self.file),
                    0,
                    0,
                    libc::SYNC_FILE_RANGE_WRITE,
                );
            }
        }
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// A file that appears whole and on the disk, or not at all. Only its owner can read it.
struct Output {
    path: PathBuf,
    /// `None` for a device or a pipe, which is written as it is.
    partial: Option<PathBuf>,
}

impl Output {
    fn create(path: &Path) -> anyhow::Result<(Self, BufWriter<EagerFile>)> {
        let path = if path == Path::new("-") {
            Path::new("/dev/stdout")
        } else {
            path
        };
        let is_special = path.starts_with("/dev") && !path.starts_with("/dev/shm")
            || fs::metadata(path).is_ok_and(|found| !found.is_file());
        // The same name each time, so that a second try replaces what a killed one left.
        let output = Self {
            path: path.to_owned(),
            partial: (!is_special).then(|| path.with_added_extension("partial")),
        };
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(0o600)
            .open(output.partial.as_deref().unwrap_or(path));
        let file = file.with_context(|| format!("cannot write {}", path.display()))?;
        Ok((
            output,
            BufWriter::with_capacity(256 << 10, EagerFile { file, waiting: 0 }),
        ))
    }

    fn finish(self, file: BufWriter<EagerFile>) -> anyhow::Result<()> {
        let complete = || {
            let file = file
                .into_inner()
                .map_err(io::IntoInnerError::into_error)?
                .file;
            let Some(partial) = &self.partial else {
                return Ok(());
            };
            // It may be on a stick that is about to be pulled out.
            file.sync_all()?;
            fs::rename(partial, &self.path)?;
            // Not every file system can.
            _ = self
                .path
                .canonicalize()?
                .parent()
                .map(|folder| File::open(folder)?.sync_all());
            io::Result::Ok(())
        };
        complete().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        _ = self.partial.as_ref().map(fs::remove_file);
    }
}
