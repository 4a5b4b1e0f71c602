//! `apply` and `delete`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use tonic::Status;
use towline_link::wire::v1::{
    AppliedObject, ApplyRequest, ApplyResponse, DeleteRequest, DeleteResponse, ManifestFile,
    SecretName, SetChoice,
};
use towline_model::manifest::{self, File, Manifests, Object};
use towline_model::text::{one_line, some_of};
use towline_model::{
    Classifier, ClusterName, Document, HealthRule, MAX_CLASSIFIERS, MAX_RULES_BYTES, ObjectId,
    Operator, Rollout, SecretRef,
};
use towline_plan::SecretExposure;

use super::{diff, not_found, objects, sets};
use crate::change::{Change, Confirmation, unconfirmed};
use crate::store::Set;
use crate::{Hub, fleet, now};

const PRUNED: &str = "pruned";
/// An error's text travels in an HTTP/2 header, where it may take three times its length.
const MAX_ERROR_BYTES: usize = 4_000;
const MAX_WARNINGS: usize = 100;

pub async fn decode(files: Vec<ManifestFile>) -> Result<(Manifests, Vec<String>), Status> {
    let files = Vec::from_iter(files.into_iter().map(|file| File {
        name: file.name,
        bytes: file.content.into(),
    }));
    let decoded = tokio::task::spawn_blocking(move || manifest::decode(&files)).await;
    let manifests = decoded
        .map_err(|error| Status::internal(error.to_string()))?
        .map_err(refusal)?;
    let warnings = manifests
        .warnings
        .iter()
        .take(MAX_WARNINGS)
        .map(ToString::to_string)
        .collect();
    Ok((manifests, warnings))
}

pub async fn apply(
    hub: &Arc<Hub>,
    by: &Operator,
    request: ApplyRequest,
) -> Result<ApplyResponse, Status> {
    let (manifests, mut warnings) = decode(request.files).await?;
    let confirmation = Confirmation {
        is_given: request.confirmed || request.dry_run,
        covers_labels: request.labels_confirmed,
        max_uninstalls: request.max_removals,
    };
    let mut change = Change::begin_with(hub, confirmation).await?;
    for (name, list) in manifests.lacking.iter().filter(|_| !request.confirmed) {
        let Some(stored) = change.tx.profile(name).await? else {
            continue;
        };
        let (count, what) = if *list == "helmCharts" {
            (stored.spec.helm_charts.len(), "charts")
        } else {
            (stored.spec.policy_refs.len(), "resources")
        };
        if count > 0 {
            let problem = format!(
                "profile/{name} has {what}, and this manifest has no {list}; was the file cut short? \
                 To uninstall them all, write `{list}: []`"
            );
            return Err(unconfirmed(
                format!("{problem} or repeat with --yes"),
                &problem,
            ));
        }
    }
    let before = if request.dry_run {
        Some(diff::Before::load(&mut change, None).await?)
    } else {
        None
    };
    let objects = save_all(&mut change, &manifests, request.set.as_ref(), &mut warnings).await?;
    // An inventory entry concerns its own cluster alone.
    let entry = |object: &Object| {
        if let Object::Cluster(entry) = object {
            Some(entry.name.clone())
        } else {
            None
        }
    };
    match manifests
        .objects
        .iter()
        .map(entry)
        .collect::<Option<Vec<_>>>()
    {
        Some(clusters) if objects.iter().all(|object| object.outcome != PRUNED) => {
            change.replan(&clusters).await?
        }
        _ => change.replan_all().await?,
    }
    let clusters_with_removals = change.guard.clusters_with_uninstalls() as u32;
    let removals = if request.dry_run {
        change.guard.dry_run_report()
    } else {
        change.guard.report()
    };
    let mut changes = Vec::new();
    if let Some(before) = before {
        change.guard.check()?;
        changes = before.changes(&mut change).await?;
    } else {
        change.tx.refetch();
        let changed = objects
            .iter()
            .filter(|applied| applied.outcome != "unchanged")
            .map(|applied| format!("{} {}", applied.object, applied.outcome));
        commit(change, by, "apply", changed.collect()).await?;
    }
    Ok(ApplyResponse {
        objects,
        warnings,
        clusters_with_removals,
        changes,
        removals,
    })
}

/// Each object has an entry in the audit log, and a call that changes none has none.
async fn commit(
    mut change: Change,
    by: &Operator,
    action: &str,
    objects: Vec<String>,
) -> Result<(), Status> {
    for object in objects {
        change
            .tx
            .audit(now(), by.name.as_str(), action, &object)
            .await?;
    }
    change.commit().await
}

