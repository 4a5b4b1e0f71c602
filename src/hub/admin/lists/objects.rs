//! The lists of the stored objects other than clusters and profiles.

use serde_json::{Value, json};
use towline_link::wire::v1::{
    ListHealthRulesRequest, ListHealthRulesResponse, ListObjectsRequest, ListObjectsResponse,
    ListSecretsRequest, ListSecretsResponse, SecretName,
};
use towline_model::text::counted;
use towline_model::{
    CLASSIFIER_API_VERSION, Calendar, Classifier, Document, HealthRule, Registry, Rollout, Secret,
    TEMPLATE_RESOURCE_ANNOTATION, TOWLINE_API_VERSION, TOWLINE_GROUP, Window, WindowTimes,
    metadata_json,
};
use towline_plan::classifier_matches;

use crate::admin::common::matches_name;
use crate::error::Result;
use crate::hub::Hub;
use crate::reconciler::inputs;
use crate::store::{self, ApplySet, StoredObject, Tx};

/// Lists the Secrets, with the names of their keys and none of their data.
pub async fn secrets(hub: &Hub, request: ListSecretsRequest) -> Result<Vec<ListSecretsResponse>> {
    let mut secrets = hub.store.read().await?.objects::<Secret>().await?;
    secrets.retain(|secret| matches_name(&request.name, secret.id.name.as_str()));
    let responses = secrets.into_iter().map(|secret| ListSecretsResponse {
        secret: Some(SecretName {
            namespace: secret.id.namespace.to_string(),
            name: secret.id.name.to_string(),
        }),
        keys: secret.data.expose().keys().cloned().collect(),
        r#type: secret.type_,
    });
    Ok(responses.collect())
}

/// Lists the HealthRules.
pub async fn health_rules(
    hub: &Hub,
    request: ListHealthRulesRequest,
) -> Result<Vec<ListHealthRulesResponse>> {
    let mut manifests = hub.store.read().await?.objects::<HealthRule>().await?;
    manifests.retain(|manifest| matches_name(&request.name, manifest.rule.name.as_str()));
    let responses = manifests
        .into_iter()
        .map(|manifest| ListHealthRulesResponse {
            rule: Some((&manifest.rule).into()),
            labels: manifest.labels,
            annotations: manifest.annotations,
        });
    Ok(responses.collect())
}

struct ListedObject {
    /// The object as a Kubernetes manifest.
    manifest: Value,
    /// A few words about it, for a table.
    summary: String,
}

/// Lists the objects of one kind. With no kind, it lists those that are stored for templates.
pub async fn objects(hub: &Hub, request: ListObjectsRequest) -> Result<Vec<ListObjectsResponse>> {
    let mut tx = hub.store.read().await?;
    let mut objects = match request.kind.as_str() {
        Classifier::KIND => classifiers(&mut tx).await?,
        Rollout::KIND => rollouts(&mut tx).await?,
        Window::KIND => windows(&mut tx, hub.clock.now()).await?,
        Registry::KIND => registries(&mut tx).await?,
        ApplySet::KIND => sets(&mut tx).await?,
        "" => template_resources(&mut tx).await?,
        kind => documents_of_kind(&mut tx, kind).await?,
    };
    if !request.name.is_empty() {
        objects.retain(|object| object.manifest["metadata"]["name"] == request.name);
    }

    let responses = objects.into_iter().map(|object| ListObjectsResponse {
        json: object.manifest.to_string(),
        summary: object.summary,
    });
    Ok(responses.collect())
}

async fn classifiers(tx: &mut Tx) -> store::Result<Vec<ListedObject>> {
    let rows = tx.rows();
    let mut objects = Vec::new();
    for classifier in tx.objects::<Classifier>().await? {
        let matched = rows
            .iter()
            .filter(|row| classifier_matches(&classifier, &row.cluster.attributes.facts))
            .count();
        let Classifier {
            name,
            labels,
            annotations,
            spec,
        } = classifier;
        let given_labels: Vec<_> = spec
            .classifier_labels
            .iter()
            .map(|label| format!("{}={}", label.key, label.value))
            .collect();

        let clusters = counted(matched, "cluster");
        let summary = format!("{} on {clusters}", given_labels.join(","));
        let manifest = json!({
            "apiVersion": CLASSIFIER_API_VERSION,
            "kind": Classifier::KIND,
            "metadata": metadata_json(name.as_str(), "", &labels, &annotations),
            "spec": spec,
            "status": {"matched": matched},
        });
        objects.push(ListedObject { manifest, summary });
    }
    Ok(objects)
}

