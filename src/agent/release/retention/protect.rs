//! Before objects are deleted, sees to it that the data they leave survives them and can still be opened.
//!
//! Claims that would go with an owner are cut loose from it, and the Secrets that may open them get a label that keeps
//! them. Secrets come first and every step can be repeated, so the next attempt finishes what a killed one began.
//! The agent looks and marks with its own rights, since a tenant need not be able to see all that its objects own.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{Namespace, PersistentVolume, PersistentVolumeClaim, Secret};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::api::ListParams;
use serde_json::{Value, json};
use towline_model::{Propagation, health};

use super::apply::fold_string_data;
use super::ledger::Entry;
use super::object::{KEPT_WITH_DATA, is_being_deleted, is_hook, is_kept_with_data, is_marked_keep};
use super::owners::{Found, Owners};
use super::record::Record;
use super::redact::leaves;
use super::remove::Removing;
use super::session::in_parallel;
use super::{Result, Session, Target};

/// Kubernetes makes these itself, or they open a registry.
const NOT_KEYS_TO_DATA: [&str; 3] = [
    "kubernetes.io/service-account-token",
    "kubernetes.io/dockerconfigjson",
    "kubernetes.io/dockercfg",
];

/// What a removal does about the release's data.
#[derive(Default)]
pub(super) struct DataOutcome {
    /// What stays and is not among the release's own objects.
    pub kept: Vec<String>,
    /// Whether any claim or volume stays.
    pub has_data_left: bool,
}

/// The objects of one removal.
#[derive(Default)]
struct Parting {
    /// Whole, if they can name a claim or a Secret.
    going: Vec<Found>,
    /// Those that are kept, as data or because they are marked so.
    staying: Vec<Found>,
}

fn is_custom(target: &Target) -> bool {
    !health::is_built_in(&target.resource.group)
}

/// Whether its `spec` can name a claim or a Secret.
fn may_use_data(target: &Target) -> bool {
    is_custom(target)
        || ["apps", "batch"].contains(&target.resource.group.as_str())
        || target.resource.kind == "Pod"
}

fn is_kind(found: &Found, kind: &str) -> bool {
    found.target.resource.kind == kind && !is_custom(&found.target)
}

/// A StatefulSet calls its claims `TEMPLATE-SET-ORDINAL`.
fn is_claim_of(set: &Found, claim: &Target) -> bool {
    let mut templates = set.live["spec"]["volumeClaimTemplates"]
        .as_array()
        .into_iter()
        .flatten();
    set.target.namespace == claim.namespace
        && templates.any(|template| {
            let prefix = format!(
                "{}-{}-",
                template["metadata"]["name"].as_str().unwrap_or_default(),
                set.target.name
            );
            claim
                .name
                .strip_prefix(&prefix)
                .is_some_and(|ordinal| ordinal.parse::<u32>().is_ok())
        })
}

fn mentions(user: &Found, other: &Target) -> bool {
    user.target.namespace == other.namespace && leaves(&user.live["spec"]).contains(&other.name)
}

/// An operator that sets no owner still names a claim after the resource that it is for.
fn is_named_after(resource: &Found, claim: &Target) -> bool {
    is_custom(&resource.target)
        && resource.target.namespace == claim.namespace
        && format!("-{}-", claim.name).contains(&format!("-{}-", resource.target.name))
}

/// Whether some of its data is in neither the chart nor the values, so that no later install could make it again.
fn has_generated_data(secret: &Value, given: &str) -> bool {
    let mut secret = secret.clone();
    fold_string_data(&mut secret);
    leaves(&secret["data"]).iter().any(|encoded| {
        let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        !given.contains(encoded) && !given.contains(&*String::from_utf8_lossy(&decoded))
    })
}

