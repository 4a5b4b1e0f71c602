//! Tests of carrying images from and to registries with habits of their own.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;

use super::logins::{has_identity_token, token_front};
use super::*;

/// A hub that makes bundles, and the folder in which its commands run.
struct Courier {
    hub: Hub,
    folder: TempDir,
}

impl Courier {
    fn start() -> Self {
        let hub = hub_with_one_cluster();
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("key"), hub.run("bundle key").ok()).unwrap();
        Self { hub, folder }
    }

    /// Runs a command with the Docker configuration and the credential helpers of the folder.
    fn run(&self, line: &str) -> Outcome {
        let mut command = self.hub.command(line);
        command
            .current_dir(&self.folder)
            .env("DOCKER_CONFIG", self.folder.path())
            .env("PATH", self.folder.path());
        run(&mut command, b"")
    }

    /// Makes a bundle of `source.invalid/IMAGE`, which is pulled from `source`.
    fn create(&self, source: SocketAddr, image: &str) -> Outcome {
        self.run(&format!(
            "bundle create --cluster edge -o bundle --images --image source.invalid/{image} \
             --image-mirror source.invalid={source}"
        ))
    }

    fn import(&self, flags: &str) -> Outcome {
        self.run(&format!(
            "bundle import bundle --images-only --key key {flags}"
        ))
    }

    fn push_to(&self, registry: SocketAddr) -> Outcome {
        self.import(&format!("--registry http://{registry}"))
    }
}

fn fetch_json(registry: &Registry, path: &str) -> Value {
    serde_json::from_slice(&registry.fetch(path).unwrap()).unwrap()
}

fn digest_of(descriptor: &Value) -> &str {
    descriptor["digest"].as_str().unwrap()
}

#[test]
fn an_image_gets_through_limits_broken_transfers_and_replies_with_no_location() {
    let courier = Courier::start();
    let source = Registry::start_plain(unique_address());
    let site = Registry::start_plain(unique_address());
    let layer = random_bytes(300_000);
    let layer_digest = Digest::of(&layer).to_string();
    source.push_image("app", "1", &[&layer]);

    // The source limits the rate, and knows no HEAD. It breaks the layer's download twice, and the
    // second time ignores the range. It is reached by an IPv6 address.
    let source_address = source.address;
    let broken_digest = layer_digest.clone();
    let flaky = Front::start_at("[::1]:0".parse().unwrap(), None, move |call| {
        let mut call = call.clone();
        if call.method == "HEAD" {
            return Reply::new(405);
        }
        if call.is("GET", "/manifests/") && call.repeats == 0 {
            return Reply::error(429, "TOOMANYREQUESTS").with("retry-after", "0");
        }
        let length = match call.header("range") {
            _ if !call.is("GET", &broken_digest) => usize::MAX,
            "" => 100_000,
            "bytes=100000-" => {
                call.headers.remove("range");
                200_000
            }
            _ => usize::MAX,
        };
        let mut reply = call.forward(source_address);
        reply.body.truncate(length);
        reply
    });
    courier.create(flaky.address, "app:1").ok();
    let last_call = flaky.calls("GET", &layer_digest).pop().unwrap();
    assert_eq!(last_call.header("range"), "bytes=200000-");

    // The site's registry gives relative locations for uploads, and none for anything else. It
    // loses the first upload of the layer, and its tags are immutable.
    let site_address = site.address;
    let failing_digest = layer_digest.clone();
    let has_failed = AtomicBool::new(false);
    let strict = Front::start(move |call| {
        if call.is("PUT", "/manifests/1") && call.repeats > 0 {
            return Reply::error(400, "TAG_INVALID");
        }
        let reply = call.forward(site_address);
        if call.is("POST", "/uploads/") {
            let (_, relative) = reply.header("location").split_once("/uploads/").unwrap();
            return Reply::new(202).with("location", relative);
        }
        let is_layer = call.is("PUT", "/uploads/") && call.parameter("digest") == failing_digest;
        if is_layer && !has_failed.swap(true, Ordering::SeqCst) {
            return Reply::new(502);
        }
        reply.without("location").without("docker-content-digest")
    });
    courier.push_to(strict.address).ok();
    courier.push_to(strict.address).ok();
    assert_eq!(
        site.fetch("app/manifests/1"),
        source.fetch("app/manifests/1")
    );
    assert!(site.fetch(&format!("app/blobs/{layer_digest}")).unwrap() == layer);

    // A registry that will not begin an upload is an error, and no panic.
    let mute = Front::start(|call| Reply::new(if call.method == "POST" { 202 } else { 404 }));
    courier
        .push_to(mute.address)
        .fails(1, "did not say where to upload to");
}

