use serde_json::{Value, json};
use towline_model::manifest::{self, File, Object};

use super::*;

const CHART: &str = "repositoryURL: https://c.example.com, chartName: web, chartVersion: 1.0.0, releaseName: web, releaseNamespace: ns";

fn source(kind: &str, name: &str, text: &str, is_template: bool) -> String {
    let annotations = if is_template {
        json!({"projectsveltos.io/template": ""})
    } else {
        json!({})
    };
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "annotations": annotations}});
    object[if kind == "Secret" {
        "stringData"
    } else {
        "data"
    }] = json!({"key": text});
    if kind == "Secret" && name != "untyped" {
        object["type"] = towline_model::PROFILE_SECRET_TYPE.into();
    }
    format!("---\n{object}\n")
}

/// For the cluster `shop`, from manifests as an operator writes them.
fn first_draft(
    naming: NameOrigin,
    head: &str,
    spec: &str,
    others: &[String],
) -> Result<ExpandedRelease, String> {
    let text = format!(
        "apiVersion: config.projectsveltos.io/v1beta1\n{head}\nspec: {{{spec}}}\n{}",
        others.concat()
    );
    let mut profile = None;
    let mut all = Vec::new();
    for object in manifest::decode(&[File {
        name: "test".into(),
        bytes: text.into(),
    }])
    .unwrap()
    .objects
    {
        match object {
            Object::Profile(found) => profile = Some(*found),
            Object::Secret(secret) => all.push(Document::from(&secret)),
            Object::Document(document)
            | Object::Cluster(towline_model::ClusterEntry { document, .. }) => all.push(document),
            _ => unreachable!(),
        }
    }
    let known = all
        .iter()
        .map(|document| (document.id.clone(), Some(document.clone())))
        .collect();
    let content = RevisionContent {
        profile: profile.unwrap(),
        documents: all,
        pins: Vec::new(),
    };
    let place = TargetCluster {
        name: "shop".parse().unwrap(),
        namespace: Namespace::default(),
        labels: [("env".into(), "fv".into())].into(),
        naming,
    };
    let expansion = Expander::new(Documents {
        known,
        ..Documents::default()
    })
    .expand(1, &content, &place);
    expansion
        .unnamed
        .clone()
        .map_or_else(|| expansion.entries[0].draft.clone(), Err)
}

fn draft(spec: &str, others: &[String]) -> Result<ExpandedRelease, String> {
    first_draft(
        NameOrigin::Approved,
        "kind: ClusterProfile\nmetadata: {name: p}",
        spec,
        others,
    )
}

fn values(draft: &ExpandedRelease) -> Value {
    towline_render::yaml::parse_mapping(
        draft.values.expose(),
        &mut towline_render::yaml::Budget::default(),
    )
    .unwrap()
    .into()
}

#[test]
fn values_are_layered_inline_then_plain_then_templated() {
    let sources = "[{kind: ConfigMap, name: late}, {kind: Secret, name: '{{ .ClusterName }}'}, {kind: ConfigMap, name: none, optional: true}]";
    let others = [
        source("ConfigMap", "late", "a: {c: '{{ .Cluster.spec.variables.till }}'}", true),
        source("Secret", "shop", "{a: {b: hunter22, c: overruled}, list: [2], raw: '{{ kept }}'}", false),
        "---\n{apiVersion: towline.dev/v1, kind: Cluster, metadata: {name: shop}, spec: {variables: {till: 10.0.17.5}}}\n".to_owned(),
    ];
    let found = draft(
        &format!("helmCharts: [{{{CHART}, values: '{{a: {{b: 1, d: 1}}, list: [1, 1]}}', valuesFrom: {sources}}}]"),
        &others,
    )
    .unwrap();
    assert_eq!(
        values(&found),
        json!({"a": {"b": "hunter22", "c": "10.0.17.5", "d": 1}, "list": [2], "raw": "{{ kept }}"})
    );
    let secrets = found.secrets.unwrap().expose().clone();
    assert!(
        secrets.contains(&"hunter22".to_owned()) && !secrets.contains(&"overruled".to_owned()),
        "{secrets:?}"
    );
}

