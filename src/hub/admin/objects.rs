//! Stores, lists and forgets single objects, whatever their kind.

use serde_json::{Value, json};
use tonic::Status;
use towline_link::wire::v1::{ListObjectsRequest, ListObjectsResponse, ObjectName};
use towline_model::manifest::Object;
use towline_model::text::counted;
use towline_model::{
    CLASSIFIER_API_VERSION, Classifier, ClusterEntry, ClusterName, Document, DocumentId,
    HealthRule, Labels, ObjectId, RevisionHistory, Rollout, Secret, TEMPLATE_RESOURCE,
    TOWLINE_API_VERSION, TOWLINE_GROUP, metadata_json,
};
use towline_plan::classifies;

use crate::change::Change;
use crate::store::{self, Cluster, Kept, Set, Tx};
use crate::{Hub, applicants, fleet, now};

fn outcome<T: PartialEq>(before: Option<&T>, after: &T) -> &'static str {
    match before {
        None => "created",
        Some(before) if before == after => "unchanged",
        Some(_) => "configured",
    }
}

async fn put<T: Kept + PartialEq>(tx: &mut Tx, object: &T) -> store::Result<&'static str> {
    let before = tx.get(&object.id()).await?;
    if before.as_ref() != Some(object) {
        tx.put(object).await?;
    }
    Ok(outcome(before.as_ref(), object))
}

pub async fn save(change: &mut Change, object: &Object) -> store::Result<&'static str> {
    let tx = &mut change.tx;
    match object {
        Object::Profile(profile) => {
            let before = tx.profile(&profile.name).await?;
            tx.save_profile(profile, now())
                .await
                .map(|()| outcome(before.as_ref(), profile))
        }
        Object::Secret(secret) => put(tx, secret).await,
        Object::Rule(rule) => put(tx, rule).await,
        Object::Document(document) => put(tx, document).await,
        Object::Classifier(classifier) => put(tx, classifier).await,
        Object::Rollout(rollout) => put(tx, rollout).await,
        Object::Cluster(entry) => declare(tx, entry).await,
    }
}

/// As with `kubectl apply`, a label that the last manifest had and this lacks goes, and one that was set otherwise stays.
async fn declare(
    tx: &mut Tx,
    ClusterEntry {
        name,
        namespace,
        labels,
        document,
    }: &ClusterEntry,
) -> store::Result<&'static str> {
    let before = tx.cluster(name.as_str());
    let mut cluster = before
        .clone()
        .unwrap_or_else(|| Cluster::new(name.clone(), Labels::new(), now()));
    let own = &mut cluster.labels;
    let entry = &mut cluster.entry;
    // An export has the derived labels too, which must go on following the cluster.
    let mut labels = labels.clone();
    labels.retain(|key, value| own.contains_key(key) || entry.derived.get(key) != Some(value));
    own.retain(|key, _| !entry.declared.contains(key));
    entry.declared = labels.keys().cloned().collect();
    entry.namespace = namespace.clone();
    entry.is_declared = true;
    entry.is_name_unapproved = false;
    own.extend(labels);
    tx.save_cluster(cluster.clone());
    // What `get` prints for a cluster with no manifest declares nothing new.
    let is_same = |old: &Cluster| {
        (&old.labels, &old.entry.namespace) == (&cluster.labels, &cluster.entry.namespace)
    };
    Ok(
        match (
            outcome(
                before
                    .as_ref()
                    .map(|old| if is_same(old) { &cluster } else { old }),
                &cluster,
            ),
            put(tx, document).await?,
        ) {
            ("unchanged", "created" | "configured") => "configured",
            (outcome, _) => outcome,
        },
    )
}

/// Takes back what the cluster's manifest gave it.
pub async fn undeclare(tx: &mut Tx, name: &ClusterName) -> store::Result<()> {
    if let Some(mut cluster) = tx.cluster(name.as_str()) {
        let declared = std::mem::take(&mut cluster.entry.declared);
        cluster.labels.retain(|key, _| !declared.contains(key));
        (cluster.entry.is_declared, cluster.entry.namespace) = Default::default();
        tx.save_cluster(cluster);
    }
    tx.remove::<Document>(&DocumentId::of_cluster(name).to_string())
        .await
        .map(drop)
}

pub fn id(
    ObjectName {
        kind,
        namespace,
        name,
    }: &ObjectName,
) -> Result<ObjectId, Status> {
    Ok(match kind.as_str() {
        Classifier::KIND => ObjectId::Classifier(name.parse().map_err(crate::invalid)?),
        Rollout::KIND => ObjectId::Rollout(name.parse().map_err(crate::invalid)?),
        _ => ObjectId::Document(DocumentId::new("", kind, namespace, name)),
    })
}

