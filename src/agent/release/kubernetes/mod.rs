//! Access to the API server, for objects of any kind. Nothing here knows how a release is deployed.
//!
//! Start at `client`, which makes the calls. An `ObjectRef` names an object as a manifest does, and
//! `discovery` resolves it to an `ApiTarget`, which has a URL. `access` bundles the two for the
//! steps on one release. `metadata` and `managed_fields` read what the API server returns.
//! `api_services` keeps an APIService that is down from holding up discovery.
//!
//! `secrets` uses Secrets as storage, and `state_store` keeps the agent's own state in them.
//! `watch` follows a kind without end, `deleted` recovers the last state of an object that is gone,
//! and `events` writes Kubernetes Events.

mod access;
mod api_services;
mod client;
mod deleted;
mod discovery;
mod events;
pub mod managed_fields;
pub mod metadata;
mod object_ref;
mod secrets;
mod state_store;
mod target;
pub mod watch;

pub use access::ClusterAccess;
pub use client::{ApiServer, PatchMode, WriteMode, call_api};
pub use discovery::Discovery;
pub use events::{EventRecorder, EventType};
pub use object_ref::{ObjectRef, is_safe_query};
pub use secrets::{SecretMetadata, SecretStorage, decode_secret_value, fold_string_data};
pub use state_store::{STATE_KIND_LABEL, StateKind, StateStore};
pub use target::{ApiTarget, LiveObject};
