//! Validates the profiles that other people have published, from the corpus.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::*;

fn public_profiles() -> Vec<PathBuf> {
    let paths: Vec<_> = fs::read_dir(corpus_path("profiles"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some("yaml".as_ref()))
        .collect();
    assert!(!paths.is_empty());
    paths
}

/// Whether `problem` has the form `FILE:LINE: FIELD: MESSAGE`.
fn names_file_line_and_field(problem: &str, file: &Path) -> bool {
    let Some(rest) = problem.strip_prefix(&format!("{}:", file.display())) else {
        return false;
    };
    let parts: Vec<_> = rest.splitn(3, ": ").collect();
    matches!(parts[..], [line, _field, _message] if line.parse::<u32>().is_ok())
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn two_thirds_of_public_profiles_are_accepted_and_the_rest_refused_by_file_line_and_field() {
    let paths = public_profiles();
    let mut refused = 0;
    for path in &paths {
        let outcome = run(towline(["validate", "-f"]).arg(path), b"");
        if outcome.code == Some(0) {
            continue;
        }
        refused += 1;
        let stderr = outcome.fails(1, "error: ").stderr;
        for problem in stderr.trim_start_matches("error: ").lines() {
            assert!(names_file_line_and_field(problem, path), "{problem}");
        }
    }

    let total = paths.len();
    assert!(3 * refused <= total, "{refused} of {total} are refused");
}
