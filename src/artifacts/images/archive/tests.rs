//! Tests that read small archives in the shapes that real tools write.

use std::io::Write;

use flate2::write::GzEncoder;
use serde_json::{Value, json};

use super::*;
use crate::registry::Manifest;

const LAYER: &[u8] = b"the files of a layer";
const CONTAINERD_NAME: &str = "io.containerd.image.name";
const REFERENCE_NAME: &str = "org.opencontainers.image.ref.name";

/// The content of an archive that a test puts together.
#[derive(Default, Clone)]
struct TestArchive {
    files: BTreeMap<String, Vec<u8>>,
    symlinks: BTreeMap<String, String>,
}

impl TestArchive {
    /// Returns what an old `docker save` writes for an image that has one layer twice.
    fn old_docker(tags: Value) -> Self {
        let mut archive = Self::default();
        let diff_id = Digest::of(LAYER);
        let config = json!({"rootfs": {"diff_ids": [diff_id, diff_id]}});
        let layers = ["a/layer.tar", "b/layer.tar"];
        let list = json!([{"Config": "c.json", "RepoTags": tags, "Layers": layers}]);
        archive.add("c.json", config.to_string());
        archive.add("a/layer.tar", LAYER);
        archive.link("b/layer.tar", "../a/layer.tar");
        archive.add("manifest.json", list.to_string());
        archive
    }

    /// Returns an OCI layout with one image, which has these annotations.
    fn oci(annotations: Value) -> Self {
        let mut archive = Self::default();
        let mut image = archive.add_image(LAYER);
        image["annotations"] = annotations;
        archive.set_index(&[image]);
        archive
    }

    fn add(&mut self, path: &str, content: impl Into<Vec<u8>>) {
        self.files.insert(path.to_owned(), content.into());
    }

    fn link(&mut self, path: &str, target: &str) {
        self.symlinks.insert(path.to_owned(), target.to_owned());
    }

    fn add_blob(&mut self, content: &[u8]) -> Value {
        self.add(&blob_path(content), content);
        json!({"digest": Digest::of(content), "size": content.len()})
    }

    fn add_image(&mut self, layer: &[u8]) -> Value {
        let config = self.add_blob(&config_of(layer));
        let manifest = json!({"config": config, "layers": [self.add_blob(layer)]});
        self.add_blob(manifest.to_string().as_bytes())
    }

    fn set_index(&mut self, entries: &[Value]) {
        self.add("index.json", json!({"manifests": entries}).to_string());
    }

    /// Returns the tar file, with `prefix` before every path.
    fn to_tar(&self, prefix: &str) -> Vec<u8> {
        // The builder would drop a `./` from a path, so the name is written by hand.
        let header_for = |path: &str, size: usize| {
            let mut header = tar::Header::new_ustar();
            let name = format!("{prefix}{path}");
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.set_size(size as u64);
            header
        };
        let mut builder = tar::Builder::new(Vec::new());
        for (path, target) in &self.symlinks {
            let mut header = header_for(path, 0);
            header.set_entry_type(tar::EntryType::Symlink);
            header.set_link_name(target).unwrap();
            header.set_cksum();
            builder.append(&header, io::empty()).unwrap();
        }
        for (path, content) in &self.files {
            let mut header = header_for(path, content.len());
            header.set_cksum();
            builder.append(&header, content.as_slice()).unwrap();
        }
        builder.into_inner().unwrap()
    }

    fn open(&self, name: Option<&str>) -> Result<ImageArchive, ArchiveError> {
        open_bytes(&self.to_tar(""), name)
    }
}

fn config_of(layer: &[u8]) -> Vec<u8> {
    let config = json!({"rootfs": {"diff_ids": [Digest::of(layer)]}});
    config.to_string().into()
}

fn blob_path(content: &[u8]) -> String {
    format!("blobs/sha256/{}", Digest::of(content).hex())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn open_bytes(bytes: &[u8], name: Option<&str>) -> Result<ImageArchive, ArchiveError> {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    ImageArchive::open(file.path(), name)
}

fn read(archive: &ImageArchive, digest: Digest) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut reader = archive.read_blob(digest).unwrap();
    reader.read_to_end(&mut bytes).unwrap();
    bytes
}

