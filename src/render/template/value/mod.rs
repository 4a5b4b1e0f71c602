//! The data that templates work on.
//!
//! A [`Value`] keeps its Go type, because charts can tell types apart: by `typeOf` and `kindIs`, by
//! `printf`, and by which calls fail. This file has the enum. `text`, `list`, `map` and `object`
//! have its compound variants, and `deep` has the operations that walk through a whole value.

mod collection_type;
mod deep;
mod list;
mod map;
mod nested_drop;
mod object;
mod text;

use std::any::Any;
use std::rc::Rc;

pub use collection_type::{
    ANY_LIST, ANY_MAP, CollectionType, ElementType, INT_LIST, TEXT_LIST, TEXT_MAP,
};
pub use list::List;
pub use map::{Entries, Map};
pub use object::{Field, Object, PlainStruct};
pub use text::Text;

use super::Function;

/// A Go value. It is cheap to clone, because clones share their texts, lists and maps.
#[derive(Clone, Default)]
pub enum Value {
    /// An interface that holds nothing. A nil slice or map is a [`List`] or a [`Map`] instead.
    #[default]
    Nil,
    Bool(bool),
    /// An integer of any type. A large `uint64` is negative here, so read it with
    /// [`Value::integer`].
    Int(i64, IntType),
    /// A `float64`. Every number in a chart's values is one.
    Float(f64),
    /// A `complex128`. Only a literal such as `1+2i` makes one.
    Complex(Complex),
    /// A `string`.
    Text(Text),
    /// A `[]uint8`, such as `.Files.GetBytes` returns.
    Bytes(Text),
    List(List),
    Map(Map),
    /// A struct, a pointer to a struct, or a named number.
    Object(Rc<dyn Object>),
}

/// The two parts of a complex number.
#[derive(Clone, Copy, PartialEq)]
pub struct Complex {
    pub real: f64,
    pub imaginary: f64,
}

/// The integer types that a template can come across.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IntType {
    Int,
    Int64,
    Uint8,
    Uint64,
}

impl IntType {
    /// Returns the type's name in Go.
    pub fn name(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::Int64 => "int64",
            Self::Uint8 => "uint8",
            Self::Uint64 => "uint64",
        }
    }

    /// Returns whether the type has negative numbers.
    pub fn is_signed(self) -> bool {
        matches!(self, Self::Int | Self::Int64)
    }
}

impl Value {
    /// Makes an `int`.
    pub fn int(number: i64) -> Self {
        Self::Int(number, IntType::Int)
    }

    /// Makes an `int64`.
    pub fn int64(number: i64) -> Self {
        Self::Int(number, IntType::Int64)
    }

    /// Makes a `uint64`.
    pub fn uint64(number: u64) -> Self {
        Self::Int(number as i64, IntType::Uint64)
    }

    /// Makes a `uint8`.
    pub fn byte(byte: u8) -> Self {
        Self::Int(byte.into(), IntType::Uint8)
    }

    /// Makes a value of a type that has fields or methods.
    pub fn object(object: impl Object) -> Self {
        Self::Object(Rc::new(object))
    }

    /// Returns whether this is [`Value::Nil`]. A nil list or map is not.
    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    /// Returns whether JSON has `null` for this value: it is nil, or a nil list or map.
    pub fn is_null(&self) -> bool {
        match self {
            Self::Nil => true,
            Self::List(list) => list.is_nil(),
            Self::Map(map) => map.is_nil(),
            _ => false,
        }
    }

    /// Returns whether `if` takes this value as true. Nil, zero and what is empty are false.
    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(boolean) => *boolean,
            Self::Int(number, _) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Complex(number) => number.real != 0.0 || number.imaginary != 0.0,
            Self::Text(bytes) | Self::Bytes(bytes) => !bytes.is_empty(),
            Self::List(list) => !list.is_empty(),
            Self::Map(map) => !map.is_empty(),
            Self::Object(object) => object
                .underlying_number()
                .is_none_or(|number| number.is_true()),
        }
    }

    /// Returns the number, if this is an integer of any type, named ones included.
    pub fn integer(&self) -> Option<i128> {
        match self {
            Self::Int(bits, IntType::Uint64) => Some((*bits as u64).into()),
            Self::Int(number, _) => Some((*number).into()),
            Self::Object(object) => object.underlying_number()?.integer(),
            _ => None,
        }
    }

    /// Returns the text, if this is a `string`.
    pub fn as_text(&self) -> Option<&Text> {
        match self {
            Self::Text(text) => Some(text),
            _ => None,
        }
    }

    /// Returns the list, if this is a slice of anything but bytes.
    pub fn as_list(&self) -> Option<&List> {
        match self {
            Self::List(list) => Some(list),
            _ => None,
        }
    }

    /// Returns the map, if this is a map of any type.
    pub fn as_map(&self) -> Option<&Map> {
        match self {
            Self::Map(map) => Some(map),
            _ => None,
        }
    }

    /// Returns the object, if this is one of the Rust type `T`.
    pub fn as_object<T: Object>(&self) -> Option<&T> {
        match self {
            Self::Object(object) => (&**object as &dyn Any).downcast_ref(),
            _ => None,
        }
    }

    /// Returns the methods that a template can call on this value.
    pub fn methods(&self) -> &'static [Function] {
        match self {
            Self::List(list) => list.type_().methods,
            Self::Map(map) => map.type_().methods,
            Self::Object(object) => object.methods(),
            _ => &[],
        }
    }

    /// Returns the name of the value's Go type, as `%T` prints it.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Nil => "<nil>",
            Self::Bytes(_) => "[]uint8",
            Self::List(list) => list.type_().name,
            Self::Map(map) => map.type_().name,
            Self::Object(object) => object.type_name(),
            _ => self.kind(),
        }
    }

    /// Returns the name of the value's `reflect.Kind`, as `kindOf` prints it.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "invalid",
            Self::Bool(_) => "bool",
            Self::Int(_, int_type) => int_type.name(),
            Self::Float(_) => "float64",
            Self::Complex(_) => "complex128",
            Self::Text(_) => "string",
            Self::Bytes(_) | Self::List(_) => "slice",
            Self::Map(_) => "map",
            Self::Object(object) if object.is_pointer() => "ptr",
            Self::Object(object) => object
                .underlying_number()
                .map_or("struct", |number| number.kind()),
        }
    }
}

/// Implements `From<T> for Value` for each row.
macro_rules! impl_from {
    ($($source:ident: $source_type:ty => $value:expr,)*) => {
        $(impl From<$source_type> for Value {
            fn from($source: $source_type) -> Self {
                $value
            }
        })*
    };
}

// Bytes convert to a `string`, and not to a `[]uint8`. Integers do not convert, because the caller
// has to choose their Go type.
impl_from! {
    boolean: bool => Self::Bool(boolean),
    number: f64 => Self::Float(number),
    text: Text => Self::Text(text),
    text: &Text => Self::Text(text.clone()),
    text: &str => Self::Text(text.into()),
    text: String => Self::Text(text.into()),
    text: &[u8] => Self::Text(text.into()),
    text: Vec<u8> => Self::Text(text.into()),
    list: List => Self::List(list),
    items: Vec<Value> => Self::List(List::new(&ANY_LIST, items)),
    map: Map => Self::Map(map),
    map: &Map => Self::Map(map.clone()),
    value: &Value => value.clone(),
}
