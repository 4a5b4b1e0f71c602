//! Tests of the link inside a WebSocket, with a real nginx as the ingress in front of the hub.

use std::path::PathBuf;

use super::*;

/// Writes a copy of the admin's config that dials `url`, and returns its path.
fn write_config_with_url(hub: &Hub, url: &str) -> PathBuf {
    let path = hub.folder.path().join("remote.yaml");
    let config = std::fs::read_to_string(hub.config()).unwrap();
    std::fs::write(&path, config.replace(&hub.url(), url)).unwrap();
    path
}

/// An operator who reaches the hub through the ingress.
struct RemoteOperator {
    config: PathBuf,
    /// The CA of the ingress's certificate.
    web_ca: PathBuf,
}

impl RemoteOperator {
    /// `line` is split at spaces.
    fn run(&self, line: &str, input: &[u8]) -> Outcome {
        let mut command = towline(line.split(' '));
        command
            .env("TOWLINE_CONFIG", &self.config)
            .env("TOWLINE_WEB_CA", &self.web_ca);
        run(&mut command, input)
    }

    /// Applies the profile `web`, and waits until it is healthy.
    #[track_caller]
    fn apply_and_wait(&self, profile: &Value) {
        self.run("apply -f -", profile.to_string().as_bytes()).ok();
        self.run("wait profile/web --for=healthy --timeout=150s", b"")
            .ok();
    }
}

#[test]
fn agents_and_operators_connect_through_an_ingress_that_cannot_read_their_traffic() {
    const PASSWORD: &str = "not-for-the-middle";

    // nginx terminates TLS. The recorder behind it sees the same bytes as nginx does.
    let web_address = unique_address();
    let hub = Hub::start(&["--heartbeat=1s", &format!("--web-listen={web_address}")]);
    let recorder = TcpProxy::to(web_address);
    let mut nginx = Nginx::in_front_of(recorder.address);

    // The agent reaches nginx through an HTTP proxy with a login. The operator dials it directly.
    let site = Site::for_hub(&hub);
    let http_proxy = TcpProxy::tunnelling_to(nginx.address);
    let mut command = site.agent_command(&nginx.url());
    command
        .env(
            "HTTPS_PROXY",
            format!("http://till:s3same@{}", http_proxy.address),
        )
        .env("TOWLINE_WEB_CA", nginx.ca())
        .arg("--allow-tunnel");
    let _agent = Daemon::start(&mut command);
    let operator = RemoteOperator {
        config: write_config_with_url(&hub, &nginx.url()),
        web_ca: nginx.ca(),
    };
    let values = json!({"settings": {"password": PASSWORD}});

    // A release installs, and the HTTP proxy has been given the login `till:s3same`.
    operator.apply_and_wait(&site.app_profile("web", "1.0.0", &values));
    assert_eq!(site.setting("web", "password"), PASSWORD);
    assert_contains(
        http_proxy.connect_requests()[0].to_lowercase(),
        "proxy-authorization: basic dglsbdpzm3nhbwu=",
    );

    // nginx has seen the WebSocket's handshake, but nothing of the assignment.
    let recording = String::from_utf8_lossy(&recorder.recording()).into_owned();
    assert_contains(&recording, "101 Switching Protocols");
    assert!(!recording.contains(PASSWORD));
    assert!(!recording.contains(&site.namespace));

    // A tunnel survives a watch that is silent for twice as long as nginx's idle timeout.
    let silent_watch = "/api/v1/namespaces?watch=1&timeoutSeconds=6&labelSelector=none=none";
    let grant = "create clusterrolebinding idle-watch --clusterrole=view --user=towline:admin";
    site.cluster.kubectl(grant, "").ok();
    let connect = format!("connect edge -- kubectl get --raw {silent_watch}");
    eventually(|| operator.run(&connect, b"").code, |code| *code == Some(0));
    assert!(!nginx.log().contains("timed out"), "{}", nginx.log());

    // After nginx restarts, a large chart passes through it, first to the hub and then to the site.
    nginx.restart();
    let large_chart = chart(
        "app",
        "2.0.0",
        &[
            ("files/noise", &random_bytes(600_000)),
            ("templates/a.yaml", b""),
        ],
    );
    operator
        .run(
            &format!("chart push - --repository {REPOSITORY}"),
            &large_chart,
        )
        .ok();
    operator.apply_and_wait(&site.app_profile("web", "2.0.0", &values));
}

/// A wrong way to dial a hub that is behind an ingress.
struct WrongDial {
    url: String,
    /// Whether the client is given the ingress's CA with `--web-ca`.
    trusts_ingress: bool,
    /// The part of the error that says what happened.
    cause: &'static str,
    /// The part of the error that says what to do about it.
    advice: &'static str,
}

#[test]
fn each_wrong_way_to_dial_through_an_ingress_gets_an_error_with_advice() {
    // The client has the config of one hub, while nginx leads to another.
    let hub = Hub::start(&[]);
    let web_address = unique_address();
    let _other_hub = Hub::start(&[&format!("--web-listen={web_address}")]);
    let nginx = Nginx::in_front_of(web_address);

    let cases = [
        // The client dials the ingress as if it were the hub itself.
        WrongDial {
            url: format!("https://{}", nginx.address),
            trusts_ingress: false,
            cause: "\"CN=Corporate CA\"",
            advice: "--web-listen behind an ingress, and dial that as wss://",
        },
        // It does not know the ingress's CA.
        WrongDial {
            url: nginx.url(),
            trusts_ingress: false,
            cause: "no TLS with",
            advice: "give that as --web-ca",
        },
        // It uses a path on which the ingress does not pass WebSockets.
        WrongDial {
            url: format!("wss://{}", nginx.address),
            trusts_ingress: true,
            cause: "the answer is 200 OK",
            advice: "pass the Upgrade header",
        },
        // It reaches the wrong hub, first through the ingress and then directly.
        WrongDial {
            url: nginx.url(),
            trusts_ingress: true,
            cause: "not from the CA that we trust",
            advice: "it is another hub",
        },
        WrongDial {
            url: format!("ws://{web_address}"),
            trusts_ingress: false,
            cause: "not from the CA that we trust",
            advice: "it is another hub",
        },
    ];
    for case in cases {
        let config = write_config_with_url(&hub, &case.url);
        let mut line = format!("get clusters --config {}", config.display());
        if case.trusts_ingress {
            line += &format!(" --web-ca {}", nginx.ca().display());
        }
        hub.run(&line).fails(1, case.cause).fails(1, case.advice);
    }

    // An agent that makes the first of these mistakes logs the same explanation.
    let site = Site::for_hub(&hub);
    let agent = site.start_agent(&format!("https://{}", nginx.address));
    agent.await_log("\"CN=Corporate CA\", not from the CA that we trust: something on the way");
}
