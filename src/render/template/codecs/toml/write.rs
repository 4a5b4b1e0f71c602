//! Writes values as TOML, in the layout of `BurntSushi/toml` and with its error messages.

use std::io::Write;

use crate::golang::numbers;
use crate::template::sprig::Time;
use crate::template::{Error, Result, Text, Value, limits, print};

const SPACES_PER_LEVEL: usize = 2;

/// Writes `value` as a TOML document. A value that is no table is written as it would be after `=`.
pub fn write(value: &Value) -> Result<Vec<u8>> {
    if value.is_nil() {
        return Err(Error::new("nil cannot be written as TOML"));
    }
    let mut writer = TomlWriter { out: Vec::new() };
    match layout_of(value)? {
        Layout::Inline => writer.write_inline(value, 0)?,
        Layout::Table => writer.write_table(&[], value, 0)?,
        Layout::ArrayOfTables => {
            let message = "toml: top-level values must be Go maps or structs";
            return Err(Error::new(message));
        }
    }
    Ok(writer.out)
}

/// Implements `toToml`, which gives an error's message in place of the document. It still fails on
/// nil, as Helm does, and on a limit.
pub fn write_or_describe_error(value: &Value) -> Result<Vec<u8>> {
    match write(value) {
        Err(error) if !value.is_nil() => error.message_unless_limit().map(String::into_bytes),
        result => result,
    }
}

/// How a value is written in its table.
#[derive(PartialEq)]
enum Layout {
    /// It follows `key = ` on one line.
    Inline,
    /// It has a `[key]` header.
    Table,
    /// Each of its items has a `[[key]]` header.
    ArrayOfTables,
}

/// Returns whether `value` is a map, or a struct that does not print itself as a string.
fn is_table(value: &Value) -> bool {
    match value {
        Value::Map(_) => true,
        Value::Object(object) => object.string_method().is_none(),
        _ => false,
    }
}

fn layout_of(value: &Value) -> Result<Layout> {
    if let Value::List(list) = value {
        check_no_nil_items(list)?;
        if !list.is_empty() && list.iter().all(is_table) {
            return Ok(Layout::ArrayOfTables);
        }
    }
    if is_table(value) && !value.is_null() {
        return Ok(Layout::Table);
    }
    Ok(Layout::Inline)
}

fn check_no_nil_items(items: &[Value]) -> Result<()> {
    if items.iter().any(Value::is_null) {
        return Err(Error::new("toml: cannot encode array with nil element"));
    }
    Ok(())
}

struct TableEntry {
    key: Text,
    value: Value,
    layout: Layout,
}

/// Lists the entries of a map or struct. The inline ones come first, because whatever follows a
/// header belongs to that header's table.
fn table_entries(table: &Value) -> Result<Vec<TableEntry>> {
    let pairs = match table {
        Value::Map(map) => map.snapshot(),
        Value::Object(object) => object
            .fields()
            .iter()
            .filter(|field| field.is_exported())
            .map(|field| (field.name.into(), field.value.clone()))
            .collect(),
        _ => Vec::new(),
    };

    let mut entries = Vec::with_capacity(pairs.len());
    for (key, value) in pairs {
        let layout = layout_of(&value)?;
        entries.push(TableEntry { key, value, layout });
    }
    entries.sort_by_key(|entry| entry.layout != Layout::Inline);
    Ok(entries)
}

struct TomlWriter {
    out: Vec<u8>,
}

impl TomlWriter {
    /// Writes the entries of the table that the keys in `table_path` lead to, without its header.
    fn write_table(&mut self, table_path: &[Text], table: &Value, depth: usize) -> Result<()> {
        for TableEntry { key, value, layout } in table_entries(table)? {
            if value.is_null() {
                continue;
            }
            let depth = limits::descend(depth)?;
            let path = [table_path, std::slice::from_ref(&key)].concat();

            match (layout, &value) {
                (Layout::ArrayOfTables, Value::List(tables)) => {
                    for table in tables.iter() {
                        self.write_blank_line();
                        self.write_header("[[", &path, "]]");
                        self.write_table(&path, table, depth)?;
                    }
                }
                (Layout::Table, _) => {
                    if table_path.is_empty() {
                        self.write_blank_line();
                    }
                    self.write_header("[", &path, "]");
                    self.write_table(&path, &value, depth)?;
                }
                _ => {
                    self.indent(table_path.len());
                    self.write_pair(&key, &value, depth)?;
                    self.out.push(b'\n');
                }
            }
        }
        limits::check_text_length(self.out.len())
    }

