//! How to declare a function that templates can call.
//!
//! A declaration is a row in a [`functions!`] table. The Rust types of its parameters state its Go
//! signature, and the interpreter checks every call against that signature, as Go does.
//!
//! | Rust | Go |
//! | --- | --- |
//! | `&Value` | `interface {}` |
//! | `&Text` | `string` |
//! | `bool`, `i64`, `u32`, `f64` | `bool`, `int`, `uint32`, `float64` |
//! | `&List` | `[]interface {}` |
//! | `&Map` | `map[string]interface {}` |
//! | `&[Value]` | `...interface {}` |
//! | `Vec<T>` | `...T` |
//!
//! To add a type, implement [`Arg`] for it.

use super::{ANY_MAP, Error, List, Map, Result, Text, Value};

/// A function or method that templates can call.
#[derive(Debug)]
pub struct Function {
    /// The name by which a template calls it.
    pub name: &'static str,
    /// Its Go signature. The first parameter of a method is the receiver.
    pub params: &'static [Param],
    /// Runs the function on arguments that have been checked against `params`.
    pub call: fn(&[Value]) -> Result<Value>,
}

/// A function that the engine's caller supplies, such as `lookup`. It may capture state, which a
/// [`Function`] cannot.
pub struct ExtraFunction {
    /// The name by which a template calls it.
    pub name: &'static str,
    /// Its Go signature.
    pub params: &'static [Param],
    /// Runs the function on arguments that have been checked against `params`.
    pub call: Box<ExtraCall>,
}

type ExtraCall = dyn Fn(&[Value]) -> Result<Value>;

/// The Go type of a parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Param {
    /// `interface {}`, which accepts every value.
    Any,
    Bool,
    Int,
    Int64,
    /// No function returns a `uint32`, so only a literal fits this parameter.
    Uint32,
    /// `float64`.
    Float,
    /// `string`.
    Text,
    /// `map[string]interface {}`.
    Map,
    /// Any other type, by the name that `%T` prints.
    Named(&'static str),
    /// A named integer type such as `time.Duration`. A literal fits it too, and reaches the
    /// function as an `int64`.
    NamedInt(&'static str),
    /// `...T`, which takes all the remaining arguments. It must be the last parameter.
    Variadic(&'static Param),
}

impl Param {
    /// Returns the type's name as Go prints it. For `...T`, that is the name of `T`.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Any => "interface {}",
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Int64 => "int64",
            Self::Uint32 => "uint32",
            Self::Float => "float64",
            Self::Text => "string",
            Self::Map => ANY_MAP.name,
            Self::Named(name) | Self::NamedInt(name) => name,
            Self::Variadic(element) => element.type_name(),
        }
    }
}

/// A Rust type that stands for a Go parameter type.
pub trait Arg<'a>: Sized {
    /// The Go type.
    const PARAM: Param;

    /// Converts an argument, or returns `None` if it has another type.
    fn from_value(value: &'a Value) -> Option<Self>;

    /// Removes this parameter's arguments from the front of `arguments`, and converts them.
    fn take(arguments: &mut &'a [Value]) -> Result<Self> {
        let converted = arguments.split_off_first().and_then(Self::from_value);
        converted.ok_or_else(|| Error::new(format!("expected {}", Self::PARAM.type_name())))
    }
}

/// Implements [`Arg`] for types that each match one variant of [`Value`].
macro_rules! impl_arg {
    ($($rust_type:ty as $param:expr; $pattern:pat => $converted:expr,)*) => {
        $(impl<'a> Arg<'a> for $rust_type {
            const PARAM: Param = $param;

            fn from_value(value: &'a Value) -> Option<Self> {
                match value {
                    $pattern => Some($converted),
                    _ => None,
                }
            }
        })*
    };
}

impl_arg! {
    bool as Param::Bool; Value::Bool(boolean) => *boolean,
    i64 as Param::Int; Value::Int(number, _) => *number,
    u32 as Param::Uint32; Value::Int(number, _) => *number as u32,
    f64 as Param::Float; Value::Float(number) => *number,
    &'a Text as Param::Text; Value::Text(text) => text,
    &'a List as Param::Named("[]interface {}"); Value::List(list) => list,
    &'a Map as Param::Map; Value::Map(map) => map,
}

impl<'a> Arg<'a> for &'a Value {
    const PARAM: Param = Param::Any;

    fn from_value(value: &'a Value) -> Option<Self> {
        Some(value)
    }
}

impl<'a> Arg<'a> for &'a [Value] {
    const PARAM: Param = Param::Variadic(&Param::Any);

    fn from_value(value: &'a Value) -> Option<Self> {
        Some(std::slice::from_ref(value))
    }

    fn take(arguments: &mut &'a [Value]) -> Result<Self> {
        Ok(std::mem::take(arguments))
    }
}

impl<'a, T: Arg<'a>> Arg<'a> for Vec<T> {
    const PARAM: Param = Param::Variadic(&T::PARAM);

    fn from_value(value: &'a Value) -> Option<Self> {
        T::from_value(value).map(|only| vec![only])
    }

    fn take(arguments: &mut &'a [Value]) -> Result<Self> {
        (0..arguments.len()).map(|_| T::take(arguments)).collect()
    }
}

/// Declares a table of [`Function`]s, one in each row:
///
/// ```text
/// static FUNCTIONS: &[Function] = functions! {
///     "repeat"(count: i64, text: &Text) => repeat(count, text)?,
/// };
/// ```
///
/// The expression after the arrow may use `?`, and gives anything that converts to a [`Value`].
macro_rules! functions {
    ($($name:literal($($argument:ident: $rust_type:ty),* $(,)?) => $body:expr,)*) => {
        &[$($crate::template::function!($name, |$($argument: $rust_type),*| $body)),*]
    };
}
pub(crate) use functions;

/// Declares one [`Function`], as a row of [`functions!`] does:
/// `function!("repeat", |count: i64, text: &Text| repeat(count, text)?)`.
macro_rules! function {
    ($name:literal, |$($argument:ident: $rust_type:ty),*| $body:expr) => {
        $crate::template::Function {
            name: $name,
            params: &[$(<$rust_type as $crate::template::Arg>::PARAM),*],
            // The name starts with an underscore because a function may have no parameters.
            call: |mut _arguments| {
                $(let $argument = <$rust_type as $crate::template::Arg>::take(&mut _arguments)?;)*
                Ok($crate::template::Value::from($body))
            },
        }
    };
}
pub(crate) use function;
