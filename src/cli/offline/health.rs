//! `health`.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use serde_json::{Value, json};
use towline_model::health::{HealthEvaluator, HealthVerdict};
use towline_model::manifest::{self, MAX_FILE_BYTES, Object};
use towline_model::{Rule, Script};
use towline_render::yaml;

use super::files::{self, read_limited};
use super::output::{print, say};

#[derive(clap::Args)]
pub struct Args {
    /// One object with its status, in YAML or JSON, or - for standard input
    #[arg(value_name = "OBJECT.yaml")]
    object: PathBuf,
    /// Let this Argo CD health script alone decide
    #[arg(long, value_name = "SCRIPT", group = "judge")]
    lua: Option<PathBuf>,
    /// Let the CEL expression in this file alone decide
    #[arg(long, value_name = "FILE", group = "judge")]
    cel: Option<PathBuf>,
    /// Judge as an agent that has the HealthRules in these manifests; repeatable
    #[arg(long, value_name = "FILE|DIR", group = "judge")]
    rules: Vec<PathBuf>,
    #[arg(short, long, value_parser = ["json"], default_value = "json")]
    output: String,
}

fn read_text(path: &Path) -> anyhow::Result<String> {
    let bytes = read_limited(path, MAX_FILE_BYTES)
        .with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(
        bytes.len() <= MAX_FILE_BYTES,
        manifest::Error::FileTooLarge(path.display().to_string())
    );
    yaml::decode(&bytes).with_context(|| path.display().to_string())
}

fn read_object(path: &Path) -> anyhow::Result<Value> {
    let object = yaml::parse_mapping(&read_text(path)?, &mut yaml::Budget::default());
    Ok(object.with_context(|| path.display().to_string())?.into())
}

fn read_rules(paths: &[PathBuf]) -> anyhow::Result<Vec<Rule>> {
    if paths.is_empty() {
        return Ok(Vec::new());
    }
    let objects = manifest::decode(&files::read(paths, false)?)?
        .objects
        .into_iter();
    Ok(objects
        .filter_map(|object| {
            if let Object::Rule(manifest) = object {
                Some(manifest.rule)
            } else {
                None
            }
        })
        .collect())
}

pub fn run(args: &Args) -> anyhow::Result<()> {
    let object = read_object(&args.object)?;
    let judge = match (
        &args.lua,
        &args.cel,
        object["apiVersion"].as_str(),
        object["kind"].as_str(),
    ) {
        (Some(path), ..) => HealthEvaluator::by_script_alone(Script::Lua(read_text(path)?)),
        (_, Some(path), ..) => HealthEvaluator::by_script_alone(Script::Cel(read_text(path)?)),
        (.., Some(_), Some("List")) => {
            bail!("{} is a list; give one object", args.object.display())
        }
        (.., Some(api_version), Some(kind)) => {
            let group = api_version.split_once('/').map_or("", |(group, _)| group);
            let rules = read_rules(&args.rules)?;
            let rule = Rule::choose(&rules, group, kind);
            if rule.is_none() && !args.rules.is_empty() {
                say(
                    "warning: no HealthRule is for this group and kind, so the built-in rules decide",
                );
            }
            HealthEvaluator::of_kind(group, kind, rule)
        }
        _ => bail!(
            "{} is not a Kubernetes object: it lacks apiVersion or kind",
            args.object.display()
        ),
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let HealthVerdict { health, message } =
        runtime.block_on(async { { judge }.judge(&object).await });
    print(json!({"health": health, "message": message}))
}
