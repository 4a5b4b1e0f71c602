//! The hub: gRPC services on one TLS port, over one database that other replicas may share.
//!
//! Start reading at `server.rs`, which opens the database, builds the `Hub`, starts the background
//! tasks and serves. The modules form layers, and each uses only those that are listed below it.
//!
//! | Module | Its job |
//! | --- | --- |
//! | `server` | Start-up and shutdown. |
//! | `services` | The gRPC edge. Nothing else but `peers` knows of tonic. |
//! | `admin` | The operators' commands, such as `apply` and `get clusters`. |
//! | `session` | The long-lived stream of one connected agent. |
//! | `tasks`, `metrics` | Background work, and what Prometheus scrapes. |
//! | `hub` | The handles of all parts below, in one struct. |
//! | `enrolment` | Trades join tokens for certificates. |
//! | `reports` | Stores what agents report. |
//! | `images` | Fetches the images of releases, and hands them and their deltas to sites. |
//! | `content` | Fetches charts and remote manifests, and serves chart archives. |
//! | `reconciler` | Writes a change together with the assignments that follow from it. |
//! | `peers` | Hands planning work to the other replicas, and takes theirs. |
//! | `progress` | Counts how far the plan of an operator's call has come. |
//! | `links` | Knows which agents are connected, and passes requests to them. |
//! | `access`, `keys` | Who may call, and the CAs that vouch for them. |
//! | `data_dir` | The files on disk, and the commands that work on them without a running hub. |
//! | [`store`] | The database, and its copy in memory. |
//!
//! An `apply` goes from `services::admin` to `admin::manifests`, which saves the objects in a
//! `reconciler::Change` and replans the clusters. The commit wakes the `session` of each cluster
//! that changed, which sends the new assignment. The agent's answer comes back through that session
//! to `reports::ReportWriter`.

mod access;
mod admin;
mod availability;
mod clock;
mod content;
mod counters;
mod data_dir;
mod enrolment;
mod error;
mod event;
mod hub;
mod images;
mod keys;
mod links;
mod metrics;
mod peers;
mod progress;
mod reconciler;
mod reports;
mod server;
mod services;
mod session;
mod settings;
mod startup;
pub mod store;
mod supervisor;
mod tasks;

pub use data_dir::{
    ConfirmationOutcome, CredentialChoice, RestoredBackup, accept_loss, confirm_credentials,
    make_keys, new_admin_config, restore, write_private_file,
};
pub use images::{BlobLocation, InvalidBlobLocation};
pub use reconciler::serve_parent;
pub use server::run;
pub use settings::HubSettings;
