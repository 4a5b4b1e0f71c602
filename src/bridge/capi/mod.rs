//! What is particular to Cluster API's clusters. Their labels and data go to the hub, and the
//! labels that the hub derives come back.
//!
//! Start at `manifest`, which says what the hub gets. `related` adds the objects that a cluster
//! points at, `labels` keeps the bridge's labels apart from an operator's, and `bootstrap` has
//! Cluster API install the agent.

mod bootstrap;
mod labels;
mod manifest;
mod related;

pub use bootstrap::{AgentInstaller, check_agent_values, revoke_tokens};
pub use labels::{cluster_id, label_patch};
pub use manifest::manifest_of;
pub use related::{read_related_objects, related_names_in};
