//! The Go types of lists and maps.

use crate::template::Function;

/// The Go type of a list or map. A template can see it through `typeOf`, through equality, and
/// through what a missing key gives.
#[derive(Debug)]
pub struct Type {
    /// The name that `%T` prints. Two types are equal if their names are.
    pub name: &'static str,
    pub element: Element,
    /// Each method takes the list or map as its first argument.
    pub methods: &'static [Function],
}

/// The Go type of a list's items or a map's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    /// `interface {}`.
    Any,
    /// `string`.
    Text,
    /// `[]uint8`.
    Bytes,
    /// Any other type. The engine does not need to know which.
    Other,
}

impl Type {
    /// Makes a type that has no methods.
    pub const fn new(name: &'static str, element: Element) -> Self {
        Self {
            name,
            element,
            methods: &[],
        }
    }
}

impl PartialEq for Type {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// The type of the lists in a chart's values, and of what `list` returns.
pub static ANY_LIST: Type = Type::new("[]interface {}", Element::Any);
/// The type that functions such as `splitList` and `keys` return.
pub static TEXT_LIST: Type = Type::new("[]string", Element::Text);
/// The type that `until` and `untilStep` return.
pub static INT_LIST: Type = Type::new("[]int", Element::Other);
/// The type of the maps in a chart's values, and of what `dict` returns.
pub static ANY_MAP: Type = Type::new("map[string]interface {}", Element::Any);
/// The type of a chart's annotations, and of what `split` returns.
pub static TEXT_MAP: Type = Type::new("map[string]string", Element::Text);
