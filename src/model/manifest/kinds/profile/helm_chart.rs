//! One entry of a profile's `helmCharts`.

use towline_render::version;

use super::fields::{Field, Fields};
use super::{options, references, secret, surprises};
use crate::text::one_line;
use crate::{
    ChartAction, ChartEntry, HelmChart, RepositoryAccess, Values, Verification, is_chart_word,
};

pub const MAX_VALUES_BYTES: usize = 1 << 20;

pub fn entry(field: &Field) -> Option<ChartEntry> {
    let mut entry = serde_json::to_value(decode(&field.with_templates())?).ok()?;
    field.restore_templates(&mut entry);
    field.check(entry.try_into())
}

pub fn decode(field: &Field) -> Option<HelmChart> {
    let mut fields = field.map()?;
    let repository_url = fields
        .require("repositoryURL")
        .and_then(|field| field.parse());
    let repository_name = fields
        .take("repositoryName")
        .and_then(|field| field.parse());
    let name_field = fields.require("chartName");
    let chart_name = name_field.as_ref().and_then(Field::parse);
    let chart_version = fields
        .require("chartVersion")
        .and_then(|field| chart_version(&field));
    let release_name = fields
        .require("releaseName")
        .and_then(|field| field.parse());
    let release_namespace = fields
        .require("releaseNamespace")
        .and_then(|field| field.parse());
    let action = fields
        .take("helmChartAction")
        .and_then(|field| action(&field));
    let values = fields.take("values").and_then(|field| values(&field));
    let values_from = fields.each("valuesFrom", references::values_source);
    let options = fields.nested("options", options::decode);
    let access = fields.nested("registryCredentialsConfig", access);
    let signature_verification = fields.nested("signatureVerification", verification);
    fields.unsupported(
        "provenanceVerification",
        "sign the chart with cosign, and use signatureVerification",
    );
    fields.finish();
    let chart = HelmChart {
        repository_url: repository_url?,
        repository_name: repository_name.unwrap_or_default(),
        chart_name: chart_name?,
        chart_version: chart_version?,
        release_name: release_name?,
        release_namespace: release_namespace?,
        helm_chart_action: action.unwrap_or_default(),
        values: values.unwrap_or_default(),
        values_from,
        options: options.unwrap_or_default(),
        registry_credentials_config: access.unwrap_or_default(),
        signature_verification,
    };
    let alias_is_known = !field.peek("repositoryName").is_some_and(crate::is_template);
    if chart.chart_name.len() > 250
        || !chart.chart_name.split('/').all(is_chart_word)
        || (alias_is_known && chart.request(None).name.contains('/'))
    {
        let name = one_line(&chart.chart_name, 80);
        return name_field?.refuse(format!(
            "{name:?} is not a chart name; write NAME, or the repositoryName, a slash and NAME"
        ));
    }
    match chart {
        _ if chart.key().is_resources() => field.refuse(format!(
            "the release {} is kept for policyRefs",
            chart.key()
        )),
        HelmChart {
            signature_verification: Some(_),
            ..
        } if !chart.repository_url.is_oci() => {
            field.refuse("signatureVerification needs a chart in an oci:// registry")
        }
        _ => Some(chart),
    }
}

fn action(field: &Field) -> Option<ChartAction> {
    let action = field.variant(&[ChartAction::Install, ChartAction::Uninstall])?;
    if action == ChartAction::Uninstall {
        field.warn("this uninstalls only a release that towline has; to remove another, first adopt it with Install");
    }
    Some(action)
}

fn verification(fields: &mut Fields) -> Option<Verification> {
    const INSTEAD: &str = "sign the chart with a key, and use the provider PublicKey";
    fields.unsupported("matchOIDCIdentity", INSTEAD);
    let provider = fields.require("provider")?;
    if provider.text()? != "PublicKey" {
        fields.ignore(&["secretRef"]);
        return provider.refuse(format!("keyless signatures are not supported; {INSTEAD}"));
    }
    Some(Verification::PublicKey {
        secret_ref: fields.require("secretRef")?.decode(secret::id)?,
    })
}

fn chart_version(field: &Field) -> Option<String> {
    let text = field.text()?.trim().to_owned();
    if !field.is_template() {
        field.check(
            text.parse::<version::Constraint>()
                .map_err(|error| format!("{:?} is {error}", one_line(&text, 80))),
        )?;
    }
    Some(text)
}

fn values(field: &Field) -> Option<Values> {
    if !field.is_text() {
        return field
            .refuse("expected YAML in a string; write `values: |` and indent the values under it");
    }
    let text = field.text()?;
    if text.len() > MAX_VALUES_BYTES {
        return field.refuse(format!(
            "values are larger than the limit of {} MiB",
            MAX_VALUES_BYTES >> 20
        ));
    }
    if field.is_template() {
        return Some(Values::new(text.to_owned()));
    }
    match field.parse_yaml(text) {
        Ok(_) => {
            surprises::find(text)
                .into_iter()
                .for_each(|(line, warning)| field.warn_within(line, warning));
            Some(Values::new(text.to_owned()))
        }
        Err(error) => field.refuse_within(error.line, error.problem),
    }
}

fn access(fields: &mut Fields) -> Option<RepositoryAccess> {
    Some(RepositoryAccess {
        credentials: fields.nested("credentials", secret::id),
        key: fields.take("key").and_then(|field| field.parse()),
        ca: fields.nested("ca", secret::id),
        insecure_skip_tls_verify: fields.flag("insecureSkipTLSVerify"),
        plain_http: fields.flag("plainHTTP"),
        to_any_host: false,
    })
}
