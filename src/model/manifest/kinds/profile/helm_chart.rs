//! Decodes a profile's `helmCharts`.

use std::collections::BTreeMap;

use serde_json::Value;
use towline_render::version;
use towline_render::yaml::Node;

use super::{chart_options, references, values_warnings};
use crate::manifest::diagnostics::Severity;
use crate::manifest::field::Field;
use crate::manifest::kinds::secret;
use crate::manifest::mapping::Mapping;
use crate::text::one_line;
use crate::{
    ChartAction, ChartEntry, HelmChart, MAX_RELEASES_PER_CLUSTER, RepositoryAccess,
    SignatureVerification, Values, is_chart_name_segment, is_template,
};

/// The limit on the `values` of one chart.
pub const MAX_VALUES_BYTES: usize = 1 << 20;
const MAX_CHART_NAME_BYTES: usize = 250;

/// Reads the list `helmCharts`, in which no release may appear twice.
pub fn read_entries(list: &Field) -> Vec<ChartEntry> {
    let items = list.items();
    if items.len() > MAX_RELEASES_PER_CLUSTER {
        list.report(format!(
            "there are more charts than the limit of {MAX_RELEASES_PER_CLUSTER}"
        ));
        return Vec::new();
    }

    let mut entries = Vec::new();
    let mut locations = BTreeMap::new();
    for item in &items {
        let Some(entry) = read_entry(item) else {
            continue;
        };
        if let Some(chart) = entry.as_plain()
            && let Some(earlier) = locations.insert(chart.release_key(), item.location())
        {
            item.report(format!(
                "the release {} is also listed at {earlier}",
                chart.release_key()
            ));
        } else {
            entries.push(entry);
        }
    }
    entries
}

/// Reads one entry, in which any text may be a template. It is validated with a placeholder for
/// each template, and the templates are then put back.
fn read_entry(field: &Field) -> Option<ChartEntry> {
    let with_placeholders = decode_chart(&field.allowing_templates())?;
    let mut entry = serde_json::to_value(with_placeholders).ok()?;
    restore_templates(field.node(), &mut entry);
    field.ok_or_refuse(ChartEntry::try_from(entry))
}

/// Copies each template in `written` to the same place in `decoded`.
fn restore_templates(written: &Node, decoded: &mut Value) {
    if let Some(text) = written.text()
        && is_template(text)
    {
        *decoded = text.into();
    } else if let Value::Object(fields) = decoded {
        for (name, decoded_field) in fields {
            if let Some(written_field) = written.get(name) {
                restore_templates(written_field, decoded_field);
            }
        }
    }
}

/// Decodes one entry. If `entry` allows templates, the result has placeholders for them.
pub fn decode_chart(entry: &Field) -> Option<HelmChart> {
    let mut fields = entry.mapping()?;
    let repository_url = fields.required("repositoryURL", Field::parse);
    let repository_name = fields.or_default("repositoryName", Field::parse);
    let chart_name_field = fields.require("chartName");
    let chart_name = chart_name_field.as_ref().and_then(Field::parse);
    let chart_version = fields.required("chartVersion", read_chart_version);
    let release_name = fields.required("releaseName", Field::parse);
    let release_namespace = fields.required("releaseNamespace", Field::parse);
    let helm_chart_action = fields.or_default("helmChartAction", read_action);
    let values = fields.or_default("values", read_values);
    let values_from = fields.list_of("valuesFrom", references::decode_values_reference);
    let options = fields.nested("options", chart_options::decode);
    let access = fields.nested("registryCredentialsConfig", decode_repository_access);
    let signature_verification = fields.nested("signatureVerification", decode_verification);
    fields.unsupported(
        "provenanceVerification",
        "sign the chart with cosign, and use signatureVerification",
    );
    fields.finish();

    let chart = HelmChart {
        repository_url: repository_url?,
        repository_name,
        chart_name: chart_name?,
        chart_version: chart_version?,
        release_name: release_name?,
        release_namespace: release_namespace?,
        helm_chart_action,
        values,
        values_from,
        options: options.unwrap_or_default(),
        registry_credentials_config: access.unwrap_or_default(),
        signature_verification,
    };

    if !has_valid_chart_name(&chart, entry) {
        let name = one_line(&chart.chart_name, 80);
        return chart_name_field?.refuse(format!(
            "{name:?} is not a chart name; write NAME, or the repositoryName, a slash and NAME"
        ));
    }
    let key = chart.release_key();
    if key.is_resources() {
        return entry.refuse(format!("the release {key} is kept for policyRefs"));
    }
    if chart.signature_verification.is_some() && !chart.repository_url.is_oci() {
        return entry.refuse("signatureVerification needs a chart in an oci:// registry");
    }
    Some(chart)
}

