//! A map of values that are shared while anyone holds them.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use crate::release::concurrency::lock;

/// Holds its values weakly, so a value is dropped with its last user, which ends its watch.
pub struct WeakRegistry<K, T>(Mutex<HashMap<K, Weak<T>>>);

impl<K, T> Default for WeakRegistry<K, T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, T> WeakRegistry<K, T> {
    /// Returns the value for `key`, if anyone holds it.
    pub fn get(&self, key: &K) -> Option<Arc<T>> {
        lock(&self.0).get(key).and_then(Weak::upgrade)
    }

    /// Returns the value for `key`, and creates it if nobody holds it.
    pub fn get_or_create(&self, key: K, create: impl FnOnce() -> T) -> Arc<T> {
        let mut values = lock(&self.0);
        if let Some(value) = values.get(&key).and_then(Weak::upgrade) {
            return value;
        }
        values.retain(|_, value| value.strong_count() > 0);
        let value = Arc::new(create());
        values.insert(key, Arc::downgrade(&value));
        value
    }

    /// Calls `visit` with each value that someone holds. The registry is locked meanwhile.
    pub fn for_each(&self, mut visit: impl FnMut(&K, &T)) {
        for (key, value) in lock(&self.0).iter() {
            if let Some(value) = value.upgrade() {
                visit(key, &value);
            }
        }
    }
}
