//! Finds out which kinds the API server serves.
//!
//! Each caller passes `since`, the time from which an answer is recent enough for it. Releases that
//! start together thus share their discovery calls.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource};
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use tokio::time::Instant;
use towline_render::chart;

use super::client::{ApiServer, call_api};
use super::object_ref::ObjectRef;
use super::target::ApiTarget;
use crate::release::concurrency::lock;
use crate::release::error::{Result, none_if_not_found};

/// No answer is reused for longer than this, whatever a caller would accept.
const MAX_AGE: Duration = Duration::from_secs(10);
/// Past this many API versions, the cache starts afresh.
const MAX_CACHED_VERSIONS: usize = 512;

/// The discovery cache that all of a site's releases share.
pub struct Discovery {
    client: Client,
    capabilities: Cached<chart::ClusterCapabilities>,
    groups: Cached<Vec<APIGroup>>,
    resources_by_api_version: Mutex<HashMap<String, Arc<CachedResources>>>,
}

type CachedResources = Cached<Vec<APIResource>>;

impl Discovery {
    /// Makes an empty cache.
    pub fn new(api: &ApiServer) -> Self {
        Self {
            client: api.client.clone(),
            capabilities: Cached::default(),
            groups: Cached::default(),
            resources_by_api_version: Mutex::default(),
        }
    }

    /// Finds where `object` is served. Returns `None` if its kind is not served in its version.
    pub async fn resolve(&self, object: &ObjectRef, since: Instant) -> Result<Option<ApiTarget>> {
        let resources = self.resources(&object.api_version, since).await?;
        Ok(target_among(&resources, object))
    }

    /// Like [`Self::resolve`], for an object that was made earlier and whose version may have been
    /// retired since. Returns `None` only if the object cannot exist.
    pub async fn resolve_in_any_version(
        &self,
        object: &ObjectRef,
        since: Instant,
    ) -> Result<Option<ApiTarget>> {
        if let Some(target) = self.resolve(object, since).await? {
            return Ok(Some(target));
        }

        let fetching = Box::pin(self.fetch_groups());
        let groups = self.groups.get_or_fetch(since, fetching).await?;
        let Some(group) = groups.iter().find(|group| group.name == object.group()) else {
            return Ok(None);
        };
        for version in &group.versions {
            let in_version = ObjectRef {
                api_version: version.group_version.clone(),
                ..object.clone()
            };
            if let Some(target) = self.resolve(&in_version, since).await? {
                return Ok(Some(target));
            }
        }
        Ok(None)
    }

    /// Returns the resources of one API version, or none if the cluster does not serve it.
    pub async fn resources(
        &self,
        api_version: &str,
        since: Instant,
    ) -> Result<Arc<Vec<APIResource>>> {
        let cached = {
            let mut cache = lock(&self.resources_by_api_version);
            if cache.len() > MAX_CACHED_VERSIONS {
                cache.clear();
            }
            cache.entry(api_version.to_owned()).or_default().clone()
        };
        let fetching = Box::pin(self.fetch_resources(api_version));
        cached.get_or_fetch(since, fetching).await
    }

    /// Returns what a template sees as `.Capabilities`.
    pub async fn capabilities(&self, since: Instant) -> Result<Arc<chart::ClusterCapabilities>> {
        let fetching = Box::pin(self.fetch_capabilities());
        self.capabilities.get_or_fetch(since, fetching).await
    }

    async fn fetch_groups(&self) -> Result<Vec<APIGroup>> {
        let list = call_api(cannot_list_apis, self.client.list_api_groups()).await?;
        Ok(list.groups)
    }

    async fn fetch_resources(&self, api_version: &str) -> Result<Vec<APIResource>> {
        let action = || format!("cannot discover {api_version}");
        let list = if api_version.contains('/') {
            call_api(action, self.client.list_api_group_resources(api_version)).await
        } else {
            call_api(action, self.client.list_core_api_resources(api_version)).await
        };
        Ok(none_if_not_found(list)?.map_or_else(Vec::new, |list| list.resources))
    }

