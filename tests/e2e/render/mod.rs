//! The renderer, against the real Helm.

mod agent;
mod certificates;
mod charts;
mod corpus;
mod functions;
mod generated;
mod limits;
mod merging;
mod oracle;

use std::ffi::OsStr;
use std::fs;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Outcome, generator, is_full_run, run, towline};

const CHART_YAML: &str = "apiVersion: v2\nname: web\nversion: 1.0.0\n";

/// A chart's folder. It gets a `Chart.yaml` if `files` has none.
fn folder<P: AsRef<str>, C: AsRef<[u8]>>(files: impl IntoIterator<Item = (P, C)>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Chart.yaml"), CHART_YAML).unwrap();
    for (path, content) in files {
        let path = folder.path().join(path.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

fn template(mut program: Command, chart: impl AsRef<OsStr>, arguments: &[&str]) -> Outcome {
    run(
        program
            .env("TZ", "UTC")
            .args(["template", "rel"])
            .arg(chart)
            .args(arguments),
        b"",
    )
}

fn ours(chart: impl AsRef<OsStr>, arguments: &[&str]) -> Outcome {
    template(towline([""; 0]), chart, arguments)
}

fn helms(chart: impl AsRef<OsStr>, arguments: &[&str]) -> Outcome {
    let mut helm = Command::new("helm");
    helm.env("KUBECONFIG", "/nonexistent")
        .env_remove("HELM_NAMESPACE");
    template(helm, chart, arguments)
}

/// Both print the same, or both refuse. Gives what towline did.
#[track_caller]
fn agree(chart: impl AsRef<OsStr>, arguments: &[&str], case: &str) -> Outcome {
    let ours = ours(&chart, arguments);
    let helms = helms(&chart, arguments);
    assert_eq!(
        ours.code, helms.code,
        "{case} {arguments:?}\ntowline: {}\nhelm: {}",
        ours.stderr, helms.stderr
    );
    assert_same(
        &ours.stdout,
        &helms.stdout,
        &format!("{case} {arguments:?}"),
    );
    ours
}

#[track_caller]
fn assert_same(ours: &str, helms: &str, case: &str) {
    let first = ours
        .split('\n')
        .zip(helms.split('\n'))
        .zip(1..)
        .find(|((ours, helms), _)| ours != helms);
    assert!(
        ours == helms,
        "{case}: towline, helm and the line where they first differ: {first:#?}"
    );
}

/// How many cases to make: ten times as many with `--full`.
fn cases(usually: usize) -> usize {
    if is_full_run() { 10 * usually } else { usually }
}
