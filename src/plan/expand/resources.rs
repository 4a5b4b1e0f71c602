//! A profile's `policyRefs`, for one cluster. They become one release of the hub's own chart.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use towline_model::{
    ChartRequest, DEFAULT_TIER, DocumentId, FORCE_RECREATE, Feature, PolicyRef, ReleaseKey,
    ReleaseOptions, Sensitive, Values, checks_of,
};
use towline_render::{chart, yaml};

use super::scope::{Outcome, Patching, Rendered, Scope, Text, fault, unless_secret};
use super::{Entry, ExpandedRelease};

impl Scope<'_> {
    pub(super) fn resources(&mut self, patching: &Patching) -> Option<Entry> {
        let profile = self.profile();
        let ChartRequest { name, version, .. } = ChartRequest::for_resources();
        let key = ReleaseKey::of_resources(&profile.name);
        (!profile.spec.policy_refs.is_empty()).then(|| Entry {
            key,
            chart: name,
            version,
            draft: self.gather(patching),
        })
    }

    fn gather(&mut self, patching: &Patching) -> Outcome<ExpandedRelease> {
        let profile = self.profile();
        let (patches, is_tainted) = patching.clone()?;
        self.is_tainted = is_tainted;
        let mut policies = Vec::from_iter(&profile.spec.policy_refs);
        policies.sort_by_key(|policy| policy.tier.unwrap_or(DEFAULT_TIER));
        let sources = Vec::from_iter(policies.iter().map(|policy| self.policy_texts(policy)));
        let mut objects = BTreeMap::new();
        let mut namespaces = BTreeSet::new();
        let mut empty_sources = BTreeSet::new();
        for (policy, texts) in policies.into_iter().zip(sources) {
            for Text {
                origin,
                text,
                is_secret,
                holds_secret,
            } in texts?
            {
                let found = chart::objects_in(&text).map_err(|error| {
                    let general =
                        "it is not YAML documents that each have apiVersion, kind and metadata";
                    fault(
                        &format!("cannot read {origin}"),
                        unless_secret(holds_secret, error, general),
                    )
                })?;
                if found.is_empty() {
                    empty_sources.insert(origin.clone());
                }
                for mut object in found {
                    if is_secret {
                        self.learn_object(&object);
                    }
                    let id = DocumentId::of(&object);
                    if id.name.is_empty() {
                        let which = if holds_secret {
                            "an object".to_owned()
                        } else {
                            format!("a {}", id.kind)
                        };
                        return Err(fault(
                            &format!("cannot use {origin}"),
                            format!("{which} in it has no metadata.name"),
                        ));
                    }
                    namespaces.extend(
                        (!policy.skip_namespace_creation && id.namespace != "default")
                            .then(|| id.namespace.clone()),
                    );
                    object["metadata"]["namespace"] = id.namespace.as_str().into();
                    if let (true, annotations @ (Value::Null | Value::Object(_))) =
                        (policy.force, &mut object["metadata"]["annotations"])
                    {
                        annotations[FORCE_RECREATE] = "true".into();
                    }
                    // Indexing has added the key.
                    object["metadata"]
                        .as_object_mut()
                        .into_iter()
                        .for_each(|metadata| metadata.retain(|_, value| !value.is_null()));
                    objects
                        .entry(id.to_string())
                        .or_insert_with(|| yaml::to_flow(&object));
                }
            }
        }
        namespaces.retain(|name| {
            !objects.contains_key(&DocumentId::new("", "Namespace", "default", name).to_string())
        });
        Ok(ExpandedRelease {
            request: ChartRequest::for_resources(),
            is_plain: true,
            values: Values::default(),
            secrets: self.secrets_in(
                objects
                    .values()
                    .chain(patches.iter().map(|patch| &patch.patch)),
            ),
            objects,
            empty_sources,
            site_values: Vec::new(),
            patches: Sensitive::new(patches),
            options: profile.complete(ReleaseOptions {
                create_namespace: false,
                namespaces: namespaces.into_iter().collect(),
                checks_before: checks_of(Feature::Resources, &profile.spec.pre_deploy_checks),
                ..ReleaseOptions::default()
            }),
        })
    }

    /// A source with no keys, or an optional one that is missing, gives one empty text.
    fn policy_texts(&mut self, policy: &PolicyRef) -> Outcome<Vec<Text>> {
        let Some(remote) = &policy.remote_url else {
            let source = self.source(&policy.reference())?;
            let empty = Text {
                origin: source.title,
                text: String::new(),
                is_secret: false,
                holds_secret: false,
            };
            return Ok(if source.texts.is_empty() {
                vec![empty]
            } else {
                source.texts
            });
        };
        if remote.secret_ref.is_some() {
            self.check_secrets_allowed()?;
        }
        let fetched = self.document(
            &remote
                .confined_to(self.profile().name.namespace().as_ref())
                .id(),
        );
        let fetched = fetched
            .map(|document| document.object.expose().clone())
            .unwrap_or_default();
        let origin = remote.url.clone();
        let Rendered { text, holds_secret } =
            match (fetched["data"]["text"].as_str(), fetched["error"].as_str()) {
                (Some(text), _) if remote.template => self.render(&origin, text)?,
                (Some(text), _) => Rendered {
                    text: text.to_owned(),
                    holds_secret: false,
                },
                (None, Some(_)) if policy.optional => Rendered {
                    text: String::new(),
                    holds_secret: false,
                },
                (None, Some(error)) => return Err(error.to_owned()),
                (None, None) => return Err(format!("the hub is fetching {origin}")),
            };
        Ok(vec![Text {
            origin,
            text,
            is_secret: false,
            holds_secret,
        }])
    }
}
