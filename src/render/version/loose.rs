//! Parses a version loosely, as Helm does: the `v` prefix and the later numbers are optional.

use semver::Version;

/// The error for text that is neither a version nor a range. Its message follows the word "is".
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not a version such as 1.2.3 or a range such as \">=1.2 <2\"")]
pub struct Error;

/// A full version has a major, a minor and a patch number.
pub const FULL_VERSION_PARTS: usize = 3;

/// Parses a version loosely, so that `v1.2` is `1.2.0`.
pub fn parse(text: &str) -> Result<Version, Error> {
    let (numbers, suffix) = split_suffix(text);
    let parts: Vec<_> = numbers.split('.').collect();
    from_parts(&parts, suffix)
}

/// Drops a leading `v`, and splits the dotted numbers from the pre-release and build suffix.
pub fn split_suffix(text: &str) -> (&str, &str) {
    let text = text.strip_prefix('v').unwrap_or(text);
    text.split_at(text.find(['-', '+']).unwrap_or(text.len()))
}

/// Builds a version from up to three numbers and a suffix. Missing numbers are 0.
pub fn from_parts(parts: &[&str], suffix: &str) -> Result<Version, Error> {
    if parts.len() > FULL_VERSION_PARTS {
        return Err(Error);
    }
    let mut numbers = [0_u64; FULL_VERSION_PARTS];
    for (number, part) in numbers.iter_mut().zip(parts) {
        *number = part.parse().map_err(|_| Error)?;
    }
    let [major, minor, patch] = numbers;
    Version::parse(&format!("{major}.{minor}.{patch}{suffix}")).map_err(|_| Error)
}
