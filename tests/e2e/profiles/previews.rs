//! `diff` and `apply --dry-run`.

use super::*;

#[test]
fn a_diff_groups_clusters_masks_secrets_and_changes_nothing() {
    let (hub, site, _agent) = fleet();
    let repository = Repository::start();
    let twin = Site {
        namespace: site.namespace.clone(),
        ..Site::new(Cluster::second(), "twin", hub.token("--label env=fv"))
    };
    let _twin_agent = twin.start(&hub.url());
    ["1.0.0", "2.0.0"]
        .iter()
        .for_each(|version| repository.publish(&app(version)));
    let manifests = |version, password| {
        let entry = json!({"repositoryURL": repository.url(), "chartVersion": version, "valuesFrom": [{"kind": "Secret", "name": "login"}]});
        let extra = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "made"}, "stringData": {"token": format!("token-{version}")}});
        let entry = with(
            &entry,
            &json!({"values": json!({"extra": [extra.to_string()]}).to_string()}),
        );
        json!([
            web(&site, &entry, &json!({})),
            source(
                "Secret",
                "login",
                json!({"settings": {"password": password}})
            )
        ])
    };
    let ask = |command: &str, manifest: &Value| {
        hub.run_with(&format!("{command} -f -"), manifest.to_string().as_bytes())
    };
    hub.wait("cluster/twin", "connected");
    hub.wait("cluster/edge", "connected");
    let old = manifests("1.0.0", "old-password");
    let new = manifests("2.0.0", "new-password");
    assert_contains(
        ask("diff", &old).fails(1, "").stdout,
        &format!("+++ Deployment.apps {}/web", site.namespace),
    );
    hub.apply(&old);
    hub.wait("profile/web", "healthy");
    hub.run("cluster create far --offline --label env=fv").ok();
    assert_eq!(ask("diff", &old).ok(), "");

    let diff = ask("diff", &new).fails(1, "").stdout;
    let change = format!(
        "would change {}/web (app 1.0.0 -> 2.0.0) of profile/web",
        site.namespace
    );
    for part in [
        &format!("2 clusters (edge, twin) {change}\n"),
        &format!("(far) {change}: no objects are shown"),
        "image: app:2.0.0",
        "[redacted] (after)",
    ] {
        assert_contains(&diff, part);
    }
    assert!(
        !diff.contains("-password")
            && !diff.contains("token-")
            && diff.matches("+++ Deployment").count() == 1,
        "{diff}"
    );
    assert_contains(
        ask("apply --dry-run", &new).ok(),
        &format!("3 clusters (edge, far, twin) {change}"),
    );
    let emptied = ask("diff", &profile("web", &[])).fails(1, "").stdout;
    ["2 clusters (edge, twin) would lose", "+++ /dev/null"]
        .iter()
        .for_each(|part| assert_contains(&emptied, part));
    ask("diff", &json!({"kind": "Pod"})).fails(2, "error: ");
    assert_eq!(
        (
            hub.items("charts").len(),
            site.history("web"),
            hub.get("profile web")["status"]["revision"].take()
        ),
        (2, vec!["1 deployed".to_owned()], json!(1))
    );
}
