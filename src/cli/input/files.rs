//! Finds and reads the files that `-f` names.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use anyhow::Context;
use towline_model::manifest::{self, File, MAX_FILE_BYTES, MAX_TOTAL_BYTES};

#[derive(clap::Args)]
pub struct FileArgs {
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

/// Reads at most one byte past `limit`, which is enough to tell that it was passed.
pub fn read_limited(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> = if path == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(fs::File::open(path)?)
    };
    let mut bytes = Vec::new();
    source.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// In UTF-8 or UTF-16.
pub fn read_text(path: &Path, limit: usize) -> anyhow::Result<String> {
    let bytes =
        read_limited(path, limit).with_context(|| format!("cannot read {}", path.display()))?;
    anyhow::ensure!(
        bytes.len() <= limit,
        "{} is larger than the limit of {} KiB",
        path.display(),
        limit >> 10
    );
    towline_render::yaml::decode(&bytes).with_context(|| path.display().to_string())
}

pub fn read(paths: &[PathBuf], recursive: bool) -> anyhow::Result<Vec<File>> {
    let mut reader = Reader {
        recursive,
        files: Vec::new(),
        seen: BTreeSet::new(),
        bytes: 0,
    };
    paths.iter().try_for_each(|path| reader.add(path))?;
    if reader.files.is_empty() {
        let names: Vec<_> = paths
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        let hint = if recursive {
            ""
        } else {
            "; -R also reads the folders within"
        };
        anyhow::bail!(
            "no .yaml, .yml or .json files in {}, charts aside{hint}",
            names.join(", ")
        );
    }
    Ok(reader.files)
}

struct Reader {
    recursive: bool,
    files: Vec<File>,
    /// Links can lead to one file twice, or in a circle.
    seen: BTreeSet<PathBuf>,
    bytes: usize,
}

impl Reader {
    fn add(&mut self, path: &Path) -> anyhow::Result<()> {
        let unreadable = || format!("cannot read {}", path.display());
        let is_stdin = path == Path::new("-");
        if !self
            .seen
            .insert(path.canonicalize().unwrap_or_else(|_| path.to_owned()))
        {
            return Ok(());
        }
        if path.is_dir() && !is_stdin {
            if path.join("Chart.yaml").exists() {
                return Ok(());
            }
            let entries = fs::read_dir(path).and_then(|entries| {
                entries
                    .map(|entry| Ok(entry?.path()))
                    .collect::<io::Result<BTreeSet<_>>>()
            });
            let is_manifest = |path: &Path| {
                path.extension().is_some_and(|end| {
                    ["yaml", "yml", "json"]
                        .iter()
                        .any(|known| end.eq_ignore_ascii_case(known))
                })
            };
            let recursive = self.recursive;
            let mut wanted = entries
                .with_context(unreadable)?
                .into_iter()
                .filter(|entry| {
                    if entry.is_dir() {
                        recursive
                    } else {
                        is_manifest(entry)
                    }
                });
            return wanted.try_for_each(|entry| self.add(&entry));
        }
        let name = if is_stdin {
            "<stdin>".to_owned()
        } else {
            path.display().to_string()
        };
        let bytes = read_limited(path, MAX_FILE_BYTES).with_context(unreadable)?;
        self.bytes += bytes.len();
        anyhow::ensure!(
            bytes.len() <= MAX_FILE_BYTES,
            manifest::Error::FileTooLarge(name)
        );
        anyhow::ensure!(self.bytes <= MAX_TOTAL_BYTES, manifest::Error::TooLarge);
        self.files.push(File { name, bytes });
        Ok(())
    }
}