#[test]
fn a_fault_names_its_cause_and_no_secret() {
    let others = [
        source("Secret", "untyped", "hunter22", false),
        source("Secret", "bad", "{{ hunter22 }}", true),
        source("ConfigMap", "list", "[1]", false),
    ];
    let resource =
        "templateResourceRefs: [{identifier: s, resource: {kind: Secret, name: untyped}}]";
    for (fields, words) in [
        (
            "valuesFrom: [{kind: ConfigMap, name: absent}]",
            "the ConfigMap default/absent is not at the hub",
        ),
        (
            "valuesFrom: [{kind: Secret, name: untyped}]",
            "needs the type addons.projectsveltos.io/cluster-profile",
        ),
        (
            "valuesFrom: [{kind: Secret, name: bad}]",
            "it is not a valid template",
        ),
        (
            "valuesFrom: [{kind: ConfigMap, name: list}]",
            "cannot read key in the ConfigMap default/list",
        ),
        (
            "values: 'a: {{ .Cluster.metadata.labels.ring }}'",
            "no entry for key \"ring\"",
        ),
        (
            "values: '{{ fail ((getResource `s`).data.key | b64dec) }}'",
            "[redacted]",
        ),
        (
            "values: '{{ range until 9999 }}{{ range until 9999 }}{{ end }}{{ end }}'",
            "limit of 2000000 steps",
        ),
        (
            "repositoryName: '{{ .Cluster.nothing }}'",
            "cannot render helmCharts[0].repositoryName",
        ),
    ] {
        let fault = draft(
            &format!("{resource}, helmCharts: [{{{CHART}, {fields}}}]"),
            &others,
        )
        .err()
        .unwrap();
        assert!(
            fault.contains(words) && !fault.contains("hunter22"),
            "{fields}: {fault}"
        );
    }
}

#[test]
fn a_namespaced_profile_reads_only_its_own_namespace() {
    let spec = format!(
        "helmCharts: [{{{CHART}, valuesFrom: [{{kind: ConfigMap, name: a, namespace: default}}]}}]"
    );
    let fault = first_draft(
        NameOrigin::Approved,
        "kind: Profile\nmetadata: {name: p, namespace: team}",
        &spec,
        &[source("ConfigMap", "a", "a: 1", false)],
    )
    .err()
    .unwrap();
    assert!(fault.contains("team/a is not at the hub"), "{fault}");
}

#[test]
fn within_a_profile_the_lower_tier_has_an_object() {
    let object = |text| {
        format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: x, namespace: made}}, data: {{from: {text}}}}}"
        )
    };
    let others = [
        source("ConfigMap", "a", &object("first"), false),
        source("ConfigMap", "b", &object("second"), false),
    ];
    let found = draft(
        "policyRefs: [{kind: ConfigMap, name: a}, {kind: ConfigMap, name: b, tier: 1}]",
        &others,
    )
    .unwrap();
    assert!(found.objects["ConfigMap made/x"].contains("second"));
    assert_eq!(found.options.namespaces, ["made"]);
}

#[test]
fn what_a_template_makes_of_a_secret_is_secret_and_variables_stay_as_written() {
    let template = "{url: \"db://{{ (getResource `s`).data.key | b64dec | urlquery }}\", open: {{ toJson .Cluster.spec.variables }} }";
    let cluster = "---\n{apiVersion: towline.dev/v1, kind: Cluster, metadata: {name: shop}, spec: {variables: {a: [1.10, 01234, no, 7, true]}}}\n";
    let spec = format!(
        "templateResourceRefs: [{{identifier: s, resource: {{kind: Secret, name: s}}}}], helmCharts: [{{{CHART}, values: '{template}'}}]"
    );
    let found = draft(
        &spec,
        &[
            source("Secret", "s", "p@ss/word", false),
            cluster.to_owned(),
        ],
    )
    .unwrap();
    assert_eq!(
        values(&found)["open"],
        json!({"a": ["1.10", "01234", "no", 7, true]})
    );
    assert_eq!(found.secrets.unwrap().expose(), &["db://p%40ss%2Fword"]);
}

