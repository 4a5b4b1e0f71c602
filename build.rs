//! Embeds `agent-chart`, which the bridge installs on new clusters.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=agent-chart");
    let chart = Path::new(&env::var("CARGO_MANIFEST_DIR")?).join("agent-chart");
    fs::write(
        PathBuf::from(env::var("OUT_DIR")?).join("agent_chart.rs"),
        format!("{:?}", read_all(&chart, &chart)?),
    )?;
    Ok(())
}

/// Each file's path within `root`, and its text.
fn read_all(root: &Path, folder: &Path) -> Result<Vec<(String, String)>, Box<dyn Error>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        match entry?.path() {
            path if path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b".")) => {}
            path if path.is_dir() => files.extend(read_all(root, &path)?),
            path => files.push((
                path.strip_prefix(root)?.display().to_string(),
                fs::read_to_string(&path)?,
            )),
        }
    }
    files.sort();
    Ok(files)
}
