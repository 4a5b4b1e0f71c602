//! Renders Helm charts to Kubernetes objects, with the same bytes as Helm. Every chart is treated
//! as untrusted input, and is rendered within limits on time and memory.
//!
//! Start with [`chart`], which loads a chart, merges its values, runs its templates and splits the
//! result into objects. It is built on Rust versions of the Go libraries that Helm uses:
//!
//! - [`template`] is Go's `text/template`, with Sprig's and Helm's functions.
//! - [`yaml`] reads and writes YAML as go-yaml does.
//! - [`version`] reads versions and ranges as Masterminds/semver does.
//! - [`golang`] has the parts of Go's standard library whose exact behaviour a chart can see.
//!
//! [`process`], [`heap`] and [`text`] are small helpers that other crates use too.

pub mod chart;
pub mod golang;
pub mod heap;
pub mod process;
pub mod template;
pub mod text;
pub mod version;
pub mod yaml;
