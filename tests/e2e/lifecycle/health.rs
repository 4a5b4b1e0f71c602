//! Tests of a release's health and of the reason given for it, which comes from pods, from Jobs or
//! from a HealthRule. `towline health` runs the same checks with no cluster.

use super::*;

/// A HealthRule for the test's own kind `Widget`. `language` is `lua` or `cel`.
fn widget_rule(site: &Site, language: &str, script: &str) -> Value {
    json!({
        "apiVersion": "towline.dev/v1",
        "kind": "HealthRule",
        "metadata": {"name": "widgets"},
        "spec": {"group": api_group(site), "kind": "Widget", language: script},
    })
}

/// The status of a pod of the test chart whose container is waiting for this reason.
fn waiting_container_status(reason: &str) -> Value {
    json!({
        "containerStatuses": [{
            "name": "app",
            "image": "app:1.0.0",
            "imageID": "",
            "ready": false,
            "restartCount": 0,
            "state": {"waiting": {"reason": reason}},
        }],
    })
}

#[test]
fn the_message_of_an_unready_deployment_gives_the_cause_from_its_pods() {
    let (hub, site, _agent) = start_hub_and_agent();
    hub.apply(&web_profile(&site, json!({"simulate": "unready"})));
    let pods = eventually(
        || site.cluster.items(&site.path("pods")),
        |pods| pods.iter().any(|pod| pod["status"]["phase"] == "Running"),
    );
    let pod = &pods[0];
    let pod_name = pod["metadata"]["name"].as_str().unwrap();

    // Each case is a status that the pod is given, and the health, reason and cause that follow.
    let unschedulable = json!({
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "0/3 nodes are available",
    });
    let cases = [
        (
            json!({"conditions": [pod["status"]["conditions"][0], unschedulable]}),
            "Progressing",
            "Unschedulable",
            "Unschedulable: 0/3 nodes are available",
        ),
        (
            waiting_container_status("ImagePullBackOff"),
            "Degraded",
            "ImagePullBackOff",
            "container app: ImagePullBackOff for app:1.0.0",
        ),
        (
            waiting_container_status("CrashLoopBackOff"),
            "Degraded",
            "CrashLoopBackOff",
            "container app: CrashLoopBackOff",
        ),
    ];
    for (pod_status, health, reason, cause) in cases {
        patch(
            &site,
            &format!("pods/{pod_name}/status"),
            &json!({"status": pod_status}),
        );
        let message = format!(
            "Deployment {}/web: 0 of 1 replicas are ready: {cause}",
            site.namespace
        );
        assert_eq!(hub.await_message("web", &message)["health"], health);
        assert_eq!(hub.problem_reason("edge"), reason);
        let tree = hub.run("describe cluster edge").ok();
        let cluster_line = tree.lines().find(|line| line.starts_with("cluster/edge"));
        assert_contains(cluster_line.unwrap(), reason);
    }

    // The release becomes healthy when the pod does.
    site.cluster
        .simulate_pods(&site.namespace, "app=web", "ready");
    hub.wait("profile/web", "healthy");
}

#[test]
fn a_health_rule_decides_the_health_of_its_kind_and_an_endless_one_affects_nothing_else() {
    let (hub, site, _agent) = start_hub_and_agent();
    let extra = [
        crd(&api_group(&site), "v1", "Widget").to_string(),
        custom_resource(&site, "Widget", json!({"name": "one"})),
    ];
    apply_and_wait(&hub, &web_profile(&site, json!({"extra": extra})));

    // A new rule takes effect at once: `wait` does not accept the health from before it.
    let lua = "if obj.status then return {status = 'Healthy'} end \
               return {status = 'Degraded', message = obj.kind .. ' is cold'}";
    assert_eq!(
        hub.apply(&widget_rule(&site, "lua", lua)),
        "healthrule/widgets created\n"
    );
    hub.run("wait profile/web --for=healthy --timeout 0")
        .fails(1, "timed out");
    let status = hub.await_message("web", "/one: Widget is cold");
    assert_eq!(status["health"], "Degraded");

    // The rule runs again when the object changes.
    let widget_path = custom_resource_path(&site, "widgets/one");
    site.cluster
        .request("PATCH", &widget_path, &json!({"status": {"warmth": 3}}));
    hub.wait("profile/web", "healthy");

    // A rule can be in CEL, and what `get` prints of it can be applied again.
    let cel = "{'status': obj.status.warmth - 1 > 5 ? 'Healthy' : 'Suspended', 'message': 'tepid'}";
    hub.apply(&widget_rule(&site, "cel", cel));
    assert_eq!(hub.await_message("web", "tepid")["health"], "Suspended");
    assert_eq!(
        hub.apply(&hub.get("healthrule widgets")),
        "healthrule/widgets unchanged\n"
    );

    // A second rule for the same kind is refused.
    let mut second_rule = widget_rule(&site, "cel", "true");
    second_rule["metadata"]["name"] = "rival".into();
    hub.run_with_input("apply -f -", second_rule.to_string().as_bytes())
        .fails(1, "are for the same group and kind");

    // An endless script makes this release's health unknown, and another release still installs.
    hub.apply(&widget_rule(&site, "lua", "while true do end"));
    let status = hub.await_message("web", "ran past the limit of 1 s");
    assert_eq!(status["health"], "Unknown");
    apply_and_wait(&hub, &site.app_profile("other", "1.0.0", &json!({})));

    // Without the rule the release is healthy again. No change of rule has upgraded it.
    hub.run("delete healthrule widgets").ok();
    hub.wait("profile/web", "healthy");
    assert_eq!(site.helm_history("web"), ["1 deployed"]);
}

