//! Expands manifests, written as an operator writes them, for a cluster with the name `shop`.

use serde_json::{Value, json};
use towline_model::manifest::{self, ManifestFile, ManifestObject};
use towline_model::{
    Document, Namespace, PROFILE_SECRET_TYPE, RevisionContent, TEMPLATE_ANNOTATION,
};
use towline_render::yaml;

use super::output::{ExpandedContent, ExpandedRelease};
use super::{ExpandError, Expander, HubDocuments, NameOrigin, TargetCluster};
use crate::tests::fixtures::with_fields;

/// A ConfigMap that has `text` under the key `key`.
fn config_map(name: &str, text: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": name},
        "data": {"key": text},
    })
}

/// A Secret without a type. Templates can read it, but it cannot be a source of values.
fn untyped_secret(name: &str, data: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data})
}

/// A Secret that has `text` under the key `key`, and whose type lets that go to clusters.
fn secret(name: &str, text: &str) -> Value {
    let mut secret = untyped_secret(name, json!({"key": text}));
    secret["type"] = PROFILE_SECRET_TYPE.into();
    secret
}

/// Marks the texts of a ConfigMap or Secret as templates.
fn templated(mut source: Value) -> Value {
    source["metadata"]["annotations"] = json!({TEMPLATE_ANNOTATION: ""});
    source
}

fn cluster_profile(spec: Value) -> Value {
    json!({
        "apiVersion": "config.projectsveltos.io/v1beta1",
        "kind": "ClusterProfile",
        "metadata": {"name": "p"},
        "spec": spec,
    })
}

/// An entry of `helmCharts`, with these fields in addition to the required ones.
fn chart(fields: &Value) -> Value {
    let required = json!({
        "repositoryURL": "https://c.example.com",
        "chartName": "web",
        "chartVersion": "1.0.0",
        "releaseName": "web",
        "releaseNamespace": "ns",
    });
    with_fields(required, fields)
}

/// A profile with one chart, whose templates can read the Secret `secret_name` as `s`.
fn profile_reading(secret_name: &str, chart_fields: &Value) -> Value {
    cluster_profile(json!({
        "templateResourceRefs": [
            {"identifier": "s", "resource": {"kind": "Secret", "name": secret_name}},
        ],
        "helmCharts": [chart(chart_fields)],
    }))
}

/// A profile with one chart. Its templates can read the Secret `shared` as `s`, and the ConfigMap
/// that has the cluster's name as `c`.
fn profile_with_resources(chart_fields: &Value) -> Value {
    let mut profile = profile_reading("shared", chart_fields);
    let resources = profile["spec"]["templateResourceRefs"].as_array_mut();
    resources.unwrap().push(json!({
        "identifier": "c",
        "resource": {"kind": "ConfigMap", "name": "{{ .ClusterName }}"},
        "optional": true,
    }));
    profile
}

/// The fields of a chart with these inline values.
fn inline(values: &str) -> Value {
    json!({"values": values})
}

/// The fields of a chart that takes its values from one source, which must exist.
fn values_from(kind: &str, name: &str) -> Value {
    json!({"valuesFrom": [{"kind": kind, "name": name}]})
}

/// The manifest of the cluster `shop`. `variables` is YAML, so its scalars keep their spelling.
fn cluster_manifest(variables: &str) -> String {
    format!(
        "{{apiVersion: towline.dev/v1, kind: Cluster, metadata: {{name: shop}}, \
         spec: {{variables: {variables}}}}}"
    )
}

