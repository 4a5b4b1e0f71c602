//! How plain objects are written in formats that know only charts.
//!
//! The link's protocol, bundles, the hub's stored plans and Helm's records all describe a release
//! as a chart and its values. There, [`PlainObjects`] are written as the carrier chart,
//! `resources` 1.0.0, with the values `{"objects":{ID:TEXT,...}}`. That chart's one template prints
//! each text as a document.
//!
//! None of this may change by a byte. Plans and ledgers hold digests of it, so a change would give
//! every such release a new revision. Agents of earlier versions also fetch the chart and run its
//! template. That is why the hub serves and bundles the archive, and why an agent stores it
//! although it never reads it: the agent could be rolled back at a site that has no link.
//!
//! The archive's digest depends on the build that packed it. It is therefore always carried over
//! from the hub's catalog, and never computed from [`pack`].

mod release_json;

use std::borrow::Cow;
use std::io;

use serde::Deserialize;
use serde_json::{Value, json};
use towline_render::chart::{self, RenderedChart};

use crate::{
    ChartRef, ChartRequest, DataReference, ObjectsById, PlainObjects, ReleaseContent, ReleaseKey,
    Repository, RepositoryAccess, Values,
};

/// The chart's name, under which statuses and `helm list` show plain objects.
pub const NAME: &str = "resources";
/// The chart's version, which is shown beside [`NAME`].
pub const VERSION: &str = "1.0.0";
/// The repository under which the hub's catalog files the chart. It is not a URL, so no profile can
/// name it.
pub const REPOSITORY: &str = "towline";

const TEMPLATE_PATH: &str = "templates/objects.yaml";
const TEMPLATE: &str = "{{- range .Values.objects }}\n---\n{{ . }}\n{{- end }}\n";

/// Returns the request that finds the chart in the hub's catalog.
pub fn catalog_request() -> ChartRequest {
    ChartRequest {
        repository: Repository::unchecked(REPOSITORY),
        name: NAME.to_owned(),
        version: VERSION.to_owned(),
        access: RepositoryAccess::default(),
        fetches_dependencies: false,
        signer: None,
    }
}

/// Builds the chart as a gzipped tar archive.
pub fn pack() -> io::Result<Vec<u8>> {
    let metadata = format!("apiVersion: v2\nname: {NAME}\nversion: {VERSION}\n");
    chart::pack_files(&[("Chart.yaml", &metadata), (TEMPLATE_PATH, TEMPLATE)])
}

/// The carrier chart's values.
#[derive(Deserialize)]
struct CarrierValues {
    objects: ObjectsById,
}

impl PlainObjects {
    /// Returns the manifest and the hooks for a Helm record, exactly as the carrier chart renders
    /// them. It runs no template.
    pub fn to_manifest(&self) -> Result<RenderedChart, chart::Error> {
        let mut documents = String::new();
        for text in self.by_id().values() {
            documents.extend(["---\n", text, "\n"]);
        }
        RenderedChart::from_documents(&format!("{NAME}/{TEMPLATE_PATH}"), &documents)
    }

    /// Returns the carrier chart's values for these objects.
    pub fn carrier_values(&self) -> Value {
        json!({"objects": self.by_id()})
    }
}

impl ReleaseContent {
    /// Returns the chart that the release is encoded, stored and listed with. For plain objects
    /// that is the carrier.
    pub fn encoded_chart(&self) -> &ChartRef {
        match self {
            Self::Chart { chart, .. } => chart,
            Self::Objects(objects) => &objects.carrier,
        }
    }

    /// Returns the text of the values that go with [`Self::encoded_chart`]. It may hold secrets.
    pub fn encoded_values(&self) -> Cow<'_, str> {
        match self {
            Self::Chart { values, .. } => Cow::Borrowed(values.expose()),
            Self::Objects(objects) => Cow::Owned(objects.carrier_values().to_string()),
        }
    }

    /// Reads the content of the release `key` from its encoded parts.
    ///
    /// It is taken for plain objects only if they encode to the same parts again. Anything else
    /// stays a chart, so that values which this version cannot read never pass for an empty set of
    /// objects, which would delete them all.
    pub fn decode(
        key: &ReleaseKey,
        chart: ChartRef,
        values: Values,
        site_values: Vec<DataReference>,
    ) -> Self {
        let is_carrier = key.is_resources() && chart.name == NAME && chart.version == VERSION;
        if is_carrier
            && site_values.is_empty()
            && let Ok(CarrierValues { objects }) = serde_json::from_str(values.expose())
        {
            let content = Self::Objects(PlainObjects::new(objects, chart.clone()));
            if content.encoded_values() == *values.expose() {
                return content;
            }
        }
        Self::Chart {
            chart,
            values,
            site_values,
        }
    }
}

#[cfg(test)]
mod tests;
