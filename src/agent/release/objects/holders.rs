//! Finds the outgoing objects that hold what a refused object needs. It changes nothing.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use kube::api::PostParams;
use serde_json::{Value, json};
use towline_model::{Digest, ReleaseKey};

use super::apply::Applier;
use super::conflicts::{Evidence, may_be_conflict, unique_values, weigh, without_values};
use super::desired;
use super::handover::{refers_to, stays_when_dropped};
use crate::release::error::{Error, Result, none_if_forbidden};
use crate::release::helm::marks::{is_owned_by, owning_release};
use crate::release::helm::{ChartObject, InventoryEntry};
use crate::release::kubernetes::metadata::annotation;
use crate::release::kubernetes::{ApiTarget, LiveObject, WriteMode, call_api};

/// Marks an object that was deleted in vain and put back. It holds a digest of the refused object.
const PUT_BACK_FOR: &str = "towline.dev/put-back-for";
/// Such an object is not deleted again for the same object within this time.
const PUT_BACK_REST: SignedDuration = SignedDuration::from_mins(30);

/// An object that is in the way, and that is to go or to change anyway.
pub struct Holder {
    pub entry: InventoryEntry,
    /// The whole object.
    pub live: LiveObject,
    pub owner: ReleaseKey,
    /// Whether this release is to delete it. If not, its owner will.
    pub is_ours_to_delete: bool,
    /// The digest of the object that it is in the way of.
    blocked_digest: String,
}

impl Holder {
    /// Returns what to create in order to have the object back after it was deleted.
    pub fn copy_to_put_back(&self) -> Value {
        let mut copy = as_new_object(&self.live.json);
        copy["metadata"]["annotations"][PUT_BACK_FOR] = self.blocked_digest.as_str().into();
        copy
    }
}

/// Searches on behalf of one revision.
pub struct HolderSearch<'a> {
    pub applier: &'a Applier<'a>,
    /// All objects of the revision.
    pub objects: &'a [ChartObject],
    /// Every object that the release may have.
    pub inventory: &'a [InventoryEntry],
    /// The revision's objects that are not applied yet.
    pub unapplied: Vec<&'a ChartObject>,
}

/// One object that the API server has refused.
struct Refused<'a> {
    target: &'a ApiTarget,
    wanted: Value,
    digest: String,
    refusal: &'a Error,
}

