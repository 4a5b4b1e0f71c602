//! Version ranges. They differ from Cargo's: a bare version is exact, and `||` and `a - b` exist.

use std::cmp::Ordering::{Equal, Greater, Less};
use std::str::FromStr;

use super::{Error, Version, assemble, split_numbers};

const MAX_LENGTH: usize = 256;

#[derive(Debug, Clone)]
pub struct Constraint {
    /// A version fits if it meets every term of any one alternative.
    alternatives: Vec<Vec<Term>>,
}

#[derive(Debug, Clone, Copy)]
enum Comparison {
    Is,
    IsNot,
    Above,
    AtLeast,
    Below,
    AtMost,
    Tilde,
    Caret,
}

/// Longer signs stand before their prefixes.
const SIGNS: [(&str, Comparison); 12] = [
    ("!=", Comparison::IsNot),
    (">=", Comparison::AtLeast),
    ("=>", Comparison::AtLeast),
    ("<=", Comparison::AtMost),
    ("=<", Comparison::AtMost),
    ("~>", Comparison::Tilde),
    (">", Comparison::Above),
    ("<", Comparison::Below),
    ("~", Comparison::Tilde),
    ("^", Comparison::Caret),
    ("=", Comparison::Is),
    ("", Comparison::Is),
];

#[derive(Debug, Clone)]
struct Term {
    comparison: Comparison,
    version: Version,
    /// How many of the three numbers were given; the others are wildcards.
    given: usize,
}

impl Constraint {
    pub fn allows(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|terms| {
            let admitted =
                version.pre.is_empty() || terms.iter().any(|term| !term.version.pre.is_empty());
            admitted && terms.iter().all(|term| term.allows(version))
        })
    }
}

impl Term {
    fn new(comparison: Comparison, text: &str) -> Result<Self, Error> {
        let (numbers, suffix) = split_numbers(text);
        let parts: Vec<_> = numbers.split('.').collect();
        let is_wildcard = |part: &&str| matches!(*part, "x" | "X" | "*");
        if parts.len() > 3
            || !parts
                .iter()
                .all(|part| is_wildcard(part) || part.parse::<u64>().is_ok())
        {
            return Err(Error);
        }
        let given = parts.iter().position(is_wildcard).unwrap_or(parts.len());
        let version = assemble(&parts[..given], suffix)?;
        // After these signs Masterminds reads a lone `*` as zeros, not as any version.
        let given = match (comparison, given) {
            (Comparison::Above | Comparison::IsNot | Comparison::Caret, 0) => 3,
            (Comparison::AtMost, 0) => 2,
            _ => given,
        };
        Ok(Self {
            comparison,
            version,
            given,
        })
    }

    fn allows(&self, version: &Version) -> bool {
        let numbers = |version: &Version| [version.major, version.minor, version.patch];
        let have = numbers(version);
        let want = numbers(&self.version);
        let exactly = version.cmp_precedence(&self.version);
        let roughly = if self.given == 3 {
            exactly
        } else {
            have[..self.given].cmp(&want[..self.given])
        };
        let within = |fixed: usize| exactly != Less && have[..fixed] == want[..fixed];
        match self.comparison {
            Comparison::Is if self.given == 3 => exactly == Equal,
            Comparison::Is => within(self.given),
            // With a wildcard for the patch, the pre-release still counts.
            Comparison::IsNot if self.given == 2 && roughly == Equal => {
                version.pre != self.version.pre
            }
            Comparison::IsNot => roughly != Equal,
            Comparison::Above => roughly == Greater,
            Comparison::AtLeast => exactly != Less,
            Comparison::Below => exactly == Less,
            Comparison::AtMost => roughly != Greater,
            // Masterminds reads `~0.0.0` as any version.
            Comparison::Tilde if self.given == 3 && want == [0; 3] => exactly != Less,
            Comparison::Tilde => within(self.given.min(2)),
            Comparison::Caret => within(
                want.iter()
                    .position(|number| *number > 0)
                    .map_or(3, |index| index + 1)
                    .min(self.given),
            ),
        }
    }
}

fn terms(text: &str) -> Result<Vec<Term>, Error> {
    let separates = |c: char| c == ',' || c.is_whitespace();
    let word = |text: &str| text.find(separates).unwrap_or(text.len());
    let mut rest = text.trim();
    let mut terms = Vec::new();
    loop {
        let (comparison, tail) = SIGNS
            .iter()
            .find_map(|(sign, meaning)| Some((*meaning, rest.strip_prefix(sign)?)))
            .ok_or(Error)?;
        let tail = tail.trim_start();
        let (version, tail) = tail.split_at(word(tail));
        rest = match tail.trim_start().strip_prefix("- ").map(str::trim_start) {
            Some(upper) => {
                let (upper, tail) = upper.split_at(word(upper));
                terms.extend([
                    Term::new(Comparison::AtLeast, version)?,
                    Term::new(Comparison::AtMost, upper)?,
                ]);
                tail
            }
            None => {
                terms.push(Term::new(comparison, version)?);
                tail
            }
        };
        if rest.is_empty() {
            return Ok(terms);
        }
        rest = rest.trim_start_matches(separates);
    }
}

impl FromStr for Constraint {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        if text.len() > MAX_LENGTH {
            return Err(Error);
        }
        Ok(Self {
            alternatives: text.split("||").map(terms).collect::<Result<_, _>>()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn malformed_ranges_are_refused() {
        for text in [
            "",
            "latest",
            "1.2.3.4",
            ">=",
            "1.2 ||",
            "1 -",
            "1.2.3,",
            "99999999999999999999",
        ] {
            assert!(text.parse::<Constraint>().is_err(), "{text}");
        }
    }
}