/// Runs `towline health` on the object, and returns the JSON that it prints. `script` is the name
/// of a flag, such as `lua`, and the content of the file to pass to it.
fn run_health_command(object: &Value, script: Option<(&str, &str)>) -> Value {
    let file = tempfile::Builder::new().suffix(".yaml").tempfile().unwrap();
    let mut command = towline(["health", "-", "-o", "json"]);
    if let Some((flag, content)) = script {
        std::fs::write(&file, content).unwrap();
        command.arg(format!("--{flag}={}", file.path().display()));
    }
    let printed = run(&mut command, object.to_string().as_bytes()).ok();
    serde_json::from_str(&printed).unwrap()
}

#[test]
fn the_health_command_runs_lua_5_1_and_cel_scripts_in_a_sandbox_with_limits() {
    let object = json!({
        "apiVersion": "example.com/v1",
        "kind": "Widget",
        "metadata": {"name": "a", "deletionTimestamp": "2020-01-01T00:00:00Z"},
        "spec": {"n": 6, "list": ["a", null, "b", "c"], "hundred": (0..100).collect::<Vec<_>>()},
    });
    let assert_result = |script: Option<(&str, &str)>, health: &str, message_part: &str| {
        let result = run_health_command(&object, script);
        assert_eq!(result["health"], health, "{script:?}: {result}");
        let message = result["message"].as_str().unwrap();
        assert!(message.contains(message_part), "{script:?}: {result}");
    };

    // With no script, the built-in rules apply.
    assert_result(None, "Progressing", "it is being deleted");

    // Each case is a Lua expression, and the text that it must give.
    let expressions = [
        // A whole number prints with no `.0`, as in Lua 5.1.
        ("obj.spec.n / 2 .. ' of ' .. obj.spec.n", "3 of 6"),
        // Lua 5.1's `table.getn` and `unpack` exist, and a null leaves no hole in a list.
        (
            "table.getn(obj.spec.list) .. select(2, unpack(obj.spec.list)) .. \
             string.format('%d', 2)",
            "3b2",
        ),
        // A script can read the clock, but cannot reach files, programs or the environment.
        ("tostring(require('os').time() > 0)", "true"),
        (
            "tostring(io or os.execute or os.getenv or dofile or loadfile or load or package \
             or debug)",
            "nil",
        ),
    ];
    for (expression, text) in expressions {
        let script = format!("return {{status = 'Healthy', message = {expression}}}");
        assert_result(Some(("lua", &script)), "Healthy", text);
    }

    // `goto` works, and `print` does not disturb the command's output.
    let with_goto = "s = '' for _, v in pairs(obj.spec.list) do \
                     if v == 'b' then goto next end s = s .. v ::next:: end \
                     print(s) return {status = 'Healthy', message = s}";
    assert_result(Some(("lua", with_goto)), "Healthy", "ac");

    // Each case is a faulty Lua script, and a part of the message that it must get.
    let faulty_scripts = [
        ("return {status = 'Fine'}", "the status \"Fine\""),
        ("\nreturn obj.status.phase", "line:2: attempt to index"),
        ("return }", "line:1: unexpected symbol"),
        // Neither `pcall` nor a slow pattern match escapes the time limit.
        (
            "while true do pcall(function() while true do end end) end",
            "the limit of 1 s",
        ),
        (
            "string.find(('a'):rep(5000), ('a-'):rep(20) .. 'b')",
            "the limit of 1 s",
        ),
        (
            "local s = 'x' while true do s = s .. s end",
            "the limit of 64 MiB",
        ),
        (
            "local function f() return 1 + f() end f()",
            "the health script failed",
        ),
    ];
    for (script, message_part) in faulty_scripts {
        assert_result(Some(("lua", script)), "Unknown", message_part);
    }

    // Each case is a CEL expression, its health, and a part of its message. The last one nests six
    // loops over a hundred items.
    let nested_loops = (0..6).fold("a0".to_owned(), |inner, level| {
        format!("obj.spec.hundred.map(a{level}, {inner})")
    });
    let cel_cases = [
        ("obj.spec.n == 6 && !has(resource.status)", "Healthy", ""),
        ("obj.spec.n > 6", "Progressing", "is false"),
        ("obj.status.phase", "Unknown", "status"),
        (&nested_loops, "Unknown", "the limit of"),
    ];
    for (expression, health, message_part) in cel_cases {
        assert_result(Some(("cel", expression)), health, message_part);
    }

    // `--rules` takes HealthRules, whose group and kind can be patterns.
    let rules = "{apiVersion: towline.dev/v1, kind: HealthRule, metadata: {name: all}, \
                 spec: {group: '*.com', kind: '*', cel: \"'Missing'\"}}";
    let widget = json!({"apiVersion": "example.com/v1", "kind": "Widget"});
    let result = run_health_command(&widget, Some(("rules", rules)));
    assert_eq!(result["health"], "Missing");

    // Input that is not a Kubernetes object is refused.
    run(&mut towline(["health", "-"]), b"a: 1").fails(1, "it lacks apiVersion or kind");
}