/// Returns the images' names or the error, and checks every blob against its digest and size.
fn outcome(result: Result<ImageArchive, ArchiveError>) -> String {
    let archive = match result {
        Ok(archive) => archive,
        Err(error) => return error.to_string(),
    };
    for (digest, size) in archive.images.iter().flat_map(|image| &image.blobs) {
        let bytes = read(&archive, *digest);
        assert_eq!((Digest::of(&bytes), bytes.len() as u64), (*digest, *size));
    }
    let names: Vec<_> = archive.images.into_iter().map(|image| image.name).collect();
    names.join(" ")
}

#[track_caller]
fn assert_outcome(result: Result<ImageArchive, ArchiveError>, expected: &str) {
    let outcome = outcome(result);
    assert!(outcome.contains(expected), "{expected:?} in {outcome:?}");
}

#[test]
fn an_old_docker_archive_gets_a_manifest_however_it_is_packed() {
    let saved = TestArchive::old_docker(json!(["app:1", "r.io/app:2"]));
    for bytes in [
        saved.to_tar(""),
        saved.to_tar("./"),
        gzip(&saved.to_tar("")),
    ] {
        let archive = open_bytes(&bytes, None).unwrap();
        let image = &archive.images[0];
        let manifest = Manifest::parse(read(&archive, image.root).into()).unwrap();
        assert_eq!(manifest.layers.len(), 2);
        assert!(manifest.layers[0].media_type.ends_with(".tar"));
        assert_eq!(image.blobs.len(), 3);
        assert_eq!(outcome(Ok(archive)), "docker.io/library/app:1 r.io/app:2");
    }
}

#[test]
fn a_compressed_layer_keeps_its_compression() {
    let mut saved = TestArchive::old_docker(json!(["app:1"]));
    saved.add("a/layer.tar", gzip(LAYER));
    let archive = saved.open(None).unwrap();
    let manifest = Manifest::parse(read(&archive, archive.images[0].root).into()).unwrap();
    assert!(manifest.layers[0].media_type.ends_with(".tar+gzip"));
}

#[test]
fn a_name_comes_from_the_best_source() {
    let both = json!({CONTAINERD_NAME: "r.io/a:1", REFERENCE_NAME: "r.io/b:1"});
    let pinned = format!("r.io/a@{}", Digest::of(b"other"));
    for (annotations, repo_tags, given, expected) in [
        (both.clone(), json!(["r.io/c:1"]), None, "r.io/a:1"),
        (
            json!({REFERENCE_NAME: "r.io/b:1"}),
            json!(["r.io/c:1"]),
            None,
            "r.io/b:1",
        ),
        (
            json!({REFERENCE_NAME: "1"}),
            json!(["r.io/c:1"]),
            None,
            "r.io/c:1",
        ),
        (
            json!({REFERENCE_NAME: "latest"}),
            json!(null),
            None,
            "pass --name",
        ),
        (json!(null), json!(null), Some("r.io/d"), "r.io/d:latest"),
        (both.clone(), json!(null), Some("r.io/d:1"), "r.io/d:1"),
        (
            both.clone(),
            json!(null),
            Some("R D"),
            "not the name of an image",
        ),
        (both, json!(null), Some(&pinned), "does not fit the image"),
    ] {
        let mut archive = TestArchive::oci(annotations);
        let list = json!([{"Config": blob_path(&config_of(LAYER)), "RepoTags": repo_tags}]);
        archive.add("manifest.json", list.to_string());
        assert_outcome(archive.open(given), expected);
    }
}

#[test]
fn several_images_each_need_a_name_of_their_own() {
    for (second_name, given, expected) in [
        ("r.io/b:1", None, "r.io/a:1 r.io/b:1"),
        ("r.io/b:1", Some("r.io/c"), "this has 2"),
        ("r.io/a:1", None, "two different images called r.io/a:1"),
        ("latest", None, "save that one alone"),
    ] {
        let mut archive = TestArchive::default();
        let mut images = [archive.add_image(b"one"), archive.add_image(b"two")];
        images[0]["annotations"] = json!({REFERENCE_NAME: "r.io/a:1"});
        images[1]["annotations"] = json!({REFERENCE_NAME: second_name});
        archive.set_index(&images);
        assert_outcome(archive.open(given), expected);
    }
}

