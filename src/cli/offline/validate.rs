//! `towline validate` checks manifests as this version's hub would.

use towline_model::manifest;

use crate::cli::input::manifest_files::ManifestFileArgs;
use crate::cli::output::{print, warn};

pub fn run(files: &ManifestFileArgs) -> anyhow::Result<()> {
    let manifests = manifest::decode(&files.read()?)?;
    for warning in &manifests.warnings {
        warn(warning);
    }
    for object in &manifests.objects {
        print(format!("{} valid", object.id()))?;
    }
    Ok(())
}
