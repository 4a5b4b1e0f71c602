//! Values to and from TOML, laid out as BurntSushi's library does.

use std::io::Write;

use toml::de::{DeTable, DeValue};

use crate::golang::numbers;
use crate::template::sprig::Time;
use crate::template::{
    Cause, Element, Error, List, Map, Result, Text, Type, Value, format, limits,
};

static TABLE_LIST: Type = Type::new("[]map[string]interface {}", Element::Other);

/// The inner error is one that `toToml` prints instead of failing.
pub fn write(value: &Value) -> Result<Result<Vec<u8>, String>> {
    if value.is_nil() {
        return Err(Error::new("nil cannot be written as TOML"));
    }
    let mut writer = Writer(Vec::new());
    let written = match shape(value) {
        Ok(Shape::Table) => writer.table(&[], value, 0),
        Ok(Shape::Tables) => Err(Error::new(
            "toml: top-level values must be Go maps or structs",
        )),
        shape => shape.and_then(|_| writer.inline(value, 0)),
    };
    match written {
        Err(error) if error.cause() == Cause::Limit => Err(error),
        _ => Ok(written
            .map(|()| writer.0)
            .map_err(|error| error.message().to_owned())),
    }
}

#[derive(PartialEq)]
enum Shape {
    Inline,
    Table,
    Tables,
}

fn is_table(value: &Value) -> bool {
    matches!(value, Value::Map(_))
        || matches!(value, Value::Object(object) if object.string().is_none())
}

fn shape(value: &Value) -> Result<Shape> {
    match value {
        Value::List(list) if list.iter().any(Value::is_null) => {
            Err(Error::new("toml: cannot encode array with nil element"))
        }
        Value::List(list) if !list.is_empty() && list.iter().all(is_table) => Ok(Shape::Tables),
        _ if is_table(value) && !value.is_null() => Ok(Shape::Table),
        _ => Ok(Shape::Inline),
    }
}

/// Those that fit on a line come first, because what follows a header belongs to it.
fn entries(table: &Value) -> Result<Vec<(Text, Value, Shape)>> {
    let entries = match table {
        Value::Map(map) => map.snapshot(),
        Value::Object(object) => {
            let fields = object.fields().iter().filter(|field| field.is_exported());
            fields
                .map(|field| (field.name.into(), field.value.clone()))
                .collect()
        }
        _ => Vec::new(),
    };
    let mut shaped = entries
        .into_iter()
        .map(|(key, value)| shape(&value).map(|shape| (key, value, shape)))
        .collect::<Result<Vec<_>>>()?;
    shaped.sort_by_key(|(.., shape)| *shape != Shape::Inline);
    Ok(shaped)
}

struct Writer(Vec<u8>);

impl Writer {
    fn table(&mut self, path: &[Text], table: &Value, depth: usize) -> Result<()> {
        for (key, value, shape) in entries(table)?
            .into_iter()
            .filter(|(_, value, _)| !value.is_null())
        {
            let path = [path, &[key]].concat();
            let depth = limits::descend(depth)?;
            match (shape, &value) {
                (Shape::Tables, Value::List(tables)) => {
                    for table in tables.iter() {
                        self.header(&path, true, "[[", "]]\n");
                        self.table(&path, table, depth)?;
                    }
                }
                (Shape::Table, _) => {
                    self.header(&path, path.len() == 1, "[", "]\n");
                    self.table(&path, &value, depth)?;
                }
                _ => {
                    self.0.extend(b"  ".repeat(path.len() - 1));
                    self.pair(&path[path.len() - 1], &value, depth)?;
                    self.0.push(b'\n');
                }
            }
        }
        limits::check_text(self.0.len())
    }

    fn header(&mut self, path: &[Text], is_set_apart: bool, open: &str, close: &str) {
        self.0
            .extend((is_set_apart && !self.0.is_empty()).then_some(b'\n'));
        self.0.extend(b"  ".repeat(path.len() - 1));
        for (index, key) in path.iter().enumerate() {
            self.0.extend(if index == 0 { open } else { "." }.bytes());
            self.key(key);
        }
        self.0.extend(close.bytes());
    }

