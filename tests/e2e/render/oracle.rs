//! Compares many small templates, called snippets, with Helm in few runs.
//!
//! towline renders every snippet in this process. Helm stops at its first error, so the snippets
//! that towline renders go into one chart, and each one that it refuses needs a run of its own.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use bstr::ByteSlice;
use rand::seq::IteratorRandom;
use tempfile::TempDir;
use towline_render::chart::values::merge_file;
use towline_render::template::{Map, Templates, limits};

use super::{Helm, Renderer, Towline, assert_same_text, case_count, chart_folder};
use crate::support::{Outcome, seeded_rng};

const MAX_REPORTED_DIFFERENCES: usize = 40;
const MIN_BATCH_SIZE: usize = 2000;
/// This many snippets share the limits of one render in this process.
const SNIPPETS_PER_RENDER: usize = 500;

/// The output of snippets, by their index in the batch.
type Outputs = BTreeMap<usize, Vec<u8>>;

/// Asserts that towline and Helm render each snippet alike, or both refuse it.
///
/// A snippet may read `values` as `.Values`, and must not change them. Of the snippets that towline
/// refuses, Helm gets one for each distinct message, and at most `max_refusals` in a batch.
#[track_caller]
pub fn compare_with_helm(snippets: &[String], values: &str, max_refusals: usize) {
    // A full run has ten times the snippets, which together would pass the time limit of a render.
    let batch_size = snippets.len().div_ceil(case_count(1)).max(MIN_BATCH_SIZE);
    for snippets in snippets.chunks(batch_size) {
        let differences = Batch { snippets, values }.differences(max_refusals);

        // The reported ones are spread over all, since neighbours tend to have the same cause.
        let step = differences.len().div_ceil(MAX_REPORTED_DIFFERENCES).max(1);
        let reported: Vec<_> = differences.iter().step_by(step).cloned().collect();
        assert!(
            differences.is_empty(),
            "{} differences, such as:\n{}",
            differences.len(),
            reported.join("\n")
        );
    }
}

/// Snippets that go into one chart.
struct Batch<'a> {
    snippets: &'a [String],
    values: &'a str,
}

impl Batch<'_> {
    /// Returns a description of each snippet on which the programs disagree.
    fn differences(&self, max_refusals: usize) -> Vec<String> {
        let mut rendered = Outputs::new();
        let mut refused_by_message = BTreeMap::new();
        let results = self
            .snippets
            .chunks(SNIPPETS_PER_RENDER)
            .flat_map(|snippets| render_in_process(snippets.to_vec(), self.values.to_owned()));
        for (index, result) in results.enumerate() {
            match result {
                Ok(output) => _ = rendered.insert(index, output),
                Err(message) => _ = refused_by_message.insert(message, index),
            }
        }
        assert!(!rendered.is_empty(), "{refused_by_message:#?}");

        let mut differences = self.differences_in_rendered(rendered);
        let refusals = refused_by_message.into_iter();
        for (message, index) in refusals.sample(&mut seeded_rng(), max_refusals) {
            if render_chart(Helm, &self.chart([index])).code == Some(0) {
                let snippet = &self.snippets[index];
                differences.push(format!("{snippet}\n  towline alone refuses: {message}"));
            }
        }
        differences
    }

    /// Gives Helm the snippets that towline has rendered, and compares the outputs.
    fn differences_in_rendered(&self, mut ours: Outputs) -> Vec<String> {
        let mut differences = Vec::new();

        // Each snippet that Helm refuses is taken out, until it renders the rest.
        let (chart, helm_stdout) = loop {
            if differences.len() >= MAX_REPORTED_DIFFERENCES {
                return differences;
            }
            let chart = self.chart(ours.keys().copied());
            let outcome = render_chart(Helm, &chart);
            if outcome.code == Some(0) {
                break (chart, outcome.stdout);
            }
            let Some((index, reason)) = parse_helm_error(&outcome.stderr) else {
                panic!("{}", outcome.stderr)
            };
            let our_output = ours.remove(&index).unwrap();
            differences.push(format!(
                "{}\n  towline: {:?}\n  helm refuses: {reason}",
                self.snippets[index],
                our_output.as_bstr(),
            ));
        };

        let helms = parse_outputs(&helm_stdout);
        for (index, our_output) in &ours {
            if *our_output != helms[index] {
                let excerpts = excerpts_at_first_difference(our_output, &helms[index]);
                differences.push(format!("{}\n{excerpts}", self.snippets[*index]));
            }
        }

        // So far only towline's library was tested. Its binary must print the same as Helm too.
        if differences.is_empty() {
            let our_stdout = render_chart(Towline, &chart).ok();
            assert_same_text(&our_stdout, &helm_stdout, "the binary");
        }
        differences
    }

    /// Makes a chart that prints a line of `# INDEX BASE64.` for each of these snippets, so that
    /// their output need not be YAML.
    fn chart(&self, indices: impl IntoIterator<Item = usize>) -> TempDir {
        let mut files = vec![("given.yaml".to_owned(), self.values.to_owned())];
        for index in indices {
            let snippet = self.snippets[index].clone();
            let wrapper =
                format!("# {index} {{{{ include \"web/templates/_{index}.tpl\" . | b64enc }}}}.");
            files.push((format!("templates/_{index}.tpl"), snippet));
            files.push((format!("templates/{index}.yaml"), wrapper));
        }
        chart_folder(files)
    }
}

