//! The rows of what the hub stores for profiles to use: charts, Secrets, HealthRules and the like.

use serde_json::{Value, json};
use towline_link::wire::v1;
use towline_model::TOWLINE_API_VERSION;

use super::{Cell, Row};

impl From<v1::Chart> for Row {
    fn from(chart: v1::Chart) -> Self {
        let cells = vec![
            Cell::new("NAME", &chart.name),
            Cell::new("VERSION", &chart.version),
            Cell::new("SOURCE", &chart.source),
            Cell::or_none("DIGEST", &chart.digest),
            Cell::wide("SIZE", chart.size),
            Cell::wide("PUSHED", chart.pushed),
            Cell::new("VALID", chart.valid),
            Cell::new("MESSAGE", &chart.message),
        ];
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "Chart",
            "metadata": {"name": chart.name},
            "spec": {"version": chart.version, "source": chart.source},
            "status": {
                "digest": chart.digest,
                "size": chart.size,
                "pushed": chart.pushed,
                "valid": chart.valid,
                "message": chart.message,
            },
        });
        Self { cells, json }
    }
}

impl From<v1::ListSecretsResponse> for Row {
    fn from(listed: v1::ListSecretsResponse) -> Self {
        let secret = listed.secret.unwrap_or_default();
        let cells = vec![
            Cell::new("NAMESPACE", &secret.namespace),
            Cell::new("NAME", &secret.name),
            Cell::new("TYPE", &listed.r#type),
            Cell::or_none("KEYS", listed.keys.join(",")),
        ];
        // The kind is not `Secret`, because `apply` would take that for a Secret with no data.
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "SecretSummary",
            "metadata": {"name": secret.name, "namespace": secret.namespace},
            "spec": {"type": listed.r#type},
            "status": {"keys": listed.keys},
        });
        Self { cells, json }
    }
}

impl From<v1::ListHealthRulesResponse> for Row {
    fn from(listed: v1::ListHealthRulesResponse) -> Self {
        let rule = listed.rule.unwrap_or_default();
        let (language, script) = match rule.script {
            Some(v1::rule::Script::Lua(script)) => ("lua", script),
            Some(v1::rule::Script::Cel(script)) => ("cel", script),
            // A newer hub may know a language that this version does not.
            None => ("unknown", String::new()),
        };
        let cells = vec![
            Cell::new("NAME", &rule.name),
            Cell::or_none("GROUP", &rule.group),
            Cell::new("KIND", &rule.kind),
            Cell::new("LANGUAGE", language),
        ];
        let json = json!({
            "apiVersion": TOWLINE_API_VERSION,
            "kind": "HealthRule",
            "metadata": {
                "name": rule.name,
                "labels": listed.labels,
                "annotations": listed.annotations,
            },
            "spec": {"group": rule.group, "kind": rule.kind, language: script},
            "status": {},
        });
        Self { cells, json }
    }
}

/// For every other kind, the hub sends the document and a summary of it.
impl From<v1::ListObjectsResponse> for Row {
    fn from(listed: v1::ListObjectsResponse) -> Self {
        let json: Value = serde_json::from_str(&listed.json).unwrap_or_default();
        let mut cells = Vec::new();
        if let Some(namespace) = json["metadata"]["namespace"].as_str() {
            cells.push(Cell::new("NAMESPACE", namespace));
        }
        if let Some(name) = json["metadata"]["name"].as_str() {
            cells.push(Cell::new("NAME", name));
        }
        cells.push(Cell::new("SUMMARY", listed.summary));
        Self { cells, json }
    }
}
