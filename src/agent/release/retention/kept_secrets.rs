//! Keeps the passwords that a chart makes up, where new ones would lock it out of data that is already there.
//!
//! That is so for a Secret that an uninstall kept with its claims, and for one from an earlier try at a first install.
//! A chart that uses `lookup` does this by itself. For any other, a second render shows which values are made up.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_model::patch::apply_patches;
use towline_model::{Namespace, ObjectFilter, Patch};
use towline_render::chart::{RenderRequest, Rendered, Renderer};
use towline_render::yaml;

use super::apply::fold_string_data;
use super::made_up::{self, Data, Replacement, Versions};
use super::object::{Object, is_hook, is_kept_with_data, is_secret_document, owner};
use super::prepare::Place;
use super::session::in_parallel;
use super::{Error, ObjectRef, Result, Session};

fn data_of(secret: &Value) -> Data {
    let mut secret = secret.clone();
    fold_string_data(&mut secret);
    let entries = secret["data"].as_object().into_iter().flatten();
    entries
        .filter_map(|(key, text)| Some((key.clone(), BASE64_STANDARD.decode(text.as_str()?).ok()?)))
        .collect()
}

/// A manifest that cannot be read has none here, and is refused later with the reason.
fn secrets_in(rendered: &Rendered, namespace: &Namespace) -> BTreeMap<ObjectRef, Data> {
    let objects = rendered
        .texts()
        .flat_map(|text| Object::all(&text, namespace, is_secret_document).unwrap_or_default());
    objects
        .filter(|object| object.name().is_secret())
        .map(|object| (object.name().clone(), data_of(&object.value())))
        .collect()
}

fn patch_setting(secret: &ObjectRef, key: &str, bytes: &[u8]) -> Patch {
    let target = ObjectFilter {
        kind: secret.kind.clone(),
        namespace: regex::escape(&secret.namespace),
        name: regex::escape(&secret.name),
        ..ObjectFilter::default()
    };
    let merge = json!({"data": {key: BASE64_STANDARD.encode(bytes)}, "stringData": {key: null}});
    Patch {
        patch: yaml::to_flow(&merge),
        target: Some(target),
    }
}

/// The chart may have put the same password in other objects, which must go on agreeing with the Secret.
fn replace_everywhere(rendered: &mut Rendered, Replacement { new, old }: &Replacement) {
    // Any other text may be quoted in the manifest, or need to be.
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric());
    if !is_plain(new) || !is_plain(old) {
        return;
    }
    for text in rendered
        .hooks
        .iter_mut()
        .map(|hook| &mut hook.document.text)
        .chain([&mut rendered.manifest])
    {
        *text = text.replace(new, old);
    }
}

impl Session<'_> {
    pub(super) async fn reuse_generated_secrets(
        &self,
        rendered: &mut Rendered,
        place: &Place,
        renderer: &Renderer,
        request: RenderRequest<'_>,
    ) -> Result<()> {
        let is_retried_install = place.base.is_none() && !place.abandoned.is_empty();
        let first = secrets_in(rendered, &self.key.namespace);
        let lookups = first
            .iter()
            .map(|(secret, data)| self.data_to_keep(secret, data, is_retried_install))
            .collect();
        let kept = in_parallel(lookups).await?;
        if kept.iter().all(Option::is_none) {
            return Ok(());
        }
        let second = secrets_in(
            &self.run_renderer(renderer, request).await?,
            &self.key.namespace,
        );
        let mut names = Vec::new();
        let mut versions = Vec::new();
        for ((secret, first), live) in first.iter().zip(&kept) {
            if let Some((live, second)) = live.as_ref().zip(second.get(secret)) {
                names.push(secret);
                versions.push(Versions {
                    first,
                    second,
                    live,
                });
            }
        }
        let (results, replacements) = made_up::take_up(&versions);
        replacements
            .iter()
            .for_each(|replacement| replace_everywhere(rendered, replacement));
        let mut patches = Vec::new();
        for (secret, data) in names.into_iter().zip(results) {
            patches.extend(
                data.iter()
                    .map(|(key, bytes)| patch_setting(secret, key, bytes)),
            );
        }
        let patched = apply_patches(rendered, &patches, self.key.namespace.as_str(), false);
        patched.map_err(|error| Error::new("cannot take up the Secrets that were kept", error))
    }

    /// What the Secret holds in the cluster, if that may open data and is not what the chart has just made.
    async fn data_to_keep(
        &self,
        secret: &ObjectRef,
        made: &Data,
        is_retried_install: bool,
    ) -> Result<Option<Data>> {
        let Some(target) = self.find(secret).await? else {
            return Ok(None);
        };
        let Some(live) = self.api.get(&target).await? else {
            return Ok(None);
        };
        let is_from_earlier_try =
            is_retried_install && (owner(&live).as_ref() == Some(self.key) || is_hook(&live));
        if !is_kept_with_data(&live) && !is_from_earlier_try {
            return Ok(None);
        }
        self.redactor().add_secret(&live);
        Ok(Some(data_of(&live)).filter(|data| {
            made.iter()
                .any(|(key, new)| data.get(key).is_some_and(|old| old != new))
        }))
    }
}
