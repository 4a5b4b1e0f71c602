//! What a person at a site does to its agent, with a kubeconfig and no hub.
//!
//! This code runs in the command line, and not in the agent's pod. It reaches the agent only
//! through Secrets in the agent's namespace: it reads the status that the leader publishes there,
//! and writes requests that the leader answers.
//!
//! Start at [`AgentLocator`], which finds the agent and returns a [`LocalAgent`]. On top of that:
//!
//! - `status` reads what `towline status` shows.
//! - `releases` holds, rolls back and resumes a release, and waits for releases to be healthy.
//! - `install` installs the agent's own chart on a bare cluster.
//! - [`import`] checks a bundle, delivers its images and hands it to the agent.
//! - `receipt` asks the agent for a receipt to take back to the hub.

mod connection;
mod error;
pub mod import;
mod install;
mod receipt;
mod releases;
mod status;

pub use connection::{AGENT_TIMEOUT, AgentLocator, LocalAgent};
pub use error::LocalError;
pub use install::{AgentInstallation, DEFAULT_AGENT_RELEASE};
pub use receipt::{WrittenReceipt, write_receipt};
pub use releases::{HoldAction, ReleaseQuery, change_hold};
pub use status::LocalStatus;
