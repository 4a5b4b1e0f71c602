//! The link inside a WebSocket, through a real nginx.

use super::*;

#[test]
fn agents_and_operators_pass_an_ingress_that_ends_tls_and_learns_nothing() {
    let web = own_address();
    let hub = Hub::start(&["--heartbeat=1s", &format!("--web-listen={web}")]);
    let tap = Proxy::to(web);
    let mut nginx = Nginx::before(tap.address);
    let site = Site::of(&hub);
    let proxy = Proxy::tunnelling_to(nginx.address);
    let mut command = site.command(&nginx.url());
    command
        .env(
            "HTTPS_PROXY",
            format!("http://till:s3same@{}", proxy.address),
        )
        .env("TOWLINE_WEB_CA", nginx.ca());
    let _agent = Daemon::start(command.arg("--allow-tunnel"));

    let config = hub.folder.path().join("remote.yaml");
    std::fs::write(
        &config,
        std::fs::read_to_string(hub.config())
            .unwrap()
            .replace(&hub.url(), &nginx.url()),
    )
    .unwrap();
    let ca = nginx.ca();
    let remotely = |arguments: &[&str], input: &Value| {
        run(
            towline(arguments)
                .env("TOWLINE_CONFIG", &config)
                .env("TOWLINE_WEB_CA", &ca),
            input.to_string().as_bytes(),
        )
    };
    let converge = |version: &str| {
        let profile = site.app(
            "web",
            version,
            &json!({"settings": {"password": "not-for-the-middle"}}),
        );
        remotely(&["apply", "-f", "-"], &profile).ok();
        remotely(
            &["wait", "profile/web", "--for=healthy", "--timeout=150s"],
            &Value::Null,
        )
        .ok();
    };
    converge("1.0.0");
    assert_eq!(site.setting("web", "password"), "not-for-the-middle");
    assert_contains(
        proxy.heads()[0].to_lowercase(),
        "proxy-authorization: basic dglsbdpzm3nhbwu=",
    );
    let seen = String::from_utf8_lossy(&tap.recording()).into_owned();
    assert_contains(&seen, "101 Switching Protocols");
    assert!(!seen.contains("not-for-the-middle") && !seen.contains(&site.namespace));

    // The server ends this watch after twice as long as nginx bears silence.
    let idle = "/api/v1/namespaces?watch=1&timeoutSeconds=6&labelSelector=none=none";
    let binding = "create clusterrolebinding idle-watch --clusterrole=view --user=towline:admin";
    site.cluster.kubectl(binding, "").ok();
    eventually(
        || {
            remotely(
                &["connect", "edge", "--", "kubectl", "get", "--raw", idle],
                &Value::Null,
            )
            .code
        },
        |code| *code == Some(0),
    );
    assert!(!nginx.log().contains("timed out"), "{}", nginx.log());

    nginx.restart();
    let ballast = chart(
        "app",
        "2.0.0",
        &[("files/noise", &noise(600_000)), ("templates/a.yaml", b"")],
    );
    run(
        towline(["chart", "push", "-", "--repository", REPOSITORY])
            .env("TOWLINE_CONFIG", &config)
            .env("TOWLINE_WEB_CA", &ca),
        &ballast,
    )
    .ok();
    converge("2.0.0");
}

#[test]
fn each_wrong_way_through_an_ingress_says_what_to_do() {
    let hub = Hub::start(&[]);
    let web = own_address();
    let _other = Hub::start(&[&format!("--web-listen={web}")]);
    let nginx = Nginx::before(web);
    let config = hub.folder.path().join("remote.yaml");
    let with_ca = format!(" --web-ca {}", nginx.ca().display());
    for (url, flags, complaints) in [
        (
            format!("https://{}", nginx.address),
            "",
            [
                "\"CN=Corporate CA\"",
                "--web-listen behind an ingress, and dial that as wss://",
            ],
        ),
        (nginx.url(), "", ["no TLS with", "give that as --web-ca"]),
        (
            format!("wss://{}", nginx.address),
            &with_ca,
            ["the answer is 200 OK", "pass the Upgrade header"],
        ),
        (
            nginx.url(),
            &with_ca,
            ["not from the CA that we trust", "it is another hub"],
        ),
        (
            format!("ws://{web}"),
            "",
            ["not from the CA that we trust", "it is another hub"],
        ),
    ] {
        std::fs::write(
            &config,
            std::fs::read_to_string(hub.config())
                .unwrap()
                .replace(&hub.url(), &url),
        )
        .unwrap();
        hub.run(&format!(
            "get clusters --config {}{flags}",
            config.display()
        ))
        .fails(1, complaints[0])
        .fails(1, complaints[1]);
    }
    let site = Site::of(&hub);
    site.start(&format!("https://{}", nginx.address))
        .await_log("\"CN=Corporate CA\", not from the CA that we trust: something on the way");
}
