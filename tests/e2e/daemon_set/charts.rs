//! Tests of the manifests of agent-chart and hub-chart. Both Helm and towline render every case.

use std::process::Command;

use super::*;

/// The three values that agent-chart cannot do without.
const REQUIRED_VALUES: &str = "hub.url=https://hub.invalid:8443,clusterName=shop-17,token=secret";

/// Renders the chart with a `--set` for each of `values`, and returns Helm's outcome. towline must
/// give the same exit code and the same manifests.
fn render(chart: &str, values: &[&str]) -> Outcome {
    let mut arguments = vec![
        "template",
        "towline",
        chart,
        "--namespace=towline-system",
        "--kube-version=v1.32.4+k3s1",
    ];
    for value in values {
        arguments.extend(["--set", value]);
    }
    let from_helm = run(Command::new("helm").args(&arguments), b"");
    let from_towline = run(&mut towline(&arguments), b"");
    assert_eq!(from_towline.code, from_helm.code);
    assert_eq!(from_towline.stdout, from_helm.stdout);
    from_helm
}

fn render_objects(chart: &str, values: &[&str]) -> Vec<Value> {
    serde_saphyr::from_multiple(&render(chart, values).ok()).unwrap()
}

/// Renders agent-chart with the required values and then these, and returns the spec of its pods.
fn render_agent_pod(values: &[&str]) -> Value {
    let objects = render_objects("agent-chart", &[&[REQUIRED_VALUES], values].concat());
    pod_spec(first_of_kind(&objects, "DaemonSet")).clone()
}

fn kinds(objects: &[Value]) -> Vec<&Value> {
    objects.iter().map(|object| &object["kind"]).collect()
}

#[track_caller]
fn first_of_kind<'a>(objects: &'a [Value], kind: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind)
        .unwrap()
}

#[track_caller]
fn find_object<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects
        .iter()
        .find(|object| object["kind"] == kind && object["metadata"]["name"] == name)
        .unwrap()
}

fn pod_spec(workload: &Value) -> &Value {
    &workload["spec"]["template"]["spec"]
}

/// The entry for an environment variable of the pod's container, or null if there is none.
fn env_entry<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let entries = pod["containers"][0]["env"].as_array().unwrap();
    entries
        .iter()
        .find(|entry| entry["name"] == name)
        .unwrap_or(&Value::Null)
}

/// The literal value of an environment variable.
fn env_value<'a>(pod: &'a Value, name: &str) -> &'a Value {
    &env_entry(pod, name)["value"]
}

/// The name of the Secret from which an environment variable gets its value.
fn env_secret<'a>(pod: &'a Value, name: &str) -> &'a Value {
    &env_entry(pod, name)["valueFrom"]["secretKeyRef"]["name"]
}

#[test]
fn values_reach_the_pods_of_both_charts() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let values = [
        "nodeSelector.foo=bar",
        "tolerations[0].key=edge,tolerations[0].operator=Exists",
        "affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[0].weight=1",
        "resources.limits.memory=1Gi,priorityClassName=high,imagePullSecrets[0].name=pull",
        &format!("image.registry=registry.invalid:5000,image.digest={digest}"),
        "proxy.url=http://me:s3same@proxy.invalid,proxy.noProxy=.lan",
        "extraCAs=-----BEGIN CERTIFICATE-----",
    ];
    // Each is a JSON pointer into the pod's spec, and what must be there.
    let expected_fields = [
        ("/nodeSelector", json!({"foo": "bar"})),
        (
            "/tolerations",
            json!([{"key": "edge", "operator": "Exists"}]),
        ),
        (
            "/affinity/nodeAffinity/preferredDuringSchedulingIgnoredDuringExecution/0/weight",
            json!(1),
        ),
        ("/priorityClassName", json!("high")),
        ("/imagePullSecrets/0/name", json!("pull")),
        ("/securityContext/runAsNonRoot", json!(true)),
        ("/containers/0/resources/limits/memory", json!("1Gi")),
        (
            "/containers/0/image",
            json!(format!("registry.invalid:5000/towline@{digest}")),
        ),
        (
            "/containers/0/securityContext/readOnlyRootFilesystem",
            json!(true),
        ),
        (
            "/containers/0/securityContext/capabilities/drop",
            json!(["ALL"]),
        ),
    ];

    let hub_objects = render_objects("hub-chart", &values);
    let hub_pod = pod_spec(first_of_kind(&hub_objects, "Deployment"));
    let agent_pod = render_agent_pod(&values);
    for pod in [&agent_pod, hub_pod] {
        for (pointer, expected) in &expected_fields {
            assert_eq!(pod.pointer(pointer), Some(expected), "{pointer}");
        }

        // The proxy's URL has a password, so it must come from a Secret.
        assert_eq!(env_secret(pod, "HTTPS_PROXY"), "towline");
        assert_eq!(env_value(pod, "NO_PROXY"), ".lan");
        assert!(!pod.to_string().contains("s3same"));

        // The extra CAs are mounted from a ConfigMap.
        assert_contains(env_value(pod, "SSL_CERT_DIR"), "/etc/towline/ca");
        assert_contains(&pod["volumes"], "configMap");
    }
}

