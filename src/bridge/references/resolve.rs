//! Works out which objects a profile's references stand for, on all the clusters of the fleet.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_link::client::FleetCache;
use towline_link::wire::v1;
use towline_model::{SecretName, is_template};
use towline_plan::expand::{NameOrigin, TargetCluster, template_data};
use towline_render::template::{ProfileTemplates, limits};

use super::reference::ObjectReference;
use crate::bridge::error::{BridgeError, Result};

/// For how many clusters the templates run under one set of the renderer's limits.
const CLUSTERS_PER_BATCH: usize = 500;
/// The budget of steps for the templates of one reference on one cluster.
const STEPS_PER_REFERENCE: u64 = 100_000;

/// Returns the objects that `references` name on any cluster. A template that fails names nothing
/// here, since the hub reports it.
pub async fn resolve(
    references: BTreeSet<ObjectReference>,
    fleet: &FleetCache,
) -> Result<BTreeSet<ObjectReference>> {
    let mut namespaces = BTreeSet::from(["default"]);
    namespaces.extend(fleet.clusters.values().map(|one| one.namespace.as_str()));

    let mut resolved = BTreeSet::new();
    let mut templated = Vec::new();
    for reference in references {
        if is_template(&reference.name) || is_template(&reference.namespace) {
            templated.push(reference);
        } else if reference.namespace.is_empty() {
            resolved.extend(namespaces.iter().map(|namespace| ObjectReference {
                namespace: (*namespace).to_owned(),
                ..reference.clone()
            }));
        } else {
            resolved.insert(reference);
        }
    }

    if !templated.is_empty() {
        let clusters: Vec<_> = fleet.clusters.values().cloned().collect();
        for batch in clusters.chunks(CLUSTERS_PER_BATCH) {
            resolved.extend(render_within_limits(templated.clone(), batch.to_vec()).await?);
        }
    }
    resolved.retain(|one| is_safe_in_url(&one.namespace) && is_safe_in_url(&one.name));
    Ok(resolved)
}

/// Runs the templates on a thread of their own, since they are untrusted and may be slow.
async fn render_within_limits(
    references: Vec<ObjectReference>,
    clusters: Vec<Arc<v1::Cluster>>,
) -> Result<Vec<ObjectReference>> {
    let render_all = move || {
        let mut templates = ProfileTemplates::default();
        clusters
            .iter()
            .flat_map(|cluster| render_for_cluster(&mut templates, &references, cluster))
            .collect()
    };
    tokio::task::spawn_blocking(|| limits::confine(render_all))
        .await
        .map_err(|error| BridgeError::NameTemplates(error.to_string()))?
        .map_err(|error| BridgeError::NameTemplates(error.to_string()))
}

fn render_for_cluster(
    templates: &mut ProfileTemplates,
    references: &[ObjectReference],
    cluster: &v1::Cluster,
) -> Vec<ObjectReference> {
    let (Ok(name), Ok(namespace)) = (cluster.name.parse(), cluster.namespace.parse()) else {
        return Vec::new();
    };
    let target = TargetCluster {
        name,
        namespace,
        labels: cluster.labels.clone(),
        // It is the hub that decides whether the cluster's name may select a Secret.
        name_origin: NameOrigin::Approved,
    };
    let manifest = serde_json::from_str(&cluster.manifest_json).unwrap_or_default();
    let data = template_data(&target, manifest);

    let mut rendered = Vec::new();
    for reference in references {
        limits::reset_budget(STEPS_PER_REFERENCE);
        let namespace = templates.render(&reference.namespace, &data);
        let name = templates.render(&reference.name, &data);
        if let (Ok(namespace), Ok(name)) = (namespace, name) {
            let namespace = match namespace.trim() {
                "" => cluster.namespace.as_str(),
                given => given,
            };
            rendered.push(ObjectReference {
                namespace: namespace.to_owned(),
                name: name.trim().to_owned(),
                ..reference.clone()
            });
        }
    }
    rendered
}

/// Returns whether a name can be part of a request's path. Some kinds allow colons in their names.
fn is_safe_in_url(name: &str) -> bool {
    name.replace(':', "-").parse::<SecretName>().is_ok()
}
