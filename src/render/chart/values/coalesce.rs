//! Fills in what the user left out from the defaults of a chart and its subcharts, and hands `global` down.

use super::Instance;
use crate::template::{ANY_MAP, Error, Map, Result, Value, limits};

/// What a null means.
#[derive(Clone, Copy, PartialEq)]
pub enum Nulls {
    /// One from the user deletes the default, and one among the defaults is dropped.
    Delete,
    /// For steps after which the nulls must still be there to act.
    Keep,
}

pub fn copy(map: &Map) -> Result<Map> {
    Ok(Value::from(map)
        .deep_copy()?
        .as_map()
        .cloned()
        .unwrap_or_default())
}

/// The values that templates see. `given` is not changed.
pub fn coalesce(chart: &Instance, given: &Map) -> Result<Map> {
    let values = copy(given)?;
    fill(chart, &values, Nulls::Delete).map(|()| values)
}

pub fn fill(chart: &Instance, values: &Map, nulls: Nulls) -> Result<()> {
    for (key, default) in copy(&chart.defaults)?.snapshot() {
        match (values.get(&key), &default) {
            (Some(Value::Nil), _) if nulls == Nulls::Delete => _ = values.remove(&key),
            (Some(Value::Map(given)), Value::Map(defaults)) => {
                // A null in a subchart's section is meant for that subchart's own defaults.
                let is_section = chart
                    .subcharts
                    .iter()
                    .any(|subchart| subchart.name.as_bytes() == &*key);
                let nulls = if is_section { Nulls::Keep } else { nulls };
                drop_nulls(&default, nulls);
                underlay(&given, defaults, nulls, 0)?;
            }
            (Some(_), _) => {}
            (None, Value::Nil) if nulls == Nulls::Delete => {}
            (None, _) => {
                drop_nulls(&default, nulls);
                values.insert(key, default);
            }
        }
    }
    for subchart in &chart.subcharts {
        let Value::Map(section) = values
            .get(&subchart.name)
            .unwrap_or_else(|| Map::default().into())
        else {
            return Err(Error::new(format!(
                "type mismatch on {}: the values of a subchart must be a map",
                subchart.name
            )));
        };
        values.insert(subchart.name.as_str(), &section);
        hand_down_globals(values, &section)?;
        fill(subchart, &section, nulls)?;
    }
    Ok(())
}

fn drop_nulls(value: &Value, nulls: Nulls) {
    let (Value::Map(map), Nulls::Delete) = (value, nulls) else {
        return;
    };
    map.retain(|value| !value.is_nil());
    map.entries()
        .values()
        .for_each(|value| drop_nulls(value, nulls));
}

/// Adds what `upper` lacks from `lower`, sharing it. As in Helm, `lower` gets `upper`'s nulls, which shows wherever
/// else it is used.
pub fn underlay(upper: &Map, lower: &Map, nulls: Nulls, depth: usize) -> Result<()> {
    let entries = lower.snapshot();
    limits::spend(upper.len())?;
    let nulled = Vec::from_iter(
        upper
            .entries()
            .iter()
            .filter(|(_, value)| value.is_nil())
            .map(|(key, _)| key.clone()),
    );
    nulled
        .into_iter()
        .for_each(|key| lower.insert(key, Value::Nil));
    for (key, below) in entries {
        let depth = limits::descend(depth)?;
        match (upper.get(&key), below) {
            (None, below) => upper.insert(key, below),
            (Some(Value::Nil), below) if nulls == Nulls::Delete && !below.is_nil() => {
                _ = upper.remove(&key)
            }
            (Some(Value::Map(above)), Value::Map(below)) => underlay(&above, &below, nulls, depth)?,
            _ => {}
        }
    }
    Ok(())
}

/// The parent wins, except where one has a map and the other has not.
fn hand_down_globals(parent: &Map, child: &Map) -> Result<()> {
    let globals = |values: &Map| {
        values
            .get("global")
            .map_or_else(|| Some(Map::default()), |value| value.as_map().cloned())
    };
    let (Some(inherited), Some(own)) = (globals(parent), globals(child)) else {
        return Ok(());
    };
    for (key, value) in inherited.snapshot() {
        match (value, own.get(&key)) {
            (Value::Map(map), existing @ (None | Some(Value::Map(_)))) => {
                // Only this level is copied, so what is deeper is shared among the charts, as in Helm.
                let merged = Map::new(&ANY_MAP, map.entries().clone());
                existing
                    .iter()
                    .filter_map(Value::as_map)
                    .try_for_each(|existing| underlay(&merged, existing, Nulls::Keep, 0))?;
                own.insert(key, merged);
            }
            (Value::Map(_), _) | (_, Some(Value::Map(_))) => {}
            (value, _) => own.insert(key, value),
        }
    }
    child.insert("global", own);
    Ok(())
}
