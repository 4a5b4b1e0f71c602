//! What helps a person at the command line.

use std::process::Command;

use serde_json::json;

use crate::support::*;

#[test]
fn a_mistyped_name_gets_a_suggestion_and_problems_are_listed_alone() {
    let hub = Hub::start(&[]);
    hub.push(&app("1.0.0"));
    let _crowd = Crowd::of(&hub, &[hub.url()], 5);
    hub.apply(&wanting("website", REPOSITORY, "app", "1.0.0"));
    hub.wait("profile/website", "healthy");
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

    assert_contains(
        hub.run("get releases --problems").stderr,
        "no problems found",
    );
    hub.run("cluster create ship --offline --label env=fv").ok();
    assert_eq!(
        Vec::from_iter(
            hub.items("releases --problems")
                .iter()
                .map(|item| item["spec"]["cluster"].clone())
        ),
        ["ship"]
    );
    assert_contains(
        hub.run("describe profile website").ok(),
        "5 clusters: site-0, site-1, site-2, ...",
    );
}

#[test]
fn bash_completes_a_command() {
    let script = run(&mut towline(["completion", "bash"]), b"").ok();
    let attempt = "COMP_WORDS=(towline rollout und); COMP_CWORD=2; _towline towline und rollout; echo ${COMPREPLY[*]}";
    assert_eq!(
        run(
            &mut Command::new("bash"),
            format!("{script}\n{attempt}\n").as_bytes()
        )
        .ok(),
        "undo\n"
    );
}

#[test]
fn a_cluster_is_a_tree_in_which_what_is_well_is_folded() {
    let (cluster, _rig) = Cluster::own();
    let hub = Hub::start(&[]);
    let site = Site::new(cluster, "edge", hub.token("--label env=fv"));
    hub.push(&app("1.0.0"));
    hub.apply(&json!(["web", "well"].map(|name| site.app(
        name,
        "1.0.0",
        &json!({})
    ))));
    let _agent = site.start(&hub.url());
    ["profile/web", "profile/well"]
        .iter()
        .for_each(|profile| hub.wait(profile, "healthy"));
    cluster.simulate(&site.namespace, "app=web", "unready");
    let condition = json!({"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "no \u{1b}[2Jnetwork\u{202e}", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    cluster.request(
        "POST",
        "/api/v1/nodes",
        &json!({"metadata": {"name": "back"}, "status": {"conditions": [condition]}}),
    );

    let ages = regex::Regex::new(r" +([0-9]+[smd] *)?").unwrap();
    let tree = |flags: &str| {
        let text = hub
            .run(&format!("describe cluster edge{flags}"))
            .ok()
            .replace(&site.namespace, "apps");
        Vec::from_iter(
            text.split("\n\n")
                .nth(1)
                .unwrap()
                .lines()
                .map(|line| ages.replace_all(line, " ").trim().to_owned()),
        )
    };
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
    eventually(|| tree(""), |lines| lines == &expected);
    assert_eq!(
        tree(" --expand").last().unwrap(),
        "└─release/apps/well 1.0.0 True Healthy"
    );
    assert!(hub.get("release web")["status"]["since"].is_string());
}
