//! Version ranges in Masterminds/semver's syntax. They differ from Cargo's: a bare version is
//! exact, `||` separates alternatives, and `a - b` is an inclusive range.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::str::FromStr;

use semver::Version;

use super::loose::{Error, FULL_VERSION_PARTS, from_parts, split_suffix};

const MAX_CONSTRAINT_BYTES: usize = 256;

/// A version range, such as `>=1.2 <2 || 3.x`.
#[derive(Debug, Clone)]
pub struct VersionRange {
    /// A version is in the range if it meets every term of any one alternative.
    alternatives: Vec<Vec<Term>>,
}

impl VersionRange {
    /// Returns whether `version` is in the range. A pre-release can meet only an alternative that
    /// itself names a pre-release.
    pub fn allows(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|terms| {
            let is_eligible =
                version.pre.is_empty() || terms.iter().any(|term| !term.version.pre.is_empty());
            is_eligible && terms.iter().all(|term| term.allows(version))
        })
    }
}

impl FromStr for VersionRange {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_CONSTRAINT_BYTES {
            return Err(Error);
        }
        let alternatives = text.split("||").map(parse_alternative);
        Ok(Self {
            alternatives: alternatives.collect::<Result<_, _>>()?,
        })
    }
}

#[derive(Debug, Clone, Copy)]
enum Operator {
    Is,
    IsNot,
    Above,
    AtLeast,
    Below,
    AtMost,
    /// Allows later patch versions, or later minor versions if only a major one is given.
    Tilde,
    /// Allows later versions that keep the first number that is not zero.
    Caret,
}

/// Each sign stands before any sign that is a prefix of it.
const SIGNS: [(&str, Operator); 11] = [
    ("!=", Operator::IsNot),
    (">=", Operator::AtLeast),
    ("=>", Operator::AtLeast),
    ("<=", Operator::AtMost),
    ("=<", Operator::AtMost),
    ("~>", Operator::Tilde),
    (">", Operator::Above),
    ("<", Operator::Below),
    ("~", Operator::Tilde),
    ("^", Operator::Caret),
    ("=", Operator::Is),
];

/// One comparison in a range, such as `>=1.2`.
#[derive(Debug, Clone)]
struct Term {
    operator: Operator,
    /// The version to compare with, with 0 for each wildcard.
    version: Version,
    /// How many of the three numbers were given. The others are wildcards.
    given_parts: usize,
}

impl Term {
    fn parse(operator: Operator, text: &str) -> Result<Self, Error> {
        let is_wildcard = |part: &&str| matches!(*part, "x" | "X" | "*");
        let (numbers, suffix) = split_suffix(text);
        let parts: Vec<_> = numbers.split('.').collect();
        let are_parts_valid = parts
            .iter()
            .all(|part| is_wildcard(part) || part.parse::<u64>().is_ok());
        if parts.len() > FULL_VERSION_PARTS || !are_parts_valid {
            return Err(Error);
        }

        let given_parts = parts.iter().position(is_wildcard).unwrap_or(parts.len());
        let version = from_parts(&parts[..given_parts], suffix)?;
        // After these operators Masterminds reads a lone `*` as zeros, and not as any version.
        let given_parts = match (operator, given_parts) {
            (Operator::Above | Operator::IsNot | Operator::Caret, 0) => FULL_VERSION_PARTS,
            (Operator::AtMost, 0) => 2,
            _ => given_parts,
        };
        Ok(Self {
            operator,
            version,
            given_parts,
        })
    }

    fn allows(&self, version: &Version) -> bool {
        let actual = numbers_of(version);
        let wanted = numbers_of(&self.version);
        let given = self.given_parts;
        let is_full = given == FULL_VERSION_PARTS;

        let full_order = version.cmp_precedence(&self.version);
        let order_of_given = if is_full {
            full_order
        } else {
            actual[..given].cmp(&wanted[..given])
        };
        // Tests that the version is no lower than the term's, and has the same first numbers.
        let is_compatible = |parts: usize| full_order != Less && actual[..parts] == wanted[..parts];

        match self.operator {
            Operator::Is if is_full => full_order == Equal,
            Operator::Is => is_compatible(given),
            // With a wildcard for the patch number, the pre-release still counts.
            Operator::IsNot if given == 2 && order_of_given == Equal => {
                version.pre != self.version.pre
            }
            Operator::IsNot => order_of_given != Equal,
            Operator::Above => order_of_given == Greater,
            Operator::AtLeast => full_order != Less,
            Operator::Below => full_order == Less,
            Operator::AtMost => order_of_given != Greater,
            // Masterminds reads `~0.0.0` as any version.
            Operator::Tilde if is_full && wanted == [0, 0, 0] => full_order != Less,
            Operator::Tilde => is_compatible(given.min(2)),
            Operator::Caret => {
                let first_non_zero = wanted.iter().position(|number| *number > 0);
                let fixed_parts = first_non_zero.map_or(FULL_VERSION_PARTS, |index| index + 1);
                is_compatible(fixed_parts.min(given))
            }
        }
    }
}

fn numbers_of(version: &Version) -> [u64; FULL_VERSION_PARTS] {
    [version.major, version.minor, version.patch]
}

/// Parses terms that are separated by commas or spaces.
fn parse_alternative(text: &str) -> Result<Vec<Term>, Error> {
    let mut rest = text.trim();
    let mut terms = Vec::new();
    loop {
        let operator = take_operator(&mut rest);
        let version = take_version(&mut rest);
        if let Some(after_hyphen) = rest.trim_start().strip_prefix("- ") {
            rest = after_hyphen;
            let upper_bound = take_version(&mut rest);
            terms.push(Term::parse(Operator::AtLeast, version)?);
            terms.push(Term::parse(Operator::AtMost, upper_bound)?);
        } else {
            terms.push(Term::parse(operator, version)?);
        }

        if rest.is_empty() {
            return Ok(terms);
        }
        rest = rest.trim_start_matches(is_separator);
    }
}

/// Removes the sign from the start of `rest`. No sign means equality.
fn take_operator(rest: &mut &str) -> Operator {
    for (sign, operator) in SIGNS {
        if let Some(tail) = rest.strip_prefix(sign) {
            *rest = tail;
            return operator;
        }
    }
    Operator::Is
}

/// Removes any spaces and then one word from the start of `rest`, and returns the word.
fn take_version<'a>(rest: &mut &'a str) -> &'a str {
    let text = rest.trim_start();
    let (version, tail) = text.split_at(text.find(is_separator).unwrap_or(text.len()));
    *rest = tail;
    version
}

fn is_separator(character: char) -> bool {
    character == ',' || character.is_whitespace()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_ranges_are_refused() {
        for (case, text) in [
            ("empty", ""),
            ("a word", "latest"),
            ("four numbers", "1.2.3.4"),
            ("only a sign", ">="),
            ("an empty alternative", "1.2 ||"),
            ("no upper bound", "1 -"),
            ("a trailing comma", "1.2.3,"),
            ("a number that overflows", "99999999999999999999"),
        ] {
            assert!(text.parse::<VersionRange>().is_err(), "{case}");
        }
    }
}
