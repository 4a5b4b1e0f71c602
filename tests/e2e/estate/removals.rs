//! Tests of the hub's guard on removals, which stops a mistake from uninstalling releases.
//!
//! They try each way in which a change can reach the hub: a label, a manifest, a token, a site's
//! report, an undo and a source of manifests. In these tests `env=vf` is a typo for `env=fv`, which
//! the profiles select.

use super::*;

const POD_ONE: &str = "{apiVersion: v1, kind: Pod, metadata: {name: one}}";
const POD_TWO: &str = "{apiVersion: v1, kind: Pod, metadata: {name: two}}";

fn both_pods() -> String {
    format!("{POD_ONE}\n---\n{POD_TWO}")
}

/// Starts a hub with the clusters `shop-0`, `shop-1` and so on, which enrol but never connect.
fn start_hub_with_clusters(count: usize) -> Hub {
    let hub = Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));
    let token = hub.create_token(&format!("--label env=fv --uses {count}"));
    for index in 0..count {
        hub.enrol(&token, &format!("shop-{index}"), &new_key())
            .unwrap();
    }
    hub
}

/// A profile with a release of the test chart for each of these names, in the namespace `ns`.
fn profile_with_releases(name: &str, releases: &[&str]) -> Value {
    let entries: Vec<_> = releases
        .iter()
        .map(|release| app_profile(release)["spec"]["helmCharts"][0].take())
        .collect();
    profile(name, &entries)
}

/// A profile with no chart, and one entry in `policyRefs`.
fn profile_with_manifests(name: &str, reference: Value) -> Value {
    let mut profile = profile(name, &[]);
    profile["spec"]["policyRefs"] = json!([reference]);
    profile
}

/// A ConfigMap for the hub. It holds the manifests of empty ConfigMaps with these names, which are
/// for the site's namespace.
fn manifests_source(site: &Site, name: &str, config_maps: &[&str]) -> Value {
    let mut manifests = String::new();
    for config_map in config_maps {
        let metadata = format!("{{name: {config_map}, namespace: {}}}", site.namespace);
        manifests += &format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {metadata}}}\n");
    }
    referenced_object("ConfigMap", name, manifests)
}

/// Asserts that the command has succeeded, and returns its standard error, where it lists removals.
#[track_caller]
fn notices(outcome: Outcome) -> String {
    assert_eq!(outcome.code, Some(0), "{outcome:#?}");
    outcome.stderr
}

/// The number of clusters that have this release, with no order to uninstall it.
fn count_assigned(hub: &Hub, release_name: &str) -> usize {
    hub.items("releases")
        .iter()
        .filter(|release| release["metadata"]["name"] == release_name)
        .filter(|release| release["status"]["state"] != "Removing")
        .count()
}

#[test]
fn a_label_uninstalls_nothing_until_it_is_confirmed() {
    let hub = start_hub_with_clusters(2);
    hub.apply(&app_profile("web"));

    // A harmless label needs no confirmation. One that would uninstall a release is refused.
    hub.run("label cluster shop-0 ring=canary").ok();
    hub.run("label cluster shop-0 env=vf")
        .fails(1, "ns/web of profile/web, on shop-0");

    // A dry run shows the removal. Neither it nor the refused command has changed anything.
    assert_eq!(
        hub.run("label cluster shop-0 env- --dry-run").ok(),
        "cluster/shop-0 labelled (dry run)\n\
         1 cluster (shop-0) would lose ns/web (app 1.0.0) of profile/web\n"
    );
    assert_eq!(count_assigned(&hub, "web"), 2);
    assert_eq!(hub.get("cluster shop-0")["metadata"]["labels"]["env"], "fv");

    // With `--yes` the label is set, and the removal is listed.
    let confirmed = hub.run("label cluster shop-0 env=vf --yes");
    assert_contains(notices(confirmed), "ns/web of profile/web, on shop-0");

    // A paused cluster needs the confirmation too. Its removal happens when it is resumed.
    hub.run("pause cluster shop-1").ok();
    hub.run("label cluster shop-1 env=vf")
        .fails(1, "once the rollout or the pause lets it");
    hub.run("label cluster shop-1 env=vf --yes").ok();
    let resumed = hub.run("resume cluster shop-1");
    assert_contains(notices(resumed), "ns/web of profile/web, on shop-1");
    assert_eq!(count_assigned(&hub, "web"), 0);
}

