use std::fs;
use std::io::Read;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::render::helm;
use super::*;

const CHART_YAML: &str = "apiVersion: v2\nname: web\nversion: 1.0.0\n";

fn archive(files: &[(&str, &[u8])]) -> Vec<u8> {
    directory::archive(
        &files
            .iter()
            .map(|(path, bytes)| (path.to_string(), Text::from(*bytes)))
            .collect(),
    )
    .unwrap()
}

fn with_chart_yaml(extra: &str) -> Vec<u8> {
    archive(&[("Chart.yaml", format!("{CHART_YAML}{extra}").as_bytes())])
}

#[test]
fn metadata_is_typed_as_helm_stores_it() {
    let chart = Chart::load(&with_chart_yaml(
        "appVersion: 1.10\ndeprecated: true\nannotations: {enabled: true}",
    ))
    .unwrap();
    let stored = json!(chart.metadata);
    assert_eq!(
        (&stored["appVersion"], &stored["deprecated"]),
        (&json!("1.1"), &json!(true))
    );
    assert_eq!(stored["annotations"], json!({"enabled": "true"}));
}

#[test]
fn an_unusable_archive_is_refused_with_the_reason() {
    let zeros = vec![0; 4 << 20];
    let names: Vec<_> = (0..15).map(|number| number.to_string()).collect();
    let large = archive(
        &names
            .iter()
            .map(|name| (name.as_str(), zeros.as_slice()))
            .collect::<Vec<_>>(),
    );
    let whole = with_chart_yaml("");
    for (bytes, reason) in [
        (b"<html>".to_vec(), "not a gzip archive"),
        (whole[..whole.len() / 2].to_vec(), "damaged"),
        (archive(&[("values.yaml", b"")]), "Chart.yaml is missing"),
        (
            archive(&[("Chart.yaml", b"name: web\nversion: one")]),
            "not a version",
        ),
        (
            archive(&[
                ("Chart.yaml", CHART_YAML.as_bytes()),
                ("values.yaml", b"a: ["),
            ]),
            "values.yaml: line 2",
        ),
        (archive(&[("..\\..\\x", b"")]), "not a plain file inside"),
        (with_chart_yaml("type: library"), "library chart"),
        (
            with_chart_yaml("dependencies: [{name: db}]"),
            "dependency db is not in charts/",
        ),
        (archive(&[("big", &vec![0; 6 << 20])]), "limit of 5 MiB"),
        (
            archive(&[("charts/a.tgz", &large), ("charts/b.tgz", &large)]),
            "limit of 100 MiB",
        ),
    ] {
        let error = Chart::load(&bytes).err().unwrap().to_string();
        assert!(error.contains(reason), "{reason}: {error}");
    }
}

#[test]
fn a_folder_packs_to_the_same_bytes_without_what_it_ignores() {
    let folder = tempfile::tempdir().unwrap();
    let write = |path: &str, text: &str| {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    };
    write("Chart.yaml", CHART_YAML);
    write(".helmignore", "# notes\r\n*.bak\r\nci/\r\n/top\r\n");
    for path in [
        "templates/a.yaml",
        "templates/.swp",
        "templates/a.bak",
        "ci/x",
        "files/ci",
        "top",
        "files/top",
    ] {
        write(path, "");
    }
    let packed = pack(folder.path()).unwrap();
    let paths: Vec<_> = Chart::load(&packed)
        .unwrap()
        .files
        .into_iter()
        .map(|(path, _)| path)
        .collect();
    assert_eq!(
        paths,
        [
            ".helmignore",
            "Chart.yaml",
            "files/ci",
            "files/top",
            "templates/a.yaml"
        ]
    );
    write("Chart.yaml", CHART_YAML);
    assert_eq!(pack(folder.path()).unwrap(), packed);
}