/// One chart with these fields. Its templates can read the Secret `shared` as `s`, and the ConfigMap of its name as `c`.
fn with_resources(
    naming: NameOrigin,
    fields: &Value,
    others: &[String],
) -> Result<ExpandedRelease, String> {
    let chart = towline_render::yaml::parse_mapping(
        &format!("{{{CHART}}}"),
        &mut towline_render::yaml::Budget::default(),
    )
    .unwrap();
    let chart = Value::from(towline_render::yaml::layered(&[&chart.into(), fields]));
    let resources = json!([
        {"identifier": "s", "resource": {"kind": "Secret", "name": "shared"}},
        {"identifier": "c", "resource": {"kind": "ConfigMap", "name": "{{ .ClusterName }}"}, "optional": true},
    ]);
    let spec = format!("templateResourceRefs: {resources}, helmCharts: [{chart}]");
    first_draft(
        naming,
        "kind: ClusterProfile\nmetadata: {name: p}",
        &spec,
        others,
    )
}

#[test]
fn a_name_that_a_site_chose_selects_no_secret() {
    let data = json!({"shop": "for-the-shop", "all": "for-everyone", "map": "{shop: in-a-map, other: fallback}"});
    let others = [
        format!(
            "---\n{}\n",
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "shared"}, "stringData": data})
        ),
        source("Secret", "shop-login", "a: b", false),
        source("Secret", "fv", "a: b", false),
        source(
            "Secret",
            "switch",
            "{{ if eq .ClusterName `shop` }}a: hidden{{ end }}",
            true,
        ),
        source("Secret", "greeting", "a: '{{ .ClusterName }}'", true),
        source("ConfigMap", "shop", "fv", false),
        source("ConfigMap", "shop-plain", "a: b", false),
        source(
            "ConfigMap",
            "shop-template",
            "a: {{ (getResource `s`).data.all }}",
            true,
        ),
    ];
    let from = |kind: &str, name: &str| json!({"valuesFrom": [{"kind": kind, "name": name, "optional": true}]});
    let inline = |template: &str| json!({"values": template});
    let login = |name: &str| json!({"registryCredentialsConfig": {"credentials": {"name": name}}});
    for (fields, is_blocked) in [
        (from("Secret", "{{ .ClusterName }}-login"), true),
        (from("Secret", "{{ .Cluster.metadata.name }}-absent"), true),
        (
            from("Secret", "{{ .ClusterName | sha256sum | trunc 8 }}"),
            true,
        ),
        (
            from(
                "Secret",
                "{{ if hasPrefix `sh` .ClusterName }}fv{{ else }}none{{ end }}",
            ),
            true,
        ),
        (
            from(
                "Secret",
                "{{ if hasPrefix `hq-` .ClusterName }}none{{ else }}fv{{ end }}",
            ),
            true,
        ),
        (
            inline(
                "a: {{ index (getResource `s`).data (ternary `shop` `all` (eq .ClusterName `hq`)) }}",
            ),
            true,
        ),
        (
            inline(
                "{a: {{ .ClusterName | default `x` | quote }}, b: {{ (getResource `s`).data.all }} }",
            ),
            false,
        ),
        (from("Secret", "{{ (getResource `c`).data.key }}"), true),
        (
            json!({"valuesFrom": [{"kind": "Secret", "name": "fv", "namespace": "{{ .ClusterName }}", "optional": true}]}),
            true,
        ),
        (from("Secret", "switch"), true),
        (from("ConfigMap", "{{ .ClusterName }}-template"), true),
        (
            inline("a: {{ index (getResource `s`).data .ClusterName | b64dec }}"),
            true,
        ),
        (
            inline(
                "a: {{ dig .ClusterName `none` ((getResource `s`).data.map | b64dec | fromYaml) }}",
            ),
            true,
        ),
        (
            inline("a: {{ print .ClusterName (getResource `s`).data.all | sha256sum }}"),
            true,
        ),
        (login("{{ .ClusterName }}"), true),
        (
            json!({"repositoryURL": "https://{{ .ClusterName }}", "registryCredentialsConfig": {"credentials": {"name": "fv"}}}),
            true,
        ),
        (from("Secret", "fv"), false),
        (from("Secret", "{{ .Cluster.metadata.labels.env }}"), false),
        (from("Secret", "{{ if .ClusterName }}fv{{ end }}"), false),
        (from("Secret", "greeting"), false),
        (from("ConfigMap", "{{ .ClusterName }}-plain"), false),
        (from("SiteSecret", "{{ .ClusterName }}"), false),
        (
            inline("{a: {{ .ClusterName | b64enc }}, b: {{ (getResource `s`).data.all }} }"),
            false,
        ),
        (
            inline(
                "a: db://{{ .ClusterName }}:{{ (getResource `s`).data.all | b64dec }}@shop.example.com",
            ),
            false,
        ),
        (
            inline("{a: {{ (getResource `c`).data.key }}, b: {{ (getResource `s`).data.all }} }"),
            false,
        ),
        (login("{{ .Cluster.metadata.labels.env }}"), false),
    ] {
        let fault = with_resources(NameOrigin::Chosen, &fields, &others).err();
        let has_remedy = fault
            .as_ref()
            .map(|fault| fault.contains("towline cluster approve shop"));
        assert_eq!(
            has_remedy,
            is_blocked.then_some(true),
            "{fields}: {fault:?}"
        );
        assert_eq!(
            with_resources(NameOrigin::Approved, &fields, &others).err(),
            None,
            "{fields}"
        );
    }
    let [present, absent] = ["{{ .ClusterName }}-login", "{{ .ClusterName }}-absent"]
        .map(|name| with_resources(NameOrigin::Chosen, &from("Secret", name), &others).err());
    assert_eq!(present, absent);
}

