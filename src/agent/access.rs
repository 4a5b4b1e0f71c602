//! How the agent, and the commands that are run at a site, reach the API server.

use std::path::Path;

use anyhow::{Context, anyhow};
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};
use towline_link::net;

/// Without a file, the pod's own credentials.
pub async fn for_agent(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    match kubeconfig {
        Some(path) => {
            from_file(
                Kubeconfig::read_from(path)
                    .with_context(|| format!("cannot read {}", path.display()))?,
            )
            .await
        }
        None => Config::incluster().map_err(|error| {
            anyhow!("no in-cluster credentials ({error}); outside a pod, pass --kubeconfig")
        }),
    }
}

/// Without a file, it looks where kubectl does.
pub async fn for_person(kubeconfig: Option<&Path>) -> anyhow::Result<kube::Client> {
    let config = match (kubeconfig, Kubeconfig::read()) {
        (Some(_), _) => for_agent(kubeconfig).await?,
        (None, Ok(file)) => from_file(file).await?,
        (None, Err(error)) => Config::incluster()
            .map_err(|_| anyhow!("{error}; pass --kubeconfig, or set KUBECONFIG"))?,
    };
    config
        .try_into()
        .context("cannot set up the Kubernetes client")
}

async fn from_file(file: Kubeconfig) -> anyhow::Result<Config> {
    let names_a_proxy = file
        .clusters
        .iter()
        .filter_map(|named| named.cluster.as_ref())
        .any(|cluster| cluster.proxy_url.is_some());
    let mut config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default())
        .await
        .context("cannot use the kubeconfig")?;
    // HTTPS_PROXY is set for the hub's sake. Like kubectl, reach a local API server directly.
    if !names_a_proxy && config.cluster_url.host().is_some_and(net::is_loopback) {
        config.proxy_url = None;
    }
    Ok(config)
}
