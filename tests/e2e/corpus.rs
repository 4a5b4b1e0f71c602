//! Other people's profiles.

use std::fs;
use std::path::PathBuf;

use crate::support::*;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(corpus(folder))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let found: Vec<_> = paths
        .filter(|path| path.extension().is_some_and(|end| end == extension))
        .collect();
    assert!(!found.is_empty());
    found
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn two_thirds_of_public_profiles_are_accepted_and_the_rest_refused_by_file_line_and_field() {
    let paths = files("profiles", "yaml");
    let mut refused = 0;
    for path in &paths {
        let outcome = run(towline(["validate", "-f"]).arg(path), b"");
        if outcome.code != Some(0) {
            refused += 1;
            let stderr = outcome.fails(1, "error: ").stderr;
            for line in stderr.trim_start_matches("error: ").lines() {
                let parts: Vec<_> = line
                    .strip_prefix(&format!("{}:", path.display()))
                    .unwrap_or_default()
                    .splitn(3, ": ")
                    .collect();
                assert!(
                    parts.len() == 3 && parts[0].parse::<u32>().is_ok(),
                    "{line}"
                );
            }
        }
    }
    assert!(
        3 * refused <= paths.len(),
        "{refused} of {} are refused",
        paths.len()
    );
}
