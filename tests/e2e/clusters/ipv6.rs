//! Tests of IPv6 addresses, and of ports that serve both families.

use std::io::Write;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};

use super::*;

const BOTH_LOOPBACKS: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::LOCALHOST),
    IpAddr::V6(Ipv6Addr::LOCALHOST),
];

/// Returns a port that is free on every address. It is below the range that the kernel hands out,
/// and apart from those of the other tests.
fn free_port() -> u16 {
    let ports = std::iter::repeat_with(|| rand::random_range(12_000..19_000));
    let mut free = ports.filter(|port| TcpListener::bind((Ipv6Addr::UNSPECIFIED, *port)).is_ok());
    free.next().unwrap()
}

fn ipv6_address() -> SocketAddr {
    (Ipv6Addr::LOCALHOST, free_port()).into()
}

fn http_get(address: SocketAddr, path: &str) -> String {
    let mut socket = eventually(|| TcpStream::connect(address), Result::is_ok).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n").unwrap();
    std::io::read_to_string(socket).unwrap()
}

#[test]
fn a_port_without_a_host_serves_both_families() {
    let folder = tempfile::tempdir().unwrap();
    let [port, web_port, metrics_port, page_port] = std::array::from_fn(|_| free_port());
    let mut command = towline(["hub", "--data-dir"]);
    command
        .arg(folder.path())
        .arg(format!("--listen=:{port}"))
        .arg(format!("--web-listen=:{web_port}"))
        .arg(format!("--metrics-listen=:{metrics_port}"));
    let hub = Daemon::start(&mut command);
    hub.await_log("the hub listens");

    // The admin config names the loopback address that every machine has.
    let config_path = folder.path().join("admin.yaml");
    let config = std::fs::read_to_string(&config_path).unwrap();
    let configured_url = format!("https://127.0.0.1:{port}");
    assert_contains(&config, &configured_url);

    let mut command = towline(["ui", &format!("--listen=:{page_port}")]);
    let page = Daemon::start(command.env("TOWLINE_CONFIG", &config_path));
    page.await_log("whoever has this URL");
    let page_log = page.log();
    let secret = page_log.split('/').nth(3).unwrap();

    for ip in BOTH_LOOPBACKS {
        let at = |port| SocketAddr::new(ip, port);
        for url in [
            format!("https://{}", at(port)),
            format!("ws://{}/a", at(web_port)),
        ] {
            let config = config.replace(&configured_url, &url);
            let mut command = towline(["get", "clusters", "--config=-"]);
            run(&mut command, config.as_bytes()).ok();
        }
        assert_contains(http_get(at(metrics_port), "/healthz"), "200 OK");
        assert_contains(http_get(at(page_port), &format!("/{secret}/")), "200 OK");
    }
}

#[test]
fn a_fleet_works_with_ipv6_addresses_alone() {
    let (cluster, _control_plane) = Cluster::start_private_with(&["--ipv6"]);
    assert!(api_address(cluster).is_ipv6());
    let address = ipv6_address();
    let hub = Hub::start_at(address, &[&format!("--advertise={address}")]);
    let site = Site {
        cluster,
        ..Site::for_hub(&hub)
    };

    // The agent asks a proxy for the hub, whose address stays in brackets.
    let proxy = TcpProxy::tunnelling_at(ipv6_address(), hub.address);
    let metrics_port = free_port();
    let mut command = site.agent_command(&hub.url());
    command
        .env("HTTPS_PROXY", proxy.address.to_string())
        .arg(format!("--metrics-listen=:{metrics_port}"))
        .arg("--allow-tunnel");
    let _agent = Daemon::start(&mut command);

    let repository = Repository::start_at(ipv6_address());
    repository.publish(&app_chart("2.0.0"));
    let mut profile = site.app_profile("web", "2.0.0", &json!({}));
    profile["spec"]["helmCharts"][0]["repositoryURL"] = repository.url().into();
    hub.apply_until_healthy(&profile);
    for request in proxy.connect_requests() {
        assert_contains(request, &format!("CONNECT {address} "));
    }
    assert!(proxy.bytes_down() > 0);

    // Probes, tunnels and the site's commands work too.
    for ip in BOTH_LOOPBACKS {
        assert_contains(http_get((ip, metrics_port).into(), "/readyz"), "200 OK");
    }
    let version = hub.run("connect edge -- kubectl get --raw /version").ok();
    assert_contains(version, "gitVersion");
    eventually_contains(|| site.run("status").stdout, "web");

    // The hub's Service gets both families, unless a load balancer might not cope with them.
    for (release, values, families) in [
        ("plain", "service.type=ClusterIP", json!(["IPv6", "IPv4"])),
        ("balanced", "service.type=LoadBalancer", json!(["IPv6"])),
        (
            "chosen",
            "service.type=LoadBalancer,service.ipFamilies={IPv4,IPv6}",
            json!(["IPv4", "IPv6"]),
        ),
    ] {
        let install = format!("install {release} hub-chart --set {values},advertise={{{address}}}");
        site.helm("helm", &install);
        let service = site.get(&format!("services/{release}"));
        assert_eq!(service["spec"]["ipFamilies"], families, "{release}");
    }
}