#[test]
fn stored_identity_tokens_work_at_both_ends_and_are_renewed() {
    let courier = Courier::start();
    let source = Registry::start_plain(unique_address());
    let site = Registry::start_plain(unique_address());
    source.push_image("team/app", "1", &[b"one", b"two"]);
    let source_front = token_front(&source, 2, 401, has_identity_token);
    let site_front = token_front(&site, 5, 401, has_identity_token);
    courier
        .create(source_front.address, "team/app:1")
        .fails(1, "use `docker login`");

    // One login is in Docker's file, and a helper has the other.
    let config = json!({
        "auths": {source_front.address.to_string(): {"identitytoken": "hunter2"}},
        "credHelpers": {site_front.address.to_string(): "test"},
    });
    let script = format!(
        r#"#!/bin/sh
read -r host
[ "$1 $host" = "get {}" ] && echo '{{"Username": "<token>", "Secret": "hunter2"}}'"#,
        site_front.address
    );
    let helper = courier.folder.path().join("docker-credential-test");
    fs::write(
        courier.folder.path().join("config.json"),
        config.to_string(),
    )
    .unwrap();
    fs::write(&helper, script).unwrap();
    fs::set_permissions(&helper, fs::Permissions::from_mode(0o755)).unwrap();

    courier.create(source_front.address, "team/app:1").ok();
    courier.push_to(site_front.address).ok();
    assert_eq!(
        site.fetch("team/app/manifests/1"),
        source.fetch("team/app/manifests/1")
    );
    assert!(site_front.calls("POST", "/token").len() > 1);
}

#[test]
fn a_mirror_with_only_some_platforms_gives_a_bundle_that_says_so() {
    let courier = Courier::start();
    let source = Registry::start_plain(unique_address());
    let site = Registry::start_plain(unique_address());

    // The index has a nested one. The mirror lacks the manifests of arm64 and of an attestation,
    // and the layer of s390x.
    let [amd64, arm64, s390x, mut attestation] =
        ["amd64", "arm64", "s390x", "unknown"].map(|name| {
            let layer = source.push_layer("app", name.as_bytes());
            source.push_platform("app", name, &[layer], &json!({}))
        });
    attestation["platform"]["os"] = "unknown".into();
    let nested = source.push_index_of("app", None, &[&amd64, &arm64]);
    let top = source.push_index_of("app", Some("1"), &[&nested, &s390x, &attestation]);
    source.push_index_of("app", Some("none"), &[&arm64]);
    let absent = [
        digest_of(&arm64).to_owned(),
        digest_of(&attestation).to_owned(),
        Digest::of(b"s390x").to_string(),
    ];
    let source_address = source.address;
    let mirror = Front::start(move |call| {
        if absent.iter().any(|digest| call.path().ends_with(digest)) {
            return Reply::new(404);
        }
        call.forward(source_address)
    });

    courier
        .create(mirror.address, "app:none")
        .fails(1, "none of the platforms");
    courier
        .create(mirror.address, "app:1")
        .succeeds_saying("app:1 is carried without linux/arm64, linux/s390x, which its registry");
    assert_contains(
        courier.run("bundle inspect bundle").ok(),
        "MAY BE INCOMPLETE",
    );

    // An archive has the index with its own digest.
    courier.import("--image-archive images.tar").ok();
    let archive = untar(&courier.folder.path().join("images.tar"));
    assert_contains(
        String::from_utf8_lossy(&archive["index.json"]),
        digest_of(&top),
    );
    assert!(archive.contains_key(&format!("blobs/sha256/{}", Digest::of(b"amd64").hex())));

    // Distribution refuses such an index, so the tag gets one that lists what is there.
    courier
        .push_to(site.address)
        .succeeds_saying("and so under another digest");
    let mut index = fetch_json(&site, "app/manifests/1");
    assert_eq!(index["manifests"].as_array().unwrap().len(), 1);
    index = fetch_json(
        &site,
        &format!("app/manifests/{}", digest_of(&index["manifests"][0])),
    );
    assert_eq!(index["manifests"], json!([amd64]));

    // That cannot serve a pinned digest. A registry that accepts the index gets it unchanged.
    courier
        .create(mirror.address, &format!("app:1@{}", digest_of(&top)))
        .ok();
    courier
        .push_to(site.address)
        .fails(1, "would not have the pinned digest");
    let site_address = site.address;
    let lenient = Front::start(move |call| match call.header("content-type") {
        INDEX_TYPE => Reply::new(201),
        _ => call.forward(site_address),
    });
    courier
        .push_to(lenient.address)
        .succeeds_saying("without linux/arm64, linux/s390x");
    let pushed = &lenient.calls("PUT", "/manifests/1")[0].body;
    assert_eq!(Digest::of(pushed).to_string(), digest_of(&top));
}

