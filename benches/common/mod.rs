//! Measures the processor time and memory of other processes.

#![allow(dead_code, reason = "each benchmark uses some of it")]

use std::process::{Command, Stdio};

/// `/proc` counts processor time in ticks, whose length is fixed on Linux.
const TICKS_PER_SECOND: f64 = 100.0;

/// What one run of a program has used.
#[derive(Clone, Copy)]
pub struct Cost {
    /// User and system time together.
    pub cpu_milliseconds: f64,
    /// The peak of its resident memory.
    pub peak_mebibytes: f64,
}

/// Runs a command that must succeed, and discards its output.
#[expect(
    clippy::zombie_processes,
    reason = "wait4 reaps it, and also says what it used"
)]
pub fn measure(command: &mut Command) -> Cost {
    let stderr = tempfile::NamedTempFile::new().unwrap();
    let child = command
        .stdout(Stdio::null())
        .stderr(stderr.reopen().unwrap())
        .spawn()
        .unwrap();

    let mut status = 0;
    // SAFETY: `rusage` is plain numbers, and both pointers outlive the call.
    let usage = unsafe {
        let mut usage = std::mem::zeroed::<libc::rusage>();
        libc::wait4(child.id() as i32, &mut status, 0, &mut usage);
        usage
    };
    assert_eq!(
        status,
        0,
        "{command:?} failed: {}",
        std::fs::read_to_string(&stderr).unwrap()
    );

    let milliseconds = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    Cost {
        cpu_milliseconds: milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime),
        peak_mebibytes: usage.ru_maxrss as f64 / 1024.0,
    }
}

/// Returns the middle one of an odd number of figures.
pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<_> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

/// Returns a field of `/proc/PID/status`, such as `VmRSS:`, in MiB. It is 0 after the exit.
pub fn status_mebibytes(pid: u32, field: &str) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    let kibibytes: Option<f64> = status.lines().find_map(|line| {
        let value = line.strip_prefix(field)?;
        value.split_whitespace().next()?.parse().ok()
    });
    kibibytes.unwrap_or(0.0) / 1024.0
}

/// Returns a running process's anonymous memory in MiB, which leaves out its binary.
pub fn anonymous_mebibytes(pid: u32) -> f64 {
    status_mebibytes(pid, "RssAnon:")
}

/// The user and system time of a running process so far.
pub struct CpuSeconds {
    pub own: f64,
    /// This counts only the children that have ended.
    pub children: f64,
}

impl CpuSeconds {
    /// Reads `/proc/PID/stat`.
    pub fn of(pid: u32) -> Self {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let fields: Vec<_> = stat.split(' ').collect();
        let seconds = |index: usize| fields[index].parse::<f64>().unwrap() / TICKS_PER_SECOND;
        // These four fields are utime, stime, cutime and cstime.
        Self {
            own: seconds(13) + seconds(14),
            children: seconds(15) + seconds(16),
        }
    }
}
