//! The client for OCI registries. Charts, signatures and images all go through it, in both
//! directions. It follows the OCI distribution specification, and where registries depart from
//! that, it accepts what containerd or oras-go accepts.
//!
//! Start with [`RegistryClient`] in `client`, which sends the requests for one repository. Its
//! other methods are in `manifest`, `lists`, `download` and `upload`. Blobs are streamed, and are
//! never whole in memory unless the caller asks for that.
//!
//! `authorizer` answers a registry's `challenge` with `credentials` or with a `token`. The
//! credentials come from a Secret or from `stored_logins`, and both use `docker_config`.

mod authorizer;
mod challenge;
mod client;
mod credentials;
mod digest;
mod docker_config;
mod download;
mod error;
mod lists;
mod manifest;
mod reference;
mod stored_logins;
mod token;
mod upload;

pub use client::{Access, RegistryClient, Scheme, answers_at};
pub use credentials::Credentials;
pub use digest::{ContentDigest, InvalidDigest};
pub use docker_config::{DockerConfig, host_of};
pub use download::BlobDownload;
pub use error::{Error, Refusal};
pub use manifest::{Descriptor, Manifest, OCI_INDEX_MEDIA_TYPE};
pub use reference::Reference;
pub use stored_logins::StoredLogins;
