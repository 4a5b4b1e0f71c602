//! The leader's tasks that look at the cluster itself, and not at one release. They are
//! independent of each other, and write nothing to the cluster.

mod api_server;
mod census;
mod facts;

pub use api_server::ApiServerCheck;
pub use census::CensusTaker;
pub use facts::FactCollector;
