//! Tests that decode whole files.

use serde_json::{Value, json};

use super::*;
use crate::{PROFILE_API_VERSION, Profile, ProfileSpec};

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

fn file(bytes: impl Into<Vec<u8>>) -> ManifestFile {
    ManifestFile {
        name: "p.yaml".to_owned(),
        bytes: bytes.into(),
    }
}

/// Returns the objects in a file called `p.yaml`, or the error as an operator would see it.
fn decode_file(bytes: impl Into<Vec<u8>>) -> Result<Vec<ManifestObject>, String> {
    let manifests = decode(&[file(bytes)]).map_err(|error| error.to_string())?;
    Ok(manifests.objects)
}

fn decode_profile(text: &str) -> Profile {
    match &decode_file(text).unwrap()[..] {
        [ManifestObject::Profile(profile)] => (**profile).clone(),
        other => panic!("expected one profile, found {other:?}"),
    }
}

/// Returns the manifest that `get -o json` would print.
fn to_manifest_json(profile: &Profile) -> Value {
    json!({
        "apiVersion": PROFILE_API_VERSION,
        "kind": "ClusterProfile",
        "metadata": {"name": profile.name},
        "spec": profile.spec,
    })
}

#[test]
fn the_url_is_normalised_and_the_version_and_values_stay_as_written() {
    let profile = decode_profile(PROFILE);
    let chart = profile.spec.helm_charts[0].as_plain().unwrap();
    let request = chart.request(None);

    assert_eq!(
        request.repository.as_str(),
        "https://charts.example.com/stable"
    );
    assert_eq!(request.name, "web");
    assert_eq!(request.version, "1.10");
    assert_eq!(chart.values.expose(), "replicas: 2\nzip: \"01234\"\n");
}

#[test]
fn paste_errors_are_named_first_and_only_where_they_do_harm() {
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
        let error = decode_file(text).unwrap_err();
        assert!(error.starts_with(start), "{error}");
    }
    assert_eq!(
        decode_profile(&format!("# note:\u{A0}kept\n{PROFILE}")),
        decode_profile(PROFILE)
    );
}

#[test]
fn every_way_of_saving_it_gives_the_same_profile() {
    let json = to_manifest_json(&decode_profile(PROFILE));
    let crlf = PROFILE.replace('\n', "\r\n");
    let with_server_fields = "  name: web
  uid: 0c1d
  resourceVersion: '7'
  creationTimestamp: null
spec:
  tier: 100
  reloader: false
  syncMode: Continuous
";
    let export = PROFILE.replace("  name: web\nspec:\n", with_server_fields)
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
            decode_file(bytes),
            Ok(vec![ManifestObject::Profile(
                decode_profile(PROFILE).into()
            )]),
            "{form}"
        );
    }
}

/// Continues [`PROFILE`] with nearly every field that a profile can have.
const REMAINING_FIELDS: &str = "
      options:
        timeout: 90s
        skipCRDs: true
        skipSchemaValidation: true
        disableHooks: true
        wait: true
        waitForJobs: true
        atomic: true
        disableOpenAPIValidation: true
        runTests: true
        labels: {a: b}
        description: d
        dependencyUpdate: true
        enableClientCache: true
        passCredentialsAll: true
        postRenderStrategy: nohooks
        installOptions:
          createNamespace: false
          replace: false
          takeOwnership: true
          disableHooks: true
          recoverAfterConsecutiveFailures: 2
        upgradeOptions:
          maxHistory: 5
          force: true
          resetValues: true
          reuseValues: true
          resetThenReuseValues: true
          cleanupOnFail: true
          subNotes: true
          upgradeCRDs: true
          recreate: true
          takeOwnership: true
          disableHooks: true
        uninstallOptions: {keepHistory: true, deletionPropagation: orphan, disableHooks: true}
      registryCredentialsConfig:
        credentials: {name: c}
        key: k
        ca: {name: a, namespace: b}
        plainHTTP: true
        insecureSkipTLSVerify: true
      valuesFrom:
        - {kind: ConfigMap, name: '{{ .ClusterName }}', namespace: n, optional: true}
        - {kind: SiteSecret, name: s}
    - repositoryURL: '{{ 1 }}'
      chartName: c
      chartVersion: 1.10
      releaseName: '{{ 2 }}'
      releaseNamespace: n
      helmChartAction: Uninstall
      options: {labels: {a: '{{ 3 }}'}}
      signatureVerification: {provider: PublicKey, secretRef: {name: '{{ 4 }}'}}
  clusterRefs: [{name: a, namespace: b}]
  dependsOn: [db]
  tier: 5
  maxUpdate: 10%
  maxConsecutiveFailures: 3
  stopMatchingBehavior: LeavePolicies
  policyRefs:
    - {kind: Secret, name: a, tier: 2, force: true, skipNamespaceCreation: true}
    - remoteURL: {url: 'https://a.invalid/b', interval: 1m}
  templateResourceRefs:
    - {identifier: A, resource: {apiVersion: v1, kind: Secret, name: a}, watchFields: [data.a]}
  patches: [{patch: 'a: b', target: {}}]
  patchesFrom: [{kind: ConfigMap, name: a}]
  extraLabels: {a: b}
  validateHealths:
    - name: a
      featureID: Helm
      version: v1
      kind: Pod
      script: 'a = 1'
      labelFilters: [{key: a, operation: Has}]
      evaluateCEL: [{rule: 'true'}]
  continueOnError: true
  syncMode: ContinuousWithDriftDetection
  driftExclusions: [{paths: [/a]}, {paths: [/b], target: {kind: Job, labelSelector: a=b}}]
  continueOnConflict: true
