//! Prints one value with one verb. It decides which verbs apply to which types, and prints lists,
//! maps and structs. A verb that does not apply is no error: Go prints `%!d(string=a)` instead.

use std::io::Write;

use crate::golang::letters::runes;
use crate::template::{Object, Result, Value, limits};

/// What stands between the `%` and the verb.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    /// `+` prints the sign of a positive number too, and makes `%q` escape all but ASCII.
    pub plus: bool,
    /// `-` pads on the right.
    pub minus: bool,
    /// `#` asks for the verb's alternative form, such as a `0x` prefix.
    pub sharp: bool,
    /// A space stands for the sign of a positive number, and separates the bytes of `%x`.
    pub space: bool,
    /// `0` pads with zeros.
    pub zero: bool,
    /// `%+v` prints the names of a struct's fields. `plus` is then false.
    pub field_names: bool,
    /// `%#v` prints a value as Go source. `sharp` is then false.
    pub go_syntax: bool,
    /// The least number of runes to print.
    pub width: Option<usize>,
    /// A number of digits, or for a string the most runes to print.
    pub precision: Option<usize>,
}

/// The verb does not apply to the value's type, and nothing has been printed.
pub struct WrongVerb;

/// Appends values to `out`.
pub struct Printer<'a> {
    pub out: &'a mut Vec<u8>,
    pub flags: Flags,
}