/// Whether there was one.
pub async fn delete(change: &mut Change, id: &ObjectId) -> Result<bool, Status> {
    let tx = &mut change.tx;
    Ok(match id {
        ObjectId::Profile(name) => {
            // What was withheld of it goes too, if the guard lets this change through.
            change.guard.terms.reopened.profiles.insert(name.clone());
            tx.remove::<RevisionHistory>(name.as_str())
                .await
                .and(tx.delete_profile(name).await)?
        }
        ObjectId::Secret(id) => tx.remove::<Secret>(&id.to_string()).await?,
        ObjectId::Rule(name) => tx.remove::<HealthRule>(name.as_str()).await?,
        ObjectId::Document(id) => tx.remove::<Document>(&id.to_string()).await?,
        ObjectId::Classifier(name) => tx.remove::<Classifier>(name.as_str()).await?,
        ObjectId::Rollout(name) => tx.remove::<Rollout>(name.as_str()).await?,
        ObjectId::Cluster(name) => delete_cluster(change, name).await?,
    })
}

/// With the sites that wait for its name.
async fn delete_cluster(change: &mut Change, name: &ClusterName) -> Result<bool, Status> {
    let waiting = Vec::from_iter(
        change
            .tx
            .applicants()
            .await?
            .into_iter()
            .filter(|one| one.name == *name),
    );
    for applicant in &waiting {
        applicants::reject(change, applicant).await?;
    }
    Ok(delete_keeping_applicants(change, name).await? || !waiting.is_empty())
}

pub async fn delete_keeping_applicants(
    change: &mut Change,
    name: &ClusterName,
) -> Result<bool, Status> {
    let Some(cluster) = change.tx.cluster(name.as_str()) else {
        return Ok(false);
    };
    if let Some(key) = cluster.key {
        change.tx.revoke_key(key).await?;
    }
    change.tx.delete_cluster(name).await?;
    change
        .tx
        .remove::<Document>(&DocumentId::of_cluster(name).to_string())
        .await?;
    change.note(
        name.as_str(),
        "Deleted",
        "its agent is revoked, and its releases are left running",
    );
    Ok(true)
}

pub async fn list(
    hub: &Hub,
    ListObjectsRequest { kind, name }: ListObjectsRequest,
) -> Result<Vec<ListObjectsResponse>, Status> {
    let mut tx = hub.store.read().await?;
    let mut items = Vec::<(Value, String)>::new();
    match kind.as_str() {
        Classifier::KIND => {
            let clusters = tx.rows();
            for classifier in tx.all::<Classifier>().await? {
                let matched = clusters
                    .iter()
                    .filter(|row| classifies(&classifier, &row.cluster.entry.facts))
                    .count();
                let Classifier {
                    name,
                    labels,
                    annotations,
                    spec,
                } = classifier;
                let sets = Vec::from_iter(
                    spec.classifier_labels
                        .iter()
                        .map(|label| format!("{}={}", label.key, label.value)),
                );
                let metadata = metadata_json(name.as_str(), "", &labels, &annotations);
                let json = json!({"apiVersion": CLASSIFIER_API_VERSION, "kind": kind, "metadata": metadata, "spec": spec, "status": {"matched": matched}});
                items.push((
                    json,
                    format!("{} on {}", sets.join(","), counted(matched, "cluster")),
                ));
            }
        }
        Rollout::KIND => {
            let courses = fleet::courses(&mut tx).await?;
            for Rollout {
                name,
                labels,
                annotations,
                spec,
            } in tx.all().await?
            {
                let governed = courses
                    .iter()
                    .filter(|course| course.policy.source.as_ref() == Some(&name));
                let profiles = Vec::from_iter(governed.map(|course| course.profile.name.as_str()));
                let stages =
                    Vec::from_iter(spec.stages.iter().map(|stage| stage.name.as_str())).join(", ");
                let summary = format!(
                    "{stages}, for {}",
                    if profiles.is_empty() {
                        "no profile".to_owned()
                    } else {
                        profiles.join(", ")
                    }
                );
                let metadata = metadata_json(name.as_str(), "", &labels, &annotations);
                items.push((json!({"apiVersion": TOWLINE_API_VERSION, "kind": kind, "metadata": metadata, "spec": spec, "status": {"profiles": profiles}}), summary));
            }
        }
        Set::KIND => {
            for Set { name, members } in tx.all().await? {
                let summary = counted(members.len(), "object");
                let members = Vec::from_iter(members.iter().map(ToString::to_string));
                let metadata = json!({"name": name});
                items.push((json!({"apiVersion": TOWLINE_API_VERSION, "kind": kind, "metadata": metadata, "spec": {"members": members}, "status": {}}), summary));
            }
        }
        _ => {
            let is_wanted = |id: &DocumentId| {
                if kind.is_empty() {
                    id.kind != "ConfigMap" && !id.kind.ends_with(TOWLINE_GROUP)
                } else {
                    id.kind == kind
                }
            };
            for document in tx
                .all::<Document>()
                .await?
                .iter()
                .filter(|document| is_wanted(&document.id))
            {
                let mut json = document.object.expose().clone();
                if kind.is_empty() {
                    json["metadata"]["annotations"][TEMPLATE_RESOURCE] = "true".into();
                }
                items.push((
                    json,
                    if kind.is_empty() {
                        document.id.kind.clone()
                    } else {
                        Vec::from_iter(document.data().into_keys()).join(",")
                    },
                ));
            }
        }
    }
    items.retain(|(json, _)| name.is_empty() || json["metadata"]["name"] == name);
    Ok(items
        .into_iter()
        .map(|(json, summary)| ListObjectsResponse {
            json: json.to_string(),
            summary,
        })
        .collect())
}
