//! Installs each chart of the corpus with Helm 3 and with towline, upgrades it through all of its
//! cases, and compares the live objects after each step.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::Command;

use towline_render::chart::Chart;

use crate::pair::{ClusterPair, Tally};
use crate::support::*;

/// The corpus has only one version of most charts, so each is also packed as this one.
const NEXT_VERSION: &str = "999.0.0";

/// Returns the cases of each chart by its name, ordered by version. With `TOWLINE_CHARTS`, only the
/// charts that it names count.
fn cases_by_chart() -> BTreeMap<String, Vec<CorpusCase>> {
    let mut cases = CorpusCase::read_all_lists();
    cases.sort_by(|left, right| left.name.cmp(&right.name));

    let chosen = std::env::var("TOWLINE_CHARTS").unwrap_or_default();
    let mut charts = BTreeMap::<_, Vec<_>>::new();
    for case in cases {
        let chart = Chart::load(&fs::read(&case.archive).unwrap()).unwrap();
        let name = chart.metadata.name;
        if chosen.is_empty() || chosen.split(' ').any(|one| one == name) {
            charts.entry(name).or_default().push(case);
        }
    }
    charts
}

/// Returns `case` with its chart packed as [`NEXT_VERSION`], in `folder`.
fn at_next_version(chart: &str, case: &CorpusCase, folder: &Path) -> CorpusCase {
    let mut unpack = Command::new("tar");
    unpack.current_dir(folder).arg("-xzf").arg(&case.archive);
    run(&mut unpack, b"").ok();
    let unpacked = fs::read_dir(folder).unwrap().next().unwrap().unwrap();

    let mut package = Command::new("helm3");
    package
        .current_dir(folder)
        .args(["package", "--version", NEXT_VERSION])
        .arg(unpacked.path());
    run(&mut package, b"").ok();
    CorpusCase {
        name: format!("{}, as {NEXT_VERSION}", case.name),
        archive: folder.join(format!("{chart}-{NEXT_VERSION}.tgz")),
        values_file: case.values_file.clone(),
    }
}

#[test]
fn every_upgrade_gives_the_same_objects_as_with_helm_3() {
    let mut pair = ClusterPair::start("helm3");
    let mut installs = Tally::default();
    let mut upgrades = Tally::default();
    for (chart, mut cases) in cases_by_chart() {
        // The last step changes the version, and goes back to the first values.
        let folder = tempfile::tempdir().unwrap();
        cases.push(at_next_version(&chart, &cases[0], folder.path()));

        let mut is_installed = false;
        for case in &cases {
            if is_installed {
                let verdict = pair.deploy_and_compare(case);
                upgrades.add(case, verdict);
                if verdict.is_alike() {
                    continue;
                }
                // The two clusters are no longer alike, so both start again from this case.
                pair.reset();
            }
            let verdict = pair.deploy_and_compare(case);
            installs.add(case, verdict);
            is_installed = verdict.is_alike();
            if !is_installed {
                pair.reset();
            }
        }
        if is_installed {
            pair.reset();
        }
    }
    installs.print("installs");
    upgrades.print("upgrades");
    installs.assert_all_same();
    upgrades.assert_all_same();
}
