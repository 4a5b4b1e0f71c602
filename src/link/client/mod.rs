//! An operator's connection to the hub's Admin API, for the commands, the web page and the bridge.
//!
//! Start at [`HubAddress::connect`], which reads the operator config and returns a [`HubClient`]. A
//! single gRPC call is made as `call(client.admin().some_method(request))`, which adds a timeout
//! and turns the gRPC status into a [`ClientError`]. Whatever takes more than one call has a file
//! of its own:
//!
//! - `progress` follows a slow call at the hub, to show its plan and to give it the time it needs.
//! - `lists` reads whole lists, page by page.
//! - `charts` pushes and pulls chart archives.
//! - `fleet` keeps a live copy of the hub's clusters and profiles.
//! - [`backup`] writes and reads backup files.
//! - [`tunnel`] serves a cluster's API server on a loopback port.
//! - [`wait`] polls until clusters or a profile meet a condition.

mod address;
pub mod backup;
mod calls;
mod charts;
mod error;
mod fleet;
mod lists;
mod operators;
mod progress;
pub mod tunnel;
pub mod wait;

pub use address::HubAddress;
pub use calls::{HubClient, call, collect};
pub use error::{BoxError, ClientError, ConfigError, Unconfirmed, Unreachable};
pub use fleet::{FleetCache, follow_fleet};
pub use lists::{ClusterCensus, ClusterWithApplicants};
pub use progress::{NewPlanDisplay, PlanDisplay};
