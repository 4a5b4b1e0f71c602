//! Tests of which clusters may get a Secret, or a chart that was fetched with a login.

use towline_model::Digest;

use super::*;

/// The first release of a cluster. In these tests each cluster has only one.
fn release_of(hub: &Hub, cluster: &str) -> Value {
    hub.items(&format!("releases --cluster {cluster}"))
        .remove(0)
}

/// A Cluster manifest with the label that the profiles select.
fn declared_cluster(name: &str, namespace: &str) -> Value {
    cluster_manifest(
        name,
        json!({"namespace": namespace, "labels": {"env": "fv"}}),
    )
}

/// The manifests of a tenant: a cluster named after its namespace, a Profile for the repository's
/// chart, and a Secret with a login. The Profile uses that login only if there is a password.
fn tenant_manifests(
    repository: &Repository,
    namespace: &str,
    version: &str,
    password: Option<&str>,
) -> Value {
    let mut profile = profile_for_chart("web", &repository.url(), "app", version);
    profile["kind"] = "Profile".into();
    profile["metadata"]["namespace"] = namespace.into();
    if password.is_some() {
        // Every tenant names the Secret of the tenant `a`. A Profile must get its own all the same.
        profile["spec"]["helmCharts"][0]["registryCredentialsConfig"] =
            json!({"credentials": {"name": "login", "namespace": "a"}});
    }

    let credentials = json!({"username": "a", "password": password.unwrap_or("none")});
    let mut login = secret("login", &credentials);
    login["metadata"]["namespace"] = namespace.into();
    json!([declared_cluster(namespace, namespace), profile, login])
}

#[test]
fn a_chart_that_was_fetched_with_a_login_is_available_only_in_that_logins_namespace() {
    let hub = Hub::start(&[]);
    let repository = Repository::start();
    let archive = app_chart("1.0.0");
    repository.publish(&archive);
    // This is the user `a` with the password `right`.
    repository.content().authorization = Some("Basic YTpyaWdodA==".into());
    let await_chart_assigned = |cluster: &str| {
        let digest = Digest::of(&archive).to_string();
        eventually(
            || release_of(&hub, cluster),
            |release| release["spec"]["digest"] == digest,
        );
    };

    // The tenant `a` has the right login, so the hub fetches and stores the chart.
    hub.apply(&tenant_manifests(&repository, "a", "1.0.0", Some("right")));
    await_chart_assigned("a");

    // No other tenant gets the stored chart, in a diff or in a release. Each case is a namespace,
    // a version, a password, and the reason for the failure.
    for (namespace, version, password, reason) in [
        ("b", "1.0.0", None, "needs credentials"),
        ("c", "1.x", None, "needs credentials"),
        ("d", "1.0.0", Some("wrong"), "refused the credentials"),
    ] {
        let manifests = tenant_manifests(&repository, namespace, version, password);
        let diff = hub.run_with_input("diff -f -", manifests.to_string().as_bytes());
        assert_contains(diff.stdout, reason);

        hub.apply(&manifests);
        let release = eventually(
            || release_of(&hub, namespace),
            |release| release["status"]["state"] == "Failed",
        );
        assert_contains(&release["status"]["message"], reason);
    }

    // A tenant that corrects its password gets the chart, of which the hub still has one copy.
    hub.apply(&tenant_manifests(&repository, "d", "1.0.0", Some("right")));
    await_chart_assigned("d");
    let charts = hub.items("charts");
    let valid_charts = charts
        .iter()
        .filter(|chart| chart["status"]["valid"] == true);
    assert_eq!(valid_charts.count(), 1);

    // A chart that an operator pushes is available to every tenant.
    let push = format!("chart push - --repository {}", repository.url());
    hub.run_with_input(&push, &archive).ok();
    await_chart_assigned("b");
    await_chart_assigned("c");
}