";

#[test]
fn a_printed_profile_decodes_to_the_same_profile() {
    let with_expression = PROFILE.replace(
        "env: fv\n",
        "env: fv\n    matchExpressions: [{key: ring, operator: NotIn, values: [1, no]}]\n",
    );
    let profile = decode_profile(&format!("{}{REMAINING_FIELDS}", with_expression.trim_end()));
    let printed = to_manifest_json(&profile);
    let spec = &printed["spec"];

    let expression = &spec["clusterSelector"]["matchExpressions"][0];
    assert_eq!(expression["values"], json!(["1", "no"]));
    let templated = &spec["helmCharts"][1];
    assert_eq!(templated["chartVersion"], "1.10");
    assert_eq!(
        templated["signatureVerification"]["secretRef"]["name"],
        "{{ 4 }}"
    );

    assert_eq!(decode_profile(&printed.to_string()), profile);
    let stored: ProfileSpec = serde_json::from_value(spec.clone()).unwrap();
    assert_eq!(stored, profile.spec);
}

/// One edit to [`PROFILE`], and a part of the error that it must cause.
struct Mistake {
    case: &'static str,
    replace: &'static str,
    with: &'static str,
    expected: &'static str,
}

const MISTAKES: &[Mistake] = &[
    Mistake {
        case: "misspelt field",
        replace: "chartVersion",
        with: "chartVerison",
        expected: "p.yaml:13: spec.helmCharts[0].chartVerison: unknown field; did you \
                   mean `chartVersion`?",
    },
    Mistake {
        case: "field in the wrong case",
        replace: "matchLabels",
        with: "matchlabels",
        expected: "p.yaml:7: spec.clusterSelector.matchlabels: unknown field; did you \
                   mean `matchLabels`?",
    },
    Mistake {
        case: "invalid profile name",
        replace: "  name: web",
        with: "  name: Web_1",
        expected: "p.yaml:4: metadata.name: \"Web_1\" is not a valid profile name",
    },
    Mistake {
        case: "invalid namespace",
        replace: "releaseNamespace: shop",
        with: "releaseNamespace: a.b",
        expected: "p.yaml:15: spec.helmCharts[0].releaseNamespace: \"a.b\" is not a valid \
                   namespace",
    },
    Mistake {
        case: "dependency cycle",
        replace: "spec:",
        with: "spec:\n  dependsOn: [db, web]",
        expected: "p.yaml:1: dependsOn makes a cycle, web -> web",
    },
    Mistake {
        case: "unsupported field",
        replace: "spec:",
        with: "spec:\n  reloader: true",
        expected: "p.yaml:6: spec.reloader: this field is not supported; put a checksum",
    },
    Mistake {
        case: "percentage over 100",
        replace: "spec:",
        with: "spec:\n  maxUpdate: 101%",
        expected: "p.yaml:6: spec.maxUpdate: \"101%\" is neither",
    },
    Mistake {
        case: "tier of zero",
        replace: "spec:",
        with: "spec:\n  tier: 0",
        expected: "p.yaml:6: spec.tier: expected a whole number, 1 or more",
    },
    Mistake {
        case: "operations without a target",
        replace: "spec:",
        with: "spec:\n  patches: [{patch: '[{op: add, path: /a, value: 1}]'}]",
        expected: "patches[0].patch: a list of operations needs a target",
    },
    Mistake {
        case: "Flux source",
        replace: "spec:",
        with: "spec:\n  policyRefs: [{kind: GitRepository, name: a}]",
        expected: "policyRefs[0].kind: Flux sources are not supported",
    },
    Mistake {
        case: "SiteSecret in policyRefs",
        replace: "spec:",
        with: "spec:\n  policyRefs: [{kind: SiteSecret, name: a}]",
        expected: "use ConfigMap or Secret",
    },
    Mistake {
        case: "random function in a template",
        replace: "releaseName: web",
        with: "releaseName: '{{ uuidv4 }}'",
        expected: "p.yaml:14: spec.helmCharts[0].releaseName: in its line 1: in the \
                   template: its result would",
    },
    Mistake {
        case: "unknown sync mode",
        replace: "spec:",
        with: "spec:\n  syncMode: Once",
        expected: "p.yaml:6: spec.syncMode: \"Once\" is not supported; use Continuous or",
    },
    Mistake {
        case: "word for a boolean",
        replace: "spec:",
        with: "spec:\n  continueOnError: maybe",
        expected: "p.yaml:6: spec.continueOnError: expected true or false",
    },
    Mistake {
        case: "dotted path for a pointer",
        replace: "spec:",
        with: "spec:\n  driftExclusions: [{paths: [spec.replicas]}]",
        expected: "p.yaml:6: spec.driftExclusions[0].paths[0]: expected a JSON pointer",
    },
    Mistake {
        case: "invalid regular expression",
        replace: "spec:",
        with: "spec:\n  driftExclusions: [{paths: [/a], target: {name: '('}}]",
        expected: "target.name: \"(\" is not a regular expression",
    },
    Mistake {
        case: "annotation that is no boolean",
        replace: "  name: web",
        with: "  name: web\n  annotations: {towline.dev/recreate: yes}",
        expected: "towline.dev/recreate: expected \"true\" or",
    },
    Mistake {
        case: "reserved record label",
        replace: "      values:",
        with: "      options: {labels: {owner: me}}\n      values:",
        expected: "options.labels: the label `owner` is reserved",
    },
    Mistake {
        case: "unknown template function",
        replace: "replicas: 2",
        with: "a: 1\n        replicas: {{ nope }}",
        expected: "p.yaml:18: spec.helmCharts[0].values: in the template: function \"nope\"",
    },
    Mistake {
        case: "invalid YAML in values",
        replace: "zip: ",
        with: "zip: a: ",
        expected: "p.yaml:18: spec.helmCharts[0].values: mapping values are not allowed",
    },
    Mistake {
        case: "values as a map",
        replace: "values: |",
        with: "values:",
        expected: "p.yaml:16: spec.helmCharts[0].values: expected YAML in a string",
    },
    Mistake {
        case: "version that is no range",
        replace: "1.10",
        with: "latest",
        expected: "p.yaml:13: spec.helmCharts[0].chartVersion: \"latest\" is not a version",
    },
    Mistake {
        case: "wrong repository alias",
        replace: "stable/web",
        with: "other/web",
        expected: "p.yaml:12: spec.helmCharts[0].chartName: \"other/web\" is not a chart name",
    },
    Mistake {
        case: "label without a value",
        replace: "env: fv",
        with: "env:",
        expected: "p.yaml:8: spec.clusterSelector.matchLabels.env: expected text, found \
                   nothing",
    },
    Mistake {
        case: "repeated key",
        replace: "env: fv",
        with: "env: fv\n      env: prod",
        expected: "p.yaml:9: spec.clusterSelector.matchLabels.env: this key is given twice",
    },
    Mistake {
        case: "tab in indentation",
        replace: "      env",
        with: "\tenv",
        expected: "p.yaml:8: found character that cannot start any token; indent with spaces",
    },
    Mistake {
        case: "unknown kind",
        replace: "kind: ClusterProfile",
        with: "kind: Deployment",
        expected: "p.yaml:2: kind: \"Deployment\" is not a kind that the hub stores",
    },
    Mistake {
        case: "unknown API version",
        replace: "v1beta1",
        with: "v1alpha1",
        expected: "p.yaml:1: apiVersion: this version is not supported",
    },
    Mistake {
        case: "missing field",
        replace: "      releaseName: web\n",
        with: "",
        expected: "p.yaml:10: spec.helmCharts[0]: the field `releaseName` is missing",
    },
];

