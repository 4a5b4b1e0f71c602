//! Go's `fmt`: which verb does what to which type, and what a wrong pairing prints.

mod pattern;
mod scalars;

use std::io::Write;

pub use pattern::printf;

use super::{Object, Result, Text, Value, limits};
use crate::golang::letters::runes;

/// What stands between `%` and the verb.
#[derive(Clone, Copy, Default)]
struct Flags {
    plus: bool,
    minus: bool,
    sharp: bool,
    space: bool,
    zero: bool,
    /// `%+v`.
    names_fields: bool,
    /// `%#v`.
    go_syntax: bool,
    width: Option<usize>,
    precision: Option<usize>,
}

struct Printer<'a> {
    out: &'a mut Vec<u8>,
    flags: Flags,
}

fn append(out: &mut Vec<u8>, value: &Value) -> Result<()> {
    match value {
        Value::Text(text) => out.extend_from_slice(text),
        _ => Printer {
            out,
            flags: Flags::default(),
        }
        .value(value, 'v', 0)?,
    }
    limits::check_text(out.len())
}

/// As an action prints it, which differs from `%v` in following a pointer.
pub fn append_printed(out: &mut Vec<u8>, value: &Value) -> Result<()> {
    match value {
        Value::Object(object) => match object.printed() {
            Some(text) => append(out, &text.into()),
            None => Printer {
                out,
                flags: Flags::default(),
            }
            .fields(&**object, 'v', 0),
        },
        _ => append(out, value),
    }
}

/// `%v`.
pub fn to_text(value: &Value) -> Result<Text> {
    value.as_text().map_or_else(
        || print(std::slice::from_ref(value)).map(Text::from),
        |text| Ok(text.clone()),
    )
}

/// `Sprint`, which puts a space only between two that are not strings.
pub fn print(values: &[Value]) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (index, value) in values.iter().enumerate() {
        out.extend(
            (index > 0 && value.as_text().is_none() && values[index - 1].as_text().is_none())
                .then_some(b' '),
        );
        append(&mut out, value)?;
    }
    Ok(out)
}

pub fn spaced<'a>(values: impl IntoIterator<Item = &'a Value>) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    for (index, value) in values.into_iter().enumerate() {
        out.extend((index > 0).then_some(b' '));
        append(&mut out, value)?;
    }
    Ok(out)
}

