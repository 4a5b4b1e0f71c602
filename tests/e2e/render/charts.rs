//! Whole charts: the built-in objects, how output is split and ordered, and what is refused.

use super::{CHART_YAML, Towline, assert_same_as_helm, chart_folder};
use crate::support::{assert_contains, assert_not_contains, run, towline};

/// Prints every built-in object and its methods, in comments so that the output is valid YAML.
const BUILT_IN_OBJECTS: &str = r#"
# {{ toJson .Release }} {{ toJson .Chart }} {{ toJson .Template }}
# {{ keys . | sortAlpha }} {{ .Chart.Absent }} {{ toYaml .Chart.Maintainers | quote }}
# {{ range $name, $scope := .Subcharts }}
#   {{ $name }} {{ toJson $scope.Values }} {{ $scope.Chart.IsRoot }} {{ typeOf $scope }}
# {{ end }}
# {{ with .Capabilities }}
#   {{ .KubeVersion }} {{ toJson .KubeVersion }}
#   {{ .KubeVersion.GitVersion }} {{ toString .KubeVersion }}
#   {{ .APIVersions }} {{ .APIVersions.Has "a.io/v1/B" }}
#   {{ semverCompare "~4.2" .HelmVersion.Version }}
# {{ end }}
# {{ $objects := list . .Values .Files .Capabilities .Release .Template .Chart.Annotations }}
# {{ $objects | printf "%T %T" (deepCopy .Values) }} {{ (deepCopy .).Capabilities.KubeVersion }}
# {{ .Values.YAML | quote }} {{ .Values.Table "map" }} {{ .Values.PathValue "map.a" }}
# {{ lookup "v1" "Secret" "" "" }} {{ getHostByName "localhost" }}
# {{ .Files.Get "files/a.txt" | quote }} {{ .Files.Get "../x" }} {{ .Files.Lines "files/a.txt" }}
# {{ .Files.GetBytes "files/b.bin" }} {{ .Files.Get "files/b.bin" | b64enc }}
# {{ (.Files.Glob "files/*").AsConfig | quote }} {{ (.Files.Glob "files/**").AsSecrets | quote }}
# {{ range list "**" "*" "files/?.*" "**.{txt,yaml}" "files/[a-b].*" "files/[!a]*"
       "files/**/c.txt" "[" "none" }}
#   {{ range $path, $bytes := $.Files.Glob . }}
#     {{ $path }}={{ len $bytes }},{{ toString $bytes | sha1sum | trunc 4 }}
#   {{ end }}
# {{ end }}
"#;

#[test]
fn the_built_in_objects_are_the_same_as_in_helm() {
    // Some of these fields are numbers or booleans where Helm expects strings.
    let metadata = r#"appVersion: 1.10
description: "two\nlines"
keywords: [a, 1]
annotations: {a: true, b: [replaced], c: {d: replaced}, b: later, c: 1}
kubeVersion: '>=1.30'
maintainers: [{name: Ops}]
dependencies: [{name: db, version: 1.x, alias: store}, {name: lib, version: '*'}]"#;
    let chart = chart_folder([
        ("Chart.yaml", format!("{CHART_YAML}{metadata}").as_bytes()),
        // The values have a byte-order mark, CRLF and two documents.
        (
            "values.yaml",
            b"\xEF\xBB\xBFmap: {a: 1}\r\n---\r\nmap: {b: 2}\r\ntext: |\r\n  x",
        ),
        // `.Files` must leave out what `.helmignore` names.
        (".helmignore", b"*.bak\nsecret/\n"),
        ("old.bak", b""),
        ("secret/key", b""),
        ("files/a.txt", b"one\ntwo\n"),
        ("files/b.bin", b"\xff\x00\xfe"),
        ("files/deep/c.txt", b"c"),
        ("templates/objects.yaml", BUILT_IN_OBJECTS.as_bytes()),
        // Neither a hidden template nor a library chart's own template is rendered.
        ("templates/.hidden", b"{{ broken"),
        ("charts/db/Chart.yaml", b"name: db\nversion: v1.2"),
        ("charts/db/values.yaml", b"map: {a: 5}"),
        (
            "charts/db/templates/objects.yaml",
            BUILT_IN_OBJECTS.as_bytes(),
        ),
        (
            "charts/lib/Chart.yaml",
            b"apiVersion: v2\nname: lib\nversion: 1.0.0\ntype: library",
        ),
        ("charts/lib/templates/unused.yaml", b"{{ broken"),
    ]);

    assert_same_as_helm(&chart, &[], "defaults").ok();
    let flags = "-n shop --is-upgrade --kube-version v1.32.4+k3s1 -a a.io/v1,a.io/v1/B";
    let flags: Vec<_> = flags.split(' ').collect();
    assert_same_as_helm(&chart, &flags, "flags").ok();
    assert_same_as_helm(&chart, &["--kube-version", "1.31"], "short version").ok();
    assert_same_as_helm(&chart, &["--kube-version", "1.29.0"], "old version")
        .fails(1, "requires kubeVersion: >=1.30");
}

