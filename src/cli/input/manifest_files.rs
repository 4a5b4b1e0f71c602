//! Finds and reads the manifests that `-f` names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::{Context, bail};
use towline_link::wire::v1;
use towline_model::manifest::{self, MAX_FILE_BYTES, MAX_TOTAL_BYTES, ManifestFile};

use super::files::{is_dash, read_limited};

const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

#[derive(clap::Args)]
pub struct ManifestFileArgs {
    /// A file, a folder of .yaml, .yml and .json files, or - for standard input; repeatable
    #[arg(
        short = 'f',
        long = "filename",
        value_name = "FILE|DIR|-",
        required = true
    )]
    pub files: Vec<PathBuf>,
    /// Read folders within folders too
    #[arg(short = 'R', long)]
    pub recursive: bool,
}

impl ManifestFileArgs {
    /// Reads each file once, and those of a folder in the order of their names. It fails if there
    /// are none.
    pub fn read(&self) -> anyhow::Result<Vec<ManifestFile>> {
        let mut collector = ManifestCollector {
            recursive: self.recursive,
            ..ManifestCollector::default()
        };
        for path in &self.files {
            collector.add(path)?;
        }
        if !collector.files.is_empty() {
            return Ok(collector.files);
        }

        let paths = self.files.iter().map(|path| path.display().to_string());
        let paths = paths.collect::<Vec<_>>().join(", ");
        let hint = if self.recursive {
            ""
        } else {
            "; -R also reads the folders within"
        };
        bail!("no .yaml, .yml or .json files in {paths}, charts aside{hint}")
    }

    /// Reads the files to send them undecoded, so that the hub's version, and not this program's,
    /// decides which fields exist.
    pub fn read_for_hub(&self) -> anyhow::Result<Vec<v1::ManifestFile>> {
        let files = self.read()?.into_iter().map(|file| v1::ManifestFile {
            name: file.name,
            content: file.bytes.into(),
        });
        Ok(files.collect())
    }
}

#[derive(Default)]
struct ManifestCollector {
    recursive: bool,
    files: Vec<ManifestFile>,
    /// The real paths that were visited. Links can lead to one file twice, or in a circle.
    visited: BTreeSet<PathBuf>,
    total_bytes: usize,
}

impl ManifestCollector {
    fn add(&mut self, path: &Path) -> anyhow::Result<()> {
        let real_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        if !self.visited.insert(real_path) {
            return Ok(());
        }
        if path.is_dir() && !is_dash(path) {
            self.add_folder(path)
        } else {
            self.add_file(path)
        }
    }

    fn add_folder(&mut self, folder: &Path) -> anyhow::Result<()> {
        // A chart is often kept beside the profile that installs it, and its files are not ours.
        if folder.join("Chart.yaml").exists() {
            return Ok(());
        }

        let entries = sorted_entries(folder);
        for entry in entries.with_context(|| format!("cannot read {}", folder.display()))? {
            let is_wanted = if entry.is_dir() {
                self.recursive
            } else {
                has_manifest_extension(&entry)
            };
            if is_wanted {
                self.add(&entry)?;
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path) -> anyhow::Result<()> {
        let name = if is_dash(path) {
            "<stdin>".to_owned()
        } else {
            path.display().to_string()
        };
        let bytes = read_limited(path, MAX_FILE_BYTES)
            .with_context(|| format!("cannot read {}", path.display()))?;
        if bytes.len() > MAX_FILE_BYTES {
            bail!(manifest::Error::FileTooLarge(name));
        }

        self.total_bytes += bytes.len();
        if self.total_bytes > MAX_TOTAL_BYTES {
            bail!(manifest::Error::TooLarge);
        }
        self.files.push(ManifestFile { name, bytes });
        Ok(())
    }
}

fn sorted_entries(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let entries = fs::read_dir(folder)?;
    entries.map(|entry| Ok(entry?.path())).collect()
}

fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    MANIFEST_EXTENSIONS
        .iter()
        .any(|known| extension.eq_ignore_ascii_case(known))
}
