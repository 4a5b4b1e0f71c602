//! The work of the agent and of the hub comes in rare bursts, and they should not keep their memory.

/// By default glibc gives each thread a heap of its own, and after one large block is freed, keeps such blocks in them.
pub fn keep_small() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these change how memory is obtained, not what it holds.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 << 10);
    }
}

/// Returns what is free to the system.
pub fn trim() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it touches no memory that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The same, once the tasks that were just aborted have gone.
pub fn trim_soon() {
    tokio::spawn(async {
        tokio::time::sleep(std::time::Duration::from_secs(2)).await;
        trim();
    });
}
