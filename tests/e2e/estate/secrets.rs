//! Who gets a Secret, and what a login has fetched.

use towline_link::trust::PrivateKey;
use towline_model::Digest;

use super::*;

fn release_of(hub: &Hub, cluster: &str) -> Value {
    hub.items(&format!("releases --cluster {cluster}"))
        .remove(0)
}

fn declared(name: &str, namespace: &str) -> Value {
    let metadata = json!({"name": name, "namespace": namespace, "labels": {"env": "fv"}});
    json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": metadata})
}

#[test]
fn a_chart_that_a_login_fetched_stays_in_that_logins_namespace() {
    let hub = Hub::start(&[]);
    let repository = Repository::start();
    let archive = app("1.0.0");
    repository.publish(&archive);
    // This is a:right.
    repository.content().authorization = Some("Basic YTpyaWdodA==".into());
    let tenant = |namespace: &str, version: &str, password: Option<&str>| {
        let place = json!({"metadata": {"namespace": namespace}});
        let mut profile = with(&wanting("web", &repository.url(), "app", version), &place);
        profile["kind"] = "Profile".into();
        if password.is_some() {
            // Whichever namespace it names, a Profile gets its own.
            let login = json!({"credentials": {"name": "login", "namespace": "a"}});
            profile["spec"]["helmCharts"][0]["registryCredentialsConfig"] = login;
        }
        let login = with(
            &secret(
                "login",
                &json!({"username": "a", "password": password.unwrap_or("none")}),
            ),
            &place,
        );
        json!([declared(namespace, namespace), profile, login])
    };
    let await_chart = |cluster: &str| {
        eventually(
            || release_of(&hub, cluster),
            |release| release["spec"]["digest"] == Digest::of(&archive).to_string(),
        );
    };
    hub.apply(&tenant("a", "1.0.0", Some("right")));
    await_chart("a");

    for (namespace, version, password, reason) in [
        ("b", "1.0.0", None, "needs credentials"),
        ("c", "1.x", None, "needs credentials"),
        ("d", "1.0.0", Some("wrong"), "refused the credentials"),
    ] {
        let manifests = tenant(namespace, version, password);
        let diff = hub.run_with("diff -f -", manifests.to_string().as_bytes());
        assert_contains(diff.stdout, reason);
        hub.apply(&manifests);
        let release = eventually(
            || release_of(&hub, namespace),
            |release| release["status"]["state"] == "Failed",
        );
        assert_contains(&release["status"]["message"], reason);
    }
    hub.apply(&tenant("d", "1.0.0", Some("right")));
    await_chart("d");
    assert_eq!(
        hub.items("charts")
            .iter()
            .filter(|chart| chart["status"]["valid"] == true)
            .count(),
        1
    );

    hub.run_with(
        &format!("chart push - --repository {}", repository.url()),
        &archive,
    )
    .ok();
    ["b", "c"].into_iter().for_each(await_chart);
}

#[test]
fn a_name_selects_a_secret_once_an_operator_has_given_or_approved_it() {
    let mut hub = Hub::start(&[]);
    hub.push(&app("1.0.0"));
    let mut web = wanting("web", REPOSITORY, "app", "1.0.0");
    web["spec"]["helmCharts"][0]["valuesFrom"] =
        json!([{"kind": "Secret", "name": "{{ .ClusterName }}-login", "optional": true}]);
    hub.apply(&json!([
        web,
        source("Secret", "database-login", "password: head-office")
    ]));
    let key = || PrivateKey::generate().unwrap();
    for name in ["database", "declared", "replaced"] {
        hub.enrol_new(name);
    }
    hub.enrol(
        &hub.token("--label env=fv --cluster given"),
        "given",
        &key(),
    )
    .unwrap();
    hub.enrol(
        &hub.token("--label env=fv --approval manual"),
        "waited",
        &key(),
    )
    .map(drop)
    .unwrap_err();
    hub.run("cluster approve waited").ok();
    hub.run("cluster create ship --offline --label env=fv").ok();
    hub.run("label cluster database ring=a").ok();
    hub.restart();
    let blocked = || {
        let mut releases = hub.items("releases");
        releases.retain(|release| release["status"]["state"] == "Blocked");
        Vec::from_iter(
            releases
                .iter()
                .map(|release| release["spec"]["cluster"].as_str().unwrap().to_owned()),
        )
    };
    assert_eq!(blocked(), ["database", "declared", "replaced"]);
    assert_contains(
        &release_of(&hub, "database")["status"]["message"],
        "towline cluster approve database",
    );
    assert_eq!(hub.get("cluster database")["status"]["nameApproved"], false);

    let applied = hub.run_with(
        "apply -f -",
        declared("declared", "default").to_string().as_bytes(),
    );
    assert_contains(applied.stderr, "approves names that sites chose themselves");
    hub.enrol(&hub.token("--cluster replaced"), "replaced", &key())
        .unwrap();
    let fingerprint = hub.get("cluster database")["status"]["keyFingerprint"]
        .as_str()
        .unwrap()
        .to_owned();
    hub.run(&format!(
        "cluster approve database --key {}",
        Digest::of(b"another")
    ))
    .fails(1, "has another key");
    assert_eq!(blocked(), ["database"]);
    hub.run(&format!("cluster approve database --key {fingerprint}"))
        .ok();
    assert!(blocked().is_empty());
}

#[test]
fn apply_says_when_a_classifier_alone_decides_who_gets_a_secret() {
    let classifier = json!({
        "apiVersion": "lib.projectsveltos.io/v1beta1", "kind": "Classifier", "metadata": {"name": "gpu"},
        "spec": {
            "classifierLabels": [{"key": "gpu", "value": "yes"}],
            "kubernetesVersionConstraints": [{"version": "1.25.0", "comparison": "GreaterThan"}],
        },
    });
    let mut web = wanting("web", REPOSITORY, "app", "1.0.0");
    web["spec"]["clusterSelector"] = json!({"matchLabels": {"gpu": "yes"}});
    web["spec"]["helmCharts"][0]["valuesFrom"] = json!([{"kind": "Secret", "name": "licence"}]);
    for [first, second] in [[&classifier, &web], [&web, &classifier]] {
        let hub = Hub::start(&[]);
        let warnings = |manifest: &Value| {
            hub.run_with("apply -f -", manifest.to_string().as_bytes())
                .stderr
        };
        assert_eq!(warnings(first), "");
        assert_contains(
            warnings(second),
            "profile/web: Classifier labels (gpu) alone decide who gets the Secret licence",
        );
        assert_eq!(warnings(&source("ConfigMap", "unrelated", "")), "");
    }
}
