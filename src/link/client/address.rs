//! Reads the operator config, and dials the hub that it names.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use towline_render::yaml;

use super::calls::HubClient;
use super::error::{ClientError, ConfigError, Unreachable};
use super::progress::NewPlanDisplay;
use crate::net::{self, HubCredentials, HubUrl, ProxyPolicy, TlsConfigError, WebCa};
use crate::trust::{self, Fingerprint, OperatorConfig};

/// The path of the operator config, within the home directory, if none is given.
const DEFAULT_CONFIG_PATH: &str = ".config/towline/config.yaml";
const MAX_CONFIG_BYTES: u64 = 1 << 20;

/// Says how to reach the hub. The config is read anew for each connection.
pub struct HubAddress {
    /// The operator config. `None` means the default path, and `-` means standard input.
    pub config: Option<PathBuf>,
    /// More CAs to trust for a `wss://` hub or an `https://` proxy.
    pub web_ca: WebCa,
    /// If this is not empty, these addresses are dialled in place of those in the config.
    pub urls: Vec<HubUrl>,
    /// How to show the progress of a call whose plan is long. `None` shows nothing.
    pub plan_display: Option<NewPlanDisplay>,
}

/// An operator config that has been checked.
struct LoadedConfig {
    urls: Vec<HubUrl>,
    credentials: HubCredentials,
}

impl HubAddress {
    /// Dials each of the hub's addresses in turn, and returns the first connection that works.
    pub async fn connect(&self) -> Result<HubClient, ClientError> {
        let config = self.load_config()?;
        let urls = if self.urls.is_empty() {
            config.urls
        } else {
            self.urls.clone()
        };

        let mut failures = Vec::new();
        for url in urls {
            let url = url.with_web_ca(&self.web_ca);
            match net::dial(&url, &config.credentials, ProxyPolicy::ExceptLoopback).await {
                Ok(channel) => return Ok(HubClient::new(channel, self.plan_display)),
                Err(error) => failures.push(error.to_string()),
            }
        }

        let message = format!(
            "{}; check that the hub runs, and `hubs` in {}",
            failures.join("; "),
            self.config_path().display()
        );
        Err(Unreachable(message).into())
    }

    /// Checks the operator config without connecting, and returns the addresses in it.
    pub fn configured_urls(&self) -> Result<Vec<HubUrl>, ClientError> {
        Ok(self.load_config()?.urls)
    }

    fn config_path(&self) -> PathBuf {
        if let Some(path) = &self.config {
            return path.clone();
        }
        let home = std::env::home_dir().unwrap_or_default();
        home.join(DEFAULT_CONFIG_PATH)
    }

    fn load_config(&self) -> Result<LoadedConfig, ClientError> {
        let path = self.config_path();
        load_config(&path).map_err(|problem| ClientError::Config { path, problem })
    }
}

fn load_config(path: &Path) -> Result<LoadedConfig, ConfigError> {
    let text = yaml::decode(&read_config(path)?)?;
    let fields = yaml::parse_mapping(&text, &mut yaml::Budget::default())?;

    // Serde's message is dropped, because it could quote the private key.
    let config: OperatorConfig =
        serde_json::from_value(fields.into()).map_err(|_| ConfigError::WrongFields)?;
    if config.kind != OperatorConfig::KIND || config.hubs.is_empty() {
        return Err(ConfigError::WrongFields);
    }
    if config.api_version != OperatorConfig::API_VERSION {
        return Err(ConfigError::WrongApiVersion);
    }

    let mut urls = Vec::new();
    for url in &config.hubs {
        urls.push(url.parse()?);
    }
    let credentials = credentials_of(&config).map_err(ConfigError::Credentials)?;
    Ok(LoadedConfig { urls, credentials })
}

fn credentials_of(config: &OperatorConfig) -> Result<HubCredentials, TlsConfigError> {
    let authority = Fingerprint::of(&trust::certificate_from_pem(&config.ca)?);
    HubCredentials::new(authority, Some((&config.certificate, &config.key)))
}

fn read_config(path: &Path) -> io::Result<Vec<u8>> {
    // A command that reconnects loads its config again, and standard input can be read only once.
    static STDIN: LazyLock<io::Result<Vec<u8>>> = LazyLock::new(|| read_limited(io::stdin()));

    if path != Path::new("-") {
        return read_limited(File::open(path)?);
    }
    match &*STDIN {
        Ok(bytes) => Ok(bytes.clone()),
        Err(error) => Err(io::Error::new(error.kind(), error.to_string())),
    }
}

fn read_limited(input: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_CONFIG_BYTES).read_to_end(&mut bytes)?;
    Ok(bytes)
}
