//! How a function is declared. Its Rust parameters state its Go signature, against which every call is checked.

use super::{Error, List, Map, Result, Text, Value};

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub params: &'static [Param],
    pub call: fn(&[Value]) -> Result<Value>,
}

/// A Go parameter type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Param {
    Any,
    Bool,
    Int,
    Int64,
    /// No function returns one, so only a literal fits.
    Uint32,
    Float,
    Text,
    /// `map[string]interface {}`.
    Map,
    /// Any other type, by the name that `%T` prints.
    Named(&'static str),
    /// A named integer type such as `time.Duration`. A literal fits it too, and arrives as an `int64`.
    NamedInt(&'static str),
    /// `...T`; only the last may be.
    Rest(&'static Param),
}

impl Param {
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Any => "interface {}",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Int64 => "int64",
            Self::Uint32 => "uint32",
            Self::Float => "float64",
            Self::Text => "string",
            Self::Map => super::ANY_MAP.name,
            Self::Named(name) | Self::NamedInt(name) => name,
            Self::Rest(each) => each.type_name(),
        }
    }
}

/// A Rust type that stands for a Go parameter.
pub trait Arg<'a>: Sized {
    const PARAM: Param;

    fn from_value(value: &'a Value) -> Option<Self>;

    fn take(arguments: &mut &'a [Value]) -> Result<Self> {
        let value = arguments.split_off_first().and_then(Self::from_value);
        value.ok_or_else(|| Error::new(format!("expected {}", Self::PARAM.type_name())))
    }
}

/// Go's `int64`. A plain `i64` stands for `int`.
pub struct Int64(pub i64);

macro_rules! arguments {
    ($($type_:ty = $param:ident: $pattern:pat => $result:expr,)*) => {
        $(impl<'a> Arg<'a> for $type_ {
            const PARAM: Param = Param::$param;

            fn from_value(value: &'a Value) -> Option<Self> {
                if let $pattern = value { Some($result) } else { None }
            }
        })*
    };
}

arguments! {
    bool = Bool: Value::Bool(truth) => *truth,
    i64 = Int: Value::Int(number, _) => *number,
    Int64 = Int64: Value::Int(number, _) => Int64(*number),
    u32 = Uint32: Value::Int(number, _) => *number as u32,
    f64 = Float: Value::Float(number) => *number,
    &'a Text = Text: Value::Text(text) => text,
    &'a Map = Map: Value::Map(map) => map,
}

impl<'a> Arg<'a> for &'a Value {
    const PARAM: Param = Param::Any;

    fn from_value(value: &'a Value) -> Option<Self> {
        Some(value)
    }
}

impl<'a> Arg<'a> for &'a List {
    const PARAM: Param = Param::Named("[]interface {}");

    fn from_value(value: &'a Value) -> Option<Self> {
        value.as_list()
    }
}

/// `...interface {}`.
impl<'a> Arg<'a> for &'a [Value] {
    const PARAM: Param = Param::Rest(&Param::Any);

    fn from_value(value: &'a Value) -> Option<Self> {
        Some(std::slice::from_ref(value))
    }

    fn take(arguments: &mut &'a [Value]) -> Result<Self> {
        Ok(std::mem::take(arguments))
    }
}

/// `...T`.
impl<'a, T: Arg<'a>> Arg<'a> for Vec<T> {
    const PARAM: Param = Param::Rest(&T::PARAM);

    fn from_value(value: &'a Value) -> Option<Self> {
        T::from_value(value).map(|only| vec![only])
    }

    fn take(arguments: &mut &'a [Value]) -> Result<Self> {
        (0..arguments.len()).map(|_| T::take(arguments)).collect()
    }
}

/// Declares a [`Function`]: `function!("repeat", |count: i64, text: &Text| repeat(count, text)?)`.
/// The body may use `?`, and gives anything that converts to a [`Value`].
macro_rules! function {
    ($name:literal, || $body:expr) => {
        $crate::template::Function { name: $name, params: &[], call: |_| Ok($crate::template::Value::from($body)) }
    };
    ($name:literal, |$($argument:ident: $type_:ty),+| $body:expr) => {
        $crate::template::Function {
            name: $name,
            params: &[$(<$type_ as $crate::template::Arg>::PARAM),+],
            call: |mut arguments| {
                $(let $argument = <$type_ as $crate::template::Arg>::take(&mut arguments)?;)+
                Ok($crate::template::Value::from($body))
            },
        }
    };
}
pub(crate) use function;
