//! A release as plain objects, for something other than Helm or towline to create.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};
use towline_model::{Labels, ReleaseKey};
use towline_render::chart::{Chart, Cluster, Inputs, RenderRequest, Renderer};

use super::apply::mark;
use super::decide::Status;
use super::record::{Record, Slot};
use super::{Error, Result};

/// Its namespace, its objects and its record. The chart must have no hooks, and each object must name its namespace.
pub async fn as_installed(
    archive: &[u8],
    key: &ReleaseKey,
    values: Map<String, Value>,
) -> Result<Vec<Value>> {
    let inputs = Inputs {
        name: key.name.to_string(),
        namespace: key.namespace.to_string(),
        revision: 1,
        is_upgrade: false,
        checks_schema: true,
        sub_notes: false,
        cluster: Cluster::offline(None, Vec::new())?.into(),
    };
    let request = RenderRequest {
        inputs: &inputs,
        archive,
        values: &towline_render::yaml::to_flow(&values.clone().into()),
    };
    let rendered = Renderer::new(None, None)
        .render(request, async |_| Ok(json!({})))
        .await;
    let rendered = rendered.map_err(|error| Error::new("cannot render the chart", error))?;
    let slot = Slot {
        key,
        revision: 1,
        base: None,
        replaces: None,
        labels: &Labels::new(),
    };
    let mut record = Record::draft(&Chart::load(archive)?, values, rendered, slot)?;
    record.set_status(Status::Deployed, "Install complete");
    let mut objects =
        vec![json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": key.namespace}})];
    for object in record.objects(key)? {
        mark(objects.push_mut(object.value()), key);
    }
    objects.push(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "helm.sh/release.v1",
        "metadata": {"name": record.stored().name, "namespace": key.namespace, "labels": record.stored().labels},
        "data": {"release": BASE64_STANDARD.encode(record.encode()?)},
    }));
    Ok(objects)
}
