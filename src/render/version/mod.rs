//! Chart versions and version ranges, with the meaning that Helm gets from Masterminds/semver.
//!
//! [`parse`] reads a version, [`VersionRange`] is a range, and [`choose`] picks the published
//! version that Helm would pick.

mod constraint;
mod loose;

use std::cmp::Ordering;

pub use constraint::VersionRange;
pub use loose::{Error, parse};
use loose::{FULL_VERSION_PARTS, split_suffix};
pub use semver::Version;

/// Returns whether two texts are the same version, with all three numbers given in both. `v3.2.5`
/// is the same as `3.2.5`, but `3.2` is a range and not the same as `3.2.0`.
pub fn is_same(left: &str, right: &str) -> bool {
    is_full_version(left)
        && is_full_version(right)
        && parse(left).is_ok_and(|left| parse(right) == Ok(left))
}

fn is_full_version(text: &str) -> bool {
    let (numbers, _) = split_suffix(text);
    numbers.split('.').count() == FULL_VERSION_PARTS
}

/// Chooses among published versions as Helm does. A version whose text is exactly `wanted` comes
/// first, then the same version in another spelling, and then the highest in the range `wanted`.
pub fn choose<'a, T>(
    wanted: &str,
    candidates: &'a [T],
    version_of: impl Fn(&T) -> &str,
) -> Option<&'a T> {
    let identical = candidates
        .iter()
        .find(|candidate| version_of(candidate) == wanted);
    let exact = identical.or_else(|| {
        candidates
            .iter()
            .find(|candidate| is_same(version_of(candidate), wanted))
    });
    if exact.is_some() {
        return exact;
    }

    let range: VersionRange = wanted.parse().ok()?;
    let (_, highest) = candidates
        .iter()
        .filter_map(|candidate| Some((parse(version_of(candidate)).ok()?, candidate)))
        .filter(|(version, _)| range.allows(version))
        .max_by(|(left, _), (right, _)| left.cmp(right))?;
    Some(highest)
}

/// Orders two texts as versions. A text that is not a version comes before any that is.
pub fn compare(left: &str, right: &str) -> Ordering {
    parse(left).ok().cmp(&parse(right).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_version_is_chosen_as_helm_chooses_it() {
        let published = [
            "3.2.5",
            "3.2.8",
            "v3.3.9",
            "4.0.0-rc.1",
            "1.2",
            "1.2.7",
            "2.0.0+a",
            "2.0.0+b",
            "nightly",
        ];
        for (case, wanted, expected) in [
            ("another spelling", "v3.2.5", Some("3.2.5")),
            ("a partial version is a range", "3.2", Some("3.2.8")),
            ("the highest in a range", "^3", Some("v3.3.9")),
            ("pre-releases are skipped", "*", Some("v3.3.9")),
            ("unless the range has one", ">=3.0.0-0", Some("4.0.0-rc.1")),
            ("identical text beats a range", "1.2", Some("1.2")),
            ("build metadata counts", "v2.0.0+a", Some("2.0.0+a")),
            ("not published", "3.2.6", None),
        ] {
            let chosen = choose(wanted, &published, |text| text).copied();
            assert_eq!(chosen, expected, "{case}");
        }
    }
}
