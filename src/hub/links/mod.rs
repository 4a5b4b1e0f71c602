//! Which agents are connected, and how to reach them.
//!
//! A link is the one live stream between a cluster's agent and a hub. Start with `registry`, which
//! holds the links of this process. `connectivity` adds what the database says of other replicas'
//! links, by the rules in `liveness`. `router` passes a probe, a preview or a call for a tunnel to
//! an agent at any replica. The stream itself is served by `crate::session`.

mod connectivity;
pub mod liveness;
mod previews;
mod registry;
mod router;

pub use connectivity::{Connectivity, ObservedCluster};
pub use previews::Previews;
pub use registry::{Link, Links};
pub use router::AgentRouter;
