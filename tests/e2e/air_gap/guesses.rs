//! Images that no container names, and texts that only look like images.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::task::AbortHandle;

use super::*;

struct Script {
    status: StatusCode,
    /// Where it sends callers for a token, if it does.
    realm: Option<String>,
    requests: Vec<String>,
}

async fn serve(State(script): State<Arc<Mutex<Script>>>, request: Request) -> Response {
    let mut script = script.lock().unwrap();
    script.requests.push(request.uri().to_string());
    match (&script.realm, request.uri().path()) {
        (Some(_), "/token") => r#"{"token": "anonymous"}"#.into_response(),
        (Some(realm), _) => (
            script.status,
            [("www-authenticate", format!("Bearer realm={realm:?}"))],
        )
            .into_response(),
        (None, _) => script.status.into_response(),
    }
}

/// A registry that has no image, and answers as it is told to.
struct EmptyRegistry {
    address: SocketAddr,
    script: Arc<Mutex<Script>>,
    server: AbortHandle,
}

impl EmptyRegistry {
    fn start() -> Self {
        let address = own_address();
        let script = Arc::new(Mutex::new(Script {
            status: StatusCode::NOT_FOUND,
            realm: None,
            requests: Vec::new(),
        }));
        let router = axum::Router::new()
            .fallback(serve)
            .with_state(script.clone());
        let server = block_on(async {
            let listener = tokio::net::TcpListener::bind(address).await.unwrap();
            tokio::spawn(axum::serve(listener, router).into_future()).abort_handle()
        });
        Self {
            address,
            script,
            server,
        }
    }

    fn answer_with(&self, status: u16) {
        self.script.lock().unwrap().status = StatusCode::from_u16(status).unwrap();
    }

    fn issue_tokens(&self) {
        self.script.lock().unwrap().realm = Some(format!("http://{}/token", self.address));
    }

    fn requests(&self) -> String {
        self.script.lock().unwrap().requests.join("\n")
    }
}

impl Drop for EmptyRegistry {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// A hub with the offline cluster `edge`, and no site.
struct Desk {
    hub: Hub,
    folder: TempDir,
}

impl Desk {
    fn with_chart(files: &[(&str, &[u8])]) -> Self {
        let hub = Hub::start(&[]);
        hub.run("cluster create edge --offline --label env=fv").ok();
        hub.push(&chart("operator", "1.0.0", files));
        Self {
            hub,
            folder: TempDir::new().unwrap(),
        }
    }

    fn profile(entry: &Value) -> Value {
        let mut profile = wanting("operator", REPOSITORY, "operator", "1.0.0");
        profile["spec"]["helmCharts"][0] = with(&profile["spec"]["helmCharts"][0], entry);
        profile
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }

    fn create(&self, flags: &str) -> Outcome {
        _ = std::fs::remove_file(self.path("bundle"));
        self.hub.run(&format!(
            "bundle create --cluster edge -o {} --images {flags}",
            self.path("bundle")
        ))
    }

    fn inspect(&self) -> Value {
        let text = self
            .hub
            .run(&format!("bundle inspect {} -o json", self.path("bundle")))
            .ok();
        serde_json::from_str::<Value>(&text).unwrap()["spec"].take()
    }

    fn carried(&self) -> Vec<String> {
        let images = self.inspect()["images"].take();
        images
            .as_array()
            .unwrap()
            .iter()
            .map(|image| image["name"].as_str().unwrap().to_owned())
            .collect()
    }
}

const POD: &[u8] = br#"
apiVersion: v1
kind: Pod
metadata: {name: operator}
spec: {containers: [{name: main, image: "source.invalid/operator:1", args: {{ toJson .Values.args }}}]}"#;

fn with_arguments(arguments: &[&str]) -> Value {
    Desk::profile(&json!({"values": json!({"args": arguments}).to_string()}))
}

#[test]
fn images_are_found_in_hooks_definitions_and_plain_manifests() {
    let hook = br#"
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: generated}
{{- if .Release.IsUpgrade }}
{{- $_ := required "an upgrade needs the password" (dig "data" "password" "" (lookup "v1" "Secret" "ns" "login")) }}
---
apiVersion: v1
kind: Pod
metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}
spec: {containers: [{name: a, image: "source.invalid/operator:1", env: [{name: TOOL, value: "source.invalid/hook:1"}]}]}
{{- end }}"#;
    let definition = br#"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.test}
spec: {versions: [{schema: {openAPIV3Schema: {properties: {helper: {default: "source.invalid/default:1"}}}}}]}"#;
    let desk = Desk::with_chart(&[
        ("templates/pod.yaml", POD),
        ("templates/hook.yaml", hook),
        ("crds/a.yaml", definition),
    ]);
    let thing = json!({
        "apiVersion": "example.test/v1", "kind": "Thing", "metadata": {"name": "a"},
        "spec": {"engine": {"registry": "source.invalid", "repository": "split", "tag": "1"}},
    });
    let mut profile = with_arguments(&[
        "--solver",
        "source.invalid/argument:1",
        "--cache=redis:6379",
    ]);
    profile["spec"]["policyRefs"] =
        json!([{"kind": "ConfigMap", "name": "things", "namespace": "default"}]);
    desk.hub.apply(&source("ConfigMap", "things", thing));
    desk.hub.apply(&profile);
    let repositories = ["argument", "default", "hook", "operator", "split"];
    let names = repositories.map(|repository| format!("source.invalid/{repository}:1"));
    assert_eq!(
        desk.hub.run("images --cluster edge").ok(),
        names.join("\n") + "\n"
    );

    let registry = Registry::plain(own_address());
    for repository in repositories {
        registry.push_image(repository, "1", &[b"layer"]);
    }
    desk.create(&format!(
        "--image-mirror source.invalid={}",
        registry.address
    ))
    .ok();
    assert_eq!(desk.carried(), names);
    assert_eq!(desk.inspect()["doubts"], json!([]));
}

