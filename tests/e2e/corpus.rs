//! Other people's charts and profiles.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use towline::chart::{Chart, Rendered};

use crate::support::*;

fn files(folder: &str, extension: &str) -> Vec<PathBuf> {
    let paths = fs::read_dir(corpus(folder)).unwrap().map(|entry| entry.unwrap().path());
    let found: Vec<_> = paths.filter(|path| path.extension().is_some_and(|end| end == extension)).collect();
    assert!(!found.is_empty());
    found
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn every_public_chart_loads_and_what_helm_renders_from_it_splits_into_objects() {
    let mut rendered_charts = 0;
    for path in files("charts", "tgz") {
        let chart =
            Chart::load(&fs::read(&path).unwrap()).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let helm = run(
            Command::new("helm").args(["template", "rel", "--kube-version=1.34.3", "--include-crds"]).arg(&path),
            b"",
        );
        // A few refuse their default values.
        if helm.code == Some(0) {
            let rendered =
                Rendered::parse(&helm.stdout, &chart).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            let kinds = helm.stdout.lines().filter(|line| line.starts_with("kind:") && !line.ends_with("List")).count();
            assert!(
                rendered.crds.len() + rendered.objects.len() + rendered.hooks.len() >= kinds,
                "{} lost objects",
                path.display()
            );
            rendered_charts += 1;
        }
    }
    assert!(rendered_charts > 0);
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
