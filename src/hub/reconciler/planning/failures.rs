//! Gives up on a revision that fails slowly on one cluster after another. A template that takes
//! 20 s to fail would otherwise take days for a fleet.

use std::time::Duration;

/// How long a revision's failures may take in all, before its other clusters are not tried.
const MAX_TIME_FAILING: Duration = Duration::from_secs(30);
/// One or two clusters with bad data of their own must not decide for the fleet.
const MIN_FAILURES: usize = 3;

/// How the renders of one revision have ended, within one change.
#[derive(Default)]
pub(super) struct FailureTally {
    successes: usize,
    failures: usize,
    time_failing: Duration,
    /// The first failure that may be quoted to other clusters.
    first_limit: Option<String>,
}

impl FailureTally {
    pub fn add_success(&mut self) {
        self.successes += 1;
    }

    /// Counts a failure, and returns whether it is the first.
    pub fn add_failure(&mut self, time_taken: Duration) -> bool {
        self.failures += 1;
        self.time_failing += time_taken;
        self.failures == 1
    }

    /// Notes why a render was stopped. Such a reason has nothing of the cluster in it.
    pub fn note_limit(&mut self, reason: &str) {
        self.first_limit.get_or_insert_with(|| reason.to_owned());
    }

    /// Returns the message for the clusters that are not to be tried, once it has come to that.
    pub fn reason_to_give_up(&self) -> Option<String> {
        let mostly_fails = self.failures >= MIN_FAILURES && self.failures > self.successes;
        if !mostly_fails || self.time_failing <= MAX_TIME_FAILING {
            return None;
        }
        let cause = self
            .first_limit
            .as_deref()
            .unwrap_or("see their releases for the reason");
        Some(format!(
            "the profile was not rendered for this cluster, since it spent over {} s failing on \
             others: {cause}; the hub tries again later, and at the next `apply` of the profile",
            MAX_TIME_FAILING.as_secs()
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_revision_that_fails_both_slowly_and_mostly_is_given_up() {
        for (case, successes, failures, millis_each, gives_up) in [
            ("a runaway template", 0, 3, 20_000, true),
            ("two bad clusters that come first", 0, 2, 20_000, false),
            ("a few bad clusters among many", 100, 5, 20_000, false),
            ("a plain mistake on a whole fleet", 0, 100_000, 0, false),
            ("too many steps everywhere", 0, 400, 100, true),
        ] {
            let mut tally = FailureTally::default();
            (0..successes).for_each(|_| tally.add_success());
            for _ in 0..failures {
                tally.add_failure(Duration::from_millis(millis_each));
            }
            assert_eq!(tally.reason_to_give_up().is_some(), gives_up, "{case}");
        }
    }
}
