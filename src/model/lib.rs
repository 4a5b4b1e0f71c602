//! The types that the hub, the agent and the command line share, and the decoding of the manifests
//! that operators write.
//!
//! The types are all exported from the crate's root. Read them in the order in which data flows:
//!
//! 1. `spec/` is what an operator applies to the hub. Start with [`Profile`].
//! 2. `planning/` is what the hub makes of that: a [`RevisionHistory`] for each profile, a [`Plan`]
//!    for each cluster, and within the plan the [`Assignment`] that the cluster's agent is sent.
//! 3. `reporting/` is what an agent sends back. Start with [`Report`].
//!
//! The files beside this one hold the values that all three use, such as names, labels and digests.
//! Such a value is validated once, when it is made.
//!
//! Three modules hold logic. [`manifest`] decodes files into the types of `spec/`, [`patch`]
//! applies Kustomize patches, and [`health`] judges Kubernetes objects. The crate's only I/O is in
//! [`health`], which runs scripts in a child process.
//!
//! Most of these types are stored, hashed or sent as JSON. Their serde names and the order of their
//! fields are therefore fixed: rename a field only together with `#[serde(rename)]`.

/// Declares a struct that serialises with camelCase field names, and leaves out every field that
/// has its default value. A missing field deserialises to its default.
macro_rules! sparse_struct {
    (
        $(#[$meta:meta])*
        pub struct $name:ident {
            $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, Eq)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", default)]
        pub struct $name {
            $(
                $(#[$field_meta])*
                #[serde(skip_serializing_if = "crate::is_default")]
                pub $field: $type,
            )*
        }
    };
}

mod capabilities;
mod digest;
pub mod health;
mod images;
mod labels;
pub mod manifest;
mod names;
mod operator;
pub mod patch;
mod planning;
mod release_key;
mod reporting;
mod sensitive;
mod spec;
pub mod text;

pub use capabilities::*;
pub use digest::*;
pub use images::*;
pub use labels::*;
pub use names::*;
pub use operator::*;
pub use planning::*;
pub use release_key::*;
pub use reporting::*;
pub use sensitive::*;
pub use spec::*;
pub use towline_render::chart::MAX_CHART_BYTES;

/// The error for a value that fails validation. Its text names the value and the rule that it
/// breaks, and is meant for the person who wrote the value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

/// The predicate for serde's `skip_serializing_if`.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
