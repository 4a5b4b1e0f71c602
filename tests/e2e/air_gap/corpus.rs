//! Compares the images that towline finds in public charts with those that a plain search of the
//! rendered text finds.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::Regex;
use towline_artifacts::images::{ImageFinder, normalised};
use towline_render::chart;

use super::*;

/// The text search matches these, but they are not images. They are model-labelled.
const NOT_IMAGES: &[&str] = &["default/test:8080", "auto"];

/// The text search misses these, since the chart gives their registry, name and tag separately.
const IMAGES_IN_PARTS: &[&str] = &[
    "registry.istio.io/testing/pilot:latest",
    "registry.istio.io/testing/proxyv2:latest",
];

/// This case generates a 4,096-bit key, which on a busy machine can take longer than a render may.
/// Another case has the same chart with a fixed key.
const SKIPPED_CASE: &str = "etcd-12.0.20--default";

/// Matches a name with a slash and a tag, such as `team/app:1`, anywhere in the text.
static NAME_WITH_PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"[\s"'=]([a-z0-9][\w.-]*(?:/[\w.-]+)+:\w[\w.-]*(?:@sha256:\w+)?)"#).unwrap()
});

/// Matches the value of a key that ends in `image` or `Image`.
static NAME_AFTER_IMAGE_KEY: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?m)[iI]mage: +["']?(\w[\w./:@-]*)["']? *$"#).unwrap());

fn render(case: &CorpusCase) -> String {
    let mut command = towline(["template", "rel"]);
    command.arg(&case.archive);
    command.args(["-n", "demo", "--kube-version", "1.34.3", "--include-crds"]);
    if let Some(file) = &case.values_file {
        command.arg("--values").arg(file);
    }
    run(&mut command, b"").ok()
}

/// The normalised image names that the two regular expressions find in rendered manifests.
fn search_text(manifests: &str) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for document in manifests.split("\n---") {
        // In this corpus, an image in a CRD is only ever an example.
        if document.contains("openAPIV3Schema") {
            continue;
        }
        for pattern in [&NAME_WITH_PATH, &NAME_AFTER_IMAGE_KEY] {
            for captures in pattern.captures_iter(document) {
                let name = &captures[1];
                if !NOT_IMAGES.contains(&name) {
                    names.insert(normalised(name).unwrap());
                }
            }
        }
    }
    names
}

#[test]
#[ignore = "needs TOWLINE_CORPUS"]
fn every_image_in_the_public_charts_is_found_and_nothing_else() {
    let mut mistakes = Vec::new();
    let mut all_found = BTreeSet::new();

    for case in CorpusCase::read_all_lists() {
        if case.name == SKIPPED_CASE {
            continue;
        }
        let manifests = render(&case);
        let mut finder = ImageFinder::default();
        let add_object = |object| {
            finder.add(&object);
            Ok::<_, chart::Error>(())
        };
        chart::for_each_object(&manifests, |_| true, add_object).unwrap();
        let findings = finder.finish();

        // The finder must agree with the text search, and must have no doubts.
        let expected = search_text(&manifests);
        for image in &expected {
            if !findings.images.contains_key(image) {
                mistakes.push(format!("{} misses {image}", case.name));
            }
        }
        for image in findings.images.keys() {
            if !expected.contains(image) && !IMAGES_IN_PARTS.contains(&image.as_str()) {
                mistakes.push(format!("{} guesses {image}", case.name));
            }
        }
        for doubt in findings.doubts() {
            mistakes.push(format!("{}: {doubt}", case.name));
        }
        all_found.extend(findings.images.into_keys());
    }

    println!("{} names were found", all_found.len());
    assert!(mistakes.is_empty(), "{mistakes:#?}");
    for image in IMAGES_IN_PARTS {
        assert!(all_found.contains(*image), "{image}");
    }
}
