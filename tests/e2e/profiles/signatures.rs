//! Charts that the real cosign has signed, in a real registry.

use std::process::Command;

use super::*;

#[test]
fn only_a_chart_that_the_key_has_signed_is_assigned() {
    let hub = Hub::start(&[]);
    let registry = Registry::plain(own_address());
    let folder = tempfile::tempdir().unwrap();
    let tool = |program: &str, line: &str| {
        let mut command = Command::new(program);
        // Anything but loopback goes to a closed port.
        command
            .env("HTTPS_PROXY", format!("http://{}", own_address()))
            .env("NO_PROXY", "127.0.0.0/8");
        run(
            command
                .args(line.split(' '))
                .current_dir(&folder)
                .env("HOME", folder.path())
                .env("COSIGN_PASSWORD", ""),
            b"",
        )
        .ok()
    };
    ["ours", "theirs"].iter().for_each(|name| {
        _ = tool(
            "cosign",
            &format!("generate-key-pair --output-key-prefix {name}"),
        )
    });
    let cases = [
        ("1.0.0", Some("ours.key --new-bundle-format=false"), ""),
        ("2.0.0", Some("ours.key --new-bundle-format=true"), ""),
        (
            "3.0.0",
            Some("theirs.key --new-bundle-format=false"),
            "no cosign signature on it is by the key",
        ),
        (
            "4.0.0",
            Some("theirs.key --new-bundle-format=true"),
            "no cosign signature on it is by the key",
        ),
        ("5.0.0", None, "it has no cosign signature"),
    ];
    let key = std::fs::read_to_string(folder.path().join("ours.pub")).unwrap();
    hub.apply(&secret("key", &json!({"cosign.pub": key})));
    hub.run("cluster create edge --offline --label env=fv").ok();
    for (version, signing, refusal) in cases {
        std::fs::write(folder.path().join("chart.tgz"), app(version)).unwrap();
        tool(
            "helm",
            &format!("push chart.tgz {} --plain-http", registry.url()),
        );
        // With these two, it asks no service on the internet.
        let flags = "--use-signing-config=false --tlog-upload=false --allow-http-registry --yes";
        signing.inspect(|signing| {
            _ = tool(
                "cosign",
                &format!(
                    "sign {flags} --key {signing} {}/charts/app:{version}",
                    registry.address
                ),
            )
        });
        // A copy that was never checked must not stand in.
        hub.run_with(
            &format!("chart push - --repository {}", registry.url()),
            &app(version),
        )
        .ok();

        let mut profile = wanting("web", &registry.url(), "app", version);
        let checked = json!({"registryCredentialsConfig": {"plainHTTP": true}, "signatureVerification": {"provider": "PublicKey", "secretRef": {"name": "key"}}});
        profile["spec"]["helmCharts"][0] = with(&profile["spec"]["helmCharts"][0], &checked);
        hub.apply(&profile);
        let release = eventually(
            || hub.get("release web"),
            |release| {
                !release["status"]["message"]
                    .to_string()
                    .contains("is fetching")
            },
        );
        assert_contains(&release["status"]["message"], refusal);
        assert_eq!(
            release["spec"]["digest"] != "",
            refusal.is_empty(),
            "{release}"
        );
    }
}
