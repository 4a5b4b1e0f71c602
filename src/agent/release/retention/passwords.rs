//! Keeps the Secrets that may be needed to open the volumes that a deletion leaves behind.
//!
//! A chart's Secret gets the label `towline.dev/kept-with-data`, which stops its deletion. A Secret
//! that an operator made is detached from its owner.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde_json::{Value, json};
use towline_model::ReleaseKey;

use super::owners::{OwnerGraph, surviving_objects};
use super::usage::{is_claim_of, may_use_data, mentions, uses_claim};
use crate::release::error::Result;
use crate::release::helm::Record;
use crate::release::helm::marks::{KEPT_WITH_DATA, is_hook, is_kept_with_data};
use crate::release::json::leaves;
use crate::release::kubernetes::{
    ApiServer, ApiTarget, ClusterAccess, LiveObject, fold_string_data,
};

/// Secrets of these types open no volume: Kubernetes makes them itself, or they open a registry.
const IRRELEVANT_SECRET_TYPES: [&str; 3] = [
    "kubernetes.io/service-account-token",
    "kubernetes.io/dockerconfigjson",
    "kubernetes.io/dockercfg",
];

/// Keeps Secrets for a deletion that leaves at least one volume behind.
pub struct VolumeSecrets<'a> {
    pub cluster: ClusterAccess<'a>,
    pub to_delete: &'a [LiveObject],
    /// The UIDs of those objects of `to_delete` that own or use one of the volumes.
    pub volume_user_uids: &'a BTreeSet<String>,
}

impl VolumeSecrets<'_> {
    /// Labels the chart's Secrets that a user of a volume names, and those with generated data.
    ///
    /// A Secret in `to_keep` stays anyway, but needs the label for a later install to reuse its
    /// data. A hook's Secret is not deleted now, but the next install would replace it.
    pub async fn keep_chart_secrets(
        &self,
        to_keep: &[LiveObject],
        key: &ReleaseKey,
        record: Option<&Record>,
    ) -> Result<()> {
        let api = self.cluster.profile_api;
        let chart_and_values = record.map(chart_and_values_text).unwrap_or_default();
        for object in self.to_delete.iter().chain(to_keep) {
            if object.is_built_in("Secret")
                && let Some(secret) = api.get(&object.target).await?
            {
                self.keep_if_needed(&object.target, &secret, &chart_and_values)
                    .await?;
            }
        }

        for hook in record.map(Record::hooks).unwrap_or_default() {
            if hook.kind != "Secret" || hook.name.is_empty() {
                continue;
            }
            let target = ApiTarget::object::<Secret>(Some(key.namespace.as_str()), &hook.name);
            if let Some(secret) = api.get(&target).await?
                && is_hook(&secret)
            {
                self.keep_if_needed(&target, &secret, &chart_and_values)
                    .await?;
            }
        }
        Ok(())
    }

    async fn keep_if_needed(
        &self,
        target: &ApiTarget,
        secret: &Value,
        chart_and_values: &str,
    ) -> Result<()> {
        let is_irrelevant = IRRELEVANT_SECRET_TYPES
            .iter()
            .any(|name| secret["type"] == *name);
        if is_irrelevant || is_kept_with_data(secret) {
            return Ok(());
        }
        let is_named_by_volume_user = self
            .to_delete
            .iter()
            .any(|user| self.volume_user_uids.contains(user.uid()) && mentions(user, target));
        if is_named_by_volume_user || has_generated_data(secret, chart_and_values) {
            label_as_kept(self.cluster.agent_api, target).await?;
        }
        Ok(())
    }

    /// Detaches the Secrets that an operator made for the same resource as one of `volumes`, and
    /// that would go with it. Returns those. It also detaches the chart's own kept Secrets.
    pub async fn detach_owned_secrets(
        &self,
        volumes: &[LiveObject],
        owners: &mut OwnerGraph<'_>,
    ) -> Result<Vec<ApiTarget>> {
        let namespaces: BTreeSet<_> = volumes
            .iter()
            .filter_map(|volume| volume.target.namespace.as_deref())
            .collect();
        let mut operators_secrets = Vec::new();
        for namespace in namespaces {
            let collection = ApiTarget::collection::<Secret>(Some(namespace));
            let listed = self.cluster.agent_api.list_metadata(&collection).await;
            for secret in surviving_objects(&collection, listed)? {
                let is_from_chart = self.to_delete.iter().any(|own| own.uid() == secret.uid());
                if is_from_chart && !is_kept_with_data(&secret.json) {
                    continue;
                }
                let mut needs_detaching = false;
                for reference in secret.owner_references() {
                    if let Some(uid) = owners.deleted_owner_through(reference, &secret).await? {
                        needs_detaching |= is_from_chart || self.volume_user_uids.contains(&uid);
                    }
                }
                if needs_detaching {
                    owners.detach(&secret).await?;
                    if !is_from_chart {
                        operators_secrets.push(secret.target);
                    }
                }
            }
        }
        Ok(operators_secrets)
    }
}

/// Labels each Secret that an upgrade drops while a `remaining` user of a claim still names it, as
/// after a switch to a chart's `existingSecret`. Returns whether there was one.
pub async fn keep_secrets_still_in_use(
    cluster: ClusterAccess<'_>,
    to_delete: &[LiveObject],
    remaining: &[&ApiTarget],
    claims: &[LiveObject],
) -> Result<bool> {
    let dropped_secrets: Vec<_> = to_delete
        .iter()
        .filter(|object| object.is_built_in("Secret"))
        .collect();
    if dropped_secrets.is_empty() {
        return Ok(false);
    }

    let mut has_kept_any = false;
    for &target in remaining {
        if !may_use_data(target) {
            continue;
        }
        let Some(json) = cluster.profile_api.get(target).await? else {
            continue;
        };
        let user = LiveObject {
            target: target.clone(),
            json,
        };
        let has_claim = claims
            .iter()
            .any(|claim| is_claim_of(&user, &claim.target) || uses_claim(&user, &claim.target));
        if !has_claim {
            continue;
        }
        for secret in &dropped_secrets {
            if mentions(&user, &secret.target) {
                label_as_kept(cluster.agent_api, &secret.target).await?;
                has_kept_any = true;
            }
        }
    }
    Ok(has_kept_any)
}

async fn label_as_kept(api: &ApiServer, secret: &ApiTarget) -> Result<()> {
    let metadata = json!({"labels": {KEPT_WITH_DATA: "true"}});
    api.merge_metadata_as_towline(secret, metadata).await
}

fn chart_and_values_text(record: &Record) -> String {
    record.chart_text() + &leaves(record.values()).join("\n")
}

/// Whether some of a Secret's data is in neither the chart nor the values, so that no later install
/// could make it again.
fn has_generated_data(secret: &Value, chart_and_values: &str) -> bool {
    let mut secret = secret.clone();
    fold_string_data(&mut secret);
    leaves(&secret["data"]).iter().any(|encoded| {
        let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        !chart_and_values.contains(encoded)
            && !chart_and_values.contains(&*String::from_utf8_lossy(&decoded))
    })
}
