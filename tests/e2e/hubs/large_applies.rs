//! Applying, listing, pruning and deleting a folder that has more objects than one statement or one
//! page takes.

use serde_json::{Value, json};

use super::{hub_with_chart, web_in_round};
use crate::support::*;

const SITES: usize = 300;

fn cluster(number: usize) -> Value {
    json!({
        "apiVersion": "towline.dev/v1",
        "kind": "Cluster",
        "metadata": {"name": format!("shop-{number:04}"), "labels": {"env": "fv"}},
        "spec": {"variables": {"number": number}},
    })
}

fn secret(number: usize, password: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": format!("shop-{number:04}")},
        "stringData": {"password": password},
    })
}

/// Returns a profile, and then a Cluster and a Secret for each site.
fn folder(sites: usize) -> Vec<Value> {
    let mut objects = vec![web_in_round(0)];
    for number in 0..sites {
        objects.push(cluster(number));
        objects.push(secret(number, "first"));
    }
    objects
}

fn send(hub: &Hub, line: &str, objects: &[Value]) -> Outcome {
    hub.run_with_input(line, json!(objects).to_string().as_bytes())
}

/// Applies the objects as a set, and returns the lines about those that changed.
fn changes(hub: &Hub, objects: &[Value]) -> Vec<String> {
    let printed = send(hub, "apply -f - --set git --prune --yes", objects).ok();
    let changed = printed.lines().filter(|line| !line.ends_with(" unchanged"));
    changed.map(str::to_owned).collect()
}

fn a_folder_is_stored_whole_and_only_its_changes_again(hub: &Hub) {
    let mut objects = folder(SITES);
    let created = changes(hub, &objects);
    assert_eq!(created.len(), objects.len());
    assert_eq!(created[0], "profile/web created");
    assert_eq!(created[1], "cluster/shop-0000 created");
    assert_eq!(created[2], "secret/default/shop-0000 created");

    let audited = hub.items("audit").len();
    assert!(changes(hub, &objects).is_empty());
    assert_eq!(hub.items("audit").len(), audited);

    // A label that was changed by hand is put back, although the manifest is the same.
    hub.run("label cluster shop-0001 env=other --yes").ok();
    objects[5]["spec"]["variables"]["number"] = json!("other");
    objects[8] = secret(3, "second");
    let expected = [
        "cluster/shop-0001 configured",
        "cluster/shop-0002 configured",
        "secret/default/shop-0003 configured",
    ];
    assert_eq!(changes(hub, &objects), expected);
    assert_eq!(hub.items("audit").len(), audited + 1 + expected.len());

    // One mistake at the end keeps everything before it from being stored.
    let mut mistaken = folder(SITES + 50);
    mistaken.push(secret(0, "twice"));
    send(hub, "apply -f -", &mistaken).fails(1, "secret/default/shop-0000 is also defined");
    let mut looping = web_in_round(0);
    looping["metadata"]["name"] = json!("db");
    looping["spec"]["dependsOn"] = json!(["web"]);
    looping["spec"]["helmCharts"] = json!([]);
    hub.apply(&looping);
    let mut mistaken = folder(SITES + 50);
    mistaken[0]["spec"]["dependsOn"] = json!(["db"]);
    send(hub, "apply -f -", &mistaken).fails(1, "dependsOn makes a cycle");
    assert_eq!(hub.items("secrets").len(), SITES);
    assert_eq!(hub.items("clusters").len(), SITES);

    let pruned = changes(hub, &objects[..1 + 2 * 20]);
    assert_eq!(pruned.len(), 2 * (SITES - 20));
    assert!(pruned.iter().all(|line| line.ends_with(" pruned")));
    assert_eq!(hub.items("releases").len(), 20);

    // A deletion that names something missing deletes nothing.
    send(hub, "delete -f - --yes", &objects[1..]).fails(1, "shop-0020");
    assert_eq!(hub.items("secrets").len(), 20);
    let deleted = send(hub, "delete -f - --yes --ignore-not-found", &objects[1..]).ok();
    assert_eq!(deleted.lines().count(), 2 * 20);
    assert!(hub.items("clusters").is_empty());
    assert!(hub.items("secrets").is_empty());
}

#[test]
fn a_folder_is_stored_whole_and_only_its_changes_again_on_sqlite() {
    a_folder_is_stored_whole_and_only_its_changes_again(&hub_with_chart(&[]));
}

#[test]
fn a_folder_is_stored_whole_and_only_its_changes_again_on_postgresql() {
    let postgres = Postgres::start();
    let hub = hub_with_chart(&["--database-url", &postgres.url()]);
    a_folder_is_stored_whole_and_only_its_changes_again(&hub);
}

#[test]
fn lists_of_several_pages_have_each_selected_cluster_once() {
    let hub = hub_with_chart(&[]);
    let mut objects: Vec<_> = (0..2_100).map(cluster).collect();
    objects[2_050]["metadata"]["labels"]["ring"] = json!("canary");
    let names: Vec<_> = objects.iter().map(name_of).collect();
    objects.push(web_in_round(0));
    hub.apply(&json!(objects));

    let clusters = hub.items("clusters");
    assert!(clusters.iter().map(name_of).eq(names.iter().cloned()));
    for (number, cluster) in clusters.iter().enumerate() {
        assert_eq!(cluster["spec"]["variables"]["number"], number);
    }
    assert_eq!(hub.items("releases").len(), names.len());
    assert_eq!(hub.names("clusters -l ring=canary"), ["shop-2050"]);
    assert_eq!(hub.items("releases -l ring=canary").len(), 1);
    assert_eq!(hub.metric("releases{state=\"Pending\"}"), 2_100);
}
