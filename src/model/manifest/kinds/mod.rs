//! The kinds of manifest, and a decoder for each.
//!
//! A decoder reads every field before it gives up on a mistake. That is why it binds each field to
//! an `Option` first, and applies `?` only when it builds its result. `metadata`, `selector`,
//! `object_query` and `script` decode the parts that several kinds share.

mod classifier;
mod documents;
mod health_rule;
mod metadata;
mod object_query;
pub mod profile;
mod registry;
mod rollout;
mod script;
mod secret;
mod selector;
mod window;

use profile::ProfileScope;
use towline_render::yaml::Node;

use super::field::Field;
use super::mapping::Mapping;
use super::object::ManifestObject;
use crate::text::one_line;
use crate::{
    CLASSIFIER_API_VERSION, ObjectId, PROFILE_API_VERSION, TEMPLATE_RESOURCE_ANNOTATION,
    TOWLINE_API_VERSION,
};

/// The kind of a manifest, which chooses its decoder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ManifestKind {
    Profile(ProfileScope),
    Secret,
    ConfigMap,
    HealthRule,
    Cluster,
    Classifier,
    Rollout,
    Window,
    Registry,
    /// An object of any other kind, which is annotated to be kept as it is for templates.
    TemplateResource,
}

/// Each kind's name, its decoder, and the one `apiVersion` that is supported for it.
const KNOWN_KINDS: [(&str, ManifestKind, &str); 10] = [
    (
        "ClusterProfile",
        ManifestKind::Profile(ProfileScope::Cluster),
        PROFILE_API_VERSION,
    ),
    (
        "Profile",
        ManifestKind::Profile(ProfileScope::Namespaced),
        PROFILE_API_VERSION,
    ),
    (
        "Classifier",
        ManifestKind::Classifier,
        CLASSIFIER_API_VERSION,
    ),
    ("ConfigMap", ManifestKind::ConfigMap, "v1"),
    ("Secret", ManifestKind::Secret, "v1"),
    ("Cluster", ManifestKind::Cluster, TOWLINE_API_VERSION),
    ("HealthRule", ManifestKind::HealthRule, TOWLINE_API_VERSION),
    ("Rollout", ManifestKind::Rollout, TOWLINE_API_VERSION),
    ("Window", ManifestKind::Window, TOWLINE_API_VERSION),
    ("Registry", ManifestKind::Registry, TOWLINE_API_VERSION),
];

impl ManifestKind {
    /// Returns whether `name` is a kind that has a decoder of its own.
    pub fn is_known(name: &str) -> bool {
        KNOWN_KINDS.iter().any(|(known, ..)| *known == name)
    }

    /// Takes `kind` and `apiVersion` out of the `fields` of `document`, and finds its kind.
    pub fn read(document: &Field, fields: &mut Mapping) -> Option<Self> {
        let kind_field = fields.require("kind")?;
        let version_field = fields.require("apiVersion")?;
        let name = kind_field.text()?;
        let api_version = version_field.text()?;

        let annotation =
            document.descendant(&["metadata", "annotations", TEMPLATE_RESOURCE_ANNOTATION]);
        let is_for_templates = annotation.and_then(Node::text) == Some("true");

        match KNOWN_KINDS.iter().find(|(known, ..)| *known == name) {
            Some((_, kind, supported)) if api_version == *supported => Some(*kind),
            _ if is_for_templates && !api_version.starts_with("towline.dev/") => {
                Some(Self::TemplateResource)
            }
            Some((_, _, supported)) => {
                version_field.refuse(format!("this version is not supported; use {supported}"))
            }
            None => kind_field.refuse(format!(
                "{:?} is not a kind that the hub stores; use {}. To deploy it, put it in a \
                 ConfigMap for policyRefs; to read it in a template, annotate it with \
                 {TEMPLATE_RESOURCE_ANNOTATION}: \"true\"",
                one_line(name, 80),
                KNOWN_KINDS.map(|(name, ..)| name).join(", ")
            )),
        }
    }

    /// Decodes `document`, which is of this kind. `fields` are those that have not been read yet.
    pub fn decode(self, document: &Field, mut fields: Mapping) -> Option<ManifestObject> {
        let object = match self {
            Self::Profile(scope) => profile::decode(&mut fields, scope)
                .map(Box::new)
                .map(ManifestObject::Profile),
            Self::Secret => secret::decode(&mut fields).map(ManifestObject::Secret),
            Self::HealthRule => health_rule::decode(&mut fields).map(ManifestObject::HealthRule),
            Self::ConfigMap => {
                documents::decode_config_map(&mut fields).map(ManifestObject::Document)
            }
            Self::Cluster => documents::decode_cluster(&mut fields).map(ManifestObject::Cluster),
            Self::Classifier => classifier::decode(&mut fields).map(ManifestObject::Classifier),
            Self::Rollout => rollout::decode(&mut fields).map(ManifestObject::Rollout),
            Self::Window => window::decode(&mut fields).map(ManifestObject::Window),
            Self::Registry => registry::decode(&mut fields).map(ManifestObject::Registry),
            Self::TemplateResource => {
                // It may have any fields, so none is refused as unknown.
                return documents::decode_template_resource(document, &mut fields)
                    .map(ManifestObject::Document);
            }
        };

        // An export has a status, which is the hub's to compute.
        fields.ignore(&["status"]);
        fields.finish();
        object
    }

    /// Reads only the id of `document`, which is of this kind.
    pub fn identify(self, document: &Field, mut fields: Mapping) -> Option<ObjectId> {
        let metadata = &mut fields.require("metadata")?.mapping()?;
        match self {
            Self::Profile(scope) => profile::read_name(metadata, scope).map(ObjectId::Profile),
            Self::Secret => secret::read_ref(metadata).map(ObjectId::Secret),
            Self::HealthRule => metadata::read_name(metadata).map(ObjectId::Rule),
            Self::Cluster => metadata::read_name(metadata).map(ObjectId::Cluster),
            Self::Classifier => metadata::read_name(metadata).map(ObjectId::Classifier),
            Self::Rollout => metadata::read_name(metadata).map(ObjectId::Rollout),
            Self::Window => metadata::read_name(metadata).map(ObjectId::Window),
            Self::Registry => metadata::read_name(metadata).map(ObjectId::Registry),
            Self::ConfigMap | Self::TemplateResource => {
                documents::read_id(document, metadata).map(ObjectId::Document)
            }
        }
    }
}
