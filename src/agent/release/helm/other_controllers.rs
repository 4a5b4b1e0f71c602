//! Recognises a release that another controller manages, by the marks that each leaves.

use std::collections::BTreeSet;

use kube::api::ListParams;
use serde_json::Value;
use tokio::time::Instant;
use towline_model::text::one_line;
use towline_model::{Digest, ReleaseKey};

use super::object::{Object, annotation};
use super::record::Record;
use super::{ObjectRef, Result, Site};

/// Fleet adds it to the chart's metadata. All else of a bundle is in another cluster.
pub(super) const FLEET_BUNDLE: &str = "fleet.cattle.io/bundle-id";
/// Flux adds these labels to each object.
const FLUX_NAMESPACE: &str = "helm.toolkit.fluxcd.io/namespace";
const FLUX_NAME: &str = "helm.toolkit.fluxcd.io/name";
/// With any value, k3s passes over a HelmChart.
const K3S_UNMANAGED: &str = "helmcharts.helm.cattle.io/unmanaged";
const MAX_NAME_BYTES: usize = 53;

/// What a release's record says of who made it.
#[derive(Clone, Default)]
pub(super) struct Marks {
    fleet_bundle: Option<String>,
    helm_release: Option<String>,
}

impl Marks {
    pub fn of(record: &Record, key: &ReleaseKey) -> Self {
        let marked = Object::all(record.manifest(), &key.namespace, |text| {
            text.contains(FLUX_NAME)
        })
        .unwrap_or_default();
        let origin = |object: &Object| {
            let labels = object.value()["metadata"]["labels"].take();
            Some(format!(
                "{}/{}",
                labels[FLUX_NAMESPACE].as_str()?,
                labels[FLUX_NAME].as_str()?
            ))
        };
        Self {
            fleet_bundle: record.chart_annotation(FLEET_BUNDLE).map(str::to_owned),
            helm_release: marked.iter().find_map(origin),
        }
    }
}

/// The releases that Flux and k3s are asked for in this cluster, each with the name of the object that asks.
pub(super) struct Claims {
    /// `None` if there is no telling. Flux may also work from another cluster.
    flux: Option<Vec<(String, String)>>,
    k3s: Vec<(String, String)>,
}

impl Claims {
    pub fn manager(&self, key: &ReleaseKey, marks: &Marks) -> Option<String> {
        let claimant = |claims: &[(String, String)]| {
            claims
                .iter()
                .find(|(release, _)| *release == key.to_string())
                .map(|(_, object)| object.clone())
        };
        let flux = self
            .flux
            .as_deref()
            .map_or_else(|| marks.helm_release.clone(), claimant);
        let named = (marks
            .fleet_bundle
            .as_ref()
            .map(|bundle| format!("Fleet's bundle {bundle}")))
        .or(flux.map(|object| format!("Flux's HelmRelease {object}")))
        .or(claimant(&self.k3s).map(|object| format!("k3s's HelmChart {object}")));
        named.map(|name| one_line(&name, 300))
    }
}

fn texts<'a, const N: usize>(object: &'a Value, paths: [&str; N]) -> [Option<&'a str>; N] {
    paths.map(|path| {
        object
            .pointer(path)
            .and_then(Value::as_str)
            .filter(|text| !text.is_empty())
    })
}

/// Flux keeps the records beside the HelmRelease unless it is told otherwise, so a release may go by two namespaces.
fn flux_claims(object: &Value) -> Option<Vec<(String, String)>> {
    let [namespace, name, target, storage, release] = texts(
        object,
        [
            "/metadata/namespace",
            "/metadata/name",
            "/spec/targetNamespace",
            "/spec/storageNamespace",
            "/spec/releaseName",
        ],
    );
    let namespace = namespace?;
    let name = name?;
    let mut release = release.map_or_else(
        || target.map_or(name.to_owned(), |target| format!("{target}-{name}")),
        str::to_owned,
    );
    if release.len() > MAX_NAME_BYTES {
        release = format!(
            "{}-{}",
            release.get(..40)?,
            &Digest::of(release.as_bytes()).hex()[..12]
        );
    }
    let places = BTreeSet::from([target, storage].map(|place| place.unwrap_or(namespace)));
    let claims = places
        .iter()
        .map(|place| (format!("{place}/{release}"), format!("{namespace}/{name}")));
    let is_for_this_cluster = object["spec"]["kubeConfig"].is_null();
    is_for_this_cluster.then(|| claims.collect())
}

fn k3s_claims(object: &Value) -> Option<Vec<(String, String)>> {
    let [namespace, name, target] = texts(
        object,
        [
            "/metadata/namespace",
            "/metadata/name",
            "/spec/targetNamespace",
        ],
    );
    let namespace = namespace?;
    let name = name?;
    let is_managed = annotation(object, K3S_UNMANAGED).is_none();
    is_managed.then(|| {
        vec![(
            format!("{}/{name}", target.unwrap_or(namespace)),
            format!("{namespace}/{name}"),
        )]
    })
}

impl Site {
    /// `None` if the cluster has no such kind, or the agent may not list it.
    async fn list_claims(
        &self,
        (api_version, kind): (&str, &str),
        read: impl Fn(&Value) -> Option<Vec<(String, String)>>,
        since: Instant,
    ) -> Result<Option<Vec<(String, String)>>> {
        let [api_version, kind, namespace, name] = [api_version, kind, "", ""].map(str::to_owned);
        let kind = ObjectRef {
            api_version,
            kind,
            namespace,
            name,
        };
        let Some(mut target) = self.discovery.find_in_any_version(&kind, since).await? else {
            return Ok(None);
        };
        target.namespace = None;
        match self.api.list(&target, &ListParams::default()).await {
            Err(error) if matches!(error.code, Some(403 | 404)) => Ok(None),
            list => Ok(Some(
                list?["items"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(read)
                    .flatten()
                    .collect(),
            )),
        }
    }

    pub(super) async fn claims(&self, since: Instant) -> Result<Claims> {
        Ok(Claims {
            flux: self
                .list_claims(
                    ("helm.toolkit.fluxcd.io/v2", "HelmRelease"),
                    flux_claims,
                    since,
                )
                .await?,
            k3s: self
                .list_claims(("helm.cattle.io/v1", "HelmChart"), k3s_claims, since)
                .await?
                .unwrap_or_default(),
        })
    }
}

#[test]
fn a_helm_release_names_its_release_as_flux_does() {
    use serde_json::json;
    let long = "a".repeat(60);
    for (spec, expected) in [
        (json!({}), "flux/web".to_owned()),
        (
            json!({"targetNamespace": "shop"}),
            "flux/shop-web shop/shop-web".to_owned(),
        ),
        (
            json!({"targetNamespace": "shop", "storageNamespace": "shop", "releaseName": "till"}),
            "shop/till".to_owned(),
        ),
        (
            json!({"releaseName": long}),
            format!("flux/{}-11ee391211c6", &long[..40]),
        ),
        (
            json!({"kubeConfig": {"secretRef": {"name": "other"}}}),
            String::new(),
        ),
    ] {
        let object = json!({"metadata": {"namespace": "flux", "name": "web"}, "spec": spec});
        let releases = Vec::from_iter(
            flux_claims(&object)
                .into_iter()
                .flatten()
                .map(|(release, _)| release),
        );
        assert_eq!(releases.join(" "), expected);
    }
}