fn has_valid_chart_name(chart: &HelmChart, entry: &Field) -> bool {
    let name = &chart.chart_name;
    if name.len() > MAX_CHART_NAME_BYTES || !name.split('/').all(is_chart_name_segment) {
        return false;
    }
    // No slash may be left once the alias and a registry's folders are taken off. That cannot be
    // tested while the alias is a template.
    let is_alias_a_template = entry.peek_text("repositoryName").is_some_and(is_template);
    is_alias_a_template || !chart.request(None).name.contains('/')
}

fn read_action(field: &Field) -> Option<ChartAction> {
    let action = field.variant(&[ChartAction::Install, ChartAction::Uninstall])?;
    if action == ChartAction::Uninstall {
        field.warn(
            "this uninstalls only a release that towline has; \
             to remove another, first adopt it with Install",
        );
    }
    Some(action)
}

fn read_chart_version(field: &Field) -> Option<String> {
    let text = field.text()?.trim();
    if !field.accept_template()
        && let Err(error) = text.parse::<version::VersionRange>()
    {
        return field.refuse(format!("{:?} is {error}", one_line(text, 80)));
    }
    Some(text.to_owned())
}

/// Reads `values`, which is YAML within a string. It is checked here, and stays text.
fn read_values(field: &Field) -> Option<Values> {
    let Some(text) = field.node().text() else {
        return field
            .refuse("expected YAML in a string; write `values: |` and indent the values under it");
    };
    if text.len() > MAX_VALUES_BYTES {
        return field.refuse(format!(
            "values are larger than the limit of {} MiB",
            MAX_VALUES_BYTES >> 20
        ));
    }

    // A template need not be valid YAML until it is rendered.
    if !field.accept_template() {
        if let Err(error) = field.parse_embedded_yaml(text) {
            field.record_in_text(Severity::Error, error.line, error.problem);
            return None;
        }
        for warning in values_warnings::find(text) {
            field.record_in_text(Severity::Warning, warning.line, warning.message);
        }
    }
    Some(Values::new(text.to_owned()))
}

/// Decodes the fields of `registryCredentialsConfig`, which a Registry has too.
pub fn decode_repository_access(fields: &mut Mapping) -> Option<RepositoryAccess> {
    Some(RepositoryAccess {
        credentials: fields.nested("credentials", secret::read_ref),
        key: fields.optional("key", Field::parse),
        ca: fields.nested("ca", secret::read_ref),
        insecure_skip_tls_verify: fields.flag("insecureSkipTLSVerify"),
        plain_http: fields.flag("plainHTTP"),
        sends_credentials_to_any_host: false,
    })
}

fn decode_verification(fields: &mut Mapping) -> Option<SignatureVerification> {
    const INSTEAD: &str = "sign the chart with a key, and use the provider PublicKey";

    fields.unsupported("matchOIDCIdentity", INSTEAD);
    let provider = fields.require("provider")?;
    if provider.text()? != "PublicKey" {
        fields.ignore(&["secretRef"]);
        return provider.refuse(format!("keyless signatures are not supported; {INSTEAD}"));
    }
    let secret_ref = fields
        .require("secretRef")?
        .decode_mapping(secret::read_ref)?;
    Some(SignatureVerification::PublicKey { secret_ref })
}
