//! Whole charts: the built-in objects, how output is split and ordered, and what is refused.

use super::{CHART_YAML, agree, folder, ours};
use crate::support::assert_contains;

const OBJECTS: &str = r#"
# {{ toJson .Release }} {{ toJson .Chart }} {{ toJson .Template }} {{ keys . | sortAlpha }} {{ .Chart.Absent }}
# {{ range $name, $scope := .Subcharts }}{{ $name }} {{ toJson $scope.Values }} {{ $scope.Chart.IsRoot }} {{ typeOf $scope }}{{ end }}
# {{ with .Capabilities }}{{ .KubeVersion }} {{ toJson .KubeVersion }} {{ .KubeVersion.GitVersion }} {{ toString .KubeVersion }}
# {{ .APIVersions }} {{ .APIVersions.Has "a.io/v1/B" }} {{ semverCompare "~4.2" .HelmVersion.Version }}{{ end }}
# {{ list . .Values .Files .Capabilities .Release .Template .Chart.Annotations | printf "%T %T" (deepCopy .Values) }}
# {{ (deepCopy .).Capabilities.KubeVersion }} {{ .Values.YAML | quote }} {{ .Values.Table "map" }} {{ .Values.PathValue "map.a" }}
# {{ lookup "v1" "Secret" "" "" }} {{ getHostByName "localhost" }} {{ toYaml .Chart.Maintainers | quote }}
# {{ .Files.Get "files/a.txt" | quote }} {{ .Files.Get "../x" }} {{ .Files.Lines "files/a.txt" }} {{ .Files.GetBytes "files/b.bin" }}
# {{ .Files.Get "files/b.bin" | b64enc }} {{ (.Files.Glob "files/*").AsConfig | quote }} {{ (.Files.Glob "files/**").AsSecrets | quote }}
# {{ range list "**" "*" "files/?.*" "**.{txt,yaml}" "files/[a-b].*" "files/[!a]*" "files/**/c.txt" "[" "none" }}
#   {{ range $path, $bytes := $.Files.Glob . }}{{ $path }}={{ len $bytes }},{{ toString $bytes | sha1sum | trunc 4 }} {{ end }}{{ end }}
"#;

#[test]
fn the_built_in_objects_are_helms() {
    let metadata = "appVersion: 1.10\ndescription: \"two\\nlines\"\nkeywords: [a, 1]\nannotations: {a: true}\nkubeVersion: '>=1.30'\n\
                    maintainers: [{name: Ops}]\ndependencies: [{name: db, version: 1.x, alias: store}, {name: lib, version: '*'}]";
    let chart = folder([
        ("Chart.yaml", format!("{CHART_YAML}{metadata}").as_bytes()),
        (
            "values.yaml",
            b"\xEF\xBB\xBFmap: {a: 1}\r\n---\r\nmap: {b: 2}\r\ntext: |\r\n  x",
        ),
        (".helmignore", b"*.bak\nsecret/\n"),
        ("old.bak", b""),
        ("secret/key", b""),
        ("files/a.txt", b"one\ntwo\n"),
        ("files/b.bin", b"\xff\x00\xfe"),
        ("files/deep/c.txt", b"c"),
        ("templates/objects.yaml", OBJECTS.as_bytes()),
        ("templates/.hidden", b"{{ broken"),
        ("charts/db/Chart.yaml", b"name: db\nversion: v1.2"),
        ("charts/db/values.yaml", b"map: {a: 5}"),
        ("charts/db/templates/objects.yaml", OBJECTS.as_bytes()),
        (
            "charts/lib/Chart.yaml",
            b"apiVersion: v2\nname: lib\nversion: 1.0.0\ntype: library",
        ),
        ("charts/lib/templates/unused.yaml", b"{{ broken"),
    ]);
    agree(chart.path(), &[], "defaults").ok();
    agree(
        chart.path(),
        &[
            "-n",
            "shop",
            "--is-upgrade",
            "--kube-version",
            "v1.32.4+k3s1",
            "-a",
            "a.io/v1,a.io/v1/B",
        ],
        "flags",
    )
    .ok();
    agree(chart.path(), &["--kube-version", "1.31"], "short version").ok();
    agree(chart.path(), &["--kube-version", "1.29.0"], "old")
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
    ]
    .join("---\n");
    let chart = folder([
        (
            "templates/a.yaml",
            "\n---\nkind: Zebra\n\n\n--- # note\nkind: Service\n---\n---\nkind: Apple\n---kind: Pod\n\n",
        ),
        (
            "templates/b.yaml",
            "# only a comment\n---\nKind: Namespace\r\n---\r\n  {kind: 5, a: {{ include \"who\" . }}}\nignored\n",
        ),
        (
            "templates/deep/c.txt",
            "kind: Service{{ $_ := set .Values \"seen\" 1 }}{{ define \"who\" }}deep{{ end }}",
        ),
        (
            "templates/_a.tpl",
            "{{ define \"who\" }}a{{ .Values.seen }}{{ end }}not printed",
        ),
        ("templates/_b.tpl", "{{ define \"who\" }}b{{ end }}"),
        ("templates/blank.yaml", " \n{{ .Values.absent }}\n"),
        ("templates/hooks.yaml", &hooks),
        ("templates/NOTES.txt", "not: [yaml"),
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
        agree(chart.path(), arguments, "flags").ok();
    }
    agree(chart.path(), &["-s", "templates/none.yaml"], "absent")
        .fails(1, "could not find template");
    assert_eq!(
        agree(folder([("values.yaml", "")]).path(), &[], "empty").ok(),
        "\n"
    );
}