#[test]
fn the_agent_chart_needs_only_three_values_and_names_a_missing_or_invalid_one() {
    // The three values give four objects, and the image of this version of towline.
    let objects = render_objects("agent-chart", &[REQUIRED_VALUES]);
    assert_eq!(
        kinds(&objects),
        [
            "ServiceAccount",
            "Secret",
            "ClusterRoleBinding",
            "DaemonSet"
        ]
    );
    assert_eq!(
        first_of_kind(&objects, "DaemonSet")["spec"]["updateStrategy"]["rollingUpdate"],
        json!({"maxSurge": 1, "maxUnavailable": 0})
    );
    let pod = render_agent_pod(&[]);
    assert_eq!(
        pod["containers"][0]["image"],
        concat!("towline:", env!("CARGO_PKG_VERSION"))
    );

    // A name that Helm reads as a number keeps its digits.
    let pod = render_agent_pod(&["clusterName=10000017"]);
    assert_eq!(env_value(&pod, "TOWLINE_CLUSTER_NAME"), "10000017");

    // An existing Secret can take the place of the token.
    let pod = render_agent_pod(&["token=,existingSecret=mine"]);
    assert_eq!(env_secret(&pod, "TOWLINE_TOKEN"), "mine");

    // Each case is a bad value, and a part of the error that it must cause.
    for (value, error) in [
        ("hub.url=", "set hub.url"),
        ("clusterName=", "set clusterName"),
        ("token=", "set token"),
        ("clusterName=Shop_17", "clusterName"),
        ("nodeSelecter.a=b", "nodeSelecter"),
        ("lease.interval=soon", "interval"),
    ] {
        render("agent-chart", &[REQUIRED_VALUES, value]).fails(1, error);
    }
}

#[test]
fn an_agent_on_the_host_network_declares_no_port_so_two_pods_can_share_a_node() {
    let bare_values =
        "bare.enabled=true,bare.apiServer.host=10.0.0.1,podMonitor.enabled=true,lease.interval=30s";
    let pod = render_agent_pod(&[bare_values]);
    assert_eq!(pod["hostNetwork"], true);
    assert_eq!(pod["dnsPolicy"], "Default");
    assert!(pod["containers"][0]["ports"].is_null());
    assert!(!pod.to_string().contains("httpGet"));
    assert_eq!(env_value(&pod, "KUBERNETES_SERVICE_HOST"), "10.0.0.1");
    assert_eq!(env_value(&pod, "TOWLINE_LEASE_INTERVAL"), "30s");

    // The PodMonitor then gives the port's number. Otherwise it uses the port's name.
    let metrics_endpoint = |values| {
        let objects = render_objects("agent-chart", &[REQUIRED_VALUES, values]);
        first_of_kind(&objects, "PodMonitor")["spec"]["podMetricsEndpoints"][0].clone()
    };
    assert_eq!(
        metrics_endpoint(bare_values)["relabelings"][0]["replacement"],
        "$1:9744"
    );
    assert_eq!(
        metrics_endpoint("podMonitor.enabled=true")["port"],
        "metrics"
    );
}

#[test]
fn the_helm_command_that_is_printed_with_a_token_configures_the_agent() {
    let hub = Hub::start(&["--advertise=hub.invalid:8443", "--advertise=[::1]:8443"]);
    let created = hub.run("token create --cluster 17");

    // The test runs the printed command in a shell, but renders in place of installing.
    let printed_command = created.stderr.lines().last().unwrap();
    let command = printed_command.replace("helm install", "helm template");
    let manifests = run(Command::new("sh").args(["-c", &command]), b"").ok();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests).unwrap();

    // The comma, the brackets and the numeric name all survive the shell and Helm.
    let pod = pod_spec(first_of_kind(&objects, "DaemonSet"));
    assert_eq!(
        env_value(pod, "TOWLINE_HUB"),
        "https://hub.invalid:8443,https://[::1]:8443"
    );
    assert_eq!(env_value(pod, "TOWLINE_CLUSTER_NAME"), "17");
    assert_contains(command, &format!("token={}", created.stdout.trim()));
}

