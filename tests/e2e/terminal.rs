//! What helps a person at the command line: suggestions, filters, completion and trees.

use std::process::Command;

use regex::Regex;
use serde_json::json;

use crate::support::*;

#[test]
fn a_mistyped_name_gets_a_suggestion_and_problems_can_be_listed_alone() {
    let hub = Hub::start(&[]);
    hub.push(&app_chart("1.0.0"));
    let _fleet = SimulatedFleet::start(&hub, &[hub.url()], 5);
    hub.apply_until_healthy(&profile_for_chart("website", REPOSITORY, "app", "1.0.0"));

    // A name that is close to a real one gets a suggestion, and any other gets a hint.
    for line in [
        "get cluster stie-1",
        "describe cluster stie-1",
        "label cluster stie-1 a=b",
        "connect stie-1 -- true",
    ] {
        hub.run(line).fails(1, "did you mean \"site-1\"?");
    }
    for line in ["describe profile websit", "rollout status Website"] {
        hub.run(line).fails(1, "did you mean \"website\"?");
    }
    hub.run("get cluster warehouse")
        .fails(1, "`towline get clusters` lists them");

    // `--problems` lists nothing until there is a cluster that lacks its release.
    let outcome = hub.run("get releases --problems");
    assert_contains(outcome.stderr, "no problems found");
    hub.run("cluster create ship --offline --label env=fv").ok();
    let problems = hub.items("releases --problems");
    assert_eq!(problems.len(), 1, "{problems:?}");
    assert_eq!(problems[0]["spec"]["cluster"], "ship");

    // The healthy clusters share one line.
    assert_contains(
        hub.run("describe profile website").ok(),
        "5 clusters: site-0, site-1, site-2, ...",
    );
}

#[test]
fn bash_completes_a_command() {
    let completion = run(&mut towline(["completion", "bash"]), b"").ok();

    // This is what Bash does when someone presses Tab after `towline rollout und`.
    let script = format!(
        "{completion}
        COMP_WORDS=(towline rollout und)
        COMP_CWORD=2
        _towline towline und rollout
        echo ${{COMPREPLY[*]}}\n"
    );
    let suggestions = run(&mut Command::new("bash"), script.as_bytes()).ok();
    assert_eq!(suggestions, "undo\n");
}

/// Returns the lines of the tree that a `describe` command prints. It leaves out the ages, puts one
/// space between columns, and calls the site's namespace `apps`.
fn described_tree(hub: &Hub, site: &Site, line: &str) -> Vec<String> {
    let padding_and_age = Regex::new(r" +([0-9]+[smd] *)?").unwrap();
    let output = hub.run(line).ok().replace(&site.namespace, "apps");
    let tree = output.split("\n\n").nth(1).unwrap();
    tree.lines()
        .map(|line| padding_and_age.replace_all(line, " ").trim().to_owned())
        .collect()
}

#[test]
fn describe_shows_a_cluster_as_a_tree_and_collapses_what_is_healthy() {
    // Nodes belong to the whole cluster, so this test needs one of its own.
    let (cluster, _control_plane) = Cluster::start_private();
    let hub = Hub::start(&[]);
    let site = Site::new(cluster, "edge", hub.create_token("--label env=fv"));
    hub.push(&app_chart("1.0.0"));
    let profiles = ["web", "well"].map(|name| site.app_profile(name, "1.0.0", &json!({})));
    hub.apply(&json!(profiles));
    let _agent = site.start_agent(&hub.url());
    hub.wait("profile/web", "healthy");
    hub.wait("profile/well", "healthy");

    // One release degrades, and a node is not ready. Its message has characters that would clear
    // the screen and reverse the text.
    cluster.simulate_pods(&site.namespace, "app=web", "unready");
    let node = json!({
        "metadata": {"name": "back"},
        "status": {
            "conditions": [{
                "type": "Ready",
                "status": "False",
                "reason": "KubeletNotReady",
                "message": "no \u{1b}[2Jnetwork\u{202e}",
                "lastTransitionTime": "2020-01-01T00:00:00Z",
            }],
        },
    });
    cluster.request("POST", "/api/v1/nodes", &node);

    // The tree leads to each cause, and the healthy profile takes one line.
    let expected = [
        "NAME READY REASON SINCE MESSAGE",
        "cluster/edge False Degraded",
        "├─nodes False KubeletNotReady 0 of 1 ready",
        "│ └─node/back False KubeletNotReady no [2Jnetwork\\u202e",
        "├─profile/web False Degraded",
        "│ └─release/apps/web 1.0.0 False Degraded",
        "│ └─Deployment apps/web False Degraded 0 of 1 replicas are ready",
        "└─profile/well True Healthy apps/well 1.0.0",
    ];
    eventually_eq(
        || described_tree(&hub, &site, "describe cluster edge"),
        expected,
    );

    // `--expand` gives the healthy release a line too.
    let expanded = described_tree(&hub, &site, "describe cluster edge --expand");
    assert_eq!(
        expanded.last().unwrap(),
        "└─release/apps/well 1.0.0 True Healthy"
    );
    assert!(hub.get("release web")["status"]["since"].is_string());
}
