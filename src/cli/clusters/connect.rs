//! `connect`. The command gets a loopback port, behind a CA that lasts as long as it runs, and each connection to that
//! port is one tunnel.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::{StreamExt, TryStreamExt};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use towline_link::net::{self, pipe};
use towline_link::trust::{Authorities, Authority, PeerRole, PrivateKey};
use towline_link::wire::v1::TunnelRequest;
use towline_model::ClusterName;

use super::client::{HubAddress, answer};
use super::output::say;

const LIFETIME: Duration = Duration::from_secs(365 * 86_400);

#[derive(clap::Args)]
pub struct Args {
    cluster: ClusterName,
    /// Such as kubectl or helm, with its arguments
    #[arg(last = true, required = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

async fn open(
    hub: &HubAddress,
    cluster: &ClusterName,
) -> anyhow::Result<impl AsyncRead + AsyncWrite + Unpin + use<>> {
    let (outlet, parts) = pipe::outlet();
    let requests = pipe::Requests::new(
        TunnelRequest {
            cluster: cluster.to_string(),
            ..Default::default()
        },
        parts.map(|data| TunnelRequest {
            cluster: String::new(),
            data,
        }),
    );
    let inbound = answer(hub.connect().await?.0.tunnel(requests)).await?;
    Ok(pipe::join(inbound.map_ok(|part| part.data), outlet))
}

fn kubeconfig(cluster: &ClusterName, port: u16, authority: &Authority) -> anyhow::Result<String> {
    let key = PrivateKey::generate()?;
    let encoded = |pem: &str| BASE64_STANDARD.encode(pem);
    let certificate = authority.certify(PeerRole::Operator, "connect", &key.public()?, LIFETIME)?;
    let server = json!({"server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": encoded(authority.certificate_pem())});
    let user = json!({"client-certificate-data": encoded(&certificate), "client-key-data": encoded(key.pem())});
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": cluster, "cluster": server}],
        "users": [{"name": "towline", "user": user}],
        "contexts": [{"name": cluster, "context": {"cluster": cluster, "user": "towline"}}],
        "current-context": cluster,
    })
    .to_string())
}

pub async fn run(hub: &HubAddress, Args { cluster, command }: Args) -> anyhow::Result<()> {
    // Opened first, so that a refusal is ours to explain and not the command's.
    let mut spare = Some(open(hub, &cluster).await?);
    let authorities = Arc::new(Authorities {
        earlier: Vec::new(),
        current: Authority::from_pem(&Authority::generate_pem()?)?,
    });
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let folder = tempfile::Builder::new()
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()?;
    let path = folder.path().join("kubeconfig");
    towline_hub::write_private(
        &path,
        &kubeconfig(
            &cluster,
            listener.local_addr()?.port(),
            &authorities.current,
        )?,
    )?;
    let mut tls = net::server_config(authorities, Vec::new())?;
    // Without ALPN, clients speak HTTP/1.1.
    tls.alpn_protocols.clear();
    let tls = watch::Sender::new(Arc::new(tls));
    let cluster = &cluster;
    let callers = net::accept(net::sockets(listener), tls.subscribe())
        .filter(|local| std::future::ready(local.get_ref().1.peer_certificates().is_some()));
    let serving = callers.for_each_concurrent(None, |local| {
        let spare = spare.take();
        async move {
            match if let Some(spare) = spare {
                Ok(spare)
            } else {
                open(hub, cluster).await
            } {
                Ok(tunnel) => pipe::splice(local, tunnel).await,
                Err(error) => say(format!("towline: {error:#}")),
            }
        }
    });

    // A terminal sends Ctrl-C to the command too, which decides what it means.
    let _interrupts = signal(SignalKind::interrupt())?;
    let mut terminations = signal(SignalKind::terminate())?;
    let mut child = tokio::process::Command::new(&command[0])
        .args(&command[1..])
        .env("KUBECONFIG", &path)
        .env("KUBECACHEDIR", folder.path().join("cache"))
        .spawn()
        .with_context(|| format!("cannot run {}", command[0].display()))?;
    let id = child.id().and_then(|id| Pid::from_raw(id as i32));
    let mut serving = std::pin::pin!(serving);
    let status = loop {
        tokio::select! {
            status = child.wait() => break status?,
            _ = terminations.recv() => { _ = id.map(|id| kill_process(id, Signal::TERM)); }
            () = &mut serving => anyhow::bail!("the tunnel's port has closed"),
        }
    };
    match status.code().unwrap_or(128 + status.signal().unwrap_or(0)) {
        0 => Ok(()),
        code => Err(super::Exit(code as u8).into()),
    }
}
