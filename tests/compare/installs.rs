//! Installs each chart of the corpus with Helm 4 and with towline, and compares the live objects.

use std::collections::BTreeMap;

use crate::pair::{ClusterPair, Tally};
use crate::support::*;

/// Returns one case for each archive. That is the chart's defaults if the corpus lists them, and
/// otherwise its first case.
fn one_case_for_each_archive() -> Vec<CorpusCase> {
    let mut cases = BTreeMap::new();
    for case in CorpusCase::read_all_lists() {
        if case.values_file.is_none() || !cases.contains_key(&case.archive) {
            cases.insert(case.archive.clone(), case);
        }
    }
    cases.into_values().collect()
}

#[test]
fn every_chart_gives_the_same_objects_as_with_helm() {
    let mut pair = ClusterPair::start("helm");
    let mut installs = Tally::default();
    for case in one_case_for_each_archive() {
        installs.add(&case, pair.deploy_and_compare(&case));
        pair.reset();
    }
    installs.print("installs");
    installs.assert_all_same();
}
