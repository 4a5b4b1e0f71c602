//! Tests of loading and packing charts, and of reading a Helm binary's output. Rendering itself is
//! compared with a real Helm in `tests/e2e/render`.

use std::fs;
use std::io::Read;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::files::Files;
use super::render::helm_binary;
use super::*;
use crate::template::{Map, Text};

const CHART_YAML: &str = "apiVersion: v2\nname: web\nversion: 1.0.0\n";
const TAR_BLOCK_BYTES: usize = 512;

fn archive_of(files: &[(&str, &[u8])]) -> Vec<u8> {
    let files: Files = files
        .iter()
        .map(|&(path, content)| (path.to_owned(), Text::from(content)))
        .collect();
    archive::pack(&files).unwrap()
}

/// Returns a chart that has a valid `Chart.yaml`, and one other file.
fn chart_with_file(path: &str, content: &[u8]) -> Vec<u8> {
    archive_of(&[("Chart.yaml", CHART_YAML.as_bytes()), (path, content)])
}

/// Returns a chart that has only a `Chart.yaml`, with `extra_fields` added to it.
fn chart_with_metadata(extra_fields: &str) -> Vec<u8> {
    archive_of(&[(
        "Chart.yaml",
        format!("{CHART_YAML}{extra_fields}").as_bytes(),
    )])
}

#[test]
fn metadata_has_the_types_that_helm_stores() {
    let archive =
        chart_with_metadata("appVersion: 1.10\ndeprecated: true\nannotations: {enabled: true}");
    let stored = json!(Chart::load(&archive).unwrap().metadata);

    assert_eq!(stored["appVersion"], "1.1");
    assert_eq!(stored["deprecated"], true);
    assert_eq!(stored["annotations"], json!({"enabled": "true"}));
}

/// Returns an archive that expands to 60 MiB, in files that are each within the limit.
fn archive_of_60_mib() -> Vec<u8> {
    let zeros = Text::from(vec![0_u8; 4 << 20]);
    let files: Files = (0..15)
        .map(|number| (number.to_string(), zeros.clone()))
        .collect();
    archive::pack(&files).unwrap()
}