#[test]
fn a_label_needs_confirmation_even_while_the_profile_is_paused_or_in_dry_run_mode() {
    let hub = start_hub_with_clusters(1);
    let paused = json!({"metadata": {"annotations": {"profile.projectsveltos.io/paused": "true"}}});
    let dry_run_mode = json!({"spec": {"syncMode": "DryRun"}});

    for fields in [paused, dry_run_mode] {
        hub.apply(&app_profile("web"));
        hub.apply(&merged(&app_profile("web"), &fields));
        hub.run("label cluster shop-0 env=vf")
            .fails(1, "ns/web of profile/web, on shop-0");
        hub.run("label cluster shop-0 ring=canary").ok();
    }
}

#[test]
fn a_cluster_manifest_needs_confirmation_only_for_the_removals_that_it_causes() {
    let hub = start_hub_with_clusters(1);
    let shop = |metadata| cluster_manifest("shop-0", metadata);

    // `web` needs a label from the cluster's manifest, and `own` needs the cluster's namespace.
    let mut web = app_profile("web");
    web["spec"]["clusterSelector"]["matchLabels"]["ring"] = "a".into();
    let mut own = app_profile("own");
    own["kind"] = "Profile".into();
    own["metadata"]["namespace"] = "default".into();
    hub.apply(&json!([web, app_profile("other"), own]));
    try_apply(&hub, "--set git", &shop(json!({"labels": {"ring": "a"}}))).ok();

    // Changing that label or the namespace is refused.
    let other_label = shop(json!({"labels": {"ring": "b"}}));
    try_apply(&hub, "", &other_label).fails(1, "ns/web");
    let other_namespace = shop(json!({"labels": {"ring": "a"}, "namespace": "team"}));
    try_apply(&hub, "", &other_namespace).fails(1, "ns/own");

    // So is losing the manifest, whether it is pruned or its set is deleted.
    let unrelated = referenced_object("ConfigMap", "unrelated", "");
    try_apply(&hub, "--set git --prune", &unrelated).fails(1, "ns/web");
    hub.run("delete set git").fails(1, "ns/web");

    // A harmless manifest needs no confirmation, even beside a profile that drops a release.
    let harmless = shop(json!({"labels": {"ring": "a", "floor": "2"}}));
    let applied = try_apply(&hub, "", &json!([harmless, profile("other", &[])]));
    assert_contains(notices(applied), "ns/other");
    assert_eq!(count_assigned(&hub, "web"), 1);
}

#[test]
fn more_than_ten_uninstalls_need_confirmation_even_if_a_pause_or_a_rollout_defers_them() {
    let hub = start_hub_with_clusters(4);
    hub.apply(&profile_with_releases("web", &["a", "b", "c", "d"]));
    let only_a = profile_with_releases("web", &["a"]);

    // The limit counts the releases of all clusters together, and of paused ones too.
    try_apply(&hub, "", &only_a).fails(1, "12 releases from 4 clusters");
    hub.run("pause cluster --all").ok();
    hub.run("delete profile web")
        .fails(1, "16 releases from 4 clusters");
    hub.run("resume cluster --all").ok();

    // With a rollout that waits for approval, the edit is still the thing to confirm.
    hub.apply(&json!({
        "apiVersion": "towline.dev/v1",
        "kind": "Rollout",
        "metadata": {"name": "web"},
        "spec": {"profile": "web", "stages": [{"name": "all", "approval": "Manual"}]},
    }));
    try_apply(&hub, "", &only_a).fails(1, "12 releases from 4 clusters");
    try_apply(&hub, "--yes", &only_a).ok();

    // The deferred removals do not count against an unrelated change.
    let unrelated = profile_with_releases("unrelated", &["other"]);
    assert_eq!(notices(try_apply(&hub, "--max-removals 0", &unrelated)), "");

    // The promotion carries them out, with no second confirmation.
    let promoted = hub.run("rollout promote web");
    assert_contains(
        notices(promoted),
        "uninstalls releases from 4 clusters, 12 in all",
    );
    assert_eq!(count_assigned(&hub, "b"), 0);
}

