//! What all releases of a cluster share, and the work that belongs to no single operation.
//!
//! Start at `handles`, whose `Site` owns the clients, caches and watches, and passes each of these
//! jobs just what it needs:
//!
//! - `checks` answers a profile's checks and a Classifier's selectors.
//! - `secrets` reads the values in SiteSecrets.
//! - `webhooks` finds the admission webhook that blocks a release.
//! - `census` counts nodes and other tools' releases, from what `census_watch` has seen.

mod census;
mod census_watch;
mod checks;
mod handles;
mod secrets;
mod webhooks;

pub use census::RecordSummaryCache;
pub use census_watch::CensusObservations;
pub use checks::WhenAbsent;
pub use handles::Site;
