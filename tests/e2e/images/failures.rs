//! Images that cannot come. Each gets a status that says why, and what runs goes on running.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::json;
use towline_model::Digest;

use super::{PAYLOAD_BYTES, SOURCE, Shop, await_served, registry_at, till};
use crate::support::*;

/// Starts a shop that runs version 1.
fn running_shop(flags: &[&str]) -> (Shop, Mirror, Daemon) {
    let shop = Shop::start();
    let mirror = Mirror::new();
    let agent = shop.start_agent(&shop.hub.url(), &mirror, flags);
    shop.publish("1", "first");
    shop.hub.apply_until_healthy(&shop.profile(&till("1")));
    (shop, mirror, agent)
}

/// Assigns `image`, and expects the upgrade to fail with `words` before it has begun.
#[track_caller]
fn assert_held_up(shop: &Shop, image: &str, words: &str) {
    let running = shop.running_image();
    shop.hub.apply(&shop.profile(image));
    shop.hub.await_failure("till", words);
    let status = shop.hub.await_message("till", words);
    assert_eq!(status["health"], "Healthy");
    assert_eq!(shop.running_image(), running);
}

/// Returns 2 GiB of zeros in gzip, as one member that is repeated.
fn endless_layer() -> PackedLayer {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(&vec![0; 16 << 20]).unwrap();
    PackedLayer {
        tar: Vec::new(),
        gzip: encoder.finish().unwrap().repeat(128),
    }
}

#[test]
fn an_image_that_the_hub_cannot_get_is_named_with_the_cause() {
    let (shop, mirror, _agent) = running_shop(&[]);

    assert_held_up(&shop, &till("2"), "till:2: its registry does not have it");
    shop.publish("2", "second");
    shop.hub.await_state("till", "Applied");
    assert_eq!(mirror.pull(&till("2")).unwrap(), "second");

    shop.registry
        .push_packed("shop/till", "endless", &[&endless_layer()]);
    assert_held_up(&shop, &till("endless"), "unpacks to more than the limit");

    let lying = PackedLayer {
        tar: b"something else".to_vec(),
        ..shop.layer("lying")
    };
    shop.registry.push_packed("shop/till", "lying", &[&lying]);
    assert_held_up(
        &shop,
        &till("lying"),
        "does not match the digest in its image's configuration",
    );

    let arm64 = shop
        .registry
        .push_platform("shop/till", "arm64", &[], &json!({}));
    shop.registry
        .push_index_of("shop/till", Some("arm"), &[&arm64]);
    assert_held_up(&shop, &till("arm"), "it has no build for linux/amd64");
    let without_index = format!("{SOURCE}/shop/till@{}", arm64["digest"].as_str().unwrap());
    let words = format!("{without_index}: it has no build for linux/amd64");
    assert_held_up(&shop, &without_index, &words);

    // Something between the hub and the registry changes a layer. Nothing of it is kept.
    let registry = shop.registry.address;
    let damaged = shop.layer("third").digest();
    let meddler = Front::start(move |call| {
        let mut reply = call.forward(registry);
        if call.is("GET", &damaged.to_string()) {
            reply.body[1_000] ^= 1;
        }
        reply
    });
    shop.hub
        .apply(&registry_at(&format!("http://{}/shop", meddler.address)));
    shop.publish("3", "third");
    assert_held_up(
        &shop,
        &till("3"),
        &format!("{damaged} does not match that digest"),
    );
    assert!(!shop.hub.file("blobs/sha256").join(damaged.hex()).exists());

    // An operator can let the upgrade go ahead all the same.
    let message = shop.hub.await_state("till", "Failed");
    let command = message.split('`').nth_back(1).unwrap();
    shop.hub.run(command.strip_prefix("towline ").unwrap()).ok();
    eventually_eq(|| shop.running_image(), till("3"));

    // The release's other images still come. Its test hook never runs, so that one is not needed.
    shop.publish("4", "fourth");
    let values = json!({"image": till("4"), "helper": till("gone"), "test": till("test")});
    shop.hub.apply(&shop.named_profile("till", &values));
    shop.hub
        .await_failure("till", "till:gone: its registry does not have it");
    shop.hub.run(command.strip_prefix("towline ").unwrap()).ok();
    await_served(&mirror, &till("4"), "fourth");
    shop.hub.await_state("till", "Applied");
    shop.hub
        .await_message("till", "it has asked the mirror of registry/");
    assert!(meddler.calls("GET", "manifests/test").is_empty());

    // A release that the hub cannot render says so.
    shop.hub.apply(&shop.named_profile("broken", &json!({})));
    shop.hub.await_failure("broken", "give an image");
}

