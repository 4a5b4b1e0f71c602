//! Sees to it that data outlives its release, and can still be opened by the next one.
//!
//! Before objects are deleted, `protect` finds the volumes and other data that would go with them,
//! by way of the heuristics in `usage` and the owner references in `owners`. It detaches that data
//! from its owners, and `passwords` labels the Secrets that may open it, so that they stay too.
//!
//! When the chart is installed again, `kept_secrets` finds those Secrets, and `generated_values`
//! puts their passwords in the place of the ones that the chart has just generated.

mod generated_values;
mod kept_secrets;
mod owners;
mod passwords;
mod protect;
mod usage;

pub use kept_secrets::KeptSecrets;
pub use protect::{DataPolicy, PlannedDeletion, ProtectedData, list_data_near, protect_data};
pub use usage::may_use_data;
