//! Compares many small templates with Helm in few runs. Helm stops at its first error, so those that towline renders go
//! in one chart, and each that it refuses needs a run of its own.

use std::collections::BTreeMap;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;
use rand::seq::IteratorRandom;
use tempfile::TempDir;
use towline_render::chart::values::merge_file;
use towline_render::template::{Map, Templates, limits};

use super::{assert_same, cases, folder, generator, helms, ours};
use crate::support::Outcome;

const MAX_REPORTED: usize = 40;

/// Each snippet may read `.Values`, and must not change it. Of those that towline refuses, one for each message is tried
/// with Helm, up to `refusals` of them.
#[track_caller]
pub fn compare(snippets: &[String], values: &str, refusals: usize) {
    // The full run's cases would pass the time limit of one render.
    for part in snippets.chunks(snippets.len().div_ceil(cases(1)).max(2000)) {
        compare_at_once(part, values, refusals);
    }
}

#[track_caller]
fn compare_at_once(snippets: &[String], values: &str, refusals: usize) {
    let mut rendered = BTreeMap::new();
    let mut refused = BTreeMap::new();
    let mut differences = Vec::new();
    for (index, result) in evaluate(snippets, values).into_iter().enumerate() {
        match result {
            Ok(bytes) => _ = rendered.insert(index, bytes),
            Err(message) => _ = refused.insert(message, index),
        }
    }
    assert!(!rendered.is_empty(), "{refused:#?}");
    let chart = |indices: Vec<usize>| {
        let files = indices.into_iter().flat_map(|index| {
            let wrapper =
                format!("# {index} {{{{ include \"web/templates/_{index}.tpl\" . | b64enc }}}}.");
            [
                (format!("templates/_{index}.tpl"), snippets[index].clone()),
                (format!("templates/{index}.yaml"), wrapper),
            ]
        });
        folder(files.chain([("given.yaml".to_owned(), values.to_owned())]))
    };
    // Not as the chart's defaults, from which Helm drops nulls.
    let render = |program: fn(&Path, &[&str]) -> Outcome, chart: &TempDir| {
        program(
            chart.path(),
            &["-f", chart.path().join("given.yaml").to_str().unwrap()],
        )
    };
    let by_helm = |chart: &_| render(|chart, given| helms(chart, given), chart);
    let by_towline = |chart: &_| render(|chart, given| ours(chart, given), chart);
    while differences.len() < MAX_REPORTED {
        let chart = chart(rendered.keys().copied().collect());
        let helm = by_helm(&chart);
        if helm.code != Some(0) {
            let named = helm
                .stderr
                .split("templates/")
                .nth(1)
                .and_then(|rest| rest.trim_start_matches('_').split('.').next());
            let index: usize = named
                .and_then(|index| index.parse().ok())
                .unwrap_or_else(|| panic!("{}", helm.stderr));
            let ours = rendered.remove(&index).unwrap();
            let why = helm.stderr.split("\n\nUse --debug").next().unwrap();
            differences.push(format!(
                "{}\n  towline: {:?}\n  helm refuses: {}",
                snippets[index],
                ours.as_bstr(),
                why.rsplit('\n').next().unwrap()
            ));
            continue;
        }
        let results = helm
            .stdout
            .lines()
            .filter_map(|line| line.strip_prefix("# ")?.strip_suffix('.')?.split_once(' '));
        let results = results.map(|(index, encoded)| {
            (
                index.parse::<usize>().unwrap(),
                BASE64_STANDARD.decode(encoded).unwrap(),
            )
        });
        let results: BTreeMap<_, _> = results.collect();
        for (index, ours) in rendered
            .iter()
            .filter(|(index, ours)| results[index] != **ours)
        {
            let shared = ours
                .iter()
                .zip(&results[index])
                .take_while(|(ours, helms)| ours == helms)
                .count()
                .saturating_sub(100);
            let [ours, helms] =
                [ours, &results[index]].map(|text| format!("{:?}", text[shared..].as_bstr()));
            differences.push(format!(
                "{}\n  towline: {ours:.200}\n  helm:    {helms:.200}",
                snippets[*index]
            ));
        }
        if differences.is_empty() {
            assert_same(&by_towline(&chart).ok(), &helm.stdout, "the binary");
        }
        break;
    }
    for (message, index) in refused.into_iter().sample(&mut generator(), refusals) {
        if by_helm(&chart(vec![index])).code == Some(0) {
            differences.push(format!(
                "{}\n  towline alone refuses: {message}",
                snippets[index]
            ));
        }
    }
    let shown: Vec<_> = differences
        .iter()
        .step_by(differences.len().div_ceil(MAX_REPORTED).max(1))
        .cloned()
        .collect();
    assert!(
        differences.is_empty(),
        "{} differences, such as:\n{}",
        differences.len(),
        shown.join("\n")
    );
}

fn evaluate(snippets: &[String], values: &str) -> Vec<Result<Vec<u8>, String>> {
    let chunk = |snippets: &[String]| {
        let snippets = snippets.to_vec();
        let values = values.to_owned();
        limits::confine(move || {
            let mut templates = Templates::new(Vec::new());
            let given = Map::default();
            merge_file(&given, values.as_bytes()).unwrap();
            let scope = Map::from_iter([("Values", given)]);
            let render = |(index, snippet): (usize, String)| {
                // Through `include`, which keeps `<no value>`.
                templates
                    .add(
                        "wrapper",
                        format!("{{{{ include `{index}` . | b64enc }}}}").into(),
                    )
                    .unwrap();
                let encoded = templates
                    .add(&index.to_string(), snippet.into())
                    .and_then(|()| templates.render("wrapper", (&scope).into()));
                encoded
                    .map(|encoded| BASE64_STANDARD.decode(encoded).unwrap())
                    .map_err(|error| error.message().to_owned())
            };
            snippets
                .into_iter()
                .enumerate()
                .map(render)
                .collect::<Vec<_>>()
        })
    };
    snippets
        .chunks(500)
        .flat_map(|snippets| chunk(snippets).unwrap())
        .collect()
}