#[test]
fn helms_output_is_sorted_into_crds_manifest_and_hooks() {
    let object =
        |name: &str| format!("{{apiVersion: v1, kind: Thing, metadata: {{name: {name}}}}}\n");
    let crds = format!(
        "{}---\n# Source: old/templates/crd.yaml\n{}",
        object("crd1"),
        object("crd2")
    );
    let chart = Chart::load(&archive(&[
        ("Chart.yaml", CHART_YAML.as_bytes()),
        ("crds/all.yaml", crds.as_bytes()),
    ]))
    .unwrap();
    let manifest = format!(
        "---\n# Source: web/templates/crds/a.yaml\n{}---\n# Source: web/templates/list.yaml\nkind: List\nitems: [{}]\n",
        object("a"),
        object("b")
    );
    let hook = "apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: h\n  annotations: {helm.sh/hook: 'Pre-Install, test-success', helm.sh/hook-weight: '-5'}\n";
    let output = format!(
        "---\n# Source: web/crds/all.yaml\n{crds}\n{manifest}---\n# Source: web/templates/h.yaml\n{hook}"
    );
    let rendered = Rendered::new(helm::parse(&output, &chart).unwrap(), Value::Null);
    let names = |manifest: &str| {
        let mut names = Vec::new();
        let visit = |object: Value| {
            names.push(object["metadata"]["name"].clone());
            Ok::<_, Error>(())
        };
        each_object(manifest, |_| true, visit).unwrap();
        names
    };
    assert_eq!(names(&rendered.crds), ["crd1", "crd2"]);
    assert_eq!(names(&rendered.manifest), ["a", "b"]);
    assert_eq!(rendered.manifest, manifest);
    assert!(helm::parse(&format!("Pulled: web\n{output}"), &chart).is_err());
    assert_eq!(
        (&rendered.hooks[0].events, rendered.hooks[0].weight),
        (&vec!["pre-install".to_owned(), "test".to_owned()], -5)
    );
}

#[test]
fn a_schema_may_refer_only_to_itself() {
    for (schema, reaches_out) in [
        (
            json!({"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": {"$ref": "#/$defs/a"}}}),
            false,
        ),
        (json!({"allOf": [{"$ref": "file:///values.json"}]}), true),
        (json!({"$ref": "other.json"}), true),
        (json!({"$schema": "https://example.com/schema"}), true),
    ] {
        let files = [
            ("Chart.yaml", CHART_YAML.as_bytes()),
            ("values.schema.json", &schema.to_string().into_bytes()),
        ];
        let parent = archive(&[
            ("Chart.yaml", CHART_YAML.as_bytes()),
            ("charts/web.tgz", &archive(&files)),
        ]);
        assert_eq!(
            helm::schema_reaches_out(&Chart::load(&parent).unwrap()),
            reaches_out,
            "{schema}"
        );
    }
}

proptest! {
    #[test]
    fn no_damage_to_an_archive_panics(edits in proptest::collection::vec((0..2560usize, any::<u8>()), 1..6), mends_checksums: bool) {
        let whole = archive(&[("Chart.yaml", CHART_YAML.as_bytes()), ("charts/db.tgz", &with_chart_yaml(""))]);
        let mut tar = Vec::new();
        flate2::read::GzDecoder::new(&whole[..]).read_to_end(&mut tar).unwrap();
        edits.iter().for_each(|(at, byte)| tar[*at] = *byte);
        for at in [0, 1024].into_iter().filter(|_| mends_checksums) {
            let mut header = tar::Header::from_byte_slice(&tar[at..at + 512]).clone();
            header.set_cksum();
            tar[at..at + 512].copy_from_slice(header.as_bytes());
        }
        let mut damaged = Vec::new();
        flate2::read::GzEncoder::new(&tar[..], flate2::Compression::fast()).read_to_end(&mut damaged).unwrap();
        if let Err(error) = Chart::load(&damaged) {
            prop_assert!(!error.0.is_empty());
        }
    }

    #[test]
    fn no_assignment_panics(text in r#"([a.,=\[\]{}\\" é-]|[0-9]{1,6}|null){0,16}"#) {
        use values::Assignment::{Json, Literal, Typed};
        let values = crate::template::Map::default();
        for error in [Typed, Json, Literal].into_iter().filter_map(|kind| values::set(&values, &text, kind).err()) {
            prop_assert!(!error.0.is_empty());
        }
    }
}