#[test]
fn a_token_that_relabels_a_cluster_uninstalls_nothing_until_an_operator_confirms() {
    let mut hub = start_hub_with_clusters(1);
    hub.apply(&app_profile("web"));

    // The cluster enrols again with a wrong label, and the hub withholds the removal.
    let token = hub.create_token("--cluster shop-0 --label env=vf");
    hub.enrol(&token, "shop-0", &new_key()).unwrap();
    assert_eq!(hub.count_events("RemovalWithheld"), 1);

    // Neither a restart nor a `--yes` for another change releases it.
    hub.restart();
    let unrelated = profile_with_releases("unrelated", &["other"]);
    assert_eq!(
        notices(try_apply(&hub, "--yes --max-removals 0", &unrelated)),
        ""
    );

    // The release, the cluster and a metric all show that it is withheld.
    assert_contains(
        &hub.get("release web")["status"]["message"],
        "nobody has confirmed the change of labels",
    );
    assert_contains(
        &hub.get("cluster shop-0")["status"]["warnings"],
        "towline cluster confirm-removals shop-0",
    );
    assert_eq!(hub.metric("clusters_with_withheld_removals"), 1);

    // Confirming for another profile does nothing, and nor does a dry run.
    let other_profile = hub.run("cluster confirm-removals --all --profile unrelated");
    assert_contains(notices(other_profile), "nothing to confirm");
    let dry_run = hub.run("cluster confirm-removals shop-0 --dry-run");
    assert_contains(notices(dry_run), "ns/web");
    assert_eq!(count_assigned(&hub, "web"), 1);

    assert_eq!(
        hub.run("cluster confirm-removals shop-0").ok(),
        "cluster/shop-0 confirmed\n"
    );
    assert_eq!(count_assigned(&hub, "web"), 0);
}

#[test]
fn sites_that_report_one_by_one_uninstall_no_more_than_ten_releases() {
    let hub = Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));
    let crowd = SimulatedFleet::start(&hub, &[hub.url()], 12);
    let mut web = app_profile("web");
    web["spec"]["clusterSelector"]["matchLabels"]["projectsveltos.io/k8s-version"] =
        "v1.34.3".into();
    hub.apply(&web);
    hub.run("wait profile/web --for=healthy --min 12").ok();

    // Each of twelve sites upgrades Kubernetes in turn, and so stops matching the profile.
    for member in &crowd.agents {
        member
            .report
            .send_modify(|report| report.facts.kubernetes_version = "v1.35.0".to_owned());
        hub.await_cluster(member.name.as_str(), |status| {
            status["kubernetesVersion"] == "v1.35.0"
        });
    }

    // The last two removals are withheld, until an operator deletes the profile.
    assert_eq!(count_assigned(&hub, "web"), 2);
    assert_eq!(hub.count_events("RemovalWithheld"), 2);
    assert_contains(
        notices(hub.run("delete profile web")),
        "on site-10, site-11",
    );
    hub.wait("profile/web", "deleted");
}

#[test]
fn an_undo_keeps_what_ran_before_and_counts_what_it_uninstalls() {
    let hub = start_hub_with_clusters(11);
    hub.apply(&json!([
        profile_with_releases("base", &["moved"]),
        profile_with_releases("apps", &["a"])
    ]));

    // A revision of `apps` takes one release from `base`, which is no removal, and adds another.
    let base = profile_with_releases("base", &[]);
    let apps = profile_with_releases("apps", &["a", "moved", "new"]);
    try_apply(&hub, "--max-removals 0", &json!([base, apps])).ok();

    // Undoing it uninstalls only the added release, and eleven of those need confirmation.
    hub.run("rollout undo apps")
        .fails(1, "11 releases from 11 clusters");
    let report = notices(hub.run("rollout undo apps --yes"));
    let (uninstalled, kept) = report.split_once("kept running on 11 clusters").unwrap();
    assert!(uninstalled.contains("ns/new"), "{report}");
    assert!(kept.contains("ns/moved"), "{report}");
    assert_eq!(count_assigned(&hub, "moved"), 11);
    assert_eq!(count_assigned(&hub, "new"), 0);

    // When `base` lists the moved release again, it owns it, and nothing is withheld any more.
    hub.apply(&profile_with_releases("base", &["moved"]));
    assert_eq!(hub.items("releases moved --profile base").len(), 11);
    assert_eq!(hub.metric("clusters_with_withheld_removals"), 0);
}

