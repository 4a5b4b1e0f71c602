//! The people who command the hub.

use std::fmt;
use std::str::FromStr;

use super::text::one_line;
use super::{Invalid, OperatorName};

/// Each may do all that those before it may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OperatorRole {
    Viewer,
    Operator,
    Admin,
}

impl OperatorRole {
    pub const ALL: [Self; 3] = [Self::Viewer, Self::Operator, Self::Admin];
}

impl fmt::Display for OperatorRole {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Viewer => "viewer",
            Self::Operator => "operator",
            Self::Admin => "admin",
        })
    }
}

impl FromStr for OperatorRole {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let unknown = || {
            Invalid(format!(
                "{:?} is not a role; use admin, operator or viewer",
                one_line(text, 64)
            ))
        };
        Self::ALL
            .into_iter()
            .find(|rank| rank.to_string() == text)
            .ok_or_else(unknown)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operator {
    pub name: OperatorName,
    pub rank: OperatorRole,
}

impl Operator {
    /// The name of those configs that come from the data directory.
    pub const BUILT_IN: &str = "admin";
}
