//! Expands a profile's `policyRefs`, its plain manifests, for one cluster.
//!
//! All of them become one release, whose content is the objects themselves.

use std::collections::BTreeSet;

use serde_json::Value;
use towline_model::{
    DEFAULT_TIER, DocumentId, FORCE_RECREATE_ANNOTATION, ObjectsById, PolicyRef, ProfileFeature,
    ReleaseKey, ReleaseOptions, RemoteUrl, Sensitive, carrier, checks_for_feature,
};
use towline_render::{chart, yaml};

use super::error::{ErrorDetail, ExpandError};
use super::output::{ExpandedContent, ExpandedEntry, ExpandedRelease};
use super::patches::ProfilePatches;
use super::references::SourceText;
use super::render::RenderedText;
use super::scope::ExpansionScope;

/// The objects of a profile's `policyRefs`, as far as they have been read.
#[derive(Default)]
struct CollectedObjects {
    objects: ObjectsById,
    /// The namespaces that the objects are in, and that the agent may create.
    namespaces: BTreeSet<String>,
    /// The origins of the texts that held no object.
    empty_sources: BTreeSet<String>,
}

impl CollectedObjects {
    /// Adds an object that came from `policy`. Of two objects with one id, the first stays.
    fn add(&mut self, id: &DocumentId, mut object: Value, policy: &PolicyRef) {
        if !policy.skip_namespace_creation && id.namespace != "default" {
            self.namespaces.insert(id.namespace.clone());
        }

        let metadata = &mut object["metadata"];
        metadata["namespace"] = id.namespace.as_str().into();
        if policy.force && matches!(metadata["annotations"], Value::Null | Value::Object(_)) {
            metadata["annotations"][FORCE_RECREATE_ANNOTATION] = "true".into();
        }
        if let Some(fields) = metadata.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }

        self.objects
            .entry(id.to_string())
            .or_insert_with(|| yaml::to_flow(&object));
    }

    /// The namespaces that the objects need, and that are not among the objects themselves.
    fn namespaces_to_create(&self) -> Vec<String> {
        let is_listed = |name: &str| {
            let id = DocumentId::new("", "Namespace", "default", name);
            self.objects.contains_key(&id.to_string())
        };
        self.namespaces
            .iter()
            .filter(|name| !is_listed(name))
            .cloned()
            .collect()
    }
}

