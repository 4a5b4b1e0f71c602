//! Go's slices and maps. Both are shared by reference, and a map can be changed through any of them.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::collections::BTreeMap;
use std::ops::Deref;
use std::rc::Rc;

use super::{Text, Value};
use crate::template::Function;

/// The Go type of a list or map. Templates can see it, through `typeOf`, equality and what a missing key gives.
#[derive(Debug)]
pub struct Type {
    pub name: &'static str,
    pub element: Element,
    /// Each takes the receiver as its first argument.
    pub methods: &'static [Function],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Element {
    Any,
    Text,
    Bytes,
    Other,
}

impl Type {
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

pub static ANY_LIST: Type = Type::new("[]interface {}", Element::Any);
pub static TEXT_LIST: Type = Type::new("[]string", Element::Text);
pub static INT_LIST: Type = Type::new("[]int", Element::Other);
pub static ANY_MAP: Type = Type::new("map[string]interface {}", Element::Any);
pub static TEXT_MAP: Type = Type::new("map[string]string", Element::Text);

struct Items(Vec<Value>);

#[derive(Clone)]
pub struct List(Rc<(Header, Items)>);

#[derive(Clone, Copy)]
struct Header {
    type_: &'static Type,
    /// Go's nil slice or map: empty, but written as `null`.
    is_nil: bool,
}

impl List {
    pub fn new(type_: &'static Type, items: Vec<Value>) -> Self {
        Self(Rc::new((
            Header {
                type_,
                is_nil: false,
            },
            Items(items),
        )))
    }

    pub fn nil(type_: &'static Type) -> Self {
        Self(Rc::new((
            Header {
                type_,
                is_nil: true,
            },
            Items(Vec::new()),
        )))
    }

    /// A `[]string`.
    pub fn of_texts<T: Into<Text>>(texts: impl IntoIterator<Item = T>) -> Self {
        Self::new(
            &TEXT_LIST,
            texts
                .into_iter()
                .map(|text| Value::Text(text.into()))
                .collect(),
        )
    }

    pub fn type_(&self) -> &'static Type {
        self.0.0.type_
    }

    pub fn is_nil(&self) -> bool {
        self.0.0.is_nil
    }

    pub fn address(&self) -> usize {
        Rc::as_ptr(&self.0).addr()
    }
}

impl Deref for List {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        &self.0.1.0
    }
}

/// In byte order of the keys, which is the order of `range`, `%v` and JSON.
pub type Entries = BTreeMap<Text, Value>;

struct SharedEntries(RefCell<Entries>);

#[derive(Clone)]
pub struct Map {
    /// Apart from the entries, because Go can see one map as two types.
    type_: &'static Type,
    shared: Rc<(bool, SharedEntries)>,
}

impl Map {
    pub fn new(type_: &'static Type, entries: Entries) -> Self {
        Self {
            type_,
            shared: Rc::new((false, SharedEntries(entries.into()))),
        }
    }

    pub fn nil(type_: &'static Type) -> Self {
        Self {
            type_,
            shared: Rc::new((true, SharedEntries(RefCell::default()))),
        }
    }

    /// The same map, under another type.
    pub fn viewed_as(&self, type_: &'static Type) -> Self {
        Self {
            type_,
            shared: self.shared.clone(),
        }
    }

    pub fn type_(&self) -> &'static Type {
        self.type_
    }

    pub fn is_nil(&self) -> bool {
        self.shared.0
    }

    pub fn address(&self) -> usize {
        Rc::as_ptr(&self.shared).addr()
    }

    /// Hold this across no change to any map, since any map may be this one. [`Map::snapshot`] has no such rule.
    pub fn entries(&self) -> Ref<'_, Entries> {
        self.shared.1.0.borrow()
    }

    fn entries_mut(&self) -> RefMut<'_, Entries> {
        self.shared.1.0.borrow_mut()
    }

    pub fn snapshot(&self) -> Vec<(Text, Value)> {
        self.entries()
            .iter()
            .map(|(key, value)| (key.clone(), value.clone()))
            .collect()
    }

    pub fn len(&self) -> usize {
        self.entries().len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries().is_empty()
    }

    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.entries().get(key.as_ref()).cloned()
    }

    /// A missing key gives the zero value of the element type.
    pub fn get_or_zero(&self, key: &[u8]) -> Value {
        self.get(key).unwrap_or_else(|| match self.type_.element {
            Element::Text => Value::Text(Text::default()),
            Element::Bytes => Value::Bytes(Text::default()),
            Element::Any | Element::Other => Value::Nil,
        })
    }

    pub fn contains(&self, key: impl AsRef<[u8]>) -> bool {
        self.entries().contains_key(key.as_ref())
    }

    pub fn insert(&self, key: impl Into<Text>, value: impl Into<Value>) {
        self.entries_mut().insert(key.into(), value.into());
    }

    /// `stays` must not look at any map.
    pub fn retain(&self, stays: impl Fn(&Value) -> bool) {
        self.entries_mut().retain(|_, value| stays(value));
    }

    pub fn remove(&self, key: impl AsRef<[u8]>) -> Option<Value> {
        self.entries_mut().remove(key.as_ref())
    }
}

impl Default for Map {
    fn default() -> Self {
        Self::new(&ANY_MAP, Entries::new())
    }
}

/// Collects a `map[string]interface {}`.
impl<K: Into<Text>, V: Into<Value>> FromIterator<(K, V)> for Map {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self::new(
            &ANY_MAP,
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
        )
    }
}

impl Drop for Items {
    fn drop(&mut self) {
        drop_without_overflow(std::mem::take(&mut self.0));
    }
}

impl Drop for SharedEntries {
    fn drop(&mut self) {
        drop_without_overflow(self.0.take());
    }
}

/// A loop can nest a value a million deep, and to drop that by recursion would overflow the stack.
fn drop_without_overflow<T: 'static>(contents: T) {
    const MAX_DEPTH: usize = 64;
    thread_local! {
        static DEPTH: Cell<usize> = const { Cell::new(0) };
        static PUT_OFF: RefCell<Vec<Box<dyn std::any::Any>>> = const { RefCell::new(Vec::new()) };
    }
    let depth = DEPTH.get();
    if depth >= MAX_DEPTH {
        _ = PUT_OFF.try_with(|put_off| put_off.borrow_mut().push(Box::new(contents)));
        return;
    }
    DEPTH.set(depth + 1);
    drop(contents);
    if depth == 0 {
        while let Ok(Some(contents)) = PUT_OFF.try_with(|put_off| put_off.borrow_mut().pop()) {
            drop(contents);
        }
    }
    DEPTH.set(depth);
}
