//! Copies and withdraws Cluster API's clusters. They get no finalizer and are in no set.

use serde_json::{Value, json};
use towline_link::client::call;
use towline_link::wire::v1::{self, DeleteRequest};
use towline_model::Labels;

use super::conflicts::{is_copied_to_hub, is_copy_of};
use super::memory::AgentInstall;
use super::pass::Pass;
use crate::bridge::capi::{self, AgentInstaller};
use crate::bridge::error::{BridgeError, Result};
use crate::bridge::keys::{AGENT_LABEL, CLUSTER_ID_LABEL};
use crate::bridge::kinds::WatchedKind;
use crate::bridge::management::KindApi;
use crate::bridge::object::ObjectExt;
use crate::bridge::status::ObjectStatus;

/// How often the installation of an agent is looked at. A failure that lasts thus does not make a
/// token at each pass.
const AGENT_INSTALL_CHECK_SECONDS: i64 = 60;

impl Pass<'_> {
    /// Sends a cluster to the hub, writes the hub's labels to it, and has the agent installed if it
    /// asks for that. Returns its status, or `None` if the copy of the fleet does not show it yet.
    pub(super) async fn copy_capi_cluster(
        &mut self,
        api: &KindApi,
        cluster: &mut Value,
    ) -> Result<Option<ObjectStatus>> {
        let at_hub = self.fleet.clusters.get(cluster.name()).cloned();
        let mut wanted_labels = at_hub.as_deref().map(derived_labels).unwrap_or_default();

        let wanted_objects = &self.memory.wanted_related_objects;
        let related = capi::read_related_objects(cluster, wanted_objects, self.references).await?;
        let manifest = capi::manifest_of(cluster, related);
        // The hub ignores an operator's label for as long as it derives the same one. So the
        // manifest is sent again when the derived labels change.
        let hub_state = json!([at_hub.is_some(), wanted_labels]);
        self.apply_at_hub(cluster, &[manifest], None, hub_state)
            .await?;
        let Some(at_hub) = at_hub else {
            return Ok(None);
        };

        let needs_agent = !is_enrolled(&at_hub) && asks_for_agent(cluster);
        if needs_agent {
            wanted_labels.insert(CLUSTER_ID_LABEL.to_owned(), capi::cluster_id(cluster));
        }
        if let Some(patch) = capi::label_patch(cluster, wanted_labels) {
            *cluster = api.patch(cluster, patch).await?;
        }
        if needs_agent {
            self.have_agent_installed(cluster).await?;
        }
        Ok(Some(ObjectStatus::of_cluster(&at_hub)))
    }

    async fn have_agent_installed(&mut self, cluster: &Value) -> Result<()> {
        let mut hub = self.hub()?;
        let now = jiff::Timestamp::now().as_second();
        if let Some(last) = self.memory.agent_installs.get(cluster.uid())
            && now < last.next_check
        {
            return match &last.failure {
                Some(failure) => Err(BridgeError::AgentInstallFailedRecently(failure.clone())),
                None => Ok(()),
            };
        }

        // A token for this name would displace a site that has enrolled since the pass began.
        let at_hub = hub.list_clusters(cluster.name(), "").await?;
        if at_hub.iter().any(is_enrolled) {
            return Ok(());
        }

        let mut installer = AgentInstaller {
            api: self.api,
            hub,
            settings: self.settings,
            cluster,
        };
        let outcome = installer.prepare().await;
        let mut install = AgentInstall {
            next_check: now + AGENT_INSTALL_CHECK_SECONDS,
            failure: None,
        };
        match &outcome {
            Ok(token_expires) => install.next_check = install.next_check.min(*token_expires),
            Err(error) => install.failure = Some(error.to_string()),
        }
        let uid = cluster.uid().to_owned();
        self.memory.agent_installs.insert(uid, install);
        outcome.map(drop)
    }

    /// Deletes a cluster at the hub, with its tokens, if the hub has it from this object.
    pub(super) async fn withdraw_capi_cluster(
        &mut self,
        cluster: &Value,
        name_conflict: Option<&str>,
    ) -> Result<()> {
        let is_ours = name_conflict.is_none()
            && is_copied_to_hub(WatchedKind::CapiCluster, cluster, &self.fleet);
        if is_ours {
            self.delete_unless_paused(cluster).await?;
        }
        Ok(())
    }

    /// Does the same for a cluster that is gone already. The hub is asked, since the copy of the
    /// fleet may not yet show a cluster that was short-lived.
    pub(super) async fn withdraw_vanished_capi_cluster(&mut self, cluster: &Value) -> Result<()> {
        let at_hub = self.hub()?.list_clusters(cluster.name(), "").await?.pop();
        if at_hub.is_some_and(|at_hub| is_copy_of(&at_hub, WatchedKind::CapiCluster, cluster)) {
            self.delete_unless_paused(cluster).await?;
        }
        Ok(())
    }

    async fn delete_unless_paused(&mut self, cluster: &Value) -> Result<()> {
        // A paused cluster is being moved to another management cluster, and its machines stay.
        if is_paused(cluster) {
            return Ok(());
        }

        let mut hub = self.hub()?;
        capi::revoke_tokens(&mut hub, cluster.name()).await?;
        let request = DeleteRequest {
            clusters: vec![cluster.name().to_owned()],
            ignore_not_found: true,
            ..Default::default()
        };
        let deleted = call(hub.admin().delete(request)).await?;
        for name in &deleted.objects {
            tracing::info!("{name} deleted");
        }
        Ok(())
    }
}

fn is_enrolled(at_hub: &v1::Cluster) -> bool {
    !at_hub.key_fingerprint.is_empty()
}

/// Returns the labels that the hub derives from the site's facts. There are none until an agent has
/// enrolled, since they would only be guesses.
fn derived_labels(at_hub: &v1::Cluster) -> Labels {
    if !is_enrolled(at_hub) {
        return Labels::new();
    }
    let mut labels = at_hub.labels.clone();
    labels.retain(|key, _| at_hub.derived_labels.contains(key));
    labels
}

fn asks_for_agent(cluster: &Value) -> bool {
    cluster["metadata"]["labels"][AGENT_LABEL] == "install"
}

fn is_paused(cluster: &Value) -> bool {
    let annotations = cluster.annotations();
    cluster["spec"]["paused"] == true || annotations.contains_key("cluster.x-k8s.io/paused")
}
