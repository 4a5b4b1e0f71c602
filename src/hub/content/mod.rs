//! The charts and remote manifests that profiles name.
//!
//! `fetching` works out what has to be fetched, and `schedule` says when to fetch it again. The
//! loops that do so are in `crate::tasks`. `archives` serves the stored charts.

mod archives;
mod fetching;
mod schedule;

pub use archives::{Archives, require_sound_charts, stored_charts};
pub use fetching::{
    fetch_remote_text, open_chart_requests, prepare_chart_fetch, remote_urls, sibling_charts,
    wanted_charts,
};
pub use schedule::RefreshSchedule;