impl HolderSearch<'_> {
    /// Returns the objects without which `object` would not have met `refusal`. There are none if
    /// it has any other fault, as far as a dry run can tell.
    pub async fn find(
        &self,
        object: &ChartObject,
        target: &ApiTarget,
        refusal: &Error,
    ) -> Result<Vec<Holder>> {
        let is_immutable = !refusal.immutable_fields().is_empty();
        if !is_immutable && !may_be_conflict(refusal) {
            return Ok(Vec::new());
        }
        let wanted = desired::as_rendered(object, target, self.applier.key);
        let refused = Refused {
            target,
            digest: Digest::of(wanted.to_string().as_bytes()).short_hex(),
            wanted,
            refusal,
        };
        if is_immutable {
            return self.find_former_self(object, &refused).await;
        }

        let mut holders = Vec::new();
        let mut shared_values = BTreeSet::new();
        for (owner, entry) in self.suspects(&refused).await? {
            let Some(holder) = self.read(owner, entry, &refused).await? else {
                continue;
            };
            let evidence = weigh(refusal, &refused.wanted, &holder.live.json);
            if evidence == Evidence::None || !self.is_outgoing(&holder, &evidence).await? {
                continue;
            }
            if let Evidence::Shared(values) = evidence {
                // A policy that refuses the old object as well objects to the value itself.
                let as_new = as_new_object(&holder.live.json);
                if !refusal.speaks_of_conflict()
                    && !passes(self.try_create(&holder.live.target, &as_new).await)
                {
                    continue;
                }
                shared_values.extend(values);
            }
            holders.push(holder);
        }

        if !shared_values.is_empty() {
            let probe = without_values(&refused.wanted, &shared_values);
            if !passes(self.try_write(target, probe).await) {
                holders.clear();
            }
        }
        Ok(holders)
    }

    /// Fails if validation would refuse one of `objects`, whatever the others do meanwhile.
    pub async fn validate(&self, objects: &[&ChartObject]) -> Result<()> {
        for object in objects {
            let Ok(Some(target)) = self.applier.cluster.resolve(object.reference()).await else {
                continue;
            };
            let wanted = desired::as_rendered(object, &target, self.applier.key);
            if let Err(error) = self.try_create(&target, &wanted).await
                && !error.invalid_fields().is_empty()
                && !may_be_conflict(&error)
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// An object that comes from another release has to be made anew if an immutable field differs,
    /// as a selector with the release's name does.
    async fn find_former_self(
        &self,
        object: &ChartObject,
        refused: &Refused<'_>,
    ) -> Result<Vec<Holder>> {
        let api = self.applier.cluster.profile_api;
        let live = api.get_metadata(refused.target).await?.unwrap_or_default();
        if let Some(owner) = owning_release(&live)
            && owner != *self.applier.key
            && let Some(holder) = self.read(owner, object.entry.clone(), refused).await?
            && self.is_outgoing(&holder, &Evidence::Named).await?
        {
            return Ok(vec![holder]);
        }
        Ok(Vec::new())
    }

    /// Returns the objects of the right kind that this release and the changing ones may have.
    async fn suspects(&self, refused: &Refused<'_>) -> Result<Vec<(ReleaseKey, InventoryEntry)>> {
        let handover = &self.applier.deleter.handover;
        let mut inventories = vec![(self.applier.key.clone(), self.inventory.to_vec())];
        for neighbour in handover.neighbours.changing() {
            let inventory = handover.inventory_of(&neighbour.key).await?;
            inventories.push((neighbour.key, inventory.unwrap_or_default()));
        }

        let class_kind = refused.refusal.ambiguous_class_kind();
        let kind = class_kind.unwrap_or(&refused.target.resource.kind);
        let mut suspects = Vec::new();
        for (owner, inventory) in inventories {
            for entry in inventory {
                if entry.object.kind == kind && !refers_to(&entry.object, refused.target) {
                    suspects.push((owner.clone(), entry));
                }
            }
        }
        Ok(suspects)
    }

    /// Reads an object, if it is `owner`'s and could be deleted.
    async fn read(
        &self,
        owner: ReleaseKey,
        entry: InventoryEntry,
        refused: &Refused<'_>,
    ) -> Result<Option<Holder>> {
        let Applier {
            cluster,
            deleter,
            key,
            ..
        } = self.applier;
        let Some(target) = cluster.resolve_in_any_version(&entry.object).await? else {
            return Ok(None);
        };
        // What a tenant may not read, it may not delete.
        let Some(json) = none_if_forbidden(cluster.profile_api.get(&target).await)?.flatten()
        else {
            return Ok(None);
        };
        if !is_owned_by(&json, &owner)
            || entry.has_keep_policy
            || stays_when_dropped(&entry.object, &json)
            || deleter.spared_ids.contains(&entry.object.id())
            || was_just_put_back(&json, &refused.digest, Timestamp::now())
        {
            return Ok(None);
        }
        Ok(Some(Holder {
            is_ours_to_delete: owner == **key || deleter.handover.must_delete_for(&owner, &json),
            entry,
            live: LiveObject { target, json },
            owner,
            blocked_digest: refused.digest.clone(),
        }))
    }

    /// Whether the holder is about to let go of what it holds.
    async fn is_outgoing(&self, holder: &Holder, evidence: &Evidence) -> Result<bool> {
        let Holder {
            entry, live, owner, ..
        } = holder;
        if owner != self.applier.key {
            let handover = &self.applier.deleter.handover;
            return handover.is_given_up(owner, &entry.object, live).await;
        }
        let is_this = |object: &ChartObject| refers_to(object.reference(), &live.target);
        if !self.objects.iter().any(is_this) {
            return Ok(true);
        }

        // Two objects that swap a value each wait for the other, so one has to be made anew. That
        // is too much for a load balancer, which would lose its address, and for a custom resource.
        let Some(successor) = self.unapplied.iter().find(|object| is_this(object)) else {
            return Ok(false);
        };
        let contested = match evidence {
            Evidence::Shared(values) => values.clone(),
            Evidence::Named | Evidence::None => unique_values(&live.json),
        };
        let is_cheap = live.is_built_in("Ingress")
            || (live.is_built_in("Service") && live.json["spec"]["type"] != "LoadBalancer");
        let is_explicit = matches!(evidence, Evidence::Shared(_)) || live.is_built_in("Ingress");
        Ok(is_cheap && is_explicit && !contested.is_subset(&unique_values(&successor.to_json())))
    }

    /// Makes a dry run of writing an object, whether or not it exists.
    async fn try_write(&self, target: &ApiTarget, object: Value) -> Result<Value> {
        let api = self.applier.cluster.profile_api;
        match api.get_metadata(target).await? {
            Some(_) => api.write(target, object, WriteMode::DryRun).await,
            None => self.try_create(target, &object).await,
        }
    }

    /// Makes a dry run of creating an object. Unlike an apply, that accepts all that Helm 3 does.
    async fn try_create(&self, target: &ApiTarget, object: &Value) -> Result<Value> {
        let action = || format!("cannot apply {target}");
        let params = PostParams {
            dry_run: true,
            ..PostParams::default()
        };
        let request = target
            .request()
            .create(&params, object.to_string().into_bytes())
            .map_err(|error| Error::new(action(), error))?;
        let client = &self.applier.cluster.profile_api.client;
        call_api(action, client.request(request)).await
    }
}

/// Whether a dry run got past validation and all policies. The quota and the name come after those.
fn passes(outcome: Result<Value>) -> bool {
    outcome
        .err()
        .is_none_or(|error| error.is_over_quota() || error.is_conflict())
}

/// Returns a live object without what the API server and the controllers have added to it.
fn as_new_object(live: &Value) -> Value {
    let mut copy = live.clone();
    if let Some(fields) = copy.as_object_mut() {
        fields.remove("status");
    }
    let metadata = &live["metadata"];
    copy["metadata"] = json!({
        "name": metadata["name"],
        "namespace": metadata["namespace"],
        "labels": metadata["labels"],
        "annotations": metadata["annotations"],
    });
    copy
}

fn was_just_put_back(live: &Value, blocked_digest: &str, now: Timestamp) -> bool {
    let created = live["metadata"]["creationTimestamp"].as_str();
    let created = created.and_then(|time| time.parse::<Timestamp>().ok());
    annotation(live, PUT_BACK_FOR) == Some(blocked_digest)
        && created.is_some_and(|created| now.duration_since(created).abs() < PUT_BACK_REST)
}
