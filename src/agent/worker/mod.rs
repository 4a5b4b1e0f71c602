//! Gives each release a worker of its own, so that one which is slow or failing delays no other.
//!
//! Start at `dispatcher`, which turns the stored assignment into one `order` for each release and
//! starts a worker whenever that changes. `reconcile` is a worker's loop: it makes attempts, and
//! asks `retries` what follows a failure. An attempt is a `deploy` or a `remove`, each of which
//! waits for its `windows`, for its `images` and at its `gates`. Once a release is applied, its
//! worker stays to `maintain` it. `remedies` has what an operator allows for a stuck release, and
//! `neighbours` tells one release what the others are about to do.
//!
//! A worker can be aborted at any await. The steps themselves are in [`crate::release`], and each
//! of them can be repeated.

mod context;
mod deploy;
mod dispatcher;
mod gates;
mod images;
mod inputs;
mod maintain;
mod neighbours;
mod order;
mod queue;
mod reconcile;
mod remedies;
mod remove;
mod retries;
mod windows;

pub use context::WorkerContext;
pub use dispatcher::Dispatcher;
pub use inputs::{objects_of_other_profiles, with_site_values};
pub use remedies::with_advice;
