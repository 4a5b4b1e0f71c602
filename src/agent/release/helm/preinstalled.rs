//! Turns the agent's chart into plain objects that look like an installed release, for something
//! other than Helm or towline to create.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use towline_model::{Labels, ReleaseKey};
use towline_render::chart::{
    Chart, ClusterCapabilities, RenderInputs, RenderRequest, RenderedChart, Renderer,
};
use towline_render::yaml;

use super::marks::set_owning_release;
use super::record::{Record, RecordPosition};
use super::revision::RevisionStatus;
use super::storage::{RECORD_DATA_KEY, RECORD_SECRET_TYPE};
use crate::release::error::{Error, Result};
use crate::release::own_release::agent_namespace_object;

/// Returns the release's Namespace, its objects, and the Secret with the record of revision 1.
///
/// The chart must have no hooks, and each of its objects must name its namespace.
pub async fn preinstalled_objects(
    archive: &[u8],
    key: &ReleaseKey,
    values: Map<String, Value>,
) -> Result<Vec<Value>> {
    let rendered = render_offline(archive, key, &values).await?;
    let namespace = agent_namespace_object(key.namespace.as_str(), &values.clone().into());
    let position = RecordPosition {
        key,
        number: 1,
        base: None,
        overwrites: None,
        labels: &Labels::new(),
    };
    let mut record = Record::new(&Chart::load(archive)?, values, rendered, position)?;
    record.set_status(RevisionStatus::Deployed, Some("Install complete"));

    let mut objects = vec![namespace];
    for object in record.objects(key)? {
        let mut json = object.to_json();
        set_owning_release(&mut json, key);
        objects.push(json);
    }
    objects.push(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": RECORD_SECRET_TYPE,
        "metadata": {
            "name": record.secret().name,
            "namespace": key.namespace,
            "labels": record.secret().labels,
        },
        "data": {RECORD_DATA_KEY: BASE64_STANDARD.encode(record.encode()?)},
    }));
    Ok(objects)
}

/// Renders a first install without a cluster, so every `lookup` finds nothing.
async fn render_offline(
    archive: &[u8],
    key: &ReleaseKey,
    values: &Map<String, Value>,
) -> Result<RenderedChart> {
    let inputs = RenderInputs {
        name: key.name.to_string(),
        namespace: key.namespace.to_string(),
        revision: 1,
        is_upgrade: false,
        checks_schema: true,
        sub_notes: false,
        cluster: ClusterCapabilities::offline(None, Vec::new())?.into(),
    };
    let request = RenderRequest {
        inputs: &inputs,
        archive,
        values: &yaml::to_flow(&values.clone().into()),
    };
    Renderer::new(None, None)
        .render(request, async |_| Ok(json!({})))
        .await
        .map_err(|error| Error::new("cannot render the chart", error))
}
