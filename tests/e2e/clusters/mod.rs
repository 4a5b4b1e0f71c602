//! Tests of clusters and networks as people really have them: with IPv6, behind proxies, under
//! PodSecurity, and with kubeconfigs of every form.

mod ipv6;
mod kubeconfigs;
mod pod_security;
mod proxies;

use std::net::SocketAddr;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

use crate::support::*;

/// Returns the address of the cluster's API server.
fn api_address(cluster: &Cluster) -> SocketAddr {
    let kubeconfig = read_kubeconfig(cluster);
    let server = kubeconfig["clusters"][0]["cluster"]["server"].as_str();
    server.unwrap()["https://".len()..].parse().unwrap()
}

fn read_kubeconfig(cluster: &Cluster) -> Value {
    serde_json::from_slice(&std::fs::read(&cluster.kubeconfig).unwrap()).unwrap()
}

/// Writes the cluster's kubeconfig with `server_fields` merged into its `cluster`. If `user` is not
/// null, it takes the place of the administrator's token.
fn edited_kubeconfig(cluster: &Cluster, server_fields: &Value, user: &Value) -> NamedTempFile {
    let mut kubeconfig = read_kubeconfig(cluster);
    let server = &mut kubeconfig["clusters"][0]["cluster"];
    *server = merged(server, server_fields);
    if !user.is_null() {
        kubeconfig["users"][0]["user"] = user.clone();
    }
    let file = NamedTempFile::new().unwrap();
    serde_json::to_writer(&file, &kubeconfig).unwrap();
    file
}

/// Runs `towline status` for the site, with another kubeconfig and these variables.
fn status_with(site: &Site, kubeconfig: &NamedTempFile, variables: &[(&str, &str)]) -> Outcome {
    let mut command = towline(["status"]);
    command
        .env("TOWLINE_NAMESPACE", &site.state_namespace)
        .env("KUBECONFIG", kubeconfig.path())
        .envs(variables.iter().copied());
    run(&mut command, b"")
}
