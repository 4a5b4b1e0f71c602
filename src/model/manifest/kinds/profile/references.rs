//! The parts of a profile that name other objects, and its patches.

use super::fields::{Field, Fields};
use super::secret;
use crate::patch::Patches;
use crate::{
    ClusterName, ClusterRef, Invalid, Namespace, ObjectFilter, Patch, PolicyRef, Reference,
    RemoteUrl, Repository, ResourceName, SecretName, Selector, SourceKind, TemplateResourceRef,
};

const AT_THE_HUB: [SourceKind; 2] = [SourceKind::ConfigMap, SourceKind::Secret];
/// What an ObjectReference may carry besides the object's name.
const REFERENCE_DETAILS: &[&str] = &["uid", "resourceVersion", "fieldPath"];

fn reference(fields: &mut Fields, kinds: &[SourceKind]) -> Option<Reference> {
    fields.with_templates(&["name", "namespace"]);
    let kind = fields.require("kind").and_then(|field| match field.text()? {
        "GitRepository" | "OCIRepository" | "Bucket" => {
            field.refuse("Flux sources are not supported; put the files in a ConfigMap or a chart, or use remoteURL")
        }
        _ => field.variant(kinds),
    });
    let name = fields
        .require("name")
        .and_then(|field| field.name_of::<SecretName>());
    let namespace = fields.name_of::<Namespace>("namespace");
    let optional = fields.flag("optional");
    Some(Reference {
        kind: kind?,
        name: name?,
        namespace,
        optional,
    })
}

pub fn values_source(fields: &mut Fields) -> Option<Reference> {
    reference(
        fields,
        &[
            SourceKind::ConfigMap,
            SourceKind::Secret,
            SourceKind::SiteSecret,
        ],
    )
}

pub fn patch_source(fields: &mut Fields) -> Option<Reference> {
    reference(fields, &AT_THE_HUB)
}

pub fn policy(fields: &mut Fields) -> Option<PolicyRef> {
    if let Some(field) = fields
        .take("deploymentType")
        .filter(|field| field.text() != Some("Remote"))
    {
        field.refuse::<()>(
            "only Remote is supported, since the hub has no cluster; run an agent in that one, and select it",
        );
    }
    fields.unsupported(
        "path",
        "it is for Flux sources; put the files in a ConfigMap",
    );
    let options = PolicyRef {
        tier: fields.take("tier").and_then(|field| field.count(1)),
        skip_namespace_creation: fields.flag("skipNamespaceCreation"),
        force: fields.flag("force"),
        ..PolicyRef::default()
    };
    if let Some(field) = fields.take("remoteURL") {
        return Some(PolicyRef {
            optional: fields.flag("optional"),
            remote_url: Some(field.decode(remote)?),
            ..options
        });
    }
    let Reference {
        kind,
        name,
        namespace,
        optional,
    } = reference(fields, &AT_THE_HUB)?;
    Some(PolicyRef {
        kind: Some(kind),
        name,
        namespace,
        optional,
        ..options
    })
}

fn remote(fields: &mut Fields) -> Option<RemoteUrl> {
    let url = fields.require("url").and_then(|field| match field.parse::<Repository>()?.is_oci() {
        true => field.refuse("manifests in a registry are not supported; serve them over HTTP, or make them a chart"),
        false => field.text(),
    });
    fields.unsupported("plainHTTP", "write an http:// URL");
    let interval = fields.take("interval").and_then(|field| field.duration(1));
    let secret_ref = fields.nested("secretRef", secret::id);
    let insecure_skip_tls_verify = fields.flag("insecureSkipTLSVerify");
    let template = fields.flag("template");
    Some(RemoteUrl {
        url: url?.trim().to_owned(),
        interval,
        secret_ref,
        insecure_skip_tls_verify,
        template,
    })
}

pub fn template_resource(fields: &mut Fields) -> Option<TemplateResourceRef> {
    let name = |fields: &mut Fields| {
        fields.with_templates(&["name", "namespace"]);
        fields.ignore(REFERENCE_DETAILS);
        let api_version = fields.text("apiVersion");
        let namespace = fields.name_of::<Namespace>("namespace");
        let [kind, name] = ["kind", "name"].map(|name| fields.require(name)?.name_of::<String>());
        Some(ResourceName {
            api_version,
            kind: kind?,
            namespace,
            name: name?,
        })
    };
    let resource = fields
        .require("resource")
        .and_then(|field| field.decode(name));
    let identifier = fields.require("identifier").and_then(|field| field.parse());
    let watch_fields = fields
        .take("watchFields")
        .iter()
        .flat_map(Field::list)
        .filter_map(|field| field.parse())
        .collect();
    let optional = fields.flag("optional");
    let ignore_status_changes = fields.flag("ignoreStatusChanges");
    Some(TemplateResourceRef {
        resource: resource?,
        identifier: identifier?,
        optional,
        ignore_status_changes,
        watch_fields,
    })
}

pub fn cluster(fields: &mut Fields) -> Option<ClusterRef> {
    fields.ignore(REFERENCE_DETAILS);
    let api_version = fields.text("apiVersion");
    let kind = fields.text("kind");
    let namespace = fields.name_of::<Namespace>("namespace");
    Some(ClusterRef {
        api_version,
        kind,
        namespace,
        name: fields.require("name")?.name_of::<ClusterName>()?,
    })
}

pub fn patch(fields: &mut Fields) -> Option<Patch> {
    let target = fields.nested("target", filter);
    let field = fields.require("patch")?;
    let patch = Patch {
        patch: field.text()?.to_owned(),
        target,
    };
    if !field.with_templates().is_template() {
        field.check(Patches::parse(std::slice::from_ref(&patch)))?;
    }
    Some(patch)
}

pub fn filter(fields: &mut Fields) -> Option<ObjectFilter> {
    let mut checked = |name, check: fn(&str) -> Result<(), Invalid>| {
        let text = fields.take(name).and_then(|field| {
            field
                .parse::<String>()
                .filter(|text| field.check(check(text)).is_some())
        });
        text.unwrap_or_default()
    };
    let [group, version, kind, namespace, name] = ["group", "version", "kind", "namespace", "name"]
        .map(|name| checked(name, |text| ObjectFilter::pattern(text).map(drop)));
    let [label_selector, annotation_selector] = ["labelSelector", "annotationSelector"]
        .map(|name| checked(name, |text| text.parse::<Selector>().map(drop)));
    Some(ObjectFilter {
        group,
        version,
        kind,
        namespace,
        name,
        label_selector,
        annotation_selector,
    })
}
