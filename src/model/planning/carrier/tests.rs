//! Pins the encoding of plain objects, and compares their manifest with the carrier chart's.

use std::sync::Arc;

use towline_render::chart::{Chart, ClusterCapabilities, RenderInputs, RenderOutput, values};
use towline_render::template::{self, Map, limits};
use towline_render::yaml;

use super::*;
use crate::{Digest, DocumentId, Release, ReleaseOptions};

/// The digest is not that of [`pack`], as if another build had packed the archive.
fn carrier() -> ChartRef {
    ChartRef {
        name: "resources".to_owned(),
        version: "1.0.0".to_owned(),
        digest: Digest::of(b""),
        size: 7,
    }
}

fn plain_objects(objects: &[Value]) -> PlainObjects {
    let by_id = objects
        .iter()
        .map(|object| (DocumentId::of(object).to_string(), yaml::to_flow(object)));
    PlainObjects::new(by_id.collect(), carrier())
}

fn object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})
}

fn resources_key() -> ReleaseKey {
    ReleaseKey::for_resources(&"p".parse().unwrap())
}

#[test]
fn plain_objects_are_stored_as_the_carrier_chart_and_its_values() {
    let content = ReleaseContent::Objects(plain_objects(&[object("Pod", "a")]));
    let mut release = Release::new(resources_key(), "p".parse().unwrap(), content);
    release.requires.clear();

    let expected = [
        r#"{"key":"#,
        &serde_json::to_string(&release.key).unwrap(),
        r#","profile":"p","generation":0,"#,
        r#""chart":{"name":"resources","version":"1.0.0","digest":"#,
        r#""sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855","size":7},"#,
        r#""values":"{\"objects\":{\"Pod default/a\":\"{\\\"apiVersion\\\":\\\"v1\\\","#,
        r#"\\\"kind\\\":\\\"Pod\\\",\\\"metadata\\\":{\\\"name\\\":\\\"a\\\"}}\"}}","#,
        r#""site_values":[],"patches":[],"secrets":null,"options":"#,
        &serde_json::to_string(&ReleaseOptions::default()).unwrap(),
        r#","independent":false,"requires":[]}"#,
    ]
    .concat();
    assert_eq!(serde_json::to_string(&release).unwrap(), expected);
    assert_eq!(serde_json::from_str::<Release>(&expected).unwrap(), release);
}

#[test]
fn what_would_not_encode_the_same_again_stays_a_chart() {
    let chart_key = ReleaseKey::parse("ns", "web").unwrap();
    let cases = [
        ("a chart's key", chart_key, r#"{"objects":{}}"#),
        ("no values", resources_key(), ""),
        ("YAML", resources_key(), "objects: {a: b}"),
        ("more values", resources_key(), r#"{"objects":{},"z":1}"#),
    ];
    for (case, key, text) in cases {
        let values = Values::new(text.to_owned());
        let content = ReleaseContent::decode(&key, carrier(), values.clone(), Vec::new());
        assert_eq!(content, ReleaseContent::chart(carrier(), values), "{case}");
    }
}

/// Runs the carrier chart's template, as an earlier agent does. Also returns the default values.
fn render_carrier(objects: &PlainObjects) -> (RenderOutput, Value) {
    let content = ReleaseContent::Objects(objects.clone());
    let rendering = limits::confine(move || {
        let carrier = Chart::load(&pack().unwrap()).unwrap();
        let given = Map::default();
        values::merge_file(&given, content.encoded_values().as_bytes()).unwrap();
        let inputs = RenderInputs {
            name: "p.resources".to_owned(),
            namespace: "towline-system".to_owned(),
            revision: 1,
            is_upgrade: false,
            checks_schema: true,
            sub_notes: false,
            cluster: Arc::new(ClusterCapabilities::offline(None, Vec::new()).unwrap()),
        };
        let (output, defaults) =
            chart::render(&carrier, &given, &inputs, |_| Ok(json!({}))).unwrap();
        (output, template::Value::from(defaults).to_json())
    });
    rendering.unwrap()
}

#[test]
fn the_manifest_is_what_the_carrier_chart_renders() {
    let mut awkward = object("ConfigMap", "awkward");
    awkward["data"] = json!({"text": "{{ .Values }} <no value>\n---\né\u{2028}😀 "});
    let mut hook = object("Pod", "hook");
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install"});
    let several_kinds = vec![
        object("Widget", "w"),
        object("ConfigMap", "b"),
        object("ConfigMap", "B"),
        object("ConfigMap", "a10"),
        object("ConfigMap", "a9"),
        object("Namespace", "n"),
        object("Secret", "s"),
    ];
    let cases = [
        ("no objects", Vec::new()),
        ("text that looks like a template", vec![awkward]),
        ("kinds that Helm reorders", several_kinds),
        ("a hook", vec![hook, object("ConfigMap", "a")]),
    ];

    for (case, objects) in cases {
        let objects = plain_objects(&objects);
        let (output, defaults) = render_carrier(&objects);
        let documents = output.manifests.iter().map(|(_, document)| document);
        let manifest: String = documents
            .flat_map(|document| document.manifest_parts())
            .collect();

        let direct = objects.to_manifest().unwrap();
        assert_eq!(direct.manifest, manifest, "{case}");
        assert_eq!(direct.hooks, output.hooks, "{case}");
        assert_eq!(direct.notes, output.notes, "{case}");
        assert_eq!(direct.defaults, defaults, "{case}");
    }
}
