//! Turns the current context of a kubeconfig into a client's configuration, as kubectl does.

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::Uri;
use kube::Config;
use kube::config::{AuthInfo, Cluster, Kubeconfig};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use towline_link::net;

pub fn current_config(kubeconfig: &Kubeconfig) -> anyhow::Result<Config> {
    let context_name = non_empty(&kubeconfig.current_context)
        .context("it has no current-context; choose one with `kubectl config use-context`")?;
    let mut contexts = kubeconfig.contexts.iter();
    let context = contexts
        .find(|named| named.name == context_name)
        .and_then(|named| named.context.as_ref())
        .with_context(|| format!("it lacks its current context, {context_name}"))?;
    let mut clusters = kubeconfig.clusters.iter();
    let cluster = clusters
        .find(|named| named.name == context.cluster)
        .and_then(|named| named.cluster.as_ref())
        .with_context(|| format!("it lacks the cluster {}", context.cluster))?;

    let mut config = Config::new(server_url(cluster)?);
    if let Some(namespace) = non_empty(&context.namespace) {
        config.default_namespace = namespace.to_owned();
    }
    config.root_cert = authorities(cluster)?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.tls_server_name = non_empty(&cluster.tls_server_name).map(str::to_owned);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.proxy_url = proxy_url(cluster, &config.cluster_url)?;
    config.auth_info = user(kubeconfig, context.user.as_deref(), cluster)?;
    Ok(config)
}

/// A field that is empty counts as missing.
pub fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

/// Reads the field `NAME-data`, which is in base64, or else the file that the field `NAME` names.
pub fn read_data_or_file(
    name: &str,
    data: Option<&str>,
    path: &Option<String>,
) -> anyhow::Result<Option<Vec<u8>>> {
    if let Some(data) = data.filter(|data| !data.is_empty()) {
        // The `base64` command wraps its lines.
        let joined: String = data.split_whitespace().collect();
        // The decoder's own error could quote a part of a key.
        let decoded = BASE64_STANDARD.decode(joined).ok();
        let content = decoded.with_context(|| format!("{name}-data is not base64"))?;
        return Ok(Some(content));
    }
    // `kube` has put the kubeconfig's folder in front of each relative path, even an empty one.
    let Some(path) = non_empty(path).filter(|path| !path.ends_with('/')) else {
        return Ok(None);
    };
    let content = std::fs::read(path).with_context(|| format!("cannot read the {name} {path}"))?;
    Ok(Some(content))
}

/// Returns the certificates in the PEM of the field `name`. There must be at least one.
pub fn certificates(name: &str, pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let parsed: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem).collect();
    let certificates = parsed.unwrap_or_default();
    ensure!(
        !certificates.is_empty(),
        "the {name} is not a certificate in PEM"
    );
    Ok(certificates)
}

fn server_url(cluster: &Cluster) -> anyhow::Result<Uri> {
    let server = non_empty(&cluster.server).context("its cluster has no server")?;
    let url = server.parse::<Uri>().ok();
    url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
        .context(
            "its server is not a URL; write https://HOST:PORT, with an IPv6 address in brackets",
        )
}

fn authorities(cluster: &Cluster) -> anyhow::Result<Option<Vec<Vec<u8>>>> {
    const FIELD: &str = "certificate-authority";
    let data = cluster.certificate_authority_data.as_deref();
    let Some(pem) = read_data_or_file(FIELD, data, &cluster.certificate_authority)? else {
        return Ok(None);
    };
    let authorities = certificates(FIELD, &pem)?;
    Ok(Some(authorities.iter().map(|der| der.to_vec()).collect()))
}

/// Returns the cluster's `proxy-url`, to which `NO_PROXY` does not apply, or else the environment's
/// proxy.
fn proxy_url(cluster: &Cluster, server: &Uri) -> anyhow::Result<Option<Uri>> {
    if let Some(proxy) = non_empty(&cluster.proxy_url) {
        return Ok(Some(proxy.parse().context("its proxy-url is not a URL")?));
    }
    let server = server
        .to_string()
        .parse()
        .context("its server is not a URL")?;
    let proxy = net::proxy_for_api_server(&server).map(|proxy| proxy.as_str().parse());
    proxy.transpose().context("HTTPS_PROXY is not a URL")
}

/// Returns the credentials of the user `name`. Without such a user, requests are anonymous.
fn user(
    kubeconfig: &Kubeconfig,
    name: Option<&str>,
    cluster: &Cluster,
) -> anyhow::Result<AuthInfo> {
    let mut users = kubeconfig.auth_infos.iter();
    let mut user = users
        .find(|named| Some(named.name.as_str()) == name)
        .and_then(|named| named.auth_info.clone())
        .unwrap_or_default();
    if let Some(plugin) = &mut user.exec
        && plugin.provide_cluster_info
    {
        plugin.cluster = Some(cluster.try_into()?);
    }
    Ok(user)
}
