//! Recognises a release that Fleet, Flux or k3s manages.
//!
//! There are two kinds of evidence: the marks that a controller leaves in a release's record, and
//! the objects in the cluster that ask a controller for a release.

use std::collections::BTreeSet;

use serde_json::Value;
use tokio::time::Instant;
use towline_model::text::one_line;
use towline_model::{Digest, ReleaseKey};

use super::manifest::ChartObject;
use super::record::Record;
use crate::release::error::Result;
use crate::release::json::non_empty_text;
use crate::release::kubernetes::metadata::annotation;
use crate::release::kubernetes::{ApiServer, Discovery, ObjectRef};

/// Flux labels each object with the namespace and the name of its HelmRelease.
const FLUX_NAMESPACE_LABEL: &str = "helm.toolkit.fluxcd.io/namespace";
const FLUX_NAME_LABEL: &str = "helm.toolkit.fluxcd.io/name";
/// k3s ignores a HelmChart that has this annotation, with any value.
const K3S_UNMANAGED_ANNOTATION: &str = "helmcharts.helm.cattle.io/unmanaged";

/// Helm's limit on a release's name. Flux shortens a longer one to a prefix and a hash.
const MAX_RELEASE_NAME_BYTES: usize = 53;
const FLUX_PREFIX_BYTES: usize = 40;
const FLUX_HASH_DIGITS: usize = 12;
const MAX_DESCRIPTION_BYTES: usize = 300;

/// What a release's record says about the controller that made it.
#[derive(Clone, Default)]
pub struct ControllerMarks {
    /// This is the only sign of Fleet, since all else of a bundle is in another cluster.
    fleet_bundle: Option<String>,
    /// The HelmRelease that the objects are labelled with, as `namespace/name`.
    flux_helm_release: Option<String>,
}

impl ControllerMarks {
    /// Reads the marks in a record of the release `key`.
    pub fn of(record: &Record, key: &ReleaseKey) -> Self {
        let has_flux_label = |document: &str| document.contains(FLUX_NAME_LABEL);
        let labelled =
            ChartObject::parse_matching(record.manifest(), &key.namespace, has_flux_label)
                .unwrap_or_default();
        Self {
            fleet_bundle: record.fleet_bundle().map(str::to_owned),
            flux_helm_release: labelled.iter().find_map(flux_helm_release_of),
        }
    }
}

fn flux_helm_release_of(object: &ChartObject) -> Option<String> {
    let json = object.to_json();
    let labels = &json["metadata"]["labels"];
    let namespace = labels[FLUX_NAMESPACE_LABEL].as_str()?;
    let name = labels[FLUX_NAME_LABEL].as_str()?;
    Some(format!("{namespace}/{name}"))
}

/// An object that asks a controller for a release. Both are given as `namespace/name`.
struct ReleaseClaim {
    release: String,
    claimant: String,
}

/// The releases that Flux and k3s are asked for in this cluster.
pub struct ControllerClaims {
    /// This is `None` if HelmReleases cannot be listed. Flux may then still manage a release,
    /// perhaps from another cluster, and only its marks can tell.
    flux: Option<Vec<ReleaseClaim>>,
    k3s: Vec<ReleaseClaim>,
}

impl ControllerClaims {
    /// Lists the cluster's HelmReleases and HelmCharts. `since` bounds the age of discovery.
    pub async fn list(api: &ApiServer, discovery: &Discovery, since: Instant) -> Result<Self> {
        let flux_kind = kind("helm.toolkit.fluxcd.io/v2", "HelmRelease");
        let flux = list_if_possible(api, discovery, &flux_kind, since)
            .await?
            .map(|objects| objects.iter().filter_map(flux_claims).flatten().collect());

        let k3s_kind = kind("helm.cattle.io/v1", "HelmChart");
        let helm_charts = list_if_possible(api, discovery, &k3s_kind, since).await?;
        let k3s = helm_charts.iter().flatten().filter_map(k3s_claim).collect();
        Ok(Self { flux, k3s })
    }

    /// Describes what manages the release, such as "Flux's HelmRelease shop/web", if anything does.
    pub fn controller_of(&self, key: &ReleaseKey, marks: &ControllerMarks) -> Option<String> {
        let flux_helm_release = match &self.flux {
            Some(claims) => claimant_of(claims, key),
            None => marks.flux_helm_release.as_deref(),
        };
        let description = if let Some(bundle) = &marks.fleet_bundle {
            format!("Fleet's bundle {bundle}")
        } else if let Some(helm_release) = flux_helm_release {
            format!("Flux's HelmRelease {helm_release}")
        } else {
            format!("k3s's HelmChart {}", claimant_of(&self.k3s, key)?)
        };
        Some(one_line(&description, MAX_DESCRIPTION_BYTES))
    }
}

