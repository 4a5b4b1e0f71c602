//! A profile's `validateHealths` belong to its last chart. That release must change, and so run the
//! checks again, whenever one before it changes. Its `checked_state` sees to that: it is a digest
//! of the earlier releases' charts, a separator, and a digest of their values and patches.

use towline_model::{CHECKED_VALUES_SEPARATOR, ChartRef, Digest, Patch, Release};

/// Returns the end of a `checked_state`, which an expansion can work out by itself.
pub(crate) fn checked_values(earlier: &[(&str, &Vec<Patch>)]) -> String {
    digest(&serde_json::json!(earlier))
}

/// Returns a whole `checked_state`.
pub(super) fn checked_state(earlier_charts: &[&ChartRef], checked_values: &str) -> String {
    let charts = digest(&serde_json::json!(earlier_charts));
    format!("{charts}{CHECKED_VALUES_SEPARATOR}{checked_values}")
}

fn digest(json: &serde_json::Value) -> String {
    Digest::of(json.to_string().as_bytes()).short_hex()
}

/// Gives the releases of a plan from an earlier format the `checked_state` that they would get now.
/// Agents do not read it, so nothing changes for them.
pub(crate) fn renew_checked_states(releases: &mut [Release]) {
    for index in 0..releases.len() {
        let (before, rest) = releases.split_at_mut(index);
        let last = &mut rest[0];
        if last.options.checked_state.is_empty() {
            continue;
        }
        last.options.checked_state.clear();
        let earlier: Vec<_> = before
            .iter()
            .filter(|release| release.profile == last.profile && !release.key.is_resources())
            .collect();
        if earlier.is_empty() || last.key.is_resources() {
            continue;
        }
        let texts: Vec<_> = earlier
            .iter()
            .map(|release| release.content.encoded_values())
            .collect();
        let patches = earlier.iter().map(|release| release.patches.expose());
        let values: Vec<_> = texts.iter().map(AsRef::as_ref).zip(patches).collect();
        let charts: Vec<_> = earlier
            .iter()
            .map(|release| release.content.encoded_chart())
            .collect();
        last.options.checked_state = checked_state(&charts, &checked_values(&values));
    }
}
