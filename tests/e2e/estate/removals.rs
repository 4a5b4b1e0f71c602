//! The guard on removals, through every way that a change can reach the hub.

use towline_link::trust::PrivateKey;

use super::*;

const PODS: &str = "{apiVersion: v1, kind: Pod, metadata: {name: one}}\n---\n{apiVersion: v1, kind: Pod, metadata: {name: two}}";

/// With the clusters `shop-0`, `shop-1` and so on, which have enrolled and never connect.
fn hub_with(clusters: usize) -> Hub {
    let hub = Hub::start(&[]);
    hub.push(&app("1.0.0"));
    let token = hub.token(&format!("--label env=fv --uses {clusters}"));
    for index in 0..clusters {
        hub.enrol(
            &token,
            &format!("shop-{index}"),
            &PrivateKey::generate().unwrap(),
        )
        .unwrap();
    }
    hub
}

fn listing(name: &str, releases: &[&str]) -> Value {
    let entry = |release: &&str| {
        wanting(release, REPOSITORY, "app", "1.0.0")["spec"]["helmCharts"][0].take()
    };
    profile(name, &Vec::from_iter(releases.iter().map(entry)))
}

fn plain(name: &str, reference: &Value) -> Value {
    with(
        &listing(name, &[]),
        &json!({"spec": {"policyRefs": [reference]}}),
    )
}

fn cluster(name: &str, metadata: &Value) -> Value {
    with(
        &json!({"apiVersion": "towline.dev/v1", "kind": "Cluster", "metadata": {"name": name}}),
        &json!({"metadata": metadata}),
    )
}

fn apply(hub: &Hub, flags: &str, manifests: &Value) -> Outcome {
    hub.run_with(
        format!("apply -f - {flags}").trim(),
        manifests.to_string().as_bytes(),
    )
}

/// What a command that succeeds says on stderr.
#[track_caller]
fn said(outcome: Outcome) -> String {
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    outcome.stderr
}

/// The releases that are assigned, and that have no order to uninstall.
fn assigned(hub: &Hub, name: &str) -> usize {
    let is_assigned = |release: &&Value| {
        release["metadata"]["name"] == name && release["status"]["state"] != "Removing"
    };
    hub.items("releases").iter().filter(is_assigned).count()
}

#[test]
fn a_label_uninstalls_nothing_until_it_is_confirmed() {
    let hub = hub_with(2);
    hub.apply(&listing("web", &["web"]));
    hub.run("label cluster shop-0 ring=canary").ok();
    hub.run("label cluster shop-0 env=vf")
        .fails(1, "ns/web of profile/web, on shop-0");
    assert_eq!(
        hub.run("label cluster shop-0 env- --dry-run").ok(),
        "cluster/shop-0 labelled (dry run)\n1 cluster (shop-0) would lose ns/web (app 1.0.0) of profile/web\n"
    );
    assert_eq!(
        (
            assigned(&hub, "web"),
            hub.get("cluster shop-0")["metadata"]["labels"]["env"].take()
        ),
        (2, json!("fv"))
    );
    assert_contains(
        said(hub.run("label cluster shop-0 env=vf --yes")),
        "ns/web of profile/web, on shop-0",
    );

    hub.run("pause cluster shop-1").ok();
    hub.run("label cluster shop-1 env=vf")
        .fails(1, "once the rollout or the pause lets it");
    hub.run("label cluster shop-1 env=vf --yes").ok();
    assert_contains(
        said(hub.run("resume cluster shop-1")),
        "ns/web of profile/web, on shop-1",
    );
    assert_eq!(assigned(&hub, "web"), 0);
}

#[test]
fn a_profile_that_stands_still_hides_no_wrong_label() {
    let hub = hub_with(1);
    let paused = json!({"metadata": {"annotations": {"profile.projectsveltos.io/paused": "true"}}});
    for standstill in [paused, json!({"spec": {"syncMode": "DryRun"}})] {
        hub.apply(&listing("web", &["web"]));
        hub.apply(&with(&listing("web", &["web"]), &standstill));
        hub.run("label cluster shop-0 env=vf")
            .fails(1, "ns/web of profile/web, on shop-0");
        hub.run("label cluster shop-0 ring=canary").ok();
    }
}

