//! The objects that profiles refer to. Only those are ever read: of other Secrets and ConfigMaps it sees the names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{anyhow, ensure};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::core::PartialObjectMeta;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::{self, Event};
use kube::{Api, Client, ResourceExt};
use serde_json::Value;
use tokio::sync::Notify;
use towline_link::client::FleetCache;
use towline_model::{
    ChartEntry, DocumentId, PolicyRef, Profile, SecretName, SourceKind, is_template,
};
use towline_plan::expand::{NameOrigin, TargetCluster, template_data};
use towline_render::template::{ProfileTemplates, limits};

use super::management::{Served, place};

/// Other kinds are not watched, and are read again after this.
const LIFETIME: Duration = Duration::from_secs(60);
/// Also how long one that nothing refers to any more stays in memory.
const WATCHED_LIFETIME: Duration = Duration::from_secs(3_600);
/// Cluster API keeps a cluster's kubeconfig and CA in Secrets of this type.
const CAPI_SECRET_TYPE: &str = "cluster.x-k8s.io/secret";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source {
    /// It may end after its slash.
    pub api_version: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl Source {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let [api_version, kind, namespace, name] =
            [api_version, kind, namespace, name].map(str::to_owned);
        Self {
            api_version: if api_version.is_empty() {
                "v1".to_owned()
            } else {
                api_version
            },
            kind,
            namespace,
            name,
        }
    }
}

/// As they are written: with templates, and with no namespace for the cluster's.
pub fn named_by(profile: &Profile) -> BTreeSet<Source> {
    let spec = &profile.spec;
    let secret = |namespace: &str, name: &str| Source::new("", "Secret", namespace, name);
    let policies = spec
        .policy_refs
        .iter()
        .filter(|policy| policy.remote_url.is_none())
        .map(PolicyRef::reference);
    let references = spec
        .helm_charts
        .iter()
        .flat_map(ChartEntry::references)
        .chain(policies)
        .chain(spec.patches_from.clone());
    let plain = references
        .filter(|reference| reference.kind != SourceKind::SiteSecret)
        .map(|reference| reference.id());
    let mut all = Vec::from_iter(plain.map(
        |DocumentId {
             kind,
             namespace,
             name,
         }| Source::new("", &kind, &namespace, &name),
    ));
    let resources = spec
        .template_resource_refs
        .iter()
        .map(|reference| &reference.resource);
    all.extend(
        resources.map(|one| Source::new(&one.api_version, &one.kind, &one.namespace, &one.name)),
    );
    all.extend(
        profile
            .remote_urls()
            .filter_map(|url| url.secret_ref)
            .map(|id| secret(id.namespace.as_str(), id.name.as_str())),
    );
    for entry in spec
        .helm_charts
        .iter()
        .filter_map(|entry| serde_json::to_value(entry).ok())
    {
        let logins = ["credentials", "ca"].map(|key| &entry["registryCredentialsConfig"][key]);
        all.extend(logins.iter().filter_map(|id| {
            Some(secret(
                id["namespace"].as_str().unwrap_or_default(),
                id["name"].as_str()?,
            ))
        }));
    }
    let own = profile.name.namespace().map(|own| own.to_string());
    all.into_iter()
        .map(|source| Source {
            namespace: own.clone().unwrap_or(source.namespace),
            ..source
        })
        .collect()
}

/// What they come to on all of the fleet's clusters. The hub reports a template that fails.
pub async fn resolve(
    named: BTreeSet<Source>,
    fleet: &FleetCache,
) -> anyhow::Result<BTreeSet<Source>> {
    let (templated, plain): (Vec<_>, Vec<_>) = named
        .into_iter()
        .partition(|one| is_template(&one.name) || is_template(&one.namespace));
    let namespaces = BTreeSet::from_iter(
        fleet
            .clusters
            .values()
            .map(|cluster| cluster.namespace.as_str())
            .chain(["default"]),
    );
    let mut all = BTreeSet::new();
    for source in plain {
        let own = if source.namespace.is_empty() {
            Vec::from_iter(namespaces.iter().copied())
        } else {
            vec![source.namespace.as_str()]
        };
        all.extend(own.into_iter().map(|namespace| Source {
            namespace: namespace.to_owned(),
            ..source.clone()
        }));
    }
    let clusters = Vec::from_iter(
        fleet
            .clusters
            .values()
            .filter(|_| !templated.is_empty())
            .cloned(),
    );
    for batch in clusters.chunks(500).map(<[_]>::to_vec) {
        let templated = templated.clone();
        let render = move || {
            let mut templates = ProfileTemplates::default();
            let mut found = Vec::new();
            for cluster in batch {
                let (Ok(name), Ok(namespace)) = (cluster.name.parse(), cluster.namespace.parse())
                else {
                    continue;
                };
                let entry = serde_json::from_str(&cluster.manifest_json).unwrap_or_default();
                // It is the hub that decides whether a name may select the Secret.
                let place = TargetCluster {
                    name,
                    namespace,
                    labels: cluster.labels.clone(),
                    naming: NameOrigin::Approved,
                };
                let data = template_data(&place, entry);
                found.extend(templated.iter().filter_map(|source| {
                    limits::start_afresh(100_000);
                    let [namespace, name] = [&source.namespace, &source.name]
                        .map(|text| templates.render(text, &data).ok());
                    let namespace = Some(namespace?.trim().to_owned())
                        .filter(|own| !own.is_empty())
                        .unwrap_or(cluster.namespace.clone());
                    Some(Source {
                        namespace,
                        name: name?.trim().to_owned(),
                        ..source.clone()
                    })
                }));
            }
            found
        };
        all.extend(
            tokio::task::spawn_blocking(|| limits::confine(render))
                .await?
                .map_err(|error| anyhow!("{error}"))?,
        );
    }
    // They become parts of a URL.
    all.retain(|source| {
        [&source.namespace, &source.name]
            .iter()
            .all(|part| part.replace(':', "-").parse::<SecretName>().is_ok())
    });
    Ok(all)
}

