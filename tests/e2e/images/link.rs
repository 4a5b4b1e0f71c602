//! The usual story of a connected site: an install, upgrades by delta, and a rollback.

use serde_json::json;
use towline_model::Digest;

use super::{PAYLOAD_BYTES, SOURCE, Shop, await_served, till};
use crate::support::*;

#[test]
fn an_image_crosses_the_link_once_and_its_successor_comes_as_a_delta() {
    let mut shop = Shop::start();
    let link = TcpProxy::to(shop.hub.address);
    let mirrors = [Mirror::new(), Mirror::new()];
    let leader = shop.start_agent(&link.url(), &mirrors[0], &[]);
    shop.hub.wait("cluster/edge", "connected");
    let standby = shop.start_agent(&link.url(), &mirrors[1], &[]);
    standby.await_log("serving images");

    // Both nodes serve the image, which has crossed the link once and only for their platform.
    let first_digest = shop.publish("1", "first");
    shop.hub.apply_until_healthy(&shop.profile(&till("1")));
    assert_eq!(mirrors[0].pull(&till("1")).unwrap(), "first");
    await_served(&mirrors[1], &till("1"), "first");
    await_served(&mirrors[1], &till(&format!("1@{first_digest}")), "first");
    assert!(
        link.bytes_down() < PAYLOAD_BYTES * 3 / 2,
        "{}",
        link.bytes_down()
    );
    assert_eq!(shop.fetches_of(&Registry::arm64_layer()), 0);
    assert_eq!(mirrors[0].pull("other.invalid/shop/till:1"), None);
    let peer_path = format!("/towline/blobs/{}", shop.base.digest());
    assert_eq!(mirrors[0].get(&peer_path), None, "peers need the token");

    // The upgrade costs a twentieth of its layer, and begins only when every node has it.
    let second_digest = shop.publish("2", "second");
    let bytes_before = link.bytes_down();
    shop.hub.apply_until_healthy(&shop.profile(&till("2")));
    assert!(link.bytes_down() - bytes_before < PAYLOAD_BYTES / 20);
    let unpacked = Digest::of(&shop.layer("second").tar);
    assert!(mirrors.iter().all(|mirror| mirror.file(unpacked).exists()));
    assert_eq!(mirrors[1].pull(&till("2")).unwrap(), "second");

    // A runtime that asks for the layer as the original manifest names it gets that from the hub.
    assert_eq!(
        mirrors[1]
            .pull(&till(&format!("2@{second_digest}")))
            .unwrap(),
        "second"
    );

    // A delta can also start from a layer that came as one. Only the last two versions stay.
    shop.publish("3", "third");
    shop.publish("4", "fourth");
    let bytes_before = link.bytes_down();
    shop.hub.apply_until_healthy(&shop.profile(&till("3")));
    shop.hub.apply_until_healthy(&shop.profile(&till("4")));
    assert!(link.bytes_down() - bytes_before < PAYLOAD_BYTES / 10);
    for mirror in &mirrors {
        eventually_eq(|| mirror.file(shop.layer("first").digest()).exists(), false);
        assert_eq!(mirror.pull(&till("1")), None);
    }
    for layer in [&shop.base, &shop.layer("first"), &shop.layer("second")] {
        assert_eq!(shop.fetches_of(layer), 1);
    }
    assert_eq!(shop.hub.metric("layers_compared_total"), 3);

    // With the hub and the leader gone, the other node serves both versions and can go back.
    shop.hub.kill();
    leader.stop();
    assert_eq!(mirrors[1].pull(&till("4")).unwrap(), "fourth");
    eventually_succeeds(|| shop.site.run("site rollback till"));
    eventually_eq(|| shop.running_image(), till("3"));
    assert_eq!(mirrors[1].pull(&till("3")).unwrap(), "third");
}

#[test]
fn without_containerds_socket_an_image_that_is_named_by_its_digest_comes_whole() {
    let mut shop = Shop::start();
    let mirror = Mirror::new();
    let _agent = shop.start_agent(&shop.hub.url(), &mirror, &[]);
    let mut image = String::new();
    for (tag, greeting) in [("1", "first"), ("2", "second")] {
        image = till(&format!("{tag}@{}", shop.publish(tag, greeting)));
        shop.hub.apply_until_healthy(&shop.profile(&image));
    }

    shop.hub.kill();

    assert_eq!(mirror.pull(&image).unwrap(), "second");
}

#[test]
fn a_site_without_a_store_is_as_before_and_can_get_one_later() {
    let shop = Shop::start();
    shop.publish("1", "first");
    let agent = shop.site.start_agent(&shop.hub.url());
    shop.hub.apply_until_healthy(&shop.profile(&till("1")));
    assert!(shop.front.calls("GET", "").is_empty());
    assert_not_contains(
        shop.site.cluster.names(&shop.site.state_path()).join(" "),
        "image",
    );

    // What runs already gets its images, and is not upgraded for that.
    agent.stop();
    let mirror = Mirror::new();
    let agent = shop.start_agent(&shop.hub.url(), &mirror, &[]);
    await_served(&mirror, &till("1"), "first");
    assert_eq!(shop.site.helm_history("till"), ["1 deployed"]);

    // An image that no Registry covers holds nothing up, and is carried once one does.
    let other = format!("{SOURCE}/other/tool:1");
    shop.registry
        .push_packed("other/tool", "1", &[&PackedLayer::of(b"", "tool")]);
    shop.hub
        .apply_until_healthy(&shop.named_profile("tool", &json!({"image": other})));
    shop.hub
        .await_message("tool", &format!("no Registry offers {other}"));
    assert!(shop.front.calls("GET", "other/").is_empty());
    let spec = json!({"prefix": SOURCE, "mirror": format!("http://{}", shop.front.address)});
    shop.hub.apply(&towline_manifest("Registry", "all", &spec));
    await_served(&mirror, &other, "tool");

    // The annotation adds an image that no object names.
    shop.publish("hidden", "hidden");
    let annotations = json!({"metadata": {"annotations": {"towline.dev/images": till("hidden")}}});
    shop.hub
        .apply(&merged(&shop.profile(&till("1")), &annotations));
    await_served(&mirror, &till("hidden"), "hidden");

    // The store outlasts the loss of its Secret, and a release takes its images with it.
    drop(agent);
    let secret = format!("{}/towline.images", shop.site.state_path());
    shop.site.cluster.request("DELETE", &secret, &json!(null));
    let _agent = shop.start_agent(&shop.hub.url(), &mirror, &[]);
    shop.hub.run("delete profile till").ok();
    eventually_eq(|| mirror.file(shop.base.digest()).exists(), false);
    assert_eq!(mirror.pull(&other).unwrap(), "tool");
}
