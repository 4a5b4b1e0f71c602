//! Reads values from SiteSecrets, which exist only in this cluster and never leave it.

use std::collections::BTreeMap;
use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use tokio::time::Instant;
use towline_model::{DataReference, Release, Sensitive};
use towline_render::yaml;

use crate::release::error::{Error, Result};
use crate::release::helm::values;
use crate::release::json;
use crate::release::kubernetes::{ApiServer, ApiTarget, decode_secret_value, metadata};

/// A watch on a SiteSecret is started afresh after this long.
const WATCH_LIFETIME: Duration = Duration::from_secs(3_600);

/// Returns `release` with the values of its SiteSecrets laid over the others. All of those values
/// count as secrets of the result.
pub async fn with_site_secrets(api: &ApiServer, release: &Release) -> Result<Release> {
    let profile_values = values::of(release)?;
    let mut site_values = Vec::new();
    for reference in release.content.site_values() {
        site_values.extend(read_values_files(api, reference).await?);
    }

    let mut secrets: Vec<_> = release
        .secrets
        .iter()
        .flat_map(Sensitive::expose)
        .cloned()
        .collect();
    secrets.extend(site_values.iter().flat_map(json::leaves));
    let mut layers = vec![&profile_values];
    layers.extend(&site_values);
    Ok(Release {
        secrets: Some(Sensitive::new(secrets.into_iter().collect())),
        content: values::replaced_in(release, yaml::merge_layers(&layers)),
        ..release.clone()
    })
}

/// Parses each key of the Secret as a values file, in the order of the keys.
async fn read_values_files(api: &ApiServer, reference: &DataReference) -> Result<Vec<Value>> {
    let target = target_of(reference);
    let secret = match api.get(&target).await? {
        Some(secret) => secret,
        None if reference.optional => return Ok(Vec::new()),
        None => {
            return Err(Error::new(
                format!("the {target} is not in the cluster"),
                "create it there, with a values file under any key",
            ));
        }
    };

    let data: BTreeMap<_, _> = secret["data"].as_object().into_iter().flatten().collect();
    let mut files = Vec::new();
    for (key, encoded) in data {
        let values = yaml::decode(&decode_secret_value(encoded))
            .and_then(|text| yaml::parse_mapping(&text, &mut yaml::Budget::default()))
            .map_err(|error| {
                Error::new(
                    format!("cannot read {key} in the {target} as values"),
                    error,
                )
            })?;
        files.push(values.into());
    }
    Ok(files)
}

/// Waits until the Secret's `resourceVersion` is not `known`, and returns it. It is null while the
/// Secret does not exist.
pub async fn wait_for_new_version(
    api: &ApiServer,
    reference: &DataReference,
    known: Option<&Value>,
) -> Value {
    let target = target_of(reference);
    let new_version = |live: Option<&Value>| {
        let version = live.map_or(&Value::Null, metadata::resource_version);
        (Some(version) != known).then(|| version.clone())
    };
    loop {
        let restart_at = Instant::now() + WATCH_LIFETIME;
        if let Some(version) = api.watch_until(&target, restart_at, new_version).await {
            return version;
        }
    }
}

fn target_of(reference: &DataReference) -> ApiTarget {
    ApiTarget::object::<Secret>(Some(&reference.namespace), &reference.name)
}
