//! The inside of the `towline` binary. Nothing here is a public API: build on the command line,
//! the manifests and the protocol instead.
#![doc(hidden)]

pub mod agent;
pub mod bridge;
pub mod bundle;
pub mod chart;
pub mod cli;
pub mod client;
pub mod console;
pub mod expand;
pub mod golang;
pub mod health;
pub mod heap;
pub mod hub;
pub mod images;
pub mod manifest;
pub mod model;
pub mod net;
pub mod patch;
pub mod plan;
pub mod process;
pub mod release;
pub mod source;
pub mod store;
pub mod template;
pub mod text;
pub mod trust;
pub mod version;
pub mod wire;
pub mod yaml;
