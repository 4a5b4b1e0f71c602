//! Drops deeply nested lists and maps. A loop in a template can nest a value a million levels deep,
//! and dropping that by plain recursion would overflow the stack.

use std::any::Any;
use std::cell::{Cell, RefCell};

/// The number of levels that are dropped by recursion.
const MAX_RECURSION: usize = 64;

thread_local! {
    /// How many calls of [`drop_without_overflow`] are under way.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// The contents that were too deep to drop when they were reached.
    static DEFERRED: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
}

/// Drops the contents of a list or map. If the recursion is already deep, it leaves them for the
/// outermost call to drop.
pub fn drop_without_overflow<T: 'static>(contents: T) {
    let depth = DEPTH.get();
    if depth >= MAX_RECURSION {
        // `try_with` fails only while the thread is ending, and then drops the contents at once.
        _ = DEFERRED.try_with(|deferred| deferred.borrow_mut().push(Box::new(contents)));
        return;
    }

    DEPTH.set(depth + 1);
    drop(contents);
    if depth == 0 {
        while let Ok(Some(contents)) = DEFERRED.try_with(|deferred| deferred.borrow_mut().pop()) {
            drop(contents);
        }
    }
    DEPTH.set(depth);
}
