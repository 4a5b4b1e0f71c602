//! Has Cluster API install the agent in a cluster that asks for it. The bridge itself never reaches that cluster.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use towline_agent::release;
use towline_link::client::{Client, answer, items};
use towline_link::wire::v1::{CreateTokenRequest, ListTokensRequest, RevokeTokenRequest};
use towline_model::ReleaseKey;
use towline_render::{chart, yaml};

use super::Settings;
use super::management::{Served, place};
use super::manifests::{ID_LABEL, cluster_id};

/// On a Cluster, with the value `install`.
pub const AGENT_LABEL: &str = "towline.dev/agent";
/// On the Secret: when its token expires, in Unix seconds.
const EXPIRES: &str = "towline.dev/token-expires";
const AGENT_CHART: &[(&str, &str)] = &include!(concat!(env!("OUT_DIR"), "/agent_chart.rs"));

/// agent-chart as a whole Helm release, so that Helm and a profile can upgrade it.
pub async fn agent_objects(
    settings: &Settings,
    hubs: &[String],
    cluster: &str,
    token: &str,
) -> anyhow::Result<Vec<Value>> {
    // A new cluster has no pod network until a profile brings one.
    let defaults = json!({"hub": {"url": hubs.join(",")}, "bare": {"enabled": true}});
    let values = yaml::layered(&[
        &defaults,
        &settings.agent_values,
        &json!({"clusterName": cluster, "token": token}),
    ]);
    Ok(release::as_installed(
        &chart::pack_files(AGENT_CHART)?,
        &ReleaseKey::parse("towline-system", "towline")?,
        values,
    )
    .await?)
}

/// Gives until when nothing more is needed.
pub async fn prepare(
    api: &kube::Client,
    hub: &mut Client,
    settings: &Settings,
    cluster: &Value,
) -> anyhow::Result<i64> {
    let [namespace, name] = place(cluster);
    let uid = &cluster["metadata"]["uid"];
    let sets = Served::find(api, "addons.cluster.x-k8s.io/", "ClusterResourceSet").await?;
    let sets =
        sets.context("this cluster has no ClusterResourceSets; enable them in Cluster API")?;
    let secrets = Served::built_in::<Secret>(api);
    let own_name = format!("{name}-towline-agent");
    let owner =
        json!({"apiVersion": cluster["apiVersion"], "kind": "Cluster", "name": name, "uid": uid});
    let metadata = json!({"name": own_name, "namespace": namespace, "ownerReferences": [owner]});
    let secret = secrets.get(namespace, &own_name).await?;
    let set = sets.get(namespace, &own_name).await?;
    for found in secret.iter().chain(&set) {
        let is_own = found["metadata"]["ownerReferences"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|owner| owner["uid"] == *uid);
        ensure!(
            is_own,
            "the {} {namespace}/{own_name} belongs to something else; delete it",
            found["kind"].as_str().unwrap_or_default()
        );
    }
    let mut expires = secret
        .as_ref()
        .and_then(|secret| {
            secret["metadata"]["annotations"][EXPIRES]
                .as_str()?
                .parse()
                .ok()
        })
        .unwrap_or(0);
    if expires <= jiff::Timestamp::now().as_second() {
        let request = CreateTokenRequest {
            ttl_seconds: settings.token_ttl.as_secs(),
            uses: 1,
            cluster: name.to_owned(),
            ..Default::default()
        };
        let created = answer(hub.0.create_token(request)).await?;
        let details = created.details.unwrap_or_default();
        expires = details.expires;
        if created
            .hub_urls
            .iter()
            .all(|url| url.contains("//127.0.0.1:"))
            && settings.agent_values["hub"]["url"].is_null()
        {
            tracing::warn!(
                "the agent of {namespace}/{name} will dial loopback; start the hub with --advertise, or put hub.url in --agent-values"
            );
        }
        let write = async {
            let objects = agent_objects(settings, &created.hub_urls, name, &created.token).await?;
            let text = objects
                .iter()
                .map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?)))
                .collect::<anyhow::Result<String>>()?;
            let content = json!({"metadata": {"annotations": {EXPIRES: expires.to_string()}}, "data": {"agent.yaml": BASE64_STANDARD.encode(text)}});
            let blank =
                json!({"metadata": metadata, "type": "addons.cluster.x-k8s.io/resource-set"});
            match &secret {
                Some(secret) => Ok(secrets.patch(secret, content).await.map(drop)?),
                None => {
                    secrets
                        .create(yaml::layered(&[&blank, &content]).into())
                        .await
                }
            }
        };
        if let Err(error) = write.await {
            _ = answer(hub.0.revoke_token(RevokeTokenRequest { id: details.id })).await;
            return Err(error);
        }
    }
    if set.is_none() {
        // Applying it again would undo the agent's own upgrades.
        let spec = json!({"strategy": "ApplyOnce", "clusterSelector": {"matchLabels": {ID_LABEL: cluster_id(cluster)}}, "resources": [{"kind": "Secret", "name": own_name}]});
        sets.create(json!({"metadata": metadata, "spec": spec}))
            .await?;
        tracing::info!("Cluster API will install the agent in {namespace}/{name}");
    }
    Ok(expires)
}

/// A token that was never used must not outlast its cluster.
pub async fn revoke_tokens(hub: &mut Client, cluster: &str) -> anyhow::Result<()> {
    let tokens = items(hub.0.list_tokens(ListTokensRequest {}), |item| item.token).await?;
    for token in tokens
        .into_iter()
        .filter(|token| token.cluster == cluster && token.state == "active")
    {
        answer(hub.0.revoke_token(RevokeTokenRequest { id: token.id })).await?;
    }
    Ok(())
}