impl Session<'_> {
    pub(super) async fn secure_data(
        &self,
        entries: &[&Entry],
        how: &Removing<'_>,
    ) -> Result<DataOutcome> {
        let mut namespaces = BTreeSet::new();
        for entry in entries {
            let Some(target) = self
                .site
                .discovery
                .find_in_any_version(&entry.object, self.since)
                .await?
            else {
                continue;
            };
            if target.namespace.is_some() || is_custom(&target) {
                namespaces.insert(target.namespace);
            }
        }
        let dependents = self.list_data(namespaces).await?;
        if dependents.is_empty()
            && !entries
                .iter()
                .any(|entry| entry.keep || entry.object.holds_data())
        {
            return Ok(DataOutcome::default());
        }
        let mut parting = Parting::default();
        for found in in_parallel(
            entries
                .iter()
                .map(|entry| self.find_removed(entry, how))
                .collect(),
        )
        .await?
        .into_iter()
        .zip(entries)
        {
            let (Some(found), entry) = found else {
                continue;
            };
            if entry.keep
                || is_marked_keep(&found.live)
                || (entry.object.holds_data() && !how.deletes_data)
            {
                parting.staying.push(found);
            } else {
                parting.going.push(found);
            }
        }
        self.secure(&parting, dependents, how).await
    }

    /// For a custom resource that is deleted by itself, to be made anew or because it is a hook.
    pub(super) async fn secure_data_of(&self, target: &Target, live: &Value) -> Result<()> {
        if !is_custom(target) {
            return Ok(());
        }
        let dependents = self.list_data([target.namespace.clone()].into()).await?;
        let parting = Parting {
            going: vec![Found {
                target: target.clone(),
                live: live.clone(),
            }],
            staying: Vec::new(),
        };
        self.secure(&parting, dependents, &Removing::default())
            .await
            .map(drop)
    }

    async fn find_removed(&self, entry: &Entry, how: &Removing<'_>) -> Result<Option<Found>> {
        let Some((target, mut live)) = self.find_own(entry, how).await? else {
            return Ok(None);
        };
        if may_use_data(&target) {
            live = self.api.get(&target).await?.unwrap_or(live);
        }
        Ok(Some(Found { target, live }))
    }

    /// All that holds data in these namespaces. `None` stands for the whole cluster.
    async fn list_data(&self, namespaces: BTreeSet<Option<String>>) -> Result<Vec<Found>> {
        let kinds = if namespaces.contains(&None) {
            vec![
                Target::of::<PersistentVolumeClaim>(None, ""),
                Target::of::<PersistentVolume>(None, ""),
                Target::of::<Namespace>(None, ""),
                Target::of::<CustomResourceDefinition>(None, ""),
            ]
        } else {
            namespaces
                .iter()
                .map(|namespace| Target::of::<PersistentVolumeClaim>(namespace.as_deref(), ""))
                .collect()
        };
        let mut all = Vec::new();
        for kind in kinds {
            all.extend(self.list_found(&kind, false).await?);
        }
        all.retain(|found| {
            is_kind(found, "PersistentVolumeClaim") || !found.references().is_empty()
        });
        Ok(all)
    }

    /// What the agent may not list, it cannot protect, and that must not keep a release from ever going.
    async fn list_found(&self, kind: &Target, whole: bool) -> Result<Vec<Found>> {
        let api = &self.site.api;
        let listed = if whole {
            api.list(kind, &ListParams::default()).await
        } else {
            api.list_metadata(kind).await
        };
        let items = match listed {
            Err(error) if error.is_forbidden() => return Ok(Vec::new()),
            list => list?["items"].take(),
        };
        let Value::Array(items) = items else {
            return Ok(Vec::new());
        };
        let found = |live: Value| {
            let text = |key: &str| live["metadata"][key].as_str().map(str::to_owned);
            Found {
                target: Target {
                    namespace: text("namespace"),
                    name: text("name").unwrap_or_default(),
                    ..kind.clone()
                },
                live,
            }
        };
        Ok(items
            .into_iter()
            .filter(|live| !is_being_deleted(live))
            .map(found)
            .collect())
    }

    async fn secure(
        &self,
        parting: &Parting,
        dependents: Vec<Found>,
        how: &Removing<'_>,
    ) -> Result<DataOutcome> {
        let mut owners = Owners::new(self, &parting.going);
        let mut sets = Vec::new();
        for namespace in BTreeSet::from_iter(
            dependents
                .iter()
                .filter_map(|found| found.target.namespace.as_deref()),
        ) {
            sets.extend(
                self.list_found(&Target::of::<StatefulSet>(Some(namespace), ""), true)
                    .await?,
            );
        }
        let is_listed =
            |list: &[Found], found: &Found| list.iter().any(|other| other.uid() == found.uid());
        let has_volume = |found: &&Found| {
            is_kind(found, "PersistentVolumeClaim") || is_kind(found, "PersistentVolume")
        };
        let mut data = Vec::from_iter(parting.staying.iter().filter(has_volume).cloned());
        let mut rescued = parting.staying.clone();
        // The objects that are going and had the data in their hands.
        let mut users = BTreeSet::new();

        for found in dependents
            .iter()
            .filter(|found| !is_listed(&parting.going, found))
        {
            let owner = owners.root_of(found).await?;
            let set = match sets.iter().find(|set| is_claim_of(set, &found.target)) {
                Some(set) => owners.root_of(set).await?,
                None => None,
            };
            if how.deletes_data
                && !is_marked_keep(&found.live)
                && !is_listed(&parting.staying, found)
            {
                if set.is_some() {
                    self.api
                        .delete(&found.target, &found.live, Propagation::Background)
                        .await?;
                } else if owner.is_some() {
                    self.leave_to_owner(found).await?;
                }
                continue;
            }
            let uses = |user: &&Found| {
                mentions(user, &found.target) || is_named_after(user, &found.target)
            };
            let mut own_users = Vec::from_iter(
                parting
                    .going
                    .iter()
                    .filter(uses)
                    .map(|user| user.uid().to_owned()),
            );
            own_users.extend(owner.iter().cloned().chain(set));
            if has_volume(&found) && !own_users.is_empty() && !is_listed(&data, found) {
                data.push(found.clone());
            }
            if owner.is_some() && !is_listed(&rescued, found) {
                rescued.push(found.clone());
            }
            if has_volume(&found) {
                users.extend(own_users);
            }
        }

        let mut others = Vec::from_iter(
            data.iter()
                .chain(&rescued)
                .filter(|found| !is_listed(&parting.staying, found))
                .cloned(),
        );
        if !data.is_empty() {
            self.keep_release_secrets(parting, &users, how.record)
                .await?;
            others.extend(
                self.keep_operators_secrets(parting, &data, &users, &mut owners)
                    .await?,
            );
        }
        for found in &rescued {
            self.cut_loose(found, &mut owners).await?;
        }
        let is_still_needed = self.keep_secrets_in_use(parting, &dependents, how).await?;
        let kept = BTreeSet::from_iter(others.iter().map(|found| found.target.to_string()));
        Ok(DataOutcome {
            kept: kept.into_iter().collect(),
            has_data_left: !data.is_empty() || is_still_needed,
        })
    }

    /// Keeps each Secret that an upgrade drops while a user of a claim still names it, as after a switch to a chart's
    /// `existingSecret`. Gives whether there was one.
    async fn keep_secrets_in_use(
        &self,
        parting: &Parting,
        claims: &[Found],
        how: &Removing<'_>,
    ) -> Result<bool> {
        let secrets = Vec::from_iter(
            parting
                .going
                .iter()
                .filter(|found| is_kind(found, "Secret")),
        );
        if secrets.is_empty() {
            return Ok(false);
        }
        let mut has_kept = false;
        for target in how
            .staying
            .iter()
            .flat_map(|tracked| &tracked.target)
            .filter(|target| may_use_data(target))
        {
            let Some(live) = self.api.get(target).await? else {
                continue;
            };
            let user = Found {
                target: target.clone(),
                live,
            };
            let uses = |claim: &Found| {
                is_claim_of(&user, &claim.target)
                    || mentions(&user, &claim.target)
                    || is_named_after(&user, &claim.target)
            };
            if !claims.iter().any(uses) {
                continue;
            }
            for secret in secrets
                .iter()
                .filter(|secret| mentions(&user, &secret.target))
            {
                self.site
                    .api
                    .mark(&secret.target, json!({"labels": {KEPT_WITH_DATA: "true"}}))
                    .await?;
                has_kept = true;
            }
        }
        Ok(has_kept)
    }

    /// Those of the chart that a user of the data names, and those that the chart made up.
    async fn keep_release_secrets(
        &self,
        parting: &Parting,
        users: &BTreeSet<String>,
        record: Option<&Record>,
    ) -> Result<()> {
        let given = record
            .map(|record| record.chart_text() + &leaves(record.values()).join("\n"))
            .unwrap_or_default();
        // One that is marked `keep` stays anyway, and needs the label for a later install to take up its data.
        let own = parting
            .going
            .iter()
            .chain(&parting.staying)
            .filter(|found| is_kind(found, "Secret"));
        let mut secrets = Vec::from_iter(own.map(|found| found.target.clone()));
        // A hook's Secret is not deleted now, but the next install would replace it.
        let hooks = record
            .iter()
            .flat_map(|record| record.hooks())
            .filter(|hook| hook.kind == "Secret" && !hook.name.is_empty());
        let own_count = secrets.len();
        secrets.extend(
            hooks.map(|hook| Target::of::<Secret>(Some(self.key.namespace.as_str()), &hook.name)),
        );
        for (index, target) in secrets.iter().enumerate() {
            let Some(live) = self
                .api
                .get(target)
                .await?
                .filter(|live| index < own_count || is_hook(live))
            else {
                continue;
            };
            let is_used = parting
                .going
                .iter()
                .any(|user| users.contains(user.uid()) && mentions(user, target));
            let may_open_data = !NOT_KEYS_TO_DATA.iter().any(|type_| live["type"] == *type_);
            if may_open_data
                && !is_kept_with_data(&live)
                && (is_used || has_generated_data(&live, &given))
            {
                self.site
                    .api
                    .mark(target, json!({"labels": {KEPT_WITH_DATA: "true"}}))
                    .await?;
            }
        }
        Ok(())
    }

    /// Those that an operator made for the same resource as the data, and that would go with it.
    async fn keep_operators_secrets(
        &self,
        parting: &Parting,
        data: &[Found],
        users: &BTreeSet<String>,
        owners: &mut Owners<'_>,
    ) -> Result<Vec<Found>> {
        let mut kept = Vec::new();
        for namespace in BTreeSet::from_iter(
            data.iter()
                .filter_map(|found| found.target.namespace.as_deref()),
        ) {
            for secret in self
                .list_found(&Target::of::<Secret>(Some(namespace), ""), false)
                .await?
            {
                let is_own = parting
                    .going
                    .iter()
                    .any(|found| found.uid() == secret.uid());
                if is_own && !is_kept_with_data(&secret.live) {
                    continue;
                }
                let mut is_doomed = false;
                for reference in secret.references() {
                    let root = owners.root_through(reference, &secret.target).await?;
                    is_doomed |= root.is_some_and(|root| is_own || users.contains(&root));
                }
                if is_doomed {
                    self.cut_loose(&secret, owners).await?;
                    kept.extend(Some(secret).filter(|_| !is_own));
                }
            }
        }
        Ok(kept)
    }

    /// Takes away the owners that are going. A controller may put its own back before it goes, so the object also gets
    /// one that stays: the garbage collector deletes nothing that still has an owner.
    async fn cut_loose(&self, found: &Found, owners: &mut Owners<'_>) -> Result<()> {
        let mut references = Vec::new();
        for reference in found.references() {
            if owners
                .root_through(reference, &found.target)
                .await?
                .is_none()
            {
                references.push(reference.clone());
            }
        }
        if references.len() == found.references().len() {
            return Ok(());
        }
        if !references.iter().any(is_anchor) {
            references.extend(self.anchor_for(&found.target).await?);
        }
        self.set_owners(found, references).await
    }

    async fn anchor_for(&self, target: &Target) -> Result<Option<Value>> {
        let name = target.namespace.as_deref().unwrap_or("kube-system");
        let namespace = match self
            .site
            .api
            .get_metadata(&Target::of::<Namespace>(None, name))
            .await
        {
            Err(error) if error.is_forbidden() => None,
            other => other?,
        };
        Ok(namespace
            .map(|live| json!({"apiVersion": "v1", "kind": "Namespace", "name": name, "uid": live["metadata"]["uid"]})))
    }

    /// Undoes what an earlier removal did to keep it, since this one deletes data.
    async fn leave_to_owner(&self, found: &Found) -> Result<()> {
        if !found.references().iter().any(is_anchor) {
            return Ok(());
        }
        self.set_owners(
            found,
            found
                .references()
                .iter()
                .filter(|reference| !is_anchor(reference))
                .cloned()
                .collect(),
        )
        .await
    }

    async fn set_owners(&self, found: &Found, references: Vec<Value>) -> Result<()> {
        let version = &found.live["metadata"]["resourceVersion"];
        self.site
            .api
            .mark(
                &found.target,
                json!({"ownerReferences": references, "resourceVersion": version}),
            )
            .await
    }
}

fn is_anchor(reference: &Value) -> bool {
    reference["apiVersion"] == "v1" && reference["kind"] == "Namespace"
}