    fn key(&mut self, key: &[u8]) {
        let is_bare = !key.is_empty()
            && key
                .iter()
                .all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(byte));
        if is_bare {
            self.0.extend(key)
        } else {
            self.text(key)
        }
    }

    fn pair(&mut self, key: &[u8], value: &Value, depth: usize) -> Result<()> {
        self.key(key);
        self.0.extend(b" = ");
        self.inline(value, depth)
    }

    fn inline(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Text(text) => self.text(text),
            Value::Float(number) => {
                let text = numbers::shortest(*number).to_lowercase();
                _ = write!(
                    self.0,
                    "{}{}",
                    text.trim_start_matches('+'),
                    if text.contains(['.', 'e', 'n']) {
                        ""
                    } else {
                        ".0"
                    }
                );
            }
            Value::Bytes(bytes) => self.inline(
                &bytes
                    .iter()
                    .copied()
                    .map(Value::byte)
                    .collect::<Vec<_>>()
                    .into(),
                depth,
            )?,
            Value::List(list) => {
                shape(value)?;
                self.0.push(b'[');
                for (index, item) in list.iter().enumerate() {
                    self.0.extend(if index > 0 { ", " } else { "" }.bytes());
                    self.inline(item, limits::descend(depth)?)?;
                }
                self.0.push(b']');
            }
            Value::Map(map) if map.is_nil() => {}
            _ if is_table(value) => {
                let entries = entries(value)?;
                self.0.push(b'{');
                // A nil that comes last still earns the entry before it a comma.
                for (index, (key, value, _)) in entries
                    .iter()
                    .enumerate()
                    .filter(|(_, (_, value, _))| !value.is_null())
                {
                    self.pair(key, value, limits::descend(depth)?)?;
                    self.0
                        .extend(if index + 1 < entries.len() { ", " } else { "" }.bytes());
                }
                self.0.push(b'}');
            }
            Value::Object(object) => match (value.as_object::<Time>(), object.marshalled()) {
                (Some(_), Some(Value::Text(stamp))) => self.0.extend_from_slice(&stamp),
                _ => self.text(&format::to_text(value)?),
            },
            _ => self.0.extend_from_slice(&format::to_text(value)?),
        }
        limits::check_text(self.0.len())
    }

    fn text(&mut self, text: &[u8]) {
        self.0.push(b'"');
        for &byte in text {
            match b"\"\\\x08\t\n\x0C\r"
                .iter()
                .position(|special| *special == byte)
            {
                Some(at) => self.0.extend([b'\\', b"\"\\btnfr"[at]]),
                None if byte.is_ascii_control() => _ = write!(self.0, "\\u{byte:04x}"),
                None => self.0.push(byte),
            }
        }
        self.0.push(b'"');
    }
}

pub fn read(text: &[u8]) -> Result<Value> {
    let text = str::from_utf8(text).map_err(|_| Error::new("toml: invalid UTF-8"))?;
    let table = DeTable::parse(text).map_err(|error| {
        let line = text
            .bytes()
            .take(error.span().map_or(0, |span| span.start))
            .filter(|byte| *byte == b'\n')
            .count()
            + 1;
        Error::new(format!("toml: line {line}: {}", error.message()))
    })?;
    convert(&DeValue::Table(table.into_inner()), text, 0)
}

fn convert(value: &DeValue, source: &str, depth: usize) -> Result<Value> {
    let depth = limits::descend(depth)?;
    let out_of_range = || Error::new("toml: a value is out of range");
    Ok(match value {
        DeValue::String(text) => Value::from(&**text),
        DeValue::Boolean(truth) => Value::Bool(*truth),
        DeValue::Integer(number) => Value::int64(
            i64::from_str_radix(number.as_str(), number.radix()).map_err(|_| out_of_range())?,
        ),
        DeValue::Float(number) => {
            Value::Float(number.as_str().parse().map_err(|_| out_of_range())?)
        }
        DeValue::Datetime(stamp) => {
            Value::object(Time::from_toml(&stamp.to_string()).ok_or_else(out_of_range)?)
        }
        DeValue::Array(array) => {
            let items = array
                .iter()
                .map(|item| convert(item.get_ref(), source, depth))
                .collect::<Result<Vec<_>>>()?;
            let has_headers = array.first().is_some_and(|first| {
                first.get_ref().is_table() && source[first.span()].starts_with("[[")
            });
            if has_headers {
                List::new(&TABLE_LIST, items).into()
            } else {
                items.into()
            }
        }
        DeValue::Table(table) => {
            let entries = table
                .iter()
                .map(|(key, item)| Ok((&**key.get_ref(), convert(item.get_ref(), source, depth)?)));
            entries.collect::<Result<Map>>()?.into()
        }
    })
}
