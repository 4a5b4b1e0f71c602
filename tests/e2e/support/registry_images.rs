//! Pushes container images and indexes to a real registry and reads them back. It makes the HTTP
//! calls itself, so that towline's own registry client is not checked against itself.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use reqwest::Method;
use serde_json::{Value, json};
use towline_model::Digest;

use super::{Registry, block_on, chart};

const INDEX_TYPE: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG_TYPE: &str = "application/vnd.oci.image.config.v1+json";
const LAYER_TYPE: &str = "application/vnd.oci.image.layer.v1.tar";
const BYTES_TYPE: &str = "application/octet-stream";

impl Registry {
    /// Reads a path under `/v2/`, such as `app/manifests/1`. It returns `None` if that is refused.
    pub fn fetch(&self, path: &str) -> Option<Vec<u8>> {
        let response = self.send(Method::GET, path, "text/plain", Vec::new());
        if !response.status().is_success() {
            return None;
        }
        Some(block_on(response.bytes()).unwrap().to_vec())
    }

    /// Uploads a blob, and returns its OCI descriptor.
    pub fn push_blob(&self, repository: &str, media_type: &str, bytes: &[u8]) -> Value {
        let uploads = format!("{repository}/blobs/uploads/");
        let started = self.send(Method::POST, &uploads, BYTES_TYPE, Vec::new());
        let location = started.headers()["location"].to_str().unwrap();
        let url = format!("{location}&digest={}", Digest::of(bytes));
        self.send(Method::PUT, &url, BYTES_TYPE, bytes.to_vec())
            .error_for_status()
            .unwrap();
        descriptor(media_type, bytes)
    }

    /// Uploads an uncompressed layer, and returns its OCI descriptor.
    pub fn push_layer(&self, repository: &str, bytes: &[u8]) -> Value {
        self.push_blob(repository, LAYER_TYPE, bytes)
    }

    /// Uploads an index of an amd64 and an arm64 image, and returns its digest. Both images have
    /// the layers that `layers` describes, and the runtime settings in `config`.
    pub fn push_index(
        &self,
        repository: &str,
        tag: &str,
        layers: &[Value],
        config: &Value,
    ) -> String {
        let manifests = ["amd64", "arm64"]
            .map(|architecture| self.push_platform(repository, architecture, layers, config));
        let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": manifests});
        let descriptor = self.push_manifest(repository, Some(tag), &index);
        descriptor["digest"].as_str().unwrap().to_owned()
    }

    /// Uploads these layers and an index of two platforms, and returns the index's digest.
    pub fn push_image(&self, repository: &str, tag: &str, layers: &[&[u8]]) -> String {
        let layers: Vec<_> = layers
            .iter()
            .map(|layer| self.push_layer(repository, layer))
            .collect();
        self.push_index(repository, tag, &layers, &json!({}))
    }

    /// Uploads the first image of a docker-archive, with one more layer that holds the file
    /// `/greeting`. It returns the index's digest.
    pub fn push_archive(
        &self,
        archive: &Path,
        repository: &str,
        tag: &str,
        greeting: &str,
    ) -> String {
        let files = untar(archive);
        let read_json = |name: &str| serde_json::from_slice::<Value>(&files[name]).unwrap();
        let image = read_json("manifest.json")[0].take();

        let mut layers = Vec::new();
        for name in image["Layers"].as_array().unwrap() {
            layers.push(self.push_layer(repository, &files[name.as_str().unwrap()]));
        }
        layers.push(self.push_layer(repository, &greeting_layer(greeting)));

        let config = read_json(image["Config"].as_str().unwrap());
        self.push_index(repository, tag, &layers, &config["config"])
    }

