//! A profile's values beside those in a release's record.

use serde_json::{Map, Value};
use towline_model::{Release, ValuesReuse};
use towline_render::yaml::{self, layered};

use super::record::Record;
use super::{Error, Result};

pub fn of(release: &Release) -> Result<Value> {
    let parsed = yaml::parse_mapping(release.values.expose(), &mut yaml::Budget::default());
    Ok(parsed
        .map_err(|error| Error::new("cannot read the values", error))?
        .into())
}

/// Whether going from one to the other changes more than comments and options.
pub fn calls_for_upgrade(from: &Release, to: &Release) -> bool {
    (from.chart.digest, &from.patches, &from.site_values)
        != (to.chart.digest, &to.patches, &to.site_values)
        || !matches!((of(from), of(to)), (Ok(from), Ok(to)) if same(&from, &to))
}

/// Helm holds every number as a float, and rewrites a record that way.
pub(super) fn same(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.as_f64() == right.as_f64(),
        (Value::Array(left), Value::Array(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .zip(right)
                    .all(|(left, right)| same(left, right))
        }
        (Value::Object(left), Value::Object(right)) => {
            left.len() == right.len()
                && left
                    .iter()
                    .all(|(key, left)| right.get(key).is_some_and(|right| same(left, right)))
        }
        _ => left == right,
    }
}

/// What the record of an upgrade of `base` holds as the user's values.
pub fn to_record(wanted: &Value, base: Option<&Record>, reuse: ValuesReuse) -> Map<String, Value> {
    layered(&[
        base.filter(|_| reuse != ValuesReuse::Nothing)
            .map_or(&Value::Null, Record::values),
        wanted,
    ])
}

/// What that upgrade is rendered with, if it is more than the profile's own text.
pub fn to_render(wanted: &Value, base: Option<&Record>, reuse: ValuesReuse) -> Option<String> {
    let layers = match (base?, reuse) {
        (_, ValuesReuse::Nothing) => return None,
        (base, ValuesReuse::Values) => [&Value::Null, base.values(), wanted],
        (base, ValuesReuse::ValuesAndDefaults) => [base.defaults(), base.values(), wanted],
    };
    Some(yaml::to_flow(&layered(&layers).into()))
}

/// Whether an upgrade would change none. In a person's record, it makes no difference who spells out a default.
pub fn are_in(record: &Record, is_ours: bool, wanted: &Value, reuse: ValuesReuse) -> bool {
    let defaults = if is_ours {
        &Value::Null
    } else {
        record.defaults()
    };
    let upgraded = to_record(wanted, Some(record), reuse).into();
    same(
        &layered(&[defaults, record.values()]).into(),
        &layered(&[defaults, &upgraded]).into(),
    )
}
