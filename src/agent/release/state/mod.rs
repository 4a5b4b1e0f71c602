//! What the agent stores about each release, besides Helm's records.
//!
//! Start at `ledger`, which is written before each operation so that the next attempt can finish
//! what a killed one began. `record_copy` is the agent's copy of the deployed Helm record, and
//! `upkeep` keeps both in place while a release is at rest.

mod ledger;
mod record_copy;
mod upkeep;

pub use ledger::{
    AppliedRevision, AtomicRollback, HookLeftover, InputDigests, Intent, Ledger, UninstallProgress,
};
pub use record_copy::{RecordCopy, record_decoding_permit};
pub use upkeep::{StateUpkeep, record_job_outcomes, store_masks};
