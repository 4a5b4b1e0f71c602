//! When and how fast images cross the link, and what becomes of a transfer that breaks.

use serde_json::json;

use super::{PAYLOAD_BYTES, Shop, await_served, till};
use crate::support::*;

/// This is more than an image's manifests and configuration take.
const DOCUMENTS_BYTES: u64 = 10_000;

#[test]
fn a_slow_transfer_shows_its_bytes_and_resumes_on_another_node_after_a_kill() {
    let shop = Shop::start();
    let link = TcpProxy::to(shop.hub.address);
    let mirrors = [Mirror::new(), Mirror::new()];
    let small = PackedLayer::of(b"", "small");
    shop.registry.push_packed("shop/till", "0", &[&small]);
    let slow = ["--download-rate=400kbit", "--lease-interval=1s"];
    let leader = shop.start_agent(&link.url(), &mirrors[0], &slow);
    shop.hub
        .apply_until_healthy(&with_drift_repair(shop.profile(&till("0"))));

    // While the bytes come, the old version runs and is repaired.
    let large = PackedLayer::of(&shop.payload, "large");
    shop.registry.push_packed("shop/other", "1", &[&large]);
    let image = "source.invalid/shop/other:1";
    shop.hub.apply(&with_drift_repair(shop.profile(image)));
    let status = shop.hub.await_release("till", |status| {
        status["images"]["doneBytes"].as_u64() > Some(PAYLOAD_BYTES as u64 / 4)
    });
    assert_eq!(status["state"], "Pending");
    assert_eq!(status["lastReport"]["health"], "Healthy");
    assert_contains(&status["message"], " left");
    let bytes = |name: &str| status["images"][name].as_u64().unwrap();
    assert_eq!(
        bytes("doneBytes") + bytes("leftBytes"),
        large.gzip.len() as u64
    );
    shop.site
        .cluster
        .request("DELETE", &shop.site.path("deployments/till"), &json!(null));
    eventually_eq(|| shop.running_image(), till("0"));

    // Another release is not held up, and nothing of the half-written layer is served.
    shop.hub
        .apply_until_healthy(&shop.named_profile("tool", &json!({"image": till("0")})));
    assert_eq!(
        mirrors[0].get(&format!("/v2/shop/other/blobs/{}", large.digest())),
        None
    );
    assert_eq!(shop.running_image(), till("0"));

    // The leader is killed and comes back as a standby. The new one goes on where it stood.
    let standby = shop.start_agent(&link.url(), &mirrors[1], &["--lease-interval=1s"]);
    standby.await_log("serving images");
    link.hang();
    drop(leader);
    standby.await_log("the agent has started, and leads");
    let restarted = shop.start_agent(&link.url(), &mirrors[0], &slow);
    restarted.await_log("serving images");
    let sent_before = shop.hub.metric("image_bytes_sent_total");
    link.reset();
    shop.hub.wait("profile/till", "healthy");
    let sent = shop.hub.metric("image_bytes_sent_total") - sent_before;
    assert!(sent < bytes("leftBytes") + DOCUMENTS_BYTES, "{sent}");
    await_served(&mirrors[0], image, "large");
}

#[test]
fn a_transfer_gets_through_a_link_that_keeps_breaking() {
    let shop = Shop::start();
    let link = TcpProxy::to(shop.hub.address);
    link.close_after(PAYLOAD_BYTES / 3);
    let mirror = Mirror::new();
    let _agent = shop.start_agent(&link.url(), &mirror, &[]);
    shop.publish("1", "first");

    shop.hub.apply_until_healthy(&shop.profile(&till("1")));

    assert_eq!(mirror.pull(&till("1")).unwrap(), "first");
}

#[test]
fn downloads_and_changes_each_keep_to_their_own_window() {
    let shop = Shop::start();
    let mirror = Mirror::new();
    let _agent = shop.start_agent(&shop.hub.url(), &mirror, &[]);
    shop.publish("1", "first");
    shop.hub.apply_until_healthy(&shop.profile(&till("1")));
    let for_downloads = |hours| {
        let fields = json!({"metadata": {"name": "cheap"}, "spec": {"for": "Downloads"}});
        merged(&daily_window(hours, "UTC"), &fields)
    };

    // The window comes with the change, and still counts.
    shop.publish("2", "second");
    shop.hub
        .apply(&json!([for_downloads(6), shop.profile(&till("2"))]));
    let status = shop
        .hub
        .await_message("till", "the images wait for the window cheap");
    assert_eq!(status["window"]["name"], "cheap");
    assert_eq!(status["images"]["doneBytes"], 0);
    assert_eq!(mirror.pull(&till("2")), None);

    // The image comes ahead of the window for changes.
    shop.hub
        .apply(&json!([daily_window(6, "UTC"), for_downloads(-1)]));
    shop.hub.await_message("till", "the window night");
    await_served(&mirror, &till("2"), "second");
    assert_eq!(shop.running_image(), till("1"));
    shop.hub.run("delete window night").ok();
    shop.hub.wait("profile/till", "healthy");

    // A change that needs no new layer waits for no download.
    let changed = shop.named_profile("till", &json!({"image": till("2"), "note": "new"}));
    shop.hub.apply(&json!([for_downloads(6), changed]));
    shop.hub.wait("profile/till", "healthy");
}
