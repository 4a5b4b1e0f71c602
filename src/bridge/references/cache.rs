//! Reads the objects that profiles refer to, and remembers them until they change or expire.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::sync::Notify;

use super::reference::ObjectReference;
use crate::bridge::error::{BridgeError, Result};
use crate::bridge::management::KindApi;
use crate::bridge::object::ObjectExt;

/// How long a Secret or a ConfigMap is remembered. A watch evicts one that changes, so this mainly
/// bounds how long one stays in memory when nothing refers to it any more.
const WATCHED_LIFETIME: Duration = Duration::from_secs(3_600);
/// Other kinds are not watched, and are read again after this time.
const UNWATCHED_LIFETIME: Duration = Duration::from_secs(60);
/// Cluster API keeps a cluster's kubeconfig and CA in Secrets of this type.
const CAPI_SECRET_TYPE: &str = "cluster.x-k8s.io/secret";

enum CacheEntry {
    /// A read is under way. If the object changes meanwhile, this entry is evicted, and the answer
    /// is not remembered.
    Reading,
    Read {
        /// `None` if the object does not exist.
        object: Option<Arc<Value>>,
        expires: Instant,
    },
}

/// The referenced objects that have been read.
pub struct ReferenceCache {
    client: Client,
    entries: Mutex<BTreeMap<ObjectReference, CacheEntry>>,
    changed: Notify,
}

impl ReferenceCache {
    /// Makes an empty cache. The caller has to run [`Self::evict_on_change`] for Secrets and for
    /// ConfigMaps.
    pub fn new(client: Client) -> Self {
        Self {
            client,
            entries: Mutex::default(),
            changed: Notify::new(),
        }
    }

    /// Returns an object, or `None` if it does not exist. It refuses a cluster's credentials.
    pub async fn get(&self, reference: &ObjectReference) -> Result<Option<Arc<Value>>> {
        let object = self.get_unchecked(reference).await?;
        if object.as_deref().is_some_and(holds_cluster_credentials) {
            return Err(BridgeError::ClusterCredentials {
                namespace: reference.namespace.clone(),
                name: reference.name.clone(),
            });
        }
        Ok(object)
    }

    async fn get_unchecked(&self, reference: &ObjectReference) -> Result<Option<Arc<Value>>> {
        if let Some(CacheEntry::Read { object, .. }) = self.entries().get(reference) {
            return Ok(object.clone());
        }
        self.entries()
            .insert(reference.clone(), CacheEntry::Reading);

        let mut lifetime = WATCHED_LIFETIME;
        let api = match (reference.api_version.as_str(), reference.kind.as_str()) {
            ("v1", "Secret") => Some(KindApi::built_in::<Secret>(&self.client)),
            ("v1", "ConfigMap") => Some(KindApi::built_in::<ConfigMap>(&self.client)),
            (api_version, kind) => {
                lifetime = UNWATCHED_LIFETIME;
                KindApi::discover(&self.client, api_version, kind).await?
            }
        };
        let object = match api {
            Some(api) => api.get(&reference.namespace, &reference.name).await?,
            None => None,
        };

        let object = object.map(Arc::new);
        if let Some(entry) = self.entries().get_mut(reference) {
            *entry = CacheEntry::Read {
                object: object.clone(),
                expires: Instant::now() + lifetime,
            };
        }
        Ok(object)
    }

    /// Forgets the objects that were read too long ago, and the reads that failed.
    pub fn evict_expired(&self) {
        let now = Instant::now();
        self.entries().retain(|_, entry| match entry {
            CacheEntry::Read { expires, .. } => *expires > now,
            CacheEntry::Reading => false,
        });
    }

    /// Waits until an object that was read may have changed.
    pub async fn wait_for_change(&self) {
        self.changed.notified().await;
    }

    /// Watches the metadata of a core kind, and forgets each object that changes. It never returns.
    pub async fn evict_on_change<K>(&self)
    where
        K: kube::Resource<DynamicType = ()> + Clone + Debug + Send + 'static,
    {
        let kind = K::kind(&());
        let api = Api::<PartialObjectMeta<K>>::all(self.client.clone());
        let mut events = pin!(watcher::watcher(api, watcher::Config::default()).default_backoff());
        while let Some(event) = events.next().await {
            let mut entries = self.entries();
            let count_before = entries.len();
            match event {
                Ok(Event::Apply(object) | Event::Delete(object)) => {
                    let namespace = object.namespace().unwrap_or_default();
                    let name = object.name_any();
                    entries.remove(&ObjectReference::core(&kind, &namespace, &name));
                }
                Ok(Event::Init | Event::InitApply(_)) => {}
                // Changes may have been missed.
                Ok(Event::InitDone) | Err(_) => entries.retain(|cached, _| cached.kind != kind),
            }
            if entries.len() < count_before {
                self.changed.notify_one();
            }
        }
    }

    fn entries(&self) -> MutexGuard<'_, BTreeMap<ObjectReference, CacheEntry>> {
        self.entries.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns whether `object` is a Secret in which Cluster API keeps a way into a cluster.
fn holds_cluster_credentials(object: &Value) -> bool {
    // Some providers make the kubeconfig's Secret without the type. Its name and its key are part
    // of Cluster API's contract.
    let is_kubeconfig =
        object.name().ends_with("-kubeconfig") && object["data"]["value"].is_string();
    object["kind"] == "Secret" && (object["type"] == CAPI_SECRET_TYPE || is_kubeconfig)
}
