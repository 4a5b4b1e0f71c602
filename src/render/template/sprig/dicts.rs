//! Maps. `set`, `unset` and the merges change theirs in place. `keys` and `values` are sorted, where Go's order is random.

use super::to_string;
use crate::template::{
    ANY_MAP, Element, Error, Function, List, Map, Result, Text, Value, function, limits,
};

pub static FUNCTIONS: &[Function] = &[
    function!("dict", |pairs: &[Value]| {
        let entry = |pair: &[Value]| {
            Ok((
                to_string(&pair[0])?,
                pair.get(1).cloned().unwrap_or_else(|| "".into()),
            ))
        };
        pairs.chunks(2).map(entry).collect::<Result<Map>>()?
    }),
    function!("get", |map: &Map, key: &Text| map
        .get(key)
        .unwrap_or_else(|| "".into())),
    function!("hasKey", |map: &Map, key: &Text| map.contains(key)),
    function!("set", |map: &Map, key: &Text, value: &Value| set(
        map, key, value
    )
    .map(|()| map)?),
    function!("unset", |map: &Map, key: &Text| {
        map.remove(key);
        map
    }),
    function!("pluck", |key: &Text, maps: Vec<&Map>| maps
        .iter()
        .filter_map(|map| map.get(key))
        .collect::<Vec<_>>()),
    function!("keys", |maps: Vec<&Map>| {
        limits::check_items(maps.iter().map(|map| map.len()).sum())?;
        List::of_texts(
            maps.iter()
                .flat_map(|map| map.snapshot())
                .map(|(key, _)| key),
        )
    }),
    function!("values", |map: &Map| limits::spend(map.len())
        .map(|()| map.entries().values().cloned().collect::<Vec<_>>())?),
    function!("pick", |map: &Map, keys: Vec<&Text>| {
        keys.into_iter()
            .filter_map(|key| Some((key.clone(), map.get(key)?)))
            .collect::<Map>()
    }),
    function!("omit", |map: &Map, keys: Vec<&Text>| {
        limits::spend(map.len())?;
        map.snapshot()
            .into_iter()
            .filter(|(key, _)| !keys.contains(&key))
            .collect::<Map>()
    }),
    function!("merge", |target: &Map, sources: Vec<&Map>| merge_all(
        target, &sources, false
    )?),
    function!("mergeOverwrite", |target: &Map, sources: Vec<&Map>| {
        merge_all(target, &sources, true)?
    }),
    function!("dig", |arguments: &[Value]| dig(arguments)?),
];

pub fn deep_copy(value: &Value) -> Result<Value> {
    if value.is_nil() {
        Err(Error::new("nil cannot be copied"))
    } else {
        value.deep_copy()
    }
}

fn set(map: &Map, key: &Text, value: &Value) -> Result<()> {
    if map.is_nil() {
        return Err(Error::new("assignment to entry in nil map"));
    }
    map.insert(key.clone(), value);
    Ok(())
}

fn dig(arguments: &[Value]) -> Result<Value> {
    let [keys @ .., fallback, start] = arguments else {
        return Err(Error::new("dig needs at least three arguments"));
    };
    let keys = keys
        .iter()
        .map(Value::as_text)
        .collect::<Option<Vec<_>>>()
        .filter(|keys| !keys.is_empty());
    let mut value = start.clone();
    for key in
        keys.ok_or_else(|| Error::new("dig needs keys that are strings, a default and a map"))?
    {
        let Some(map) = value.as_map().filter(|map| *map.type_() == ANY_MAP) else {
            return Err(Error::new(format!(
                "interface conversion: interface {{}} is {}, not {}",
                value.type_name(),
                ANY_MAP.name
            )));
        };
        let Some(next) = map.get(key) else {
            return Ok(fallback.clone());
        };
        value = next;
    }
    Ok(value)
}

fn merge_all(target: &Map, sources: &[&Map], overwrites: bool) -> Result<Map> {
    let target = if target.is_nil() && sources.iter().any(|source| !source.is_nil()) {
        Map::default()
    } else {
        target.clone()
    };
    sources
        .iter()
        .try_for_each(|source| merge(&target, source, overwrites, 0))
        .map(|()| target)
}

/// Without `overwrites`, an empty value such as `false` or `""` still gives way. What is taken over is shared, not copied.
fn merge(target: &Map, source: &Map, overwrites: bool, depth: usize) -> Result<()> {
    if target.address() == source.address() {
        return Ok(());
    }
    for (key, new) in source.snapshot() {
        let depth = limits::descend(depth)?;
        let old = target.get(&key).unwrap_or_default();
        if let (Value::Map(old), Value::Map(new)) = (&old, &new)
            && !old.is_nil()
        {
            merge(old, new, overwrites, depth)?;
            if !old.is_empty() {
                continue;
            }
        }
        if overwrites || !old.is_true() && !new.is_nil() {
            if target.type_().element != Element::Any
                && target.type_().element != source.type_().element
            {
                return Err(Error::new(format!(
                    "cannot merge a {} into a {}",
                    source.type_().name,
                    target.type_().name
                )));
            }
            target.insert(key, new);
        }
    }
    Ok(())
}
