//! Tests of images that are named outside a container's `image` field, such as in an argument.
//! towline can only guess at these, and asks the registry whether each guess is right.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tokio::task::AbortHandle;

use super::*;

/// A mock registry that has no image, and answers with the HTTP status that the test chooses.
struct MockRegistry {
    address: SocketAddr,
    state: Arc<Mutex<MockRegistryState>>,
    server: AbortHandle,
}

struct MockRegistryState {
    status: StatusCode,
    /// The URL at which clients get a bearer token, or `None` if the registry uses no tokens.
    token_url: Option<String>,
    /// The URI of each request so far.
    requests: Vec<String>,
}

async fn answer(State(state): State<Arc<Mutex<MockRegistryState>>>, request: Request) -> Response {
    let mut state = state.lock().unwrap();
    state.requests.push(request.uri().to_string());

    let Some(token_url) = &state.token_url else {
        // With this header, the retries after a fault take no time.
        return (state.status, [("retry-after", "0")]).into_response();
    };
    if request.uri().path() == "/token" {
        return r#"{"token": "anonymous"}"#.into_response();
    }
    let challenge = [("www-authenticate", format!("Bearer realm={token_url:?}"))];
    (state.status, challenge).into_response()
}

impl MockRegistry {
    /// Starts a registry that answers 404 until [`Self::answer_with`] is called.
    fn start() -> Self {
        let address = unique_address();
        let state = Arc::new(Mutex::new(MockRegistryState {
            status: StatusCode::NOT_FOUND,
            token_url: None,
            requests: Vec::new(),
        }));
        let router = axum::Router::new()
            .fallback(answer)
            .with_state(state.clone());
        let server = block_on(async {
            let listener = tokio::net::TcpListener::bind(address).await.unwrap();
            tokio::spawn(axum::serve(listener, router).into_future()).abort_handle()
        });
        Self {
            address,
            state,
            server,
        }
    }

    fn answer_with(&self, status: u16) {
        self.state.lock().unwrap().status = StatusCode::from_u16(status).unwrap();
    }

    /// From now on it gives an anonymous token to anyone who asks.
    fn issue_tokens(&self) {
        self.state.lock().unwrap().token_url = Some(format!("http://{}/token", self.address));
    }

    /// The URIs that were requested, one on each line.
    fn requests(&self) -> String {
        self.state.lock().unwrap().requests.join("\n")
    }
}

impl Drop for MockRegistry {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// A hub that makes bundles for the offline cluster `edge`. No agent runs.
struct BundleMaker {
    hub: Hub,
    folder: TempDir,
}

impl BundleMaker {
    /// The hub has the chart `operator`, which is made of these files.
    fn with_chart(files: &[(&str, &[u8])]) -> Self {
        let hub = Hub::start(&[]);
        hub.run("cluster create edge --offline --label env=fv").ok();
        hub.push(&chart("operator", "1.0.0", files));
        Self {
            hub,
            folder: TempDir::new().unwrap(),
        }
    }

    fn path(&self, file: &str) -> String {
        self.folder.path().join(file).display().to_string()
    }

    /// Deletes the file `bundle`, and tries to write a new one with images.
    fn create_bundle(&self, flags: &str) -> Outcome {
        let bundle = self.path("bundle");
        _ = std::fs::remove_file(&bundle);
        self.hub.run(&format!(
            "bundle create --cluster edge -o {bundle} --images {flags}"
        ))
    }

    /// The `spec` that `bundle inspect` shows.
    fn inspect_bundle(&self) -> Value {
        let inspected = self
            .hub
            .run(&format!("bundle inspect {} -o json", self.path("bundle")))
            .ok();
        serde_json::from_str::<Value>(&inspected).unwrap()["spec"].take()
    }

