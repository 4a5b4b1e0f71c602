//! Images, from a real registry through a bundle to another.

use towline_model::Digest;

use super::*;

const SOURCE: &str = "source.invalid";

fn workload(version: &str) -> Vec<u8> {
    let template = br#"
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
spec: {template: {spec: {restartPolicy: Never, containers: [{name: tidy, image: "source.invalid/tidy:{{ .Capabilities.KubeVersion.Minor }}"}]}}}
{{- end }}"#;
    chart("workload", version, &[("templates/a.yaml", template)])
}

fn running(site: &Site, image: &str) -> Value {
    let mut profile = profile(
        "shop",
        &[site.entry("workload", "1.0.0", "shop", &json!({"image": image}))],
    );
    profile["metadata"]["annotations"] =
        json!({"towline.dev/images": format!("{SOURCE}/operand:1")});
    profile
}

fn included(bundle: &Value, name: &str) -> u64 {
    let mut images = bundle["images"].as_array().unwrap().iter();
    images
        .find(|image| image["name"].as_str().unwrap().contains(name))
        .unwrap()["bytesIncluded"]
        .as_u64()
        .unwrap()
}

#[test]
fn images_reach_the_sites_registry_byte_for_byte_and_only_once() {
    let gap = Gap::open();
    let source = Registry::plain(own_address());
    let mirror = Registry::plain(own_address());
    let base = noise(300_000);
    let minor = gap.site.cluster.get("/version")["minor"]
        .as_str()
        .unwrap()
        .to_owned();
    let pinned = source.push_image("shop/app", "1", &[&base, b"one"]);
    for (repository, tag) in [("tools/prepare", "1"), ("tidy", &minor), ("operand", "1")] {
        source.push_image(repository, tag, &[repository.as_bytes()]);
    }
    gap.hub.push(&workload("1.0.0"));
    gap.hub.apply(&running(
        &gap.site,
        &format!("{SOURCE}/shop/app:1@{pinned}"),
    ));
    // The hook shows only with the APIs and the version that the site reports.
    assert!(!gap.hub.run("images --cluster edge").ok().contains("tidy"));
    gap.report_back();
    let names = [
        "operand:1".to_owned(),
        format!("shop/app:1@{pinned}"),
        format!("tidy:{minor}"),
        "tools/prepare:1".to_owned(),
    ];
    let list: String = names
        .iter()
        .map(|name| format!("{SOURCE}/{name}\n"))
        .collect();
    assert_eq!(
        [
            gap.hub.run("images --cluster edge").ok(),
            gap.hub.run("images --profile shop").ok()
        ],
        [list.as_str(); 2]
    );

    let pull = format!("--images --image-mirror {SOURCE}={}", source.address);
    let missing =
        format!("bundle create --cluster edge -o ./first {pull} --image {SOURCE}/absent:1");
    gap.at_hub(&missing)
        .fails(1, "cannot get the image source.invalid/absent:1");
    assert!(included(&gap.create("first", &pull), "shop/app") > 300_000);
    let import = |name: &str, registry: &Registry| {
        gap.at_site(&format!(
            "bundle import ./{name} --registry http://{}",
            registry.address
        ))
    };
    gap.at_site(&format!(
        "bundle import ./first --registry http://{} --dry-run",
        mirror.address
    ))
    .ok();
    assert_eq!(mirror.fetch("shop/app/manifests/1"), None);
    import("first", &mirror).ok();
    import("first", &mirror).ok();
    for path in [
        format!("shop/app/manifests/{pinned}"),
        format!("shop/app/blobs/{}", Digest::of(&base)),
        "operand/manifests/1".to_owned(),
    ] {
        assert_eq!(
            mirror.fetch(&path).unwrap(),
            source.fetch(&path).unwrap(),
            "{path}"
        );
    }

    gap.report_back();
    source.push_image("shop/next", "2", &[&base, b"two"]);
    gap.hub
        .apply(&running(&gap.site, &format!("{SOURCE}/shop/next:2")));
    let second = gap.create("second", &pull);
    assert!(
        included(&second, "operand") == 0 && (1..2_000).contains(&included(&second, "shop/next"))
    );
    let empty = Registry::plain(own_address());
    let before = gap.state();
    import("second", &empty).fails(1, "which the site lacks");
    assert!(gap.state() == before && empty.fetch("shop/next/manifests/2").is_none());
    import("second", &mirror).ok();
    assert_eq!(
        mirror
            .fetch(&format!("shop/next/blobs/{}", Digest::of(&base)))
            .unwrap(),
        base
    );

    gap.create("full", &format!("{pull} --full"));
    gap.at_site("bundle import ./full --images-only --key ./key --image-archive ./images.tar")
        .ok();
    let files = untar(gap.path("images.tar").as_ref());
    assert_contains(
        String::from_utf8_lossy(&files["index.json"]),
        "source.invalid/shop/next:2",
    );
    assert!(
        files.contains_key("oci-layout")
            && files[&format!("blobs/sha256/{}", Digest::of(&base).hex())] == base
    );
}

#[test]
fn a_registry_with_a_login_and_a_private_ca_works_at_both_ends_and_a_broken_pull_resumes() {
    let gap = Gap::open();
    let private = Registry::start("s3same-s3same");
    private.push_image("app", "1", &[b"layer"]);
    std::fs::write(gap.path("ca.crt"), &private.ca).unwrap();
    let logged_in = |line: String, password: &str| {
        let auth = base64::Engine::encode(
            &base64::prelude::BASE64_STANDARD,
            format!("robot:{password}"),
        );
        std::fs::write(
            gap.path("config.json"),
            json!({"auths": {private.address.to_string(): {"auth": auth}}}).to_string(),
        )
        .unwrap();
        let mut command = towline(line.split(' '));
        command
            .current_dir(&gap.stick)
            .env("TOWLINE_CONFIG", gap.hub.config());
        run(
            command
                .env("DOCKER_CONFIG", gap.stick.path())
                .env("SSL_CERT_FILE", gap.path("ca.crt")),
            b"",
        )
    };
    let open = Registry::plain(own_address());
    let layer = noise(3_000_000);
    let flaky = Proxy::to(open.address);
    open.push_image("big", "1", &[&layer]);
    flaky.cut_after(1_000_000);
    let create = format!(
        "bundle create --cluster edge -o bundle --images --image {}/app:1 --image {}/big:1",
        private.address, flaky.address
    );
    assert!(
        !logged_in(create.clone(), "wrong-wrong")
            .fails(1, "refused the login")
            .stderr
            .contains("wrong-wrong")
    );
    logged_in(create, "s3same-s3same").ok();
    assert!(flaky.bytes_down() < layer.len() * 5 / 4);
    logged_in(
        format!(
            "bundle import bundle --images-only --key key --registry {}/site",
            private.address
        ),
        "s3same-s3same",
    )
    .ok();
    assert_eq!(
        private
            .fetch(&format!("site/big/blobs/{}", Digest::of(&layer)))
            .unwrap(),
        layer
    );
}
