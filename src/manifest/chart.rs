//! One entry of a profile's `helmCharts`.

use std::fmt::Display;
use std::str::FromStr;

use super::fields::{Field, Fields};
use super::{options, secret, surprises};
use crate::model::text::one_line;
use crate::model::{HelmChart, RepositoryAccess, Values, is_chart_word};
use crate::version;

const MAX_VALUES_BYTES: usize = 1 << 20;
const TEMPLATES_REFUSED: &str = "templates ({{ ... }}) in a profile are not supported yet";

pub fn decode(field: &Field) -> Option<HelmChart> {
    let mut fields = field.map()?;
    let repository_url = fields.require("repositoryURL").and_then(|field| literal(&field));
    let repository_name = fields.take("repositoryName").and_then(|field| literal(&field));
    let name_field = fields.require("chartName");
    let chart_name = name_field.as_ref().and_then(literal);
    let chart_version = fields.require("chartVersion").and_then(|field| chart_version(&field));
    let release_name = fields.require("releaseName").and_then(|field| literal(&field));
    let release_namespace = fields.require("releaseNamespace").and_then(|field| literal(&field));
    let values = fields.take("values").and_then(|field| values(&field));
    let options = fields.nested("options", options::decode);
    let access = fields.nested("registryCredentialsConfig", access);
    fields.only_default("helmChartAction", "Install");
    fields.unsupported(&["valuesFrom", "signatureVerification", "provenanceVerification"]);
    fields.finish();
    let chart = HelmChart {
        repository_url: repository_url?,
        repository_name: repository_name.unwrap_or_default(),
        chart_name: chart_name?,
        chart_version: chart_version?,
        release_name: release_name?,
        release_namespace: release_namespace?,
        values: values.unwrap_or_default(),
        options: options.unwrap_or_default(),
        registry_credentials_config: access.unwrap_or_default(),
    };
    if chart.chart_name.len() > 250
        || !chart.chart_name.split('/').all(is_chart_word)
        || chart.request().name.contains('/')
    {
        let name = one_line(&chart.chart_name, 80);
        return name_field?
            .refuse(format!("{name:?} is not a chart name; write NAME, or the repositoryName, a slash and NAME"));
    }
    Some(chart)
}

/// Sveltos renders these fields as templates, so braces cannot be passed on as plain text.
fn literal<T: FromStr<Err: Display>>(field: &Field) -> Option<T> {
    if field.text()?.contains("{{") { field.refuse(TEMPLATES_REFUSED) } else { field.parse() }
}

fn chart_version(field: &Field) -> Option<String> {
    let text = literal::<String>(field)?.trim().to_owned();
    field
        .check(text.parse::<version::Constraint>().map_err(|error| format!("{:?} is {error}", one_line(&text, 80))))?;
    Some(text)
}

fn values(field: &Field) -> Option<Values> {
    if !field.is_text() {
        return field.refuse("expected YAML in a string; write `values: |` and indent the values under it");
    }
    let text = field.text()?;
    if text.len() > MAX_VALUES_BYTES {
        return field.refuse(format!("values are larger than the limit of {} MiB", MAX_VALUES_BYTES >> 20));
    }
    if let Some(index) = text.lines().position(|line| line.contains("{{")) {
        return field.refuse_within(index + 1, TEMPLATES_REFUSED);
    }
    match field.parse_yaml(text) {
        Ok(_) => {
            surprises::find(text).into_iter().for_each(|(line, warning)| field.warn_within(line, warning));
            Some(Values::new(text.to_owned()))
        }
        Err(error) => field.refuse_within(error.line, error.problem),
    }
}

fn access(fields: &mut Fields) -> Option<RepositoryAccess> {
    Some(RepositoryAccess {
        credentials: fields.nested("credentials", secret::id),
        key: fields.take("key").and_then(|field| literal(&field)),
        ca: fields.nested("ca", secret::id),
        insecure_skip_tls_verify: fields.flag("insecureSkipTLSVerify"),
        plain_http: fields.flag("plainHTTP"),
        to_any_host: false,
    })
}
