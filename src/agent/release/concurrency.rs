//! Helpers for sharing the agent's runtime among many releases.

use std::sync::{Mutex, MutexGuard, PoisonError};

use futures::{StreamExt, TryStreamExt};

use super::error::Result;

/// How many calls to the API server one operation has in flight.
const PARALLEL_CALLS: usize = 8;
/// Work on less input than this is too short to hold up other tasks.
const MIN_BLOCKING_BYTES: usize = 64 << 10;
/// Roughly how many times larger a chart or a Helm record is after decompression.
const COMPRESSION_RATIO: usize = 8;

/// Locks `mutex` even if it is poisoned. Nothing that these locks guard can be left half changed.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs the futures a few at a time, and returns their results in order, or the first error.
pub async fn in_parallel<T, F: Future<Output = Result<T>>>(futures: Vec<F>) -> Result<Vec<T>> {
    futures::stream::iter(futures)
        .buffered(PARALLEL_CALLS)
        .try_collect()
        .await
}

/// Runs CPU-bound `work` without holding up other tasks, unless its input is too small to matter.
pub fn run_blocking<T>(input_bytes: usize, work: impl FnOnce() -> T) -> T {
    if input_bytes < MIN_BLOCKING_BYTES {
        work()
    } else {
        tokio::task::block_in_place(work)
    }
}

/// Like [`run_blocking`], for input of which only the compressed size is known.
pub fn run_blocking_on_compressed<T>(compressed_bytes: usize, work: impl FnOnce() -> T) -> T {
    run_blocking(COMPRESSION_RATIO * compressed_bytes, work)
}
