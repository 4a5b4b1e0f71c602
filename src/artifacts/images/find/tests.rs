use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use towline_render::yaml;

use super::*;

fn find(objects: &[Value]) -> Findings {
    let mut finder = Finder::default();
    objects.iter().for_each(|object| finder.add(object));
    finder.finish()
}

/// The names without Docker Hub's prefixes, in one line.
fn names(object: &Value) -> String {
    let findings = find(std::slice::from_ref(object));
    let short = findings.images.keys().map(|name| {
        name.trim_start_matches("docker.io/")
            .trim_start_matches("library/")
    });
    Vec::from_iter(BTreeSet::from_iter(short)).join(" ")
}

fn resource(spec: &str) -> Value {
    let spec = yaml::parse_mapping(spec, &mut yaml::Budget::default()).unwrap();
    json!({"kind": "Thing", "metadata": {"name": "a"}, "spec": spec})
}

fn config(text: &str) -> Value {
    json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"file": text}})
}

fn secret(key: &str, text: &str) -> Value {
    json!({"kind": "Secret", "metadata": {"name": "a"}, "data": {key: BASE64_STANDARD.encode(text)}})
}

/// Shows every row that is wrong, and not only the first.
#[track_caller]
fn check(make: fn(&str) -> Value, rows: &[(&str, &str)]) {
    let results = rows
        .iter()
        .map(|(text, expected)| (text, *expected, names(&make(text))));
    let wrong = Vec::from_iter(results.filter(|(_, expected, found)| expected != found));
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn containers_volumes_and_a_resources_own_image_are_no_guesses() {
    let pinned = format!("registry.invalid:5000/a/b:1@sha256:{}", "0".repeat(64));
    let pod = json!({
        "initContainers": [{"image": "busybox"}], "containers": [{"image": pinned}, {"image": "auto"}],
        "volumes": [{"image": {"reference": "x.invalid/data:2"}}],
    });
    let findings = find(&[
        json!({"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": {"spec": pod}}}}}),
        json!({"kind": "Prometheus", "spec": {"image": "x.invalid/prometheus:3", "logo": {"image": "logo.png"}}}),
    ]);
    assert_eq!(
        Vec::from_iter(findings.images.keys()),
        [
            "docker.io/library/busybox:latest",
            &pinned,
            "x.invalid/data:2",
            "x.invalid/prometheus:3"
        ]
    );
    assert!(
        findings
            .images
            .values()
            .all(|found| found.certainty == Certainty::Declared)
    );
    assert!(findings.doubts().is_empty());
}

#[test]
fn arguments_commands_and_variables_are_read() {
    check(
        resource,
        &[
            (
                "args: [--solver-image=r.invalid/a/solver:v1]",
                "r.invalid/a/solver:v1",
            ),
            (
                "args: [--reloader=quay.invalid/a/reloader:v0.9]",
                "quay.invalid/a/reloader:v0.9",
            ),
            (
                "command: [run, --engine-image, 'org/engine:v1', --debug]",
                "org/engine:v1",
            ),
            (
                "args: [-image, 'postgres:16', --db, 'postgres:5432']",
                "postgres:16",
            ),
            ("args: ['--images=org/a:1,org/b:2']", "org/a:1 org/b:2"),
            ("args: ['--set=proxy.image=org/a:custom']", "org/a:custom"),
            (
                r#"args: ['--config={"helper": {"image": "org/a:1"}}']"#,
                "org/a:1",
            ),
            (
                "command: [sh, -c, 'set -e; kubectl run x --image org/a:dev && sleep 1']",
                "org/a:dev",
            ),
            (
                "command: [sh, -c, \"V=1.2\\ncrane pull r.invalid/a:$V out\"]",
                "r.invalid/a:1.2",
            ),
            ("command: [sh, -c, 'run ${IMAGE:-org/a:1.0}']", "org/a:1.0"),
            (
                "env: [{name: RELATED_IMAGE_PROXY, value: 'org/proxy:2'}]",
                "org/proxy:2",
            ),
            (
                "env: [{name: HELPER, value: 'busybox:1.36'}]",
                "busybox:1.36",
            ),
            (
                "env: [{name: KAFKA_IMAGES, value: \"3.7=r.invalid/k:3.7\\n3.8=r.invalid/k:3.8\"}]",
                "r.invalid/k:3.7 r.invalid/k:3.8",
            ),
            (
                "{env: [{name: R, value: r.invalid}], args: ['--image=$(R)/a:1']}",
                "r.invalid/a:1",
            ),
            (
                "source: {url: 'docker://r.invalid/disk:40'}",
                "r.invalid/disk:40",
            ),
            (
                "patch: [{op: replace, path: /spec/containers/0/image, value: 'nginx:mainline'}]",
                "nginx:mainline",
            ),
            (
                "metadata: {annotations: {sidecar.invalid/proxyImage: 'org/proxy:x'}}",
                "org/proxy:x",
            ),
            (
                "replace: {'r.invalid/a:1.0': 'r.invalid/b:1.0'}",
                "r.invalid/a:1.0 r.invalid/b:1.0",
            ),
            (
                "{images: {auth: 'org/auth:1'}, args: ['--login=registry.invalid/a:1.0']}",
                "org/auth:1 registry.invalid/a:1.0",
            ),
            (
                "imageName: r.invalid/postgresql:16",
                "r.invalid/postgresql:16",
            ),
        ],
    );
}