#[test]
fn each_mistake_is_named_with_its_file_line_and_field() {
    for mistake in MISTAKES {
        let error = decode_file(PROFILE.replacen(mistake.replace, mistake.with, 1)).unwrap_err();
        assert!(
            error.contains(mistake.expected),
            "{}: {error}",
            mistake.case
        );
    }
}

#[test]
fn a_file_that_was_cut_short_is_refused() {
    for end in ["metadata:", "spec:", "helmCharts:", "chartName: sta"] {
        let cut = &PROFILE[..PROFILE.find(end).unwrap() + end.len()];
        assert!(decode_file(cut).is_err(), "{end}");
    }
    assert_eq!(
        decode_file("# nothing\n").unwrap_err(),
        "no manifests found in p.yaml"
    );
}

#[test]
fn an_object_is_defined_once() {
    let error = decode_file(format!("{PROFILE}---\n{PROFILE}")).unwrap_err();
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
        let error = decode_file(text).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn deleting_needs_only_names() {
    let with_mistake = PROFILE.replace("spec:", "spec:\n  reloader: true");
    let ids = identify(&[file(with_mistake)]).unwrap();
    assert_eq!(ids, [ObjectId::Profile("web".parse().unwrap())]);
}

#[test]
fn a_health_rule_is_checked_down_to_the_line_of_its_script() {
    let decode_rule = |spec: &str| {
        decode_file(format!(
            "apiVersion: towline.dev/v1\nkind: HealthRule\nmetadata: {{name: r}}\nspec:\n  {spec}"
        ))
    };
    assert!(decode_rule("group: '*.example.com'\n  kind: '*'\n  cel: obj.ready").is_ok());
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
        let error = decode_rule(spec).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
