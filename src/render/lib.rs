//! Renders Helm charts to Kubernetes objects, with the same bytes as Helm. Charts are untrusted input.

pub mod chart;
pub mod golang;
pub mod heap;
pub mod process;
pub mod template;
pub mod text;
pub mod version;
pub mod yaml;
