//! The heap of a render. Every allocation is counted, whoever makes it, so that the memory limit covers them all.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

/// About what rounding up adds to a block.
const OVERHEAD: isize = 16;

thread_local! {
    // These have no destructors, so the allocator may use them at any point in a thread's life.
    static IN_USE: Cell<isize> = const { Cell::new(0) };
    static CEILING: Cell<isize> = const { Cell::new(isize::MAX) };
    static ALARM: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// If this thread ever asks for more than `bytes` in all, it calls `alarm` and sleeps for good.
pub fn set_ceiling(bytes: usize, alarm: fn()) {
    IN_USE.set(0);
    CEILING.set(bytes as isize);
    ALARM.set(Some(alarm));
}

pub fn count_from_here() {
    IN_USE.set(0);
}

/// Sets up the allocator of a process that renders once and ends. Much of a render's time otherwise goes to the kernel,
/// for growing the heap in small steps and filling it page by page.
pub fn tune_for_one_render() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: these change how memory is obtained and backed, not what it holds.
    unsafe {
        /// Address space, which costs nothing until it is used.
        const RESERVE: usize = 256 << 20;
        /// Small charts stay below this, and would lose by clearing a huge page.
        const SMALL_PAGES: usize = 512 << 10;
        let start = libc::sbrk(0);
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, i32::MAX);
        libc::mallopt(libc::M_TOP_PAD, RESERVE as i32);
        drop(std::hint::black_box(Vec::<u8>::with_capacity(1 << 20)));
        if libc::sbrk(0).addr() >= start.addr() + RESERVE {
            let huge =
                start.map_addr(|address| (address + SMALL_PAGES).next_multiple_of(SMALL_PAGES));
            libc::madvise(huge, RESERVE - 2 * SMALL_PAGES, libc::MADV_HUGEPAGE);
        }
    }
}

#[inline]
pub fn in_use() -> usize {
    IN_USE.get().max(0) as usize
}

#[inline]
fn count(change: isize) {
    let total = IN_USE.get().saturating_add(change);
    IN_USE.set(total);
    if total > CEILING.get() {
        halt();
    }
}

/// An allocator may not unwind, and to refuse would abort the process without a useful word.
#[cold]
fn halt() -> ! {
    CEILING.set(isize::MAX);
    ALARM.get().inspect(|alarm| alarm());
    loop {
        std::thread::sleep(std::time::Duration::from_secs(3600));
    }
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed to the system allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count((layout.size() as isize).saturating_add(OVERHEAD));
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        count((layout.size() as isize).saturating_add(OVERHEAD));
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        count(new_size as isize - layout.size() as isize);
        unsafe { System.realloc(block, layout, new_size) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        count(-(layout.size() as isize) - OVERHEAD);
        unsafe { System.dealloc(block, layout) }
    }
}
