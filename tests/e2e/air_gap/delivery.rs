//! An import goes on only if the bundle's images have been put somewhere.

use super::*;

const REFUSAL: &str = "that the site has not been given";

/// Makes the next bundle, with these images of `source`.
fn create(gap: &Gap, source: &Registry, replicas: u32, images: &[&str]) {
    gap.hub
        .apply(&gap.site.app("web", "1.0.0", &json!({"replicas": replicas})));
    let own = gap.hub.run("images --cluster edge").ok();
    let mut flags = format!("--images --image-mirror source.invalid={}", source.address);
    flags.extend(own.lines().map(|name| format!(" --exclude-image {name}")));
    for image in images {
        source.push_image(image, "1", &[b"base", image.as_bytes()]);
        flags += &format!(" --image source.invalid/{image}:1");
    }
    gap.create("bundle", &flags);
}

#[test]
fn new_images_must_be_delivered_once() {
    let gap = Gap::open();
    let source = Registry::plain(own_address());
    let mirror = Registry::plain(own_address());
    create(&gap, &source, 1, &[]);
    gap.at_site("bundle import ./bundle --wait").ok();

    create(&gap, &source, 2, &["one"]);
    let before = gap.state();
    gap.at_site("bundle import ./bundle")
        .fails(1, REFUSAL)
        .fails(1, "source.invalid/one:1");
    assert_contains(
        gap.at_site("bundle import ./bundle --dry-run")
            .fails(1, REFUSAL)
            .stdout,
        "is new",
    );
    assert!(gap.state() == before);
    gap.at_site(&format!(
        "bundle import ./bundle --registry http://{}",
        mirror.address
    ))
    .ok();
    gap.at_site("bundle import ./bundle").ok();

    // No receipt has told the hub, so this one carries the image again.
    create(&gap, &source, 3, &["one"]);
    gap.at_site("bundle import ./bundle").ok();

    gap.report_back();
    create(&gap, &source, 4, &["one", "two"]);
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
    let gap = Gap::open();
    let source = Registry::plain(own_address());
    let mirror = Registry::plain(own_address());
    create(&gap, &source, 1, &["one"]);
    gap.at_site(
        "bundle import ./bundle --images-only --key ./key --image-archive ./images.tar --dry-run",
    )
    .ok();
    gap.at_site("bundle import ./bundle").fails(1, REFUSAL);
    gap.at_site("bundle import ./bundle --images-only --key ./key --image-archive ./images.tar")
        .ok();
    gap.at_site("bundle import ./bundle").ok();

    // The site changes to a registry, which has nothing yet.
    gap.report_back();
    create(&gap, &source, 2, &["one", "two"]);
    gap.at_site("bundle import ./bundle").fails(1, REFUSAL);
    let push = format!(
        "bundle import ./bundle --images-only --key ./key --registry http://{}",
        mirror.address
    );
    gap.at_site(&push).ok();
    gap.at_site("bundle import ./bundle").ok();

    // This one leaves out the layer that the registry has.
    gap.report_back();
    create(&gap, &source, 3, &["one", "two", "three"]);
    gap.at_site(&push).ok();
    gap.at_site("bundle import ./bundle").ok();
    assert!(mirror.fetch("three/manifests/1").is_some());
}
