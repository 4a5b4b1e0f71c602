//! The Go types of lists and maps.

use crate::template::Function;

/// The Go type of a list or map. A template can see it through `typeOf`, through equality, and
/// through what a missing key gives.
#[derive(Debug)]
pub struct CollectionType {
    /// The name that `%T` prints. Two types are equal if their names are.
    pub name: &'static str,
    pub element: ElementType,
    /// Each method takes the list or map as its first argument.
    pub methods: &'static [Function],
}

/// The Go type of a list's items or a map's values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ElementType {
    /// `interface {}`.
    Any,
    /// `string`.
    Text,
    /// `[]uint8`.
    Bytes,
    /// Any other type. The engine does not need to know which.
    Other,
}

impl CollectionType {
    /// Makes a type that has no methods.
    pub const fn new(name: &'static str, element: ElementType) -> Self {
        Self {
            name,
            element,
            methods: &[],
        }
    }
}

impl PartialEq for CollectionType {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

/// The type of the lists in a chart's values, and of what `list` returns.
pub static ANY_LIST: CollectionType = CollectionType::new("[]interface {}", ElementType::Any);
/// The type that functions such as `splitList` and `keys` return.
pub static TEXT_LIST: CollectionType = CollectionType::new("[]string", ElementType::Text);
/// The type that `until` and `untilStep` return.
pub static INT_LIST: CollectionType = CollectionType::new("[]int", ElementType::Other);
/// The type of the maps in a chart's values, and of what `dict` returns.
pub static ANY_MAP: CollectionType =
    CollectionType::new("map[string]interface {}", ElementType::Any);
/// The type of a chart's annotations, and of what `split` returns.
pub static TEXT_MAP: CollectionType = CollectionType::new("map[string]string", ElementType::Text);
