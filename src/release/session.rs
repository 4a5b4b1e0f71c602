//! What the steps of one operation on one release share.

use serde_json::Value;

use super::discovery::Discovery;
use super::ledger::Entry;
use super::object::annotation;
use super::record::Records;
use super::{ApiServer, ObjectRef, Result, Target};
use crate::health::{self, Verdict};
use crate::model::{ReleaseKey, ReleaseOptions};

pub(super) const RELEASE_NAME: &str = "meta.helm.sh/release-name";
pub(super) const RELEASE_NAMESPACE: &str = "meta.helm.sh/release-namespace";
/// How many calls one operation has in flight.
pub(super) const PARALLEL_CALLS: usize = 8;

pub(super) struct Session<'a> {
    pub api: &'a ApiServer,
    pub key: &'a ReleaseKey,
    pub options: &'a ReleaseOptions,
    pub discovery: Discovery,
    pub records: Records,
    /// Tells the operator what is being waited for.
    pub progress: &'a (dyn Fn(String) + Sync),
}

impl<'a> Session<'a> {
    pub fn new(
        api: &'a ApiServer,
        key: &'a ReleaseKey,
        options: &'a ReleaseOptions,
        progress: &'a (dyn Fn(String) + Sync),
    ) -> Self {
        Self { api, key, options, discovery: Discovery::new(api), records: Records::new(api, key), progress }
    }

    /// The object's metadata, if it exists.
    pub async fn find_live(&self, object: &ObjectRef) -> Result<Option<(Target, Value)>> {
        let Some(target) = self.discovery.find_in_any_version(object).await? else { return Ok(None) };
        Ok(self.api.get_metadata(&target).await?.map(|live| (target, live)))
    }
}

/// The release that an object's annotations name.
pub(super) fn owner(live: &Value) -> Option<ReleaseKey> {
    ReleaseKey::parse(annotation(live, RELEASE_NAMESPACE)?, annotation(live, RELEASE_NAME)?).ok()
}

/// One object whose health counts towards its release's.
#[derive(Debug, Clone)]
pub struct Tracked {
    pub object: ObjectRef,
    /// `None` if the cluster does not serve its kind.
    pub target: Option<Target>,
    pub expires: bool,
    /// As the apply returned it. A watch may still show the state before.
    pub sighting: Option<Sighting>,
}

/// All that is remembered of a live object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Sighting {
    pub uid: String,
    pub generation: i64,
    pub verdict: Verdict,
}

impl Sighting {
    pub fn of(group: &str, kind: &str, live: &Value) -> Self {
        Self {
            uid: live["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
            generation: live["metadata"]["generation"].as_i64().unwrap_or(0),
            verdict: health::judge(group, kind, live),
        }
    }
}

/// Finds where to watch the objects of an inventory.
pub async fn locate(api: &ApiServer, inventory: &[Entry]) -> Result<Vec<Tracked>> {
    let (discovery, mut tracked) = (Discovery::new(api), Vec::new());
    for Entry { object, expires, .. } in inventory {
        let target = discovery.find_in_any_version(object).await?;
        tracked.push(Tracked { object: object.clone(), target, expires: *expires, sighting: None });
    }
    Ok(tracked)
}
