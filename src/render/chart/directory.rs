//! Reads and packs a chart's folder. The same files always give the same bytes, so pushing twice changes nothing.

use std::path::Path;
use std::{fs, io};

use flate2::Compression;
use flate2::write::GzEncoder;
use glob::{MatchOptions, Pattern};

use super::archive::{
    MAX_EXPANDED_BYTES, MAX_FILE_BYTES, too_large_chart, too_large_file, without_byte_order_mark,
};
use super::{Error, Files};

/// Also ends a loop of symbolic links.
const MAX_FOLDER_DEPTH: usize = 32;

pub fn pack(folder: &Path) -> Result<Vec<u8>, Error> {
    archive(&read(folder)?).map_err(|error| Error(error.to_string()))
}

pub fn pack_files(files: &[(&str, &str)]) -> io::Result<Vec<u8>> {
    archive(
        &files
            .iter()
            .map(|(path, text)| ((*path).to_owned(), (*text).into()))
            .collect(),
    )
}

pub(super) fn read(folder: &Path) -> Result<Files, Error> {
    if !folder.join("Chart.yaml").is_file() {
        return Err(Error("it has no Chart.yaml".to_owned()));
    }
    let ignore = folder.join(".helmignore");
    let rules = if ignore.exists() {
        fs::read_to_string(&ignore).map_err(unreadable(&ignore))?
    } else {
        String::new()
    };
    let mut walk = Walk {
        rules: parse_rules(&rules)?,
        files: Files::new(),
        bytes: 0,
    };
    walk.visit(folder, "")?;
    Ok(walk.files)
}

pub(super) fn archive(files: &Files) -> io::Result<Vec<u8>> {
    let mut tar = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::default()));
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, format!("chart/{path}"), &**bytes)?;
    }
    tar.into_inner()?.finish()
}

fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error(format!("cannot read {}: {error}", path.display()))
}

struct Walk {
    rules: Vec<Rule>,
    files: Files,
    bytes: u64,
}

impl Walk {
    fn visit(&mut self, folder: &Path, prefix: &str) -> Result<(), Error> {
        if prefix.matches('/').count() > MAX_FOLDER_DEPTH {
            return Err(Error(format!(
                "{prefix} is deeper than the limit of {MAX_FOLDER_DEPTH} folders"
            )));
        }
        let mut entries = fs::read_dir(folder)
            .and_then(Iterator::collect::<io::Result<Vec<_>>>)
            .map_err(unreadable(folder))?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            let path = entry.path();
            let name = format!("{prefix}{}", entry.file_name().to_string_lossy());
            if self
                .rules
                .iter()
                .any(|rule| rule.ignores(&name, path.is_dir()))
            {
                continue;
            }
            let metadata = fs::metadata(&path).map_err(unreadable(&path))?;
            self.bytes += metadata.len();
            match metadata {
                _ if self.bytes > MAX_EXPANDED_BYTES => return Err(too_large_chart()),
                _ if metadata.is_dir() => self.visit(&path, &format!("{name}/"))?,
                _ if !metadata.is_file() => {
                    return Err(Error(format!("{name} is not a plain file")));
                }
                _ if metadata.len() > MAX_FILE_BYTES => return Err(too_large_file(&name)),
                _ => self.files.push((
                    name,
                    without_byte_order_mark(fs::read(&path).map_err(unreadable(&path))?.into()),
                )),
            }
        }
        Ok(())
    }
}

/// A line of `.helmignore`.
struct Rule {
    pattern: Pattern,
    whole_path: bool,
    folders_only: bool,
    negated: bool,
}

fn parse_rules(text: &str) -> Result<Vec<Rule>, Error> {
    let lines = text
        .trim_start_matches('\u{FEFF}')
        .lines()
        .chain(["templates/.?*"])
        .map(str::trim)
        .zip(1..);
    let rule = |(line, number): (&str, usize)| {
        let text = line.trim_start_matches('!');
        let path = text.trim_end_matches('/');
        let pattern = Pattern::new(&path.trim_start_matches('/').replace("[^", "[!"))
            .ok()
            .filter(|_| !line.contains("**"));
        let pattern = pattern.ok_or_else(|| {
            Error(format!(
                ".helmignore: line {number} is not a pattern that Helm supports"
            ))
        })?;
        Ok(Rule {
            pattern,
            whole_path: path.contains('/'),
            folders_only: path != text,
            negated: text != line,
        })
    };
    lines
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .map(rule)
        .collect()
}

impl Rule {
    /// In Helm, `!pattern` does not bring files back: it ignores all that fail to match.
    fn ignores(&self, path: &str, is_folder: bool) -> bool {
        let subject = if self.whole_path {
            path
        } else {
            path.rsplit('/').next().unwrap_or(path)
        };
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        self.negated
            != ((is_folder || !self.folders_only) && self.pattern.matches_with(subject, options))
    }
}
