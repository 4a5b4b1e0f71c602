//! Makes a copy of a release in which nothing from a Secret is left. Whatever that copy renders can
//! be shown, and looked up in a registry, without giving a secret away.

use serde_json::Value;
use towline_model::{Release, ReleaseContent, Sensitive, Values};
use towline_render::yaml;

/// A shorter secret is looked for only as a whole value, or it would be found everywhere.
const MIN_SUBSTRING_BYTES: usize = 4;
const DECOY_TEXT: &str = "DECOY";
const DECOY_NUMBER: u8 = 1;

/// Returns the release with a decoy for each value that holds one of `secrets`, and without the
/// plain objects and the patches that hold one.
pub(super) fn without_secrets(
    release: &Release,
    secrets: &[String],
) -> Result<Release, yaml::Error> {
    let mut decoy = release.clone();
    match &mut decoy.content {
        ReleaseContent::Chart { values, .. } => {
            let mapping = yaml::parse_mapping(values.expose(), &mut yaml::Budget::default())?;
            let mut parsed = Value::from(mapping);
            replace_secrets(&mut parsed, secrets);
            *values = Values::new(parsed.to_string());
        }
        ReleaseContent::Objects(objects) => {
            *objects = objects.filtered(|_, text| !holds_secret(text, secrets));
        }
    }

    let mut patches = release.patches.expose().clone();
    patches.retain(|patch| !holds_secret(&patch.patch, secrets));
    decoy.patches = Sensitive::new(patches);
    // The decoys need not fit the chart's schema.
    decoy.options.skip_schema_validation = true;
    Ok(decoy)
}

fn replace_secrets(value: &mut Value, secrets: &[String]) {
    match value {
        Value::String(text) if holds_secret(text, secrets) => *value = DECOY_TEXT.into(),
        Value::Number(number) if holds_secret(&number.to_string(), secrets) => {
            *value = DECOY_NUMBER.into();
        }
        Value::Array(items) => {
            for item in items {
                replace_secrets(item, secrets);
            }
        }
        Value::Object(fields) => {
            for field in fields.values_mut() {
                replace_secrets(field, secrets);
            }
        }
        _ => {}
    }
}

fn holds_secret(text: &str, secrets: &[String]) -> bool {
    secrets.iter().any(|secret| contains_secret(text, secret))
}

/// Returns whether `text` holds `secret` unchanged, quoted or escaped as in YAML, or reindented.
fn contains_secret(text: &str, secret: &str) -> bool {
    let quoted = yaml::to_flow(&secret.into());
    if text == secret || text.contains(&quoted) {
        return true;
    }
    if secret.len() < MIN_SUBSTRING_BYTES {
        return false;
    }

    let escaped = quoted.trim_matches('"');
    text.contains(escaped) || secret.lines().all(|line| text.contains(line.trim()))
}
