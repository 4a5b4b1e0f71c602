//! The objects that operators apply to the hub.
//!
//! Start with [`Profile`], which says what to install on which clusters. Its parts are in
//! `helm_chart`, `chart_options`, `references`, `check` and `object_filter`. The other kinds are
//! [`Rollout`], [`Window`], [`Registry`], [`Classifier`], [`HealthRule`], [`Secret`] and
//! [`Document`].
//!
//! Profiles and Classifiers are Project Sveltos's kinds, and serialise under its field names. The
//! `Deserialize` implementations here are for reading stored data back. What an operator writes
//! goes through [`crate::manifest`] instead, which validates it and reports line numbers.

mod chart_options;
mod check;
mod classifier;
mod document;
mod health_rule;
mod helm_chart;
pub(crate) mod image_prefix;
mod object_filter;
mod object_id;
mod profile;
mod references;
mod registry;
mod release_options;
mod repository;
mod rollout;
mod secret;
mod share;
mod targeting;
mod window;

pub use chart_options::*;
pub use check::*;
pub use classifier::*;
pub use document::*;
pub use health_rule::*;
pub use helm_chart::*;
pub use object_filter::*;
pub use object_id::*;
pub use profile::*;
pub use references::*;
pub use registry::*;
pub use release_options::*;
pub use repository::*;
pub use rollout::*;
pub use secret::*;
pub use share::*;
pub use targeting::*;
pub use window::*;
