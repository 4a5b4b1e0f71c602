//! Go's maps with string keys.

use std::cell::{Ref, RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::nested_drop::drop_without_overflow;
use super::{ANY_MAP, CollectionType, ElementType, Text, Value};

/// The content of a map. It is in the byte order of the keys, as `range`, `%v` and JSON need it.
pub type Entries = BTreeMap<Text, Value>;

/// A Go map. As in Go it is a reference, so a change through one clone shows in all the others.
#[derive(Clone)]
pub struct Map {
    /// The type is not shared, because Go can see one map as two types.
    type_: &'static CollectionType,
    shared: Rc<SharedMap>,
}

struct SharedMap {
    is_nil: bool,
    entries: RefCell<Entries>,
}

impl Map {
    /// Makes a map that is not nil, even if it has no entries.
    pub fn new(type_: &'static CollectionType, entries: Entries) -> Self {
        let shared = Rc::new(SharedMap {
            is_nil: false,
            entries: RefCell::new(entries),
        });
        Self { type_, shared }
    }

    /// Makes a nil map. It is empty, but JSON and YAML write it as `null`.
    pub fn nil(type_: &'static CollectionType) -> Self {
        let shared = Rc::new(SharedMap {
            is_nil: true,
            entries: RefCell::default(),
        });
        Self { type_, shared }
    }

    /// Returns a reference to the same entries that has another Go type.
    pub fn viewed_as(&self, type_: &'static CollectionType) -> Self {
        Self {
            type_,
            shared: self.shared.clone(),
        }
    }

    /// Returns the Go type of this reference to the map.
    pub fn type_(&self) -> &'static CollectionType {
        self.type_
    }

    /// Returns whether [`Map::nil`] made this map.
    pub fn is_nil(&self) -> bool {
        self.shared.is_nil
    }

    /// Returns a number that is the same for two maps only if they share their entries.
    pub fn address(&self) -> usize {
        Rc::as_ptr(&self.shared).addr()
    }

    /// Borrows the entries. Do not change any map while you hold them: any map may be this one, and
    /// the change would then panic. Use [`Map::snapshot`] in that case.
    pub fn entries(&self) -> Ref<'_, Entries> {
        self.shared.entries.borrow()
    }

    fn entries_mut(&self) -> RefMut<'_, Entries> {
        self.shared.entries.borrow_mut()
    }

    /// Returns a shallow copy of the entries, which is safe to hold while maps change.
    pub fn snapshot(&self) -> Vec<(Text, Value)> {
        self.entries()
            .iter()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    /// Returns the number of entries.
    pub fn len(&self) -> usize {
        self.entries().len()
    }

    /// Returns whether the map has no entries.
    pub fn is_empty(&self) -> bool {
        self.entries().is_empty()
    }

    /// Returns the value of `key`, or `None` if the key is missing.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.entries().get(key.as_ref()).cloned()
    }

    /// Returns the value of `key`. As in Go, a missing key gives the element type's zero value.
    pub fn get_or_zero(&self, key: &[u8]) -> Value {
        self.get(key).unwrap_or_else(|| match self.type_.element {
            ElementType::Text => Value::Text(Text::default()),
            ElementType::Bytes => Value::Bytes(Text::default()),
            ElementType::Any | ElementType::Other => Value::Nil,
        })
    }

    /// Returns whether the map has `key`, even with a nil value.
    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        self.entries().contains_key(key.as_ref())
    }

    /// Sets the value of `key`. It does not check the value's type, or whether the map is nil.
    pub fn insert(&self, key: impl Into<Text>, value: impl Into<Value>) {
        self.entries_mut().insert(key.into(), value.into());
    }

    /// Removes the entries whose value `keep` rejects. `keep` must not look inside any map, since
    /// this one is borrowed while it runs.
    pub fn retain(&self, keep: impl Fn(&Value) -> bool) {
        self.entries_mut().retain(|_, value| keep(value));
    }

    /// Removes `key`, and returns the value that it had.
    pub fn remove(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.entries_mut().remove(key.as_ref())
    }
}

/// The default is an empty `map[string]interface {}`.
impl Default for Map {
    fn default() -> Self {
        Self::new(&ANY_MAP, Entries::new())
    }
}

/// Pairs collect to a `map[string]interface {}`.
impl<K: Into<Text>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let entries = pairs
            .into_iter()
            .map(|(key, value)| (key.into(), value.into()));
        Self::new(&ANY_MAP, entries.collect())
    }
}

impl Drop for SharedMap {
    fn drop(&mut self) {
        drop_without_overflow(self.entries.take());
    }
}
