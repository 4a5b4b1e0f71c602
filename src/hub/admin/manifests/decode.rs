//! Parses the files of an `apply` or a `diff`.

use towline_link::wire::v1;
use towline_model::manifest::{self, ManifestFile};

use super::prepare::PreparedManifests;
use crate::error::{ManifestError, Result};
use crate::hub::Hub;

/// An error's text travels in an HTTP/2 header, where it may take three times its length.
const MAX_ERROR_BYTES: usize = 4_000;
/// The limit for each kind of warning in one response.
pub const MAX_WARNINGS: usize = 100;

/// The objects in a request's files.
pub struct DecodedFiles {
    pub manifests: PreparedManifests,
    /// The first [`MAX_WARNINGS`] warnings about the files, as text.
    pub warnings: Vec<String>,
}

/// Parses and checks the files on a thread of its own, since they may be large. It then
/// prepares their objects for saving, as members of `set`.
pub async fn decode_files(
    hub: &Hub,
    files: Vec<v1::ManifestFile>,
    set: Option<&v1::SetChoice>,
) -> Result<DecodedFiles> {
    let files: Vec<_> = files
        .into_iter()
        .map(|file| ManifestFile {
            name: file.name,
            bytes: file.content.into(),
        })
        .collect();
    let manifests = tokio::task::spawn_blocking(move || manifest::decode(&files))
        .await
        .map_err(|error| ManifestError::DecoderCrashed(error.to_string()))?
        .map_err(|error| ManifestError::Undecodable(shortened(error.to_string())))?;

    let warnings = manifests.warnings.iter().take(MAX_WARNINGS);
    let warnings = warnings.map(ToString::to_string).collect();
    Ok(DecodedFiles {
        manifests: PreparedManifests::new(hub, manifests, set).await?,
        warnings,
    })
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_ERROR_BYTES {
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
        text.push_str("\n... `towline validate` shows more");
    }
    text
}
