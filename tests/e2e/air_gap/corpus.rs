//! The images in other people's charts, against a plain search of their rendered text.

use std::collections::BTreeSet;

use regex::Regex;
use towline_artifacts::images::{Finder, normalised};
use towline_render::chart;

use super::*;

/// These have the shape of an image, and are none. The labels are a model's.
const NO_IMAGES: &[&str] = &["default/test:8080"];
/// These stand in the text only as a hub, a name and a tag.
const JOINED: &[&str] = &[
    "registry.istio.io/testing/pilot:latest",
    "registry.istio.io/testing/proxyv2:latest",
];
/// Its 4,096-bit key can outlast the limit on rendering on a busy machine. Another case has the same chart with a fixed key.
const SLOW_CASE: &str = "etcd-12.0.20--default";

fn render(archive: &str, values: &str) -> String {
    let mut command = towline([
        "template",
        "rel",
        archive,
        "-n",
        "demo",
        "--kube-version",
        "1.34.3",
        "--include-crds",
    ]);
    if values != "-" {
        command.args(["-f", values]);
    }
    run(command.current_dir(corpus("charts")), b"").ok()
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn every_image_in_the_public_charts_is_found_and_nothing_else() {
    let with_path =
        Regex::new(r#"[\s"'=]([a-z0-9][\w.-]*(?:/[\w.-]+)+:\w[\w.-]*(?:@sha256:\w+)?)"#).unwrap();
    let after_key = Regex::new(r#"(?m)[iI]mage: +["']?(\w[\w./:@-]*)["']? *$"#).unwrap();
    let tables = ["CASES.tsv", "CASES-random.tsv"]
        .map(|name| std::fs::read_to_string(corpus("charts").join(name)));
    let mut wrong = Vec::new();
    let mut all = BTreeSet::new();
    for line in tables
        .iter()
        .flat_map(|table| table.as_ref().unwrap().lines().skip(1))
    {
        let [case, archive, values] = line.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        if case == SLOW_CASE {
            continue;
        }
        let text = render(archive, values);
        let mut finder = Finder::default();
        let visit = |object| {
            finder.add(&object);
            Ok::<_, chart::Error>(())
        };
        chart::each_object(&text, |_| true, visit).unwrap();
        let findings = finder.finish();

        // What a definition names in this corpus is an example.
        let documents = text
            .split("\n---")
            .filter(|document| !document.contains("openAPIV3Schema"));
        let written = documents
            .flat_map(|document| {
                with_path
                    .captures_iter(document)
                    .chain(after_key.captures_iter(document))
            })
            .map(|found| found.get(1).unwrap().as_str())
            .filter(|name| !NO_IMAGES.contains(name) && *name != "auto");
        let expected = BTreeSet::from_iter(written.map(|name| normalised(name).unwrap()));
        for name in expected
            .iter()
            .filter(|name| !findings.images.contains_key(*name))
        {
            wrong.push(format!("{case} misses {name}"));
        }
        for name in findings
            .images
            .keys()
            .filter(|name| !expected.contains(*name) && !JOINED.contains(&name.as_str()))
        {
            wrong.push(format!("{case} guesses {name}"));
        }
        wrong.extend(
            findings
                .doubts()
                .iter()
                .map(|doubt| format!("{case}: {doubt}")),
        );
        all.extend(findings.images.into_keys());
    }
    println!("{} names were found", all.len());
    assert!(wrong.is_empty(), "{wrong:#?}");
    assert!(JOINED.iter().all(|name| all.contains(*name)));
}