/// Decodes a profile and the other manifests into a revision that holds all of them.
fn decode(profile: &Value, others: &[impl ToString]) -> RevisionContent {
    let mut text = profile.to_string();
    for other in others {
        text = format!("{text}\n---\n{}", other.to_string());
    }
    let file = ManifestFile {
        name: "test".into(),
        bytes: text.into(),
    };

    let mut profile = None;
    let mut documents = Vec::new();
    for object in manifest::decode(&[file]).unwrap().objects {
        match object {
            ManifestObject::Profile(decoded) => profile = Some(*decoded),
            ManifestObject::Secret(secret) => documents.push(Document::from(&secret)),
            ManifestObject::Document(document) => documents.push(document),
            ManifestObject::Cluster(entry) => documents.push(entry.document),
            _ => panic!("the test has a manifest of an unexpected kind"),
        }
    }
    RevisionContent {
        kept_inputs: Default::default(),
        profile: profile.unwrap(),
        documents,
        pins: Vec::new(),
    }
}

/// Expands the profile's first release, for a cluster whose name is approved.
fn expand(profile: &Value, others: &[impl ToString]) -> Result<ExpandedRelease, ExpandError> {
    expand_with_name(NameOrigin::Approved, profile, others)
}

fn expand_with_name(
    name_origin: NameOrigin,
    profile: &Value,
    others: &[impl ToString],
) -> Result<ExpandedRelease, ExpandError> {
    let content = decode(profile, others);
    let mut documents = HubDocuments::default();
    for document in &content.documents {
        let id = document.id.clone();
        documents.known.insert(id, Some(document.clone()));
    }
    let cluster = TargetCluster {
        name: "shop".parse().unwrap(),
        namespace: Namespace::default(),
        labels: [("env".into(), "fv".into())].into(),
        name_origin,
    };

    let (expansion, _) = Expander::default().expand(&content, &cluster, &mut documents);
    match &expansion.unnamed_entry_error {
        Some(error) => Err(error.clone()),
        None => expansion.entries[0].release.clone(),
    }
}

/// The message of an expansion that must fail.
fn error_message(profile: &Value, others: &[Value]) -> String {
    let Err(error) = expand(profile, others) else {
        panic!("the expansion of {profile} should fail");
    };
    error.to_string()
}

fn parsed_values(release: &ExpandedRelease) -> Value {
    let ExpandedContent::Chart { values, .. } = &release.content else {
        panic!("the release should be a chart");
    };
    let parsed = yaml::parse_mapping(values.expose(), &mut yaml::Budget::default());
    parsed.unwrap().into()
}

#[test]
fn values_are_layered_inline_then_plain_then_templated() {
    let fields = json!({
        "values": "{a: {b: 1, d: 1}, list: [1, 1]}",
        "valuesFrom": [
            {"kind": "ConfigMap", "name": "late"},
            {"kind": "Secret", "name": "{{ .ClusterName }}"},
            {"kind": "ConfigMap", "name": "none", "optional": true},
        ],
    });
    let templated_values = "a: {c: '{{ .Cluster.spec.variables.till }}'}";
    let plain_values = "{a: {b: hunter22, c: overruled}, list: [2], raw: '{{ kept }}'}";
    let others = [
        templated(config_map("late", templated_values)).to_string(),
        secret("shop", plain_values).to_string(),
        cluster_manifest("{till: 10.0.17.5}"),
    ];

    let profile = cluster_profile(json!({"helmCharts": [chart(&fields)]}));
    let release = expand(&profile, &others).unwrap();
    assert_eq!(
        parsed_values(&release),
        json!({"a": {"b": "hunter22", "c": "10.0.17.5", "d": 1}, "list": [2], "raw": "{{ kept }}"})
    );
    let secrets = release.secrets.unwrap().expose().clone();
    assert!(secrets.contains(&"hunter22".to_owned()), "{secrets:?}");
    assert!(!secrets.contains(&"overruled".to_owned()), "{secrets:?}");
}

#[test]
fn a_namespaced_profile_reads_only_its_own_namespace() {
    let source = json!({"kind": "ConfigMap", "name": "a", "namespace": "default"});
    let entry = chart(&json!({"valuesFrom": [source]}));
    let mut profile = cluster_profile(json!({"helmCharts": [entry]}));
    profile["kind"] = "Profile".into();
    profile["metadata"]["namespace"] = "team".into();

    let message = error_message(&profile, &[config_map("a", "a: 1")]);
    assert!(message.contains("team/a is not at the hub"), "{message}");
}

