//! Sites whose link is bad, or gone.

use super::*;

fn heavy(name: &str, version: &str, bytes: usize) -> Vec<u8> {
    let template = b"apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }} }\ndata: {version: {{ .Chart.Version }} }";
    chart(
        name,
        version,
        &[("templates/a.yaml", template), ("ballast", &noise(bytes))],
    )
}

#[test]
fn a_site_that_is_cut_off_looks_after_itself_and_tells_the_hub_afterwards() {
    let hub = Hub::start(&["--heartbeat=1s"]);
    let site = Site::of(&hub);
    let link = Proxy::to(hub.address);
    let (api_server, kubeconfig) = site.cluster.behind_proxy();
    let start = || Daemon::start(&mut site.command_with(&link.url(), kubeconfig.path()));
    let agent = start();
    let mut web = site.app("web", "1.0.0", &json!({}));
    web["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
    hub.apply(&web);
    hub.wait("profile/web", "healthy");
    site.cluster.request(
        "POST",
        &site.path("configmaps"),
        &json!({"metadata": {"name": "late"}}),
    );
    hub.apply(&site.app("late", "1.0.0", &json!({})));
    hub.await_state("late", "Failed");

    link.hang();
    site.await_status(|status| status["link"]["connected"] == false);
    site.cluster
        .request("DELETE", &site.path("configmaps/web"), &Value::Null);
    eventually(|| site.get("configmaps/web"), Value::is_object);
    let journal = || {
        serde_json::from_slice::<Value>(&site.read_state("towline.status")).unwrap()["journal"]
            .to_string()
    };
    eventually(journal, |journal| journal.contains("DriftRepaired"));
    drop(agent);
    let _agent = start();
    api_server.reset();
    site.helm("helm", "uninstall web");
    site.cluster
        .request("DELETE", &site.path("configmaps/late"), &Value::Null);
    eventually(
        || ["web", "late"].map(|name| site.get(&format!("deployments/{name}")).is_object()),
        |both| *both == [true; 2],
    );

    link.reset();
    hub.wait("profile/web", "healthy");
    hub.wait("profile/late", "healthy");
    let events = hub.run("get events edge").ok();
    let away = Vec::from_iter(events.lines().filter(|line| line.contains("while away")));
    for words in [
        ["/web", "ConfigMap"],
        ["/web", "nstalled"],
        ["/late", "nstalled"],
    ] {
        assert!(
            away.iter()
                .any(|line| words.iter().all(|word| line.contains(word))),
            "no {words:?} in {events}"
        );
    }
}

#[test]
fn a_link_that_never_lasts_for_a_chunk_still_delivers_and_nothing_comes_twice() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let link = Proxy::to(hub.address);
    hub.push(&heavy("big", "1.0.0", 400_000));
    link.cut_after(250_000);
    let entry = |name, values: &Value| site.entry("big", "1.0.0", name, values);
    hub.apply(&profile(
        "big",
        &[entry(
            "one",
            &json!({"unused": hex::encode(noise(150_000))}),
        )],
    ));
    let agent = site.start(&link.url());
    hub.wait("profile/big", "healthy");

    link.cut_after(0);
    agent.stop();
    let before = link.bytes_down();
    let _agent = site.start(&link.url());
    hub.apply(&profile(
        "big",
        &[entry("one", &json!({})), entry("two", &json!({}))],
    ));
    hub.wait("profile/big", "healthy");
    assert!(
        link.bytes_down() - before < 50_000,
        "{} more bytes were sent",
        link.bytes_down() - before
    );
}

#[test]
fn an_upgrade_starts_only_when_all_its_charts_are_stored() {
    let hub = Hub::start(&[]);
    let site = Site::of(&hub);
    let link = Proxy::to(hub.address);
    [
        app("2.0.0"),
        heavy("big", "1.0.0", 10),
        heavy("big", "2.0.0", 4_000_000),
    ]
    .iter()
    .for_each(|chart| hub.push(chart));
    let both = |version| {
        let mut both = profile(
            "both",
            &[
                site.entry("app", version, "web", &json!({})),
                site.entry("big", version, "big", &json!({})),
            ],
        );
        both["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
        both
    };
    let _agent = site.start(&link.url());
    hub.apply(&both("1.0.0"));
    hub.wait("profile/both", "healthy");
    link.stall_after(1_000_000);
    hub.apply(&both("2.0.0"));

    // What runs is still guarded.
    eventually(|| link.bytes_down(), |bytes| *bytes >= 1_000_000);
    site.cluster
        .request("DELETE", &site.path("configmaps/web"), &Value::Null);
    assert_eq!(
        eventually(|| site.get("configmaps/web"), Value::is_object)["data"]["version"],
        "1.0.0"
    );
    link.stall_after(usize::MAX);
    link.reset();
    hub.wait("profile/both", "healthy");
    assert_eq!(site.get("configmaps/web")["data"]["version"], "2.0.0");
}
