//! What the end-to-end tests, the comparisons and the benchmarks share.
//!
//! Start with [`Hub`], which runs a hub and an operator's commands, and [`Site`], which runs an
//! agent on a [`Cluster`]. `charts` builds charts and manifests, and `assertions` waits for
//! conditions. The other files each wrap one server or proxy that some tests need.
//!
//! All traffic stays on loopback, and every process ends when its handle is dropped.

mod admission;
mod api_proxy;
mod assertions;
mod browser;
mod certificates;
mod charts;
mod cluster;
mod corpus_case;
mod environment;
mod front;
mod hub;
mod mirror;
mod nginx;
mod object_storage;
mod packed_images;
mod pgbouncer;
#[path = "../../rig/postgres.rs"]
mod postgres;
mod process;
mod raw_link;
mod registry;
mod registry_images;
mod repository;
mod simulated_agents;
mod site;
mod slow_link;
mod tcp_proxy;

pub use admission::AdmissionPolicy;
pub use api_proxy::{ApiProxy, Fault};
pub use assertions::*;
pub use browser::Browser;
pub use charts::*;
pub use cluster::Cluster;
pub use corpus_case::CorpusCase;
pub use environment::*;
pub use front::{Call, Front, Reply};
pub use hub::Hub;
pub use mirror::Mirror;
pub use nginx::Nginx;
pub use object_storage::ObjectStorage;
pub use packed_images::PackedLayer;
pub use pgbouncer::PgBouncer;
pub use postgres::Postgres;
pub use process::{Daemon, Outcome, run, shift_clock, towline};
pub use raw_link::{RawLink, ReportFlood};
pub use registry::Registry;
pub use registry_images::untar;
pub use repository::Repository;
pub use simulated_agents::SimulatedFleet;
pub use site::{Site, exists, start_hub_and_agent, start_hub_and_agent_on, with_drift_repair};
pub use slow_link::SlowLink;
pub use tcp_proxy::TcpProxy;