#[test]
fn documents_are_split_ordered_and_printed_as_by_helm() {
    let hook = |kind: &str, events: &str| {
        format!("kind: {kind}\nmetadata:\n  annotations:\n    helm.sh/hook: {events}\n")
    };
    let hooks = [
        hook("Job", "Post-Install, test"),
        hook("Secret", "pre-install"),
        hook("Pod", "crd-install"),
        // Of a repeated key, only the last value has to be text.
        hook("Role", "[replaced]\n    helm.sh/hook: pre-upgrade"),
    ]
    .join("---\n");

    // These have odd separators, empty documents, and kinds that are unknown or not text.
    let odd_separators = "\n---\nkind: Zebra\n\n\n--- # note\nkind: Service\n\
                          ---\n---\nkind: Apple\n---kind: Pod\n\n";
    let odd_kinds = "# only a comment\n---\nKind: Namespace\r\n---\r\n  \
                     {kind: 5, a: {{ include \"who\" . }}}\nignored\n";
    // Three files define `who`, and one changes the values, so the order of rendering shows.
    let changes_values =
        r#"kind: Service{{ $_ := set .Values "seen" 1 }}{{ define "who" }}deep{{ end }}"#;
    let reads_values = r#"{{ define "who" }}a{{ .Values.seen }}{{ end }}not printed"#;
    let chart = chart_folder([
        ("templates/a.yaml", odd_separators),
        ("templates/b.yaml", odd_kinds),
        ("templates/deep/c.txt", changes_values),
        ("templates/_a.tpl", reads_values),
        ("templates/_b.tpl", "{{ define \"who\" }}b{{ end }}"),
        ("templates/blank.yaml", " \n{{ .Values.absent }}\n"),
        ("templates/hooks.yaml", &hooks),
        ("templates/NOTES.txt", "not: [yaml"),
        // CRDs are not templates, and only YAML and JSON files count.
        ("crds/z-a.yaml", "kind: One\n---\nkind: {{ Two }}"),
        ("crds/z/b.JSON", "{}\n"),
        ("crds/README.md", "left out"),
    ]);

    for arguments in [
        &[][..],
        &["--include-crds"],
        &["--no-hooks"],
        &["--skip-tests"],
        &["-s", "templates/h*.yaml", "-s", "templates/a.yaml"],
    ] {
        assert_same_as_helm(&chart, arguments, "flags").ok();
    }
    assert_same_as_helm(&chart, &["-s", "templates/none.yaml"], "absent")
        .fails(1, "could not find template");

    let empty_chart = chart_folder([("values.yaml", "")]);
    assert_eq!(assert_same_as_helm(&empty_chart, &[], "empty").ok(), "\n");
}

/// Asserts that both programs refuse a chart with `content` at `path`, and that towline says
/// `message`. The chart has a helper called `name` that fails, and the value `port` is 10.
#[track_caller]
fn assert_refused(path: &str, content: &str, message: &str) {
    let helper = "{{ define \"name\" }}\n{{ required \"give a name\" .Values.name }}{{ end }}";
    let chart = chart_folder([("templates/_helpers.tpl", helper), (path, content)]);
    assert_same_as_helm(&chart, &["--set", "port=10"], content).fails(1, message);
}

