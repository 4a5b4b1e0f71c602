use super::*;
use crate::Profile;

const PROFILE: &str = "\
apiVersion: config.projectsveltos.io/v1beta1
kind: ClusterProfile
metadata:
  name: web
spec:
  clusterSelector:
    matchLabels:
      env: fv
  helmCharts:
    - repositoryURL: https://Charts.example.com:443/stable/
      repositoryName: stable
      chartName: stable/web
      chartVersion: 1.10
      releaseName: web
      releaseNamespace: shop
      values: |
        replicas: 2
        zip: \"01234\"
";

fn read(bytes: impl Into<Vec<u8>>) -> Result<Vec<Object>, String> {
    let manifests = decode(&[File {
        name: "p.yaml".to_owned(),
        bytes: bytes.into(),
    }]);
    manifests
        .map(|manifests| manifests.objects)
        .map_err(|error| error.to_string())
}

fn profile(text: &str) -> Profile {
    match &read(text).unwrap()[..] {
        [Object::Profile(profile)] => (**profile).clone(),
        other => panic!("{other:?}"),
    }
}

fn as_json() -> serde_json::Value {
    serde_json::json!({
        "apiVersion": PROFILE_API_VERSION, "kind": "ClusterProfile", "metadata": {"name": "web"}, "spec": profile(PROFILE).spec,
    })
}

#[test]
fn a_profile_means_what_it_says() {
    let chart = profile(PROFILE).spec.helm_charts[0]
        .plain()
        .unwrap()
        .clone();
    let request = chart.request(None);
    assert_eq!(
        request.repository.as_str(),
        "https://charts.example.com/stable"
    );
    assert_eq!(
        (request.name.as_str(), request.version.as_str()),
        ("web", "1.10")
    );
    assert_eq!(chart.values.expose(), "replicas: 2\nzip: \"01234\"\n");
}

