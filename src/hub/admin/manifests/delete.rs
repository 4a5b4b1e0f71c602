//! `delete`, for objects of any kind and for whole sets.

use std::collections::BTreeSet;

use towline_link::wire::v1::{DeleteRequest, DeleteResponse, ObjectName};
use towline_model::{
    Classifier, DocumentId, ObjectId, Operator, Registry, Rollout, SecretRef, Window,
};

use super::{objects, sets};
use crate::error::{CommandError, Result};
use crate::hub::Hub;
use crate::reconciler::{Confirmation, Planning};
use crate::store::{ApplySet, StoredObject};

/// Deletes all the named objects or none, and replans the clusters.
pub async fn delete(
    hub: &Hub,
    operator: &Operator,
    request: DeleteRequest,
) -> Result<DeleteResponse> {
    let attempt = |planning| try_delete(planning, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_delete(
    planning: Planning,
    operator: &Operator,
    request: DeleteRequest,
) -> Result<DeleteResponse> {
    let confirmation = Confirmation {
        covers_labels: request.labels_confirmed,
        ..Confirmation::from_yes_flag(request.confirmed)
    };
    let named = named_objects(&request)?;
    let mut change = planning.begin_confirmable(confirmation).await?;

    let mut deleted = objects::delete(&mut change, &named).await?;
    if !request.ignore_not_found
        && let Some(missing) = named.difference(&deleted).next()
    {
        return Err(not_found(missing).into());
    }

    let mut deleted_names = Vec::new();
    for name in request.sets.into_iter().collect::<BTreeSet<_>>() {
        if change.tx.object::<ApplySet>(&name).await?.is_some() {
            deleted_names.push(format!("set/{name}"));
            deleted.extend(sets::delete(&mut change, name).await?);
        } else if !request.ignore_not_found {
            return Err(CommandError::not_found("set", &name, []).into());
        }
    }
    sets::remove_from_all(&mut change.tx, &deleted).await?;
    deleted_names.extend(deleted.iter().map(ToString::to_string));

    change.set_author(operator);
    change.replan_affected().await?;
    change.tx.request_refetch();
    let removals = change.removals();
    change
        .audit_each(operator, "delete", &deleted_names)
        .await?;
    change.commit().await?;
    Ok(DeleteResponse {
        objects: deleted_names,
        removals,
    })
}

fn named_objects(request: &DeleteRequest) -> Result<BTreeSet<ObjectId>> {
    let mut ids = BTreeSet::new();
    for name in &request.clusters {
        ids.insert(ObjectId::Cluster(name.parse()?));
    }
    for name in &request.profiles {
        ids.insert(ObjectId::Profile(name.parse()?));
    }
    for name in &request.health_rules {
        ids.insert(ObjectId::Rule(name.parse()?));
    }
    for secret in &request.secrets {
        ids.insert(ObjectId::Secret(SecretRef {
            namespace: secret.namespace.parse()?,
            name: secret.name.parse()?,
        }));
    }
    for ObjectName {
        kind,
        namespace,
        name,
    } in &request.objects
    {
        ids.insert(match kind.as_str() {
            Classifier::KIND => ObjectId::Classifier(name.parse()?),
            Rollout::KIND => ObjectId::Rollout(name.parse()?),
            Window::KIND => ObjectId::Window(name.parse()?),
            Registry::KIND => ObjectId::Registry(name.parse()?),
            _ => ObjectId::Document(DocumentId::new("", kind, namespace, name)),
        });
    }
    Ok(ids)
}

fn not_found(id: &ObjectId) -> CommandError {
    // Every id is written as `KIND/NAME`.
    let id = id.to_string();
    let (kind, name) = id.split_once('/').unwrap_or_default();
    CommandError::not_found(kind, name, [])
}