    fn images_in_bundle(&self) -> Vec<String> {
        let bundle = self.inspect_bundle();
        let images = bundle["images"].as_array().unwrap();
        images
            .iter()
            .map(|image| image["name"].as_str().unwrap().to_owned())
            .collect()
    }
}

/// A pod whose arguments come from the value `args`.
const POD_TEMPLATE: &[u8] = br#"
apiVersion: v1
kind: Pod
metadata: {name: operator}
spec:
  containers: [{name: main, image: "source.invalid/operator:1", args: {{ toJson .Values.args }}}]"#;

fn operator_profile() -> Value {
    profile_for_chart("operator", REPOSITORY, "operator", "1.0.0")
}

fn profile_with_arguments(arguments: &[&str]) -> Value {
    let mut profile = operator_profile();
    profile["spec"]["helmCharts"][0]["values"] = json!({"args": arguments}).to_string().into();
    profile
}

#[test]
fn images_are_found_in_arguments_hooks_crds_and_plain_manifests() {
    // This hook renders only in an upgrade, and only if `lookup` finds the install's Secret.
    const UPGRADE_HOOK: &[u8] = br#"
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: generated}
{{- if .Release.IsUpgrade }}
{{- $login := lookup "v1" "Secret" "ns" "login" }}
{{- $_ := required "an upgrade needs the password" (dig "data" "password" "" $login) }}
---
apiVersion: v1
kind: Pod
metadata: {name: migrate, annotations: {helm.sh/hook: pre-upgrade}}
spec:
  containers:
    - name: a
      image: "source.invalid/operator:1"
      env: [{name: TOOL, value: "source.invalid/hook:1"}]
{{- end }}"#;
    const CRD_WITH_DEFAULT: &[u8] = br#"
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: things.example.test}
spec:
  versions:
    - schema: {openAPIV3Schema: {properties: {helper: {default: "source.invalid/default:1"}}}}"#;
    let maker = BundleMaker::with_chart(&[
        ("templates/pod.yaml", POD_TEMPLATE),
        ("templates/hook.yaml", UPGRADE_HOOK),
        ("crds/a.yaml", CRD_WITH_DEFAULT),
    ]);

    // A plain manifest names an image in three parts. Of the pod's arguments, one is an image and
    // one only looks like it.
    let manifest = json!({
        "apiVersion": "example.test/v1",
        "kind": "Thing",
        "metadata": {"name": "a"},
        "spec": {"engine": {"registry": "source.invalid", "repository": "split", "tag": "1"}},
    });
    let mut profile = profile_with_arguments(&[
        "--solver",
        "source.invalid/argument:1",
        "--cache=redis:6379",
    ]);
    profile["spec"]["policyRefs"] =
        json!([{"kind": "ConfigMap", "name": "things", "namespace": "default"}]);
    maker
        .hub
        .apply(&referenced_object("ConfigMap", "things", manifest));
    maker.hub.apply(&profile);

    // `towline images` lists exactly the five images.
    let repositories = ["argument", "default", "hook", "operator", "split"];
    let images = repositories.map(|repository| format!("source.invalid/{repository}:1"));
    assert_eq!(
        maker.hub.run("images --cluster edge").ok(),
        images.join("\n") + "\n"
    );

    // A bundle carries all five.
    let registry = Registry::start_plain(unique_address());
    for repository in repositories {
        registry.push_image(repository, "1", &[b"layer"]);
    }
    maker
        .create_bundle(&format!(
            "--image-mirror source.invalid={}",
            registry.address
        ))
        .ok();
    assert_eq!(maker.images_in_bundle(), images);
    assert_eq!(maker.inspect_bundle()["doubts"], json!([]));
}

