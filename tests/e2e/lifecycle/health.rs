//! Health that says why: pods, HealthRules and `towline health`.

use super::*;

fn rule(site: &Site, language: &str, script: &str) -> Value {
    json!({"apiVersion": "towline.dev/v1", "kind": "HealthRule", "metadata": {"name": "widgets"}, "spec": {"group": group(site), "kind": "Widget", language: script}})
}

#[test]
fn a_workload_is_explained_by_its_pods() {
    let (hub, site, _agent) = fleet();
    hub.apply(&site.app("web", "1.0.0", &json!({"simulate": "unready"})));
    let pod = eventually(
        || site.cluster.items(&site.path("pods")),
        |pods| pods.iter().any(|pod| pod["status"]["phase"] == "Running"),
    )
    .remove(0);
    let container = |state: Value| json!([{"name": "app", "image": "app:1.0.0", "imageID": "", "ready": false, "restartCount": 0, "state": {"waiting": state}}]);
    let unscheduled = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/3 nodes are available"});
    for (status, health, cause) in [
        (
            json!({"conditions": [pod["status"]["conditions"][0], unscheduled]}),
            "Progressing",
            "Unschedulable: 0/3 nodes are available",
        ),
        (
            json!({"containerStatuses": container(json!({"reason": "ImagePullBackOff"}))}),
            "Degraded",
            "container app: ImagePullBackOff for app:1.0.0",
        ),
        (
            json!({"containerStatuses": container(json!({"reason": "CrashLoopBackOff"}))}),
            "Degraded",
            "container app: CrashLoopBackOff",
        ),
    ] {
        site.cluster.request(
            "PATCH",
            &site.path(&format!(
                "pods/{}/status",
                pod["metadata"]["name"].as_str().unwrap()
            )),
            &json!({"status": status}),
        );
        let message = format!(
            "Deployment {}/web: 0 of 1 replicas are ready: {cause}",
            site.namespace
        );
        assert_eq!(hub.await_words("web", &message)["health"], health);
    }
    site.cluster.simulate(&site.namespace, "app=web", "ready");
    hub.wait("profile/web", "healthy");
}

#[test]
fn a_health_rule_judges_its_kind_and_a_runaway_one_harms_nothing_else() {
    let (hub, site, _agent) = fleet();
    let extra = [
        crd(&group(&site), "v1", "Widget").to_string(),
        widget(&site, &json!({"name": "one"})),
    ];
    converge(&hub, &site.app("web", "1.0.0", &json!({"extra": extra})));

    let lua = "if obj.status then return {status = 'Healthy'} end return {status = 'Degraded', message = obj.kind .. ' is cold'}";
    assert_eq!(
        hub.apply(&rule(&site, "lua", lua)),
        "healthrule/widgets created\n"
    );
    hub.run("wait profile/web --for=healthy --timeout 0")
        .fails(1, "timed out");
    assert_eq!(
        hub.await_words("web", "/one: Widget is cold")["health"],
        "Degraded"
    );
    site.cluster.request(
        "PATCH",
        &widget_path(&site, "one"),
        &json!({"status": {"warmth": 3}}),
    );
    hub.wait("profile/web", "healthy");

    hub.apply(&rule(
        &site,
        "cel",
        "{'status': obj.status.warmth - 1 > 5 ? 'Healthy' : 'Suspended', 'message': 'tepid'}",
    ));
    assert_eq!(hub.await_words("web", "tepid")["health"], "Suspended");
    assert_eq!(
        hub.apply(&hub.get("healthrule widgets")),
        "healthrule/widgets unchanged\n"
    );
    let mut rival = rule(&site, "cel", "true");
    rival["metadata"]["name"] = "rival".into();
    hub.run_with("apply -f -", rival.to_string().as_bytes())
        .fails(1, "are for the same group and kind");

    hub.apply(&rule(&site, "lua", "while true do end"));
    assert_eq!(
        hub.await_words("web", "ran past the limit of 1 s")["health"],
        "Unknown"
    );
    converge(&hub, &site.app("other", "1.0.0", &json!({})));
    hub.run("delete healthrule widgets").ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(site.history("web"), ["1 deployed"]);
}

fn judge(object: &Value, flag: &str, script: &str) -> (String, String) {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    std::fs::write(&file, script).unwrap();
    let mut command = towline(["health", "-", "-o", "json"]);
    command.args((!flag.is_empty()).then(|| format!("--{flag}={}", file.path().display())));
    let printed: Value =
        serde_json::from_str(&run(&mut command, object.to_string().as_bytes()).ok()).unwrap();
    ["health", "message"]
        .map(|key| printed[key].as_str().unwrap().to_owned())
        .into()
}

