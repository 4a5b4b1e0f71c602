//! An `LD_PRELOAD` library that gives one process a wrong wall clock. The variable
//! `CLOCK_SHIFT_SECONDS` says how far ahead the clock is, or how far behind if it is negative.

use std::sync::LazyLock;

static SHIFT_SECONDS: LazyLock<libc::time_t> = LazyLock::new(|| {
    std::env::var("CLOCK_SHIFT_SECONDS")
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
});

/// Replaces libc's function of the same name. Monotonic clocks are left as they are.
///
/// # Safety
/// `time` must point to a writable `timespec`, as for libc's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    // SAFETY: The caller's pointer goes to the kernel, and this code writes through it only after
    // the kernel has done so.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time) as libc::c_int;
        if result == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += *SHIFT_SECONDS;
        }
        result
    }
}