/// A Job that Kubernetes deletes as soon as it has finished.
fn expiring_job(name: &str, simulate: &str) -> String {
    json!({
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name},
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": 0,
            "template": {
                "metadata": {"annotations": {"simulate": simulate}},
                "spec": {"restartPolicy": "Never", "containers": [{"name": "job", "image": "job"}]},
            },
        },
    })
    .to_string()
}

#[test]
fn the_result_of_an_expired_job_is_remembered_across_a_restart() {
    let (hub, site, agent) = start_hub_and_agent();
    let ledger_name = |release: &str| format!("towline.release.{}.{release}", site.namespace);

    // Each case names a release and its Job, and gives what the pod does and the final health.
    let cases = [
        ("passes", "success", "Healthy"),
        ("fails", "fail", "Degraded"),
        ("unseen", "unready", "Unknown"),
    ];
    for (name, simulate, _) in cases {
        hub.apply(&site.app_profile(
            name,
            "1.0.0",
            &json!({"extra": [expiring_job(name, simulate)]}),
        ));
        hub.await_state(name, "Applied");
    }

    // The first two Jobs end and expire while the agent runs. It writes their results in ledgers.
    for (name, _, health) in &cases[..2] {
        wait_until(|| !exists(&site, &format!("jobs/{name}")));
        eventually(
            || String::from_utf8(site.read_state(&ledger_name(name))).unwrap(),
            |ledger| ledger.contains(health),
        );
        hub.await_release(name, |status| status["health"] == *health);
    }

    // The third ends and expires while the agent is stopped.
    agent.stop();
    hub.await_cluster("edge", |status| status["connected"] == false);
    site.cluster
        .simulate_pods(&site.namespace, "job-name=unseen", "fail");
    wait_until(|| !exists(&site, "jobs/unseen"));

    // The restarted agent knows the first two results, and does not guess the third.
    let agent = site.start_agent(&hub.url());
    hub.await_message("unseen", "it was deleted before its end was seen");
    hub.await_message("fails", "BackoffLimitExceeded");
    for (name, _, health) in cases {
        hub.await_release(name, |status| status["health"] == health);
    }

    // A result is unknown again once its ledger is lost.
    agent.stop();
    let delete_ledger = format!(
        "delete secret {} -n {}",
        ledger_name("fails"),
        site.state_namespace
    );
    site.cluster.kubectl(&delete_ledger, "").ok();
    let _agent = site.start_agent(&hub.url());
    hub.await_message("fails", "it was deleted before its end was seen");
}
