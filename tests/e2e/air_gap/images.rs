//! Tests that carry images from one real registry, through a bundle, to another.

use base64::prelude::{BASE64_STANDARD, Engine};
use towline_model::Digest;

use super::*;

/// The registry in the images' names. No such host can exist, so the test mirrors it to loopback.
const SOURCE: &str = "source.invalid";

/// The pod has one fixed image, and one from the value `image`. The hook has a third, and renders
/// only once the hub knows the cluster's APIs. Its tag is the cluster's minor version.
const WORKLOAD_TEMPLATE: &[u8] = br#"
apiVersion: v1
kind: Pod
metadata: {name: {{ .Release.Name }}-{{ .Release.Revision }}}
spec:
  initContainers: [{name: prepare, image: source.invalid/tools/prepare:1}]
  containers: [{name: app, image: {{ quote .Values.image }}}]
{{- if .Capabilities.APIVersions.Has "apps/v1/Deployment" }}
---
apiVersion: batch/v1
kind: Job
metadata: {name: tidy, annotations: {helm.sh/hook: pre-delete}}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: tidy, image: "source.invalid/tidy:{{ .Capabilities.KubeVersion.Minor }}"}]
{{- end }}"#;

/// A profile that runs `image`. Its annotation asks for one more image, which no manifest names.
fn shop_profile(site: &Site, image: &str) -> Value {
    let entry = site.chart_entry("workload", "1.0.0", "shop", &json!({"image": image}));
    let mut profile = profile("shop", &[entry]);
    profile["metadata"]["annotations"] =
        json!({"towline.dev/images": format!("{SOURCE}/operand:1")});
    profile
}

/// How many bytes the bundle carries for the image whose name contains `repository`.
fn bytes_included(bundle: &Value, repository: &str) -> u64 {
    let images = bundle["images"].as_array().unwrap();
    let image = images
        .iter()
        .find(|image| image["name"].as_str().unwrap().contains(repository));
    image.unwrap()["bytesIncluded"].as_u64().unwrap()
}

#[test]
fn images_reach_the_sites_registry_byte_for_byte_and_only_once() {
    let gap = AirGap::start();
    let source = Registry::start_plain(unique_address());
    let site_registry = Registry::start_plain(unique_address());
    let import_command = |bundle: &str, registry: &Registry| {
        format!(
            "bundle import ./{bundle} --registry http://{}",
            registry.address
        )
    };

    // The source registry has four images. The profile pins the largest by its digest.
    let base_layer = random_bytes(300_000);
    let base_digest = Digest::of(&base_layer);
    let cluster_version = gap.site.cluster.get("/version");
    let minor = cluster_version["minor"].as_str().unwrap();
    let app_digest = source.push_image("shop/app", "1", &[&base_layer, b"one"]);
    for (repository, tag) in [("tools/prepare", "1"), ("tidy", minor), ("operand", "1")] {
        source.push_image(repository, tag, &[repository.as_bytes()]);
    }
    gap.hub.push(&chart(
        "workload",
        "1.0.0",
        &[("templates/a.yaml", WORKLOAD_TEMPLATE)],
    ));
    gap.hub.apply(&shop_profile(
        &gap.site,
        &format!("{SOURCE}/shop/app:1@{app_digest}"),
    ));

    // The hook's image is listed only after a receipt has reported the site's APIs and version.
    assert!(!gap.hub.run("images --cluster edge").ok().contains("tidy"));
    gap.return_receipt();
    let all_images = format!(
        "{SOURCE}/operand:1\n\
         {SOURCE}/shop/app:1@{app_digest}\n\
         {SOURCE}/tidy:{minor}\n\
         {SOURCE}/tools/prepare:1\n"
    );
    assert_eq!(gap.hub.run("images --cluster edge").ok(), all_images);
    assert_eq!(gap.hub.run("images --profile shop").ok(), all_images);

    // A missing image fails a bundle. Otherwise the first bundle has every layer.
    let pull_flags = format!("--images --image-mirror {SOURCE}={}", source.address);
    gap.at_hub(&format!(
        "bundle create --cluster edge -o ./first {pull_flags} --image {SOURCE}/absent:1"
    ))
    .fails(1, "cannot get the image source.invalid/absent:1");
    let first = gap.create_bundle("first", &pull_flags);
    assert!(bytes_included(&first, "shop/app") > 300_000);

    // A dry run pushes nothing. An import pushes the same bytes, and can be repeated.
    let import_first = import_command("first", &site_registry);
    gap.at_site(&format!("{import_first} --dry-run")).ok();
    assert_eq!(site_registry.fetch("shop/app/manifests/1"), None);
    gap.at_site(&import_first).ok();
    gap.at_site(&import_first).ok();
    for path in [
        format!("shop/app/manifests/{app_digest}"),
        format!("shop/app/blobs/{base_digest}"),
        "operand/manifests/1".to_owned(),
    ] {
        assert_eq!(
            site_registry.fetch(&path).unwrap(),
            source.fetch(&path).unwrap(),
            "{path}"
        );
    }

    // After a receipt, a bundle leaves out the images and the layers that the site has.
    gap.return_receipt();
    source.push_image("shop/next", "2", &[&base_layer, b"two"]);
    gap.hub
        .apply(&shop_profile(&gap.site, &format!("{SOURCE}/shop/next:2")));
    let second = gap.create_bundle("second", &pull_flags);
    assert_eq!(bytes_included(&second, "operand"), 0);
    assert!((1..2_000).contains(&bytes_included(&second, "shop/next")));

    // Importing that bundle into a registry without those layers fails, and changes nothing.
    let empty_registry = Registry::start_plain(unique_address());
    let state_before = gap.agent_state();
    gap.at_site(&import_command("second", &empty_registry))
        .fails(1, "which the site lacks");
    assert!(gap.agent_state() == state_before);
    assert_eq!(empty_registry.fetch("shop/next/manifests/2"), None);

    // In the site's registry, the new image gets the base layer from the old one.
    gap.at_site(&import_command("second", &site_registry)).ok();
    let reused_layer = site_registry
        .fetch(&format!("shop/next/blobs/{base_digest}"))
        .unwrap();
    assert_eq!(reused_layer, base_layer);

    // The images of a full bundle can also be written as an OCI archive.
    gap.create_bundle("full", &format!("{pull_flags} --full"));
    gap.at_site("bundle import ./full --images-only --key ./key --image-archive ./images.tar")
        .ok();
    let archive = untar(gap.path("images.tar").as_ref());
    assert_contains(
        String::from_utf8_lossy(&archive["index.json"]),
        "source.invalid/shop/next:2",
    );
    assert!(archive.contains_key("oci-layout"));
    assert!(archive[&format!("blobs/sha256/{}", base_digest.hex())] == base_layer);
}