#[test]
fn names_in_parts_are_joined() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let with_digest = format!("image: {{repository: org/a, tag: '1', digest: '{digest}'}}");
    let digest_as_version = format!("{{repository: r.invalid/org, image: a, version: '{digest}'}}");
    check(
        resource,
        &[
            (
                "image: {registry: r.invalid, repository: org/a, tag: v1}",
                "r.invalid/org/a:v1",
            ),
            (
                "image: {registry: 'r.invalid:5000', name: a, version: 2}",
                "r.invalid:5000/a:2",
            ),
            (
                "{repository: r.invalid/org, image: driver, version: 550.54.15}",
                "r.invalid/org/driver:550.54.15",
            ),
            (
                "{repository: 'r.invalid:5000/org', image: a, tag: x}",
                "r.invalid:5000/org/a:x",
            ),
            ("{image: org/a, tag: custom}", "org/a:custom"),
            ("{image: r.invalid/a, version: v3}", "r.invalid/a:v3"),
            (
                "sidecar: {repository: r.invalid/a, tag: custom}",
                "r.invalid/a:custom",
            ),
            (
                "sidecar: {name: side, repository: r.invalid/org/a, tag: '1.0'}",
                "r.invalid/org/a:1.0",
            ),
            (
                "{version: v8.1.0, pd: {baseImage: org/pd}, kv: {baseImage: org/kv}}",
                "org/kv:v8.1.0 org/pd:v8.1.0",
            ),
            (
                "{global: {hub: r.invalid/mesh, tag: '1.2', proxy: {image: proxy}}, pilot: {hub: '', image: pilot}}",
                "r.invalid/mesh/pilot:1.2 r.invalid/mesh/proxy:1.2",
            ),
            (
                "{global: {imageRegistry: r.invalid}, a: {image: {repository: org/a, tag: '1'}}}",
                "r.invalid/org/a:1",
            ),
            (
                "{aImage: org/a, aImageTag: '1', bImageRepository: org/b, bImageTag: '2'}",
                "org/a:1 org/b:2",
            ),
            (
                "images: {a: {repo: org/a, tag: x}, b: 'org/b:2'}",
                "org/a:x org/b:2",
            ),
            (
                "images: [{name: old, newName: r.invalid/new, newTag: '2'}]",
                "r.invalid/new:2",
            ),
            (
                "args: [--agent-image-repository=org/a, --agent-image-tag, v1]",
                "org/a:v1",
            ),
            (
                "env: [{name: AGENT_IMAGE, value: org/a}, {name: AGENT_VERSION, value: v1}]",
                "org/a:v1",
            ),
            (
                "env: [{name: REGISTRY, value: r.invalid}, {name: A_IMAGE, value: a}, {name: TAG, value: v1}]",
                "r.invalid/a:v1",
            ),
            (
                "{base: r.invalid/org, parts: {a: {image: a, tag: v1}}}",
                "r.invalid/org/a:v1",
            ),
            (
                "{repository: r.invalid/org, parts: {a: {image: a, tag: v1}}}",
                "a:v1 r.invalid/org/a:v1",
            ),
            (
                "env: [{name: ACME_DB_IMAGE, value: org/a}, {name: DB_VERSION, value: '1.2'}]",
                "org/a:1.2",
            ),
            ("containers: [{name: a, image: org/a, tag: '2'}]", "org/a:2"),
            (
                "{prefix: app.metrics, a: {image: org/a, tag: '1'}}",
                "org/a:1",
            ),
            ("{version: 2, a: {image: org/a}}", "org/a:latest"),
            ("{image: 'org/a:1', version: '7'}", "org/a:1"),
            (&with_digest, &format!("org/a:1@{digest}")),
            (&digest_as_version, &format!("r.invalid/org/a@{digest}")),
        ],
    );
}

