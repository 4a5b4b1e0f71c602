//! Operators, the people who send commands to the hub, and their roles.

use std::fmt;
use std::str::FromStr;

use crate::text::one_line;
use crate::{Invalid, OperatorName};

/// What an operator may do. Roles are ordered, and each may do all that a lesser one may.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum OperatorRole {
    /// May read the state of the fleet.
    Viewer,
    /// May also change what is deployed.
    Operator,
    /// May also manage access to the hub.
    Admin,
}

impl OperatorRole {
    /// Every role, from the least to the most powerful.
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
        let role = Self::ALL.into_iter().find(|role| role.to_string() == text);
        role.ok_or_else(|| {
            let text = one_line(text, 64);
            Invalid(format!(
                "{text:?} is not a role; use admin, operator or viewer"
            ))
        })
    }
}

/// Someone who may send commands to the hub.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Operator {
    pub name: OperatorName,
    /// What this operator may do.
    pub role: OperatorRole,
}

impl Operator {
    /// The operator name in the client configs that come from the hub's data directory.
    pub const BUILT_IN_NAME: &str = "admin";
}
