//! What a release deploys: a Helm chart with its values, or plain objects.

use std::collections::BTreeMap;

use crate::{ChartRef, DataReference, Sensitive, Values};

/// What a release deploys. [`crate::carrier`] says how it is stored and sent.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ReleaseContent {
    /// One entry of a profile's `helmCharts`.
    Chart {
        chart: ChartRef,
        /// The values, with their templates rendered and the hub's `valuesFrom` merged in.
        values: Values,
        /// Secrets at the site, whose values override `values`.
        site_values: Vec<DataReference>,
    },
    /// All the objects of a profile's `policyRefs`.
    Objects(PlainObjects),
}

impl ReleaseContent {
    /// Makes the content of a chart that takes no values from the site.
    pub fn chart(chart: ChartRef, values: Values) -> Self {
        Self::Chart {
            chart,
            values,
            site_values: Vec::new(),
        }
    }

    /// Returns the Secrets at the site that hold values for the chart. Plain objects have none.
    pub fn site_values(&self) -> &[DataReference] {
        match self {
            Self::Chart { site_values, .. } => site_values,
            Self::Objects(_) => &[],
        }
    }

    /// Returns the ids of the plain objects, in sorted order. A chart has none.
    pub fn object_ids(&self) -> impl Iterator<Item = &String> {
        let objects = match self {
            Self::Chart { .. } => None,
            Self::Objects(objects) => Some(objects.by_id()),
        };
        objects.into_iter().flat_map(BTreeMap::keys)
    }
}

/// Each object as one line of JSON, under its displayed [`crate::DocumentId`].
pub type ObjectsById = BTreeMap<String, String>;

/// Kubernetes objects that are deployed as they are, with no template to run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PlainObjects {
    by_id: Sensitive<ObjectsById>,
    /// The hub's archive of the [`crate::carrier`] chart, which only the encodings need.
    pub(super) carrier: ChartRef,
}

impl PlainObjects {
    /// `carrier` is the archive that the hub's catalog has for [`crate::carrier::catalog_request`].
    pub fn new(by_id: ObjectsById, carrier: ChartRef) -> Self {
        Self {
            by_id: Sensitive::new(by_id),
            carrier,
        }
    }

    /// Returns the objects. They may be Secrets, so keep their text out of logs and messages.
    pub fn by_id(&self) -> &ObjectsById {
        self.by_id.expose()
    }

    /// Returns the content of the same release with other objects.
    pub fn with_objects(&self, by_id: ObjectsById) -> Self {
        Self::new(by_id, self.carrier.clone())
    }

    /// Returns a copy with only the objects that `keep` accepts. It is given each id and text.
    pub fn filtered(&self, keep: impl Fn(&str, &str) -> bool) -> Self {
        let kept = self
            .by_id()
            .iter()
            .filter(|(id, text)| keep(id, text))
            .map(|(id, text)| (id.clone(), text.clone()));
        self.with_objects(kept.collect())
    }
}