#[test]
fn what_helm_refuses_is_refused_with_the_location_and_the_reason() {
    // These templates fail. The message has the line and column, and those of each caller.
    for (template, message) in [
        (
            "a: 1\nb: {{ fail \"no way\" }}",
            "web/templates/a.yaml:2:6: no way",
        ),
        (
            "\n\n{{ include \"name\" . }}",
            "_helpers.tpl:2:3: give a name\n  from web/templates/a.yaml:3:3",
        ),
        (
            "{{ tpl \"{{ fail `inner` }}\" . }}",
            "inner\n  from web/templates/a.yaml:1:3",
        ),
        (
            "\n{{ .Values.a.b }}",
            "a.yaml:2:3: .Values.a.b: nil pointer evaluating interface {}.b",
        ),
        (
            "\n{{ env \"HOME\" }}",
            "a.yaml:2:6: function \"env\" not defined",
        ),
    ] {
        assert_refused("templates/a.yaml", template, message);
    }
    assert_refused(
        "templates/NOTES.txt",
        "{{ fail \"from the notes\" }}",
        "NOTES.txt:1:3: from the notes",
    );

    // These templates print something that is not a manifest.
    for (template, message) in [
        (
            "a: 1\n b: 2",
            "YAML parse error on web/templates/a.yaml: line 2",
        ),
        ("just text", "YAML parse error on web/templates/a.yaml"),
        (
            "metadata: {annotations: {a: [b]}}",
            "expected text, found a list",
        ),
        (
            "spec: {a: {{ \"{{ b }}\" }}}",
            "a key must be a single value",
        ),
        ("# {{ \"\\xff\" }}", "not valid UTF-8"),
    ] {
        assert_refused("templates/a.yaml", template, message);
    }

    // The chart's other files are wrong.
    let schema = r#"{"properties": {"port": {"type": "integer", "maximum": 9}}}"#;
    assert_refused("values.yaml", "a: 1\n---\n- b", "values.yaml: line 3");
    assert_refused("values.schema.json", schema, "at '/port'");
    assert_refused(
        "values.schema.json",
        "{\"type\": 5}",
        "web/values.schema.json",
    );
    assert_refused("charts/README.md", "", "charts/README.md");
    for (field, message) in [
        ("type: library", "library chart"),
        ("keywords: one", "Chart.yaml: line 4: expected a list"),
        ("dependencies: [{name: db}]", "db is not in charts/"),
    ] {
        assert_refused("Chart.yaml", &format!("{CHART_YAML}{field}"), message);
    }
}

#[test]
fn a_schema_checks_its_own_charts_values_and_reads_no_other_file() {
    let schema = r##"{
        "$schema": "http://json-schema.org/draft-07/schema#",
        "required": ["global"],
        "properties": {
            "size": {"$ref": "#/definitions/size"},
            "any": {"$ref": "urn:example:any"},
            "id": {"pattern": "^\\d+$"}
        },
        "definitions": {"size": {"type": "integer", "minimum": 1}}
    }"##;
    let chart = chart_folder([
        ("charts/db/Chart.yaml", "name: db\nversion: 1.0.0"),
        ("charts/db/values.yaml", "size: 2.0"),
        ("charts/db/values.schema.json", schema),
    ]);

    // The subchart's schema does not apply to the parent's `size`.
    let valid = ["--set", "size=0,db.any=x", "--set-string", "db.id=12"];
    assert_same_as_helm(&chart, &valid, "valid").ok();

    // A wrong value is named by its path and never shown, since it may be a secret.
    let invalid = assert_same_as_helm(&chart, &["--set", "db.size=hunter2"], "invalid");
    assert_not_contains(invalid.fails(1, "db:\n- at '/size'").stderr, "hunter2");
    let unchecked = ["--set", "db.size=0", "--skip-schema-validation"];
    assert_same_as_helm(&chart, &unchecked, "unchecked").ok();

    // towline does not follow a reference to a file outside the chart.
    let outside = chart_folder([("true.json", "true")]);
    let schema = format!(
        r#"{{"$ref": "file://{}/true.json"}}"#,
        outside.path().display()
    );
    let chart = chart_folder([("values.schema.json", schema)]);
    let refused = Towline
        .render(&chart, &[])
        .fails(1, "web/values.schema.json");
    assert_contains(refused.stderr, "may not read files or the network");
}

#[test]
fn flags_may_stand_anywhere_and_the_release_name_is_optional() {
    let template = "name: {{ .Release.Name }}.{{ .Release.Namespace }}";
    let chart = chart_folder([("templates/a.yaml", template)]);
    let path = chart.path().to_str().unwrap();

    let named = run(&mut towline(["template", "web", "-n", "shop", path]), b"");
    assert_contains(named.ok(), "web.shop");
    let unnamed = run(&mut towline(["template", "-n", "shop", path]), b"");
    assert_contains(unnamed.ok(), "release-name.shop");
}
