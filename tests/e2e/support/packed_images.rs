//! Builds images whose layers are compressed tar archives, as real ones are.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use towline_model::Digest;

use super::Registry;

const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar+gzip";

/// One layer, in both of its forms.
#[derive(Clone)]
pub struct PackedLayer {
    pub tar: Vec<u8>,
    pub gzip: Vec<u8>,
}

impl PackedLayer {
    /// Compresses a tar archive.
    pub fn of_tar(tar: Vec<u8>) -> Self {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        encoder.write_all(&tar).unwrap();
        let gzip = encoder.finish().unwrap();
        Self { tar, gzip }
    }

    /// Makes a layer with the files `/payload` and `/greeting`. Two with the same payload differ
    /// little, and so make a small delta.
    pub fn of(payload: &[u8], greeting: &str) -> Self {
        let mut archive = tar::Builder::new(Vec::new());
        for (path, content) in [("greeting", greeting.as_bytes()), ("payload", payload)] {
            let mut header = tar::Header::new_ustar();
            header.set_size(content.len() as u64);
            header.set_mode(0o644);
            archive.append_data(&mut header, path, content).unwrap();
        }
        Self::of_tar(archive.into_inner().unwrap())
    }

    /// Returns the digest by which a manifest names the layer.
    pub fn digest(&self) -> Digest {
        Digest::of(&self.gzip)
    }
}

impl Registry {
    /// Uploads an index, and returns its digest. Its amd64 image has `layers`, and its arm64 image
    /// has only [`Self::arm64_layer`].
    pub fn push_packed(&self, repository: &str, tag: &str, layers: &[&PackedLayer]) -> String {
        let push = |architecture, layers: &[&PackedLayer]| {
            let mut descriptors = Vec::new();
            let mut unpacked = Vec::new();
            for layer in layers {
                descriptors.push(self.push_blob(repository, LAYER_TYPE, &layer.gzip));
                unpacked.push(json!(Digest::of(&layer.tar)));
            }
            let config = json!({"Env": ["PATH=/bin"]});
            self.push_platform_of(repository, architecture, &descriptors, &unpacked, &config)
        };
        let entries = [
            &push("amd64", layers),
            &push("arm64", &[&Self::arm64_layer()]),
        ];
        let index = self.push_index_of(repository, Some(tag), &entries);
        index["digest"].as_str().unwrap().to_owned()
    }

    /// Returns the layer that no amd64 site needs.
    pub fn arm64_layer() -> PackedLayer {
        PackedLayer::of(b"", "only for arm64")
    }
}
