//! A real S3 server, which is SeaweedFS, with one bucket and one login.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use super::{Daemon, block_on, eventually, unique_address};

const BUCKET: &str = "blobs";
const KEY_ID: &str = "hub";
const SECRET_KEY: &str = "a-key-that-no-site-may-see";

/// The running server. Anyone may use it, but a request that is signed must be signed correctly.
pub struct ObjectStorage {
    address: SocketAddr,
    _process: Daemon,
    _folder: TempDir,
}

impl ObjectStorage {
    pub fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let actions = ["Admin", "Read", "Write", "List"];
        let credentials = json!({"accessKey": KEY_ID, "secretKey": SECRET_KEY});
        let identities = json!({"identities": [
            {"name": "hub", "credentials": [credentials], "actions": actions},
            {"name": "anonymous", "actions": actions},
        ]});
        std::fs::write(folder.path().join("s3.json"), identities.to_string()).unwrap();

        // No other test has this IP address, so the default ports are free on it.
        let ip = unique_address().ip();
        let mut command = Command::new("weed");
        command
            .args(["server", "-dir=.", "-s3", "-s3.config=s3.json"])
            .args([format!("-ip={ip}"), format!("-ip.bind={ip}")])
            .args(["-master.telemetry=false", "-master.raftHashicorp"])
            .args([
                "-master.volumeSizeLimitMB=64",
                "-volume.max=50",
                "-volume.minFreeSpace=0",
            ])
            .arg("-filer.localSocket=filer.sock")
            .arg("-s3.localSocket=s3.sock")
            .current_dir(&folder);
        let storage = Self {
            address: SocketAddr::new(ip, 8333),
            _process: Daemon::start(&mut command),
            _folder: folder,
        };
        eventually(|| storage.send(reqwest::Method::PUT, ""), Option::is_some);
        storage
    }

    /// Returns the variables that make a hub keep its blobs here, under the prefix `fleet`.
    pub fn hub_variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("TOWLINE_BLOB_STORE", format!("s3://{BUCKET}/fleet")),
            ("AWS_ENDPOINT_URL", format!("http://{}", self.address)),
            ("AWS_ACCESS_KEY_ID", KEY_ID.to_owned()),
            ("AWS_SECRET_ACCESS_KEY", SECRET_KEY.to_owned()),
        ]
    }

    /// Returns the bucket's listing, in XML.
    pub fn listing(&self) -> String {
        self.send(reqwest::Method::GET, "?list-type=2").unwrap()
    }

    fn send(&self, method: reqwest::Method, query: &str) -> Option<String> {
        towline_link::net::install_crypto();
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]);
        let url = format!("http://{}/{BUCKET}{query}", self.address);
        let request = client.build().unwrap().request(method, url);
        block_on(async {
            request
                .send()
                .await
                .ok()?
                .error_for_status()
                .ok()?
                .text()
                .await
                .ok()
        })
    }
}