    /// Uploads an index of these entries, and returns its own entry for another.
    pub fn push_index_of(&self, repository: &str, tag: Option<&str>, entries: &[&Value]) -> Value {
        let index = json!({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": entries});
        self.push_manifest(repository, tag, &index)
    }

    /// Puts an empty chart of any name in `charts/app`, and returns its entry for an index.
    pub fn push_chart(&self, tag: Option<&str>, name: &str, version: &str) -> Value {
        let push_blob = |media_type, bytes: &[u8]| self.push_blob("charts/app", media_type, bytes);
        let config = json!({"name": name, "version": version}).to_string();
        let archive = chart(name, version, &[]);
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": push_blob("application/vnd.cncf.helm.config.v1+json", config.as_bytes()),
            "layers": [push_blob("application/vnd.cncf.helm.chart.content.v1.tar+gzip", &archive)],
        });
        self.push_manifest("charts/app", tag, &manifest)
    }

    /// Uploads the config and manifest of one platform, and returns its entry for an index.
    pub fn push_platform(
        &self,
        repository: &str,
        architecture: &str,
        layers: &[Value],
        config: &Value,
    ) -> Value {
        let layer_digests: Vec<_> = layers.iter().map(|layer| layer["digest"].clone()).collect();
        self.push_platform_of(repository, architecture, layers, &layer_digests, config)
    }

    /// Like [`Self::push_platform`], for layers that have `layer_digests` once they are unpacked.
    pub fn push_platform_of(
        &self,
        repository: &str,
        architecture: &str,
        layers: &[Value],
        layer_digests: &[Value],
        config: &Value,
    ) -> Value {
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": config,
            "rootfs": {"type": "layers", "diff_ids": layer_digests},
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "config": self.push_blob(repository, CONFIG_TYPE, config.to_string().as_bytes()),
            "layers": layers,
        });
        let mut entry = self.push_manifest(repository, None, &manifest);
        entry["platform"] = json!({"architecture": architecture, "os": "linux"});
        entry
    }

    /// Uploads a manifest under `tag`, or else under its digest. It gets white space that no
    /// serialiser would write, so that a copy has the same digest only if it has the same bytes.
    fn push_manifest(&self, repository: &str, tag: Option<&str>, manifest: &Value) -> Value {
        let bytes = format!("{manifest:#} \n\t").into_bytes();
        let media_type = manifest["mediaType"].as_str().unwrap();
        let reference = tag.map_or_else(|| Digest::of(&bytes).to_string(), str::to_owned);
        let path = format!("{repository}/manifests/{reference}");
        self.send(Method::PUT, &path, media_type, bytes.clone())
            .error_for_status()
            .unwrap();
        descriptor(media_type, &bytes)
    }

    /// Sends a request to `target`, which is a whole URL or a path under `/v2/`.
    fn send(
        &self,
        method: Method,
        target: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> reqwest::Response {
        let scheme = if self.ca.is_empty() { "http" } else { "https" };
        let url = if target.starts_with("http") {
            target.to_owned()
        } else {
            format!("{scheme}://{}/v2/{target}", self.address)
        };
        // This may be the first use of TLS in the test's process.
        towline_link::net::install_crypto();
        let trusted = reqwest::Certificate::from_pem_bundle(self.ca.as_bytes()).unwrap();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only(trusted)
            .build()
            .unwrap();
        let request = client
            .request(method, url)
            .basic_auth("robot", Some(&self.password))
            .header("content-type", content_type)
            .header("accept", [INDEX_TYPE, MANIFEST_TYPE].join(", "))
            .body(body);
        block_on(async { request.send().await }).unwrap()
    }
}

/// Reads every file of an uncompressed tar archive, by its path.
pub fn untar(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut archive = tar::Archive::new(std::fs::File::open(path).unwrap());
    let mut files = BTreeMap::new();
    for entry in archive.entries().unwrap() {
        let mut entry = entry.unwrap();
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        files.insert(entry.path().unwrap().display().to_string(), bytes);
    }
    files
}

fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": Digest::of(bytes), "size": bytes.len()})
}

fn greeting_layer(greeting: &str) -> Vec<u8> {
    let mut header = tar::Header::new_ustar();
    header.set_size(greeting.len() as u64);
    header.set_mode(0o644);
    let mut layer = tar::Builder::new(Vec::new());
    layer
        .append_data(&mut header, "greeting", greeting.as_bytes())
        .unwrap();
    layer.into_inner().unwrap()
}
