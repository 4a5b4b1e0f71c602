//! Decodes the parts of a profile that name other objects.

use crate::manifest::field::Field;
use crate::manifest::kinds::secret;
use crate::manifest::mapping::Mapping;
use crate::{
    ClusterName, ClusterRef, DataReference, Namespace, PolicyRef, ReferenceKind, RemoteUrl,
    Repository, ResourceName, SecretName, Sensitive, TemplateResourceRef,
};

/// The fields of a Kubernetes `ObjectReference` that play no part in finding the object.
const OBJECT_REFERENCE_EXTRAS: &[&str] = &["uid", "resourceVersion", "fieldPath"];
/// A signed URL with a session token in it has some thousands of bytes.
const MAX_QUERY_BYTES: usize = 8 << 10;

/// Decodes a reference to a ConfigMap or a Secret at the hub.
pub fn decode_hub_reference(fields: &mut Mapping) -> Option<DataReference> {
    decode_reference(fields, &[ReferenceKind::ConfigMap, ReferenceKind::Secret])
}

/// Decodes an entry of `valuesFrom`, which may also name a Secret at the site.
pub fn decode_values_reference(fields: &mut Mapping) -> Option<DataReference> {
    decode_reference(
        fields,
        &[
            ReferenceKind::ConfigMap,
            ReferenceKind::Secret,
            ReferenceKind::SiteSecret,
        ],
    )
}

fn decode_reference(
    fields: &mut Mapping,
    allowed_kinds: &[ReferenceKind],
) -> Option<DataReference> {
    fields.allow_templates_in(&["name", "namespace"]);
    let kind = fields.required("kind", |field| read_source_kind(field, allowed_kinds));
    let name = fields.required("name", Field::validated_text::<SecretName>);
    let namespace = fields.validated_text::<Namespace>("namespace");
    let optional = fields.flag("optional");
    Some(DataReference {
        kind: kind?,
        name: name?,
        namespace,
        optional,
    })
}

fn read_source_kind(field: &Field, allowed_kinds: &[ReferenceKind]) -> Option<ReferenceKind> {
    if matches!(field.text()?, "GitRepository" | "OCIRepository" | "Bucket") {
        return field.refuse(
            "Flux sources are not supported; \
             put the files in a ConfigMap or a chart, or use remoteURL",
        );
    }
    field.variant(allowed_kinds)
}

/// Decodes an entry of `policyRefs`.
pub fn decode_policy_ref(fields: &mut Mapping) -> Option<PolicyRef> {
    if let Some(deployment_type) = fields.take("deploymentType")
        && deployment_type.text() != Some("Remote")
    {
        deployment_type.report(
            "only Remote is supported, since the hub has no cluster; \
             run an agent in that one, and select it",
        );
    }
    fields.unsupported(
        "path",
        "it is for Flux sources; put the files in a ConfigMap",
    );

    let mut policy = PolicyRef {
        tier: fields.optional("tier", |field| field.integer(1)),
        skip_namespace_creation: fields.flag("skipNamespaceCreation"),
        force: fields.flag("force"),
        ..PolicyRef::default()
    };
    if let Some(remote_url) = fields.take("remoteURL") {
        policy.optional = fields.flag("optional");
        policy.remote_url = Some(remote_url.decode_mapping(decode_remote_url)?);
    } else {
        let reference = decode_hub_reference(fields)?;
        policy.kind = Some(reference.kind);
        policy.name = reference.name;
        policy.namespace = reference.namespace;
        policy.optional = reference.optional;
    }
    Some(policy)
}

fn decode_remote_url(fields: &mut Mapping) -> Option<RemoteUrl> {
    let url = fields.required("url", read_http_url);
    fields.unsupported("plainHTTP", "write an http:// URL");
    let interval = fields.optional("interval", |field| field.duration(1));
    let secret_ref = fields.nested("secretRef", secret::read_ref);
    let insecure_skip_tls_verify = fields.flag("insecureSkipTLSVerify");
    let template = fields.flag("template");
    Some(RemoteUrl {
        url: Sensitive::new(url?),
        interval,
        secret_ref,
        insecure_skip_tls_verify,
        template,
    })
}

/// Up to its query, the URL must pass the rules for a repository's. It is kept as written and not
/// normalised, because a signature may cover it. No message quotes it.
fn read_http_url(field: &Field) -> Option<String> {
    let url = field.text()?.trim();
    let (before_query, query) = url.split_once('?').unwrap_or((url, ""));
    let has_login = url::Url::parse(url)
        .is_ok_and(|parsed| !parsed.username().is_empty() || parsed.password().is_some());
    if has_login {
        return field.refuse("the URL cannot hold credentials; name a Secret in secretRef");
    }
    if url.contains('#') {
        return field.refuse("the URL cannot have a fragment; write a # in it as %23");
    }
    if query.len() > MAX_QUERY_BYTES {
        let limit = MAX_QUERY_BYTES >> 10;
        return field.refuse(format!("the query is over the limit of {limit} KiB"));
    }

    let repository: Repository = field.ok_or_refuse(before_query.parse())?;
    if repository.is_oci() {
        return field.refuse(
            "manifests in a registry are not supported; \
             serve them over HTTP, or make them a chart",
        );
    }
    Some(url.to_owned())
}

/// Decodes an entry of `templateResourceRefs`.
pub fn decode_template_resource_ref(fields: &mut Mapping) -> Option<TemplateResourceRef> {
    let resource = fields.required("resource", |field| {
        field.decode_mapping(decode_resource_name)
    });
    let identifier = fields.required("identifier", Field::parse);
    let watch_fields = fields
        .items("watchFields")
        .iter()
        .filter_map(Field::parse)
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

fn decode_resource_name(fields: &mut Mapping) -> Option<ResourceName> {
    fields.allow_templates_in(&["name", "namespace"]);
    fields.ignore(OBJECT_REFERENCE_EXTRAS);
    let api_version = fields.text("apiVersion");
    let namespace = fields.validated_text::<Namespace>("namespace");
    let kind = fields.required("kind", Field::validated_text::<String>);
    let name = fields.required("name", Field::validated_text::<String>);
    Some(ResourceName {
        api_version,
        kind: kind?,
        namespace,
        name: name?,
    })
}

/// Decodes an entry of `clusterRefs`.
pub fn decode_cluster_ref(fields: &mut Mapping) -> Option<ClusterRef> {
    fields.ignore(OBJECT_REFERENCE_EXTRAS);
    Some(ClusterRef {
        api_version: fields.text("apiVersion"),
        kind: fields.text("kind"),
        namespace: fields.validated_text::<Namespace>("namespace"),
        name: fields.required("name", Field::validated_text::<ClusterName>)?,
    })
}
