//! Other people's profiles.

use std::fs;
use std::path::PathBuf;

use crate::support::*;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(corpus(folder)).unwrap().map(|entry| entry.unwrap().path());
    let found: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == extension)).collect();
    assert!(!found.is_empty());
    found
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn every_public_profile_is_accepted_or_refused_by_file_line_and_field() {
    for path in files("profiles", "yaml") {
        let outcome = run(towline(["validate", "-f"]).arg(&path), b"");
        if outcome.code != Some(0) {
            let stderr = outcome.fails(1, "error: ").stderr;
            for line in stderr.trim_start_matches("error: ").lines() {
                let parts: Vec<_> =
                    line.strip_prefix(&format!("{}:", path.display())).unwrap_or_default().splitn(3, ": ").collect();
                assert!(parts.len() == 3 && parts[0].parse::<u32>().is_ok(), "{line}");
            }
        }
    }
}
