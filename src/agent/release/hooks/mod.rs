//! Helm's hooks.
//!
//! Start at `schedule`, which works out from a record which hooks an operation runs, and in what
//! order. `run` runs those of one event, `outcome` reads how one ended, and `pod_failure` explains
//! one whose pod fails or is stuck.
//!
//! `lifetime` creates and deletes their objects, with the rules for claims and volumes in
//! `storage`. `leftovers` notes in the ledger what an attempt that is cut short may leave, and
//! deletes it later.

mod leftovers;
mod lifetime;
mod outcome;
mod pod_failure;
mod run;
mod schedule;
mod storage;

pub use leftovers::{LeftoverSelection, delete_hook_leftovers, expect_hook_leftovers};
pub use pod_failure::diagnose_pod;
pub use run::HookRunner;
pub use schedule::{HookEvent, ScheduledHook, schedule_hooks};