#[test]
fn an_index_may_lack_all_of_its_platforms_but_one() {
    let mut archive = TestArchive::default();
    let pulled = archive.add_image(LAYER);
    let absent = TestArchive::default().add_image(b"absent");
    let without_layers = archive.add_image(b"not pulled");
    archive.files.remove(&blob_path(b"not pulled"));
    let index = json!({"manifests": [absent, without_layers, pulled]}).to_string();
    let entry = archive.add_blob(index.as_bytes());
    archive.set_index(&[entry]);

    let opened = archive.open(Some("r.io/a:1")).unwrap();
    assert_eq!(opened.images[0].root, Digest::of(index.as_bytes()));
    assert_eq!(opened.images[0].blobs.len(), 6);
    assert_outcome(Ok(opened), "r.io/a:1");

    archive.files.remove(&blob_path(LAYER));
    assert_outcome(archive.open(None), "lacks the layers of every platform");
}

#[test]
fn a_folder_is_read_but_nothing_outside_it() {
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join("layout");
    std::fs::create_dir_all(folder.join("blobs/sha256")).unwrap();
    for (path, content) in TestArchive::oci(json!({REFERENCE_NAME: "r.io/a:1"})).files {
        std::fs::write(folder.join(path), content).unwrap();
    }
    assert_outcome(ImageArchive::open(&folder, None), "r.io/a:1");

    let layer = folder.join(blob_path(LAYER));
    let outside = parent.path().join("outside");
    std::fs::rename(&layer, &outside).unwrap();
    std::os::unix::fs::symlink(&outside, &layer).unwrap();
    assert_outcome(ImageArchive::open(&folder, None), "leads out");
}

#[test]
fn an_archive_that_is_cut_anywhere_says_so() {
    let tar = TestArchive::old_docker(json!(["app:1"])).to_tar("");
    for length in (384..tar.len() - 512).step_by(128) {
        assert_outcome(open_bytes(&tar[..length], None), "cut short");
    }
    let compressed = gzip(&tar);
    for length in [5, compressed.len() / 2, compressed.len() - 1] {
        assert_outcome(open_bytes(&compressed[..length], None), "cut short");
    }
}

#[test]
fn other_files_are_refused() {
    let mut filesystem = TestArchive::default();
    filesystem.link("bin/sh", "/bin/busybox");
    for (bytes, expected) in [
        (Vec::new(), "not a tar archive"),
        (b"text\n".repeat(500), "not a tar archive"),
        (gzip(b"text"), "not a tar archive"),
        (b"\x28\xb5\x2f\xfd".to_vec(), "compressed with zstd"),
        (filesystem.to_tar(""), "not with `docker export`"),
    ] {
        assert_outcome(open_bytes(&bytes, None), expected);
    }
}

#[test]
fn each_fault_in_a_docker_archive_is_named() {
    let saved = TestArchive::old_docker(json!(["app:1"]));
    for (target, expected) in [
        ("../../a/layer.tar", "leads out of the archive"),
        ("/a/layer.tar", "leads out of the archive"),
        ("layer.tar", "in a circle"),
        ("absent", "lacks the layer \"b/layer.tar\""),
        ("../c.json", "does not have the digest"),
    ] {
        let mut archive = saved.clone();
        archive.link("b/layer.tar", target);
        assert_outcome(archive.open(None), expected);
    }
}

#[test]
fn each_fault_in_an_oci_layout_is_named() {
    let mut archive = TestArchive::oci(json!(null));
    archive.add(&blob_path(LAYER), "short");
    assert_outcome(archive.open(None), "has 5 bytes");

    archive.files.remove(&blob_path(LAYER));
    assert_outcome(archive.open(None), "lacks the layer");

    let huge = archive.add_blob(&vec![b' '; (4 << 20) + 1]);
    archive.set_index(&[huge]);
    assert_outcome(archive.open(None), "over 4 MiB");
}