/// Runs a towline command in the carried folder. It trusts the CA in the file `ca.crt` there, and
/// has a Docker config with this password for the registry.
fn run_with_login(gap: &AirGap, registry: &Registry, password: &str, line: &str) -> Outcome {
    let auth = BASE64_STANDARD.encode(format!("robot:{password}"));
    let docker_config = json!({"auths": {registry.address.to_string(): {"auth": auth}}});
    gap.write("config.json", docker_config.to_string());

    let mut command = towline(line.split(' '));
    command
        .current_dir(&gap.folder)
        .env("TOWLINE_CONFIG", gap.hub.config())
        .env("DOCKER_CONFIG", gap.folder.path())
        .env("SSL_CERT_FILE", gap.path("ca.crt"));
    run(&mut command, b"")
}

#[test]
fn a_registry_with_a_login_and_a_private_ca_works_at_both_ends_and_a_broken_pull_resumes() {
    const PASSWORD: &str = "s3same-s3same";
    let gap = AirGap::start();

    // One image is in a registry with a login and a private CA.
    let private = Registry::start_with_login(PASSWORD);
    private.push_image("app", "1", &[b"layer"]);
    gap.write("ca.crt", &private.ca);

    // Another is behind a proxy that cuts each connection after a third of its layer.
    let public = Registry::start_plain(unique_address());
    let layer = random_bytes(3_000_000);
    let flaky_proxy = TcpProxy::to(public.address);
    public.push_image("big", "1", &[&layer]);
    flaky_proxy.close_after(1_000_000);

    // A wrong password is refused, and is not printed.
    let create = format!(
        "bundle create --cluster edge -o bundle --images --image {}/app:1 --image {}/big:1",
        private.address, flaky_proxy.address
    );
    let refusal =
        run_with_login(&gap, &private, "wrong-wrong", &create).fails(1, "refused the login");
    assert!(!refusal.stderr.contains("wrong-wrong"));

    // With the right one the bundle is made, and the large layer is not downloaded twice.
    run_with_login(&gap, &private, PASSWORD, &create).ok();
    assert!(flaky_proxy.bytes_down() < layer.len() * 5 / 4);

    // The import pushes to the private registry, under the prefix `site`.
    let import = format!(
        "bundle import bundle --images-only --key key --registry {}/site",
        private.address
    );
    run_with_login(&gap, &private, PASSWORD, &import).ok();
    let pushed_layer = private
        .fetch(&format!("site/big/blobs/{}", Digest::of(&layer)))
        .unwrap();
    assert_eq!(pushed_layer, layer);
}
