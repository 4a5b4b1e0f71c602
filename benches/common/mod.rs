//! What one run of a program costs.

#![allow(dead_code, reason = "each benchmark uses some of it")]

use std::process::{Command, Stdio};

#[derive(Clone, Copy)]
pub struct Cost {
    /// User and system.
    pub milliseconds: f64,
    pub mebibytes: f64,
}

#[expect(
    clippy::zombie_processes,
    reason = "wait4 reaps it, and also says what it used"
)]
pub fn measure(command: &mut Command) -> Cost {
    let errors = tempfile::NamedTempFile::new().unwrap();
    let child = command
        .stdout(Stdio::null())
        .stderr(errors.reopen().unwrap())
        .spawn()
        .unwrap();
    // SAFETY: `rusage` is plain numbers, and both pointers outlive the call.
    let (status, usage) = unsafe {
        let mut status = 0;
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        (status, usage)
    };
    assert_eq!(
        status,
        0,
        "{command:?} failed: {}",
        std::fs::read_to_string(&errors).unwrap()
    );
    let milliseconds = [usage.ru_utime, usage.ru_stime]
        .iter()
        .map(|time| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3)
        .sum();
    Cost {
        milliseconds,
        mebibytes: usage.ru_maxrss as f64 / 1024.0,
    }
}

pub fn median<const N: usize>(mut figures: [f64; N]) -> f64 {
    *figures.select_nth_unstable_by(N / 2, f64::total_cmp).1
}

/// A field of a running process's status, such as `RssAnon:`, in MiB.
pub fn memory(process: &str, field: &str) -> f64 {
    let text = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    text.lines()
        .find_map(|line| {
            line.strip_prefix(field)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
        .unwrap_or(0.0)
        / 1024.0
}
