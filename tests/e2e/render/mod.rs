//! towline's renderer, compared with the real Helm.
//!
//! There are two ways to compare. [`assert_same_as_helm`] renders a whole chart with both programs,
//! and `oracle` compares thousands of small templates in a few runs. To pin down one behaviour of
//! the template language or of a function, add a line to `snippets.txt`.

mod agent;
mod certificates;
mod charts;
mod corpus;
mod functions;
mod generated;
mod limits;
mod merging;
mod oracle;

use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::support::{Outcome, is_full_run, run, towline};

const CHART_YAML: &str = "apiVersion: v2\nname: web\nversion: 1.0.0\n";

/// Writes `files`, which are paths with their contents, into a new folder. The folder also gets
/// [`CHART_YAML`], unless `files` has a `Chart.yaml`.
fn chart_folder<P: AsRef<str>, C: AsRef<[u8]>>(files: impl IntoIterator<Item = (P, C)>) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("Chart.yaml"), CHART_YAML).unwrap();
    for (path, content) in files {
        let path = folder.path().join(path.as_ref());
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    folder
}

/// One of the two programs that have a `template` command.
#[derive(Clone, Copy)]
enum Renderer {
    Towline,
    Helm,
}

use Renderer::{Helm, Towline};

impl Renderer {
    /// Runs `template rel CHART ARGUMENTS`, in UTC and with no cluster.
    fn render(self, chart: impl AsRef<Path>, arguments: &[&str]) -> Outcome {
        let mut command = match self {
            Towline => towline(["template"]),
            Helm => {
                let mut helm = Command::new("helm");
                helm.arg("template")
                    .env("KUBECONFIG", "/nonexistent")
                    .env_remove("HELM_NAMESPACE");
                helm
            }
        };
        command
            .arg("rel")
            .arg(chart.as_ref())
            .args(arguments)
            .env("TZ", "UTC");
        run(&mut command, b"")
    }
}

/// Asserts that both programs print the same, or that both refuse, and returns towline's outcome.
/// `case` is only for the message of a failure.
#[track_caller]
fn assert_same_as_helm(chart: impl AsRef<Path>, arguments: &[&str], case: &str) -> Outcome {
    let ours = Towline.render(&chart, arguments);
    let helms = Helm.render(&chart, arguments);
    let case = format!("{case} {arguments:?}");
    assert_eq!(
        ours.code, helms.code,
        "{case}\ntowline: {}\nhelm: {}",
        ours.stderr, helms.stderr
    );
    assert_same_text(&ours.stdout, &helms.stdout, &case);
    ours
}

/// Asserts that two outputs are equal. Since they are long, a failure shows only one line of each.
#[track_caller]
fn assert_same_text(ours: &str, helms: &str, case: &str) {
    for (index, (ours, helms)) in ours.split('\n').zip(helms.split('\n')).enumerate() {
        let line = index + 1;
        assert_eq!(
            ours, helms,
            "{case}: towline and Helm differ in line {line}"
        );
    }
    assert!(ours == helms, "{case}: one output has more lines");
}

/// Returns how many cases to generate, which is ten times as many with `scripts/test --full`.
fn case_count(usually: usize) -> usize {
    if is_full_run() { 10 * usually } else { usually }
}