fn clusters_with_a_blocked_release(hub: &Hub) -> Vec<String> {
    hub.items("releases")
        .iter()
        .filter(|release| release["status"]["state"] == "Blocked")
        .map(|release| release["spec"]["cluster"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_cluster_name_selects_a_secret_only_once_an_operator_has_given_or_approved_it() {
    let mut hub = Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));

    // Each cluster gets the Secret that is named after it. A site that calls itself `database`
    // would thus get one that was never meant for a site.
    let mut web = app_profile("web");
    web["spec"]["helmCharts"][0]["valuesFrom"] =
        json!([{"kind": "Secret", "name": "{{ .ClusterName }}-login", "optional": true}]);
    let database_login = referenced_object("Secret", "database-login", "password: head-office");
    hub.apply(&json!([web, database_login]));

    // Three sites choose their own names.
    for name in ["database", "declared", "replaced"] {
        hub.enrol_new(name);
    }

    // An operator gives three more names: in a token, by approval, and to an offline cluster.
    hub.enrol(
        &hub.create_token("--label env=fv --cluster given"),
        "given",
        &new_key(),
    )
    .unwrap();
    let enrolment = hub.enrol(
        &hub.create_token("--label env=fv --approval manual"),
        "waited",
        &new_key(),
    );
    assert!(enrolment.is_err());
    hub.run("cluster approve waited").ok();
    hub.run("cluster create ship --offline --label env=fv").ok();

    // Only the first three are blocked. Neither a label nor a restart approves a name.
    hub.run("label cluster database ring=a").ok();
    hub.restart();
    assert_eq!(
        clusters_with_a_blocked_release(&hub),
        ["database", "declared", "replaced"]
    );
    assert_contains(
        &release_of(&hub, "database")["status"]["message"],
        "towline cluster approve database",
    );
    assert_eq!(hub.get("cluster database")["status"]["nameApproved"], false);

    // A Cluster manifest approves a name, with a warning. So does a token for that name.
    let applied = try_apply(&hub, "", &declared_cluster("declared", "default"));
    assert_contains(applied.stderr, "approves names that sites chose themselves");
    hub.enrol(
        &hub.create_token("--cluster replaced"),
        "replaced",
        &new_key(),
    )
    .unwrap();

    // `cluster approve` does too, unless it is given the wrong key.
    let cluster = hub.get("cluster database");
    let fingerprint = cluster["status"]["keyFingerprint"].as_str().unwrap();
    let wrong_fingerprint = Digest::of(b"another");
    hub.run(&format!(
        "cluster approve database --key {wrong_fingerprint}"
    ))
    .fails(1, "has another key");
    assert_eq!(clusters_with_a_blocked_release(&hub), ["database"]);
    hub.run(&format!("cluster approve database --key {fingerprint}"))
        .ok();
    assert!(clusters_with_a_blocked_release(&hub).is_empty());
}

#[test]
fn apply_warns_when_a_classifier_alone_decides_who_gets_a_secret() {
    // A Classifier's label rests on what a site says about itself.
    let classifier = json!({
        "apiVersion": "lib.projectsveltos.io/v1beta1",
        "kind": "Classifier",
        "metadata": {"name": "gpu"},
        "spec": {
            "classifierLabels": [{"key": "gpu", "value": "yes"}],
            "kubernetesVersionConstraints": [{"version": "1.25.0", "comparison": "GreaterThan"}],
        },
    });
    let mut web = app_profile("web");
    web["spec"]["clusterSelector"] = json!({"matchLabels": {"gpu": "yes"}});
    web["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "Secret", "name": "licence"}]);

    // Whichever of the two is applied second gets the warning, and a later change does not.
    for (first, second) in [(&classifier, &web), (&web, &classifier)] {
        let hub = Hub::start(&[]);
        let warnings = |manifest: &Value| try_apply(&hub, "", manifest).stderr;
        assert_eq!(warnings(first), "");
        assert_contains(
            warnings(second),
            "profile/web: Classifier labels (gpu) alone decide who gets the Secret licence",
        );
        assert_eq!(
            warnings(&referenced_object("ConfigMap", "unrelated", "")),
            ""
        );
    }
}
