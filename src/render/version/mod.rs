//! Chart versions and constraints, with the meaning that Helm gets from Masterminds/semver.

mod constraint;

use std::cmp::Ordering;

pub use constraint::Constraint;
pub use semver::Version;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not a version such as 1.2.3 or a range such as \">=1.2 <2\"")]
pub struct Error;

/// The numbers before any `-` or `+`, and the rest.
fn split_numbers(text: &str) -> (&str, &str) {
    let text = text.strip_prefix('v').unwrap_or(text);
    text.split_at(text.find(['-', '+']).unwrap_or(text.len()))
}

fn assemble(numbers: &[&str], suffix: &str) -> Result<Version, Error> {
    let number = |index: usize| {
        numbers
            .get(index)
            .map_or(Ok(0), |text| text.parse::<u64>().map_err(|_| Error))
    };
    if numbers.len() > 3 {
        return Err(Error);
    }
    Version::parse(&format!(
        "{}.{}.{}{suffix}",
        number(0)?,
        number(1)?,
        number(2)?
    ))
    .map_err(|_| Error)
}

/// Parses loosely, as Helm does: `v1.2` is `1.2.0`.
pub fn parse(text: &str) -> Result<Version, Error> {
    let (numbers, suffix) = split_numbers(text);
    assemble(&numbers.split('.').collect::<Vec<_>>(), suffix)
}

/// Whether two texts are the same full version, such as `v3.2.5` and `3.2.5`.
pub fn same(left: &str, right: &str) -> bool {
    let is_full = |text| split_numbers(text).0.split('.').count() == 3;
    is_full(left) && is_full(right) && parse(left).is_ok_and(|left| parse(right) == Ok(left))
}

/// Helm's choice among published versions: the identical text, or else the highest that fits.
pub fn choose<'a, T>(
    wanted: &str,
    candidates: &'a [T],
    version_of: impl Fn(&T) -> &str,
) -> Option<&'a T> {
    let identical = candidates
        .iter()
        .find(|candidate| version_of(candidate) == wanted);
    identical
        .or_else(|| {
            candidates
                .iter()
                .find(|candidate| same(version_of(candidate), wanted))
        })
        .or_else(|| {
            let constraint: Constraint = wanted.parse().ok()?;
            let parsed = candidates
                .iter()
                .filter_map(|candidate| Some((parse(version_of(candidate)).ok()?, candidate)));
            let fitting = parsed.filter(|(version, _)| constraint.allows(version));
            fitting
                .max_by(|(left, _), (right, _)| left.cmp(right))
                .map(|(_, candidate)| candidate)
        })
}

/// Orders version texts, with those that do not parse first.
pub fn compare(left: &str, right: &str) -> Ordering {
    parse(left).ok().cmp(&parse(right).ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_choice_is_helms() {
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
        for (wanted, chosen) in [
            ("v3.2.5", Some("3.2.5")),
            ("3.2", Some("3.2.8")),
            ("^3", Some("v3.3.9")),
            ("*", Some("v3.3.9")),
            (">=3.0.0-0", Some("4.0.0-rc.1")),
            ("1.2", Some("1.2")),
            ("v2.0.0+a", Some("2.0.0+a")),
            ("3.2.6", None),
        ] {
            assert_eq!(
                choose(wanted, &published, |text| text).copied(),
                chosen,
                "{wanted}"
            );
        }
    }
}