#[test]
fn a_cluster_manifest_is_judged_like_a_label_and_only_for_what_it_causes() {
    let hub = hub_with(1);
    let selector = json!({"spec": {"clusterSelector": {"matchLabels": {"ring": "a"}}}});
    let tenant = with(
        &listing("own", &["own"]),
        &json!({"kind": "Profile", "metadata": {"namespace": "default"}}),
    );
    let profiles = json!([
        with(&listing("web", &["web"]), &selector),
        listing("other", &["other"]),
        tenant
    ]);
    hub.apply(&profiles);
    apply(
        &hub,
        "--set git",
        &cluster("shop-0", &json!({"labels": {"ring": "a"}})),
    )
    .ok();

    apply(
        &hub,
        "",
        &cluster("shop-0", &json!({"labels": {"ring": "b"}})),
    )
    .fails(1, "ns/web");
    apply(
        &hub,
        "",
        &cluster(
            "shop-0",
            &json!({"labels": {"ring": "a"}, "namespace": "team"}),
        ),
    )
    .fails(1, "ns/own");
    apply(
        &hub,
        "--set git --prune",
        &source("ConfigMap", "unrelated", ""),
    )
    .fails(1, "ns/web");
    hub.run("delete set git").fails(1, "ns/web");
    let harmless = cluster("shop-0", &json!({"labels": {"ring": "a", "floor": "2"}}));
    assert_contains(
        said(apply(&hub, "", &json!([harmless, listing("other", &[])]))),
        "ns/other",
    );
    assert_eq!(assigned(&hub, "web"), 1);
}

#[test]
fn the_limit_is_ten_uninstalls_in_all_also_when_a_pause_or_a_rollout_puts_them_off() {
    let hub = hub_with(4);
    hub.apply(&listing("web", &["a", "b", "c", "d"]));
    apply(&hub, "", &listing("web", &["a"])).fails(1, "12 releases from 4 clusters");
    hub.run("pause cluster --all").ok();
    hub.run("delete profile web")
        .fails(1, "16 releases from 4 clusters");
    hub.run("resume cluster --all").ok();

    let stages = json!([{"name": "all", "approval": "Manual"}]);
    let spec = json!({"profile": "web", "stages": stages});
    hub.apply(&json!({"apiVersion": "towline.dev/v1", "kind": "Rollout", "metadata": {"name": "web"}, "spec": spec}));
    apply(&hub, "", &listing("web", &["a"])).fails(1, "12 releases from 4 clusters");
    apply(&hub, "--yes", &listing("web", &["a"])).ok();
    assert_eq!(
        said(apply(
            &hub,
            "--max-removals 0",
            &listing("unrelated", &["other"])
        )),
        ""
    );
    assert_contains(
        said(hub.run("rollout promote web")),
        "uninstalls releases from 4 clusters, 12 in all",
    );
    assert_eq!(assigned(&hub, "b"), 0);
}

#[test]
fn a_token_that_relabels_a_cluster_uninstalls_nothing_until_an_operator_confirms() {
    let mut hub = hub_with(1);
    hub.apply(&listing("web", &["web"]));
    hub.enrol(
        &hub.token("--cluster shop-0 --label env=vf"),
        "shop-0",
        &PrivateKey::generate().unwrap(),
    )
    .unwrap();
    assert_eq!(hub.count_events("RemovalWithheld"), 1);
    hub.restart();
    assert_eq!(
        said(apply(
            &hub,
            "--yes --max-removals 0",
            &listing("unrelated", &["other"])
        )),
        ""
    );
    assert_contains(
        &hub.get("release web")["status"]["message"],
        "nobody has confirmed the change of labels",
    );
    assert_contains(
        &hub.get("cluster shop-0")["status"]["warnings"],
        "towline cluster confirm-removals shop-0",
    );
    assert_eq!(hub.metric("clusters_with_withheld_removals"), 1);

    assert_contains(
        said(hub.run("cluster confirm-removals --all --profile unrelated")),
        "nothing to confirm",
    );
    assert_contains(
        said(hub.run("cluster confirm-removals shop-0 --dry-run")),
        "ns/web",
    );
    assert_eq!(assigned(&hub, "web"), 1);
    assert_eq!(
        hub.run("cluster confirm-removals shop-0").ok(),
        "cluster/shop-0 confirmed\n"
    );
    assert_eq!(assigned(&hub, "web"), 0);
}

