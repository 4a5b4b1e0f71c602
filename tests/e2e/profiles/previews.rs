//! Tests of `towline diff` and `towline apply --dry-run`.

use super::*;

/// The profile `web` at a version from the repository, and the Secret that gives it a password. The
/// release also makes a Secret of its own, whose content changes with the version.
fn manifests(site: &Site, repository: &Repository, version: &str, password: &str) -> Value {
    let rendered_secret = secret("made", &json!({"token": format!("token-{version}")}));
    let fields = json!({
        "repositoryURL": repository.url(),
        "chartVersion": version,
        "valuesFrom": [{"kind": "Secret", "name": "login"}],
        "values": json!({"extra": [rendered_secret.to_string()]}).to_string(),
    });
    let login = referenced_object(
        "Secret",
        "login",
        json!({"settings": {"password": password}}),
    );
    json!([with_chart_fields(web_profile(site), fields), login])
}

#[test]
fn a_diff_groups_clusters_masks_secrets_and_changes_nothing() {
    let (hub, site, _agent) = start_hub_and_agent();
    let repository = Repository::start();
    let run_on = |command: &str, manifests: &Value| {
        hub.run_with_input(&format!("{command} -f -"), manifests.to_string().as_bytes())
    };
    // `diff` exits with 1 when it finds a difference.
    let nonempty_diff = |manifests: &Value| run_on("diff", manifests).fails(1, "").stdout;

    // A second cluster, `twin`, gets the same releases in the same namespace.
    let twin = Site {
        namespace: site.namespace.clone(),
        ..Site::new(
            Cluster::second(),
            "twin",
            hub.create_token("--label env=fv"),
        )
    };
    let _twin_agent = twin.start_agent(&hub.url());
    repository.publish(&app_chart("1.0.0"));
    repository.publish(&app_chart("2.0.0"));
    hub.wait("cluster/twin", "connected");
    hub.wait("cluster/edge", "connected");
    let old = manifests(&site, &repository, "1.0.0", "old-password");
    let new = manifests(&site, &repository, "2.0.0", "new-password");

    // The diff of an install shows the new objects. After the install it is empty, even with a
    // third cluster that is offline.
    assert_contains(
        nonempty_diff(&old),
        &format!("+++ Deployment.apps {}/web", site.namespace),
    );
    hub.apply(&old);
    hub.wait("profile/web", "healthy");
    hub.run("cluster create far --offline --label env=fv").ok();
    assert_eq!(run_on("diff", &old).ok(), "");

    // The diff of an upgrade is shown once for both connected clusters. The offline one is only
    // named.
    let diff = nonempty_diff(&new);
    let change = format!(
        "would change {}/web (app 1.0.0 -> 2.0.0) of profile/web",
        site.namespace
    );
    assert_contains(&diff, &format!("2 clusters (edge, twin) {change}\n"));
    assert_contains(&diff, &format!("(far) {change}: no objects are shown"));
    assert_contains(&diff, "image: app:2.0.0");
    assert_eq!(diff.matches("+++ Deployment").count(), 1, "{diff}");

    // It masks values from a Secret, and the data of a Secret that the chart makes.
    assert_contains(&diff, "[redacted] (after)");
    assert!(!diff.contains("-password"), "{diff}");
    assert!(!diff.contains("token-"), "{diff}");

    // A dry run shows no objects, so it groups all three clusters.
    let dry_run = run_on("apply --dry-run", &new).ok();
    assert_contains(dry_run, &format!("3 clusters (edge, far, twin) {change}"));

    // The diff of an uninstall shows deletions.
    let diff = nonempty_diff(&profile("web", &[]));
    assert_contains(&diff, "2 clusters (edge, twin) would lose");
    assert_contains(&diff, "+++ /dev/null");

    // An error has an exit code of its own.
    run_on("diff", &json!({"kind": "Pod"})).fails(2, "error: ");

    // No preview has stored a chart or made a revision. The hub has only the chart that it started
    // with, and the one that was installed.
    assert_eq!(hub.items("charts").len(), 2);
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
    assert_eq!(hub.get("profile web")["status"]["revision"], 1);
}
