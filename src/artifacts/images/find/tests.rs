//! Tests of the whole search, from objects to findings.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use towline_render::yaml;

use super::{Certainty, FoundImages, ImageFinder};

fn find(objects: &[Value]) -> FoundImages {
    let mut finder = ImageFinder::default();
    for object in objects {
        finder.add(object);
    }
    finder.finish()
}

/// Returns the images' names in one line, sorted and without Docker Hub's prefixes.
fn short_names(findings: &FoundImages) -> String {
    let names: BTreeSet<&str> = findings
        .images
        .keys()
        .map(|name| name.trim_start_matches("docker.io/"))
        .map(|name| name.trim_start_matches("library/"))
        .collect();
    names.into_iter().collect::<Vec<_>>().join(" ")
}

fn images_in(object: Value) -> String {
    short_names(&find(&[object]))
}

fn custom_resource(spec_yaml: &str) -> Value {
    let spec = yaml::parse_mapping(spec_yaml, &mut yaml::Budget::default()).unwrap();
    json!({"kind": "Thing", "metadata": {"name": "a"}, "spec": spec})
}

fn config_map(text: &str) -> Value {
    json!({"kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"file": text}})
}

fn secret(key: &str, text: &str) -> Value {
    let encoded = BASE64_STANDARD.encode(text);
    json!({"kind": "Secret", "metadata": {"name": "a"}, "data": {key: encoded}})
}

/// Checks cases that each have a name, a text to make an object from, and the images to be found in
/// it. It reports every case that fails, and not only the first.
#[track_caller]
fn assert_images(make_object: fn(&str) -> Value, cases: &[(&str, &str, &str)]) {
    let mut failures = Vec::new();
    for (case, text, expected) in cases {
        let found = images_in(make_object(text));
        if found != *expected {
            failures.push(format!("{case}: expected {expected:?}, found {found:?}"));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn a_registry_may_be_an_ipv6_address() {
    let container = json!({"image": "[fd00:ab::1]:5000/a:1", "args": ["--image=[fd00::2]/b:2"]});
    let pod = json!({"kind": "Pod", "spec": {"containers": [container]}});
    let resource = custom_resource("helperImage: '[fd00::3]/c:3'\nlisten: '[::1]:80'");
    assert_eq!(images_in(pod), "[fd00::2]/b:2 [fd00:ab::1]:5000/a:1");
    assert_eq!(images_in(resource), "[fd00::3]/c:3");
}

#[test]
fn containers_volumes_and_a_resources_own_image_are_not_guesses() {
    let with_digest = format!("registry.invalid:5000/a/b:1@sha256:{}", "0".repeat(64));
    let pod_spec = json!({
        "initContainers": [{"image": "busybox"}],
        "containers": [{"image": with_digest}, {"image": "auto"}],
        "volumes": [{"image": {"reference": "x.invalid/data:2"}}],
    });
    let cron_job = json!({
        "kind": "CronJob",
        "spec": {"jobTemplate": {"spec": {"template": {"spec": pod_spec}}}},
    });
    let prometheus = json!({
        "kind": "Prometheus",
        "spec": {"image": "x.invalid/prometheus:3", "logo": {"image": "logo.png"}},
    });

    let findings = find(&[cron_job, prometheus]);

    let names: Vec<&str> = findings.images.keys().map(String::as_str).collect();
    let expected = [
        "docker.io/library/busybox:latest",
        &with_digest,
        "x.invalid/data:2",
        "x.invalid/prometheus:3",
    ];
    assert_eq!(names, expected);
    for (name, image) in &findings.images {
        assert_eq!(image.certainty, Certainty::Declared, "{name}");
    }
    assert!(findings.doubts().is_empty());
}

#[test]
fn arguments_commands_and_variables_are_read() {
    let cases = [
        (
            "a flag that says image",
            "args: [--solver-image=r.invalid/a/solver:v1]",
            "r.invalid/a/solver:v1",
        ),
        (
            "a flag whose value is at a registry",
            "args: [--reloader=quay.invalid/a/reloader:v0.9]",
            "quay.invalid/a/reloader:v0.9",
        ),
        (
            "a flag with its value in the next item",
            "command: [run, --engine-image, 'org/engine:v1', --debug]",
            "org/engine:v1",
        ),
        (
            "an image beside an address",
            "args: [-image, 'postgres:16', --db, 'postgres:5432']",
            "postgres:16",
        ),
        (
            "a list in one flag",
            "args: ['--images=org/a:1,org/b:2']",
            "org/a:1 org/b:2",
        ),
        (
            "a setting inside a flag",
            "args: ['--set=proxy.image=org/a:custom']",
            "org/a:custom",
        ),
        (
            "JSON inside a flag",
            r#"args: ['--config={"helper": {"image": "org/a:1"}}']"#,
            "org/a:1",
        ),
        (
            "a flag inside a script",
            "command: [sh, -c, 'set -e; kubectl run x --image org/a:dev && sleep 1']",
            "org/a:dev",
        ),
        (
            "a variable that the script sets",
            "command: [sh, -c, \"V=1.2\\ncrane pull r.invalid/a:$V out\"]",
            "r.invalid/a:1.2",
        ),
        (
            "a shell variable's default",
            "command: [sh, -c, 'run ${IMAGE:-org/a:1.0}']",
            "org/a:1.0",
        ),
        (
            "a related image",
            "env: [{name: RELATED_IMAGE_PROXY, value: 'org/proxy:2'}]",
            "org/proxy:2",
        ),
        (
            "an official image under a neutral name",
            "env: [{name: HELPER, value: 'busybox:1.36'}]",
            "busybox:1.36",
        ),
        (
            "a variable that lists images",
            "env: [{name: KAFKA_IMAGES, value: \"3.7=r.invalid/k:3.7\\n3.8=r.invalid/k:3.8\"}]",
            "r.invalid/k:3.7 r.invalid/k:3.8",
        ),
        (
            "a variable of the container",
            "{env: [{name: R, value: r.invalid}], args: ['--image=$(R)/a:1']}",
            "r.invalid/a:1",
        ),
        (
            "the docker transport",
            "source: {url: 'docker://r.invalid/disk:40'}",
            "r.invalid/disk:40",
        ),
        (
            "a JSON patch",
            "patch: [{op: replace, path: /spec/containers/0/image, value: 'nginx:mainline'}]",
            "nginx:mainline",
        ),
        (
            "an annotation",
            "metadata: {annotations: {sidecar.invalid/proxyImage: 'org/proxy:x'}}",
            "org/proxy:x",
        ),
        (
            "a name as a key",
            "replace: {'r.invalid/a:1.0': 'r.invalid/b:1.0'}",
            "r.invalid/a:1.0 r.invalid/b:1.0",
        ),
        (
            "keys that sound like credentials",
            "{images: {auth: 'org/auth:1'}, args: ['--login=registry.invalid/a:1.0']}",
            "org/auth:1 registry.invalid/a:1.0",
        ),
        (
            "a field imageName",
            "imageName: r.invalid/postgresql:16",
            "r.invalid/postgresql:16",
        ),
    ];
    assert_images(custom_resource, &cases);
}

#[test]
fn names_in_parts_are_joined() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let with_digest = format!("image: {{repository: org/a, tag: '1', digest: '{digest}'}}");
    let digest_as_version = format!("{{repository: r.invalid/org, image: a, version: '{digest}'}}");
    let cases = [
        (
            "registry, repository and tag",
            "image: {registry: r.invalid, repository: org/a, tag: v1}",
            "r.invalid/org/a:v1",
        ),
        (
            "registry, name and version",
            "image: {registry: 'r.invalid:5000', name: a, version: 2}",
            "r.invalid:5000/a:2",
        ),
        (
            "a repository as the image's prefix",
            "{repository: r.invalid/org, image: driver, version: 550.54.15}",
            "r.invalid/org/driver:550.54.15",
        ),
        (
            "a prefix with a port",
            "{repository: 'r.invalid:5000/org', image: a, tag: x}",
            "r.invalid:5000/org/a:x",
        ),
        (
            "image and tag",
            "{image: org/a, tag: custom}",
            "org/a:custom",
        ),
        (
            "image and version",
            "{image: r.invalid/a, version: v3}",
            "r.invalid/a:v3",
        ),
        (
            "a repository under a neutral key",
            "sidecar: {repository: r.invalid/a, tag: custom}",
            "r.invalid/a:custom",
        ),
        (
            "a name that is not part of the path",
            "sidecar: {name: side, repository: r.invalid/org/a, tag: '1.0'}",
            "r.invalid/org/a:1.0",
        ),
        (
            "an inherited version",
            "{version: v8.1.0, pd: {baseImage: org/pd}, kv: {baseImage: org/kv}}",
            "org/kv:v8.1.0 org/pd:v8.1.0",
        ),
        (
            "a global hub and tag",
            "{global: {hub: r.invalid/mesh, tag: '1.2', proxy: {image: proxy}}, \
             pilot: {hub: '', image: pilot}}",
            "r.invalid/mesh/pilot:1.2 r.invalid/mesh/proxy:1.2",
        ),
        (
            "a global registry",
            "{global: {imageRegistry: r.invalid}, a: {image: {repository: org/a, tag: '1'}}}",
            "r.invalid/org/a:1",
        ),
        (
            "two images in one map",
            "{aImage: org/a, aImageTag: '1', bImageRepository: org/b, bImageTag: '2'}",
            "org/a:1 org/b:2",
        ),
        (
            "a map of images",
            "images: {a: {repo: org/a, tag: x}, b: 'org/b:2'}",
            "org/a:x org/b:2",
        ),
        (
            "Kustomize's newName",
            "images: [{name: old, newName: r.invalid/new, newTag: '2'}]",
            "r.invalid/new:2",
        ),
        (
            "parts in flags",
            "args: [--agent-image-repository=org/a, --agent-image-tag, v1]",
            "org/a:v1",
        ),
        (
            "parts in variables",
            "env: [{name: AGENT_IMAGE, value: org/a}, {name: AGENT_VERSION, value: v1}]",
            "org/a:v1",
        ),
        (
            "a registry and a tag for all variables",
            "env: [{name: REGISTRY, value: r.invalid}, {name: A_IMAGE, value: a}, \
             {name: TAG, value: v1}]",
            "r.invalid/a:v1",
        ),
        (
            "an inherited base",
            "{base: r.invalid/org, parts: {a: {image: a, tag: v1}}}",
            "r.invalid/org/a:v1",
        ),
        (
            "an inherited repository, which may not apply",
            "{repository: r.invalid/org, parts: {a: {image: a, tag: v1}}}",
            "a:v1 r.invalid/org/a:v1",
        ),
        (
            "a version with a related stem",
            "env: [{name: ACME_DB_IMAGE, value: org/a}, {name: DB_VERSION, value: '1.2'}]",
            "org/a:1.2",
        ),
        (
            "a container with a separate tag",
            "containers: [{name: a, image: org/a, tag: '2'}]",
            "org/a:2",
        ),
        (
            "a prefix that is not a registry",
            "{prefix: app.metrics, a: {image: org/a, tag: '1'}}",
            "org/a:1",
        ),
        (
            "a version that may be the file's",
            "{version: 2, a: {image: org/a}}",
            "org/a:latest",
        ),
        (
            "a version beside a whole name",
            "{image: 'org/a:1', version: '7'}",
            "org/a:1",
        ),
        (
            "a tag and a digest",
            &with_digest,
            &format!("org/a:1@{digest}"),
        ),
        (
            "a digest as the version",
            &digest_as_version,
            &format!("r.invalid/org/a@{digest}"),
        ),
    ];
    assert_images(custom_resource, &cases);
}

#[test]
fn documents_inside_texts_are_read() {
    let cases = [
        (
            "YAML, whose tag looks like a number",
            "image:\n  repository: org/a\n  tag: 1.10\n",
            "org/a:1.10",
        ),
        (
            "JSON with an escaped slash",
            r#"{"helper": {"image": "r.invalid\/a:x"}}"#,
            "r.invalid/a:x",
        ),
        (
            "TOML",
            "[runners.kubernetes]\nhelper_image = \"org/a:x\"\n[b.image]\n\
             repository = \"org/b\"\ntag = \"2\"",
            "org/a:x org/b:2",
        ),
        (
            "properties with a comment",
            "# image=org/old:1\nworker.image.repository=org/a\nworker.image.tag=1.0\nport=80",
            "org/a:1.0",
        ),
        (
            "properties separated by a space",
            "spark.container.image r.invalid/spark:x\nurl=http://a/b:1.0",
            "r.invalid/spark:x",
        ),
        (
            "properties with escaped colons",
            "image=r.invalid\\:5000/a\\:1\nb=c d",
            "r.invalid:5000/a:1",
        ),
        (
            "INI sections",
            "[a]\nrepository = org/a\ntag = 1.0\n[b]\nrepository = org/b\ntag = 2.0",
            "org/a:1.0 org/b:2.0",
        ),
        ("XML", "<pod><image>org/a:x</image></pod>", "org/a:x"),
        ("HCL", "task {\n  image = \"org/a:x\"\n}", "org/a:x"),
        (
            "several YAML documents",
            "kind: Pod\nspec:\n  containers:\n  - image: busybox\n---\nimage: nats:2\n",
            "busybox:latest nats:2",
        ),
        (
            "a Go template",
            "containers:\n{{- if .A }}\n- image: org/a:x\n{{- end }}\n- image: {{ .B }}\n\
             - image: '{{ .Hub }}/c/d:1'",
            "org/a:x",
        ),
        (
            "YAML in JSON in YAML",
            "outer: |\n  {\"inner\": \"image: org/a:x\"}",
            "org/a:x",
        ),
        (
            "a shell script",
            "#!/bin/sh\ndocker pull postgres:16",
            "postgres:16",
        ),
        ("broken YAML", "not: [valid\nimage: org/a:x", "org/a:x"),
    ];
    assert_images(config_map, &cases);
}

#[test]
fn a_definitions_defaults_count_and_its_examples_do_not() {
    let fields = json!({
        "helper": {
            "description": "Such as r.invalid/example:1.0",
            "default": "r.invalid/helper:1.0",
        },
        "image": {"properties": {"repository": {"default": "org/a"}, "tag": {"default": "2"}}},
    });
    let schema = json!({"properties": {"spec": {"properties": fields}}});
    let definition = json!({
        "kind": "CustomResourceDefinition",
        "spec": {"versions": [{"schema": {"openAPIV3Schema": schema}}]},
    });

    assert_eq!(images_in(definition), "org/a:2 r.invalid/helper:1.0");
}

#[test]
fn what_only_looks_like_an_image_is_left_alone() {
    let cases = [
        ("a host and port", "redis:6379"),
        ("a service and port", "default/backend:8080"),
        ("a database's address", "db.ns.svc:5432/shop"),
        ("a URL", "https://a.invalid/b:1.0"),
        ("a chart", "oci://registry.invalid/charts/a:1.0"),
        ("a CIDR range", "10.0.0.0/8"),
        ("an IP address and port", "10.0.0.1:80"),
        ("a taint", "node-role.kubernetes.io/master:NoSchedule"),
        ("a service account", "system:serviceaccount:a:b"),
        ("an ARN", "arn:aws:iam::123456789012:role/a"),
        ("a recording rule", "job:http_requests:rate5m"),
        ("a volume mount", "/var/lib/a:/data"),
        ("a Go module", "github.com/org/a:v1.0"),
        ("an API version", "apps/v1"),
        ("a time", "12:30"),
        ("Jenkins plugins", "git:5.10.1\nworkflow:608.v67"),
        ("a login", "admin:hunter2"),
        ("a login in an address", "admin:pass@db.invalid/shop"),
        ("a PromQL query", "sum(up{image=\"\", pod!=\"\"})"),
        ("prose", "echo cannot pull the image: failed"),
        ("a boolean flag", "--use-image=true"),
        ("a pull policy", "--image-pull-policy=Always"),
        ("a registry alone", "--image-registry=registry.invalid/a/b"),
        ("a password", "--password=admin:1.5"),
        (
            "a chart's source",
            "{chart: a, repository: 'https://a.invalid', version: 1.0.0}",
        ),
        ("a name and a version", "{name: a, version: 1.0.0}"),
    ];
    assert_images(config_map, &cases.map(|(case, text)| (case, text, "")));
}

#[test]
fn a_guess_is_likely_if_its_key_or_its_registry_says_so() {
    use Certainty::{Likely, Possible};

    let own_image = "ours.invalid/z:1";
    for (case, argument, expected) in [
        ("the key says image", "--a-image=org/a:x", Likely),
        ("the host says registry", "--a=registry.invalid/a:x", Likely),
        (
            "a port and a version",
            "--a=host.invalid:5000/a:1.0",
            Likely,
        ),
        ("the pod's own registry", "--a=ours.invalid/a:x", Likely),
        ("an unknown host", "--a=host.invalid/a:1.0", Possible),
        ("an unknown account", "--a=org/a:1.0", Possible),
        (
            "a registry in the cluster",
            "--a-image=registry.ns.svc:5000/a:1",
            Possible,
        ),
    ] {
        let container = json!({"image": own_image, "args": [argument]});
        let mut findings = find(&[json!({"kind": "Pod", "spec": {"containers": [container]}})]);
        findings.images.remove(own_image);

        let certainties: Vec<_> = findings
            .images
            .values()
            .map(|image| image.certainty)
            .collect();
        assert_eq!(certainties, [expected], "{case}");
    }
}

#[test]
fn a_name_without_its_tag_gives_a_warning() {
    let warning =
        "r.invalid/a:latest has no tag in the ConfigMap a, so the site may ask for another";
    for (case, text) in [
        ("no tag at all", "--image=r.invalid/a"),
        (
            "a version that cannot be a tag",
            "{image: r.invalid/a, version: 1.0+b}",
        ),
        ("a placeholder", "image: 'r.invalid/a:{{ .Version }}'"),
    ] {
        assert_eq!(find(&[config_map(text)]).doubts(), [warning], "{case}");
    }
}

#[test]
fn an_unmistakable_image_in_a_secret_is_kept() {
    for (case, key, text, expected) in [
        (
            "a key and a version",
            "config",
            "image: org/a:1.2",
            "org/a:1.2",
        ),
        (
            "a key and a host",
            "helperImage",
            "r.invalid/a:x\n",
            "r.invalid/a:x",
        ),
        (
            "a registry and a version",
            "config",
            "helper = registry.invalid/a:1.2",
            "registry.invalid/a:1.2",
        ),
        (
            "a container",
            "pod",
            "containers: [{image: busybox}]",
            "busybox:latest",
        ),
    ] {
        let findings = find(&[secret(key, text)]);
        assert_eq!(short_names(&findings), expected, "{case}");
        assert!(findings.withheld_locations.is_empty(), "{case}");
    }
}

#[test]
fn a_text_in_a_secret_that_could_be_a_password_is_withheld() {
    for (case, key, text) in [
        ("only a version", "dsn", "team/admin:2024.1"),
        ("only a key", "image", "admin:hunter2"),
        ("only a registry", "robot", "registry.invalid/robot:hunter2"),
        (
            "only a host with a port",
            "dsn",
            "db.invalid:5432/shop:1234567",
        ),
    ] {
        let findings = find(&[secret(key, text)]);
        assert_eq!(short_names(&findings), "", "{case}");
        assert!(!findings.withheld_locations.is_empty(), "{case}");
    }
}

#[test]
fn a_credential_in_a_secret_is_ignored_without_a_warning() {
    for (key, text) in [
        ("token", "registry.invalid/robot:1.2"),
        ("IMAGE_PULL_PASSWORD", "org/robot:1.2"),
    ] {
        let findings = find(&[secret(key, text)]);
        assert_eq!(short_names(&findings), "", "{key}");
        assert!(findings.withheld_locations.is_empty(), "{key}");
    }
}

#[test]
fn a_secret_inside_a_config_map_is_still_secret() {
    let secret_manifest = secret("dsn", "team/admin:2024.1").to_string();
    assert_eq!(
        find(&[config_map(&secret_manifest)]).doubts(),
        ["a secret text in the ConfigMap a may be an image, and was not looked up"]
    );
}

#[test]
fn an_image_is_found_below_the_nesting_limit() {
    let mut text = "image: org/a:1".to_owned();
    for _ in 0..12 {
        text = format!("inner: |\n  {}", text.replace('\n', "\n  "));
    }
    assert_eq!(images_in(config_map(&text)), "org/a:1");
}

#[test]
fn the_search_ends_on_pathological_texts() {
    for (case, text) in [
        ("deep brackets", "[".repeat(100_000)),
        ("chained assignments", "a=".repeat(100_000)),
        ("a deep TOML key", format!("{}=1", "a.".repeat(100_000))),
        ("a variable that doubles", "A=$A$A\n".repeat(1_001)),
        ("unclosed variables after accents", "é:é/é ${".repeat(1_000)),
        ("chained colons", "a:".repeat(1_000)),
    ] {
        assert_eq!(images_in(config_map(&text)), "", "{case}");
    }
}
