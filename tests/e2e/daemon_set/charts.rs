//! agent-chart and hub-chart, as Helm and towline render them.

use std::process::Command;

use super::*;

const ENOUGH: &str = "hub.url=https://hub.invalid:8443,clusterName=shop-17,token=secret";

fn render(chart: &str, values: &[&str]) -> Outcome {
    let mut arguments = vec![
        "template",
        "towline",
        chart,
        "--namespace=towline-system",
        "--kube-version=v1.32.4+k3s1",
    ];
    arguments.extend(values.iter().flat_map(|value| ["--set", value]));
    let helms = run(Command::new("helm").args(&arguments), b"");
    let ours = run(&mut towline(&arguments), b"");
    assert_eq!((ours.code, &ours.stdout), (helms.code, &helms.stdout));
    helms
}

fn objects(chart: &str, values: &[&str]) -> Vec<Value> {
    serde_saphyr::from_multiple(&render(chart, values).ok()).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects
        .iter()
        .filter(|object| object["kind"] == kind)
        .collect()
}

fn agent_pod(values: &[&str]) -> Value {
    of_kind(
        &objects("agent-chart", &[&[ENOUGH], values].concat()),
        "DaemonSet",
    )[0]["spec"]["template"]["spec"]
        .clone()
}

fn variable<'a>(pod: &'a Value, name: &str) -> &'a Value {
    let found = pod["containers"][0]["env"]
        .as_array()
        .unwrap()
        .iter()
        .find(|variable| variable["name"] == name);
    found.map_or(&Value::Null, |variable| {
        variable
            .get("value")
            .unwrap_or(&variable["valueFrom"]["secretKeyRef"]["name"])
    })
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
        "proxy.url=http://me:s3same@proxy.invalid,proxy.noProxy=.lan,extraCAs=-----BEGIN CERTIFICATE-----",
    ];
    let hub = objects("hub-chart", &values);
    for pod in [
        &agent_pod(&values),
        &of_kind(&hub, "Deployment")[0]["spec"]["template"]["spec"],
    ] {
        for (pointer, expected) in [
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
        ] {
            assert_eq!(pod.pointer(pointer), Some(&expected), "{pointer}");
        }
        assert_eq!(
            [variable(pod, "HTTPS_PROXY"), variable(pod, "NO_PROXY")],
            ["towline", ".lan"]
        );
        assert_contains(variable(pod, "SSL_CERT_DIR"), "/etc/towline/ca");
        assert_contains(&pod["volumes"], "configMap");
        assert!(!pod.to_string().contains("s3same"));
    }
}

#[test]
fn three_values_are_enough_and_a_wrong_one_is_named() {
    let plain = objects("agent-chart", &[ENOUGH]);
    assert_eq!(
        Vec::from_iter(plain.iter().map(|object| &object["kind"])),
        [
            "ServiceAccount",
            "Secret",
            "ClusterRoleBinding",
            "DaemonSet"
        ]
    );
    assert_eq!(
        plain[3]["spec"]["updateStrategy"]["rollingUpdate"],
        json!({"maxSurge": 1, "maxUnavailable": 0})
    );
    assert_eq!(
        agent_pod(&[])["containers"][0]["image"],
        concat!("towline:", env!("CARGO_PKG_VERSION"))
    );
    assert_eq!(
        variable(
            &agent_pod(&["clusterName=10000017"]),
            "TOWLINE_CLUSTER_NAME"
        ),
        "10000017"
    );
    assert_eq!(
        variable(&agent_pod(&["token=,existingSecret=mine"]), "TOWLINE_TOKEN"),
        "mine"
    );
    for (value, complaint) in [
        ("hub.url=", "set hub.url"),
        ("clusterName=", "set clusterName"),
        ("token=", "set token"),
        ("clusterName=Shop_17", "clusterName"),
        ("nodeSelecter.a=b", "nodeSelecter"),
        ("lease.interval=soon", "interval"),
    ] {
        render("agent-chart", &[ENOUGH, value]).fails(1, complaint);
    }
}

#[test]
fn on_the_hosts_network_no_port_keeps_two_pods_apart() {
    let bare =
        "bare.enabled=true,bare.apiServer.host=10.0.0.1,podMonitor.enabled=true,lease.interval=30s";
    let pod = agent_pod(&[bare]);
    assert_eq!(
        (&pod["hostNetwork"], &pod["dnsPolicy"]),
        (&json!(true), &json!("Default"))
    );
    assert!(pod["containers"][0]["ports"].is_null() && !pod.to_string().contains("httpGet"));
    assert_eq!(
        [
            variable(&pod, "KUBERNETES_SERVICE_HOST"),
            variable(&pod, "TOWLINE_LEASE_INTERVAL")
        ],
        ["10.0.0.1", "30s"]
    );
    let endpoint = |values| {
        of_kind(&objects("agent-chart", &[ENOUGH, values]), "PodMonitor")[0]["spec"]["podMetricsEndpoints"][0].clone()
    };
    assert_eq!(endpoint(bare)["relabelings"][0]["replacement"], "$1:9744");
    assert_eq!(endpoint("podMonitor.enabled=true")["port"], "metrics");
}

