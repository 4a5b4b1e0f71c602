//! The functions on maps, which Sprig calls dictionaries.
//!
//! `set`, `unset` and the merges change their map in place. `keys` and `values` follow the order of
//! the keys, where Go's order is random.

use super::convert::to_string;
use crate::template::{
    ANY_MAP, ElementType, Error, Function, List, Map, Result, Text, Value, functions, limits,
};

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "dict"(keys_and_values: &[Value]) => dict(keys_and_values)?,
    "get"(map: &Map, key: &Text) => map.get(key).unwrap_or_else(|| "".into()),
    "hasKey"(map: &Map, key: &Text) => map.contains(key),
    "dig"(arguments: &[Value]) => dig(arguments)?,
    "set"(map: &Map, key: &Text, value: &Value) => set(map, key, value)?,
    "unset"(map: &Map, key: &Text) => unset(map, key),
    "pluck"(key: &Text, maps: Vec<&Map>) => pluck(key, &maps),
    "keys"(maps: Vec<&Map>) => keys(&maps)?,
    "values"(map: &Map) => values(map)?,
    "pick"(map: &Map, keys: Vec<&Text>) => pick(map, &keys),
    "omit"(map: &Map, keys: Vec<&Text>) => omit(map, &keys)?,
    "merge"(target: &Map, sources: Vec<&Map>) => merge_all(target, &sources, Winner::Target)?,
    "mergeOverwrite"(target: &Map, sources: Vec<&Map>) => {
        merge_all(target, &sources, Winner::Source)?
    },
};

/// Makes a map of alternating keys and values. A last key that has no value gets `""`.
fn dict(keys_and_values: &[Value]) -> Result<Map> {
    keys_and_values
        .chunks(2)
        .map(|pair| {
            let key = to_string(&pair[0])?;
            let value = pair.get(1).cloned().unwrap_or_else(|| "".into());
            Ok((key, value))
        })
        .collect()
}

/// Follows a path of keys into nested maps. The arguments are the keys, a default and the map.
fn dig(arguments: &[Value]) -> Result<Value> {
    let [keys @ .., fallback, root] = arguments else {
        return Err(Error::new("dig needs at least three arguments"));
    };
    if keys.is_empty() || keys.iter().any(|key| key.as_text().is_none()) {
        let message = "dig needs keys that are strings, a default and a map";
        return Err(Error::new(message));
    }

    let mut value = root.clone();
    for key in keys.iter().filter_map(Value::as_text) {
        // Sprig asserts this exact type, so a named map type such as that of `.Values` fails.
        let Some(map) = value.as_map().filter(|map| *map.type_() == ANY_MAP) else {
            return Err(Error::new(format!(
                "interface conversion: interface {{}} is {}, not {}",
                value.type_name(),
                ANY_MAP.name
            )));
        };
        match map.get(key) {
            Some(child) => value = child,
            None => return Ok(fallback.clone()),
        }
    }
    Ok(value)
}

fn set(map: &Map, key: &Text, value: &Value) -> Result<Map> {
    if map.is_nil() {
        return Err(Error::new("assignment to entry in nil map"));
    }
    map.insert(key.clone(), value);
    Ok(map.clone())
}

fn unset(map: &Map, key: &Text) -> Map {
    map.remove(key);
    map.clone()
}

fn pluck(key: &Text, maps: &[&Map]) -> Vec<Value> {
    maps.iter().filter_map(|map| map.get(key)).collect()
}

fn keys(maps: &[&Map]) -> Result<List> {
    let count = maps.iter().map(|map| map.len()).sum();
    limits::check_items(count)?;

    let mut keys = Vec::with_capacity(count);
    for map in maps {
        keys.extend(map.entries().keys().cloned());
    }
    Ok(List::of_texts(keys))
}

fn values(map: &Map) -> Result<Vec<Value>> {
    limits::spend_steps(map.len())?;
    Ok(map.entries().values().cloned().collect())
}

fn pick(map: &Map, keys: &[&Text]) -> Map {
    keys.iter()
        .filter_map(|&key| Some((key.clone(), map.get(key)?)))
        .collect()
}

fn omit(map: &Map, keys: &[&Text]) -> Result<Map> {
    limits::spend_steps(map.len())?;
    let entries = map.snapshot().into_iter();
    Ok(entries.filter(|(key, _)| !keys.contains(&key)).collect())
}

/// Whose value stays when both maps of a merge have a key.
#[derive(Clone, Copy)]
enum Winner {
    /// The target's value stays, unless it is empty. Even `false` and `""` are replaced.
    Target,
    Source,
}

/// Merges each source in turn into `target`, and returns that. If `target` is a nil map and there
/// is something to merge, a new map takes its place.
fn merge_all(target: &Map, sources: &[&Map], winner: Winner) -> Result<Map> {
    let target = if target.is_nil() && sources.iter().any(|source| !source.is_nil()) {
        Map::default()
    } else {
        target.clone()
    };
    for source in sources {
        merge(&target, source, winner, 0)?;
    }
    Ok(target)
}

/// Merges as Sprig does with the Go library `mergo`. What the target takes over is shared with the
/// source, and not copied.
fn merge(target: &Map, source: &Map, winner: Winner, depth: usize) -> Result<()> {
    if target.address() == source.address() {
        return Ok(());
    }
    for (key, new) in source.snapshot() {
        let depth = limits::descend(depth)?;
        let old = target.get(&key).unwrap_or_default();

        // Two maps are merged in place. Only if the result is empty may it still be replaced.
        if let (Value::Map(old_map), Value::Map(new_map)) = (&old, &new)
            && !old_map.is_nil()
        {
            merge(old_map, new_map, winner, depth)?;
            if !old_map.is_empty() {
                continue;
            }
        }

        let takes_new = match winner {
            Winner::Source => true,
            Winner::Target => !old.is_true() && !new.is_nil(),
        };
        if takes_new {
            check_values_fit(target, source)?;
            target.insert(key, new);
        }
    }
    Ok(())
}

/// Fails if the target's Go type cannot hold the source's values.
fn check_values_fit(target: &Map, source: &Map) -> Result<()> {
    let element = target.type_().element;
    if element == ElementType::Any || element == source.type_().element {
        return Ok(());
    }
    Err(Error::new(format!(
        "cannot merge a {} into a {}",
        source.type_().name,
        target.type_().name
    )))
}
