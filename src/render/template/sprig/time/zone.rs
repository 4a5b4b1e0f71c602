//! Time zones. Named ones come from the database that is built into the binary, so that a chart
//! renders the same on a machine that has none.

use jiff::tz::{TimeZone, TimeZoneDatabase};

use crate::template::Text;

/// Go's `time.Location`.
#[derive(Clone)]
pub enum Zone {
    /// A zone whose offset may change over time.
    Rules(TimeZone),
    /// A zone that a parsed text gave. Its name is empty if the text had only an offset.
    Fixed { name: String, offset_seconds: i32 },
}

impl Zone {
    /// Returns UTC.
    pub fn utc() -> Self {
        Self::Rules(TimeZone::UTC)
    }

    /// Returns the zone of the machine that renders.
    pub fn local() -> Self {
        Self::Rules(TimeZone::system())
    }

    /// Finds a zone by its IANA name, or by the name `Local`. As in Sprig, an unknown name means
    /// UTC.
    pub fn named(name: &Text) -> Self {
        let name = name.to_string();
        if name == "Local" {
            return Self::local();
        }
        match TimeZoneDatabase::bundled().get(&name) {
            // jiff ignores the case of a name, and Go does not.
            Ok(rules) if rules.iana_name() == Some(&name) => Self::Rules(rules),
            _ => Self::utc(),
        }
    }
}
