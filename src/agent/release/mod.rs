//! Installs, upgrades, watches and uninstalls Helm releases on one API server, without Helm.
//!
//! The intent goes into a release's ledger before each operation, and every step can be repeated.
//! So an operation may be dropped at any point, and the next one finishes the job.
//!
//! # How one install goes
//!
//! The worker calls [`ReleaseClient`], in `client.rs`, which only delegates.
//!
//! 1. `operations/survey.rs` compares the release with its ledger (`state`) and with Helm's records
//!    (`helm`), and finds it outdated. `operations/deploy.rs` leads the steps from here on.
//! 2. `render` turns the chart or the plain objects into a new record. It tells `masking` what in
//!    it came from Secrets.
//! 3. `operations/preflight.rs` refuses objects that belong to someone else.
//! 4. The ledger gets the intent, and every object that the install may make.
//! 5. `operations/runner.rs` writes the record as pending. It runs the pre-install `hooks`, applies
//!    the `objects` wave by wave, and prunes what is no longer wanted, of which `retention` keeps
//!    the data. Then it runs the post-install hooks.
//! 6. The record is marked as deployed, and `operations/settle.rs` notes that in the ledger. After
//!    a failure, `operations/recover.rs` undoes the install if it is atomic.
//! 7. From then on, `monitor` knows each object's health, and `drift` checks those that change.
//!
//! # The parts
//!
//! Each part uses only those above it.
//!
//! | Part | Its job |
//! | --- | --- |
//! | `error`, `json`, `concurrency`, `scope` | The error type, small helpers, the agent's limits |
//! | `kubernetes` | Calls, discovery, watches and Events; Secrets as storage |
//! | `helm` | Helm's records, manifests and marks; choosing the next revision |
//! | `masking` | Keeping secrets out of text |
//! | `attempt` | The deadlines and the progress reports of one attempt |
//! | `monitor` | Health and changes, from shared watches |
//! | `state` | The ledger, and the copy of the deployed record |
//! | `retention` | Keeping volumes and their passwords when objects are deleted |
//! | `objects` | Applying and deleting objects, and handing them to other releases |
//! | `stuck_pods` | Replacing the pod that holds up a StatefulSet's update |
//! | `hooks` | Running Helm's hooks |
//! | `render` | From a chart or plain objects to a record |
//! | `own_release` | The safeguards for upgrading the agent itself |
//! | `operations` | Survey, deploy, roll back and uninstall |
//! | `preview` | The diff of a change |
//! | `site` | What all releases share; checks, SiteSecrets, blocking webhooks and the census |
//! | `client` | The entry point for one release |
//! | `drift` | Finding and repairing drift |

mod attempt;
mod client;
mod concurrency;
mod drift;
mod error;
mod helm;
mod hooks;
mod json;
mod kubernetes;
mod masking;
mod monitor;
mod objects;
mod operations;
mod own_release;
mod preview;
mod render;
mod retention;
mod scope;
mod site;
mod state;
mod stuck_pods;

pub use attempt::ProgressNote;
pub use client::ReleaseClient;
pub use drift::DriftWatcher;
pub use error::{Error, Result};
pub use helm::preinstalled_objects;
pub use helm::values::needs_upgrade;
pub use kubernetes::{ApiServer, ObjectRef, SecretMetadata, StateKind, StateStore, call_api};
pub use masking::{Masks, Redactor};
pub use monitor::{Monitor, StateWatch, TrackedObject};
pub use objects::{Neighbour, NeighbourChange, Neighbours};
pub use operations::{
    DeployOutcome, EarlierAttempt, Removable, SurveyOutcome, forget_release, options_with_remedy,
};
pub use own_release::{ensure_agent_namespace, is_on_trial};
pub use preview::EarlierRelease;
pub use render::RenderSource;
pub use scope::{AgentScope, INSTALLER_NAME};
pub use site::{CensusObservations, RecordSummaryCache, Site, WhenAbsent};
pub use state::Ledger;
