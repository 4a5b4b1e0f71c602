//! Values from Secrets that exist only in this cluster. They never leave it.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;
use tokio::time::Instant;
use towline_model::{Reference, Release, Sensitive, Values};
use towline_render::yaml;

use super::redact::leaves;
use super::{Error, Result, Site, Target, values};

fn target(reference: &Reference) -> Target {
    Target::of::<Secret>(Some(&reference.namespace), &reference.name)
}

impl Site {
    /// `release`, with the values of its site Secrets over the others.
    pub async fn with_site_secrets(&self, release: &Release) -> Result<Release> {
        let api = self.api_for(&release.options);
        let mut layers = vec![values::of(release)?];
        for reference in &release.site_values {
            let target = target(reference);
            let secret = match api.get(&target).await? {
                None if !reference.optional => {
                    return Err(Error::new(
                        format!("the {target} is not in the cluster"),
                        "create it there, with a values file under any key",
                    ));
                }
                found => found.unwrap_or_default(),
            };
            for (key, encoded) in std::collections::BTreeMap::from_iter(
                secret["data"].as_object().into_iter().flatten(),
            ) {
                let bytes = BASE64_STANDARD
                    .decode(encoded.as_str().unwrap_or_default())
                    .unwrap_or_default();
                let parsed = yaml::decode(&bytes)
                    .and_then(|text| yaml::parse_mapping(&text, &mut yaml::Budget::default()));
                layers.push(
                    parsed
                        .map_err(|error| {
                            Error::new(
                                format!("cannot read {key} in the {target} as values"),
                                error,
                            )
                        })?
                        .into(),
                );
            }
        }
        let from_hub = release.secrets.iter().flat_map(Sensitive::expose).cloned();
        Ok(Release {
            secrets: Some(Sensitive::new(
                from_hub
                    .chain(layers[1..].iter().flat_map(leaves))
                    .collect(),
            )),
            values: Values::new(yaml::to_flow(
                &yaml::layered(&Vec::from_iter(&layers)).into(),
            )),
            ..release.clone()
        })
    }

    /// Returns when the Secret is at another version than `seen`, which it then holds. It starts as `None`.
    pub async fn await_site_secret(&self, reference: &Reference, seen: &mut Option<Value>) {
        loop {
            let version = |live: Option<&Value>| {
                Some(live.map_or(Value::Null, |live| {
                    live["metadata"]["resourceVersion"].clone()
                }))
            };
            let deadline = Instant::now() + Duration::from_secs(3_600);
            if let Some(now) = self
                .api
                .wait(&target(reference), deadline, |live| {
                    version(live).filter(|now| Some(now) != seen.as_ref())
                })
                .await
            {
                *seen = Some(now);
                return;
            }
        }
    }
}