async fn rollouts(tx: &mut Tx) -> store::Result<Vec<ListedObject>> {
    let states = inputs::profile_states(tx).await?;
    let mut objects = Vec::new();
    for rollout in tx.objects::<Rollout>().await? {
        let Rollout {
            name,
            labels,
            annotations,
            spec,
        } = rollout;
        let profiles: Vec<_> = states
            .iter()
            .filter(|state| state.policy.rollout_name.as_ref() == Some(&name))
            .map(|state| state.profile.name.as_str())
            .collect();
        let stages: Vec<_> = spec
            .stages
            .iter()
            .map(|stage| stage.name.as_str())
            .collect();

        let users = if profiles.is_empty() {
            "no profile".to_owned()
        } else {
            profiles.join(", ")
        };
        let summary = format!("{}, for {users}", stages.join(", "));
        let manifest = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": Rollout::KIND,
            "metadata": metadata_json(name.as_str(), "", &labels, &annotations),
            "spec": spec,
            "status": {"profiles": profiles},
        });
        objects.push(ListedObject { manifest, summary });
    }
    Ok(objects)
}

async fn windows(tx: &mut Tx, now: i64) -> Result<Vec<ListedObject>> {
    let rows = tx.rows();
    let mut objects = Vec::new();
    for window in tx.objects::<Window>().await? {
        let spec = &window.spec;
        let selected = rows
            .iter()
            .filter(|row| row.cluster.is_selected_by(&spec.cluster_selector));
        let matched = selected.count();
        let times = match spec.times() {
            WindowTimes::Recurring { schedule, .. } => {
                format!("at {schedule} for {}", spec.duration)
            }
            WindowTimes::Once { from, to } => format!("from {from} to {to}"),
        };

        let clusters = counted(matched, "cluster");
        let state = Calendar::of(&window.in_zone(""))?.describe_state(now);
        let summary = format!(
            "{:?} {:?} {times}, on {clusters}; {state}",
            spec.action, spec.subject
        );
        let manifest = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": Window::KIND,
            "metadata": metadata_json(window.name.as_str(), "", &window.labels, &window.annotations),
            "spec": spec,
            "status": {"matched": matched},
        });
        objects.push(ListedObject { manifest, summary });
    }
    Ok(objects)
}

async fn registries(tx: &mut Tx) -> store::Result<Vec<ListedObject>> {
    let rows = tx.rows();
    let mut objects = Vec::new();
    for registry in tx.objects::<Registry>().await? {
        let Registry {
            name,
            labels,
            annotations,
            spec,
        } = registry;
        let matched = rows
            .iter()
            .filter(|row| row.cluster.is_selected_by(&spec.cluster_selector))
            .count();

        let clusters = counted(matched, "cluster");
        let summary = if spec.mirror.is_empty() {
            format!("{}, for {clusters}", spec.prefix)
        } else {
            format!("{} from {}, for {clusters}", spec.prefix, spec.mirror)
        };
        let manifest = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": Registry::KIND,
            "metadata": metadata_json(name.as_str(), "", &labels, &annotations),
            "spec": spec,
            "status": {"matched": matched},
        });
        objects.push(ListedObject { manifest, summary });
    }
    Ok(objects)
}

async fn sets(tx: &mut Tx) -> store::Result<Vec<ListedObject>> {
    let mut objects = Vec::new();
    for set in tx.objects::<ApplySet>().await? {
        let members: Vec<_> = set.members.iter().map(ToString::to_string).collect();
        let summary = counted(members.len(), "object");
        let manifest = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": ApplySet::KIND,
            "metadata": {"name": set.name},
            "spec": {"members": members},
            "status": {},
        });
        objects.push(ListedObject { manifest, summary });
    }
    Ok(objects)
}

/// Lists the objects of foreign kinds that templates read. Each gets the annotation that `apply`
/// needs in order to take it again.
async fn template_resources(tx: &mut Tx) -> store::Result<Vec<ListedObject>> {
    let mut objects = Vec::new();
    for document in tx.objects::<Document>().await? {
        let kind = &document.id.kind;
        if kind == "ConfigMap" || kind.ends_with(TOWLINE_GROUP) {
            continue;
        }
        let mut manifest = document.object.expose().clone();
        manifest["metadata"]["annotations"][TEMPLATE_RESOURCE_ANNOTATION] = "true".into();
        let summary = kind.clone();
        objects.push(ListedObject { manifest, summary });
    }
    Ok(objects)
}

/// Lists the documents of one kind, such as ConfigMaps, each summarised by the keys of its data.
async fn documents_of_kind(tx: &mut Tx, kind: &str) -> store::Result<Vec<ListedObject>> {
    let mut objects = Vec::new();
    for document in tx.objects::<Document>().await? {
        if document.id.kind == kind {
            let keys: Vec<_> = document.data().into_keys().collect();
            objects.push(ListedObject {
                manifest: document.object.expose().clone(),
                summary: keys.join(","),
            });
        }
    }
    Ok(objects)
}
