//! Helm's flags for values.

use std::path::{Path, PathBuf};

use anyhow::Context;
use towline_render::chart;
use towline_render::chart::values::{self, Assignment};
use towline_render::template::{Map, Value, limits};

use super::files::read_limited;

const MAX_VALUES_BYTES: usize = 32 << 20;

/// Whatever their order on the command line, they apply in this one, as in Helm.
#[derive(Clone, clap::Args)]
pub struct ValueArgs {
    /// A values file, or - for standard input; repeatable, and the last wins
    #[arg(
        short = 'f',
        long = "values",
        value_name = "FILE",
        value_delimiter = ','
    )]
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
        Ok(_) => Err(chart::Error(format!(
            "{} is larger than the limit of {} MiB",
            path.display(),
            MAX_VALUES_BYTES >> 20
        ))),
        Err(error) => Err(chart::Error(format!(
            "cannot read {}: {error}",
            path.display()
        ))),
    }
}

impl ValueArgs {
    pub fn to_json(&self) -> anyhow::Result<serde_json::Value> {
        let args = self.clone();
        limits::confine(move || args.merge().map(|merged| Value::from(merged).to_json()))?
    }
    pub fn merge(&self) -> anyhow::Result<Map> {
        let merged = Map::default();
        for path in &self.files {
            limits::working_on(&path.to_string_lossy());
            values::merge_file(&merged, &read_values(path)?)
                .with_context(|| path.display().to_string())?;
        }
        for (flag, texts, kind) in [
            ("--set-json", &self.set_json, Assignment::Json),
            ("--set", &self.set, Assignment::Typed),
            ("--set-string", &self.set_string, Assignment::Text),
            (
                "--set-file",
                &self.set_file,
                Assignment::File(&|path| read_values(Path::new(path))),
            ),
            ("--set-literal", &self.set_literal, Assignment::Literal),
        ] {
            texts
                .iter()
                .try_for_each(|text| values::set(&merged, text, kind))
                .context(flag)?;
        }
        Ok(merged)
    }
}