/// Refuses what is wrong only together with what the hub has.
pub async fn save_all(
    change: &mut Change,
    manifests: &Manifests,
    set: Option<&SetChoice>,
    warnings: &mut Vec<String>,
) -> Result<Vec<AppliedObject>, Status> {
    let mut objects = Vec::new();
    let is_chosen = |name: &&ClusterName| {
        change
            .tx
            .row(name)
            .is_some_and(|row| row.cluster.entry.is_name_unapproved)
    };
    let declared = manifests.objects.iter().filter_map(|object| match object {
        Object::Cluster(entry) => Some(&entry.name),
        _ => None,
    });
    let approved = Vec::from_iter(declared.filter(is_chosen));
    if !approved.is_empty() {
        let names = some_of(approved.iter(), 10);
        warnings.push(format!(
            "this approves names that sites chose themselves, which can now select Secrets: {names}"
        ));
    }
    for object in &manifests.objects {
        let outcome = objects::save(change, object).await?.to_owned();
        objects.push(AppliedObject {
            object: object.id().to_string(),
            outcome,
        });
    }
    if let Some(set) = set {
        let pruned = sets::record(
            change,
            set,
            manifests.objects.iter().map(Object::id).collect(),
            warnings,
        )
        .await?;
        objects.extend(pruned.iter().map(|id| AppliedObject {
            object: id.to_string(),
            outcome: PRUNED.to_owned(),
        }));
    }
    check_rules(&change.tx.all::<HealthRule>().await?)?;
    check_rollouts(&change.tx.all().await?)?;
    let classifiers = change.tx.all::<Classifier>().await?;
    if classifiers.len() > MAX_CLASSIFIERS {
        return Err(Status::failed_precondition(format!(
            "there would be more Classifiers than the limit of {MAX_CLASSIFIERS}"
        )));
    }
    let document = |object: &Object| match object {
        Object::Document(document) => Some(document.id.clone()),
        Object::Secret(secret) => Some(Document::from(secret).id),
        _ => None,
    };
    let applied = BTreeSet::from_iter(manifests.objects.iter().filter_map(document));
    let courses = fleet::courses(&mut change.tx).await?;
    let prerequisites = BTreeMap::from_iter(courses.iter().map(|course| {
        (
            course.profile.name.clone(),
            course.profile.prerequisites().collect(),
        )
    }));
    for course in &courses {
        let name = &course.profile.name;
        if let Some(cycle) = manifest::dependency_cycle(&prerequisites, name) {
            return Err(Status::failed_precondition(format!(
                "profile/{name}: {cycle}"
            )));
        }
        let live = fleet::live(&mut change.tx, course).await?;
        warnings.extend(course.revives(&live).map(|id| {
            format!("profile/{name} now gets the {id} as it was in the revision that was undone")
        }));
        if let Some(undone) = course.repeats(&live, &applied) {
            return Err(Status::failed_precondition(format!(
                "this would bring back revision {undone} of profile/{name}, which was undone; change it, or run `towline rollout retry {name}`"
            )));
        }
    }
    let profiles = Vec::from_iter(courses.iter().map(|course| &course.profile));
    let exposures = towline_plan::exposures(&profiles, &classifiers);
    let news = exposures.iter().filter(|exposure| {
        manifests
            .objects
            .iter()
            .any(|object| bears_on(object, exposure))
    });
    warnings.extend(news.take(MAX_WARNINGS).map(exposure_warning));
    Ok(objects)
}

fn bears_on(object: &Object, exposure: &SecretExposure) -> bool {
    match object {
        Object::Profile(profile) => {
            profile.name == exposure.profile || profile.name == exposure.holder
        }
        Object::Classifier(classifier) => classifier
            .spec
            .classifier_labels
            .iter()
            .any(|label| exposure.labels.contains(&label.key)),
        _ => false,
    }
}

fn exposure_warning(
    SecretExposure {
        profile,
        holder,
        secret,
        labels,
        is_by_name,
    }: &SecretExposure,
) -> String {
    let labels = some_of(labels.iter(), 5);
    let secret = one_line(secret, 200);
    let through = if holder == profile {
        String::new()
    } else {
        format!(" of its prerequisite {holder}")
    };
    let (decision, remedy) = if *is_by_name {
        (
            format!("decide which Secret {secret} stands for"),
            "name it by a label that an operator gives",
        )
    } else {
        (
            format!("alone decide who gets the Secret {secret}{through}"),
            "also select by a label that an operator gives",
        )
    };
    format!(
        "profile/{profile}: Classifier labels ({labels}) {decision}, and those follow what a site says of itself; {remedy}"
    )
}