#[test]
fn documents_inside_texts_are_read() {
    check(
        config,
        &[
            ("image:\n  repository: org/a\n  tag: 1.10\n", "org/a:1.10"),
            (
                r#"{"helper": {"image": "r.invalid\/a:x"}}"#,
                "r.invalid/a:x",
            ),
            (
                "[runners.kubernetes]\nhelper_image = \"org/a:x\"\n[b.image]\nrepository = \"org/b\"\ntag = \"2\"",
                "org/a:x org/b:2",
            ),
            (
                "# image=org/old:1\nworker.image.repository=org/a\nworker.image.tag=1.0\nport=80",
                "org/a:1.0",
            ),
            (
                "spark.container.image r.invalid/spark:x\nurl=http://a/b:1.0",
                "r.invalid/spark:x",
            ),
            ("image=r.invalid\\:5000/a\\:1\nb=c d", "r.invalid:5000/a:1"),
            (
                "[a]\nrepository = org/a\ntag = 1.0\n[b]\nrepository = org/b\ntag = 2.0",
                "org/a:1.0 org/b:2.0",
            ),
            ("<pod><image>org/a:x</image></pod>", "org/a:x"),
            ("task {\n  image = \"org/a:x\"\n}", "org/a:x"),
            (
                "kind: Pod\nspec:\n  containers:\n  - image: busybox\n---\nimage: nats:2\n",
                "busybox:latest nats:2",
            ),
            (
                "containers:\n{{- if .A }}\n- image: org/a:x\n{{- end }}\n- image: {{ .B }}\n- image: '{{ .Hub }}/c/d:1'",
                "org/a:x",
            ),
            ("outer: |\n  {\"inner\": \"image: org/a:x\"}", "org/a:x"),
            ("#!/bin/sh\ndocker pull postgres:16", "postgres:16"),
            ("not: [valid\nimage: org/a:x", "org/a:x"),
        ],
    );
}

#[test]
fn a_definitions_defaults_count_and_its_examples_do_not() {
    let fields = json!({
        "helper": {"description": "Such as r.invalid/example:1.0", "default": "r.invalid/helper:1.0"},
        "image": {"properties": {"repository": {"default": "org/a"}, "tag": {"default": "2"}}},
    });
    let version =
        json!({"schema": {"openAPIV3Schema": {"properties": {"spec": {"properties": fields}}}}});
    let definition = json!({"kind": "CustomResourceDefinition", "spec": {"versions": [version]}});
    assert_eq!(names(&definition), "org/a:2 r.invalid/helper:1.0");
}

#[test]
fn what_only_looks_like_an_image_is_left_alone() {
    let texts = [
        "redis:6379",
        "default/backend:8080",
        "db.ns.svc:5432/shop",
        "https://a.invalid/b:1.0",
        "oci://registry.invalid/charts/a:1.0",
        "10.0.0.0/8",
        "10.0.0.1:80",
        "node-role.kubernetes.io/master:NoSchedule",
        "system:serviceaccount:a:b",
        "arn:aws:iam::123456789012:role/a",
        "job:http_requests:rate5m",
        "/var/lib/a:/data",
        "github.com/org/a:v1.0",
        "apps/v1",
        "12:30",
        "git:5.10.1\nworkflow:608.v67",
        "admin:hunter2",
        "admin:pass@db.invalid/shop",
        "sum(up{image=\"\", pod!=\"\"})",
        "echo cannot pull the image: failed",
        "--use-image=true",
        "--image-pull-policy=Always",
        "--image-registry=registry.invalid/a/b",
        "--password=admin:1.5",
        "{chart: a, repository: 'https://a.invalid', version: 1.0.0}",
        "{name: a, version: 1.0.0}",
    ];
    check(config, &texts.map(|text| (text, "")));
}

