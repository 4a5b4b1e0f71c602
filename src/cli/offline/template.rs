//! `towline template` prints what a chart renders to, as `helm template` does.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use towline_model::{MAX_CHART_BYTES, ReleaseName};
use towline_render::chart::{self, Chart, ClusterCapabilities, RenderInputs, RenderOutput};
use towline_render::template::{limits, tune_for_one_render};

use crate::cli::input::files::read_limited;
use crate::cli::input::values::ValueArgs;
use crate::cli::output::print_verbatim;

const DEFAULT_RELEASE_NAME: &str = "release-name";

// The release's name is optional and comes first. Flags may stand between it and the chart, so clap
// cannot tell which of the two is missing. If there is no `second`, `first` is the chart.
#[derive(clap::Args)]
#[command(override_usage = "towline template [OPTIONS] [RELEASE] CHART")]
pub struct TemplateArgs {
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

pub fn run(args: TemplateArgs) -> anyhow::Result<()> {
    tune_for_one_render();
    let patterns = args.show_only.clone();
    let output = limits::confine(move || render(args))??;
    if patterns.is_empty() {
        return print_verbatim(&output.helm_template_parts());
    }

    let text = output.helm_template_parts().concat();
    let mut selected = Vec::new();
    for pattern in &patterns {
        selected.push(select_documents(&text, pattern)?);
    }
    print_verbatim(&selected)
}

fn render(args: TemplateArgs) -> anyhow::Result<RenderOutput> {
    let (name, chart_path) = match &args.second {
        Some(chart_path) => (args.first.to_string_lossy(), chart_path),
        None => (DEFAULT_RELEASE_NAME.into(), &args.first),
    };
    let name: ReleaseName = name.parse().context("the release's name")?;
    let cluster = ClusterCapabilities::offline(args.kube_version.as_deref(), args.api_versions)
        .context("--kube-version")?;
    let inputs = RenderInputs {
        name: name.to_string(),
        namespace: args.namespace,
        revision: 1,
        is_upgrade: args.is_upgrade,
        sub_notes: false,
        checks_schema: !args.skip_schema_validation,
        cluster: cluster.into(),
    };
    let values = args.values.merge()?;

    limits::set_current_file(&chart_path.to_string_lossy());
    let chart =
        load_chart(chart_path).with_context(|| format!("cannot load {}", chart_path.display()))?;
    // There is no cluster, so `lookup` finds nothing.
    let (mut output, defaults) =
        chart::render(&chart, &values, &inputs, |_| Ok(serde_json::json!({})))?;

    if !args.include_crds {
        output.crd_files.clear();
    }
    if args.no_hooks {
        output.hooks.clear();
    }
    if args.skip_tests {
        let hooks = &mut output.hooks;
        hooks.retain(|hook| !hook.events.iter().any(|event| event == "test"));
    }

    // The process is about to end, and freeing a large chart takes a while.
    std::mem::forget((chart, defaults));
    Ok(output)
}

fn load_chart(path: &Path) -> anyhow::Result<Chart> {
    if path.is_dir() {
        Ok(Chart::load_folder(path)?)
    } else {
        Ok(Chart::load(&read_limited(path, MAX_CHART_BYTES)?)?)
    }
}

/// Returns the documents of `text` that come from the templates which `pattern` matches.
fn select_documents(text: &str, pattern: &glob::Pattern) -> anyhow::Result<String> {
    let options = glob::MatchOptions {
        require_literal_separator: true,
        ..glob::MatchOptions::new()
    };
    let mut selected = String::new();
    for document in RenderOutput::split_documents(text) {
        if template_path(document).is_some_and(|path| pattern.matches_with(path, options)) {
            selected.extend(["---\n", document, "\n"]);
        }
    }
    ensure!(
        !selected.is_empty(),
        "could not find template {pattern} in chart"
    );
    Ok(selected)
}

/// Reads the path within the chart from the comment `# Source: CHART/PATH`, as Helm does.
fn template_path(document: &str) -> Option<&str> {
    document.lines().find_map(|line| {
        let (_chart, path) = line.strip_prefix("# Source: ")?.split_once('/')?;
        Some(path)
    })
}
