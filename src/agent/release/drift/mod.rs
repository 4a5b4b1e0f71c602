//! Notices when the cluster departs from a release that is applied, and repairs that if the profile
//! says so.
//!
//! Start at `watcher`. Watches tell it which objects have changed, and only those are compared with
//! the stored manifest, so at rest it makes no call at all. `check` finds the drift of one object,
//! with the help of the pure comparisons in `compare`. `pacing` decides when the next check runs.
//! `unknown_fields` lists the few objects that are also checked while they do not change.

mod check;
mod compare;
mod pacing;
mod unknown_fields;
mod watcher;

pub use watcher::DriftWatcher;
