//! What each role may call, and what a viewer is not shown.

use serde_json::{Map, Value, json};
use tonic::{Request, Status};
use towline_link::wire::v1;
use towline_model::{Operator, OperatorRole};

/// A call that is not named here is for admins.
fn least_rank(method: &str) -> OperatorRole {
    match method {
        "ListClusters" | "ListProfiles" | "ListReleases" | "ListCharts" | "ListSecrets"
        | "ListHealthRules" | "ListObjects" | "ListEvents" | "ListAudit" | "ListApplicants"
        | "ListCensuses" | "GetRollout" | "GetBundleKey" | "Tunnel" => OperatorRole::Viewer,
        "Apply" | "Diff" | "Delete" | "LabelCluster" | "PreviewLabels" | "ConfirmRemovals"
        | "CreateCluster" | "ResetCluster" | "JudgeApplicants" | "PauseClusters"
        | "ResumeClusters" | "SteerRollout" | "CreateToken" | "ListTokens" | "RevokeToken"
        | "PushChart" | "PullChart" | "ListWorkloads" | "SignBundle" | "AcknowledgeReceipt" => {
            OperatorRole::Operator
        }
        _ => OperatorRole::Admin,
    }
}

pub fn check_call(operator: &Operator, path: &str) -> Result<(), Status> {
    require(
        operator,
        least_rank(path.rsplit('/').next().unwrap_or_default()),
    )
}

pub fn require(Operator { name, rank }: &Operator, least: OperatorRole) -> Result<(), Status> {
    if *rank >= least {
        return Ok(());
    }
    Err(Status::permission_denied(format!(
        "this needs the role {least}, and {name} has the role {rank}"
    )))
}

/// Whom the guard has let through.
pub fn caller<T>(request: &Request<T>) -> Result<Operator, Status> {
    request
        .extensions()
        .get()
        .cloned()
        .ok_or_else(|| Status::internal("this call did not pass the guard"))
}

pub trait Redact {
    /// Keeps only what is known to hold no values. Annotations go, since kubectl copies a whole manifest into one.
    fn redact(&mut self);
}

fn only(object: &Value, keys: &[&str]) -> Value {
    Map::from_iter(
        keys.iter()
            .filter_map(|key| Some((key.to_string(), object.get(key)?.clone()))),
    )
    .into()
}

fn edit(text: &mut String, change: impl FnOnce(&Value) -> Value) {
    *text = change(&serde_json::from_str(text).unwrap_or_default()).to_string();
}

/// `apply` knows no such field, so nobody can put the remainder in place of the whole.
const REDACTED: &str = "redacted";

impl Redact for v1::ListProfilesResponse {
    fn redact(&mut self) {
        let Some(profile) = &mut self.profile else {
            return;
        };
        profile.annotations.clear();
        edit(&mut profile.spec_json, |spec| {
            let mut shown = only(
                spec,
                &[
                    "clusterSelector",
                    "clusterRefs",
                    "dependsOn",
                    "syncMode",
                    "tier",
                    "maxUpdate",
                ],
            );
            let chart = |chart| {
                only(
                    chart,
                    &[
                        "repositoryURL",
                        "chartName",
                        "chartVersion",
                        "releaseName",
                        "releaseNamespace",
                    ],
                )
            };
            shown["helmCharts"] = spec["helmCharts"]
                .as_array()
                .into_iter()
                .flatten()
                .map(chart)
                .collect();
            shown[REDACTED] = true.into();
            shown
        });
    }
}

impl Redact for v1::ListClustersResponse {
    fn redact(&mut self) {
        if let Some(cluster) = self
            .cluster
            .as_mut()
            .filter(|cluster| !cluster.manifest_json.is_empty())
        {
            cluster.manifest_json =
                json!({"metadata": {"annotations": {}}, "spec": {REDACTED: true}}).to_string();
        }
    }
}

impl Redact for v1::ListObjectsResponse {
    fn redact(&mut self) {
        edit(&mut self.json, |object| {
            let metadata = only(&object["metadata"], &["name", "namespace", "labels"]);
            // Not the object's own kind, which `apply` would take for one with no data.
            json!({"apiVersion": towline_model::TOWLINE_API_VERSION, "kind": "ObjectSummary", "metadata": metadata, "spec": only(object, &["kind"]), "status": {}})
        });
    }
}