#[test]
fn the_command_that_comes_with_a_token_installs_it() {
    let hub = Hub::start(&["--advertise=hub.invalid:8443", "--advertise=[::1]:8443"]);
    let created = hub.run("token create --cluster 17");
    let command = created
        .stderr
        .lines()
        .last()
        .unwrap()
        .replace("helm install", "helm template");
    let rendered: Vec<Value> =
        serde_saphyr::from_multiple(&run(Command::new("sh").args(["-c", &command]), b"").ok())
            .unwrap();
    let pod = &of_kind(&rendered, "DaemonSet")[0]["spec"]["template"]["spec"];
    assert_eq!(
        [
            variable(pod, "TOWLINE_HUB"),
            variable(pod, "TOWLINE_CLUSTER_NAME")
        ],
        ["https://hub.invalid:8443,https://[::1]:8443", "17"]
    );
    assert_contains(command, &format!("token={}", created.stdout.trim()));
}

#[test]
fn hub_replicas_share_a_database_and_keys_and_have_no_volume() {
    let shared = objects(
        "hub-chart",
        &["replicas=3,database.existingSecret=pg,keys.existingSecret=keys,podMonitor.enabled=true"],
    );
    assert_eq!(
        Vec::from_iter(shared.iter().map(|object| &object["kind"])),
        ["PodDisruptionBudget", "Service", "Deployment", "PodMonitor"]
    );
    let deployment = &shared[2]["spec"];
    let pod = &shared[2]["spec"]["template"]["spec"];
    assert_eq!(
        (&deployment["replicas"], &deployment["strategy"]["type"]),
        (&json!(3), &json!("RollingUpdate"))
    );
    assert_eq!(variable(pod, "TOWLINE_DATABASE_URL"), "pg");
    assert_eq!(pod["volumes"][1]["secret"]["secretName"], "keys");
    assert_eq!(
        pod["containers"][0]["readinessProbe"]["httpGet"]["path"],
        "/readyz"
    );
    render("hub-chart", &["replicas=2"]).fails(1, "set database.existingSecret");
    render("hub-chart", &["database.existingSecret=pg"]).fails(1, "keys.existingSecret");
}

#[test]
fn the_clusters_name_can_come_from_the_node_or_a_secret() {
    let source = |value: &str| {
        let pod = agent_pod(&["clusterName=", value]);
        assert_eq!(
            variable(&pod, "TOWLINE_KEEP_CLUSTER_NAME") == "true",
            value.contains("nodeName")
        );
        pod["containers"][0]["env"]
            .as_array()
            .unwrap()
            .iter()
            .find(|one| one["name"] == "TOWLINE_CLUSTER_NAME")
            .unwrap()["valueFrom"]
            .clone()
    };
    assert_eq!(
        source("clusterNameFrom.nodeName=true"),
        json!({"fieldRef": {"fieldPath": "spec.nodeName"}})
    );
    assert_eq!(
        source("clusterNameFrom.secret.name=site"),
        json!({"secretKeyRef": {"name": "site", "key": "clusterName"}})
    );
    render("agent-chart", &[ENOUGH, "clusterNameFrom.nodeName=true"]).fails(1, "only one of");
}

#[test]
fn the_hub_chart_offers_an_ingress_and_the_bridge() {
    let values = "ingress.enabled=true,ingress.host=hub.invalid,ingress.tlsSecret=tls,bridge.enabled=true,bridge.agentValues.image.registry=r.invalid";
    let all = objects("hub-chart", &[values]);
    let pod = |name: &str| {
        &of_kind(&all, "Deployment")
            .into_iter()
            .find(|one| one["metadata"]["name"] == name)
            .unwrap()["spec"]["template"]["spec"]
    };
    assert_eq!(
        [
            variable(pod("towline"), "TOWLINE_ADVERTISE"),
            variable(pod("towline"), "TOWLINE_WEB_LISTEN")
        ],
        ["wss://hub.invalid/", ":8080"]
    );
    let backend =
        &of_kind(&all, "Ingress")[0]["spec"]["rules"][0]["http"]["paths"][0]["backend"]["service"];
    assert!(
        of_kind(&all, "Service")
            .iter()
            .any(|service| service["metadata"]["name"] == backend["name"]
                && service["spec"]["ports"][0]["name"] == backend["port"]["name"])
    );
    assert_eq!(
        variable(pod("towline-bridge"), "TOWLINE_HUB"),
        "https://towline.towline-system.svc:8443"
    );
    assert_contains(&of_kind(&all, "Secret")[0]["stringData"], "r.invalid");
    let text = Vec::from_iter(all.iter().map(Value::to_string)).join("\n");
    Cluster::first()
        .kubectl(
            "create --dry-run=server --validate=strict -f -",
            text.replace("towline-system", "default"),
        )
        .ok();
    render("hub-chart", &["ingress.enabled=true"]).fails(1, "set ingress.host");
}
