//! Makes the clients with which the agent, the bridge and the commands that are run at a site reach
//! the API server. Whatever kubeconfig works for kubectl should work here.
//!
//! `kubeconfig` reads the file, `tls` sets up the certificates, `connector` opens connections, and
//! `service` makes requests on them. They take the place of `kube`'s own client, which refuses
//! certificates that kubectl accepts, and reads `NO_PROXY` in a way of its own.

mod connector;
mod kubeconfig;
mod service;
mod tls;

use std::path::Path;

use anyhow::{Context, anyhow};
use kube::Config;
use kube::config::Kubeconfig;

pub(crate) use self::service::api_service;

/// Returns the agent's configuration: that in `kubeconfig`, or else the pod's own credentials. With
/// those no proxy is used, since a pod's `HTTPS_PROXY` is meant for the hub.
pub fn agent_config(kubeconfig: Option<&Path>) -> anyhow::Result<Config> {
    match kubeconfig {
        Some(path) => from_path(path),
        None => Config::incluster().map_err(|error| {
            anyhow!("no in-cluster credentials ({error}); outside a pod, pass --kubeconfig")
        }),
    }
}

/// Returns a client for a command. Without `kubeconfig`, it looks where kubectl does.
pub fn command_client(kubeconfig: Option<&Path>) -> anyhow::Result<kube::Client> {
    let config = match kubeconfig {
        Some(path) => from_path(path)?,
        None => from_environment()?,
    };
    client(&config)
}

/// Makes a client with connections of its own.
pub(crate) fn client(config: &Config) -> anyhow::Result<kube::Client> {
    let service = api_service(config)?;
    Ok(kube::Client::new(service, &config.default_namespace))
}

/// Returns `config` without the kubeconfig's `as` and the fields that go with it, for a client that
/// sets the impersonation headers itself.
pub(crate) fn without_impersonation(config: &Config) -> Config {
    let mut config = config.clone();
    config.auth_info.impersonate = None;
    config.auth_info.impersonate_uid = None;
    config.auth_info.impersonate_groups = None;
    config.auth_info.impersonate_user_extra = None;
    config
}

fn from_path(path: &Path) -> anyhow::Result<Config> {
    let kubeconfig =
        Kubeconfig::read_from(path).with_context(|| format!("cannot read {}", path.display()))?;
    from_kubeconfig(&kubeconfig)
}

fn from_environment() -> anyhow::Result<Config> {
    match Kubeconfig::read() {
        Ok(kubeconfig) => from_kubeconfig(&kubeconfig),
        Err(error) => Config::incluster()
            .map_err(|_| anyhow!("{error}; pass --kubeconfig, or set KUBECONFIG")),
    }
}

fn from_kubeconfig(kubeconfig: &Kubeconfig) -> anyhow::Result<Config> {
    kubeconfig::current_config(kubeconfig).context("cannot use the kubeconfig")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_part_of_a_kubeconfigs_impersonation_is_left() {
        let mut config = Config::new("https://api.invalid".parse().unwrap());
        let user = r#"{"as":"a", "as-uid":"1", "as-groups":["g"], "as-user-extra":{"k":["v"]}}"#;
        config.auth_info = serde_json::from_str(user).unwrap();

        let left = serde_json::to_string(&without_impersonation(&config).auth_info);
        assert_eq!(left.unwrap(), "{}");
    }
}
