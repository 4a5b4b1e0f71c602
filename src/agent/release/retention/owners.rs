//! Follows owner references, to find what the garbage collector would delete together with some objects.

use std::collections::{BTreeSet, HashMap};

use serde_json::Value;
use tokio::time::Instant;
use towline_model::ReleaseKey;

use super::{ObjectRef, Result, Session, Site, Target};

/// An object in the cluster. `live` has at least its metadata.
#[derive(Clone)]
pub(super) struct Found {
    pub target: Target,
    pub live: Value,
}

impl Found {
    pub fn uid(&self) -> &str {
        self.live["metadata"]["uid"].as_str().unwrap_or_default()
    }

    pub fn references(&self) -> &[Value] {
        references(&self.live)
    }
}

fn references(live: &Value) -> &[Value] {
    live["metadata"]["ownerReferences"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

pub(super) struct Owners<'a> {
    site: &'a Site,
    key: &'a ReleaseKey,
    /// How recent its view of the cluster's APIs must be.
    since: Instant,
    /// The UIDs of the objects that are about to be deleted.
    going: BTreeSet<String>,
    /// The references of each owner that has been read, by its UID.
    known: HashMap<String, Vec<Value>>,
}

impl<'a> Owners<'a> {
    pub fn new(session: &Session<'a>, going: &[Found]) -> Self {
        Self {
            site: session.site,
            key: session.key,
            since: session.since,
            going: going.iter().map(|found| found.uid().to_owned()).collect(),
            known: HashMap::new(),
        }
    }

    /// The UID of an object that is going and would take `dependent` with it, directly or not.
    pub async fn root_of(&mut self, dependent: &Found) -> Result<Option<String>> {
        if self.going.contains(dependent.uid()) {
            return Ok(Some(dependent.uid().to_owned()));
        }
        for reference in dependent.references() {
            if let Some(root) = self.root_through(reference, &dependent.target).await? {
                return Ok(Some(root));
            }
        }
        Ok(None)
    }

    /// The same, by way of one of its references.
    pub async fn root_through(
        &mut self,
        reference: &Value,
        dependent: &Target,
    ) -> Result<Option<String>> {
        let mut pending = vec![reference.clone()];
        let mut seen = BTreeSet::new();
        while let Some(reference) = pending.pop() {
            let uid = reference["uid"].as_str().unwrap_or_default().to_owned();
            if self.going.contains(&uid) {
                return Ok(Some(uid));
            }
            // A pod's own claim is an ephemeral volume, which is meant to go with it.
            if reference["kind"] == "Pod" || !seen.insert(uid.clone()) {
                continue;
            }
            if !self.known.contains_key(&uid) {
                let above = self.read_references(&reference, dependent).await?;
                self.known.insert(uid.clone(), above);
            }
            pending.extend(self.known[&uid].iter().cloned());
        }
        Ok(None)
    }

    async fn read_references(&self, reference: &Value, dependent: &Target) -> Result<Vec<Value>> {
        let metadata =
            serde_json::json!({"name": reference["name"], "namespace": dependent.namespace});
        let named = serde_json::json!({"apiVersion": reference["apiVersion"], "kind": reference["kind"], "metadata": metadata});
        let Ok(owner) = ObjectRef::of(&named, &self.key.namespace) else {
            return Ok(Vec::new());
        };
        let Some(target) = self
            .site
            .discovery
            .find_in_any_version(&owner, self.since)
            .await?
        else {
            return Ok(Vec::new());
        };
        match self.site.api.get_metadata(&target).await {
            Err(error) if error.is_forbidden() => Ok(Vec::new()),
            live => Ok(references(&live?.unwrap_or_default()).to_vec()),
        }
    }
}
