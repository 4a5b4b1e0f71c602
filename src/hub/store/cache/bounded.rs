//! A map that forgets its oldest entries to stay within a size.

use std::collections::{HashMap, VecDeque};
use std::hash::Hash;

pub(super) struct BoundedMap<K, V> {
    max_bytes: usize,
    entries: HashMap<K, V>,
    /// The key and size of each entry, oldest first.
    queue: VecDeque<(K, usize)>,
    bytes: usize,
}

impl<K: Copy + Eq + Hash, V: Clone> BoundedMap<K, V> {
    pub fn new(max_bytes: usize) -> Self {
        Self {
            max_bytes,
            entries: HashMap::new(),
            queue: VecDeque::new(),
            bytes: 0,
        }
    }

    pub fn get(&self, key: &K) -> Option<V> {
        self.entries.get(key).cloned()
    }

    /// Adds an entry of about `bytes`. The newest entry stays, however large it is.
    pub fn insert(&mut self, key: K, value: V, bytes: usize) {
        if self.entries.insert(key, value).is_none() {
            self.queue.push_back((key, bytes));
            self.bytes += bytes;
        }
        while self.bytes > self.max_bytes
            && self.queue.len() > 1
            && let Some((oldest, bytes)) = self.queue.pop_front()
        {
            self.entries.remove(&oldest);
            self.bytes -= bytes;
        }
    }

    /// Forgets everything, and frees its memory.
    pub fn clear(&mut self) {
        *self = Self::new(self.max_bytes);
    }
}