#[test]
fn an_undo_at_a_real_site_keeps_a_moved_object_and_an_adopted_release() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let _agent = site.start_agent(&hub.url());
    let profile_of_source =
        |name: &str| profile_with_manifests(name, json!({"kind": "ConfigMap", "name": name}));

    // The profile `base` has two objects, `apps` is empty, and the release `web` is left an orphan.
    let mut web = site.app_profile("web", "1.0.0", &json!({}));
    web["spec"]["stopMatchingBehavior"] = "LeavePolicies".into();
    hub.apply(&json!([
        profile_of_source("base"),
        manifests_source(&site, "base", &["stays", "moved"]),
        profile("apps", &[]),
        web,
    ]));
    hub.wait("profile/base", "healthy");
    hub.wait("profile/web", "healthy");
    hub.run("delete profile web").ok();
    hub.await_state("web", "Orphaned");
    let moved_uid = site.get("configmaps/moved")["metadata"]["uid"].take();

    // A revision of `apps` takes an object from `base`, adopts the orphan, and adds an object.
    let mut apps = profile_of_source("apps");
    apps["spec"]["helmCharts"] = web["spec"]["helmCharts"].clone();
    hub.apply(&json!([
        manifests_source(&site, "base", &["stays"]),
        apps,
        manifests_source(&site, "apps", &["moved", "new"]),
    ]));
    hub.wait("profile/apps", "healthy");

    // Undoing it deletes only the added object.
    hub.run("rollout undo apps").ok();
    hub.wait("profile/apps", "healthy");
    assert!(!exists(&site, "configmaps/new"));
    assert!(exists(&site, "deployments/web"));
    assert_eq!(site.get("configmaps/moved")["metadata"]["uid"], moved_uid);

    // The other two are deleted once an operator confirms.
    hub.run("cluster confirm-removals edge").ok();
    eventually(
        || [site.get("configmaps/moved"), site.get("deployments/web")],
        |objects| objects.iter().all(Value::is_null),
    );
}

#[test]
fn an_undo_leaves_the_plain_objects_that_the_site_had_before() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let namespace = &site.namespace;
    let _agent = site.start_agent(&hub.url());
    let manifests = |config_maps: &[&str]| manifests_source(&site, "objects", config_maps);
    let apps = profile_with_manifests("apps", json!({"kind": "ConfigMap", "name": "objects"}));

    // The profile starts empty, and the site has two ConfigMaps that were made by hand.
    hub.apply(&profile("apps", &[]));
    site.cluster
        .kubectl(&format!("create namespace {namespace}"), "")
        .ok();
    for name in ["first-by-hand", "second-by-hand"] {
        site.cluster
            .kubectl(&format!("create configmap {name} -n {namespace}"), "")
            .ok();
    }

    // The first undo removes the whole release, but leaves the object that it had taken over.
    hub.apply(&json!([apps, manifests(&["first-by-hand", "new"])]));
    hub.wait("profile/apps", "healthy");
    hub.run("rollout undo apps").ok();
    eventually(|| hub.items("releases"), Vec::is_empty);
    assert!(exists(&site, "configmaps/first-by-hand"));
    assert!(!exists(&site, "configmaps/new"));

    // The second undo goes back to an earlier list of objects, and leaves such an object too.
    hub.apply(&json!([apps, manifests(&["stays"])]));
    hub.wait("profile/apps", "healthy");
    hub.apply(&manifests(&["stays", "second-by-hand", "new"]));
    hub.wait("profile/apps", "healthy");
    hub.run("rollout undo apps").ok();
    hub.wait("profile/apps", "healthy");
    assert!(exists(&site, "configmaps/second-by-hand"));
    assert!(!exists(&site, "configmaps/new"));

    // An ordinary edit that drops an object does delete it, even if it was taken over.
    hub.apply(&manifests(&["stays", "second-by-hand"]));
    hub.wait("profile/apps", "healthy");
    hub.apply(&manifests(&["stays", "last"]));
    hub.wait("profile/apps", "healthy");
    assert!(!exists(&site, "configmaps/second-by-hand"));
}

