//! Decides how soon a change is checked, so that a fight with a controller does not run at full
//! speed. It never reads the clock itself.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// Changes that come within this time of each other are checked together.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(200);
/// So many repairs within [`REPAIR_WINDOW`] mean a fight with some controller.
const MAX_QUICK_REPAIRS: usize = 10;
const REPAIR_WINDOW: Duration = Duration::from_secs(60);
/// The delay before each check during such a fight.
const FIGHT_DELAY: Duration = Duration::from_secs(6);

/// The times of one release's recent repairs.
#[derive(Default)]
pub struct RepairPacing {
    repaired_at: VecDeque<Instant>,
}

impl RepairPacing {
    /// Notes a repair at `now`. All repairs of one check count as one.
    pub fn note_repair(&mut self, check_started_at: Instant, now: Instant) {
        let is_first_of_check = self
            .repaired_at
            .back()
            .is_none_or(|&last| last < check_started_at);
        if is_first_of_check {
            self.repaired_at.push_back(now);
        }
    }

    /// Returns how long to wait before checking a change that was seen at `now`.
    pub fn delay_before_check(&mut self, now: Instant) -> Duration {
        self.repaired_at.retain(|&time| now - time < REPAIR_WINDOW);
        if self.repaired_at.len() < MAX_QUICK_REPAIRS {
            DEBOUNCE_DELAY
        } else {
            FIGHT_DELAY
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checks_slow_down_after_ten_repairs_in_a_minute() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        // The columns are the checks, one a second, the objects that each repairs, and the time.
        let cases = [
            ("no repairs", 0, 0, 0, DEBOUNCE_DELAY),
            ("nine repairs", 9, 1, 10, DEBOUNCE_DELAY),
            ("ten repairs", 10, 1, 10, FIGHT_DELAY),
            (
                "the first of ten is a minute old",
                10,
                1,
                60,
                DEBOUNCE_DELAY,
            ),
            ("many objects in one check", 1, 50, 10, DEBOUNCE_DELAY),
        ];
        for (case, checks, objects, now, expected) in cases {
            let mut pacing = RepairPacing::default();
            for second in 0..checks {
                for _ in 0..objects {
                    pacing.note_repair(at(second), at(second));
                }
            }
            assert_eq!(pacing.delay_before_check(at(now)), expected, "{case}");
        }
    }
}
