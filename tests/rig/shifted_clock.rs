//! An `LD_PRELOAD` library that gives one process a wrong wall clock, by `CLOCK_SHIFT_SECONDS`.

use std::sync::LazyLock;

static SHIFT: LazyLock<libc::time_t> = LazyLock::new(|| {
    std::env::var("CLOCK_SHIFT_SECONDS")
        .ok()
        .and_then(|text| text.parse().ok())
        .unwrap_or(0)
});

/// # Safety
/// `time` must point to a writable `timespec`, as for libc's own.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    // SAFETY: the caller's pointer goes to the kernel, and is written to only if the kernel could.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time) as libc::c_int;
        if result == 0 && clock == libc::CLOCK_REALTIME {
            (*time).tv_sec += *SHIFT;
        }
        result
    }
}
