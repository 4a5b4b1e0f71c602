//! Has Cluster API install the agent in a cluster that asks for it, through a Secret with the
//! agent's objects and a ClusterResourceSet. The bridge itself never reaches that cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use towline_agent::release;
use towline_link::client::{HubClient, call, collect};
use towline_link::net::{HubUrl, is_loopback};
use towline_link::wire::v1::{CreateTokenRequest, ListTokensRequest, RevokeTokenRequest};
use towline_model::ReleaseKey;
use towline_render::{chart, yaml};

use super::labels::cluster_id;
use crate::bridge::error::{BridgeError, Result};
use crate::bridge::keys::{CLUSTER_ID_LABEL, TOKEN_EXPIRES_ANNOTATION};
use crate::bridge::management::KindApi;
use crate::bridge::object::{ObjectExt, elements};
use crate::bridge::settings::BridgeSettings;

/// The path and the content of each file of agent-chart, which `build.rs` collects.
const AGENT_CHART: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/agent_chart.rs"));

/// What a new agent needs in order to enrol.
struct Enrolment<'a> {
    hub_urls: &'a [String],
    cluster_name: &'a str,
    token: &'a str,
}

/// Renders agent-chart once, so that wrong values are noticed at the start.
pub async fn check_agent_values(settings: &BridgeSettings) -> Result<()> {
    let enrolment = Enrolment {
        hub_urls: &["https://hub.invalid".to_owned()],
        cluster_name: "trial",
        token: "trial",
    };
    render_agent(settings, &enrolment).await.map(drop)
}

/// Returns agent-chart as a stream of YAML documents. It is a whole Helm release with its record,
/// so that Helm and a profile can upgrade it.
async fn render_agent(settings: &BridgeSettings, enrolment: &Enrolment<'_>) -> Result<String> {
    // The agent runs bare by default, since a new cluster has no pod network until a profile brings
    // one.
    let defaults = json!({"hub": {"url": enrolment.hub_urls.join(",")}, "bare": {"enabled": true}});
    let identity = json!({"clusterName": enrolment.cluster_name, "token": enrolment.token});
    let values = yaml::merge_layers(&[&defaults, &settings.agent_values, &identity]);

    let archive = chart::pack_files(AGENT_CHART).map_err(chart_error)?;
    let key = ReleaseKey::parse("towline-system", "towline").map_err(chart_error)?;
    let objects = release::preinstalled_objects(&archive, &key, values).await;

    let mut documents = String::new();
    for object in objects.map_err(chart_error)? {
        documents.push_str("---\n");
        documents.push_str(&serde_saphyr::to_string(&object).map_err(chart_error)?);
    }
    Ok(documents)
}

fn chart_error(error: impl std::fmt::Display) -> BridgeError {
    BridgeError::AgentChart(error.to_string())
}

/// Prepares the installation of the agent in one cluster.
pub struct AgentInstaller<'a> {
    pub api: &'a kube::Client,
    pub hub: HubClient,
    pub settings: &'a BridgeSettings,
    /// The Cluster API cluster.
    pub cluster: &'a Value,
}

