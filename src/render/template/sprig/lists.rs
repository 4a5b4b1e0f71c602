//! Lists. None is ever changed: each function makes a new one.

use std::borrow::Cow;

use foldhash::HashSet;

use super::arithmetic::to_int;
use crate::template::{
    ANY_LIST, Element, Error, Function, List, Result, Type, Value, function, limits,
};

static LIST_OF_LISTS: Type = Type::new("[][]interface {}", Element::Other);

pub static FUNCTIONS: &[Function] = &[
    function!("list", |values: &[Value]| values.to_vec()),
    function!("first", |list: &Value| items(list)?
        .first()
        .cloned()
        .unwrap_or_default()),
    function!("last", |list: &Value| items(list)?
        .last()
        .cloned()
        .unwrap_or_default()),
    function!("rest", |list: &Value| or_nil(
        visited(list)?.split_first().map(|(_, rest)| rest)
    )),
    function!("initial", |list: &Value| or_nil(
        visited(list)?.split_last().map(|(_, initial)| initial)
    )),
    function!("append", |list: &Value, item: &Value| [
        &visited(list)?,
        std::slice::from_ref(item)
    ]
    .concat()),
    function!("prepend", |list: &Value, item: &Value| [
        std::slice::from_ref(item),
        &visited(list)?
    ]
    .concat()),
    function!("reverse", |list: &Value| visited(list)?
        .iter()
        .rev()
        .cloned()
        .collect::<Vec<_>>()),
    function!("concat", |lists: &[Value]| concat(lists)?),
    function!("compact", |list: &Value| visited(list)?
        .iter()
        .filter(|item| item.is_true())
        .cloned()
        .collect::<Vec<_>>()),
    function!("has", |item: &Value, list: &Value| !list.is_nil()
        && contains(&items(list)?, item)?),
    function!("without", |list: &Value, unwanted: &[Value]| keep(
        list,
        |_, item| Ok(!contains(unwanted, item)?)
    )?),
    function!("uniq", |list: &Value| {
        let mut texts = HashSet::default();
        keep(list, |kept, item| match item {
            Value::Text(text) => Ok(texts.insert(text.clone())),
            _ => Ok(!contains(kept, item)?),
        })?
    }),
    function!("slice", |list: &Value, bounds: &[Value]| slice(
        list, bounds
    )?),
    function!("chunk", |size: i64, list: &Value| chunk(
        size,
        &visited(list)?
    )?),
];

pub fn items(list: &Value) -> Result<Cow<'_, [Value]>> {
    match list {
        Value::List(list) => Ok(Cow::Borrowed(list)),
        Value::Bytes(bytes) => limits::check_items(bytes.len())
            .map(|()| bytes.iter().copied().map(Value::byte).collect()),
        _ => Err(Error::new(format!(
            "expected a list; got {}",
            list.type_name()
        ))),
    }
}

/// The items of a list that is about to be copied.
fn visited(list: &Value) -> Result<Cow<'_, [Value]>> {
    // Copying a reference is a small part of a step, and charts grow their lists by `append`.
    items(list).and_then(|items| limits::spend(items.len() / 8).map(|()| items))
}

fn or_nil(items: Option<&[Value]>) -> List {
    items.map_or_else(
        || List::nil(&ANY_LIST),
        |items| List::new(&ANY_LIST, items.to_vec()),
    )
}

fn concat(lists: &[Value]) -> Result<List> {
    let lists = lists.iter().map(items).collect::<Result<Vec<_>>>()?;
    let total = lists.iter().map(|list| list.len()).sum();
    limits::check_items(total)?;
    Ok(if total == 0 {
        List::nil(&ANY_LIST)
    } else {
        List::new(&ANY_LIST, lists.concat())
    })
}

fn contains(items: &[Value], wanted: &Value) -> Result<bool> {
    limits::spend(items.len() / 8)?;
    items
        .iter()
        .map(|item| item.deep_equals(wanted))
        .find(|equal| !matches!(equal, Ok(false)))
        .unwrap_or(Ok(false))
}

/// `stays` is also given the items kept so far.
fn keep(
    list: &Value,
    mut stays: impl FnMut(&[Value], &Value) -> Result<bool>,
) -> Result<Vec<Value>> {
    let mut kept = Vec::new();
    for item in visited(list)?.iter() {
        if stays(&kept, item)? {
            kept.push(item.clone());
        }
    }
    Ok(kept)
}

fn slice(list: &Value, bounds: &[Value]) -> Result<Value> {
    let length = visited(list)?.len();
    let bound = |index: usize, default| {
        bounds
            .get(index)
            .map_or(default, |bound| to_int(bound) as usize)
    };
    let range = bound(0, 0)..bound(1, length);
    let part = match list {
        Value::List(list) if length > 0 => list
            .get(range)
            .map(|items| List::new(list.type_(), items.to_vec()).into()),
        Value::Bytes(bytes) if length > 0 => {
            bytes.get(range).map(|bytes| Value::Bytes(bytes.into()))
        }
        _ => Some(Value::Nil),
    };
    part.ok_or_else(|| Error::new("slice index out of bounds"))
}

fn chunk(size: i64, items: &[Value]) -> Result<List> {
    let chunks = match usize::try_from(size) {
        Ok(size @ 1..) => items
            .chunks(size)
            .map(|chunk| chunk.to_vec().into())
            .collect(),
        // Sprig computes no chunks at all for these, and panics for the others.
        Err(_) if items.len() > 1 && items.len() as u64 - 1 <= size.unsigned_abs() => Vec::new(),
        _ => return Err(Error::new("the size of a chunk must be positive")),
    };
    Ok(List::new(&LIST_OF_LISTS, chunks))
}