#[test]
fn scripts_run_offline_with_lua_5_1_habits_and_within_limits() {
    let object = json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a", "deletionTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"n": 6, "list": ["a", null, "b", "c"], "hundred": Vec::from_iter(0..100)}});
    let says = |expression: &str| format!("return {{status = 'Healthy', message = {expression}}}");
    let nested = (0..6).fold("a0".to_owned(), |inner, level| {
        format!("obj.spec.hundred.map(a{level}, {inner})")
    });
    for (flag, script, health, message) in [
        ("", String::new(), "Progressing", "it is being deleted"),
        (
            "lua",
            says("obj.spec.n / 2 .. ' of ' .. obj.spec.n"),
            "Healthy",
            "3 of 6",
        ),
        (
            "lua",
            says(
                "table.getn(obj.spec.list) .. select(2, unpack(obj.spec.list)) .. string.format('%d', 2)",
            ),
            "Healthy",
            "3b2",
        ),
        (
            "lua",
            format!(
                "s = '' for _, v in pairs(obj.spec.list) do if v == 'b' then goto next end s = s .. v ::next:: end print(s) {}",
                says("s")
            ),
            "Healthy",
            "ac",
        ),
        (
            "lua",
            says("tostring(require('os').time() > 0)"),
            "Healthy",
            "true",
        ),
        (
            "lua",
            says(
                "tostring(io or os.execute or os.getenv or dofile or loadfile or load or package or debug)",
            ),
            "Healthy",
            "nil",
        ),
        (
            "lua",
            "return {status = 'Fine'}".to_owned(),
            "Unknown",
            "the status \"Fine\"",
        ),
        (
            "lua",
            "\nreturn obj.status.phase".to_owned(),
            "Unknown",
            "line:2: attempt to index",
        ),
        (
            "lua",
            "return }".to_owned(),
            "Unknown",
            "line:1: unexpected symbol",
        ),
        (
            "lua",
            "while true do pcall(function() while true do end end) end".to_owned(),
            "Unknown",
            "the limit of 1 s",
        ),
        (
            "lua",
            "string.find(('a'):rep(5000), ('a-'):rep(20) .. 'b')".to_owned(),
            "Unknown",
            "the limit of 1 s",
        ),
        (
            "lua",
            "local s = 'x' while true do s = s .. s end".to_owned(),
            "Unknown",
            "the limit of 64 MiB",
        ),
        (
            "lua",
            "local function f() return 1 + f() end f()".to_owned(),
            "Unknown",
            "the health script failed",
        ),
        (
            "cel",
            "obj.spec.n == 6 && !has(resource.status)".to_owned(),
            "Healthy",
            "",
        ),
        (
            "cel",
            "obj.spec.n > 6".to_owned(),
            "Progressing",
            "is false",
        ),
        ("cel", "obj.status.phase".to_owned(), "Unknown", "status"),
        ("cel", nested, "Unknown", "the limit of"),
    ] {
        let verdict = judge(&object, flag, &script);
        assert!(
            verdict.0 == health && verdict.1.contains(message),
            "{script}: {verdict:?}"
        );
    }
    let rules = "{apiVersion: towline.dev/v1, kind: HealthRule, metadata: {name: all}, spec: {group: '*.com', kind: '*', cel: \"'Missing'\"}}";
    assert_eq!(
        judge(
            &json!({"apiVersion": "example.com/v1", "kind": "Widget"}),
            "rules",
            rules
        )
        .0,
        "Missing"
    );
    run(&mut towline(["health", "-"]), b"a: 1").fails(1, "it lacks apiVersion or kind");
}

fn expiring_job(name: &str, simulate: &str) -> String {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": "job"}]});
    let template = json!({"metadata": {"annotations": {"simulate": simulate}}, "spec": pod});
    let spec = json!({"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
        .to_string()
}

#[test]
fn a_job_that_expires_keeps_its_verdict_across_a_restart() {
    let (hub, site, agent) = fleet();
    let cases = [
        ("passes", "success", "Healthy"),
        ("fails", "fail", "Degraded"),
        ("unseen", "unready", "Unknown"),
    ];
    for (name, simulate, _) in cases {
        hub.apply(&site.app(
            name,
            "1.0.0",
            &json!({"extra": [expiring_job(name, simulate)]}),
        ));
        hub.await_state(name, "Applied");
    }
    for (name, _, health) in &cases[..2] {
        eventually(|| site.get(&format!("jobs/{name}")), Value::is_null);
        let ledger = || {
            String::from_utf8(
                site.read_state(&format!("towline.release.{}.{name}", site.namespace)),
            )
            .unwrap()
        };
        eventually(ledger, |ledger| ledger.contains(health));
        hub.await_release(name, |status| status["health"] == *health);
    }
    agent.stop();
    hub.await_cluster("edge", |status| status["connected"] == false);
    site.cluster
        .simulate(&site.namespace, "job-name=unseen", "fail");
    eventually(|| site.get("jobs/unseen"), Value::is_null);

    let agent = site.start(&hub.url());
    hub.await_words("unseen", "it was deleted before its end was seen");
    hub.await_words("fails", "BackoffLimitExceeded");
    for (name, _, health) in cases {
        hub.await_release(name, |status| status["health"] == health);
    }

    agent.stop();
    let ledger = format!(
        "delete secret towline.release.{}.fails -n {}",
        site.namespace, site.state_namespace
    );
    site.cluster.kubectl(&ledger, "").ok();
    let _agent = site.start(&hub.url());
    hub.await_words("fails", "it was deleted before its end was seen");
}
