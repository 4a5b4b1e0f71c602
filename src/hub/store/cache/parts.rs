//! Keeps the parts that were made or read last, since sites ask for them just after a change. Parts
//! are found by their content, so none can be out of date.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bytes::Bytes;
use towline_plan::incremental::PartId;

use super::bounded::BoundedMap;

const MAX_BYTES: usize = 48 << 20;
/// About what an entry takes besides its part.
const ENTRY_BYTES: usize = 128;

/// The packed parts in memory, which all transactions share.
pub struct PartCache {
    state: Mutex<State>,
    /// Readers take turns, and each reads for those behind it too. A whole fleet that asks at once
    /// thus takes few queries, and only one connection.
    pub(in crate::store) turn_to_read: tokio::sync::Mutex<()>,
}

struct State {
    parts: BoundedMap<PartId, Bytes>,
    /// What the readers that wait for their turn want, oldest first.
    wanted: VecDeque<PartId>,
}

impl Default for PartCache {
    fn default() -> Self {
        let state = State {
            parts: BoundedMap::new(MAX_BYTES),
            wanted: VecDeque::new(),
        };
        Self {
            state: Mutex::new(state),
            turn_to_read: tokio::sync::Mutex::default(),
        }
    }
}

impl PartCache {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn get(&self, id: PartId) -> Option<Bytes> {
        self.lock().parts.get(&id)
    }

    pub fn insert(&self, id: PartId, packed: Bytes) {
        let bytes = packed.len() + ENTRY_BYTES;
        self.lock().parts.insert(id, packed, bytes);
    }

    pub fn clear(&self) {
        self.lock().parts.clear();
    }

    /// Lets an earlier reader fetch these parts along with its own.
    pub fn want(&self, ids: impl Iterator<Item = PartId>) {
        self.lock().wanted.extend(ids);
    }

    /// Returns wanted parts that are not in memory, until they have `max_bytes` unpacked.
    pub fn take_wanted(&self, max_bytes: usize) -> Vec<PartId> {
        let mut state = self.lock();
        let mut taken = Vec::new();
        let mut bytes = 0;
        while bytes < max_bytes
            && let Some(id) = state.wanted.pop_front()
        {
            if state.parts.get(&id).is_none() {
                bytes += id.size() + ENTRY_BYTES;
                taken.push(id);
            }
        }
        taken
    }
}
