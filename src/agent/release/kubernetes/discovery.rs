//! Finds out which kinds the API server serves.
//!
//! Each caller passes `since`, the time from which an answer is recent enough for it. Releases that
//! start together thus share their discovery calls.
//!
//! An APIService that is down fails only the questions about its own API version. That version
//! never counts as one that is not served, since its objects may still exist.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource};
use kube::api::{ApiResource, GroupVersionKind};
use kube::core::discovery::v2::APIGroupDiscovery;
use tokio::time::Instant;
use towline_render::chart;

use super::api_services::unless_api_service_is_down;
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
    api: ApiServer,
    capabilities: Cached<chart::ClusterCapabilities>,
    groups: Cached<Vec<APIGroup>>,
    resources_by_api_version: Mutex<HashMap<String, Arc<CachedResources>>>,
}

/// That an APIService is down is an answer too, since it can take seconds to find out.
type CachedResources = Cached<Result<Arc<Vec<APIResource>>>>;

impl Discovery {
    /// Makes an empty cache.
    pub fn new(api: &ApiServer) -> Self {
        Self {
            api: api.clone(),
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
        let mut outcome = self.resolve(object, since).await;
        if !is_unserved_or_down(&outcome) {
            return outcome;
        }

        let groups = self.groups(since).await?;
        let group = groups.iter().find(|group| group.name == object.group());
        for version in group.iter().flat_map(|group| &group.versions) {
            let in_version = ObjectRef {
                api_version: version.group_version.clone(),
                ..object.clone()
            };
            let found = self.resolve(&in_version, since).await;
            if !is_unserved_or_down(&found) {
                return found;
            }
            // The object may exist in a version that is down, so that error must not be lost.
            outcome = outcome.and(found);
        }
        outcome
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
        let fetching = Box::pin(async {
            let request = self.fetch_resources(api_version);
            match unless_api_service_is_down(&self.api, api_version, request).await {
                Err(error) if !error.is_api_service_down() => Err(error),
                answer => Ok(answer.map(Arc::new)),
            }
        });
        let answer = cached.get_or_fetch(since, fetching).await?;
        (*answer).clone()
    }

    /// Returns what a template sees as `.Capabilities`.
    pub async fn capabilities(&self, since: Instant) -> Result<Arc<chart::ClusterCapabilities>> {
        let fetching = Box::pin(self.fetch_capabilities());
        self.capabilities.get_or_fetch(since, fetching).await
    }

    async fn groups(&self, since: Instant) -> Result<Arc<Vec<APIGroup>>> {
        let fetching = Box::pin(async {
            let list = call_api(cannot_list_apis, self.api.client.list_api_groups()).await?;
            Ok(list.groups)
        });
        self.groups.get_or_fetch(since, fetching).await
    }

    async fn fetch_resources(&self, api_version: &str) -> Result<Vec<APIResource>> {
        let client = &self.api.client;
        let action = || format!("cannot discover {api_version}");
        let list = if api_version.contains('/') {
            call_api(action, client.list_api_group_resources(api_version)).await
        } else {
            call_api(action, client.list_core_api_resources(api_version)).await
        };
        Ok(none_if_not_found(list)?.map_or_else(Vec::new, |list| list.resources))
    }

    async fn fetch_capabilities(&self) -> Result<chart::ClusterCapabilities> {
        let client = &self.api.client;
        let since = Instant::now();
        let (core, others, kubernetes) = tokio::try_join!(
            call_api(cannot_list_apis, client.list_core_api_versions_aggregated()),
            call_api(cannot_list_apis, client.list_api_groups_aggregated()),
            call_api(cannot_list_apis, client.apiserver_version())
        )?;

        // An API server without aggregated discovery answers in a format that has no items.
        let api_versions = if core.items.is_empty() || others.items.is_empty() {
            self.list_apis_version_by_version(since).await?
        } else {
            list_aggregated_apis(core.items.into_iter().chain(others.items))
        };
        Ok(chart::ClusterCapabilities {
            version: kubernetes.git_version,
            major: kubernetes.major,
            minor: kubernetes.minor,
            plain_version: String::new(),
            api_versions,
        })
    }

    /// Asks for the kinds of each API version, as one must before Kubernetes 1.27. As in Helm, a
    /// version whose APIService is down is then listed without its kinds.
    async fn list_apis_version_by_version(&self, since: Instant) -> Result<Vec<String>> {
        let groups = self.groups(since).await?;
        let mut api_versions = vec!["v1"];
        for version in groups.iter().flat_map(|group| &group.versions) {
            api_versions.push(&version.group_version);
        }

        // All are asked at once, so that those which hang take their time side by side.
        let requests = api_versions
            .iter()
            .map(|api_version| self.resources(api_version, since));
        let answers = join_all(requests).await;

        let mut apis = Vec::new();
        for (api_version, answer) in api_versions.into_iter().zip(answers) {
            let resources = match answer {
                Err(error) if error.is_api_service_down() => Arc::default(),
                answer => answer?,
            };
            let kinds = resources.iter().map(|resource| resource.kind.clone());
            add_api_version(&mut apis, api_version.to_owned(), kinds.collect());
        }
        Ok(apis)
    }
}

/// Lists the APIs in the answers of aggregated discovery. As in Helm, a version whose APIService is
/// down is left out.
fn list_aggregated_apis(groups: impl Iterator<Item = APIGroupDiscovery>) -> Vec<String> {
    let mut apis = Vec::new();
    for group in groups {
        let group_name = group.metadata.and_then(|metadata| metadata.name);
        let group_name = group_name.unwrap_or_default();
        for served in group.versions {
            if served.freshness.as_deref() == Some("Stale") {
                continue;
            }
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
            let kinds = responses.into_iter().filter_map(|response| response?.kind);
            add_api_version(&mut apis, api_version, kinds.collect());
        }
    }
    apis
}

/// Helm lists each `group/version`, and also each `group/version/Kind`.
fn add_api_version(apis: &mut Vec<String>, api_version: String, kinds: BTreeSet<String>) {
    apis.extend(kinds.iter().map(|kind| format!("{api_version}/{kind}")));
    apis.push(api_version);
}

fn is_unserved_or_down(outcome: &Result<Option<ApiTarget>>) -> bool {
    match outcome {
        Ok(target) => target.is_none(),
        Err(error) => error.is_api_service_down(),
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