#[test]
fn a_wrong_guess_is_reported_and_a_registry_that_cannot_say_stops_the_bundle() {
    let desk = Desk::with_chart(&[("templates/pod.yaml", POD)]);
    let registry = Registry::plain(own_address());
    let other = EmptyRegistry::start();
    registry.push_image("operator", "1", &[b"layer"]);
    let mirrors = |address: SocketAddr| {
        format!(
            "--image-mirror source.invalid={} --image-mirror other.invalid={address}",
            registry.address
        )
    };
    for argument in [
        "--helper-image=other.invalid/helper:1.0",
        "--helper=other.invalid/helper:1.0",
    ] {
        desk.hub.apply(&with_arguments(&[argument]));
        other.answer_with(404);
        desk.create(&mirrors(other.address)).fails(
            0,
            "other.invalid/helper:1.0 in the Pod operator of ns/operator",
        );
        assert_eq!(desk.carried(), ["source.invalid/operator:1"]);
        assert_eq!(desk.inspect()["doubts"], json!([]));
        for status in [200, 401, 403, 429, 500, 503] {
            other.answer_with(status);
            desk.create(&mirrors(other.address))
                .fails(1, "cannot get the image other.invalid/helper:1.0");
            assert!(!std::fs::exists(desk.path("bundle")).unwrap(), "{status}");
        }
        desk.create(&mirrors(own_address()))
            .fails(1, "cannot reach the registry");
    }
    // Docker Hub answers like this, whether a repository is private or does not exist.
    other.issue_tokens();
    other.answer_with(401);
    desk.create(&mirrors(other.address))
        .fails(0, "it may be incomplete");
    desk.hub.apply(&with_arguments(&[
        "--helper-image=other.invalid/helper:1.0",
    ]));
    desk.create(&mirrors(other.address))
        .fails(1, "wants a login");
    desk.create(&format!(
        "{} --exclude-image other.invalid/helper:1.0",
        mirrors(other.address)
    ))
    .ok();
    assert_eq!(
        desk.inspect()["excludedImages"],
        json!(["other.invalid/helper:1.0"])
    );

    // This host may well be no registry. It is on loopback, and nothing listens there.
    let weak = format!("{}/reports:daily", own_address());
    desk.hub
        .apply(&with_arguments(&[&format!("--image-topic={weak}")]));
    desk.create(&mirrors(other.address))
        .fails(0, "it may be incomplete");
    assert_contains(&desk.inspect()["doubts"][0], &weak);
    assert_contains(
        desk.hub
            .run(&format!("bundle inspect {}", desk.path("bundle")))
            .ok(),
        "MAY BE INCOMPLETE",
    );
}

#[test]
fn a_secret_that_looks_like_an_image_goes_nowhere() {
    let template = br#"
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  dsn: {{ .Values.dsn | lower | quote }}
  helperImage: {{ .Values.helper | quote }}
  open: "public/tool:1.0"
---
apiVersion: v1
kind: Secret
metadata: {name: own}
data:
  dsn: {{ b64enc "team/hunter3:2.0" }}
  config: {{ b64enc "image: source.invalid/inner:1.0" }}"#;
    let desk = Desk::with_chart(&[("templates/a.yaml", template)]);
    let values = json!({"dsn": "TEAM/HUNTER2:2.0", "helper": "source.invalid/helper:1.0"});
    desk.hub.apply(&source("Secret", "login", values));
    desk.hub.apply(&Desk::profile(
        &json!({"valuesFrom": [{"kind": "Secret", "name": "login"}]}),
    ));
    let listed = desk
        .hub
        .run("images --cluster edge")
        .fails(0, "a secret text in a ConfigMap of ns/operator");
    assert_eq!(
        listed.stdout,
        "docker.io/public/tool:1.0\nsource.invalid/helper:1.0\nsource.invalid/inner:1.0\n"
    );

    let registry = Registry::plain(own_address());
    let docker_hub = EmptyRegistry::start();
    registry.push_image("helper", "1.0", &[b"layer"]);
    std::fs::write(desk.path("passphrase"), "correct horse battery").unwrap();
    let flags = format!(
        "--image-mirror source.invalid={} --image-mirror docker.io={} --passphrase-file {}",
        registry.address,
        docker_hub.address,
        desk.path("passphrase")
    );
    let created = desk.create(&flags).fails(0, "it may be incomplete");
    assert_eq!(desk.carried(), ["source.invalid/helper:1.0"]);
    assert_contains(docker_hub.requests(), "public/tool");
    // The registry does not have the second, so it has not proved to be an image after all.
    assert!(!created.stderr.contains("inner"), "{}", created.stderr);
    let readable = untar(desk.path("bundle").as_ref());
    let readable = ["towline/bundle.json", "towline/gaps.json"]
        .map(|path| String::from_utf8_lossy(&readable[path]));
    for text in [
        listed.stderr,
        created.stderr,
        docker_hub.requests(),
        readable.concat(),
    ] {
        assert!(!text.contains("hunter"), "{text}");
    }
}