    /// Writes a blank line, except at the start of the document.
    fn write_blank_line(&mut self) {
        if !self.out.is_empty() {
            self.out.push(b'\n');
        }
    }

    fn indent(&mut self, levels: usize) {
        self.out
            .resize(self.out.len() + SPACES_PER_LEVEL * levels, b' ');
    }

    fn write_header(&mut self, open: &str, path: &[Text], close: &str) {
        self.indent(path.len() - 1);
        self.out.extend_from_slice(open.as_bytes());
        for (index, key) in path.iter().enumerate() {
            if index > 0 {
                self.out.push(b'.');
            }
            self.write_key(key);
        }
        self.out.extend_from_slice(close.as_bytes());
        self.out.push(b'\n');
    }

    fn write_key(&mut self, key: &[u8]) {
        let needs_no_quotes = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-".contains(byte);
        if !key.is_empty() && key.iter().all(needs_no_quotes) {
            self.out.extend_from_slice(key);
        } else {
            self.write_string(key);
        }
    }

    fn write_pair(&mut self, key: &[u8], value: &Value, depth: usize) -> Result<()> {
        self.write_key(key);
        self.out.extend_from_slice(b" = ");
        self.write_inline(value, depth)
    }

    /// Writes any value on one line.
    fn write_inline(&mut self, value: &Value, depth: usize) -> Result<()> {
        match value {
            Value::Text(text) => self.write_string(text),
            Value::Float(number) => self.write_float(*number),
            Value::Bytes(bytes) => {
                let numbers: Vec<_> = bytes.iter().copied().map(Value::byte).collect();
                self.write_array(&numbers, depth)?;
            }
            Value::List(list) => self.write_array(list, depth)?,
            Value::Map(map) if map.is_nil() => {}
            _ if is_table(value) => self.write_inline_table(value, depth)?,
            Value::Object(_) => match value.as_object::<Time>() {
                Some(time) => self.out.extend(time.to_rfc3339()),
                None => self.write_string(&print::to_text(value)?),
            },
            _ => self.out.extend_from_slice(&print::to_text(value)?),
        }
        limits::check_text_length(self.out.len())
    }

    /// A whole number gets a `.0`, so that it does not read back as an integer.
    fn write_float(&mut self, number: f64) {
        let text = numbers::shortest(number).to_lowercase();
        self.out.extend(text.trim_start_matches('+').bytes());
        if number.is_finite() && !text.contains(['.', 'e']) {
            self.out.extend_from_slice(b".0");
        }
    }

    fn write_array(&mut self, items: &[Value], depth: usize) -> Result<()> {
        check_no_nil_items(items)?;
        self.out.push(b'[');
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.out.extend_from_slice(b", ");
            }
            self.write_inline(item, limits::descend(depth)?)?;
        }
        self.out.push(b']');
        Ok(())
    }

    fn write_inline_table(&mut self, table: &Value, depth: usize) -> Result<()> {
        let entries = table_entries(table)?;
        self.out.push(b'{');
        for (index, entry) in entries.iter().enumerate() {
            if entry.value.is_null() {
                continue;
            }
            self.write_pair(&entry.key, &entry.value, limits::descend(depth)?)?;
            // As in the Go library, an entry gets its comma even if only nils follow it.
            if index + 1 < entries.len() {
                self.out.extend_from_slice(b", ");
            }
        }
        self.out.push(b'}');
        Ok(())
    }

    fn write_string(&mut self, text: &[u8]) {
        self.out.push(b'"');
        for &byte in text {
            match byte {
                b'"' => self.out.extend_from_slice(br#"\""#),
                b'\\' => self.out.extend_from_slice(br"\\"),
                b'\x08' => self.out.extend_from_slice(br"\b"),
                b'\t' => self.out.extend_from_slice(br"\t"),
                b'\n' => self.out.extend_from_slice(br"\n"),
                b'\x0C' => self.out.extend_from_slice(br"\f"),
                b'\r' => self.out.extend_from_slice(br"\r"),
                _ if byte.is_ascii_control() => _ = write!(self.out, "\\u{byte:04x}"),
                _ => self.out.push(byte),
            }
        }
        self.out.push(b'"');
    }
}
