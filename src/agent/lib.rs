//! The agent, which keeps the releases of one cluster as its assignment says.
//!
//! The link to the hub and imported bundles only fill the stored copy of the assignment. The
//! workers read only that copy, so they behave the same whether or not the hub can be reached.
//!
//! Start reading at `daemon`, which competes for the Lease, and then at `leader`, which builds the
//! leader's tasks and shows which handles each of them gets. An assignment then travels like this:
//!
//! ```text
//! link ─────┐
//!           ├─► state ─► worker ─► release ─► status ─► link, and the status Secret
//! requests ─┘
//! ```
//!
//! | Module | Its job |
//! | --- | --- |
//! | `settings` | Holds the flags of `towline agent`, which `src/cli/daemons/agent.rs` declares. |
//! | [`access`] | Reads a kubeconfig, and makes the clients for the API server. |
//! | `supervisor` | Owns the long-lived tasks, and sees each of them end or panic. |
//! | `leadership` | Elects the leader, and stops the writes of one that may have been replaced. |
//! | [`link`] | Enrols, and keeps a connection to the hub. |
//! | `requests` | Answers commands that are run at the site, such as importing a bundle. |
//! | `state` | Keeps the assignment, charts, keys and status in the agent's Secrets. |
//! | `images` | Keeps the releases' images on the nodes, and serves them to containerd. |
//! | `worker` | Runs one worker for each release, which orders and retries its operations. |
//! | [`release`] | Installs, upgrades, watches and uninstalls one Helm release. |
//! | `status` | Holds the status of each release and of the site, in memory. |
//! | `observers` | Gathers facts about the cluster itself. |
//! | `telemetry` | Answers readiness probes and Prometheus. |
//! | `self_upgrade` | Checks a new version of the agent before it takes over. |
//! | [`local`] | Runs in the command line at a site, and reaches the agent through its Secrets. |

pub mod access;
mod channels;
mod daemon;
mod images;
mod leader;
mod leadership;
mod lease;
pub mod link;
pub mod local;
mod observers;
pub mod release;
mod requests;
mod retry;
mod self_upgrade;
mod settings;
mod state;
mod status;
mod supervisor;
mod telemetry;
mod worker;

pub use daemon::run;
pub use images::{ImageStoreSettings, RuntimeSettings};
pub use requests::mailbox;
pub use settings::AgentSettings;
pub use state::blobs;
pub use state::head::delivered_images;
pub use status::site_status;
