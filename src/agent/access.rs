//! Finds the credentials with which the agent, and the commands that are run at a site, reach the
//! API server.

use std::path::Path;

use anyhow::{Context, anyhow};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use towline_link::net;

/// Returns the agent's configuration: that in `kubeconfig`, or else the pod's own credentials.
pub async fn agent_config(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    match kubeconfig {
        Some(path) => from_path(path).await,
        None => Config::incluster().map_err(|error| {
            anyhow!("no in-cluster credentials ({error}); outside a pod, pass --kubeconfig")
        }),
    }
}

/// Returns a client for a command. Without `kubeconfig`, it looks where kubectl does.
pub async fn command_client(kubeconfig: Option<&Path>) -> anyhow::Result<kube::Client> {
    let config = match kubeconfig {
        Some(path) => from_path(path).await?,
        None => from_environment().await?,
    };
    config
        .try_into()
        .context("cannot set up the Kubernetes client")
}

/// Returns `config` without the kubeconfig's `as` and `as-groups`, for a client that sets the
/// impersonation headers itself.
pub(crate) fn without_impersonation(config: &Config) -> Config {
    let mut config = config.clone();
    config.auth_info.impersonate = None;
    config.auth_info.impersonate_groups = None;
    config
}

async fn from_path(path: &Path) -> anyhow::Result<Config> {
    let kubeconfig =
        Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
    from_kubeconfig(kubeconfig).await
}

async fn from_environment() -> anyhow::Result<Config> {
    match Kubeconfig::read() {
        Ok(kubeconfig) => from_kubeconfig(kubeconfig).await,
        Err(error) => Config::incluster()
            .map_err(|_| anyhow!("{error}; pass --kubeconfig, or set KUBECONFIG")),
    }
}

async fn from_kubeconfig(kubeconfig: Kubeconfig) -> anyhow::Result<Config> {
    let names_a_proxy = kubeconfig
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref())
        .any(|cluster| cluster.proxy_url.is_some());
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
        .await
        .context("cannot use the kubeconfig")?;

    // HTTPS_PROXY is meant for the hub. Like kubectl, the agent reaches a local API server
    // directly.
    if !names_a_proxy && config.cluster_url.host().is_some_and(net::is_loopback) {
        config.proxy_url = None;
    }
    Ok(config)
}