/// Renders a chart from [`Batch::chart`]. The values are passed with `-f`, because Helm drops the
/// nulls from a chart's defaults.
fn render_chart(renderer: Renderer, chart: &TempDir) -> Outcome {
    let values = chart.path().join("given.yaml");
    renderer.render(chart, &["-f", values.to_str().unwrap()])
}

/// Reads the lines that a chart from [`Batch::chart`] prints.
fn parse_outputs(stdout: &str) -> Outputs {
    let mut outputs = Outputs::new();
    for line in stdout.lines() {
        let comment = line
            .strip_prefix("# ")
            .and_then(|rest| rest.strip_suffix('.'));
        if let Some((index, encoded)) = comment.and_then(|comment| comment.split_once(' ')) {
            let output = BASE64_STANDARD.decode(encoded).unwrap();
            outputs.insert(index.parse().unwrap(), output);
        }
    }
    outputs
}

/// Returns the index of the snippet that Helm's error is about, and the last line of that error.
fn parse_helm_error(stderr: &str) -> Option<(usize, &str)> {
    let (_, file_onwards) = stderr.split_once("templates/")?;
    let (index, _) = file_onwards.trim_start_matches('_').split_once('.')?;
    let error = stderr.split("\n\nUse --debug").next()?;
    Some((index.parse().ok()?, error.rsplit('\n').next()?))
}

/// Shows 200 characters of each output, from up to 100 bytes before their first difference.
fn excerpts_at_first_difference(ours: &[u8], helms: &[u8]) -> String {
    let pairs = ours.iter().zip(helms);
    let common_length = pairs.take_while(|(ours, helms)| ours == helms).count();
    let start = common_length.saturating_sub(100);
    let ours = format!("{:?}", ours[start..].as_bstr());
    let helms = format!("{:?}", helms[start..].as_bstr());
    format!("  towline: {ours:.200}\n  helm:    {helms:.200}")
}

/// Renders each snippet with towline's library, and returns its output or its error's message.
fn render_in_process(snippets: Vec<String>, values: String) -> Vec<Result<Vec<u8>, String>> {
    let render_all = move || {
        let mut templates = Templates::new(Vec::new());
        let parsed_values = Map::default();
        merge_file(&parsed_values, values.as_bytes()).unwrap();
        let scope = Map::from_iter([("Values", parsed_values)]);

        let mut results = Vec::new();
        for (index, snippet) in snippets.into_iter().enumerate() {
            // As in the chart, the snippet goes through `include`, which keeps `<no value>`.
            let wrapper = format!("{{{{ include `{index}` . | b64enc }}}}");
            templates.add("wrapper", wrapper.into()).unwrap();
            let encoded = templates
                .add(&index.to_string(), snippet.into())
                .and_then(|()| templates.render("wrapper", (&scope).into()));
            results.push(match encoded {
                Ok(encoded) => Ok(BASE64_STANDARD.decode(encoded).unwrap()),
                Err(error) => Err(error.message().to_owned()),
            });
        }
        results
    };
    limits::confine(render_all).unwrap()
}
