//! Compares a profile's values with those in a release's record, and layers the two for upgrades
//! that reuse values.

use std::borrow::Cow;

use serde_json::{Map, Value};
use towline_model::{Release, ReleaseContent, Values, ValuesReuse};
use towline_render::yaml::{self, merge_layers};

use super::record::Record;
use crate::release::error::{Error, Result};

/// Parses values in YAML, which must be a mapping.
pub fn parse(text: &str) -> Result<Value> {
    match yaml::parse_mapping(text, &mut yaml::Budget::default()) {
        Ok(mapping) => Ok(mapping.into()),
        Err(error) => Err(Error::new("cannot read the values", error)),
    }
}

/// Returns the values of a release, as its Helm record has them.
pub fn of(release: &Release) -> Result<Value> {
    match &release.content {
        ReleaseContent::Chart { values, .. } => parse(values.expose()),
        ReleaseContent::Objects(objects) => Ok(objects.carrier_values()),
    }
}

/// Returns the release's content with other values for its chart. Plain objects take no values, and
/// stay as they are.
pub fn replaced_in(release: &Release, new_values: Map<String, Value>) -> ReleaseContent {
    let mut content = release.content.clone();
    if let ReleaseContent::Chart { values, .. } = &mut content {
        *values = Values::new(yaml::to_flow(&new_values.into()));
    }
    content
}

/// Whether going from one release to the other changes more than comments and options.
pub fn needs_upgrade(from: &Release, to: &Release) -> bool {
    if from.content.encoded_chart().digest != to.content.encoded_chart().digest
        || from.patches != to.patches
        || from.content.site_values() != to.content.site_values()
    {
        return true;
    }
    match (of(from), of(to)) {
        (Ok(old_values), Ok(new_values)) => !are_equal(&old_values, &new_values),
        _ => true,
    }
}

/// Compares values as Helm sees them. It holds every number as a float, and rewrites a record so.
pub fn are_equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.as_f64() == right.as_f64(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && std::iter::zip(left, right).all(|(left, right)| are_equal(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| are_equal(left, right)))
        }
        _ => left == right,
    }
}

/// Returns the user's values for the record of an upgrade of `base`.
pub fn to_record(wanted: &Value, base: Option<&Record>, reuse: ValuesReuse) -> Map<String, Value> {
    match base {
        Some(base) if reuse != ValuesReuse::Nothing => merge_layers(&[base.values(), wanted]),
        _ => merge_layers(&[wanted]),
    }
}

/// Returns the YAML with which an upgrade of `base` is rendered. That is the profile's own text,
/// unless values are reused.
pub fn to_render<'a>(
    own_values: &'a Values,
    base: Option<&Record>,
    reuse: ValuesReuse,
) -> Result<Cow<'a, str>> {
    let own_text = Cow::Borrowed(own_values.expose().as_str());
    if reuse == ValuesReuse::Nothing {
        return Ok(own_text);
    }
    let wanted = parse(&own_text)?;
    let Some(base) = base else {
        return Ok(own_text);
    };
    let values = if reuse == ValuesReuse::ValuesAndDefaults {
        merge_layers(&[base.default_values(), base.values(), &wanted])
    } else {
        merge_layers(&[base.values(), &wanted])
    };
    Ok(Cow::Owned(yaml::to_flow(&values.into())))
}

/// Whether an upgrade of `record` to the `wanted` values would change none of them.
pub fn are_up_to_date(record: &Record, wanted: &Value, reuse: ValuesReuse) -> bool {
    // In a person's record, it makes no difference which side spells out a default.
    let defaults = if record.revision().is_by_towline {
        &Value::Null
    } else {
        record.default_values()
    };
    let upgraded = to_record(wanted, Some(record), reuse).into();
    let before = merge_layers(&[defaults, record.values()]);
    let after = merge_layers(&[defaults, &upgraded]);
    are_equal(&before.into(), &after.into())
}