#[test]
fn within_a_profile_the_lower_tier_has_an_object() {
    let source = |name, marker| {
        let object = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "x", "namespace": "made"},
            "data": {"from": marker},
        });
        config_map(name, &object.to_string())
    };
    let profile = cluster_profile(json!({
        "policyRefs": [
            {"kind": "ConfigMap", "name": "a"},
            {"kind": "ConfigMap", "name": "b", "tier": 1},
        ],
    }));

    let release = expand(&profile, &[source("a", "first"), source("b", "second")]).unwrap();
    let ExpandedContent::Objects { objects, .. } = &release.content else {
        panic!("the release should be plain objects");
    };
    assert!(objects["ConfigMap made/x"].contains("second"));
    assert_eq!(release.options.namespaces, ["made"]);
}

#[test]
fn what_a_template_makes_of_a_secret_is_secret_and_variables_stay_as_written() {
    let template = "{url: \"db://{{ (getResource `s`).data.key | b64dec | urlquery }}\", \
                    open: {{ toJson .Cluster.spec.variables }} }";
    let others = [
        secret("s", "p@ss/word").to_string(),
        cluster_manifest("{a: [1.10, 01234, no, 7, true]}"),
    ];

    let release = expand(&profile_reading("s", &inline(template)), &others).unwrap();
    assert_eq!(
        parsed_values(&release)["open"],
        json!({"a": ["1.10", "01234", "no", 7, true]})
    );
    assert_eq!(release.secrets.unwrap().expose(), &["db://p%40ss%2Fword"]);
}

#[test]
fn an_error_names_its_cause_and_no_secret() {
    let others = [
        untyped_secret("untyped", json!({"key": "hunter22"})),
        templated(secret("bad", "{{ hunter22 }}")),
        config_map("list", "[1]"),
    ];
    for (case, fields, expected) in [
        (
            "a missing source",
            values_from("ConfigMap", "absent"),
            "the ConfigMap default/absent is not at the hub",
        ),
        (
            "a Secret without the type",
            values_from("Secret", "untyped"),
            "needs the type addons.projectsveltos.io/cluster-profile",
        ),
        (
            "a Secret that does not parse",
            values_from("Secret", "bad"),
            "it is not a valid template",
        ),
        (
            "values that are not a map",
            values_from("ConfigMap", "list"),
            "cannot read key in the ConfigMap default/list",
        ),
        (
            "a missing label",
            inline("a: {{ .Cluster.metadata.labels.ring }}"),
            "no entry for key \"ring\"",
        ),
        (
            "a failure that quotes a Secret",
            inline("{{ fail ((getResource `s`).data.key | b64dec) }}"),
            "[redacted]",
        ),
        (
            "too many steps",
            inline("{{ range until 9999 }}{{ range until 9999 }}{{ end }}{{ end }}"),
            "limit of 2000000 steps",
        ),
        (
            "a broken template in a field",
            json!({"repositoryName": "{{ .Cluster.nothing }}"}),
            "cannot render helmCharts[0].repositoryName",
        ),
    ] {
        let message = error_message(&profile_reading("untyped", &fields), &others);
        assert!(message.contains(expected), "{case}: {message}");
        assert!(!message.contains("hunter22"), "{case}: {message}");
    }
}

