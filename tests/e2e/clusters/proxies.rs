//! Tests that each kind of connection obeys `NO_PROXY`. Its syntax has a table in `link`.
//!
//! Only the agent's link uses a proxy for a loopback address. The other connections are therefore
//! given the address 0.0.0.0, which is no loopback address but leads to 127.0.0.1.

use std::net::{Ipv4Addr, TcpListener};

use super::*;

/// Returns lists that exempt `0.0.0.0:PORT`, and lists that do not.
fn no_proxy_cases(port: u16) -> [(String, bool); 5] {
    [
        (String::new(), false),
        (format!("0.0.0.0:{}", port + 1), false),
        (format!("0.0.0.0:{port}"), true),
        ("fd00::/8, [::1]:1, 0.0.0.0/8,".to_owned(), true),
        ("a.invalid,*".to_owned(), true),
    ]
}

fn free_address() -> SocketAddr {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    listener.local_addr().unwrap()
}

#[test]
fn commands_reach_the_hub_and_the_api_server_as_no_proxy_says() {
    let hub = Hub::start_at(free_address(), &[]);
    let site = Site::for_hub(&hub);
    let _agent = site.start_agent(&hub.url());
    site.await_status(Value::is_object);

    let proxy = TcpProxy::tunnelling_to(hub.address);
    let config = std::fs::read_to_string(hub.config()).unwrap();
    let config = config.replace("//127.0.0.1:", "//0.0.0.0:");
    for (list, is_exempt) in no_proxy_cases(hub.address.port()) {
        let before = proxy.connect_requests().len();
        let mut command = towline(["get", "clusters", "--config=-"]);
        command
            .env("https_proxy", proxy.address.to_string())
            .env("no_proxy", &list);
        run(&mut command, config.as_bytes()).ok();
        assert_eq!(
            proxy.connect_requests().len() == before,
            is_exempt,
            "{list}"
        );
    }

    let api = api_address(site.cluster);
    let proxy = TcpProxy::tunnelling_to(api);
    let proxy_url = format!("http://{}", proxy.address);
    let is_direct = |server_fields: &Value, list: &str| {
        let kubeconfig = edited_kubeconfig(site.cluster, server_fields, &Value::Null);
        let before = proxy.connect_requests().len();
        let variables = [("HTTPS_PROXY", proxy_url.as_str()), ("NO_PROXY", list)];
        status_with(&site, &kubeconfig, &variables).ok();
        proxy.connect_requests().len() == before
    };
    let server = format!("https://0.0.0.0:{}", api.port());
    let not_loopback = json!({"server": server, "tls-server-name": "127.0.0.1"});
    for (list, is_exempt) in no_proxy_cases(api.port()) {
        assert_eq!(is_direct(&not_loopback, &list), is_exempt, "{list}");
    }

    // As with kubectl, loopback needs no exemption, and nothing exempts from a `proxy-url`.
    assert!(is_direct(&json!({}), ""));
    assert!(!is_direct(&json!({"proxy-url": proxy_url}), "*"));
}

#[test]
fn the_hub_fetches_charts_as_no_proxy_says() {
    let exempt = Repository::start_at(free_address());
    let behind_proxy = Repository::start_at(free_address());
    let proxy = TcpProxy::to(behind_proxy.address);
    let folder = tempfile::tempdir().unwrap();
    let mut command = towline(["hub", &format!("--listen={}", unique_address())]);
    command
        .env("TOWLINE_DATA_DIR", folder.path())
        .env("HTTP_PROXY", proxy.address.to_string())
        .env("NO_PROXY", format!("0.0.0.0:{}", exempt.address.port()));
    let hub = Daemon::start(&mut command);
    hub.await_log("the hub listens");

    let url_of = |repository: &Repository| format!("http://0.0.0.0:{}", repository.address.port());
    let manifests = json!([
        labelled_cluster("edge", &json!({"env": "fv"})),
        profile_for_chart("direct", &url_of(&exempt), "app", "1.0.0"),
        profile_for_chart("proxied", &url_of(&behind_proxy), "app", "1.0.0"),
    ]);
    let mut apply = towline(["apply", "-f", "-", "--config"]);
    apply.arg(folder.path().join("admin.yaml"));
    run(&mut apply, manifests.to_string().as_bytes()).ok();

    // The proxy leads only to the second repository, so the first can only be reached directly.
    eventually(|| exempt.request_count("/index.yaml"), |count| *count > 0);
    eventually(|| proxy.bytes_down(), |bytes| *bytes > 0);
}
