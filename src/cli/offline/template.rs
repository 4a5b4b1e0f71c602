//! `template`.

use std::path::PathBuf;

use anyhow::Context;
use towline_model::{MAX_CHART_BYTES, ReleaseName};
use towline_render::chart::{self, Chart, Cluster, Inputs, Output};
use towline_render::template::{limits, tune_for_one_render};

use super::files::read_limited;
use super::output::print_parts;
use super::values::ValueArgs;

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
    #[arg(
        short,
        long,
        value_name = "GROUP/VERSION[/KIND]",
        value_delimiter = ','
    )]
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

pub fn run(args: Args) -> anyhow::Result<()> {
    tune_for_one_render();
    let wanted = args.show_only.clone();
    let output = limits::confine(move || render(args))??;
    if wanted.is_empty() {
        return print_parts(&output.printed());
    }
    let text = output.printed().concat();
    print_parts(
        &wanted
            .iter()
            .map(|pattern| only(&text, pattern))
            .collect::<anyhow::Result<Vec<_>>>()?,
    )
}

fn render(args: Args) -> anyhow::Result<Output> {
    // Flags may stand between the two, so the parser cannot tell which one is missing.
    let (name, path) = args
        .second
        .as_ref()
        .map_or(("release-name".into(), &args.first), |chart| {
            (args.first.to_string_lossy(), chart)
        });
    let inputs = Inputs {
        name: name
            .parse::<ReleaseName>()
            .context("the release's name")?
            .to_string(),
        namespace: args.namespace,
        revision: 1,
        is_upgrade: args.is_upgrade,
        sub_notes: false,
        checks_schema: !args.skip_schema_validation,
        cluster: Cluster::offline(args.kube_version.as_deref(), args.api_versions)
            .context("--kube-version")?
            .into(),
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
    let (mut output, defaults) =
        chart::render(&chart, &values, &inputs, |_| Ok(serde_json::json!({})))?;
    output.crd_files.retain(|_| args.include_crds);
    output.hooks.retain(|hook| {
        !(args.no_hooks || (args.skip_tests && hook.events.iter().any(|event| event == "test")))
    });
    // The process is about to end, and freeing a large chart takes a while.
    std::mem::forget((chart, defaults));
    Ok(output)
}

fn only(text: &str, pattern: &glob::Pattern) -> anyhow::Result<String> {
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    let is_wanted = |piece: &&str| {
        let source = piece
            .lines()
            .find_map(|line| line.strip_prefix("# Source: ")?.split_once('/'));
        source.is_some_and(|(_, path)| pattern.matches_with(path, options))
    };
    let shown: String = Output::pieces(text)
        .filter(is_wanted)
        .flat_map(|piece| ["---\n", piece, "\n"])
        .collect();
    anyhow::ensure!(
        !shown.is_empty(),
        "could not find template {pattern} in chart"
    );
    Ok(shown)
}
