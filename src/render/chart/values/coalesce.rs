//! Fills in what the user left out from the defaults of a chart and its subcharts, and passes
//! `global` down to the subcharts. Helm calls this coalescing.

use super::instance::ChartInstance;
use super::maps::deep_copy;
use crate::template::{ANY_MAP, Error, Map, Result, Value, limits};

/// What a null means while values are merged.
#[derive(Clone, Copy, PartialEq)]
pub enum Nulls {
    /// A null from the user deletes the default, and a null among the defaults is dropped.
    Delete,
    /// A null stays, because a later step has yet to act on it.
    Keep,
}

/// Returns the values that templates see. `given` is not changed.
pub fn coalesce(chart: &ChartInstance, given: &Map) -> Result<Map> {
    let values = deep_copy(given)?;
    fill_defaults(chart, &values, Nulls::Delete)?;
    Ok(values)
}

/// Adds to `values` the defaults of `chart`, and to each subchart's section those of the subchart.
pub fn fill_defaults(chart: &ChartInstance, values: &Map, nulls: Nulls) -> Result<()> {
    fill_own_defaults(chart, values, nulls)?;

    for subchart in &chart.subcharts {
        let section = match values.get(&subchart.name) {
            Some(Value::Map(section)) => section,
            None => Map::default(),
            Some(_) => {
                return Err(Error::new(format!(
                    "type mismatch on {}: the values of a subchart must be a map",
                    subchart.name
                )));
            }
        };
        values.insert(subchart.name.as_str(), &section);
        pass_down_globals(values, &section)?;
        fill_defaults(subchart, &section, nulls)?;
    }
    Ok(())
}

fn fill_own_defaults(chart: &ChartInstance, values: &Map, nulls: Nulls) -> Result<()> {
    for (key, default) in deep_copy(&chart.defaults)?.snapshot() {
        match (values.get(&key), &default) {
            (Some(Value::Nil), _) if nulls == Nulls::Delete => {
                values.remove(&key);
            }
            (Some(Value::Map(given)), Value::Map(defaults)) => {
                // A null in a subchart's section is meant for that subchart's own defaults.
                let nulls = if chart.is_subchart_key(&key) {
                    Nulls::Keep
                } else {
                    nulls
                };
                if nulls == Nulls::Delete {
                    drop_nulls(&default);
                }
                merge_under(&given, defaults, nulls)?;
            }
            (Some(_), _) => {}
            (None, Value::Nil) if nulls == Nulls::Delete => {}
            (None, _) => {
                if nulls == Nulls::Delete {
                    drop_nulls(&default);
                }
                values.insert(key, default);
            }
        }
    }
    Ok(())
}

/// Removes the null entries from a map, and from the maps within it. Lists are left alone.
fn drop_nulls(value: &Value) {
    if let Value::Map(map) = value {
        map.retain(|inner| !inner.is_nil());
        for inner in map.entries().values() {
            drop_nulls(inner);
        }
    }
}

/// Adds to `upper` what it lacks and `lower` has, at every level. What is added is shared, and not
/// copied.
///
/// As in Helm, this changes `lower` too: it gets the nulls of `upper`, which shows wherever else
/// `lower` is used.
pub fn merge_under(upper: &Map, lower: &Map, nulls: Nulls) -> Result<()> {
    merge_under_at_depth(upper, lower, nulls, 0)
}

fn merge_under_at_depth(upper: &Map, lower: &Map, nulls: Nulls, depth: usize) -> Result<()> {
    let lower_entries = lower.snapshot();
    limits::spend_steps(upper.len())?;

    // The keys are collected first, because `upper` and `lower` may be the same map.
    let null_keys: Vec<_> = upper
        .entries()
        .iter()
        .filter(|(_, value)| value.is_nil())
        .map(|(key, _)| key.clone())
        .collect();
    for key in null_keys {
        lower.insert(key, Value::Nil);
    }

    for (key, lower_value) in lower_entries {
        let inner_depth = limits::descend(depth)?;
        match (upper.get(&key), lower_value) {
            (None, lower_value) => upper.insert(key, lower_value),
            (Some(Value::Nil), lower_value) if nulls == Nulls::Delete && !lower_value.is_nil() => {
                upper.remove(&key);
            }
            (Some(Value::Map(inner_upper)), Value::Map(inner_lower)) => {
                merge_under_at_depth(&inner_upper, &inner_lower, nulls, inner_depth)?;
            }
            _ => {}
        }
    }
    Ok(())
}

/// Merges the parent's `global` into that of a subchart. The parent wins, except where one of the
/// two has a map and the other has something else.
fn pass_down_globals(parent: &Map, subchart: &Map) -> Result<()> {
    let (Some(inherited), Some(own)) = (globals_of(parent), globals_of(subchart)) else {
        return Ok(());
    };

    for (key, value) in inherited.snapshot() {
        match (value, own.get(&key)) {
            (Value::Map(map), own_value @ (None | Some(Value::Map(_)))) => {
                // As in Helm, only this level is copied, so the charts share what is deeper.
                let merged = Map::new(&ANY_MAP, map.entries().clone());
                if let Some(Value::Map(own_map)) = &own_value {
                    merge_under(&merged, own_map, Nulls::Keep)?;
                }
                own.insert(key, merged);
            }
            (Value::Map(_), _) | (_, Some(Value::Map(_))) => {}
            (value, _) => own.insert(key, value),
        }
    }
    subchart.insert("global", own);
    Ok(())
}

/// Returns the map `global`, or a new one if it is absent. Returns `None` if it is not a map.
fn globals_of(values: &Map) -> Option<Map> {
    match values.get("global") {
        Some(globals) => globals.as_map().cloned(),
        None => Some(Map::default()),
    }
}
