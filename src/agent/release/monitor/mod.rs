//! Knows the health of live objects and notices their changes, without a call for each object.
//!
//! There is one watch for each kind in use, which lasts while anything holds it. Start at
//! `watches`, whose `Monitor` hands out the handle in `tracked` for each object of a release.
//! Behind it, the task in `kind_watch` turns each event into a verdict and a fingerprint, and
//! stores those in a `table`. The objects themselves are never kept.
//!
//! `pods` and `refusals` explain why a workload is not healthy, and `jobs` remembers how an
//! expiring Job ended. `state` tells when the agent's own Secrets change, and `registry` shares the
//! watches. `readiness` says when Helm 3 would stop waiting for a workload.
//!
//! `claims` tells a claim that waits for its first consumer from one that cannot be bound, and
//! `stalls` notices a StatefulSet whose update waits for a pod.

mod claims;
mod fingerprint;
mod jobs;
mod kind_watch;
mod pods;
mod readiness;
mod refusals;
mod registry;
mod stalls;
mod state;
mod table;
mod tracked;
mod watches;

pub use fingerprint::{Fingerprint, WriteResult, describe_unknown_fields};
pub use kind_watch::KindWatch;
pub use readiness::HelmReadiness;
pub use state::StateWatch;
pub use table::LatestRevision;
pub use tracked::TrackedObject;
pub use watches::Monitor;
