//! What the API server serves. Callers say how recent an answer must be, so that releases which start together share one.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource};
use k8s_openapi::apimachinery::pkg::version::Info;
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use tokio::time::Instant;
use towline_render::chart;

use super::api::call;
use super::session::lock;
use super::{ApiServer, ObjectRef, Result, Target, optional};

const MAX_AGE: Duration = Duration::from_secs(10);

/// The last answer to one question, and when it was asked.
struct Recent<T>(tokio::sync::Mutex<Option<(Instant, Arc<T>)>>);

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self(tokio::sync::Mutex::default())
    }
}

impl<T> Recent<T> {
    async fn get(&self, since: Instant, ask: impl Future<Output = Result<T>>) -> Result<Arc<T>> {
        let mut last = self.0.lock().await;
        if let Some((_, answer)) = last
            .as_ref()
            .filter(|(asked, _)| *asked >= since && asked.elapsed() < MAX_AGE)
        {
            return Ok(answer.clone());
        }
        let asked = Instant::now();
        Ok(last.insert((asked, Arc::new(ask.await?))).1.clone())
    }
}

type Resources = Recent<Vec<APIResource>>;

pub(super) struct Discovery {
    client: Client,
    capabilities: Recent<chart::Cluster>,
    groups: Recent<Vec<APIGroup>>,
    /// By API version.
    resources: Mutex<HashMap<String, Arc<Resources>>>,
}

fn listing() -> String {
    "cannot list the cluster's APIs".to_owned()
}

impl Discovery {
    pub fn new(api: &ApiServer) -> Self {
        Self {
            client: api.client.clone(),
            capabilities: Recent::default(),
            groups: Recent::default(),
            resources: Mutex::default(),
        }
    }

    /// Empty if the cluster does not serve that version.
    pub async fn resources(
        &self,
        api_version: &str,
        since: Instant,
    ) -> Result<Arc<Vec<APIResource>>> {
        const MAX_REMEMBERED: usize = 512;
        let recent = {
            let mut all = lock(&self.resources);
            if all.len() > MAX_REMEMBERED {
                all.clear();
            }
            all.entry(api_version.to_owned()).or_default().clone()
        };
        let ask = async {
            let action = || format!("cannot discover {api_version}");
            let list = match api_version.contains('/') {
                false => call(action, self.client.list_core_api_resources(api_version)).await,
                true => call(action, self.client.list_api_group_resources(api_version)).await,
            };
            Ok(optional(list)?
                .map(|list| list.resources)
                .unwrap_or_default())
        };
        recent.get(since, Box::pin(ask)).await
    }

    /// `None` if the kind is not served in that version.
    pub async fn find(&self, object: &ObjectRef, since: Instant) -> Result<Option<Target>> {
        Ok(target_in(
            &self.resources(&object.api_version, since).await?,
            object,
        ))
    }

    /// For an object that was made earlier, and whose version may have been retired since. `None` if it cannot exist.
    pub async fn find_in_any_version(
        &self,
        object: &ObjectRef,
        since: Instant,
    ) -> Result<Option<Target>> {
        if let Some(target) = self.find(object, since).await? {
            return Ok(Some(target));
        }
        let ask = async { Ok(call(listing, self.client.list_api_groups()).await?.groups) };
        let groups = self.groups.get(since, Box::pin(ask)).await?;
        for version in groups
            .iter()
            .find(|group| group.name == object.group())
            .map_or(&[][..], |group| &group.versions)
        {
            let renamed = ObjectRef {
                api_version: version.group_version.clone(),
                ..object.clone()
            };
            if let Some(target) = self.find(&renamed, since).await? {
                return Ok(Some(target));
            }
        }
        Ok(None)
    }

    /// What a template sees as `.Capabilities`.
    pub async fn capabilities(&self, since: Instant) -> Result<Arc<chart::Cluster>> {
        self.capabilities
            .get(since, Box::pin(self.ask_capabilities()))
            .await
    }

    async fn ask_capabilities(&self) -> Result<chart::Cluster> {
        let (core, groups, version) = tokio::try_join!(
            call(listing, self.client.list_core_api_versions_aggregated()),
            call(listing, self.client.list_api_groups_aggregated()),
            call(listing, self.client.apiserver_version())
        )?;
        let mut api_versions = Vec::new();
        for group in core.items.into_iter().chain(groups.items) {
            let name = group
                .metadata
                .and_then(|metadata| metadata.name)
                .unwrap_or_default();
            for served in group.versions {
                let api_version = format!("{name}/{}", served.version.unwrap_or_default())
                    .trim_start_matches('/')
                    .to_owned();
                let kinds = served.resources.into_iter().flat_map(|resource| {
                    resource
                        .subresources
                        .into_iter()
                        .map(|subresource| subresource.response_kind)
                        .chain([resource.response_kind])
                });
                let kinds: BTreeSet<_> = kinds.filter_map(|kind| kind?.kind).collect();
                api_versions.extend(kinds.iter().map(|kind| format!("{api_version}/{kind}")));
                api_versions.push(api_version);
            }
        }
        let Info {
            git_version: version,
            major,
            minor,
            ..
        } = version;
        Ok(chart::Cluster {
            version,
            major,
            minor,
            plain_version: String::new(),
            api_versions,
        })
    }
}

fn target_in(resources: &[APIResource], object: &ObjectRef) -> Option<Target> {
    let served = resources
        .iter()
        .find(|resource| resource.kind == object.kind && !resource.name.contains('/'))?;
    let kind = GroupVersionKind::gvk(
        object.group(),
        object.api_version.rsplit('/').next()?,
        &object.kind,
    );
    Some(Target {
        resource: ApiResource::from_gvk_with_plural(&kind, &served.name),
        namespace: served.namespaced.then(|| object.namespace.clone()),
        name: object.name.clone(),
        watchable: served.verbs.iter().any(|verb| verb == "watch"),
    })
}
