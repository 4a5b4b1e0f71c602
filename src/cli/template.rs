//! `template`.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::files::read_limited;
use super::output::print_parts;
use crate::chart::values::{self, Assignment};
use crate::chart::{self, Chart, Cluster, Inputs, Output};
use crate::model::{MAX_CHART_BYTES, ReleaseName};
use crate::template::{Map, limits, tune_for_one_render};

const MAX_VALUES_BYTES: usize = 32 << 20;

#[derive(clap::Args)]
#[command(override_usage = "towline template [OPTIONS] [RELEASE] CHART")]
pub struct Args {
    /// The name of the release [default: release-name]
    #[arg(value_name = "RELEASE")]
    first: PathBuf,
    /// A chart archive, or a chart's folder
    #[arg(value_name = "CHART")]
    second: Option<PathBuf>,
    /// The namespace of the release
    #[arg(short, long, default_value = "default")]
    namespace: String,
    #[command(flatten)]
    values: ValueArgs,
    /// The Kubernetes version that the chart sees [default: 1.36.0]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// More APIs for the chart to see, such as monitoring.coreos.com/v1; repeatable
    #[arg(short, long, value_name = "GROUP/VERSION[/KIND]", value_delimiter = ',')]
    api_versions: Vec<String>,
    /// Print the files of crds/ first
    #[arg(long)]
    include_crds: bool,
    /// Render as an upgrade instead of an install
    #[arg(long)]
    is_upgrade: bool,
    /// Leave out hooks
    #[arg(long)]
    no_hooks: bool,
    /// Leave out test hooks
    #[arg(long)]
    skip_tests: bool,
    /// Do not check the values against values.schema.json
    #[arg(long)]
    skip_schema_validation: bool,
    /// Print only what these templates render, such as templates/service.yaml; repeatable
    #[arg(short, long, value_name = "PATTERN")]
    show_only: Vec<glob::Pattern>,
}

/// Whatever their order on the command line, they apply in this one, as in Helm.
#[derive(clap::Args)]
struct ValueArgs {
    /// A values file, or - for standard input; repeatable, and the last wins
    #[arg(short = 'f', long = "values", value_name = "FILE", value_delimiter = ',')]
    files: Vec<PathBuf>,
    /// Set values from JSON: a.b={"c":1}, or a whole object
    #[arg(long, value_name = "KEY=JSON")]
    set_json: Vec<String>,
    /// Set values: a.b[0]=1,c=true
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
    /// Set values that stay text
    #[arg(long, value_name = "KEY=VALUE")]
    set_string: Vec<String>,
    /// Set values to the content of files
    #[arg(long, value_name = "KEY=FILE")]
    set_file: Vec<String>,
    /// Set one value to a text, commas and backslashes included
    #[arg(long, value_name = "KEY=TEXT")]
    set_literal: Vec<String>,
}

fn read_values(path: &Path) -> Result<Vec<u8>, chart::Error> {
    // Standard input may be slow to come, which is not the chart's doing.
    match limits::off_the_clock(|| read_limited(path, MAX_VALUES_BYTES)) {
        Ok(bytes) if bytes.len() <= MAX_VALUES_BYTES => Ok(bytes),
        Ok(_) => {
            Err(chart::Error(format!("{} is larger than the limit of {} MiB", path.display(), MAX_VALUES_BYTES >> 20)))
        }
        Err(error) => Err(chart::Error(format!("cannot read {}: {error}", path.display()))),
    }
}

impl ValueArgs {
    fn merge(&self) -> anyhow::Result<Map> {
        let merged = Map::default();
        for path in &self.files {
            limits::working_on(&path.to_string_lossy());
            values::merge_file(&merged, &read_values(path)?).with_context(|| path.display().to_string())?;
        }
        for (flag, texts, kind) in [
            ("--set-json", &self.set_json, Assignment::Json),
            ("--set", &self.set, Assignment::Typed),
            ("--set-string", &self.set_string, Assignment::Text),
            ("--set-file", &self.set_file, Assignment::File(&|path| read_values(Path::new(path)))),
            ("--set-literal", &self.set_literal, Assignment::Literal),
        ] {
            texts.iter().try_for_each(|text| values::set(&merged, text, kind)).context(flag)?;
        }
        Ok(merged)
    }
}

pub fn run(args: Args) -> anyhow::Result<()> {
    tune_for_one_render();
    let (wanted, output) = (args.show_only.clone(), limits::confine(move || render(args))??);
    if wanted.is_empty() {
        return print_parts(&output.printed());
    }
    let text = output.printed().concat();
    print_parts(&wanted.iter().map(|pattern| only(&text, pattern)).collect::<anyhow::Result<Vec<_>>>()?)
}

fn render(args: Args) -> anyhow::Result<Output> {
    // Flags may stand between the two, so the parser cannot tell which one is missing.
    let (name, path) = args
        .second
        .as_ref()
        .map_or(("release-name".into(), &args.first), |chart| (args.first.to_string_lossy(), chart));
    let inputs = Inputs {
        name: name.parse::<ReleaseName>().context("the release's name")?.to_string(),
        namespace: args.namespace,
        revision: 1,
        is_upgrade: args.is_upgrade,
        sub_notes: false,
        checks_schema: !args.skip_schema_validation,
        cluster: Cluster::offline(args.kube_version.as_deref(), args.api_versions).context("--kube-version")?.into(),
    };
    let values = args.values.merge()?;
    limits::working_on(&path.to_string_lossy());
    let load = || {
        anyhow::Ok(if path.is_dir() {
            Chart::load_folder(path)?
        } else {
            Chart::load(&read_limited(path, MAX_CHART_BYTES)?)?
        })
    };
    let chart = load().with_context(|| format!("cannot load {}", path.display()))?;
    let (mut output, defaults) = chart::render(&chart, &values, &inputs, |_| Ok(serde_json::json!({})))?;
    output.crd_files.retain(|_| args.include_crds);
    output
        .hooks
        .retain(|hook| !(args.no_hooks || (args.skip_tests && hook.events.iter().any(|event| event == "test"))));
    // The process is about to end, and freeing a large chart takes a while.
    std::mem::forget((chart, defaults));
    Ok(output)
}

fn only(text: &str, pattern: &glob::Pattern) -> anyhow::Result<String> {
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let is_wanted = |piece: &&str| {
        let source = piece.lines().find_map(|line| line.strip_prefix("# Source: ")?.split_once('/'));
        source.is_some_and(|(_, path)| pattern.matches_with(path, options))
    };
    let shown: String = Output::pieces(text).filter(is_wanted).flat_map(|piece| ["---\n", piece, "\n"]).collect();
    anyhow::ensure!(!shown.is_empty(), "could not find template {pattern} in chart");
    Ok(shown)
}
