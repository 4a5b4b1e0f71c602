//! Images in a real registry, put there and read back with nothing of towline's.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use reqwest::Method;
use serde_json::{Value, json};
use towline_model::Digest;

use super::{Registry, block_on};

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

pub fn untar(path: &Path) -> BTreeMap<String, Vec<u8>> {
    let mut archive = tar::Archive::new(std::fs::File::open(path).unwrap());
    let read = |mut entry: tar::Entry<_>| {
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes).unwrap();
        (entry.path().unwrap().display().to_string(), bytes)
    };
    archive
        .entries()
        .unwrap()
        .map(Result::unwrap)
        .map(read)
        .collect()
}

fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": Digest::of(bytes), "size": bytes.len()})
}

impl Registry {
    fn call(
        &self,
        method: Method,
        url: &str,
        content_type: &str,
        body: Vec<u8>,
    ) -> reqwest::Response {
        let mut client = reqwest::Client::builder().no_proxy();
        let scheme = if self.ca.is_empty() { "http" } else { "https" };
        client = client
            .tls_certs_only(reqwest::Certificate::from_pem_bundle(self.ca.as_bytes()).unwrap());
        let url = if url.starts_with("http") {
            url.to_owned()
        } else {
            format!("{scheme}://{}/v2/{url}", self.address)
        };
        let request = client
            .build()
            .unwrap()
            .request(method, url)
            .basic_auth("robot", Some(&self.password));
        let request = request
            .header("content-type", content_type)
            .header("accept", [INDEX, MANIFEST].join(", "));
        block_on(async { request.body(body).send().await }).unwrap()
    }

    /// Such as `app/manifests/1`.
    pub fn fetch(&self, path: &str) -> Option<Vec<u8>> {
        let response = self.call(Method::GET, path, "text/plain", Vec::new());
        response
            .status()
            .is_success()
            .then(|| block_on(response.bytes()).unwrap().to_vec())
    }

    pub fn push_blob(&self, repository: &str, media_type: &str, bytes: &[u8]) -> Value {
        const RAW: &str = "application/octet-stream";
        let started = self.call(
            Method::POST,
            &format!("{repository}/blobs/uploads/"),
            RAW,
            Vec::new(),
        );
        let url = format!(
            "{}&digest={}",
            started.headers()["location"].to_str().unwrap(),
            Digest::of(bytes)
        );
        self.call(Method::PUT, &url, RAW, bytes.to_vec())
            .error_for_status()
            .unwrap();
        descriptor(media_type, bytes)
    }

    /// With white space that no serialiser would write again.
    fn push_manifest(&self, repository: &str, tag: Option<&str>, manifest: &Value) -> Value {
        let bytes = format!("{manifest:#} \n\t").into_bytes();
        let media_type = manifest["mediaType"].as_str().unwrap();
        let reference = tag.map_or_else(|| Digest::of(&bytes).to_string(), str::to_owned);
        let url = format!("{repository}/manifests/{reference}");
        self.call(Method::PUT, &url, media_type, bytes.clone())
            .error_for_status()
            .unwrap();
        descriptor(media_type, &bytes)
    }

    pub fn push_layer(&self, repository: &str, bytes: &[u8]) -> Value {
        self.push_blob(repository, "application/vnd.oci.image.layer.v1.tar", bytes)
    }

    /// An index of two platforms, which share `layers`. Gives its digest.
    pub fn push_index(
        &self,
        repository: &str,
        tag: &str,
        layers: &[Value],
        config: &Value,
    ) -> String {
        let sums = Vec::from_iter(layers.iter().map(|layer| &layer["digest"]));
        let manifests = ["amd64", "arm64"].map(|architecture| {
            let config = json!({"architecture": architecture, "os": "linux", "config": config, "rootfs": {"type": "layers", "diff_ids": sums}});
            let config = self.push_blob(repository, "application/vnd.oci.image.config.v1+json", config.to_string().as_bytes());
            let manifest = json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers});
            let mut entry = self.push_manifest(repository, None, &manifest);
            entry["platform"] = json!({"architecture": architecture, "os": "linux"});
            entry
        });
        let index = json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests});
        self.push_manifest(repository, Some(tag), &index)["digest"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub fn push_image(&self, repository: &str, tag: &str, layers: &[&[u8]]) -> String {
        let layers = Vec::from_iter(
            layers
                .iter()
                .map(|layer| self.push_layer(repository, layer)),
        );
        self.push_index(repository, tag, &layers, &json!({}))
    }

    /// The first image of a docker-archive, with one more layer that holds `/greeting`.
    pub fn push_archive(
        &self,
        archive: &Path,
        repository: &str,
        tag: &str,
        greeting: &str,
    ) -> String {
        let files = untar(archive);
        let json = |name: &str| serde_json::from_slice::<Value>(&files[name]).unwrap();
        let image = json("manifest.json")[0].take();
        let mut top = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_ustar();
        header.set_size(greeting.len() as u64);
        header.set_mode(0o644);
        top.append_data(&mut header, "greeting", greeting.as_bytes())
            .unwrap();
        let top = top.into_inner().unwrap();
        let layers = image["Layers"]
            .as_array()
            .unwrap()
            .iter()
            .map(|name| &files[name.as_str().unwrap()]);
        let layers = Vec::from_iter(
            layers
                .chain([&top])
                .map(|layer| self.push_layer(repository, layer)),
        );
        self.push_index(
            repository,
            tag,
            &layers,
            &json(image["Config"].as_str().unwrap())["config"],
        )
    }
}