#[test]
fn an_undo_leaves_a_release_that_was_adopted_before_the_hub_knew_of_it() {
    let hub = Hub::start(&[]);
    let site = Site::for_hub(&hub);
    let agent = site.start_agent(&hub.url());
    hub.apply(&site.app_profile("apps", "1.0.0", &json!({})));
    hub.wait("profile/apps", "healthy");

    // Helm installs `old` while the agent is stopped, so the hub does not hear of it.
    agent.stop();
    let chart = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/charts/app");
    site.cluster
        .helm(&site.namespace, &["install", "old", chart])
        .ok();

    // The next revision adopts `old`, and installs `new`.
    let entries =
        ["apps", "old", "new"].map(|name| site.chart_entry("app", "1.0.0", name, &json!({})));
    hub.apply(&profile("apps", &entries));
    let _agent = site.start_agent(&hub.url());
    hub.wait("profile/apps", "healthy");

    // The undo drops both from the profile, but the agent uninstalls only `new`.
    hub.run("rollout undo apps").ok();
    eventually(|| hub.items("releases").len(), |count| *count == 1);
    assert!(!exists(&site, "deployments/new"));
    assert!(exists(&site, "deployments/old"));
    assert_contains(
        hub.run("get events").ok(),
        "it ran before the revision that was undone",
    );
}

#[test]
fn emptying_a_source_needs_confirmation_and_a_dry_run_names_the_objects_to_delete() {
    let hub = start_hub_with_clusters(2);
    let reference = json!({"kind": "Secret", "name": "pods", "optional": true});
    let profile = profile_with_manifests("plain", reference);
    hub.apply(&json!([
        profile,
        referenced_object("Secret", "pods", both_pods())
    ]));

    // Emptying or deleting the source is refused, and `--max-removals` applies even with `--yes`.
    let emptied = referenced_object("Secret", "pods", "# nothing\n");
    try_apply(&hub, "", &emptied).fails(1, "key in the Secret default/pods gives no object");
    try_apply(&hub, "--yes --max-removals 1", &emptied).fails(1, "2 releases from 2 clusters");
    hub.run("delete secret pods").fails(1, "comes out empty");
    assert_contains(
        try_apply(&hub, "--dry-run", &emptied).ok(),
        "\n  Pod default/one would be deleted\n  Pod default/two would",
    );

    // Dropping one object of two is shown, but needs no confirmation and counts as no removal.
    let one_pod = referenced_object("Secret", "pods", POD_ONE);
    let preview = try_apply(&hub, "--dry-run", &one_pod).ok();
    assert_contains(&preview, "Pod default/two would be deleted");
    assert!(!preview.contains("default/one"), "{preview}");
    let applied = try_apply(&hub, "--max-removals 0", &one_pod);
    assert_contains(notices(applied), "deletes objects from 2 clusters");

    // With `--yes` the source can be emptied.
    assert_contains(
        notices(try_apply(&hub, "--yes", &emptied)),
        "Pod default/one",
    );
}

#[test]
fn a_remote_url_that_comes_back_empty_removes_nothing() {
    let hub = start_hub_with_clusters(1);
    let server = Repository::start();
    let publish = |manifests: String| {
        server
            .content()
            .files
            .insert("/all.yaml".into(), manifests.into());
    };
    let read_generation = || hub.get("release remote.resources")["metadata"]["generation"].take();

    publish(both_pods());
    let remote_url = json!({"url": format!("{}/all.yaml", server.url()), "interval": "1s"});
    hub.apply(&profile_with_manifests(
        "remote",
        json!({"remoteURL": remote_url}),
    ));
    let generation = eventually(read_generation, |generation| generation.as_u64() > Some(0));

    // While the file is empty, the hub withholds the removal.
    publish(String::new());
    hub.await_message(
        "remote.resources",
        "it keeps Pod default/one, Pod default/two",
    );
    assert_eq!(hub.count_events("RemovalWithheld"), 1);

    // When the content is back, the release has not changed at all.
    publish(both_pods());
    eventually(
        || hub.metric("clusters_with_withheld_removals"),
        |count| *count == 0,
    );
    assert_eq!(read_generation(), generation);
}