#[test]
fn what_pasting_leaves_behind_is_named_first_and_only_where_it_does_harm() {
    for (text, start) in [
        (
            format!("```yaml\n{PROFILE}```\n"),
            "p.yaml:1: this line is Markdown's code fence",
        ),
        (
            PROFILE.replace("  ", "\u{A0} "),
            "p.yaml:4: this line has a no-break space",
        ),
        (
            PROFILE.replace("kind: ", "kind:\u{A0}"),
            "p.yaml:2: this line has a no-break space",
        ),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
    assert_eq!(
        profile(&format!("# note:\u{A0}kept\n{PROFILE}")),
        profile(PROFILE)
    );
}

#[test]
fn every_way_of_saving_it_gives_the_same_profile() {
    let json = as_json();
    let crlf = PROFILE.replace('\n', "\r\n");
    let export = PROFILE
        .replace("  name: web\nspec:\n", "  name: web\n  uid: 0c1d\n  resourceVersion: '7'\n  creationTimestamp: null\nspec:\n  tier: 100\n  reloader: false\n  syncMode: Continuous\n")
        + "status:\n  matchingClusters: [{name: a}]\n";
    let forms: [(&str, Vec<u8>); 11] = [
        ("CRLF", crlf.clone().into()),
        ("byte-order mark", format!("\u{FEFF}{PROFILE}").into()),
        (
            "PowerShell",
            format!("\u{FEFF}{crlf}")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect(),
        ),
        (
            "no final line break",
            format!("{PROFILE}      helmChartAction: Install").into(),
        ),
        (
            "empty documents",
            format!("---\n# note\n---\n{PROFILE}---\n---\n").into(),
        ),
        ("JSON", json.to_string().into()),
        (
            "JSON with tabs",
            format!("{json:#}").replace("  ", "\t").into(),
        ),
        ("JSON array", format!("[{json}]").into()),
        (
            "List",
            format!("apiVersion: v1\nkind: List\nitems: [{json}]").into(),
        ),
        ("bare items", format!("{{\"items\": [{json}]}}").into()),
        ("export", export.into()),
    ];
    for (form, bytes) in forms {
        assert_eq!(
            read(bytes),
            Ok(vec![Object::Profile(profile(PROFILE).into())]),
            "{form}"
        );
    }
}

#[test]
fn what_is_printed_is_read_back_whole() {
    let full = format!(
        "{PROFILE}      options: {{timeout: 90s, skipCRDs: true, skipSchemaValidation: true, disableHooks: true,
        wait: true, waitForJobs: true, atomic: true, disableOpenAPIValidation: true, runTests: true, labels: {{a: b}},
        description: d, dependencyUpdate: true, enableClientCache: true, passCredentialsAll: true, postRenderStrategy: nohooks,
        installOptions: {{createNamespace: false, replace: false, takeOwnership: true, disableHooks: true, recoverAfterConsecutiveFailures: 2}},
        upgradeOptions: {{maxHistory: 5, force: true, resetValues: true, reuseValues: true, resetThenReuseValues: true, cleanupOnFail: true,
          subNotes: true, upgradeCRDs: true, recreate: true, takeOwnership: true, disableHooks: true}},
        uninstallOptions: {{keepHistory: true, deletionPropagation: orphan, disableHooks: true}}}}
      registryCredentialsConfig: {{credentials: {{name: c}}, key: k, ca: {{name: a, namespace: b}}, plainHTTP: true, insecureSkipTLSVerify: true}}
      valuesFrom: [{{kind: ConfigMap, name: '{{{{ .ClusterName }}}}', namespace: n, optional: true}}, {{kind: SiteSecret, name: s}}]
    - {{repositoryURL: '{{{{ 1 }}}}', chartName: c, chartVersion: 1.10, releaseName: '{{{{ 2 }}}}', releaseNamespace: n, helmChartAction: Uninstall,
       options: {{labels: {{a: '{{{{ 3 }}}}'}}}}, signatureVerification: {{provider: PublicKey, secretRef: {{name: '{{{{ 4 }}}}'}}}}}}
  clusterRefs: [{{name: a, namespace: b}}]
  dependsOn: [db]
  tier: 5
  maxUpdate: 10%
  maxConsecutiveFailures: 3
  stopMatchingBehavior: LeavePolicies
  policyRefs: [{{kind: Secret, name: a, tier: 2, force: true, skipNamespaceCreation: true}}, {{remoteURL: {{url: 'https://a.invalid/b', interval: 1m}}}}]
  templateResourceRefs: [{{identifier: A, resource: {{apiVersion: v1, kind: Secret, name: a}}, watchFields: [data.a]}}]
  patches: [{{patch: 'a: b', target: {{}}}}]
  patchesFrom: [{{kind: ConfigMap, name: a}}]
  extraLabels: {{a: b}}
  validateHealths: [{{name: a, featureID: Helm, version: v1, kind: Pod, script: 'a = 1', labelFilters: [{{key: a, operation: Has}}], evaluateCEL: [{{rule: 'true'}}]}}]
  continueOnError: true
  syncMode: ContinuousWithDriftDetection
  driftExclusions: [{{paths: [/a]}}, {{paths: [/b], target: {{kind: Job, labelSelector: a=b}}}}]
  continueOnConflict: true\n"
    )
    .replace("      env: fv\n", "      env: fv\n    matchExpressions: [{key: ring, operator: NotIn, values: [1, no]}]\n");
    let mut printed = as_json();
    printed["spec"] = serde_json::to_value(profile(&full).spec).unwrap();
    assert_eq!(
        printed["spec"]["clusterSelector"]["matchExpressions"][0]["values"],
        serde_json::json!(["1", "no"])
    );
    let templated = &printed["spec"]["helmCharts"][1];
    assert_eq!(
        [
            &templated["chartVersion"],
            &templated["signatureVerification"]["secretRef"]["name"]
        ],
        ["1.10", "{{ 4 }}"]
    );
    assert_eq!(profile(&printed.to_string()), profile(&full));
    assert_eq!(
        serde_json::from_value::<crate::ProfileSpec>(printed["spec"].take()).unwrap(),
        profile(&full).spec
    );
}