#[test]
fn what_helm_refuses_is_refused_with_the_place_and_the_reason() {
    let helper = (
        "templates/_helpers.tpl",
        "{{ define \"name\" }}\n{{ required \"give a name\" .Values.name }}{{ end }}",
    );
    let schema = r#"{"properties": {"port": {"type": "integer", "maximum": 9}}}"#;
    let metadata = |extra: &str| format!("{CHART_YAML}{extra}");
    for (file, content, words) in [
        (
            "templates/a.yaml",
            "a: 1\nb: {{ fail \"no way\" }}",
            "web/templates/a.yaml:2:6: no way",
        ),
        (
            "templates/a.yaml",
            "\n\n{{ include \"name\" . }}",
            "_helpers.tpl:2:3: give a name\n  from web/templates/a.yaml:3:3",
        ),
        (
            "templates/a.yaml",
            "{{ tpl \"{{ fail `inner` }}\" . }}",
            "inner\n  from web/templates/a.yaml:1:3",
        ),
        (
            "templates/NOTES.txt",
            "{{ fail \"from the notes\" }}",
            "NOTES.txt:1:3: from the notes",
        ),
        (
            "templates/a.yaml",
            "\n{{ .Values.a.b }}",
            "a.yaml:2:3: .Values.a.b: nil pointer evaluating interface {}.b",
        ),
        (
            "templates/a.yaml",
            "\n{{ env \"HOME\" }}",
            "a.yaml:2:6: function \"env\" not defined",
        ),
        (
            "templates/a.yaml",
            "a: 1\n b: 2",
            "YAML parse error on web/templates/a.yaml: line 2",
        ),
        (
            "templates/a.yaml",
            "just text",
            "YAML parse error on web/templates/a.yaml",
        ),
        (
            "templates/a.yaml",
            "metadata: {annotations: {a: [b]}}",
            "expected text, found a list",
        ),
        (
            "templates/a.yaml",
            "spec: {a: {{ \"{{ b }}\" }}}",
            "a key must be a single value",
        ),
        ("templates/a.yaml", "# {{ \"\\xff\" }}", "not valid UTF-8"),
        ("values.yaml", "a: 1\n---\n- b", "values.yaml: line 3"),
        ("values.schema.json", schema, "at '/port'"),
        (
            "values.schema.json",
            "{\"type\": 5}",
            "web/values.schema.json",
        ),
        ("charts/README.md", "", "charts/README.md"),
        ("Chart.yaml", &metadata("type: library"), "library chart"),
        (
            "Chart.yaml",
            &metadata("keywords: one"),
            "Chart.yaml: line 4: expected a list",
        ),
        (
            "Chart.yaml",
            &metadata("dependencies: [{name: db}]"),
            "db is not in charts/",
        ),
    ] {
        agree(
            folder([helper, (file, content)]).path(),
            &["--set", "port=10"],
            content,
        )
        .fails(1, words);
    }
}

#[test]
fn a_schema_checks_each_chart_and_reads_nothing_outside_itself() {
    let schema = r##"{"$schema": "http://json-schema.org/draft-07/schema#", "required": ["global"],
        "properties": {"size": {"$ref": "#/definitions/size"}, "any": {"$ref": "urn:example:any"}, "id": {"pattern": "^\\d+$"}},
        "definitions": {"size": {"type": "integer", "minimum": 1}}}"##;
    let chart = folder([
        ("charts/db/Chart.yaml", "name: db\nversion: 1.0.0"),
        ("charts/db/values.yaml", "size: 2.0"),
        ("charts/db/values.schema.json", schema),
    ]);
    agree(
        chart.path(),
        &["--set", "size=0,db.any=x", "--set-string", "db.id=12"],
        "sound",
    )
    .ok();
    let refused =
        agree(chart.path(), &["--set", "db.size=hunter2"], "unsound").fails(1, "db:\n- at '/size'");
    assert!(!refused.stderr.contains("hunter2"), "{refused:?}");
    agree(
        chart.path(),
        &["--set", "db.size=0", "--skip-schema-validation"],
        "skipped",
    )
    .ok();

    let outside = folder([("true.json", "true")]);
    let reaching = format!(
        r#"{{"$ref": "file://{}/true.json"}}"#,
        outside.path().display()
    );
    let stderr = ours(folder([("values.schema.json", reaching)]).path(), &[])
        .fails(1, "web/values.schema.json")
        .stderr;
    assert_contains(stderr, "may not read files or the network");
}

#[test]
fn flags_may_stand_anywhere_and_the_release_needs_no_name() {
    let chart = folder([(
        "templates/a.yaml",
        "name: {{ .Release.Name }}.{{ .Release.Namespace }}",
    )]);
    let chart = chart.path().to_str().unwrap();
    for (arguments, expected) in [
        (&["web", "-n", "shop", chart][..], "web.shop"),
        (&["-n", "shop", chart], "release-name.shop"),
    ] {
        assert_contains(
            crate::support::run(crate::support::towline(["template"]).args(arguments), b"").ok(),
            expected,
        );
    }
}