#[test]
fn a_guess_is_likely_if_its_key_or_its_registry_says_so() {
    for (argument, certainty) in [
        ("--a-image=org/a:x", Certainty::Likely),
        ("--a=registry.invalid/a:x", Certainty::Likely),
        ("--a=host.invalid:5000/a:1.0", Certainty::Likely),
        ("--a=ours.invalid/a:x", Certainty::Likely),
        ("--a=host.invalid/a:1.0", Certainty::Possible),
        ("--a=org/a:1.0", Certainty::Possible),
        ("--a-image=registry.ns.svc:5000/a:1", Certainty::Possible),
    ] {
        let pod = json!({"kind": "Pod", "spec": {"containers": [{"image": "ours.invalid/z:1", "args": [argument]}]}});
        let mut findings = find(&[pod]);
        findings.images.remove("ours.invalid/z:1");
        assert_eq!(
            Vec::from_iter(findings.images.values().map(|found| found.certainty)),
            [certainty],
            "{argument}"
        );
    }
}

#[test]
fn a_name_without_its_tag_is_a_doubt() {
    for text in [
        "--image=r.invalid/a",
        "{image: r.invalid/a, version: 1.0+b}",
        "image: 'r.invalid/a:{{ .Version }}'",
    ] {
        let doubts = find(&[config(text)]).doubts();
        assert_eq!(
            doubts,
            ["r.invalid/a:latest has no tag in the ConfigMap a, so the site may ask for another"]
        );
    }
}

#[test]
fn a_text_from_a_secret_is_kept_only_if_it_plainly_is_an_image() {
    for (key, text, expected, is_withheld) in [
        ("config", "image: org/a:1.2", "org/a:1.2", false),
        ("helperImage", "r.invalid/a:x\n", "r.invalid/a:x", false),
        (
            "config",
            "helper = registry.invalid/a:1.2",
            "registry.invalid/a:1.2",
            false,
        ),
        (
            "pod",
            "containers: [{image: busybox}]",
            "busybox:latest",
            false,
        ),
        ("dsn", "team/admin:2024.1", "", true),
        ("image", "admin:hunter2", "", true),
        ("robot", "registry.invalid/robot:hunter2", "", true),
        ("dsn", "db.invalid:5432/shop:1234567", "", true),
        ("token", "registry.invalid/robot:1.2", "", false),
        ("IMAGE_PULL_PASSWORD", "org/robot:1.2", "", false),
    ] {
        let object = secret(key, text);
        let findings = find(std::slice::from_ref(&object));
        assert_eq!(
            (names(&object).as_str(), !findings.withheld.is_empty()),
            (expected, is_withheld),
            "{text}"
        );
    }
    let nested = config(&secret("dsn", "team/admin:2024.1").to_string());
    assert_eq!(
        find(&[nested]).doubts(),
        ["a secret text in the ConfigMap a may be an image, and was not looked up"]
    );
}

#[test]
fn deep_and_endless_texts_end() {
    let mut nested = "image: org/a:1".to_owned();
    for _ in 0..12 {
        nested = format!("inner: |\n  {}", nested.replace('\n', "\n  "));
    }
    assert_eq!(names(&config(&nested)), "org/a:1");
    let endless = [
        "[".repeat(100_000),
        "a=".repeat(100_000),
        format!("{}=1", "a.".repeat(100_000)),
        format!("A=$A$A\n{}", "A=$A$A\n".repeat(1_000)),
        "é:é/é ${".repeat(1_000),
        "a:".repeat(1_000),
    ];
    for text in endless {
        assert_eq!(names(&config(&text)), "");
    }
}