#[test]
fn sites_that_report_one_by_one_uninstall_no_more_than_ten_releases() {
    let hub = Hub::start(&[]);
    hub.push(&app("1.0.0"));
    let crowd = Crowd::of(&hub, &[hub.url()], 12);
    let old_version = json!({"spec": {"clusterSelector": {"matchLabels": {"projectsveltos.io/k8s-version": "v1.34.3"}}}});
    hub.apply(&with(&listing("web", &["web"]), &old_version));
    hub.run("wait profile/web --for=healthy --min 12").ok();
    for member in &crowd.members {
        member
            .report
            .send_modify(|report| report.facts.kubernetes_version = "v1.35.0".to_owned());
        hub.await_cluster(member.name.as_str(), |status| {
            status["kubernetesVersion"] == "v1.35.0"
        });
    }
    assert_eq!(
        (assigned(&hub, "web"), hub.count_events("RemovalWithheld")),
        (2, 2)
    );
    assert_contains(said(hub.run("delete profile web")), "on site-10, site-11");
    hub.wait("profile/web", "deleted");
}

#[test]
fn an_undo_keeps_what_ran_before_and_counts_what_it_uninstalls() {
    let hub = hub_with(11);
    hub.apply(&json!([
        listing("base", &["moved"]),
        listing("apps", &["a"])
    ]));
    apply(
        &hub,
        "--max-removals 0",
        &json!([
            listing("base", &[]),
            listing("apps", &["a", "moved", "new"])
        ]),
    )
    .ok();
    hub.run("rollout undo apps")
        .fails(1, "11 releases from 11 clusters");
    let report = said(hub.run("rollout undo apps --yes"));
    let (uninstalled, kept) = report.split_once("kept running on 11 clusters").unwrap();
    assert!(
        uninstalled.contains("ns/new") && kept.contains("ns/moved"),
        "{report}"
    );
    assert_eq!((assigned(&hub, "moved"), assigned(&hub, "new")), (11, 0));

    hub.apply(&listing("base", &["moved"]));
    assert_eq!(
        (
            hub.items("releases moved --profile base").len(),
            hub.metric("clusters_with_withheld_removals")
        ),
        (11, 0)
    );
}

#[test]
fn an_undo_at_a_real_site_spares_a_moved_object_and_an_adopted_release() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let _agent = site.start(&hub.url());
    let object = |name: &str| {
        format!(
            "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: {}}}}}\n",
            site.namespace
        )
    };
    let from = |name: &str| plain(name, &json!({"kind": "ConfigMap", "name": name}));
    let left = with(
        &site.app("web", "1.0.0", &json!({})),
        &json!({"spec": {"stopMatchingBehavior": "LeavePolicies"}}),
    );
    let base = |objects: &str| source("ConfigMap", "base", object("stays") + objects);
    hub.apply(&json!([
        from("base"),
        base(&object("moved")),
        listing("apps", &[]),
        left
    ]));
    ["profile/base", "profile/web"]
        .iter()
        .for_each(|profile| hub.wait(profile, "healthy"));
    hub.run("delete profile web").ok();
    hub.await_state("web", "Orphaned");
    let uid = site.get("configmaps/moved")["metadata"]["uid"].take();

    let apps = with(
        &from("apps"),
        &json!({"spec": {"helmCharts": left["spec"]["helmCharts"]}}),
    );
    hub.apply(&json!([
        base(""),
        apps,
        source("ConfigMap", "apps", object("moved") + &object("new"))
    ]));
    hub.wait("profile/apps", "healthy");
    hub.run("rollout undo apps").ok();
    hub.wait("profile/apps", "healthy");
    assert!(site.get("configmaps/new").is_null() && !site.get("deployments/web").is_null());
    assert_eq!(site.get("configmaps/moved")["metadata"]["uid"], uid);

    hub.run("cluster confirm-removals edge").ok();
    eventually(
        || [site.get("configmaps/moved"), site.get("deployments/web")],
        |left| left.iter().all(Value::is_null),
    );
}

