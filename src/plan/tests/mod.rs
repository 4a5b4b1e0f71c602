//! Tests that take the whole crate through a story, on a fleet in memory.
//!
//! `fleet` plays the hub and its agents, and `fixtures` makes manifests and summarises plans.
//! `stored_fleet` repeats all planning incrementally, and checks that the result is the same.
//! `simulation` runs random stories. Every other file has the stories about one subject.

mod assignments;
mod away;
mod bypasses;
mod classifiers;
pub(crate) mod fixtures;
mod fleet;
mod incremental;
mod losses;
mod profiles;
mod rollouts;
mod simulation;
mod stored_fleet;
mod undos;
mod views;
mod windows;
