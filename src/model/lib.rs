//! The product's vocabulary. Values are checked once, when they are made, and nothing here does I/O.

/// A part of a manifest. It serialises under the manifest's field names, and leaves out what has its default.
macro_rules! sparse {
    ($(#[$meta:meta])* pub struct $name:ident { $($(#[$field_meta:meta])* pub $field:ident: $type:ty,)* }) => {
        $(#[$meta])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase", default)]
        pub struct $name {
            $($(#[$field_meta])* #[serde(skip_serializing_if = "super::is_default")] pub $field: $type,)*
        }
    };
}

mod assignment;
mod census;
mod chart_entry;
mod chart_options;
mod check;
mod classifier;
mod digest;
mod document;
mod exclusion;
pub mod health;
mod image;
mod journal;
mod labels;
pub mod manifest;
mod names;
mod object_id;
mod operator;
mod options;
pub mod patch;
mod plan;
mod profile;
mod references;
mod repository;
mod revision;
mod rollout;
mod rule;
mod secret;
mod status;
pub mod text;

pub use assignment::*;
pub use census::*;
pub use chart_entry::*;
pub use chart_options::*;
pub use check::*;
pub use classifier::*;
pub use digest::*;
pub use document::*;
pub use exclusion::*;
pub use image::*;
pub use journal::*;
pub use labels::*;
pub use names::*;
pub use object_id::*;
pub use operator::*;
pub use options::*;
pub use plan::*;
pub use profile::*;
pub use references::*;
pub use repository::*;
pub use revision::*;
pub use rollout::*;
pub use rule::*;
pub use secret::*;
pub use status::*;
pub use towline_render::chart::MAX_CHART_BYTES;

/// A value that breaks a rule. The text names the value and the rule.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Invalid(pub String);

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
