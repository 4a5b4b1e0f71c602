//! What the hub keeps of images, where it keeps it, and for how long.

use std::path::Path;

use serde_json::json;
use towline_model::Digest;

use super::{Shop, await_served, till};
use crate::support::*;

/// Writes an archive as an old `docker save` does, and returns its path.
fn docker_archive(folder: &Path, name: &str, layer: &PackedLayer) -> String {
    let config = json!({
        "architecture": "amd64",
        "os": "linux",
        "rootfs": {"type": "layers", "diff_ids": [Digest::of(&layer.tar)]},
    });
    let list = json!([{"Config": "config.json", "RepoTags": [name], "Layers": ["0/layer.tar"]}]);
    let mut archive = tar::Builder::new(Vec::new());
    for (path, content) in [
        ("0/layer.tar", layer.tar.clone()),
        ("config.json", config.to_string().into_bytes()),
        ("manifest.json", list.to_string().into_bytes()),
    ] {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        archive
            .append_data(&mut header, path, &content[..])
            .unwrap();
    }
    let path = folder.join("saved.tar");
    std::fs::write(&path, archive.into_inner().unwrap()).unwrap();
    path.display().to_string()
}

#[test]
fn a_tag_is_resolved_once_for_each_revision() {
    let mut shop = Shop::start();
    let mirror = Mirror::new();
    let _agent = shop.start_agent(&shop.hub.url(), &mirror, &[]);
    shop.publish("latest", "first");
    shop.hub.apply_until_healthy(&shop.profile(&till("latest")));

    // A site that comes later gets the same bytes, although the tag has moved and the hub has
    // forgotten all that was in its memory.
    shop.publish("latest", "second");
    shop.hub.restart();
    let late = Site::new(
        Cluster::second(),
        "late",
        shop.hub.create_token("--label env=fv"),
    );
    let late_mirror = Mirror::new();
    let _late_agent =
        Daemon::start(late_mirror.add_flags(&mut late.agent_command(&shop.hub.url())));
    await_served(&late_mirror, &till("latest"), "first");
    assert_eq!(shop.front.calls("GET", "manifests/latest").len(), 1);

    // The next revision takes the tag as it is then, and both sites share one delta.
    let changed = shop.named_profile("till", &json!({"image": till("latest"), "note": "new"}));
    shop.hub.apply_until_healthy(&changed);
    for mirror in [&mirror, &late_mirror] {
        assert_eq!(mirror.pull(&till("latest")).unwrap(), "second");
    }
    assert_eq!(shop.hub.metric("layers_compared_total"), 1);

    // An undo brings the earlier bytes back under the same tag, and they need not travel again.
    let bytes_before = shop.hub.metric("image_bytes_sent_total");
    shop.hub.run("rollout undo till").ok();
    await_served(&mirror, &till("latest"), "first");
    assert_eq!(shop.hub.metric("image_bytes_sent_total"), bytes_before);
}

#[test]
fn an_offline_hub_is_given_images_and_keeps_them_until_they_are_deleted() {
    let shop = Shop::start_with(Hub::start(&["--retention=1s"]));
    let hub = &shop.hub;
    hub.run("delete registry ours").ok();
    let mirror = Mirror::new();
    let _agent = shop.start_agent(&hub.url(), &mirror, &[]);
    let folder = tempfile::tempdir().unwrap();
    // Blobs that nothing names yet are collected after a second here, so a push may need two tries.
    let push = |tag, greeting| {
        let archive = docker_archive(folder.path(), &till(tag), &shop.layer(greeting));
        eventually_succeeds(|| hub.run(&format!("image push {archive}")))
    };
    let is_at_hub = |greeting| {
        let digest = Digest::of(&shop.layer(greeting).tar);
        hub.file("blobs/sha256").join(digest.hex()).exists()
    };

    assert_contains(
        push("1", "first"),
        "image/source.invalid/shop/till:1 pushed",
    );
    push("2", "second");
    push("unused", "unused");
    for (tag, greeting) in [("1", "first"), ("2", "second")] {
        hub.apply_until_healthy(&shop.profile(&till(tag)));
        assert_eq!(mirror.pull(&till(tag)).unwrap(), greeting);
    }
    assert_eq!(hub.metric("layers_compared_total"), 1);
    assert_eq!(hub.run("image list").ok().lines().count(), 4);

    // A deleted image stays for as long as a revision has it.
    hub.run(&format!("image delete {} {}", till("1"), till("unused")))
        .ok();
    eventually_eq(|| is_at_hub("unused"), false);
    assert!(is_at_hub("first"));
    hub.run("delete profile till").ok();
    eventually_eq(|| is_at_hub("first"), false);
    assert!(is_at_hub("second"));

    // A backup holds no blobs, so a restored hub names what has to be pushed again.
    std::fs::remove_file(
        hub.file("blobs/sha256")
            .join(Digest::of(&shop.layer("second").tar).hex()),
    )
    .unwrap();
    hub.apply(&shop.named_profile("again", &json!({"image": till("2")})));
    hub.await_failure("again", "run `towline image push` again");
    push("2", "second");
    hub.await_state("again", "Applied");

    std::fs::write(folder.path().join("junk"), "not an archive").unwrap();
    hub.run(&format!("image push {}/junk", folder.path().display()))
        .fails(1, "cannot push");
    hub.run("image delete nginx")
        .fails(1, "docker.io/library/nginx:latest");
}

#[test]
fn replicas_share_a_bucket() {
    let storage = ObjectStorage::start();
    let postgres = Postgres::start();
    let mut first = Hub::start(&["--database-url", &postgres.url(), "--retention=5s"]);
    let mut second = first.replica();
    for hub in [&mut first, &mut second] {
        hub.variables = storage.hub_variables();
        hub.restart();
    }
    let shop = Shop {
        // This is more than one request to the bucket takes.
        payload: random_bytes(9 << 20),
        ..Shop::start_with(first)
    };
    let mirror = Mirror::new();
    let agent = shop.start_agent(&shop.hub.url(), &mirror, &[]);
    for (tag, greeting) in [("1", "first"), ("2", "second")] {
        shop.publish(tag, greeting);
        shop.hub.apply_until_healthy(&shop.profile(&till(tag)));
    }
    assert_eq!(mirror.pull(&till("2")).unwrap(), "second");
    let top = shop.layer("second");
    assert_contains(
        storage.listing(),
        &format!("fleet/sha256/{}", top.digest().hex()),
    );
    assert_eq!(shop.hub.file("blobs/sha256").read_dir().unwrap().count(), 0);

    // The other replica serves a node with an empty disk, and asks no registry.
    agent.stop();
    let empty = Mirror::new();
    let agent = shop.start_agent(&second.url(), &empty, &[]);
    await_served(&empty, &till("2"), "second");
    assert_eq!(shop.fetches_of(&top), 1);
    assert_eq!(second.metric("image_bytes_fetched_total"), 0);

    // A wrong key is named at the hub, and the site learns nothing of the bucket.
    second
        .variables
        .push(("AWS_SECRET_ACCESS_KEY", "wrong".to_owned()));
    second.restart();
    shop.publish("3", "third");
    shop.hub.apply(&shop.profile(&till("3")));
    shop.hub
        .await_failure("till", "the hub's bucket cannot be used");
    second.await_log("SignatureDoesNotMatch");
    assert_not_contains(agent.log(), "8333");

    shop.hub.run("delete profile till").ok();
    eventually(|| storage.listing(), |listing| !listing.contains("sha256/"));
}
