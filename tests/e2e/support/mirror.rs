//! One agent's image store, and a client that pulls from its mirror as containerd does.

use std::io::Read;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use flate2::read::GzDecoder;
use serde_json::Value;
use tempfile::TempDir;
use towline_artifacts::registry::Reference;
use towline_model::Digest;

use super::{block_on, unique_address};

/// A folder and an address for an agent to store and serve images at.
pub struct Mirror {
    pub address: SocketAddr,
    pub folder: TempDir,
}

impl Mirror {
    pub fn new() -> Self {
        Self {
            address: unique_address(),
            folder: TempDir::new().unwrap(),
        }
    }

    /// Adds the flags that give an agent this store, and an instance name of its own.
    pub fn add_flags<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command
            .args(["--image-listen", &self.address.to_string()])
            .args(["--instance", &format!("agent-{}", self.address.ip())])
            .arg("--image-store")
            .arg(self.folder.path())
    }

    /// Returns where the store has a whole blob, if it has it.
    pub fn file(&self, digest: Digest) -> PathBuf {
        self.folder.path().join("sha256").join(digest.hex())
    }

    /// Reads a path, such as `/v2/app/manifests/1`. It returns `None` unless all of that comes.
    pub fn get(&self, path: &str) -> Option<Vec<u8>> {
        towline_link::net::install_crypto();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let request = client
            .build()
            .unwrap()
            .get(format!("http://{}{path}", self.address));
        block_on(async {
            let response = request.send().await.ok()?.error_for_status().ok()?;
            Some(response.bytes().await.ok()?.to_vec())
        })
    }

    /// Pulls the amd64 build of an image, and checks every digest. It returns the text of the file
    /// `/greeting` in the top layer, or `None` if the mirror lacks any of the image.
    pub fn pull(&self, image: &str) -> Option<String> {
        let name = Reference::parse(image).unwrap();
        let get = |kind: &str, what: &str| {
            let path = format!("/v2/{}/{kind}/{what}?ns={}", name.repository, name.registry);
            let content = self.get(&path)?;
            if what.contains(':') {
                assert_eq!(Digest::of(&content).to_string(), what);
            }
            Some(content)
        };
        let get_described = |kind, descriptor: &Value| {
            let content = get(kind, descriptor["digest"].as_str().unwrap())?;
            assert_eq!(descriptor["size"], content.len());
            Some(content)
        };
        let parse = |content: Vec<u8>| serde_json::from_slice::<Value>(&content).unwrap();

        let mut manifest = parse(get("manifests", &name.digest_or_tag())?);
        if let Some(entries) = manifest["manifests"].as_array() {
            let mut entries = entries.iter();
            let entry = entries.find(|entry| entry["platform"]["architecture"] == "amd64")?;
            manifest = parse(get_described("manifests", entry)?);
        }
        let config = parse(get_described("blobs", &manifest["config"])?);

        let mut tar = Vec::new();
        for (index, layer) in manifest["layers"].as_array().unwrap().iter().enumerate() {
            tar = get_described("blobs", layer)?;
            if layer["mediaType"].as_str().unwrap().ends_with("gzip") {
                let packed = std::mem::take(&mut tar);
                GzDecoder::new(&packed[..]).read_to_end(&mut tar).unwrap();
            }
            assert_eq!(
                config["rootfs"]["diff_ids"][index],
                Digest::of(&tar).to_string()
            );
        }
        let mut archive = tar::Archive::new(&tar[..]);
        let greeting = archive.entries().unwrap().next().unwrap().unwrap();
        Some(std::io::read_to_string(greeting).unwrap())
    }
}
