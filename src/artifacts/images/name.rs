//! The names of images.

use anyhow::anyhow;
use oci_client::Reference;
use serde_json::{Value, json};
use towline_model::text::one_line;

pub(super) fn parse(name: &str) -> anyhow::Result<Reference> {
    name.trim()
        .parse()
        .map_err(|_| anyhow!("{:?} is not the name of an image", one_line(name, 300)))
}

/// With its registry and its tag, as a container runtime reads it.
pub fn normalised(name: &str) -> anyhow::Result<String> {
    Ok(parse(name)?.whole())
}

/// As agent-chart's `image` takes it. The chart's own tag is left empty, since a site's values outlast an upgrade, and
/// that one would keep the old image under every later chart.
pub fn as_chart_values(name: &str, app_version: &str) -> anyhow::Result<Value> {
    let image = parse(name)?;
    let tag = image
        .tag()
        .filter(|tag| *tag != app_version.replace('+', "_"))
        .unwrap_or_default();
    let digest = image.digest().unwrap_or_default();
    Ok(
        json!({"registry": image.registry(), "repository": image.repository(), "tag": tag, "digest": digest}),
    )
}
