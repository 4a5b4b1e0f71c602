//! Decides which of the charts that came with previews the site keeps.
//!
//! Such a chart is stored like an assigned one, so that neither a second `diff` nor the `apply`
//! that follows sends it again. A label on its chunks gives its size, and keeps them for a while
//! although no assignment refers to them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

/// The most bytes of such charts that a site keeps. A larger chart is not stored at all.
pub const MAX_PREVIEWED_BYTES: usize = 8 << 20;
const MAX_PREVIEWED_CHARTS: usize = 32;
const MAX_AGE: SignedDuration = SignedDuration::from_hours(7 * 24);

/// A stored chunk of a chart that came with a preview, and that no assignment refers to.
pub struct PreviewedChunk<'a> {
    /// The chart's short digest.
    pub digest: &'a str,
    /// The size of the whole chart.
    pub chart_bytes: usize,
    pub stored_at: Timestamp,
}

/// Returns the short digests of the charts to keep, which are the newest that fit the limits.
/// `incoming_bytes` is the size of a chart that room has to be made for, if there is one.
pub fn charts_to_keep(
    mut chunks: Vec<PreviewedChunk<'_>>,
    incoming_bytes: Option<usize>,
    now: Timestamp,
) -> BTreeSet<&str> {
    chunks.sort_by_key(|chunk| (Reverse(chunk.stored_at), chunk.digest));
    let max_charts = MAX_PREVIEWED_CHARTS - usize::from(incoming_bytes.is_some());
    let mut free_bytes = MAX_PREVIEWED_BYTES.saturating_sub(incoming_bytes.unwrap_or(0));

    let mut kept = BTreeSet::new();
    for chunk in chunks {
        let fits = kept.len() < max_charts && chunk.chart_bytes <= free_bytes;
        let is_recent = now.duration_since(chunk.stored_at) <= MAX_AGE;
        if fits && is_recent && kept.insert(chunk.digest) {
            free_bytes -= chunk.chart_bytes;
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn chunk(digest: &str, mebibytes: usize, age_hours: i64) -> PreviewedChunk<'_> {
        PreviewedChunk {
            digest,
            chart_bytes: mebibytes << 20,
            stored_at: NOW - SignedDuration::from_hours(age_hours),
        }
    }

    #[test]
    fn the_newest_charts_that_fit_are_kept_for_a_week() {
        for (case, size_of_b, age_of_b, incoming, expected) in [
            ("both fit", 4, 2, None, vec!["a", "b"]),
            ("the older one does not", 5, 2, None, vec!["a"]),
            ("it is the newer one", 5, 0, None, vec!["b"]),
            ("room for another", 4, 2, Some(1), vec!["a"]),
            ("room for a large one", 4, 2, Some(5 << 20), vec![]),
            ("over a week old", 1, 169, None, vec!["a"]),
        ] {
            let other = chunk("b", size_of_b, age_of_b);
            let chunks = vec![chunk("a", 4, 1), chunk("a", 4, 1), other];
            let kept = charts_to_keep(chunks, incoming, NOW);
            assert_eq!(Vec::from_iter(kept), expected, "{case}");
        }
    }

    #[test]
    fn the_number_of_small_charts_is_limited_too() {
        let digests: Vec<_> = (0..40).map(|number| number.to_string()).collect();
        let chunks = || digests.iter().map(|digest| chunk(digest, 0, 1)).collect();
        assert_eq!(charts_to_keep(chunks(), None, NOW).len(), 32);
        assert_eq!(charts_to_keep(chunks(), Some(1), NOW).len(), 31);
    }
}