impl AgentInstaller<'_> {
    /// Makes sure that the ClusterResourceSet exists, and that its Secret has a token which has not
    /// expired. Returns when that token expires, in Unix seconds.
    pub async fn prepare(&mut self) -> Result<i64> {
        let sets = KindApi::discover(self.api, "addons.cluster.x-k8s.io/", "ClusterResourceSet")
            .await?
            .ok_or(BridgeError::NoClusterResourceSets)?;
        let namespace = self.cluster.namespace();
        let name = self.object_name();
        let secret = self.secrets().get(namespace, &name).await?;
        let set = sets.get(namespace, &name).await?;
        for existing in secret.iter().chain(&set) {
            self.check_owner(existing)?;
        }

        let now = jiff::Timestamp::now().as_second();
        let expires = match secret.as_ref().and_then(token_expiry) {
            Some(expires) if expires > now => expires,
            _ => self.issue_token(secret.as_ref()).await?,
        };
        if set.is_none() {
            sets.create(self.cluster_resource_set()).await?;
            let cluster = self.cluster.full_name();
            tracing::info!("Cluster API will install the agent in {cluster}");
        }
        Ok(expires)
    }

    fn secrets(&self) -> KindApi {
        KindApi::built_in::<Secret>(self.api)
    }

    /// Returns the name of both the Secret and the ClusterResourceSet.
    fn object_name(&self) -> String {
        format!("{}-towline-agent", self.cluster.name())
    }

    /// Returns the metadata of both. The cluster owns them, so they are deleted with it.
    fn object_metadata(&self) -> Value {
        json!({
            "name": self.object_name(),
            "namespace": self.cluster.namespace(),
            "ownerReferences": [{
                "apiVersion": self.cluster["apiVersion"],
                "kind": "Cluster",
                "name": self.cluster.name(),
                "uid": self.cluster.uid(),
            }],
        })
    }

    fn check_owner(&self, existing: &Value) -> Result<()> {
        let mut owners = elements(&existing["metadata"]["ownerReferences"]).iter();
        if owners.any(|owner| owner["uid"] == self.cluster.uid()) {
            return Ok(());
        }
        Err(BridgeError::OwnedByAnother {
            kind: existing["kind"].as_str().unwrap_or_default().to_owned(),
            object: existing.full_name(),
        })
    }

    fn cluster_resource_set(&self) -> Value {
        json!({
            "metadata": self.object_metadata(),
            "spec": {
                // Applying the objects again would undo the agent's own upgrades.
                "strategy": "ApplyOnce",
                "clusterSelector": {"matchLabels": {CLUSTER_ID_LABEL: cluster_id(self.cluster)}},
                "resources": [{"kind": "Secret", "name": self.object_name()}],
            },
        })
    }

    /// Creates a token for this cluster alone, and writes the Secret with it. Returns when the
    /// token expires. If the Secret cannot be written, the token is revoked.
    async fn issue_token(&mut self, existing_secret: Option<&Value>) -> Result<i64> {
        let request = CreateTokenRequest {
            ttl_seconds: self.settings.token_ttl.as_secs(),
            uses: 1,
            cluster: self.cluster.name().to_owned(),
            ..Default::default()
        };
        let created = call(self.hub.admin().create_token(request)).await?;
        let details = created.details.unwrap_or_default();
        self.warn_if_only_loopback(&created.hub_urls);

        let enrolment = Enrolment {
            hub_urls: &created.hub_urls,
            cluster_name: self.cluster.name(),
            token: &created.token,
        };
        let writing = self.write_secret(existing_secret, &enrolment, details.expires);
        if let Err(error) = writing.await {
            let request = RevokeTokenRequest { id: details.id };
            _ = call(self.hub.admin().revoke_token(request)).await;
            return Err(error);
        }
        Ok(details.expires)
    }

    fn warn_if_only_loopback(&self, hub_urls: &[String]) {
        let mut urls = hub_urls.iter().flat_map(|url| url.parse::<HubUrl>());
        let is_only_loopback = urls.all(|url| is_loopback(url.host()));
        if is_only_loopback && self.settings.agent_values["hub"]["url"].is_null() {
            tracing::warn!(
                "the agent of {} will dial loopback; \
                 start the hub with --advertise, or put hub.url in --agent-values",
                self.cluster.full_name()
            );
        }
    }

    async fn write_secret(
        &self,
        existing: Option<&Value>,
        enrolment: &Enrolment<'_>,
        token_expires: i64,
    ) -> Result<()> {
        let documents = render_agent(self.settings, enrolment).await?;
        let content = json!({
            "metadata": {"annotations": {TOKEN_EXPIRES_ANNOTATION: token_expires.to_string()}},
            "data": {"agent.yaml": BASE64_STANDARD.encode(documents)},
        });
        if let Some(existing) = existing {
            return self.secrets().patch(existing, content).await.map(drop);
        }

        let empty = json!({
            "metadata": self.object_metadata(),
            "type": "addons.cluster.x-k8s.io/resource-set",
        });
        let secret = yaml::merge_layers(&[&empty, &content]);
        self.secrets().create(secret.into()).await
    }
}

/// Returns when the token in an agent's Secret expires, in Unix seconds.
fn token_expiry(secret: &Value) -> Option<i64> {
    let annotation = &secret["metadata"]["annotations"][TOKEN_EXPIRES_ANNOTATION];
    annotation.as_str()?.parse().ok()
}

/// Revokes the active tokens for a cluster's name. A token must not outlast its cluster.
pub async fn revoke_tokens(hub: &mut HubClient, cluster_name: &str) -> Result<()> {
    let tokens = collect(hub.admin().list_tokens(ListTokensRequest {}), |item| {
        item.token
    })
    .await?;
    for token in tokens {
        if token.cluster == cluster_name && token.state == "active" {
            call(
                hub.admin()
                    .revoke_token(RevokeTokenRequest { id: token.id }),
            )
            .await?;
        }
    }
    Ok(())
}
