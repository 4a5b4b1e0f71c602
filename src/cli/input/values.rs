//! Helm's flags for values: `-f` and the `--set` family.

use std::path::{Path, PathBuf};

use anyhow::Context;
use towline_render::chart;
use towline_render::chart::values::{self, SetFlag};
use towline_render::template::{Map, Value, limits};

use super::files::read_limited;

const MAX_VALUES_BYTES: usize = 32 << 20;

// As in Helm, the flags apply in the order of these fields, whatever their order on the command
// line.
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

impl ValueArgs {
    /// Merges the values under the renderer's limits on time and memory, and returns them as JSON.
    pub fn to_json(&self) -> anyhow::Result<serde_json::Value> {
        let args = self.clone();
        limits::confine(move || Ok(Value::from(args.merge()?).to_json()))?
    }

    /// Merges the values of all flags. The caller must be running inside `limits::confine`.
    pub fn merge(&self) -> anyhow::Result<Map> {
        let merged = Map::default();
        for path in &self.files {
            limits::set_current_file(&path.to_string_lossy());
            values::merge_file(&merged, &read_values_file(path)?)
                .with_context(|| path.display().to_string())?;
        }

        let read_file = |path: &str| read_values_file(Path::new(path));
        let flags = [
            ("--set-json", &self.set_json, SetFlag::Json),
            ("--set", &self.set, SetFlag::Typed),
            ("--set-string", &self.set_string, SetFlag::Text),
            ("--set-file", &self.set_file, SetFlag::File(&read_file)),
            ("--set-literal", &self.set_literal, SetFlag::Literal),
        ];
        for (flag, arguments, syntax) in flags {
            for argument in arguments {
                values::set(&merged, argument, syntax).context(flag)?;
            }
        }
        Ok(merged)
    }
}

fn read_values_file(path: &Path) -> Result<Vec<u8>, chart::Error> {
    let name = path.display();
    // Standard input may be slow to come, and that must not count against the time limit.
    let bytes = limits::with_clock_paused(|| read_limited(path, MAX_VALUES_BYTES))
        .map_err(|error| chart::Error(format!("cannot read {name}: {error}")))?;
    if bytes.len() > MAX_VALUES_BYTES {
        let limit = MAX_VALUES_BYTES >> 20;
        let message = format!("{name} is larger than the limit of {limit} MiB");
        return Err(chart::Error(message));
    }
    Ok(bytes)
}
