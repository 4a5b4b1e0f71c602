//! The flags that several commands share, and the reading of the files that flags name.

pub mod duration;
pub mod files;
pub mod kinds;
pub mod manifest_files;
pub mod passphrase;
pub mod quantities;
pub mod values;

use std::path::PathBuf;

use towline_agent::local::AgentLocator;
use towline_agent::release::Redactor;
use towline_artifacts::workloads::WorkloadOptions;
use towline_hub::store::DatabaseLocation;
use towline_link::client::HubAddress;
use towline_link::net::WebCa;
use towline_model::Namespace;

use super::exit::usage_error;
use super::output::plan_display;

// The global flags, which say how to reach the hub.
#[derive(clap::Args)]
pub struct HubAccessArgs {
    /// The operator config that says how to reach the hub [default: ~/.config/towline/config.yaml]
    #[arg(long, global = true, env = "TOWLINE_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,
    /// CA certificates in PEM to trust beside the system's, for a wss:// hub or an https:// proxy
    #[arg(long, global = true, env = "TOWLINE_WEB_CA", value_name = "FILE")]
    web_ca: Option<PathBuf>,
}

impl HubAccessArgs {
    /// Reads the file of `--web-ca`. The operator config is read later, on each connection.
    pub fn address(&self) -> anyhow::Result<HubAddress> {
        Ok(HubAddress {
            config: self.config.clone(),
            web_ca: WebCa::read(self.web_ca.as_deref())?,
            urls: Vec::new(),
            plan_display: plan_display(),
        })
    }
}

// Says which database a hub uses.
#[derive(clap::Args)]
pub struct DatabaseArgs {
    /// Use this PostgreSQL database instead of SQLite; all replicas need the same URL and the same
    /// keys
    #[arg(
        long,
        env = "TOWLINE_DATABASE_URL",
        value_name = "postgres://...",
        hide_env_values = true
    )]
    database_url: Option<String>,
}

impl DatabaseArgs {
    /// Returns `None` for SQLite. The URL is parsed here, because clap's error would show its
    /// password.
    pub fn location(&self) -> anyhow::Result<Option<DatabaseLocation>> {
        let Some(url) = &self.database_url else {
            return Ok(None);
        };
        Ok(Some(url.parse().map_err(usage_error)?))
    }
}

// Says where a command that runs at a site finds the agent.
#[derive(clap::Args)]
pub struct AgentLocationArgs {
    /// The site's kubeconfig [default: KUBECONFIG, then ~/.kube/config, then the pod's own
    /// credentials]
    #[arg(long, env = "TOWLINE_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The agent's namespace [default: towline-system, or the only one that has an agent]
    #[arg(long, env = "TOWLINE_NAMESPACE", value_name = "NAMESPACE")]
    agent_namespace: Option<Namespace>,
}

impl AgentLocationArgs {
    pub fn locator(&self) -> AgentLocator {
        AgentLocator {
            kubeconfig: self.kubeconfig.clone(),
            namespace: self.agent_namespace.clone(),
        }
    }
}

// Says how releases are rendered when their images are looked for.
#[derive(clap::Args)]
pub struct WorkloadArgs {
    /// Render for this Kubernetes version [default: the one that the site last reported]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// Go on without the releases that the hub cannot assign
    #[arg(long)]
    partial: bool,
}

impl WorkloadArgs {
    /// Returns options that hide values in error messages just as the agent does.
    pub fn options(&self) -> WorkloadOptions {
        WorkloadOptions {
            kube_version: self.kube_version.clone(),
            allow_partial: self.partial,
            redact: |release, message| Redactor::for_release(release).redact(message),
        }
    }
}

// Says which image registries need no valid TLS.
#[derive(clap::Args)]
pub struct RegistryArgs {
    /// A registry that may have any certificate, or no TLS; repeatable
    #[arg(long, value_name = "HOST:PORT")]
    pub insecure_registry: Vec<String>,
}
