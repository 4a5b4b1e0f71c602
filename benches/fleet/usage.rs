//! What a hub uses, together with its worker processes.

use std::fs;

use crate::common::{CpuSeconds, anonymous_mebibytes};

/// Returns the processor time of a process and of its children so far, whether they live or have
/// been reaped.
pub fn cpu_seconds(pid: u32) -> f64 {
    // A child that is reaped during the reading would be missed, or counted twice.
    loop {
        let children = children_of(pid);
        let reaped = CpuSeconds::of(pid).children;
        let living: Option<f64> = children.iter().copied().map(own_cpu_seconds).sum();
        if let Some(living) = living
            && CpuSeconds::of(pid).children == reaped
        {
            return own_cpu_seconds(pid).unwrap() + living + reaped;
        }
    }
}

/// Returns the anonymous memory of a process and of its children, in MiB.
pub fn mebibytes(pid: u32) -> f64 {
    let children: f64 = children_of(pid).into_iter().map(anonymous_mebibytes).sum();
    anonymous_mebibytes(pid) + children
}

/// Reads a process's CPU clock, since the ticks in `/proc` are too coarse for a small change. It
/// returns `None` if the process is gone.
fn own_cpu_seconds(pid: u32) -> Option<f64> {
    let mut clock = 0;
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: both pointers outlive the calls.
    let is_read = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_read.then(|| time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}

fn children_of(parent: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&pid| parent_of(pid) == Some(parent))
        .collect()
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // The program's name may hold spaces. Its state and its parent come after it.
    let (_, after_name) = stat.rsplit_once(") ")?;
    after_name.split(' ').nth(1)?.parse().ok()
}
