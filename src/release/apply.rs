//! Puts a chart's objects into the cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::Instant;

use super::ledger::Entry;
use super::record::Records;
use super::session::{PARALLEL_CALLS, RELEASE_NAME, RELEASE_NAMESPACE, Session, owner};
use super::{Error, ObjectRef, Result, Sighting, Target, Tracked};
use crate::chart;
use crate::health::Condition;

const CRD_PATIENCE: Duration = Duration::from_secs(60);
/// Discovery trails a CRD's `Established` by a moment.
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(10);
const DISCOVERY_INTERVAL: Duration = Duration::from_millis(200);

impl Session<'_> {
    /// Refuses to take an object that is not this release's. `own` are known to be, whatever their marks say.
    pub async fn check_ownership(&self, entries: &[Entry], own: &[Entry]) -> Result<()> {
        let own: BTreeSet<_> = own.iter().map(|entry| &entry.object).collect();
        let checks: Vec<_> = entries
            .iter()
            .filter(|entry| !own.contains(&entry.object))
            .map(|entry| self.check_owner(&entry.object))
            .collect();
        stream::iter(checks).buffered(PARALLEL_CALLS).try_collect().await
    }

    async fn check_owner(&self, object: &ObjectRef) -> Result<()> {
        let Some((target, live)) = self.find_live(object).await? else { return Ok(()) };
        let refuse = |why: String| {
            Err(Error::new(format!("cannot take over {target}, since {why}"), "rename it in the chart, or delete it"))
        };
        match owner(&live) {
            Some(owner) if owner == *self.key => Ok(()),
            // Uninstalling kept it, where Helm would have deleted it.
            Some(owner) if object.holds_data() && Records::new(self.api, &owner).history(&owner).await?.is_empty() => {
                Ok(())
            }
            Some(owner) => refuse(format!("the release {owner} owns it")),
            None => refuse("it exists and no Helm release owns it".to_owned()),
        }
    }

    /// Whether they brought the cluster any new API. If so, it is in discovery by the time this returns.
    pub async fn apply_crd_files(&self, objects: &[Value], before: &chart::Cluster) -> Result<bool> {
        for object in objects {
            self.put(&ObjectRef::of(object, &self.key.namespace)?, object.clone()).await?;
        }
        let awaited: Vec<_> = objects.iter().flat_map(apis_defined).collect();
        // An API server too old for aggregated discovery lists nothing at all.
        let lacking = |cluster: &chart::Cluster| {
            awaited.iter().find(|api| !cluster.api_versions.is_empty() && !cluster.api_versions.contains(api))
        };
        if lacking(before).is_none() {
            return Ok(false);
        }
        let deadline = Instant::now() + CRD_PATIENCE;
        while let Some(api) = lacking(&self.api.capabilities().await?) {
            if Instant::now() > deadline {
                return Err(Error::new(format!("the cluster does not list {api}"), "its CRD was applied"));
            }
            tokio::time::sleep(DISCOVERY_INTERVAL).await;
        }
        Ok(true)
    }

    /// Kind by kind, in the order given, and in parallel within a kind.
    pub async fn apply_all(&self, objects: &[Value], entries: &[Entry]) -> Result<Vec<Tracked>> {
        let pairs: Vec<_> = objects.iter().zip(entries).collect();
        let mut tracked = Vec::new();
        for run in pairs.chunk_by(|left, right| left.1.object.kind == right.1.object.kind) {
            let applies: Vec<_> = run.iter().map(|(object, entry)| self.apply_owned(object, entry)).collect();
            tracked.extend(stream::iter(applies).buffered(PARALLEL_CALLS).try_collect::<Vec<_>>().await?);
        }
        Ok(tracked)
    }

    pub async fn apply_owned(&self, object: &Value, entry: &Entry) -> Result<Tracked> {
        let mut object = object.clone();
        set_metadata(&mut object, "labels", "app.kubernetes.io/managed-by", "Helm");
        set_metadata(&mut object, "annotations", RELEASE_NAME, self.key.name.as_str());
        set_metadata(&mut object, "annotations", RELEASE_NAMESPACE, self.key.namespace.as_str());
        let (target, live) = self.put(&entry.object, object).await?;
        let sighting = Sighting::of(entry.object.group(), &entry.object.kind, &live);
        Ok(Tracked {
            object: entry.object.clone(),
            target: Some(target),
            expires: entry.expires,
            sighting: Some(sighting),
        })
    }

    /// Applies one object as it is. A CRD is awaited, so that what follows can use it.
    pub async fn put(&self, reference: &ObjectRef, mut object: Value) -> Result<(Target, Value)> {
        let target = self.require_served(reference).await?;
        object["metadata"]["namespace"] = target.namespace.clone().into();
        let live = self.api.apply(&target, &object).await?;
        if reference.is_crd() {
            let established = |live: Option<&Value>| Condition::holding(live?, "Established").map(drop);
            let late = || Error::new(format!("{target} is not established"), "its names may clash with another CRD's");
            self.api.wait(&target, CRD_PATIENCE, established).await.ok_or_else(late)?;
        }
        Ok((target, live))
    }

    pub async fn require_served(&self, object: &ObjectRef) -> Result<Target> {
        let deadline = Instant::now() + DISCOVERY_PATIENCE;
        loop {
            if let Some(target) = self.discovery.find(object).await? {
                return Ok(target);
            }
            if Instant::now() > deadline {
                let action = format!(
                    "cannot apply {object}, since the cluster does not serve {} in {}",
                    object.kind, object.api_version
                );
                return Err(Error::new(action, "install its CRD"));
            }
            tokio::time::sleep(DISCOVERY_INTERVAL).await;
        }
    }
}

/// What a CRD adds to `.Capabilities.APIVersions`, as `group/version/Kind`.
fn apis_defined(crd: &Value) -> Vec<String> {
    let spec = &crd["spec"];
    let served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    let api = |version: &Value| {
        Some([spec["group"].as_str()?, version["name"].as_str()?, spec["names"]["kind"].as_str()?].join("/"))
    };
    served.filter_map(api).collect()
}

fn set_metadata(object: &mut Value, map: &str, key: &str, value: &str) {
    // Anything but a map or null is left for the API server to refuse.
    if let entries @ (Value::Null | Value::Object(_)) = &mut object["metadata"][map] {
        entries[key] = value.into();
    }
}