impl ExpansionScope<'_> {
    /// Expands the one release that holds the plain manifests. `None` if the profile has none.
    pub fn expand_policy_refs(
        &mut self,
        patches: &Result<ProfilePatches, ExpandError>,
    ) -> Option<ExpandedEntry> {
        let profile = self.profile();
        if profile.spec.policy_refs.is_empty() {
            return None;
        }

        let release = match patches {
            Ok(patches) => self.expand_resources_release(patches),
            Err(error) => Err(error.clone()),
        };
        Some(ExpandedEntry {
            key: ReleaseKey::for_resources(&profile.name),
            chart: carrier::NAME.to_owned(),
            version: carrier::VERSION.to_owned(),
            release,
        })
    }

    fn expand_resources_release(
        &mut self,
        patches: &ProfilePatches,
    ) -> Result<ExpandedRelease, ExpandError> {
        let profile = self.profile();
        self.may_hold_secret = patches.may_hold_secret;
        let collected = self.collect_objects()?;

        let patch_texts = patches.patches.iter().map(|patch| &patch.patch);
        let secrets = self.secrets_in(collected.objects.values().chain(patch_texts));
        let options = profile.apply_to_options(ReleaseOptions {
            create_namespace: false,
            namespaces: collected.namespaces_to_create(),
            checks_before: checks_for_feature(
                ProfileFeature::Resources,
                &profile.spec.pre_deploy_checks,
            ),
            ..ReleaseOptions::default()
        });
        Ok(ExpandedRelease {
            content: ExpandedContent::Objects {
                objects: collected.objects,
                empty_sources: collected.empty_sources,
            },
            patches: Sensitive::new(patches.patches.clone()),
            secrets,
            options,
        })
    }

    /// Reads the objects of all `policyRefs`. Where two list the same object, the lower tier wins.
    fn collect_objects(&mut self) -> Result<CollectedObjects, ExpandError> {
        let mut policies: Vec<&PolicyRef> = self.profile().spec.policy_refs.iter().collect();
        policies.sort_by_key(|policy| policy.tier.unwrap_or(DEFAULT_TIER));

        // All sources are asked for before the first error is returned, so that the hub reads them
        // in one round.
        let lookups: Vec<_> = policies
            .iter()
            .map(|policy| self.read_policy_texts(policy))
            .collect();

        let mut collected = CollectedObjects::default();
        for (policy, texts) in policies.into_iter().zip(lookups) {
            for source in texts? {
                self.add_objects_in(source, policy, &mut collected)?;
            }
        }
        Ok(collected)
    }

    /// Parses one text of `policy`, and adds its objects to `collected`.
    fn add_objects_in(
        &mut self,
        source: SourceText,
        policy: &PolicyRef,
        collected: &mut CollectedObjects,
    ) -> Result<(), ExpandError> {
        let objects = chart::parse_objects(&source.text).map_err(|error| {
            let summary = "it is not YAML documents that each have apiVersion, kind and metadata";
            ExpandError::InvalidYaml {
                origin: source.origin.clone(),
                detail: ErrorDetail::new(error, source.holds_secret, summary),
            }
        })?;
        if objects.is_empty() {
            collected.empty_sources.insert(source.origin.clone());
        }

        for object in objects {
            if source.is_in_secret {
                self.secret_texts.add_object(&object);
            }
            let id = DocumentId::of(&object);
            if id.name.is_empty() {
                let description = if source.holds_secret {
                    "an object".to_owned()
                } else {
                    format!("a {}", id.kind)
                };
                return Err(ExpandError::ObjectWithoutName {
                    origin: source.origin,
                    object: description,
                });
            }
            collected.add(&id, object, policy);
        }
        Ok(())
    }

    /// Reads the texts of one entry of `policyRefs`. A source with no keys, or an optional one that
    /// is missing, gives one empty text, so that it is recorded as an empty source.
    fn read_policy_texts(&mut self, policy: &PolicyRef) -> Result<Vec<SourceText>, ExpandError> {
        if let Some(remote) = &policy.remote_url {
            return Ok(vec![self.read_remote_text(remote, policy)?]);
        }

        let source = self.read_source(&policy.reference())?;
        if !source.texts.is_empty() {
            return Ok(source.texts);
        }
        Ok(vec![SourceText {
            origin: source.title,
            text: String::new(),
            is_in_secret: false,
            holds_secret: false,
        }])
    }

    /// Reads what the hub has fetched from a URL. The hub stores that as a document which has
    /// either `data.text` or an `error`.
    fn read_remote_text(
        &mut self,
        remote: &RemoteUrl,
        policy: &PolicyRef,
    ) -> Result<SourceText, ExpandError> {
        if remote.secret_ref.is_some() {
            self.check_secrets_allowed()?;
        }
        let own_namespace = self.profile().name.namespace();
        let fetched = self
            .document(&remote.confined_to(own_namespace.as_ref()).id())
            .map(|document| document.object.expose().clone())
            .unwrap_or_default();

        let url = remote.redacted_url();
        let rendered = match (fetched["data"]["text"].as_str(), fetched["error"].as_str()) {
            (Some(text), _) if remote.template => self.render(&url, text)?,
            (Some(text), _) => RenderedText::public(text),
            (None, Some(_)) if policy.optional => RenderedText::public(""),
            (None, Some(error)) => return Err(ExpandError::UrlFetchFailed(error.to_owned())),
            (None, None) => return Err(ExpandError::UrlNotFetchedYet { url }),
        };
        Ok(SourceText {
            origin: url,
            text: rendered.text,
            is_in_secret: false,
            holds_secret: rendered.holds_secret,
        })
    }
}
