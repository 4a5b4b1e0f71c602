//! `towline health` judges one object as an agent would, so that a rule can be tried out.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use serde_json::{Value, json};
use towline_model::health::HealthEvaluator;
use towline_model::manifest::{self, MAX_FILE_BYTES, ManifestObject};
use towline_model::{HealthRuleBody, HealthScript};
use towline_render::yaml;

use crate::cli::input::files::read_limited;
use crate::cli::input::manifest_files::ManifestFileArgs;
use crate::cli::output::{print, warn};
use crate::cli::runtime::block_on_this_thread;

#[derive(clap::Args)]
pub struct HealthArgs {
    /// One object with its status, in YAML or JSON, or - for standard input
    #[arg(value_name = "OBJECT.yaml")]
    object: PathBuf,
    /// Judge only by the Argo CD health script in this file
    #[arg(long, value_name = "SCRIPT", group = "judge")]
    lua: Option<PathBuf>,
    /// Judge only by the CEL expression in this file
    #[arg(long, value_name = "FILE", group = "judge")]
    cel: Option<PathBuf>,
    /// Judge as an agent that has the HealthRules in these manifests; repeatable
    #[arg(long, value_name = "FILE|DIR", group = "judge")]
    rules: Vec<PathBuf>,
    #[arg(short, long, value_parser = ["json"], default_value = "json")]
    output: String,
}

pub fn run(args: &HealthArgs) -> anyhow::Result<()> {
    let object = read_object(&args.object)?;
    let mut evaluator = if let Some(path) = &args.lua {
        HealthEvaluator::for_script(HealthScript::Lua(read_text(path)?))
    } else if let Some(path) = &args.cel {
        HealthEvaluator::for_script(HealthScript::Cel(read_text(path)?))
    } else {
        evaluator_for_kind(&object, args)?
    };

    // The evaluator is dropped inside the runtime, which looks after its child process.
    let verdict = block_on_this_thread(async move { evaluator.judge(&object).await })?;
    print(json!({"health": verdict.health, "message": verdict.message}))
}

/// Returns what an agent would use for the object's kind: a HealthRule, or the built-in rules.
fn evaluator_for_kind(object: &Value, args: &HealthArgs) -> anyhow::Result<HealthEvaluator> {
    let file = args.object.display();
    let (Some(api_version), Some(kind)) = (object["apiVersion"].as_str(), object["kind"].as_str())
    else {
        bail!("{file} is not a Kubernetes object: it lacks apiVersion or kind");
    };
    if kind == "List" {
        bail!("{file} is a list; give one object");
    }
    // The core group's apiVersion is a version alone.
    let group = api_version.split_once('/').map_or("", |(group, _)| group);

    if args.rules.is_empty() {
        return Ok(HealthEvaluator::for_kind(group, kind, None));
    }
    let rules = read_rules(&args.rules)?;
    let rule = HealthRuleBody::choose(&rules, group, kind);
    if rule.is_none() {
        warn("no HealthRule is for this group and kind, so the built-in rules decide");
    }
    Ok(HealthEvaluator::for_kind(group, kind, rule))
}

fn read_rules(paths: &[PathBuf]) -> anyhow::Result<Vec<HealthRuleBody>> {
    let files = ManifestFileArgs {
        files: paths.to_vec(),
        recursive: false,
    };
    let mut rules = Vec::new();
    for object in manifest::decode(&files.read()?)?.objects {
        if let ManifestObject::HealthRule(health_rule) = object {
            rules.push(health_rule.rule);
        }
    }
    Ok(rules)
}

fn read_object(path: &Path) -> anyhow::Result<Value> {
    let fields = yaml::parse_mapping(&read_text(path)?, &mut yaml::Budget::default())
        .with_context(|| path.display().to_string())?;
    Ok(fields.into())
}

/// Reads a file with the limit that applies to a manifest, and the same error for passing it.
fn read_text(path: &Path) -> anyhow::Result<String> {
    let name = path.display().to_string();
    let bytes =
        read_limited(path, MAX_FILE_BYTES).with_context(|| format!("cannot read {name}"))?;
    if bytes.len() > MAX_FILE_BYTES {
        bail!(manifest::Error::FileTooLarge(name));
    }
    yaml::decode(&bytes).context(name)
}