#[test]
fn a_wrong_guess_is_reported_and_a_registry_with_no_clear_answer_fails_the_bundle() {
    // The key of the first argument says that its value is an image. That of the second does not.
    const LIKELY_IMAGE: &str = "--helper-image=other.invalid/helper:1.0";
    const POSSIBLE_IMAGE: &str = "--helper=other.invalid/helper:1.0";

    let maker = BundleMaker::with_chart(&[("templates/pod.yaml", POD_TEMPLATE)]);
    let source = Registry::start_plain(unique_address());
    let mock = MockRegistry::start();
    source.push_image("operator", "1", &[b"layer"]);
    let mirror_flags = |other: SocketAddr| {
        format!(
            "--image-mirror source.invalid={} --image-mirror other.invalid={other}",
            source.address
        )
    };
    let via_mock = mirror_flags(mock.address);

    for argument in [LIKELY_IMAGE, POSSIBLE_IMAGE] {
        maker.hub.apply(&profile_with_arguments(&[argument]));

        // A 404 shows that the guess was wrong. The bundle is made, with a warning and no doubt.
        mock.answer_with(404);
        maker
            .create_bundle(&via_mock)
            .succeeds_saying("other.invalid/helper:1.0 in the Pod operator of ns/operator");
        assert_eq!(maker.images_in_bundle(), ["source.invalid/operator:1"]);
        assert_eq!(maker.inspect_bundle()["doubts"], json!([]));

        // Any other answer without the image fails the bundle, and so does having no answer.
        for status in [200, 401, 403, 429, 500, 503] {
            mock.answer_with(status);
            maker
                .create_bundle(&via_mock)
                .fails(1, "cannot get the image other.invalid/helper:1.0");
            assert!(!std::fs::exists(maker.path("bundle")).unwrap(), "{status}");
        }
        maker
            .create_bundle(&mirror_flags(unique_address()))
            .fails(1, "cannot reach the registry");
    }

    // Docker Hub issues a token and then answers 401, whether a repository is private or does not
    // exist. That is only a warning for a possible image, but an error for a likely one.
    mock.issue_tokens();
    mock.answer_with(401);
    maker
        .create_bundle(&via_mock)
        .succeeds_saying("it may be incomplete");
    maker.hub.apply(&profile_with_arguments(&[LIKELY_IMAGE]));
    maker.create_bundle(&via_mock).fails(1, "wants a login");

    // Excluding the image gets past the error, and the bundle records that.
    maker
        .create_bundle(&format!(
            "{via_mock} --exclude-image other.invalid/helper:1.0"
        ))
        .ok();
    assert_eq!(
        maker.inspect_bundle()["excludedImages"],
        json!(["other.invalid/helper:1.0"])
    );

    // A possible image may name a host that is not a registry, so having no answer is only a doubt.
    // This host is on loopback, and nothing listens there.
    let possible_image = format!("{}/reports:daily", unique_address());
    maker.hub.apply(&profile_with_arguments(&[&format!(
        "--image-topic={possible_image}"
    )]));
    maker
        .create_bundle(&via_mock)
        .succeeds_saying("it may be incomplete");
    assert_contains(&maker.inspect_bundle()["doubts"][0], &possible_image);
    let summary = maker
        .hub
        .run(&format!("bundle inspect {}", maker.path("bundle")))
        .ok();
    assert_contains(summary, "MAY BE INCOMPLETE");
}

#[test]
fn a_secret_that_looks_like_an_image_is_neither_printed_nor_sent_to_a_registry() {
    // Both `dsn` keys hold a secret with the shape of an image name. The other keys name images.
    const TEMPLATE: &[u8] = br#"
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
    let maker = BundleMaker::with_chart(&[("templates/a.yaml", TEMPLATE)]);
    let values = json!({"dsn": "TEAM/HUNTER2:2.0", "helper": "source.invalid/helper:1.0"});
    maker
        .hub
        .apply(&referenced_object("Secret", "login", values));
    let mut profile = operator_profile();
    profile["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "Secret", "name": "login"}]);
    maker.hub.apply(&profile);

    // `towline images` lists the three images, and warns that it has left something out.
    let listed = maker
        .hub
        .run("images --cluster edge")
        .succeeds_saying("a secret text in a ConfigMap of ns/operator");
    assert_eq!(
        listed.stdout,
        "docker.io/public/tool:1.0\nsource.invalid/helper:1.0\nsource.invalid/inner:1.0\n"
    );

    // Only one of the three exists. A mock stands in for Docker Hub, and records what it is asked.
    let registry = Registry::start_plain(unique_address());
    let docker_hub = MockRegistry::start();
    registry.push_image("helper", "1.0", &[b"layer"]);
    std::fs::write(maker.path("passphrase"), "correct horse battery").unwrap();
    let flags = format!(
        "--image-mirror source.invalid={} --image-mirror docker.io={} --passphrase-file {}",
        registry.address,
        docker_hub.address,
        maker.path("passphrase")
    );
    let created = maker
        .create_bundle(&flags)
        .succeeds_saying("it may be incomplete");
    assert_eq!(maker.images_in_bundle(), ["source.invalid/helper:1.0"]);
    assert_contains(docker_hub.requests(), "public/tool");

    // The name `inner` came from a Secret, and did not prove to be an image. It is not printed.
    assert!(!created.stderr.contains("inner"), "{}", created.stderr);

    // The two secrets are in no output, in no request, and in no unencrypted part of the bundle.
    let bundle = untar(maker.path("bundle").as_ref());
    let bundle_file = |path: &str| String::from_utf8_lossy(&bundle[path]).into_owned();
    for text in [
        listed.stderr,
        created.stderr,
        docker_hub.requests(),
        bundle_file("towline/bundle.json"),
        bundle_file("towline/gaps.json"),
    ] {
        assert!(!text.contains("hunter"), "{text}");
    }
}
