//! Makes glibc's allocator give free memory back to the system.
//!
//! The agent and the hub work in rare bursts, and should not keep the memory of a burst afterwards.
//! With any other C library these functions do nothing.

use std::time::Duration;

/// Sets the allocator up so that freed memory can be returned. Call it once, at start-up.
///
/// By default glibc gives each thread a heap of its own. It also raises the size above which a
/// block is mapped by itself whenever such a block is freed, and then keeps large blocks in those
/// heaps. This turns both off.
pub fn configure_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these settings change how memory is obtained, and not what it holds.
    unsafe {
        const MMAP_THRESHOLD_BYTES: libc::c_int = 128 << 10;
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
    }
}

/// Returns the heap's free memory to the system.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: the call touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Calls [`trim`] after a delay, by which time tasks that were just aborted have freed their
/// memory. It needs a Tokio runtime.
pub fn trim_soon() {
    const DELAY: Duration = Duration::from_secs(2);
    tokio::spawn(async {
        tokio::time::sleep(DELAY).await;
        trim();
    });
}
