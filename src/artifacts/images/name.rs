//! Parses and normalises the names of images.

use serde_json::{Value, json};
use towline_model::text::one_line;

use crate::registry::Reference;

/// An error quotes at most this much of an invalid name.
const MAX_QUOTED_BYTES: usize = 300;

/// A text that is not a valid image reference.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not the name of an image")]
pub struct InvalidImageName(String);

pub(super) fn parse_reference(name: &str) -> Result<Reference, InvalidImageName> {
    let parsed = Reference::parse(name.trim());
    parsed.ok_or_else(|| InvalidImageName(one_line(name, MAX_QUOTED_BYTES)))
}

/// Adds the registry and the tag that a container runtime would assume. For example, `nginx`
/// becomes `docker.io/library/nginx:latest`.
pub fn normalised(name: &str) -> Result<String, InvalidImageName> {
    Ok(parse_reference(name)?.to_string())
}

/// Splits a name into the fields of the value `image` of agent-chart.
///
/// The tag is left empty if it is the chart's default, which comes from `app_version`. A site's
/// values outlast an upgrade, so an explicit tag would keep the old image under every later chart.
pub fn agent_chart_values(name: &str, app_version: &str) -> Result<Value, InvalidImageName> {
    let image = parse_reference(name)?;
    // A version may contain a plus sign, and a tag may not.
    let default_tag = app_version.replace('+', "_");
    let tag = match image.tag.as_deref() {
        Some(tag) if tag != default_tag => tag,
        _ => "",
    };
    Ok(json!({
        "registry": image.registry,
        "repository": image.repository,
        "tag": tag,
        "digest": image.digest.map(|digest| digest.to_string()).unwrap_or_default(),
    }))
}