#[test]
fn hub_replicas_share_a_database_and_keys_and_have_no_volume_claim() {
    let values =
        "replicas=3,database.existingSecret=pg,keys.existingSecret=keys,podMonitor.enabled=true";
    let objects = render_objects("hub-chart", &[values]);
    assert_eq!(
        kinds(&objects),
        ["PodDisruptionBudget", "Service", "Deployment", "PodMonitor"]
    );

    let deployment = first_of_kind(&objects, "Deployment");
    assert_eq!(deployment["spec"]["replicas"], 3);
    assert_eq!(deployment["spec"]["strategy"]["type"], "RollingUpdate");

    let pod = pod_spec(deployment);
    assert_eq!(env_secret(pod, "TOWLINE_DATABASE_URL"), "pg");
    assert_eq!(pod["volumes"][1]["secret"]["secretName"], "keys");
    assert_eq!(
        pod["containers"][0]["readinessProbe"]["httpGet"]["path"],
        "/readyz"
    );

    // Several replicas need a database, and a database needs shared keys.
    render("hub-chart", &["replicas=2"]).fails(1, "set database.existingSecret");
    render("hub-chart", &["database.existingSecret=pg"]).fails(1, "keys.existingSecret");
}

#[test]
fn the_cluster_name_can_come_from_the_node_or_a_secret() {
    // Nodes have different names, so the agent must then keep the name that it first used.
    let pod = render_agent_pod(&["clusterName=", "clusterNameFrom.nodeName=true"]);
    assert_eq!(env_value(&pod, "TOWLINE_KEEP_CLUSTER_NAME"), "true");
    assert_eq!(
        env_entry(&pod, "TOWLINE_CLUSTER_NAME")["valueFrom"],
        json!({"fieldRef": {"fieldPath": "spec.nodeName"}})
    );

    let pod = render_agent_pod(&["clusterName=", "clusterNameFrom.secret.name=site"]);
    assert_ne!(env_value(&pod, "TOWLINE_KEEP_CLUSTER_NAME"), "true");
    assert_eq!(
        env_entry(&pod, "TOWLINE_CLUSTER_NAME")["valueFrom"],
        json!({"secretKeyRef": {"name": "site", "key": "clusterName"}})
    );

    // Giving both a name and a source for it is an error.
    render(
        "agent-chart",
        &[REQUIRED_VALUES, "clusterNameFrom.nodeName=true"],
    )
    .fails(1, "only one of");
}

#[test]
fn the_hub_chart_can_add_an_ingress_and_the_bridge() {
    let values = [
        "ingress.enabled=true,ingress.host=hub.invalid,ingress.tlsSecret=tls",
        "bridge.enabled=true,bridge.agentValues.image.registry=r.invalid",
    ];
    let objects = render_objects("hub-chart", &values);

    // The hub advertises the Ingress, whose backend is a port of one of the chart's Services.
    let hub_pod = pod_spec(find_object(&objects, "Deployment", "towline"));
    assert_eq!(
        env_value(hub_pod, "TOWLINE_ADVERTISE"),
        "wss://hub.invalid/"
    );
    assert_eq!(env_value(hub_pod, "TOWLINE_WEB_LISTEN"), ":8080");
    let rule = &first_of_kind(&objects, "Ingress")["spec"]["rules"][0];
    let backend = &rule["http"]["paths"][0]["backend"]["service"];
    let service = find_object(&objects, "Service", backend["name"].as_str().unwrap());
    assert_eq!(service["spec"]["ports"][0]["name"], backend["port"]["name"]);

    // The bridge dials the hub inside the cluster, and gets its agents' values from a Secret.
    let bridge_pod = pod_spec(find_object(&objects, "Deployment", "towline-bridge"));
    assert_eq!(
        env_value(bridge_pod, "TOWLINE_HUB"),
        "https://towline.towline-system.svc:8443"
    );
    assert_contains(
        &first_of_kind(&objects, "Secret")["stringData"],
        "r.invalid",
    );

    // A real API server accepts every object, in a namespace that exists.
    let manifests: Vec<_> = objects.iter().map(Value::to_string).collect();
    let manifests = manifests.join("\n").replace("towline-system", "default");
    Cluster::first()
        .kubectl("create --dry-run=server --validate=strict -f -", manifests)
        .ok();

    // An Ingress needs a host.
    render("hub-chart", &["ingress.enabled=true"]).fails(1, "set ingress.host");
}
