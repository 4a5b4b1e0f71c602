//! The process's global allocator, which counts the bytes that each thread holds. The memory limit
//! of a render reads this count, so it covers what libraries allocate too.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::time::Duration;

/// About how many bytes the system allocator adds to each block, for its header and alignment.
const BLOCK_OVERHEAD: isize = 16;

// These have no destructors, so the allocator may use them at any point in a thread's life.
thread_local! {
    /// The bytes that this thread has allocated, less those that it has freed. It is negative if
    /// the thread has freed blocks that were not counted here.
    static BYTES_IN_USE: Cell<isize> = const { Cell::new(0) };
    static HARD_LIMIT: Cell<isize> = const { Cell::new(isize::MAX) };
    static ON_HARD_LIMIT: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// Starts this thread's count from zero and gives it a limit. If the thread ever asks for more than
/// `bytes` in all, it calls `on_limit` and then sleeps forever.
pub fn set_hard_limit(bytes: usize, on_limit: fn()) {
    reset_count();
    HARD_LIMIT.set(bytes as isize);
    ON_HARD_LIMIT.set(Some(on_limit));
}

/// Stops counting what this thread has allocated so far.
pub fn reset_count() {
    BYTES_IN_USE.set(0);
}

/// Returns the bytes that this thread has allocated and not freed since its count was reset.
#[inline]
pub fn bytes_in_use() -> usize {
    BYTES_IN_USE.get().max(0) as usize
}

/// Tunes glibc's allocator for a process that renders one chart and exits. Much of a render's time
/// otherwise goes to the kernel, which grows and shrinks the heap in small steps.
pub fn tune_for_one_render() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        /// Blocks smaller than this come from the heap, and need no system call of their own.
        const MMAP_THRESHOLD_BYTES: i32 = 4 << 20;
        /// The heap grows by this much address space, which costs nothing until it is used.
        const HEAP_GROWTH_BYTES: i32 = 256 << 20;

        // SAFETY: These calls change how memory is obtained, and not what it holds.
        unsafe {
            libc::mallopt(libc::M_ARENA_MAX, 1);
            libc::mallopt(libc::M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES);
            libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
            libc::mallopt(libc::M_TOP_PAD, HEAP_GROWTH_BYTES);
        }
    }
}

#[inline]
fn add_to_count(bytes: isize) {
    let total = BYTES_IN_USE.get().saturating_add(bytes);
    BYTES_IN_USE.set(total);
    if total > HARD_LIMIT.get() {
        report_and_sleep_forever();
    }
}

/// Stops the current thread. There is no other way out: an allocator may not unwind, and refusing
/// the allocation would abort the process without a useful message.
#[cold]
fn report_and_sleep_forever() -> ! {
    // The callback may allocate.
    HARD_LIMIT.set(isize::MAX);
    if let Some(on_limit) = ON_HARD_LIMIT.get() {
        on_limit();
    }
    loop {
        std::thread::sleep(Duration::from_secs(3600));
    }
}

struct CountingAllocator;

#[global_allocator]
static ALLOCATOR: CountingAllocator = CountingAllocator;

// SAFETY: Every call is passed to the system allocator unchanged.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        add_to_count((layout.size() as isize).saturating_add(BLOCK_OVERHEAD));
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        add_to_count((layout.size() as isize).saturating_add(BLOCK_OVERHEAD));
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        add_to_count(new_size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        add_to_count(-(layout.size() as isize) - BLOCK_OVERHEAD);
        unsafe { System.dealloc(block, layout) }
    }
}
