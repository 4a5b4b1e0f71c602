//! Tests that an import is refused until the bundle's images have been delivered to the site,
//! whether to a registry, to an archive, or by other means.

use super::*;

const NOT_DELIVERED: &str = "that the site has not been given";

/// Changes the release's replicas, and writes the file `bundle` with exactly these images. They are
/// pushed to `source` first, and all share one layer.
fn create_bundle_with_images(gap: &AirGap, source: &Registry, replicas: u32, images: &[&str]) {
    gap.hub
        .apply(&web_with(&gap.site, json!({"replicas": replicas})));
    let mut flags = format!("--images --image-mirror source.invalid={}", source.address);
    // The test chart's own image exists in no registry.
    for image in gap.hub.run("images --cluster edge").ok().lines() {
        flags += &format!(" --exclude-image {image}");
    }
    for image in images {
        source.push_image(image, "1", &[b"base", image.as_bytes()]);
        flags += &format!(" --image source.invalid/{image}:1");
    }
    gap.create_bundle("bundle", &flags);
}

#[test]
fn each_new_image_must_be_delivered_once() {
    let gap = AirGap::start();
    let source = Registry::start_plain(unique_address());
    let site_registry = Registry::start_plain(unique_address());

    // A bundle with no images needs no delivery.
    create_bundle_with_images(&gap, &source, 1, &[]);
    gap.at_site("bundle import ./bundle --wait").ok();

    // One with a new image is refused, also in a dry run, and changes nothing.
    create_bundle_with_images(&gap, &source, 2, &["one"]);
    let state_before = gap.agent_state();
    gap.at_site("bundle import ./bundle")
        .fails(1, NOT_DELIVERED)
        .fails(1, "source.invalid/one:1");
    let dry_run = gap
        .at_site("bundle import ./bundle --dry-run")
        .fails(1, NOT_DELIVERED);
    assert_contains(dry_run.stdout, "is new");
    assert!(gap.agent_state() == state_before);

    // Once the image has been pushed to a registry, the bundle needs no flag.
    gap.at_site(&format!(
        "bundle import ./bundle --registry http://{}",
        site_registry.address
    ))
    .ok();
    gap.at_site("bundle import ./bundle").ok();

    // No receipt has told the hub, so the next bundle carries the image again. The site has
    // recorded its delivery, so the import needs no flag.
    create_bundle_with_images(&gap, &source, 3, &["one"]);
    gap.at_site("bundle import ./bundle").ok();

    // A later refusal names only the new image, and `--images-delivered` records that image as
    // delivered.
    gap.return_receipt();
    create_bundle_with_images(&gap, &source, 4, &["one", "two"]);
    let refusal = gap
        .at_site("bundle import ./bundle")
        .fails(1, "the image source.invalid/two:1");
    assert!(!refusal.stderr.contains("one:1"));
    gap.at_site("bundle import ./bundle --images-delivered")
        .ok();
    gap.at_site("bundle import ./bundle").ok();
}

#[test]
fn images_that_were_delivered_beforehand_count_for_that_bundle_alone() {
    let gap = AirGap::start();
    let source = Registry::start_plain(unique_address());
    let site_registry = Registry::start_plain(unique_address());
    let deliver_images = "bundle import ./bundle --images-only --key ./key";
    let write_archive = format!("{deliver_images} --image-archive ./images.tar");
    let push_to_registry = format!(
        "{deliver_images} --registry http://{}",
        site_registry.address
    );

    // Writing the images to an archive counts as a delivery, but a dry run of that does not.
    create_bundle_with_images(&gap, &source, 1, &["one"]);
    gap.at_site(&format!("{write_archive} --dry-run")).ok();
    gap.at_site("bundle import ./bundle")
        .fails(1, NOT_DELIVERED);
    gap.at_site(&write_archive).ok();
    gap.at_site("bundle import ./bundle").ok();

    // The next bundle needs its own delivery. The site changes to a registry, which is still empty.
    gap.return_receipt();
    create_bundle_with_images(&gap, &source, 2, &["one", "two"]);
    gap.at_site("bundle import ./bundle")
        .fails(1, NOT_DELIVERED);
    gap.at_site(&push_to_registry).ok();
    gap.at_site("bundle import ./bundle").ok();

    // The third bundle leaves out the shared layer, which the registry now has. The registry will
    // not link it into another repository, so it is copied there.
    gap.return_receipt();
    create_bundle_with_images(&gap, &source, 3, &["one", "two", "three"]);
    let address = site_registry.address;
    let front = Front::start(move |call| match &*call.parameter("mount") {
        "" => call.forward(address),
        _ => Reply::error(403, "DENIED"),
    });
    gap.at_site(&format!(
        "{deliver_images} --registry http://{}",
        front.address
    ))
    .ok();
    assert!(
        front
            .calls("PUT", "/three/blobs/")
            .iter()
            .any(|call| call.body == b"base")
    );
    gap.at_site("bundle import ./bundle").ok();
    assert!(site_registry.fetch("three/manifests/1").is_some());
}