#[test]
fn each_mistake_is_named_with_its_file_line_and_field() {
    for (from, to, expected) in [
        (
            "chartVersion",
            "chartVerison",
            "p.yaml:13: spec.helmCharts[0].chartVerison: unknown field; did you mean `chartVersion`?",
        ),
        (
            "matchLabels",
            "matchlabels",
            "p.yaml:7: spec.clusterSelector.matchlabels: unknown field; did you mean `matchLabels`?",
        ),
        (
            "  name: web",
            "  name: Web_1",
            "p.yaml:4: metadata.name: \"Web_1\" is not a valid profile name",
        ),
        (
            "releaseNamespace: shop",
            "releaseNamespace: a.b",
            "p.yaml:15: spec.helmCharts[0].releaseNamespace: \"a.b\" is not a valid namespace",
        ),
        (
            "spec:",
            "spec:\n  dependsOn: [db, web]",
            "p.yaml:1: dependsOn makes a cycle, web -> web",
        ),
        (
            "spec:",
            "spec:\n  reloader: true",
            "p.yaml:6: spec.reloader: this field is not supported; put a checksum",
        ),
        (
            "spec:",
            "spec:\n  maxUpdate: 101%",
            "p.yaml:6: spec.maxUpdate: \"101%\" is neither",
        ),
        (
            "spec:",
            "spec:\n  tier: 0",
            "p.yaml:6: spec.tier: expected a whole number, 1 or more",
        ),
        (
            "spec:",
            "spec:\n  patches: [{patch: '[{op: add, path: /a, value: 1}]'}]",
            "patches[0].patch: a list of operations needs a target",
        ),
        (
            "spec:",
            "spec:\n  policyRefs: [{kind: GitRepository, name: a}]",
            "policyRefs[0].kind: Flux sources are not supported",
        ),
        (
            "spec:",
            "spec:\n  policyRefs: [{kind: SiteSecret, name: a}]",
            "use ConfigMap or Secret",
        ),
        (
            "releaseName: web",
            "releaseName: '{{ uuidv4 }}'",
            "p.yaml:14: spec.helmCharts[0].releaseName: in its line 1: in the template: its result would",
        ),
        (
            "spec:",
            "spec:\n  syncMode: Once",
            "p.yaml:6: spec.syncMode: \"Once\" is not supported; use Continuous or",
        ),
        (
            "spec:",
            "spec:\n  continueOnError: maybe",
            "p.yaml:6: spec.continueOnError: expected true or false",
        ),
        (
            "spec:",
            "spec:\n  driftExclusions: [{paths: [spec.replicas]}]",
            "p.yaml:6: spec.driftExclusions[0].paths[0]: expected a JSON pointer",
        ),
        (
            "spec:",
            "spec:\n  driftExclusions: [{paths: [/a], target: {name: '('}}]",
            "target.name: \"(\" is not a regular expression",
        ),
        (
            "  name: web",
            "  name: web\n  annotations: {towline.dev/recreate: yes}",
            "towline.dev/recreate: expected \"true\" or",
        ),
        (
            "      values:",
            "      options: {labels: {owner: me}}\n      values:",
            "options.labels: the label `owner` is reserved",
        ),
        (
            "replicas: 2",
            "a: 1\n        replicas: {{ nope }}",
            "p.yaml:18: spec.helmCharts[0].values: in the template: function \"nope\"",
        ),
        (
            "zip: ",
            "zip: a: ",
            "p.yaml:18: spec.helmCharts[0].values: mapping values are not allowed",
        ),
        (
            "values: |",
            "values:",
            "p.yaml:16: spec.helmCharts[0].values: expected YAML in a string",
        ),
        (
            "1.10",
            "latest",
            "p.yaml:13: spec.helmCharts[0].chartVersion: \"latest\" is not a version",
        ),
        (
            "stable/web",
            "other/web",
            "p.yaml:12: spec.helmCharts[0].chartName: \"other/web\" is not a chart name",
        ),
        (
            "env: fv",
            "env:",
            "p.yaml:8: spec.clusterSelector.matchLabels.env: expected text, found nothing",
        ),
        (
            "env: fv",
            "env: fv\n      env: prod",
            "p.yaml:9: spec.clusterSelector.matchLabels.env: this key is given twice",
        ),
        (
            "      env",
            "\tenv",
            "p.yaml:8: found character that cannot start any token; indent with spaces",
        ),
        (
            "kind: ClusterProfile",
            "kind: Deployment",
            "p.yaml:2: kind: \"Deployment\" is not a kind that the hub stores",
        ),
        (
            "v1beta1",
            "v1alpha1",
            "p.yaml:1: apiVersion: this version is not supported",
        ),
        (
            "      releaseName: web\n",
            "",
            "p.yaml:10: spec.helmCharts[0]: the field `releaseName` is missing",
        ),
    ] {
        let error = read(PROFILE.replacen(from, to, 1)).unwrap_err();
        assert!(error.contains(expected), "{to}: {error}");
    }
}

