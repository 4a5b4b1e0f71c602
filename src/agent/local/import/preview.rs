//! Works out what an import would change, for a dry run.

use towline_link::bundle::ReleaseListing;
use towline_model::{ChartRef, ReleaseKey, ReleaseState, ReleaseStatus};

/// What an import would do.
pub struct ImportPreview<'a> {
    /// The counter of the assignment that the site has, or 0 if it has none.
    pub stored_counter: u64,
    pub releases: Vec<(&'a ReleaseKey, ImportEffect<'a>)>,
    pub images: Vec<PreviewedImage<'a>>,
    /// How many bytes would go to the registry. It is `None` if nothing would be pushed.
    pub push_bytes: Option<u64>,
}

/// One of the images that a bundle lists.
pub struct PreviewedImage<'a> {
    pub name: &'a str,
    /// Whether no earlier import has delivered it.
    pub is_new: bool,
}

/// What an import would do to one release.
pub enum ImportEffect<'a> {
    /// The release is held at the site, so it stays as it is.
    Held,
    AlreadyRemoved,
    Uninstall,
    Unchanged,
    Install(&'a ChartRef),
    /// The chart stays the same, and its values or options change.
    Reconfigure(&'a ChartRef),
    ChangeChart {
        old_name: &'a str,
        old_version: &'a str,
        new: &'a ChartRef,
    },
}

impl<'a> ImportEffect<'a> {
    /// Compares a bundle's entry for a release with its status, if the site has that release.
    pub(super) fn of(listing: &'a ReleaseListing, status: Option<&'a ReleaseStatus>) -> Self {
        let Some(status) = status else {
            return match &listing.chart {
                Some(chart) => Self::Install(chart),
                None => Self::AlreadyRemoved,
            };
        };
        if status.held {
            return Self::Held;
        }

        match (&listing.chart, &status.installed) {
            (None, _) if status.state == ReleaseState::Removed => Self::AlreadyRemoved,
            (None, _) => Self::Uninstall,
            (Some(_), _) if status.generation == listing.generation => Self::Unchanged,
            (Some(new), None) => Self::Install(new),
            (Some(new), Some(old)) if old.chart == new.name && old.version == new.version => {
                Self::Reconfigure(new)
            }
            (Some(new), Some(old)) => Self::ChangeChart {
                old_name: &old.chart,
                old_version: &old.version,
                new,
            },
        }
    }
}