#[test]
fn an_unusable_archive_is_refused_with_the_reason() {
    let large = archive_of_60_mib();
    let mut truncated = chart_with_metadata("");
    truncated.truncate(truncated.len() / 2);

    for (archive, reason) in [
        (b"<html>".to_vec(), "not a gzip archive"),
        (truncated, "damaged"),
        (archive_of(&[("values.yaml", b"")]), "Chart.yaml is missing"),
        (
            archive_of(&[("Chart.yaml", b"name: web\nversion: one")]),
            "not a version",
        ),
        (
            chart_with_file("values.yaml", b"a: ["),
            "values.yaml: line 2",
        ),
        (archive_of(&[("..\\..\\x", b"")]), "not a plain file inside"),
        (chart_with_metadata("type: library"), "library chart"),
        (
            chart_with_metadata("dependencies: [{name: db}]"),
            "dependency db is not in charts/",
        ),
        (archive_of(&[("big", &vec![0; 6 << 20])]), "limit of 5 MiB"),
        (
            archive_of(&[("charts/a.tgz", &large), ("charts/b.tgz", &large)]),
            "limit of 100 MiB",
        ),
    ] {
        let error = Chart::load(&archive).err().unwrap().to_string();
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
    for kept in ["templates/a.yaml", "files/ci", "files/top"] {
        write(kept, "");
    }
    for ignored in ["templates/.swp", "templates/a.bak", "ci/x", "top"] {
        write(ignored, "");
    }

    let packed = pack_folder(folder.path()).unwrap();
    let chart = Chart::load(&packed).unwrap();
    let paths: Vec<_> = chart.files.iter().map(|(path, _)| path).collect();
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

    // Writing a file again changes its time, which must not show in the archive.
    write("Chart.yaml", CHART_YAML);
    assert_eq!(pack_folder(folder.path()).unwrap(), packed);
}

fn object_names(manifest: &str) -> Vec<Value> {
    let mut names = Vec::new();
    let add_name = |object: Value| {
        names.push(object["metadata"]["name"].clone());
        Ok::<_, Error>(())
    };
    for_each_object(manifest, |_| true, add_name).unwrap();
    names
}

#[test]
fn helms_output_is_sorted_into_crds_manifest_and_hooks() {
    let crd_file = "\
{apiVersion: v1, kind: Thing, metadata: {name: crd1}}
---
# Source: old/templates/crd.yaml
{apiVersion: v1, kind: Thing, metadata: {name: crd2}}
";
    let manifest = "\
---
# Source: web/templates/crds/a.yaml
{apiVersion: v1, kind: Thing, metadata: {name: a}}
---
# Source: web/templates/list.yaml
kind: List
items: [{apiVersion: v1, kind: Thing, metadata: {name: b}}
]
";
    let hook = "\
---
# Source: web/templates/h.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: h
  annotations: {helm.sh/hook: 'Pre-Install, test-success', helm.sh/hook-weight: '-5'}
";
    let chart = Chart::load(&chart_with_file("crds/all.yaml", crd_file.as_bytes())).unwrap();
    let printed = format!("---\n# Source: web/crds/all.yaml\n{crd_file}\n{manifest}{hook}");

    let output = helm_binary::output::parse(&printed, &chart).unwrap();
    let rendered = RenderedChart::new(output, Value::Null);
    assert_eq!(object_names(&rendered.crds), ["crd1", "crd2"]);
    assert_eq!(object_names(&rendered.manifest), ["a", "b"]);
    assert_eq!(rendered.manifest, manifest);
    assert_eq!(rendered.hooks[0].events, ["pre-install", "test"]);
    assert_eq!(rendered.hooks[0].weight, -5);

    let with_preamble = format!("Pulled: web\n{printed}");
    assert!(helm_binary::output::parse(&with_preamble, &chart).is_err());
}

#[test]
fn a_subcharts_schema_may_refer_only_to_itself() {
    let self_contained = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"a": {"$ref": "#/$defs/a"}},
    });
    for (case, schema, expected) in [
        ("a built-in draft and a fragment", self_contained, false),
        (
            "a file",
            json!({"allOf": [{"$ref": "file:///values.json"}]}),
            true,
        ),
        ("a relative path", json!({"$ref": "other.json"}), true),
        (
            "an unknown draft",
            json!({"$schema": "https://example.com/schema"}),
            true,
        ),
    ] {
        let subchart = chart_with_file("values.schema.json", schema.to_string().as_bytes());
        let chart = Chart::load(&chart_with_file("charts/web.tgz", &subchart)).unwrap();
        let is_external = helm_binary::schema_references::may_be_external(&chart);
        assert_eq!(is_external, expected, "{case}");
    }
}

/// Returns a chart of two small files, in whose tar stream each edit has overwritten one byte. With
/// `repairs_checksums`, damage to a header gets past the checksum to the code behind it.
fn damaged_archive(edits: &[(usize, u8)], repairs_checksums: bool) -> Vec<u8> {
    let intact = chart_with_file("charts/db.tgz", &chart_with_metadata(""));
    let mut tar = Vec::new();
    flate2::read::GzDecoder::new(&intact[..])
        .read_to_end(&mut tar)
        .unwrap();

    for &(offset, byte) in edits {
        tar[offset] = byte;
    }
    if repairs_checksums {
        for header_offset in [0, 2 * TAR_BLOCK_BYTES] {
            let block = &mut tar[header_offset..header_offset + TAR_BLOCK_BYTES];
            let mut header = tar::Header::from_byte_slice(block).clone();
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }

    let mut damaged = Vec::new();
    flate2::read::GzEncoder::new(&tar[..], flate2::Compression::fast())
        .read_to_end(&mut damaged)
        .unwrap();
    damaged
}

proptest! {
    #[test]
    fn no_damage_to_an_archive_panics(
        edits in proptest::collection::vec((0..5 * TAR_BLOCK_BYTES, any::<u8>()), 1..6),
        repairs_checksums: bool,
    ) {
        if let Err(error) = Chart::load(&damaged_archive(&edits, repairs_checksums)) {
            prop_assert!(!error.0.is_empty());
        }
    }

    #[test]
    fn no_set_argument_panics(text in r#"([a.,=\[\]{}\\" é-]|[0-9]{1,6}|null){0,16}"#) {
        use values::SetFlag::{Json, Literal, Typed};
        let values = Map::default();
        for flag in [Typed, Json, Literal] {
            if let Err(error) = values::set(&values, &text, flag) {
                prop_assert!(!error.0.is_empty());
            }
        }
    }
}
