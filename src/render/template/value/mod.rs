//! The data that templates work on. It keeps Go's types, because charts can tell them apart.

mod collections;
mod deep;
mod object;
mod text;

use std::any::Any;
use std::rc::Rc;

pub use collections::{
    ANY_LIST, ANY_MAP, Element, Entries, INT_LIST, List, Map, TEXT_LIST, TEXT_MAP, Type,
};
pub use object::{Field, Object, Struct};
pub use text::Text;

/// Cheap to clone: texts, lists and maps are shared.
#[derive(Clone, Default)]
pub enum Value {
    #[default]
    Nil,
    Bool(bool),
    /// A `uint64` keeps its bits here; [`Value::integer`] reads any of them.
    Int(i64, IntType),
    Float(f64),
    /// Only a literal such as `1+2i` makes one.
    Complex(f64, f64),
    Text(Text),
    /// `[]uint8`.
    Bytes(Text),
    List(List),
    Map(Map),
    Object(Rc<dyn Object>),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum IntType {
    Int,
    Int64,
    Uint8,
    Uint64,
}

impl IntType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Int => "int",
            Self::Int64 => "int64",
            Self::Uint8 => "uint8",
            Self::Uint64 => "uint64",
        }
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::Int | Self::Int64)
    }
}

impl Value {
    pub fn int(number: i64) -> Self {
        Self::Int(number, IntType::Int)
    }

    pub fn int64(number: i64) -> Self {
        Self::Int(number, IntType::Int64)
    }

    pub fn uint64(number: u64) -> Self {
        Self::Int(number as i64, IntType::Uint64)
    }

    pub fn byte(byte: u8) -> Self {
        Self::Int(byte.into(), IntType::Uint8)
    }

    pub fn object(object: impl Object) -> Self {
        Self::Object(Rc::new(object))
    }

    pub fn is_nil(&self) -> bool {
        matches!(self, Self::Nil)
    }

    /// Nil, or a nil list or map.
    pub fn is_null(&self) -> bool {
        match self {
            Self::List(list) => list.is_nil(),
            Self::Map(map) => map.is_nil(),
            _ => self.is_nil(),
        }
    }

    pub fn methods(&self) -> &'static [super::Function] {
        match self {
            Self::List(list) => list.type_().methods,
            Self::Map(map) => map.type_().methods,
            Self::Object(object) => object.methods(),
            _ => &[],
        }
    }

    /// The number, for every type whose kind is an integer.
    pub fn integer(&self) -> Option<i128> {
        match self {
            Self::Int(bits, IntType::Uint64) => Some((*bits as u64).into()),
            Self::Int(number, _) => Some((*number).into()),
            Self::Object(object) => object.underlying()?.integer(),
            _ => None,
        }
    }

    pub fn as_text(&self) -> Option<&Text> {
        if let Self::Text(text) = self {
            Some(text)
        } else {
            None
        }
    }

    pub fn as_list(&self) -> Option<&List> {
        if let Self::List(list) = self {
            Some(list)
        } else {
            None
        }
    }

    pub fn as_map(&self) -> Option<&Map> {
        if let Self::Map(map) = self {
            Some(map)
        } else {
            None
        }
    }

    pub fn as_object<T: Object>(&self) -> Option<&T> {
        let Self::Object(object) = self else {
            return None;
        };
        (&**object as &dyn Any).downcast_ref()
    }

    /// As `%T` prints it.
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

    /// The name of its `reflect.Kind`.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Nil => "invalid",
            Self::Bool(_) => "bool",
            Self::Int(_, type_) => type_.name(),
            Self::Float(_) => "float64",
            Self::Complex(..) => "complex128",
            Self::Text(_) => "string",
            Self::Bytes(_) | Self::List(_) => "slice",
            Self::Map(_) => "map",
            Self::Object(object) if object.type_name().starts_with('*') => "ptr",
            Self::Object(object) => object.underlying().map_or("struct", |number| number.kind()),
        }
    }

    /// What `if` makes of it.
    pub fn is_true(&self) -> bool {
        match self {
            Self::Nil => false,
            Self::Bool(truth) => *truth,
            Self::Int(number, _) => *number != 0,
            Self::Float(number) => *number != 0.0,
            Self::Complex(real, imaginary) => *real != 0.0 || *imaginary != 0.0,
            Self::Text(bytes) | Self::Bytes(bytes) => !bytes.is_empty(),
            Self::List(list) => !list.is_empty(),
            Self::Map(map) => !map.is_empty(),
            Self::Object(object) => object.underlying().is_none_or(|number| number.is_true()),
        }
    }
}

macro_rules! conversions {
    ($($source:ty => $convert:expr,)*) => {
        $(impl From<$source> for Value {
            fn from(source: $source) -> Self {
                $convert(source)
            }
        })*
    };
}

conversions! {
    bool => Self::Bool,
    f64 => Self::Float,
    Text => Self::Text,
    &Text => |text: &Text| Self::Text(text.clone()),
    &str => |text: &str| Self::Text(text.into()),
    String => |text: String| Self::Text(text.into()),
    &[u8] => |text: &[u8]| Self::Text(text.into()),
    Vec<u8> => |text: Vec<u8>| Self::Text(text.into()),
    List => Self::List,
    Vec<Value> => |items| Self::List(List::new(&ANY_LIST, items)),
    Map => Self::Map,
    &Map => |map: &Map| Self::Map(map.clone()),
    &Value => Value::clone,
}
