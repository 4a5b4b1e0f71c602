//! Reuses the passwords that a chart once generated, where new ones would lock it out of its data.
//!
//! That is so for a Secret that an uninstall kept with its claims, and for one from an earlier try
//! at a first install. A chart that uses `lookup` does this by itself. For any other, a second
//! render shows which values are generated.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_model::patch::apply_patches;
use towline_model::{Namespace, ObjectFilter, Patch, ReleaseKey};
use towline_render::chart::RenderedChart;
use towline_render::yaml;

use super::generated_values::{Replacement, SecretData, SecretVersions, reuse_generated_values};
use crate::release::attempt::Reporter;
use crate::release::concurrency::in_parallel;
use crate::release::error::{Error, Result};
use crate::release::helm::marks::{is_hook, is_kept_with_data, is_owned_by, owning_release};
use crate::release::helm::{ChartObject, NextRevision, may_be_secret_document};
use crate::release::kubernetes::{ClusterAccess, ObjectRef, fold_string_data};

/// The Secrets of a render that exist in the cluster with other data, which may open a volume.
pub struct KeptSecrets(Vec<KeptSecret>);

struct KeptSecret {
    reference: ObjectRef,
    rendered: SecretData,
    live: SecretData,
}

impl KeptSecrets {
    /// Reads the Secrets of `rendered` from the cluster. Returns `None` if none has to be reused.
    pub async fn find(
        cluster: ClusterAccess<'_>,
        reporter: &Reporter<'_>,
        key: &ReleaseKey,
        next: &NextRevision,
        rendered: &RenderedChart,
    ) -> Result<Option<Self>> {
        let finder = KeptSecretFinder {
            cluster,
            reporter,
            key,
            is_retried_install: next.base.is_none() && next.is_retry(),
        };
        let reads = secrets_in(rendered, &key.namespace)
            .into_iter()
            .map(|(reference, data)| finder.find(reference, data))
            .collect();
        let secrets: Vec<_> = in_parallel(reads).await?.into_iter().flatten().collect();
        Ok((!secrets.is_empty()).then_some(Self(secrets)))
    }

    /// Puts the live values into `rendered`, wherever `second_render` shows a value to be
    /// generated.
    pub fn reuse_in(
        &self,
        rendered: &mut RenderedChart,
        second_render: &RenderedChart,
        namespace: &Namespace,
    ) -> Result<()> {
        let second_secrets = secrets_in(second_render, namespace);
        let mut references = Vec::new();
        let mut versions = Vec::new();
        for secret in &self.0 {
            if let Some(second) = second_secrets.get(&secret.reference) {
                references.push(&secret.reference);
                versions.push(SecretVersions {
                    first: &secret.rendered,
                    second,
                    live: &secret.live,
                });
            }
        }
        let reused = reuse_generated_values(&versions);

        for replacement in &reused.replacements {
            replace_everywhere(rendered, replacement);
        }
        let mut patches = Vec::new();
        for (reference, changed_data) in references.into_iter().zip(&reused.changed_data) {
            for (data_key, value) in changed_data {
                patches.push(patch_to_set(reference, data_key, value));
            }
        }
        let skips_hooks = false;
        apply_patches(rendered, &patches, namespace.as_str(), skips_hooks)
            .map_err(|error| Error::new("cannot take up the Secrets that were kept", error))
    }
}

struct KeptSecretFinder<'a> {
    cluster: ClusterAccess<'a>,
    reporter: &'a Reporter<'a>,
    key: &'a ReleaseKey,
    is_retried_install: bool,
}

impl KeptSecretFinder<'_> {
    async fn find(&self, reference: ObjectRef, rendered: SecretData) -> Result<Option<KeptSecret>> {
        let Some(target) = self.cluster.resolve(&reference).await? else {
            return Ok(None);
        };
        let Some(secret) = self.cluster.profile_api.get(&target).await? else {
            return Ok(None);
        };
        let is_from_earlier_try =
            self.is_retried_install && (is_owned_by(&secret, self.key) || is_hook(&secret));
        // A Secret that moves here from another release goes on opening the same data.
        let is_taken_over = owning_release(&secret).is_some_and(|owner| owner != *self.key);
        if !is_kept_with_data(&secret) && !is_from_earlier_try && !is_taken_over {
            return Ok(None);
        }

        self.reporter.redactor().add_secret_object(&secret);
        let live = decoded_data(secret);
        let differs = rendered
            .iter()
            .any(|(data_key, new)| live.get(data_key).is_some_and(|old| old != new));
        Ok(differs.then_some(KeptSecret {
            reference,
            rendered,
            live,
        }))
    }
}

/// Returns the Secrets in a render's manifest and hooks. A manifest that cannot be read has none
/// here, and is refused later with the reason.
fn secrets_in(rendered: &RenderedChart, namespace: &Namespace) -> BTreeMap<ObjectRef, SecretData> {
    let mut secrets = BTreeMap::new();
    for text in rendered.manifest_and_hooks() {
        let objects = ChartObject::parse_matching(&text, namespace, may_be_secret_document);
        for object in objects.unwrap_or_default() {
            if object.reference().is_secret() {
                secrets.insert(object.reference().clone(), decoded_data(object.to_json()));
            }
        }
    }
    secrets
}

fn decoded_data(mut secret: Value) -> SecretData {
    fold_string_data(&mut secret);
    let mut data = SecretData::new();
    for (key, encoded) in secret["data"].as_object().into_iter().flatten() {
        if let Some(encoded) = encoded.as_str()
            && let Ok(bytes) = BASE64_STANDARD.decode(encoded)
        {
            data.insert(key.clone(), bytes);
        }
    }
    data
}

/// Replaces a password in all objects, since those that repeat it must agree with the Secret.
fn replace_everywhere(rendered: &mut RenderedChart, replacement: &Replacement) {
    // Any other text may be quoted in the manifest, or need to be.
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !is_plain(&replacement.generated) || !is_plain(&replacement.live) {
        return;
    }
    rendered.manifest = replacement.apply_to(&rendered.manifest);
    for hook in &mut rendered.hooks {
        hook.document.text = replacement.apply_to(&hook.document.text);
    }
}

/// Makes a patch that sets one key of a Secret, whether the chart has it in `data` or `stringData`.
fn patch_to_set(secret: &ObjectRef, data_key: &str, value: &[u8]) -> Patch {
    let merge = json!({
        "data": {data_key: BASE64_STANDARD.encode(value)},
        "stringData": {data_key: null},
    });
    Patch {
        patch: yaml::to_flow(&merge),
        target: Some(ObjectFilter {
            kind: secret.kind.clone(),
            namespace: regex::escape(&secret.namespace),
            name: regex::escape(&secret.name),
            ..ObjectFilter::default()
        }),
    }
}