fn check_rollouts(all: &[Rollout]) -> Result<(), Status> {
    let mut names = BTreeMap::new();
    for (profile, name) in all
        .iter()
        .filter_map(|rollout| Some((rollout.spec.profile.as_ref()?, &rollout.name)))
    {
        if let Some(other) = names.insert(profile, name) {
            return Err(Status::failed_precondition(format!(
                "rollout/{other} and rollout/{name} are both for profile/{profile}; keep one of the two"
            )));
        }
    }
    Ok(())
}

fn refusal(error: manifest::Error) -> Status {
    let mut text = error.to_string();
    if text.len() > MAX_ERROR_BYTES {
        text.truncate(text.floor_char_boundary(MAX_ERROR_BYTES));
        text.push_str("\n... `towline validate` shows more");
    }
    Status::invalid_argument(text)
}

fn check_rules(all: &[HealthRule]) -> Result<(), Status> {
    let mut names = BTreeMap::new();
    let mut bytes = 0;
    for HealthRule { rule, .. } in all {
        bytes += rule.name.as_str().len()
            + rule.group.len()
            + rule.kind.len()
            + rule.script.text().len();
        if let Some(other) = names.insert((&rule.group, &rule.kind), &rule.name) {
            let problem = format!(
                "healthrule/{other} and healthrule/{} are for the same group and kind; keep one of the two",
                rule.name
            );
            return Err(Status::failed_precondition(problem));
        }
    }
    if bytes > MAX_RULES_BYTES {
        return Err(Status::failed_precondition(format!(
            "all HealthRules together would pass the limit of {} MiB",
            MAX_RULES_BYTES >> 20
        )));
    }
    Ok(())
}

fn named(request: &DeleteRequest) -> Result<BTreeSet<ObjectId>, Status> {
    let secret = |SecretName { namespace, name }: &SecretName| {
        Ok(SecretRef {
            namespace: namespace.parse()?,
            name: name.parse()?,
        })
    };
    let plain = (request
        .clusters
        .iter()
        .map(|name| name.parse().map(ObjectId::Cluster)))
    .chain(
        request
            .profiles
            .iter()
            .map(|name| name.parse().map(ObjectId::Profile)),
    )
    .chain(
        request
            .health_rules
            .iter()
            .map(|name| name.parse().map(ObjectId::Rule)),
    )
    .chain(
        request
            .secrets
            .iter()
            .map(|name| secret(name).map(ObjectId::Secret)),
    );
    plain
        .map(|id| id.map_err(crate::invalid))
        .chain(request.objects.iter().map(objects::id))
        .collect()
}

pub async fn delete(
    hub: &Arc<Hub>,
    by: &Operator,
    request: DeleteRequest,
) -> Result<DeleteResponse, Status> {
    let confirmation = Confirmation {
        covers_labels: request.labels_confirmed,
        ..Confirmation::with_yes(request.confirmed)
    };
    let mut change = Change::begin_with(hub, confirmation).await?;
    let mut deleted = BTreeSet::new();
    for id in named(&request)? {
        if objects::delete(&mut change, &id).await? {
            deleted.insert(id);
        } else if !request.ignore_not_found {
            let id = id.to_string();
            let (kind, name) = id.split_once('/').unwrap_or_default();
            return Err(not_found(kind, name));
        }
    }
    let mut needs_plans = deleted.iter().any(|id| !matches!(id, ObjectId::Cluster(_)));
    let mut objects = Vec::new();
    for name in BTreeSet::from_iter(request.sets) {
        if change.tx.get::<Set>(&name).await?.is_some() {
            objects.push(format!("set/{name}"));
            deleted.extend(
                sets::record(
                    &mut change,
                    &SetChoice { name, prune: true },
                    [].into(),
                    &mut Vec::new(),
                )
                .await?,
            );
            needs_plans = true;
        } else if !request.ignore_not_found {
            return Err(not_found("set", &name));
        }
    }
    sets::forget(&mut change.tx, &deleted).await?;
    if needs_plans {
        change.replan_all().await?;
        change.tx.refetch();
    }
    objects.extend(deleted.iter().map(ToString::to_string));
    let removals = change.guard.report();
    commit(change, by, "delete", objects.clone()).await?;
    Ok(DeleteResponse { objects, removals })
}
