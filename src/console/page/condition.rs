//! The five conditions that the page tells apart.

use maud::{Markup, html};
use towline_link::wire::v1;
use towline_model::Health;

use crate::display::is_offline;

/// The health of a cluster or anything else on the page, from worst to best. Each has a symbol and
/// a name as well as a colour, so that nobody has to rely on colour.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Condition {
    Degraded,
    Unknown,
    Progressing,
    /// The site is served by bundles, so its silence is expected.
    Offline,
    Healthy,
}

impl From<Health> for Condition {
    fn from(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Healthy,
            Health::Progressing | Health::Suspended => Self::Progressing,
            Health::Missing | Health::Degraded => Self::Degraded,
            Health::Unknown => Self::Unknown,
        }
    }
}

impl Condition {
    pub const ALL: [Self; 5] = [
        Self::Degraded,
        Self::Unknown,
        Self::Progressing,
        Self::Offline,
        Self::Healthy,
    ];

    /// Returns a cluster's condition.
    pub fn of(cluster: &v1::Cluster) -> Self {
        if is_offline(cluster) {
            Self::Offline
        } else {
            Health::from(cluster.health()).into()
        }
    }

    /// Returns the name that is shown. It is also a class in `page.css`, and a value in queries.
    pub fn name(self) -> &'static str {
        match self {
            Self::Degraded => "Degraded",
            Self::Unknown => "Unknown",
            Self::Progressing => "Progressing",
            Self::Offline => "Offline",
            Self::Healthy => "Healthy",
        }
    }

    pub fn symbol(self) -> &'static str {
        match self {
            Self::Degraded => "×",
            Self::Unknown => "?",
            Self::Progressing => "»",
            Self::Offline => "–",
            Self::Healthy => "✓",
        }
    }

    /// Renders the coloured symbol, followed by the condition's name.
    pub fn badge(self) -> Markup {
        self.badge_with_text(self.name())
    }

    /// Renders the coloured symbol, followed by `text`.
    pub fn badge_with_text(self, text: &str) -> Markup {
        html! {
            span.badge {
                span.sign.(self.name()) aria-hidden="true" { (self.symbol()) }
                " " (text)
            }
        }
    }
}