#[test]
fn a_login_stays_at_the_hub_and_a_site_gets_only_what_is_meant_for_it() {
    let (shop, mirror, agent) = running_shop(&[]);
    let private = Registry::start_with_login("the-right-password");
    let secret_layer = PackedLayer::of(b"", "private");
    let private_digest = private.push_packed("team/app", "1", &[&secret_layer]);
    let image = "private.invalid/team/app:1";
    let login = |password| secret("login", &json!({"username": "robot", "password": password}));
    let spec = json!({
        "prefix": "private.invalid/team/",
        "mirror": format!("https://{}/team/", private.address),
        "credentials": {"name": "login"},
        "ca": {"name": "ca"},
    });
    let rule = towline_manifest("Registry", "private", &spec);
    let ca = secret("ca", &json!({"ca.crt": private.ca}));
    shop.hub
        .apply(&json!([login("the-wrong-password"), ca, rule]));

    assert_held_up(&shop, image, "refuses the login of registry/private");
    shop.hub.apply(&login("the-right-password"));
    await_served(&mirror, image, "private");
    shop.hub.wait("profile/till", "healthy");
    let stored = shop.site.read_state("towline.images");
    let seen = [
        agent.log(),
        shop.hub.log(),
        String::from_utf8(stored).unwrap(),
    ];
    assert_not_contains(seen.concat(), "-password");

    // Once the Registry is for other clusters, knowing the digest does not get a site the image,
    // although the hub has it. Nor does a manifest that names its layer.
    shop.hub.apply(&merged(
        &rule,
        &json!({"spec": {"clusterSelector": {"matchLabels": {"a": "b"}}}}),
    ));
    let by_digest = format!("{SOURCE}/shop/till@{private_digest}");
    assert_held_up(&shop, &by_digest, "its registry does not have it");

    shop.registry
        .push_packed("shop/till", "thief", &[&secret_layer]);
    let registry = shop.registry.address;
    let coveted = secret_layer.digest().to_string();
    let without_layer = Front::start(move |call| match call.path().contains(&coveted) {
        true => Reply::error(404, "BLOB_UNKNOWN"),
        false => call.forward(registry),
    });
    shop.hub.apply(&registry_at(&format!(
        "http://{}/shop",
        without_layer.address
    )));
    assert_held_up(
        &shop,
        &till("thief"),
        "till:thief: its registry does not have it",
    );
}

#[test]
fn a_full_store_holds_the_upgrade_up_until_there_is_room() {
    let limit = format!("--image-store-limit={}", PAYLOAD_BYTES * 3 / 2);
    let (shop, mirror, agent) = running_shop(&[&limit]);
    shop.publish("2", "second");
    assert_held_up(
        &shop,
        &till("2"),
        "the image store is full: it holds 1.2 MB, 1.1 MB more",
    );
    assert_eq!(mirror.pull(&till("1")).unwrap(), "first");

    agent.stop();
    let agent = shop.start_agent(&shop.hub.url(), &mirror, &["--image-keep-free=99"]);
    shop.hub
        .await_failure("till", "the image store's disk is too full");

    agent.stop();
    let _agent = shop.start_agent(&shop.hub.url(), &mirror, &[]);
    shop.hub.await_state("till", "Applied");
    assert_eq!(shop.running_image(), till("2"));
}

#[test]
fn damage_on_either_disk_is_never_served_and_is_mended() {
    let (shop, mirror, _agent) = running_shop(&[]);
    let damage = |path: std::path::PathBuf| {
        let mut content = std::fs::read(&path).unwrap();
        content[PAYLOAD_BYTES / 20] ^= 1;
        std::fs::write(path, content).unwrap();
    };

    // The site's copy of a layer is damaged, and so is the hub's.
    let base = shop.base.digest();
    damage(mirror.file(base));
    damage(shop.hub.file("blobs/sha256").join(base.hex()));
    assert_eq!(mirror.pull(&till("1")), None);
    await_served(&mirror, &till("1"), "first");
    assert_eq!(shop.fetches_of(&shop.base), 2);

    // A delta whose base is damaged gives way to the whole layer.
    damage(mirror.file(shop.layer("first").digest()));
    shop.publish("2", "second");
    shop.hub.apply_until_healthy(&shop.profile(&till("2")));
    assert!(mirror.file(shop.layer("second").digest()).exists());
    assert!(!mirror.file(Digest::of(&shop.layer("second").tar)).exists());
    assert_eq!(mirror.pull(&till("2")).unwrap(), "second");
}

#[test]
fn a_node_that_cannot_get_the_images_holds_the_upgrade_up_and_a_dead_one_does_not() {
    let (shop, _mirror, _leader) = running_shop(&[]);
    let other = Mirror::new();
    let no_containerd = format!("--containerd-socket={}/none", other.folder.path().display());
    let standby = shop.start_agent(&shop.hub.url(), &other, &[&no_containerd]);
    await_served(&other, &till("1"), "first");

    shop.publish("2", "second");
    assert_held_up(&shop, &till("2"), "cannot reach containerd");

    drop(standby);
    shop.hub.await_state("till", "Applied");
}