#[test]
fn a_file_that_was_cut_short_is_refused() {
    for end in ["metadata:", "spec:", "helmCharts:", "chartName: sta"] {
        let cut = &PROFILE[..PROFILE.find(end).unwrap() + end.len()];
        assert!(read(cut).is_err(), "{end}");
    }
    assert_eq!(
        read("# nothing\n").unwrap_err(),
        "no manifests found in p.yaml"
    );
}

#[test]
fn an_object_is_defined_once() {
    let error = read(format!("{PROFILE}---\n{PROFILE}")).unwrap_err();
    assert!(
        error.starts_with("p.yaml:20: profile/web is also defined at p.yaml:1"),
        "{error}"
    );
}

#[test]
fn errors_never_quote_secrets() {
    let secret = "apiVersion: v1\nkind: Secret\nmetadata: {name: s}\ndata: {password: hunter2!}";
    for text in [
        PROFILE.replace("https://", "https://me:hunter2@"),
        PROFILE.replace("2\n", "*hunter2\n"),
        secret.to_owned(),
    ] {
        let error = read(text).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn deleting_needs_only_names() {
    let bytes = PROFILE.replace("spec:", "spec:\n  reloader: true").into();
    let ids = identify(&[File {
        name: "p.yaml".to_owned(),
        bytes,
    }])
    .unwrap();
    assert_eq!(ids, [ObjectId::Profile("web".parse().unwrap())]);
}

#[test]
fn a_health_rule_is_checked_down_to_the_line_of_its_script() {
    let rule = |spec: &str| {
        read(format!(
            "apiVersion: towline.dev/v1\nkind: HealthRule\nmetadata: {{name: r}}\nspec:\n  {spec}"
        ))
    };
    assert!(rule("group: '*.example.com'\n  kind: '*'\n  cel: obj.ready").is_ok());
    for (spec, expected) in [
        (
            "kind: A\n  lua: |\n    a = 1\n    return }\n",
            "p.yaml:8: spec.lua: unexpected symbol",
        ),
        (
            "kind: A\n  cel: |\n    obj.a &&\n    )\n",
            "p.yaml:8: spec.cel: ",
        ),
        (
            &format!("kind: A\n  cel: '{}'", "(".repeat(60_000)),
            "spec.cel: ",
        ),
        (
            &format!("kind: A\n  lua: '{}'", " ".repeat(70_000)),
            "the limit of 64 KiB",
        ),
        ("kind: A", "give either `lua` or `cel`"),
        (
            "group: apps/v1\n  kind: A\n  cel: 'true'",
            "spec.group: \"apps/v1\" is not an API group",
        ),
    ] {
        let error = rule(spec).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