#[test]
fn foreign_layers_are_carried_if_they_may_be_and_do_not_stop_a_push() {
    const FOREIGN_TYPE: &str = "application/vnd.oci.image.layer.nondistributable.v1.tar+gzip";
    let courier = Courier::start();
    let source = Registry::start_plain(unique_address());
    let site = Registry::start_plain(unique_address());
    let elsewhere = Front::start(|call| Reply::new(200).with_body(&call.path()[1..]));

    // Distribution takes no manifest with URLs, so a front serves those and the index. The layer of
    // Windows is not to be passed on, and that of arm64 merely is somewhere else.
    let layer = source.push_layer("app", b"layer");
    let amd64 = source.push_platform("app", "amd64", &[layer], &json!({}));
    let template = fetch_json(&source, &format!("app/manifests/{}", digest_of(&amd64)));
    let mut documents = Vec::new();
    let mut entries = vec![amd64.clone()];
    for (os, media_type) in [
        ("windows", FOREIGN_TYPE),
        ("linux", "application/vnd.oci.image.layer.v1.tar"),
    ] {
        let mut manifest = template.clone();
        manifest["layers"] = json!([{
            "mediaType": media_type,
            "digest": Digest::of(os.as_bytes()),
            "size": os.len(),
            "urls": [format!("http://{}/{os}", elsewhere.address)],
        }]);
        let text = manifest.to_string();
        let digest = Digest::of(text.as_bytes());
        entries.push(json!({
            "mediaType": MANIFEST_TYPE,
            "digest": digest,
            "size": text.len(),
            "platform": {"os": os, "architecture": "arm64"},
        }));
        documents.push((format!("/manifests/{digest}"), text));
    }
    let index = json!({"schemaVersion": 2, "manifests": entries}).to_string();
    documents.push(("/manifests/1".to_owned(), index));
    let source_address = source.address;
    let front = Front::start(move |call| {
        match documents
            .iter()
            .find(|(path, _)| call.path().ends_with(path))
        {
            Some((_, text)) => Reply::new(200).with_body(text.clone()),
            None => call.forward(source_address),
        }
    });

    courier
        .create(front.address, "app:1")
        .succeeds_saying("without the foreign layers of windows/arm64");
    assert_not_contains(
        courier.run("bundle inspect bundle").ok(),
        "MAY BE INCOMPLETE",
    );
    assert!(elsewhere.calls("GET", "/windows").is_empty());
    courier.import("--image-archive images.tar").ok();
    let archive = untar(&courier.folder.path().join("images.tar"));
    assert_eq!(
        archive[&format!("blobs/sha256/{}", Digest::of(b"linux").hex())],
        b"linux"
    );

    courier
        .push_to(site.address)
        .succeeds_saying("windows/arm64, and so under another digest");
    assert_eq!(fetch_json(&site, "app/manifests/1")["manifests"][0], amd64);
}