/// Some providers make a kubeconfig's Secret without the type. Its name and key are part of Cluster API's contract.
fn holds_credentials(object: &Value) -> bool {
    let is_kubeconfig =
        place(object)[1].ends_with("-kubeconfig") && object["data"]["value"].is_string();
    object["kind"] == "Secret" && (object["type"] == CAPI_SECRET_TYPE || is_kubeconfig)
}

/// Until when it holds, and the object if there is one.
type Reading = (Instant, Option<Arc<Value>>);

pub struct Sources {
    client: Client,
    /// `None` is a read that is under way.
    known: Mutex<BTreeMap<Source, Option<Reading>>>,
    pub changed: Notify,
}

impl Sources {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            known: Mutex::default(),
            changed: Notify::new(),
        }
    }

    fn known(&self) -> MutexGuard<'_, BTreeMap<Source, Option<Reading>>> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn drop_expired(&self) {
        self.known().retain(|_, reading| {
            reading
                .as_ref()
                .is_some_and(|(until, _)| *until > Instant::now())
        });
    }

    async fn reading(&self, source: &Source) -> anyhow::Result<Option<Arc<Value>>> {
        if let Some(Some((_, object))) = self.known().get(source) {
            return Ok(object.clone());
        }
        self.known().insert(source.clone(), None);
        let (served, lifetime) = match (source.api_version.as_str(), source.kind.as_str()) {
            ("v1", "Secret") => (
                Some(Served::built_in::<Secret>(&self.client)),
                WATCHED_LIFETIME,
            ),
            ("v1", "ConfigMap") => (
                Some(Served::built_in::<ConfigMap>(&self.client)),
                WATCHED_LIFETIME,
            ),
            (api_version, kind) => (
                Served::find(&self.client, api_version, kind).await?,
                LIFETIME,
            ),
        };
        let object = if let Some(served) = served {
            served
                .get(&source.namespace, &source.name)
                .await?
                .map(Arc::new)
        } else {
            None
        };
        // If it has changed meanwhile, its slot is gone.
        if let Some(slot) = self.known().get_mut(source) {
            *slot = Some((Instant::now() + lifetime, object.clone()));
        }
        Ok(object)
    }

    pub async fn read(&self, source: &Source) -> anyhow::Result<Option<Arc<Value>>> {
        let object = self.reading(source).await?;
        let Source {
            namespace, name, ..
        } = source;
        ensure!(
            !object.as_deref().is_some_and(holds_credentials),
            "the Secret {namespace}/{name} holds a cluster's credentials, which the hub is never given"
        );
        Ok(object)
    }

    /// Never returns.
    pub async fn watch<
        K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + Send + 'static,
    >(
        &self,
    ) {
        let api = Api::<PartialObjectMeta<K>>::all(self.client.clone());
        let kind = K::kind(&());
        let mut events =
            std::pin::pin!(watcher::watcher(api, watcher::Config::default()).default_backoff());
        while let Some(event) = events.next().await {
            let mut known = self.known();
            let before = known.len();
            match event {
                Ok(Event::Apply(object) | Event::Delete(object)) => {
                    known.remove(&Source::new(
                        "",
                        &kind,
                        &object.namespace().unwrap_or_default(),
                        &object.name_any(),
                    ));
                }
                Ok(Event::Init | Event::InitApply(_)) => {}
                // Changes may have been missed.
                Ok(Event::InitDone) | Err(_) => known.retain(|source, _| source.kind != kind),
            }
            if known.len() < before {
                self.changed.notify_one();
            }
        }
    }
}