#[test]
fn a_fault_holds_no_secret_however_a_template_has_spelt_it() {
    const READ: &str = "((getResource `s`).data.key | b64dec)";
    let others = [
        source("Secret", "shared", "hunter22", false),
        source("Secret", "failing", "{{ fail (upper `hunter22`) }}", true),
    ];
    for (fields, words) in [
        (
            json!({"values": format!("{{{{ fail (upper {READ}) }}}}")}),
            "template:1:",
        ),
        (
            json!({"values": format!("{{{{ fail ({READ} | b32enc) }}}}")}),
            "`fail`",
        ),
        (
            json!({"values": format!("{{{{ semver (upper {READ}) }}}}")}),
            "cannot render",
        ),
        (
            json!({"values": format!("a: *{{{{ upper {READ} }}}}")}),
            "line 1",
        ),
        (
            json!({"releaseName": format!("{{{{ upper {READ} }}}}")}),
            "cannot use helmCharts[0]",
        ),
        (
            json!({"valuesFrom": [{"kind": "ConfigMap", "name": format!("{{{{ upper {READ} }}}}")}]}),
            "not at the hub",
        ),
        (
            json!({"valuesFrom": [{"kind": "SiteSecret", "name": format!("{{{{ upper {READ} }}}}")}]}),
            "SiteSecret",
        ),
        (
            json!({"valuesFrom": [{"kind": "Secret", "name": "failing"}]}),
            "key in the Secret default/failing",
        ),
        // What decoys give too is no secret, and is shown.
        (
            json!({"values": format!("{{{{ {READ} }}}}{{{{ fail `set the ring` }}}}")}),
            "set the ring",
        ),
    ] {
        let fault = with_resources(NameOrigin::Approved, &fields, &others)
            .err()
            .unwrap();
        let leaks = ["hunter22", "HUNTER22", "NB2W45DFOIZDE"]
            .iter()
            .any(|spelling| fault.contains(spelling));
        assert!(fault.contains(words) && !leaks, "{fields}: {fault}");
    }
}