#[test]
fn an_error_holds_no_secret_however_a_template_has_encoded_it() {
    // `SECRET` stands for the decoded value of the Secret.
    let reading =
        |template: &str| template.replace("SECRET", "((getResource `s`).data.key | b64dec)");
    let in_capitals = reading("{{ upper SECRET }}");
    let others = [
        secret("shared", "hunter22"),
        templated(secret("failing", "{{ fail (upper `hunter22`) }}")),
    ];

    for (case, fields, expected) in [
        (
            "a failure keeps its position",
            inline(&reading("{{ fail (upper SECRET) }}")),
            "template:1:",
        ),
        (
            "a failure in base32",
            inline(&reading("{{ fail (SECRET | b32enc) }}")),
            "`fail`",
        ),
        (
            "a function quotes its argument",
            inline(&reading("{{ semver (upper SECRET) }}")),
            "cannot render",
        ),
        (
            "the YAML parser quotes an alias",
            inline(&format!("a: *{in_capitals}")),
            "line 1",
        ),
        (
            "an invalid release name",
            json!({"releaseName": in_capitals}),
            "cannot use helmCharts[0]",
        ),
        (
            "the name of a missing source",
            values_from("ConfigMap", &in_capitals),
            "not at the hub",
        ),
        (
            "an invalid name of a SiteSecret",
            values_from("SiteSecret", &in_capitals),
            "SiteSecret",
        ),
        (
            "a Secret's own template fails",
            values_from("Secret", "failing"),
            "key in the Secret default/failing",
        ),
        (
            "a message that decoys give too is shown",
            inline(&reading("{{ SECRET }}{{ fail `set the ring` }}")),
            "set the ring",
        ),
    ] {
        let message = error_message(&profile_with_resources(&fields), &others);
        assert!(message.contains(expected), "{case}: {message}");
        for encoding in ["hunter22", "HUNTER22", "NB2W45DFOIZDE"] {
            assert!(!message.contains(encoding), "{case}: {message}");
        }
    }
}

/// The fields of a chart that takes its values from one source, if that exists.
fn optional_source(kind: &str, name: &str) -> Value {
    json!({"valuesFrom": [{"kind": kind, "name": name, "optional": true}]})
}

/// The fields of a chart whose repository needs the login in this Secret.
fn login(name: &str) -> Value {
    json!({"registryCredentialsConfig": {"credentials": {"name": name}}})
}

/// The error of a chart with these fields, among Secrets that the name `shop` could select.
fn error_among_secrets(name_origin: NameOrigin, fields: &Value) -> Option<ExpandError> {
    let shared_data = json!({
        "shop": "for-the-shop",
        "all": "for-everyone",
        "map": "{shop: in-a-map, other: fallback}",
    });
    let only_for_shop = "{{ if eq .ClusterName `shop` }}a: hidden{{ end }}";
    let reads_secret = "a: {{ (getResource `s`).data.all }}";
    let others = [
        untyped_secret("shared", shared_data),
        secret("shop-login", "a: b"),
        secret("fv", "a: b"),
        templated(secret("switch", only_for_shop)),
        templated(secret("greeting", "a: '{{ .ClusterName }}'")),
        config_map("shop", "fv"),
        config_map("shop-plain", "a: b"),
        templated(config_map("shop-template", reads_secret)),
    ];
    expand_with_name(name_origin, &profile_with_resources(fields), &others).err()
}

