//! Go's slices.

use std::ops::Deref;
use std::rc::Rc;

use super::nested_drop::drop_without_overflow;
use super::{CollectionType, TEXT_LIST, Text, Value};

/// A Go slice. It cannot be changed, and its clones share its items.
#[derive(Clone)]
pub struct List(Rc<SharedList>);

struct SharedList {
    type_: &'static CollectionType,
    is_nil: bool,
    items: Vec<Value>,
}

impl List {
    /// Makes a list that is not nil, even if it has no items.
    pub fn new(type_: &'static CollectionType, items: Vec<Value>) -> Self {
        Self(Rc::new(SharedList {
            type_,
            is_nil: false,
            items,
        }))
    }

    /// Makes a nil slice. It is empty, but JSON and YAML write it as `null`.
    pub fn nil(type_: &'static CollectionType) -> Self {
        Self(Rc::new(SharedList {
            type_,
            is_nil: true,
            items: Vec::new(),
        }))
    }

    /// Makes a `[]string`.
    pub fn of_texts<T: Into<Text>>(texts: impl IntoIterator<Item = T>) -> Self {
        let items = texts.into_iter().map(|text| Value::Text(text.into()));
        Self::new(&TEXT_LIST, items.collect())
    }

    /// Returns the list's Go type.
    pub fn type_(&self) -> &'static CollectionType {
        self.0.type_
    }

    /// Returns whether [`List::nil`] made this list.
    pub fn is_nil(&self) -> bool {
        self.0.is_nil
    }

    /// Returns a number that is the same for two lists only if one is a clone of the other.
    pub fn address(&self) -> usize {
        Rc::as_ptr(&self.0).addr()
    }
}

impl Deref for List {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0.items
    }
}

impl Drop for SharedList {
    fn drop(&mut self) {
        drop_without_overflow(std::mem::take(&mut self.items));
    }
}
