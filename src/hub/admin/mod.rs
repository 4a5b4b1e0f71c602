//! The operators' commands. Each function takes a request of `AdminService` and gives its response.
//!
//! A command that writes checks its request, begins a `reconciler::Change`, edits the transaction,
//! replans, and commits with an entry in the audit log. `clusters::create` is a short example.
//! Callers have been authenticated before they get here.

pub mod applicants;
pub mod authorities;
pub mod backup;
pub mod bundles;
pub mod charts;
pub mod clusters;
mod common;
pub mod diff;
mod forecast;
pub mod images;
pub mod labels;
pub mod lists;
pub mod manifests;
pub mod operators;
pub mod pins;
pub mod rollouts;
pub mod tokens;
pub mod unblock;
