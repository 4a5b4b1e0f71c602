//! How many connections a process keeps open, and how long an untrusted one is sure of its slot.

use std::time::Duration;

use rustix::process::{Resource, getrlimit};

/// The most connections to the hub that may be untrusted at once.
const MAX_UNTRUSTED: usize = 8_192;
/// This is enough time to read a request that has already arrived.
const SHORTEST_STAY: Duration = Duration::from_millis(5);

/// The limits of one set of ports.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::net) struct Limits {
    pub max_open: usize,
    pub max_untrusted: usize,
    /// About how long a caller may have to wait in the kernel's queue while all slots are taken.
    pub queue_time: Duration,
}

impl Limits {
    /// For the ports that agents and operators dial.
    pub fn for_callers(open_files: usize) -> Self {
        Self {
            max_open: open_files.saturating_sub(reserved_files(open_files)).max(8),
            max_untrusted: MAX_UNTRUSTED,
            queue_time: Duration::from_secs(2),
        }
    }

    /// For the port of metrics and probes. The kubelet gives a probe one second.
    pub fn for_metrics(open_files: usize) -> Self {
        let max_open = reserved_files(open_files) / 4;
        Self {
            max_open,
            max_untrusted: max_open,
            queue_time: Duration::from_millis(200),
        }
    }

    /// Returns how many connections sites may hold. The rest is for handshakes and operators.
    pub fn max_for_sites(self) -> usize {
        self.max_open - (self.max_open / 32).clamp(4, 64)
    }

    /// Returns how long a connection keeps its slot while `queued` callers wait for one of the
    /// `untrusted` slots. That is as long as still lets the whole queue in within `queue_time`.
    pub fn stay(self, untrusted: usize, queued: usize) -> Duration {
        let share = untrusted as f64 / queued.max(1) as f64;
        self.queue_time.mul_f64(share.min(1.0)).max(SHORTEST_STAY)
    }
}

/// Returns how many files are left to the database, to downloads and to the metrics port.
fn reserved_files(open_files: usize) -> usize {
    (open_files / 16).clamp(48, 256)
}

/// Returns this process's limit on open files, which can be changed while it runs.
pub(super) fn open_file_limit() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    limit.map_or(usize::MAX, |limit| limit as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn connections_leave_files_for_the_hubs_own_work() {
        for (open_files, max_open, for_sites, for_metrics) in [
            (32, 8, 4, 12),
            (256, 208, 202, 12),
            (1_024, 960, 930, 16),
            (65_536, 65_280, 65_216, 64),
        ] {
            let limits = Limits::for_callers(open_files);
            assert_eq!(limits.max_open, max_open, "{open_files}");
            assert_eq!(limits.max_for_sites(), for_sites, "{open_files}");
            assert_eq!(Limits::for_metrics(open_files).max_open, for_metrics);
        }
    }

    #[test]
    fn a_connection_stays_as_long_as_the_queue_allows() {
        for (case, untrusted, queued, millis) in [
            ("nobody else waits", 200, 0, 2_000),
            ("a full queue and many slots", 8_192, 4_096, 2_000),
            ("a long queue and few slots", 200, 800, 500),
            ("a full queue and one slot", 1, 4_096, 5),
        ] {
            let stay = Limits::for_callers(1_024).stay(untrusted, queued);
            assert_eq!(stay.as_millis(), millis, "{case}");
        }
    }
}
