//! The functions on lists. They accept a slice of any type, and never change it: each makes a new
//! list, which is a `[]interface {}` unless a comment says otherwise.

use std::borrow::Cow;

use foldhash::HashSet;

use super::convert::{to_int, to_items};
use crate::template::{
    ANY_LIST, CollectionType, ElementType, Error, Function, List, Result, Value, functions, limits,
};

/// The type that `chunk` returns.
static LIST_OF_LISTS: CollectionType = CollectionType::new("[][]interface {}", ElementType::Other);

/// Copying or comparing an item is only a small part of a step. Counting more would stop the charts
/// that build long lists with `append`, which copies the whole list each time.
const ITEMS_PER_STEP: usize = 8;

/// The functions of this module.
pub static FUNCTIONS: &[Function] = functions! {
    "list"(items: &[Value]) => items.to_vec(),
    "first"(list: &Value) => to_items(list)?.first().cloned().unwrap_or_default(),
    "last"(list: &Value) => to_items(list)?.last().cloned().unwrap_or_default(),
    "rest"(list: &Value) => all_but_first(&items_to_copy(list)?),
    "initial"(list: &Value) => all_but_last(&items_to_copy(list)?),
    "append"(list: &Value, item: &Value) => append(&items_to_copy(list)?, item),
    "prepend"(list: &Value, item: &Value) => prepend(&items_to_copy(list)?, item),
    "concat"(lists: &[Value]) => concat(lists)?,
    "reverse"(list: &Value) => reverse(&items_to_copy(list)?),
    "has"(item: &Value, list: &Value) => !list.is_nil() && contains(&to_items(list)?, item)?,
    "compact"(list: &Value) => without_empty(&items_to_copy(list)?),
    "without"(list: &Value, unwanted: &[Value]) => without(&items_to_copy(list)?, unwanted)?,
    "uniq"(list: &Value) => without_duplicates(&items_to_copy(list)?)?,
    "slice"(list: &Value, bounds: &[Value]) => slice(list, bounds)?,
    "chunk"(size: i64, list: &Value) => chunk(size, &items_to_copy(list)?)?,
};

/// Returns the items of `list`, and spends the steps that copying them takes.
fn items_to_copy(list: &Value) -> Result<Cow<'_, [Value]>> {
    let items = to_items(list)?;
    limits::spend_steps(items.len() / ITEMS_PER_STEP)?;
    Ok(items)
}

fn all_but_first(items: &[Value]) -> List {
    match items {
        [] => List::nil(&ANY_LIST),
        [_, rest @ ..] => List::new(&ANY_LIST, rest.to_vec()),
    }
}

fn all_but_last(items: &[Value]) -> List {
    match items {
        [] => List::nil(&ANY_LIST),
        [initial @ .., _] => List::new(&ANY_LIST, initial.to_vec()),
    }
}

fn append(items: &[Value], item: &Value) -> Vec<Value> {
    [items, std::slice::from_ref(item)].concat()
}

fn prepend(items: &[Value], item: &Value) -> Vec<Value> {
    [std::slice::from_ref(item), items].concat()
}

fn concat(lists: &[Value]) -> Result<List> {
    let lists = lists.iter().map(to_items).collect::<Result<Vec<_>>>()?;
    let count = lists.iter().map(|items| items.len()).sum();
    limits::check_items(count)?;
    if count == 0 {
        return Ok(List::nil(&ANY_LIST));
    }
    Ok(List::new(&ANY_LIST, lists.concat()))
}

fn reverse(items: &[Value]) -> Vec<Value> {
    items.iter().rev().cloned().collect()
}

/// Compares as `deepEqual` does.
fn contains(items: &[Value], wanted: &Value) -> Result<bool> {
    limits::spend_steps(items.len() / ITEMS_PER_STEP)?;
    for item in items {
        if item.deep_equals(wanted)? {
            return Ok(true);
        }
    }
    Ok(false)
}

fn without_empty(items: &[Value]) -> Vec<Value> {
    items
        .iter()
        .filter(|item| item.is_true())
        .cloned()
        .collect()
}

fn without(items: &[Value], unwanted: &[Value]) -> Result<Vec<Value>> {
    let mut kept = Vec::new();
    for item in items {
        if !contains(unwanted, item)? {
            kept.push(item.clone());
        }
    }
    Ok(kept)
}

fn without_duplicates(items: &[Value]) -> Result<Vec<Value>> {
    let mut kept = Vec::new();
    // Most lists hold strings, and a set spares them the quadratic search.
    let mut seen_texts = HashSet::default();
    for item in items {
        let is_new = match item {
            Value::Text(text) => seen_texts.insert(text),
            _ => !contains(&kept, item)?,
        };
        if is_new {
            kept.push(item.clone());
        }
    }
    Ok(kept)
}

/// Returns `list[start:end]`, which keeps the list's type. Both bounds are optional. An empty list
/// gives nil, whatever the bounds are.
fn slice(list: &Value, bounds: &[Value]) -> Result<Value> {
    let length = items_to_copy(list)?.len();
    if length == 0 {
        return Ok(Value::Nil);
    }
    // A negative bound becomes a huge one, which is out of range.
    let start = bounds.first().map_or(0, |bound| to_int(bound) as usize);
    let end = bounds.get(1).map_or(length, |bound| to_int(bound) as usize);

    let part = match list {
        Value::List(list) => list
            .get(start..end)
            .map(|items| List::new(list.type_(), items.to_vec()).into()),
        Value::Bytes(bytes) => bytes.get(start..end).map(|part| Value::Bytes(part.into())),
        _ => None,
    };
    part.ok_or_else(|| Error::new("slice index out of bounds"))
}

/// Splits a list into lists of `size` items. The last may be shorter.
fn chunk(size: i64, items: &[Value]) -> Result<List> {
    if size > 0 {
        let size = usize::try_from(size).unwrap_or(usize::MAX);
        let chunks = items.chunks(size).map(|chunk| chunk.to_vec().into());
        return Ok(List::new(&LIST_OF_LISTS, chunks.collect()));
    }

    // Sprig makes `floor((length - 1) / size) + 1` chunks. For some negative sizes that comes to
    // none. For all other sizes that are not positive, it panics.
    let makes_no_chunks = items.len() > 1 && items.len() as u64 - 1 <= size.unsigned_abs();
    if makes_no_chunks {
        return Ok(List::new(&LIST_OF_LISTS, Vec::new()));
    }
    Err(Error::new("the size of a chunk must be positive"))
}
