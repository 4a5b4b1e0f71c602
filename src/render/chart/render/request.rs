//! What a render is given, and what it may ask for while it runs.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::capabilities::ClusterCapabilities;
use crate::chart::output::RenderOutput;

/// Everything that a [`super::Renderer`] needs for one render.
#[derive(Clone, Copy)]
pub struct RenderRequest<'a> {
    pub inputs: &'a RenderInputs,
    /// The chart's `.tgz` archive.
    pub archive: &'a [u8],
    /// The user's values, as YAML.
    pub values: &'a str,
}

/// What a render depends on, besides the chart and its values.
#[derive(Clone, Serialize, Deserialize)]
pub struct RenderInputs {
    /// The release's name, for `.Release.Name`.
    pub name: String,
    /// The release's namespace, for `.Release.Namespace`.
    pub namespace: String,
    /// Helm's revision number, for `.Release.Revision`.
    pub revision: u32,
    /// Whether this is an upgrade, rather than an install.
    pub is_upgrade: bool,
    /// Whether the values are validated against `values.schema.json`.
    pub checks_schema: bool,
    /// Whether the notes include those of subcharts.
    pub sub_notes: bool,
    /// What `.Capabilities` says about the cluster.
    pub cluster: Arc<ClusterCapabilities>,
}

/// The arguments of a template's call to `lookup`.
#[derive(Serialize, Deserialize)]
pub struct LookupQuery {
    pub api_version: String,
    pub kind: String,
    /// It is empty for a cluster-scoped kind, or to list across all namespaces.
    pub namespace: String,
    /// If it is empty, the call asks for a list.
    pub name: String,
}

/// The object or list that a [`LookupQuery`] found, or an empty object if it found nothing. The
/// error is the message with which the template fails if the cluster cannot answer.
pub type LookupResult = Result<serde_json::Value, String>;

/// A render's documents, and the default values of the chart and its subcharts.
pub type OutputAndDefaults = (RenderOutput, serde_json::Value);