    async fn fetch_capabilities(&self) -> Result<chart::ClusterCapabilities> {
        let client = &self.client;
        let (core, groups, kubernetes) = tokio::try_join!(
            call_api(cannot_list_apis, client.list_core_api_versions_aggregated()),
            call_api(cannot_list_apis, client.list_api_groups_aggregated()),
            call_api(cannot_list_apis, client.apiserver_version())
        )?;

        // Helm lists each `group/version`, and also each `group/version/Kind`.
        let mut api_versions = Vec::new();
        for group in core.items.into_iter().chain(groups.items) {
            let group_name = group.metadata.and_then(|metadata| metadata.name);
            let group_name = group_name.unwrap_or_default();
            for served in group.versions {
                let version = served.version.unwrap_or_default();
                let api_version = if group_name.is_empty() {
                    version
                } else {
                    format!("{group_name}/{version}")
                };

                let mut responses = Vec::new();
                for resource in served.resources {
                    responses.push(resource.response_kind);
                    for subresource in resource.subresources {
                        responses.push(subresource.response_kind);
                    }
                }
                let kinds: BTreeSet<_> = responses
                    .into_iter()
                    .filter_map(|response| response?.kind)
                    .collect();
                api_versions.extend(kinds.iter().map(|kind| format!("{api_version}/{kind}")));
                api_versions.push(api_version);
            }
        }
        Ok(chart::ClusterCapabilities {
            version: kubernetes.git_version,
            major: kubernetes.major,
            minor: kubernetes.minor,
            plain_version: String::new(),
            api_versions,
        })
    }
}

fn cannot_list_apis() -> String {
    "cannot list the cluster's APIs".to_owned()
}

fn target_among(resources: &[APIResource], object: &ObjectRef) -> Option<ApiTarget> {
    // A name with a slash is a subresource, which can have the kind of its parent.
    let served = resources
        .iter()
        .find(|resource| resource.kind == object.kind && !resource.name.contains('/'))?;
    let version = object.api_version.rsplit('/').next()?;
    let kind = GroupVersionKind::gvk(object.group(), version, &object.kind);
    Some(ApiTarget {
        resource: ApiResource::from_gvk_with_plural(&kind, &served.name),
        namespace: served.namespaced.then(|| object.namespace.clone()),
        name: object.name.clone(),
        is_watchable: served.verbs.iter().any(|verb| verb == "watch"),
    })
}

/// The last answer to one discovery call. Callers wait for a call in flight, and share its answer.
struct Cached<T>(tokio::sync::Mutex<Option<Answer<T>>>);

struct Answer<T> {
    asked_at: Instant,
    value: Arc<T>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self(tokio::sync::Mutex::default())
    }
}

impl<T> Cached<T> {
    async fn get_or_fetch(
        &self,
        since: Instant,
        fetch: impl Future<Output = Result<T>>,
    ) -> Result<Arc<T>> {
        let mut last = self.0.lock().await;
        let now = Instant::now();
        if let Some(answer) = &*last
            && is_fresh(answer.asked_at, since, now)
        {
            return Ok(answer.value.clone());
        }
        let value = Arc::new(fetch.await?);
        *last = Some(Answer {
            asked_at: now,
            value: value.clone(),
        });
        Ok(value)
    }
}

fn is_fresh(asked_at: Instant, since: Instant, now: Instant) -> bool {
    asked_at >= since && now - asked_at < MAX_AGE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_reused_only_while_it_is_recent_enough() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let asked_at = at(1);
        let cases = [
            ("asked after the caller began", at(0), at(2), true),
            ("asked before the caller began", at(2), at(2), false),
            ("too old for any caller", at(0), at(11), false),
        ];
        for (case, since, now, expected) in cases {
            assert_eq!(is_fresh(asked_at, since, now), expected, "{case}");
        }
    }
}