#[test]
fn a_name_that_a_site_chose_selects_no_secret_until_it_is_approved() {
    let secret_named = |name| optional_source("Secret", name);
    let in_namespace_of_name = json!({
        "kind": "Secret",
        "name": "fv",
        "namespace": "{{ .ClusterName }}",
        "optional": true,
    });
    let url_with_name = json!({"repositoryURL": "https://{{ .ClusterName }}"});

    for (case, fields) in [
        (
            "it is part of a Secret's name",
            secret_named("{{ .ClusterName }}-login"),
        ),
        (
            "it names a Secret that does not exist",
            secret_named("{{ .Cluster.metadata.name }}-absent"),
        ),
        (
            "its hash names a Secret",
            secret_named("{{ .ClusterName | sha256sum | trunc 8 }}"),
        ),
        (
            "it takes a branch that other names do not",
            secret_named("{{ if hasPrefix `sh` .ClusterName }}fv{{ else }}none{{ end }}"),
        ),
        (
            "it takes the same branch as most names",
            secret_named("{{ if hasPrefix `hq-` .ClusterName }}none{{ else }}fv{{ end }}"),
        ),
        (
            "a comparison with it chooses a Secret's key",
            inline(
                "a: {{ index (getResource `s`).data \
                 (ternary `shop` `all` (eq .ClusterName `hq`)) }}",
            ),
        ),
        (
            "it selects a ConfigMap that names a Secret",
            secret_named("{{ (getResource `c`).data.key }}"),
        ),
        (
            "it is a Secret's namespace",
            json!({"valuesFrom": [in_namespace_of_name]}),
        ),
        ("a Secret's own template tests it", secret_named("switch")),
        (
            "it selects a template that reads a Secret",
            optional_source("ConfigMap", "{{ .ClusterName }}-template"),
        ),
        (
            "it is a Secret's key",
            inline("a: {{ index (getResource `s`).data .ClusterName | b64dec }}"),
        ),
        (
            "it is a key of a map within a Secret",
            inline(
                "a: {{ dig .ClusterName `none` ((getResource `s`).data.map | b64dec | fromYaml) }}",
            ),
        ),
        (
            "it is hashed together with a Secret",
            inline("a: {{ print .ClusterName (getResource `s`).data.all | sha256sum }}"),
        ),
        ("it names a login", login("{{ .ClusterName }}")),
        (
            "it decides where a login is sent",
            with_fields(login("fv"), &url_with_name),
        ),
    ] {
        let error = error_among_secrets(NameOrigin::Chosen, &fields);
        let message = error.expect(case).to_string();
        let has_remedy = message.contains("towline cluster approve shop");
        assert!(has_remedy, "{case}: {message}");

        let error = error_among_secrets(NameOrigin::Approved, &fields);
        assert_eq!(error, None, "{case}");
    }
}

#[test]
fn a_name_that_a_site_chose_may_be_used_where_it_selects_no_secret() {
    let secret_named = |name| optional_source("Secret", name);
    for (case, fields) in [
        ("a fixed Secret", secret_named("fv")),
        (
            "a label names the Secret",
            secret_named("{{ .Cluster.metadata.labels.env }}"),
        ),
        (
            "a test that every name passes",
            secret_named("{{ if .ClusterName }}fv{{ end }}"),
        ),
        ("a Secret's template prints it", secret_named("greeting")),
        (
            "it selects a plain ConfigMap",
            optional_source("ConfigMap", "{{ .ClusterName }}-plain"),
        ),
        (
            "it names a Secret at the site",
            optional_source("SiteSecret", "{{ .ClusterName }}"),
        ),
        (
            "it has a default, beside a Secret",
            inline(
                "{a: {{ .ClusterName | default `x` | quote }}, \
                 b: {{ (getResource `s`).data.all }} }",
            ),
        ),
        (
            "it is encoded, beside a Secret",
            inline("{a: {{ .ClusterName | b64enc }}, b: {{ (getResource `s`).data.all }} }"),
        ),
        (
            "it is in one word with a Secret",
            inline(
                "a: db://{{ .ClusterName }}:{{ (getResource `s`).data.all | b64dec }}\
                 @shop.example.com",
            ),
        ),
        (
            "it selects a ConfigMap that is printed beside a Secret",
            inline("{a: {{ (getResource `c`).data.key }}, b: {{ (getResource `s`).data.all }} }"),
        ),
        (
            "a label names the login",
            login("{{ .Cluster.metadata.labels.env }}"),
        ),
    ] {
        for name_origin in [NameOrigin::Chosen, NameOrigin::Approved] {
            let error = error_among_secrets(name_origin, &fields);
            assert_eq!(error, None, "{case}, {name_origin:?}");
        }
    }
}

#[test]
fn the_refusal_of_a_chosen_name_does_not_tell_whether_the_secret_exists() {
    let error_for =
        |name| error_among_secrets(NameOrigin::Chosen, &optional_source("Secret", name));
    assert_eq!(
        error_for("{{ .ClusterName }}-login"),
        error_for("{{ .ClusterName }}-absent")
    );
}