impl Printer<'_> {
    fn put(&mut self, text: impl AsRef<[u8]>) {
        self.out.extend_from_slice(text.as_ref());
    }

    fn pad_with(&mut self, fill: u8, text: impl AsRef<[u8]>) {
        let text = text.as_ref();
        let missing = self
            .flags
            .width
            .map_or(0, |width| width.saturating_sub(runes(text).count()));
        let (before, after) = if self.flags.minus {
            (0, missing)
        } else {
            (missing, 0)
        };
        self.out.resize(self.out.len() + before, fill);
        self.put(text);
        self.out.resize(self.out.len() + after, b' ');
    }

    fn pad(&mut self, text: impl AsRef<[u8]>) {
        self.pad_with(if self.flags.zero { b'0' } else { b' ' }, text);
    }

    fn value(&mut self, value: &Value, verb: char, depth: usize) -> Result<()> {
        limits::check_text(self.out.len())?;
        let fits = match value {
            // Inside a list or map, nil is the same for every verb and width.
            Value::Nil if depth > 0 => self
                .out
                .write_all(if self.flags.go_syntax {
                    b"interface {}(nil)"
                } else {
                    b"<nil>"
                })
                .is_ok(),
            Value::Nil if verb == 'v' || verb == 'T' => self.word("<nil>"),
            _ if verb == 'T' => self.text(value.type_name().as_bytes(), 's'),
            Value::Bool(truth) if matches!(verb, 't' | 'v') => {
                self.word(if *truth { "true" } else { "false" })
            }
            Value::Nil | Value::Bool(_) => false,
            Value::Int(_, type_) => {
                self.integer(value.integer().unwrap_or(0), type_.is_signed(), verb)
            }
            Value::Float(number) => self.float(*number, verb),
            Value::Complex(real, imaginary) => self.complex(*real, *imaginary, verb),
            Value::Text(text) => self.text(text, verb),
            Value::Bytes(bytes) if matches!(verb, 's' | 'q' | 'x' | 'X') => self.text(bytes, verb),
            Value::List(list) if verb == 'p' => self.address(list.address()),
            Value::Map(map) if verb == 'p' => self.address(map.address()),
            // `%w` is for errors alone, and is refused before Go looks inside.
            _ if verb == 'w' || verb == 'p' => false,
            _ => return self.composite(value, verb, depth),
        };
        if fits {
            Ok(())
        } else {
            self.wrong_verb(value, verb)
        }
    }

    fn word(&mut self, word: &str) -> bool {
        self.pad(word);
        true
    }

    fn address(&mut self, address: usize) -> bool {
        self.word(&format!("{address:#x}"))
    }

    fn wrong_verb(&mut self, value: &Value, verb: char) -> Result<()> {
        _ = write!(self.out, "%!{verb}({}", value.type_name());
        if !value.is_nil() {
            self.put("=");
            self.value(value, 'v', 0)?;
        }
        self.put(")");
        Ok(())
    }

    fn composite(&mut self, value: &Value, verb: char, depth: usize) -> Result<()> {
        let go_syntax = self.flags.go_syntax;
        if let Value::Object(object) = value {
            return self.object(&**object, verb, depth);
        }
        if go_syntax {
            self.put(if matches!(value, Value::Bytes(_)) && depth == 0 {
                "[]byte"
            } else {
                value.type_name()
            });
            if value.is_null() {
                self.put("(nil)");
                return Ok(());
            }
        } else if value.as_map().is_some() {
            self.put("map");
        }
        let (open, close) = if go_syntax { ("{", "}") } else { ("[", "]") };
        self.put(open);
        match value {
            Value::List(list) => self.each(list.iter(), depth, |printer, item, depth| {
                printer.value(item, verb, depth)
            })?,
            Value::Bytes(bytes) => self.each(bytes.iter(), depth, |printer, byte, depth| {
                printer.value(&Value::byte(*byte), verb, depth)
            })?,
            Value::Map(map) => self.each(
                map.entries().iter(),
                depth,
                |printer, (key, item), depth| {
                    printer.value(&key.into(), verb, depth)?;
                    printer.put(":");
                    printer.value(item, verb, depth)
                },
            )?,
            _ => {}
        }
        self.put(close);
        Ok(())
    }

    fn each<T>(
        &mut self,
        items: impl Iterator<Item = T>,
        depth: usize,
        mut print: impl FnMut(&mut Self, T, usize) -> Result<()>,
    ) -> Result<()> {
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.put(if self.flags.go_syntax { ", " } else { " " });
            }
            print(self, item, limits::descend(depth)?)?;
        }
        Ok(())
    }

    fn object(&mut self, object: &dyn Object, verb: char, depth: usize) -> Result<()> {
        let string = object.string().filter(|_| !self.flags.go_syntax);
        if string
            .as_ref()
            .is_some_and(|string| self.text(string, verb))
        {
            return Ok(());
        }
        if let Some(number) = object.underlying() {
            return self.value(&number, verb, depth);
        }
        if object.type_name().starts_with('*') {
            self.put("&");
        }
        self.fields(object, verb, depth)
    }

    fn fields(&mut self, object: &dyn Object, verb: char, depth: usize) -> Result<()> {
        let Flags {
            go_syntax,
            names_fields,
            ..
        } = self.flags;
        self.put(if go_syntax {
            object.type_name().trim_start_matches('*')
        } else {
            ""
        });
        self.put("{");
        self.each(object.fields().iter(), depth, |printer, field, depth| {
            if go_syntax || names_fields {
                _ = write!(printer.out, "{}:", field.name);
            }
            printer.value(&field.value, verb, depth)
        })?;
        self.put("}");
        Ok(())
    }
}