impl<'a> Printer<'a> {
    /// Makes a printer with no flags.
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self {
            out,
            flags: Flags::default(),
        }
    }

    /// Appends `text` as it is, whatever the flags say.
    pub fn write(&mut self, text: impl AsRef<[u8]>) {
        self.out.extend_from_slice(text.as_ref());
    }

    /// Appends `text`, padded to the width with zeros or spaces as the flags say.
    pub fn write_padded(&mut self, text: impl AsRef<[u8]>) {
        let fill = if self.flags.zero { b'0' } else { b' ' };
        self.write_padded_with(fill, text.as_ref());
    }

    /// Appends `text`, padded to the width with spaces even if the `0` flag is set.
    pub fn write_space_padded(&mut self, text: impl AsRef<[u8]>) {
        self.write_padded_with(b' ', text.as_ref());
    }

    fn write_padded_with(&mut self, left_fill: u8, text: &[u8]) {
        let padding = match self.flags.width {
            Some(width) => width.saturating_sub(runes(text).count()),
            None => 0,
        };
        if self.flags.minus {
            self.write(text);
            self.out.resize(self.out.len() + padding, b' ');
        } else {
            self.out.resize(self.out.len() + padding, left_fill);
            self.write(text);
        }
    }

    /// Prints `value`, which lies inside `depth` lists, maps and structs.
    pub fn print_value(&mut self, value: &Value, verb: char, depth: usize) -> Result<()> {
        limits::check_text_length(self.out.len())?;
        let printed = match value {
            Value::Nil => self.print_nil(verb, depth),
            _ if verb == 'T' => self.print_text(value.type_name().as_bytes(), 's'),
            Value::Bool(boolean) => self.print_bool(*boolean, verb),
            Value::Int(_, int_type) => {
                self.print_integer(value.integer().unwrap_or(0), *int_type, verb)
            }
            Value::Float(number) => self.print_float(*number, verb),
            Value::Complex(number) => self.print_complex(*number, verb),
            Value::Text(text) => self.print_text(text, verb),
            Value::Bytes(bytes) if matches!(verb, 's' | 'q' | 'x' | 'X') => {
                self.print_text(bytes, verb)
            }
            Value::List(list) if verb == 'p' => return self.print_address(list.address()),
            Value::Map(map) if verb == 'p' => return self.print_address(map.address()),
            // Go refuses these before it looks inside the value. `%w` is only for errors.
            _ if verb == 'w' || verb == 'p' => Err(WrongVerb),
            Value::Object(object) => return self.print_object(&**object, verb, depth),
            Value::Bytes(_) | Value::List(_) | Value::Map(_) => {
                return self.print_collection(value, verb, depth);
            }
        };
        match printed {
            Ok(()) => Ok(()),
            Err(WrongVerb) => self.print_wrong_verb(value, verb),
        }
    }

    /// Inside a list or map, nil prints the same for every verb and width.
    fn print_nil(&mut self, verb: char, depth: usize) -> Result<(), WrongVerb> {
        match verb {
            _ if depth > 0 && self.flags.go_syntax => self.write("interface {}(nil)"),
            _ if depth > 0 => self.write("<nil>"),
            'v' | 'T' => self.write_padded("<nil>"),
            _ => return Err(WrongVerb),
        }
        Ok(())
    }

    fn print_address(&mut self, address: usize) -> Result<()> {
        self.write_padded(format!("{address:#x}"));
        Ok(())
    }

    /// Prints Go's complaint about a verb, such as `%!d(string=a)`.
    fn print_wrong_verb(&mut self, value: &Value, verb: char) -> Result<()> {
        _ = write!(self.out, "%!{verb}({}", value.type_name());
        if !value.is_nil() {
            self.write("=");
            self.print_value(value, 'v', 0)?;
        }
        self.write(")");
        Ok(())
    }

    /// Prints a slice as `[a b]` and a map as `map[a:b]`, or either as a Go literal for `%#v`.
    fn print_collection(&mut self, collection: &Value, verb: char, depth: usize) -> Result<()> {
        if !self.flags.go_syntax {
            let is_map = collection.as_map().is_some();
            self.write(if is_map { "map[" } else { "[" });
            self.print_items(collection, verb, depth)?;
            self.write("]");
            return Ok(());
        }

        self.write(match collection {
            Value::Bytes(_) if depth == 0 => "[]byte",
            _ => collection.type_name(),
        });
        if collection.is_null() {
            self.write("(nil)");
            return Ok(());
        }
        self.write("{");
        self.print_items(collection, verb, depth)?;
        self.write("}");
        Ok(())
    }

    /// Prints what stands between a collection's brackets. The verb applies to each item and key.
    fn print_items(&mut self, collection: &Value, verb: char, depth: usize) -> Result<()> {
        match collection {
            Value::List(list) => {
                for (index, item) in list.iter().enumerate() {
                    self.write_separator_before(index);
                    self.print_value(item, verb, limits::descend(depth)?)?;
                }
            }
            Value::Bytes(bytes) => {
                for (index, byte) in bytes.iter().enumerate() {
                    self.write_separator_before(index);
                    self.print_value(&Value::byte(*byte), verb, limits::descend(depth)?)?;
                }
            }
            Value::Map(map) => {
                for (index, (key, item)) in map.entries().iter().enumerate() {
                    let item_depth = limits::descend(depth)?;
                    self.write_separator_before(index);
                    self.print_value(&key.into(), verb, item_depth)?;
                    self.write(":");
                    self.print_value(item, verb, item_depth)?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn write_separator_before(&mut self, index: usize) {
        if index > 0 {
            self.write(if self.flags.go_syntax { ", " } else { " " });
        }
    }

    /// Uses the object's `String` method if the verb applies to strings. Otherwise it prints the
    /// object as a number or as a struct.
    fn print_object(&mut self, object: &dyn Object, verb: char, depth: usize) -> Result<()> {
        if !self.flags.go_syntax
            && let Some(text) = object.string_method()
            && self.print_text(&text, verb).is_ok()
        {
            return Ok(());
        }
        if let Some(number) = object.underlying_number() {
            return self.print_value(&number, verb, depth);
        }
        if object.is_pointer() {
            self.write("&");
        }
        self.print_fields(object, verb, depth)
    }

    /// Prints all of a struct's fields in braces, the unexported ones too.
    pub fn print_fields(&mut self, object: &dyn Object, verb: char, depth: usize) -> Result<()> {
        if self.flags.go_syntax {
            self.write(object.type_name().trim_start_matches('*'));
        }
        self.write("{");
        for (index, field) in object.fields().iter().enumerate() {
            self.write_separator_before(index);
            if self.flags.go_syntax || self.flags.field_names {
                self.write(field.name);
                self.write(":");
            }
            self.print_value(&field.value, verb, limits::descend(depth)?)?;
        }
        self.write("}");
        Ok(())
    }
}