#[test]
fn an_undo_leaves_the_plain_objects_that_the_site_had_before() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let _agent = site.start(&hub.url());
    let objects = |names: &[&str]| {
        let object = |name| {
            format!(
                "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: {}}}}}\n",
                site.namespace
            )
        };
        source(
            "ConfigMap",
            "objects",
            names.iter().map(object).collect::<String>(),
        )
    };
    let exists = |name: &str| !site.get(&format!("configmaps/{name}")).is_null();
    let profile = plain("apps", &json!({"kind": "ConfigMap", "name": "objects"}));
    hub.apply(&listing("apps", &[]));
    site.cluster
        .kubectl(&format!("create namespace {}", site.namespace), "")
        .ok();
    for name in ["first-by-hand", "second-by-hand"] {
        site.cluster
            .kubectl(
                &format!("create configmap {name} -n {}", site.namespace),
                "",
            )
            .ok();
    }

    // This undo takes the whole release away.
    hub.apply(&json!([profile, objects(&["first-by-hand", "new"])]));
    hub.wait("profile/apps", "healthy");
    hub.run("rollout undo apps").ok();
    eventually(|| hub.items("releases"), Vec::is_empty);
    assert!(exists("first-by-hand") && !exists("new"));

    hub.apply(&json!([profile, objects(&["stays"])]));
    hub.wait("profile/apps", "healthy");
    hub.apply(&objects(&["stays", "second-by-hand", "new"]));
    hub.wait("profile/apps", "healthy");
    hub.run("rollout undo apps").ok();
    hub.wait("profile/apps", "healthy");
    assert!(exists("second-by-hand") && !exists("new"));

    // An edit is an order, and deletes what was taken over too.
    for names in [&["stays", "second-by-hand"][..], &["stays", "last"]] {
        hub.apply(&objects(names));
        hub.wait("profile/apps", "healthy");
    }
    assert!(!exists("second-by-hand"));
}

#[test]
fn an_undo_leaves_a_release_that_was_adopted_before_the_hub_had_heard_of_it() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let agent = site.start(&hub.url());
    hub.apply(&site.app("apps", "1.0.0", &json!({})));
    hub.wait("profile/apps", "healthy");
    agent.stop();
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/charts/app");
    site.cluster
        .helm(&site.namespace, &["install", "old", chart])
        .ok();
    let entries = ["apps", "old", "new"].map(|name| site.entry("app", "1.0.0", name, &json!({})));
    hub.apply(&profile("apps", &entries));
    let _agent = site.start(&hub.url());
    hub.wait("profile/apps", "healthy");

    hub.run("rollout undo apps").ok();
    eventually(|| hub.items("releases").len(), |count| *count == 1);
    assert!(site.get("deployments/new").is_null() && !site.get("deployments/old").is_null());
    assert_contains(
        hub.run("get events").ok(),
        "it ran before the revision that was undone",
    );
}

#[test]
fn an_emptied_source_needs_yes_and_a_dry_run_names_what_would_go() {
    let hub = hub_with(2);
    let reference = json!({"kind": "Secret", "name": "pods", "optional": true});
    hub.apply(&json!([
        plain("plain", &reference),
        source("Secret", "pods", PODS)
    ]));
    let emptied = source("Secret", "pods", "# nothing\n");
    apply(&hub, "", &emptied).fails(1, "key in the Secret default/pods gives no object");
    apply(&hub, "--yes --max-removals 1", &emptied).fails(1, "2 releases from 2 clusters");
    hub.run("delete secret pods").fails(1, "comes out empty");
    assert_contains(
        apply(&hub, "--dry-run", &emptied).ok(),
        "\n  Pod default/one would be deleted\n  Pod default/two would",
    );

    let fewer = source("Secret", "pods", PODS.lines().next().unwrap());
    let preview = apply(&hub, "--dry-run", &fewer).ok();
    assert!(
        preview.contains("Pod default/two would be deleted") && !preview.contains("default/one"),
        "{preview}"
    );
    assert_contains(
        said(apply(&hub, "--max-removals 0", &fewer)),
        "deletes objects from 2 clusters",
    );
    assert_contains(said(apply(&hub, "--yes", &emptied)), "Pod default/one");
}

#[test]
fn a_remote_url_that_comes_back_empty_removes_nothing() {
    let hub = hub_with(1);
    let server = Repository::start();
    let publish = |text: &'static str| {
        server
            .content()
            .files
            .insert("/all.yaml".into(), text.into())
    };
    let release = || hub.get("release remote.resources");
    publish(PODS);
    let remote = json!({"url": format!("{}/all.yaml", server.url()), "interval": "1s"});
    hub.apply(&plain("remote", &json!({"remoteURL": remote})));
    let generation = eventually(
        || release()["metadata"]["generation"].take(),
        |number| number.as_u64() > Some(0),
    );

    publish("");
    hub.await_words(
        "remote.resources",
        "it keeps Pod default/one, Pod default/two",
    );
    assert_eq!(hub.count_events("RemovalWithheld"), 1);
    publish(PODS);
    eventually(
        || hub.metric("clusters_with_withheld_removals"),
        |count| *count == 0,
    );
    assert_eq!(release()["metadata"]["generation"], generation);
}
