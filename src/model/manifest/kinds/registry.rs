//! Decodes a Registry.

use super::{metadata, profile, selector};
use crate::manifest::field::Field;
use crate::manifest::mapping::Mapping;
use crate::spec::image_prefix::{ImagePrefix, RegistryMirror};
use crate::{Registry, RegistrySpec};

/// Decodes the top-level fields of a Registry.
pub fn decode(document: &mut Mapping) -> Option<Registry> {
    let spec = document.required("spec", |field| field.decode_mapping(decode_spec));
    let metadata = metadata::decode(document, metadata::read_name, &[])?;
    Some(Registry {
        name: metadata.id,
        labels: metadata.labels,
        annotations: metadata.annotations,
        spec: spec?,
    })
}

fn decode_spec(fields: &mut Mapping) -> Option<RegistrySpec> {
    let prefix = fields.required("prefix", Field::validated_text::<ImagePrefix>);
    let mirror = fields.validated_text::<RegistryMirror>("mirror");
    let cluster_selector = fields.nested("clusterSelector", selector::decode);
    let access = profile::decode_repository_access(fields)?;

    let parsed_mirror = mirror.parse::<RegistryMirror>();
    let asks_for_tls = parsed_mirror.is_ok_and(|mirror| mirror.is_plain_http == Some(false));
    if asks_for_tls && access.plain_http {
        return fields.refuse("plainHTTP contradicts the mirror's https://; remove one of the two");
    }
    Some(RegistrySpec {
        prefix: prefix?,
        mirror,
        cluster_selector: cluster_selector.unwrap_or_default(),
        credentials: access.credentials,
        key: access.key,
        ca: access.ca,
        insecure_skip_tls_verify: access.insecure_skip_tls_verify,
        plain_http: access.plain_http,
    })
}