fn claimant_of<'a>(claims: &'a [ReleaseClaim], key: &ReleaseKey) -> Option<&'a str> {
    let release = key.to_string();
    let claim = claims.iter().find(|claim| claim.release == release)?;
    Some(&claim.claimant)
}

fn kind(api_version: &str, kind: &str) -> ObjectRef {
    ObjectRef {
        api_version: api_version.to_owned(),
        kind: kind.to_owned(),
        namespace: String::new(),
        name: String::new(),
    }
}

/// Lists a kind in all namespaces. Returns `None` if it is not served, or may not be listed.
async fn list_if_possible(
    api: &ApiServer,
    discovery: &Discovery,
    kind: &ObjectRef,
    since: Instant,
) -> Result<Option<Vec<Value>>> {
    let Some(mut collection) = discovery.resolve_in_any_version(kind, since).await? else {
        return Ok(None);
    };
    collection.namespace = None;
    match api.list_all(&collection).await {
        Ok(objects) => Ok(Some(objects)),
        Err(error) if error.is_forbidden() || error.is_not_found() => Ok(None),
        Err(error) => Err(error),
    }
}

/// Returns what a HelmRelease claims. Flux keeps the records beside the HelmRelease unless it is
/// told otherwise, so one release may go by two namespaces.
fn flux_claims(helm_release: &Value) -> Option<Vec<ReleaseClaim>> {
    let spec = &helm_release["spec"];
    let is_for_another_cluster = !spec["kubeConfig"].is_null();
    if is_for_another_cluster {
        return None;
    }
    let namespace = non_empty_text(&helm_release["metadata"]["namespace"])?;
    let name = non_empty_text(&helm_release["metadata"]["name"])?;
    let target_namespace = non_empty_text(&spec["targetNamespace"]);
    let storage_namespace = non_empty_text(&spec["storageNamespace"]);

    let mut release_name = match (non_empty_text(&spec["releaseName"]), target_namespace) {
        (Some(release_name), _) => release_name.to_owned(),
        (None, Some(target_namespace)) => format!("{target_namespace}-{name}"),
        (None, None) => name.to_owned(),
    };
    if release_name.len() > MAX_RELEASE_NAME_BYTES {
        let prefix = release_name.get(..FLUX_PREFIX_BYTES)?;
        let hash = Digest::of(release_name.as_bytes()).hex();
        release_name = format!("{prefix}-{}", &hash[..FLUX_HASH_DIGITS]);
    }

    let release_namespaces = BTreeSet::from([
        target_namespace.unwrap_or(namespace),
        storage_namespace.unwrap_or(namespace),
    ]);
    let claim_in = |release_namespace| ReleaseClaim {
        release: format!("{release_namespace}/{release_name}"),
        claimant: format!("{namespace}/{name}"),
    };
    Some(release_namespaces.into_iter().map(claim_in).collect())
}

fn k3s_claim(helm_chart: &Value) -> Option<ReleaseClaim> {
    if annotation(helm_chart, K3S_UNMANAGED_ANNOTATION).is_some() {
        return None;
    }
    let namespace = non_empty_text(&helm_chart["metadata"]["namespace"])?;
    let name = non_empty_text(&helm_chart["metadata"]["name"])?;
    let target_namespace = non_empty_text(&helm_chart["spec"]["targetNamespace"]);
    Some(ReleaseClaim {
        release: format!("{}/{name}", target_namespace.unwrap_or(namespace)),
        claimant: format!("{namespace}/{name}"),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_helm_release_names_its_release_as_flux_does() {
        let long_name = "a".repeat(60);
        let shortened = format!("flux/{}-11ee391211c6", &long_name[..40]);
        let cases = [
            ("defaults", json!({}), vec!["flux/web"]),
            (
                "a target namespace",
                json!({"targetNamespace": "shop"}),
                vec!["flux/shop-web", "shop/shop-web"],
            ),
            (
                "all spelt out",
                json!({
                    "targetNamespace": "shop",
                    "storageNamespace": "shop",
                    "releaseName": "till",
                }),
                vec!["shop/till"],
            ),
            (
                "a long name",
                json!({"releaseName": long_name}),
                vec![&shortened],
            ),
            (
                "another cluster",
                json!({"kubeConfig": {"secretRef": {"name": "other"}}}),
                vec![],
            ),
        ];
        for (case, spec, expected) in cases {
            let object = json!({"metadata": {"namespace": "flux", "name": "web"}, "spec": spec});
            let claims = flux_claims(&object).unwrap_or_default();
            let releases: Vec<_> = claims.iter().map(|claim| claim.release.as_str()).collect();
            assert_eq!(releases, expected, "{case}");
        }
    }
}
