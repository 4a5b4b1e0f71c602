//! A node that can reach neither the hub nor the source registry, which listen on the loopback of another network namespace.

use super::*;

#[test]
#[ignore = "needs root; scripts/test-nodes runs it"]
fn a_bare_offline_node_runs_its_agent_and_a_workload_from_bundles_alone() {
    on_nodes(1, &[], |nodes| {
        let hub = Hub::start(&[]);
        let source = Registry::plain(own_address());
        let folder = &nodes.folder;
        let operate = |line: &str| {
            run(
                towline(line.split(' '))
                    .current_dir(folder)
                    .env("TOWLINE_CONFIG", hub.config()),
                b"",
            )
            .ok()
        };
        let release = |tag: &str, greeting: &str| {
            let digest =
                source.push_archive(&folder.join("base.tar"), "shop/busybox", tag, greeting);
            let values = json!({
                "image": format!("source.invalid/shop/busybox:{tag}@{digest}"), "hookImage": format!("source.invalid/shop/busybox:{tag}"),
                "greeting": "`cat /greeting`",
            });
            hub.apply(&busy(&values));
        };
        let image = std::env::var("TOWLINE_IMAGE").unwrap();
        let version = env!("CARGO_PKG_VERSION");
        source.push_archive(image.as_ref(), "towline", version, "");
        hub.push(&towline_render::chart::pack("tests/charts/busy".as_ref()).unwrap());
        release("1", "carried");
        operate("cluster create edge --offline --label env=fv");
        std::fs::write(folder.join("key"), operate("bundle key")).unwrap();
        let create = format!(
            "bundle create --cluster edge -o bundle --images --image-mirror source.invalid={}",
            source.address
        );
        let chart = std::path::absolute("agent-chart").unwrap();
        operate(&format!(
            "{create} --agent-chart {} --agent-image source.invalid/towline:{version}",
            chart.display()
        ));

        operate("bundle import bundle --key key --images-only --image-archive images.tar");
        nodes.import(&folder.join("images.tar"));
        operate("bundle import bundle --key key --install-agent --wait --timeout 150s");
        assert_contains(
            nodes.kubectl("apps", "logs deployment/busy"),
            "carried from",
        );
        operate("bundle receipt -o receipt");
        operate("bundle acknowledge receipt");
        assert_contains(hub.await_state("busy", "Applied"), "said Healthy");

        let _mirror = Registry::plain(format!("{PLANE}:5000").parse().unwrap());
        std::fs::create_dir(folder.join("certs.d/source.invalid")).unwrap();
        let hosts = format!(
            "server = \"http://{PLANE}:5000\"\n[host.\"http://{PLANE}:5000\"]\ncapabilities = [\"pull\", \"resolve\"]\n"
        );
        std::fs::write(folder.join("certs.d/source.invalid/hosts.toml"), hosts).unwrap();
        release("2", "mirrored");
        operate(&create);
        operate(&format!(
            "bundle import bundle --registry http://{PLANE}:5000 --wait --timeout 150s"
        ));
        let log = || {
            run(
                nodes
                    .cluster
                    .command("kubectl", "apps")
                    .args(["logs", "deployment/busy"]),
                b"",
            )
            .stdout
        };
        eventually(log, |log| log.contains("mirrored from"));
        operate("site rollback busy");
        eventually(log, |log| log.contains("carried from"));

        // A newer chart brings its own image, and the agent keeps the key and the name that it was installed with.
        source.push_archive(image.as_ref(), "towline", "9.0.0", "newer");
        let mut package = std::process::Command::new("helm");
        package.args([
            "package",
            "agent-chart",
            "--version=9.0.0",
            "--app-version=9.0.0",
            "--destination",
        ]);
        run(package.arg(folder), b"").ok();
        hub.push(&std::fs::read(folder.join("towline-agent-9.0.0.tgz")).unwrap());
        let values = json!({"image": {"registry": "source.invalid"}});
        hub.apply(&super::release(
            "towline-agent",
            "9.0.0",
            "towline",
            HOME,
            &values,
        ));
        operate(&create);
        operate(&format!(
            "bundle import bundle --registry http://{PLANE}:5000 --wait --timeout 150s"
        ));
        let images = Vec::from_iter(
            nodes
                .agents()
                .iter()
                .map(|pod| pod["spec"]["containers"][0]["image"].clone()),
        );
        assert_eq!(images, ["source.invalid/towline:9.0.0"]);
        operate("bundle receipt -o receipt");
        operate("bundle acknowledge receipt");
        assert_contains(hub.await_state("towline", "Applied"), "said Healthy");
        assert_contains(
            hub.await_state("busy", "Blocked"),
            "rolled back at the site",
        );
    });
}
