//! Copies and withdraws the objects whose kind the hub has too, which is all but Cluster API's
//! clusters.

use std::time::Duration;

use serde_json::{Value, json};
use towline_model::manifest::{self, ManifestFile, ManifestObject};
use towline_render::yaml;

use super::conflicts::is_copied_to_hub;
use super::pass::Pass;
use crate::bridge::error::{BridgeError, Result};
use crate::bridge::keys::FINALIZER;
use crate::bridge::kinds::WatchedKind;
use crate::bridge::management::KindApi;
use crate::bridge::object::ObjectExt;
use crate::bridge::status::ObjectStatus;
use crate::bridge::{capi, manifests, references};

/// For how long after a profile was sent the copy of the fleet may still show its last version.
const MAX_FLEET_CACHE_LAG: Duration = Duration::from_secs(60);

impl Pass<'_> {
    /// Sends an object to the hub, and returns its status. That is `None` for a cluster that the
    /// copy of the fleet does not show yet.
    pub(super) async fn copy(
        &mut self,
        kind: WatchedKind,
        api: &KindApi,
        object: &mut Value,
    ) -> Result<Option<ObjectStatus>> {
        add_finalizer(api, object).await?;
        let name = name_at_hub(kind, object);
        let set = Some(set_name(kind, object));

        if kind.is_profile() {
            let manifests = self.collect_profile_manifests(object).await?;
            // A new revision may be an operator's undo, after which the hub lacks this version.
            let at_hub = self.fleet.profiles.get(&name);
            let revision = json!(at_hub.map(|profile| profile.revision));
            self.apply_at_hub(object, &manifests, set, revision).await?;
            return self.profile_status(object, &name).await.map(Some);
        }

        // A cluster that was deleted at the hub is sent again at once.
        let is_known_cluster = kind.is_cluster() && self.fleet.clusters.contains_key(&name);
        let manifests = match kind {
            WatchedKind::Registry => self.collect_registry_manifests(object).await?,
            _ => vec![manifests::of_hub_kind(object)],
        };
        self.apply_at_hub(object, &manifests, set, json!(is_known_cluster))
            .await?;
        if kind.is_cluster() {
            let at_hub = self.fleet.clusters.get(&name);
            Ok(at_hub.map(|cluster| ObjectStatus::of_cluster(cluster)))
        } else {
            Ok(Some(ObjectStatus::stored()))
        }
    }

    /// Returns a profile's manifest, and those of all that it refers to. It also notes which of the
    /// objects related to Cluster API's clusters their templates read.
    pub(super) async fn collect_profile_manifests(&mut self, object: &Value) -> Result<Vec<Value>> {
        let profile_manifest = manifests::of_hub_kind(object);
        let wanted = &mut self.memory.wanted_related_objects;
        wanted.extend(capi::related_names_in(&profile_manifest));

        // A profile that cannot be decoded is sent all the same. The hub then says what is wrong,
        // or is newer than the bridge and accepts it.
        let decoded = decode(&profile_manifest);
        let mut all = vec![profile_manifest];
        if let Some(ManifestObject::Profile(profile)) = decoded {
            let named = references::references_of(&profile);
            for reference in references::resolve(named, &self.fleet).await? {
                if let Some(referenced) = self.references.get(&reference).await? {
                    all.push(manifests::of_referenced(&referenced, &reference.namespace));
                }
            }
        }
        wanted.extend(all[1..].iter().flat_map(capi::related_names_in));
        Ok(all)
    }

    /// Returns a Registry's manifest, and those of the Secrets that it refers to.
    pub(super) async fn collect_registry_manifests(
        &mut self,
        object: &Value,
    ) -> Result<Vec<Value>> {
        let registry_manifest = manifests::of_hub_kind(object);
        let decoded = decode(&registry_manifest);
        let mut all = vec![registry_manifest];
        if let Some(ManifestObject::Registry(registry)) = decoded {
            for reference in references::references_of_registry(&registry) {
                if let Some(secret) = self.references.get(&reference).await? {
                    all.push(manifests::of_referenced(&secret, &reference.namespace));
                }
            }
        }
        Ok(all)
    }

    /// Soon after a profile was sent, this asks the hub. The copy of the fleet may still show the
    /// version before, whose health must not be taken for this one's.
    async fn profile_status(&self, object: &Value, name: &str) -> Result<ObjectStatus> {
        if let Some(last_call) = self.memory.hub_calls.get(object.uid())
            && last_call.answered_at.elapsed() > MAX_FLEET_CACHE_LAG
            && let Some(profile) = self.fleet.profiles.get(name)
        {
            return Ok(ObjectStatus::of_profile(profile));
        }

        let profile = self.hub()?.list_profiles(name, "").await?.pop();
        let profile = profile.ok_or(BridgeError::DeletedAtHub)?;
        Ok(ObjectStatus::of_profile(&profile))
    }

    /// Deletes an object at the hub, and only then removes its finalizer.
    pub(super) async fn withdraw(
        &mut self,
        kind: WatchedKind,
        api: &KindApi,
        object: &Value,
        name_conflict: Option<&str>,
    ) -> Result<()> {
        let mut finalizers = object.finalizers();
        if !finalizers.contains(&FINALIZER.into()) {
            return Ok(());
        }

        // The site itself is deleted too. If only its manifest were pruned, it would lose its
        // labels, and with them its releases.
        let mut clusters = Vec::new();
        if kind == WatchedKind::Cluster
            && name_conflict.is_none()
            && is_copied_to_hub(kind, object, &self.fleet)
        {
            clusters.push(name_at_hub(kind, object));
        }
        self.delete_at_hub(object, set_name(kind, object), clusters)
            .await?;

        finalizers.retain(|finalizer| finalizer != FINALIZER);
        api.patch(object, finalizers_patch(finalizers)).await?;
        Ok(())
    }
}

async fn add_finalizer(api: &KindApi, object: &mut Value) -> Result<()> {
    let mut finalizers = object.finalizers();
    if !finalizers.contains(&FINALIZER.into()) {
        finalizers.push(FINALIZER.into());
        *object = api.patch(object, finalizers_patch(finalizers)).await?;
    }
    Ok(())
}

fn finalizers_patch(finalizers: Vec<Value>) -> Value {
    json!({"metadata": {"finalizers": finalizers}})
}

/// Returns what the hub calls an object among those of its kind.
fn name_at_hub(kind: WatchedKind, object: &Value) -> String {
    if kind == WatchedKind::Profile {
        object.full_name()
    } else {
        object.name().to_owned()
    }
}

/// Returns the name of the set that holds an object, and what it refers to, at the hub.
fn set_name(kind: WatchedKind, object: &Value) -> String {
    let kind = kind.name().to_lowercase();
    format!("bridge:{kind}/{}", object.full_name())
}

fn decode(object_manifest: &Value) -> Option<ManifestObject> {
    let file = ManifestFile {
        name: manifests::file_name(object_manifest),
        bytes: yaml::to_flow(object_manifest).into(),
    };
    manifest::decode(&[file]).ok()?.objects.pop()
}
