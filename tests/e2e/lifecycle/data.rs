//! Tests of the data that stays when a release is uninstalled, and that no install, upgrade or
//! repair may erase: volumes, the passwords that go with them, and CRDs.

use super::*;

/// A database with a volume. The chart does not use `lookup`, so each render makes a new password.
const DATABASE: &str = r#"
{{- $password := randAlphaNum 20 }}
apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {password: {{ $password }}, user: {{ .Values.user | default "admin" }}}
---
apiVersion: v1
kind: Secret
metadata: {name: unrelated}
stringData: {note: written-in-the-chart}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: client}
data: {url: "db://{{ $password }}@db"}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec: {containers: [{name: db, image: db}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
"#;

/// The claim that Kubernetes creates for the StatefulSet in [`DATABASE`].
const DATABASE_CLAIM: &str = "persistentvolumeclaims/data-db-0";

/// Parses `manifest`, and gives it an owner reference to `owner`.
fn owned_by(manifest: &str, owner: &Value) -> Value {
    let mut object: Value = serde_json::from_str(manifest).unwrap();
    object["metadata"]["ownerReferences"] = json!([{
        "apiVersion": owner["apiVersion"],
        "kind": owner["kind"],
        "name": owner["metadata"]["name"],
        "uid": owner["metadata"]["uid"],
    }]);
    object
}

#[test]
fn a_kept_volume_keeps_its_password_for_any_later_release_until_data_is_deleted() {
    let (hub, site, _agent) = start_hub_and_agent();
    apply_and_wait(&hub, &push_template(&hub, &site, "db", "1.0.0", DATABASE));

    // Kubernetes before 1.27 drops the retention policy, and nothing owns the claim.
    let sets = format!("/apis/apps/v1/namespaces/{}/statefulsets", site.namespace);
    let set = site.cluster.get(&format!("{sets}/db"));
    let gets_owner = set["spec"]["persistentVolumeClaimRetentionPolicy"].is_object();
    let claim = eventually(
        || site.get(DATABASE_CLAIM),
        |claim| claim.is_object() && claim["metadata"]["ownerReferences"].is_array() == gets_owner,
    );
    let password = data(&site, "secrets/login")["password"].take();
    let url = site.setting("client", "url");

    // An uninstall keeps the claim, and only the Secret with the generated password. Once the pods
    // are gone, the garbage collector has dealt with all that the StatefulSet owned.
    delete_and_wait(&hub, "db");
    eventually(|| names(&site, "pods"), Vec::is_empty);
    assert!(is_alive(&site.get(DATABASE_CLAIM)));
    assert_eq!(names(&site, "secrets"), ["login"]);

    // A release of another name gets the same claim and password, but its own user, `root`.
    let entry = site.chart_entry("db", "1.0.0", "other", &json!({"user": "root"}));
    let mut other = profile("other", &[entry]);
    apply_and_wait(&hub, &with_drift_repair(other.clone()));
    assert_eq!(
        data(&site, "secrets/login"),
        json!({"password": password, "user": "cm9vdA=="})
    );
    assert_eq!(site.setting("client", "url"), url);
    assert_eq!(uid(&site, DATABASE_CLAIM), claim["metadata"]["uid"]);
    assert!(!has_event(&site, "TakingOver"));

    // With the annotation `delete-data`, an uninstall deletes both.
    other["metadata"]["annotations"] = json!({"towline.dev/delete-data": "true"});
    apply_and_wait(&hub, &other);
    delete_and_wait(&hub, "other");
    assert!(!exists(&site, "secrets/login"));
    assert!(!is_alive(&site.get(DATABASE_CLAIM)));
}

#[test]
fn a_secret_survives_a_reinstall_with_the_keep_policy_and_an_upgrade_that_only_refers_to_it() {
    let (hub, site, _agent) = start_hub_and_agent();
    let deploy = |version, template: &str| {
        apply_and_wait(&hub, &push_template(&hub, &site, "db", version, template));
    };

    // A Secret with Helm's keep policy has the same password after an uninstall and an install.
    let with_keep_policy = DATABASE.replace(
        "{name: login}",
        "{name: login, annotations: {helm.sh/resource-policy: keep}}",
    );
    deploy("1.0.0", &with_keep_policy);
    wait_until(|| exists(&site, DATABASE_CLAIM));
    let login = data(&site, "secrets/login");
    delete_and_wait(&hub, "db");
    deploy("1.0.0", &with_keep_policy);
    assert_eq!(data(&site, "secrets/login"), login);

    // Version 2 makes the pod use the Secret `unrelated`. Version 3 drops that Secret from the
    // chart while the pod still uses it, so it must not be pruned.
    let using_secret = DATABASE.replace(
        "image: db}",
        "image: db, envFrom: [{secretRef: {name: unrelated}}]}",
    );
    deploy("2.0.0", &using_secret);
    let other_documents: Vec<_> = using_secret
        .split("---\n")
        .filter(|document| !document.contains("written-in-the-chart"))
        .collect();
    deploy("3.0.0", &other_documents.join("---\n"));
    assert!(is_alive(&site.get("secrets/unrelated")));
}

#[test]
fn a_retried_first_install_keeps_the_password_that_it_began_with() {
    const FAILING_HOOK: &str = "\
apiVersion: v1
kind: Pod
metadata: {name: check, annotations: {helm.sh/hook: post-install, simulate: fail}}
spec: {restartPolicy: Never, containers: [{name: check, image: check}]}";

    let (hub, site, _agent) = start_hub_and_agent();
    let template = format!("{DATABASE}---\n{FAILING_HOOK}");
    hub.apply(&push_template(&hub, &site, "db", "1.0.0", &template));
    let login = eventually(|| data(&site, "secrets/login"), Value::is_object);

    // A new hook pod shows that the second attempt has applied the chart's objects.
    let first_pod = eventually(|| uid(&site, "pods/check"), Value::is_string);
    await_recreated(&site, "pods/check", &first_pod);
    assert_eq!(data(&site, "secrets/login"), login);
}

#[test]
fn claims_and_their_secrets_survive_the_custom_resource_that_owns_them() {
    let (hub, site, _agent) = start_hub_and_agent();
    site.cluster
        .create_crd(&format!("{}/v1", api_group(&site)), "Widget");
    let widget_names = ["uninstalled", "pruned"];
    let widgets = widget_names.map(|name| custom_resource(&site, "Widget", json!({"name": name})));
    apply_and_wait(&hub, &web_profile(&site, json!({"extra": widgets})));

    // The test acts as the Widgets' controller. Each Widget owns a Secret and a ConfigMap, and the
    // ConfigMap owns a claim.
    for name in widget_names {
        let widget = site
            .cluster
            .get(&custom_resource_path(&site, &format!("widgets/{name}")));
        let intermediate = owned_by(&config_map(name, &json!({})), &widget);
        let intermediate = create(&site, "configmaps", &intermediate);
        let claim = owned_by(&volume_claim(&format!("of{name}")), &intermediate);
        create(&site, "persistentvolumeclaims", &claim);
        let password = secret(name, &json!({"password": "made"})).to_string();
        create(&site, "secrets", &owned_by(&password, &widget));
    }

    // An upgrade prunes one Widget, and an uninstall deletes the other.
    apply_and_wait(&hub, &web_profile(&site, json!({"extra": [widgets[0]]})));
    delete_and_wait(&hub, "web");

    // The garbage collector takes the ConfigMaps. The rest now belongs to the namespace.
    for name in widget_names {
        wait_until(|| !exists(&site, &format!("configmaps/{name}")));
        for resource in [
            format!("persistentvolumeclaims/of{name}"),
            format!("secrets/{name}"),
        ] {
            let object = site.get(&resource);
            assert!(is_alive(&object), "{resource}");
            let owners = object["metadata"]["ownerReferences"].as_array().unwrap();
            let owner_kinds: Vec<_> = owners.iter().map(|owner| &owner["kind"]).collect();
            assert_eq!(owner_kinds, ["Namespace"]);
        }
    }
}

#[test]
fn a_crd_that_exists_is_left_alone_unless_upgrades_are_asked_for() {
    let (hub, site, _agent) = start_hub_and_agent();
    let labelled_crd = |copy: &str| {
        let mut definition = crd(&api_group(&site), "v1", "Widget");
        definition["metadata"]["labels"] = json!({"copy": copy});
        definition
    };

    // The cluster has a newer copy of the CRD. The chart's older copy also serves `v1beta1`.
    let installed = site.cluster.request("POST", CRDS, &labelled_crd("newer"));
    let path = format!("{CRDS}/widgets.{}", api_group(&site));
    let mut older = labelled_crd("older");
    let versions = older["spec"]["versions"].as_array_mut().unwrap();
    versions.push(merged(
        &versions[0],
        &json!({"name": "v1beta1", "storage": false}),
    ));
    let older = older.to_string();
    for version in ["1.0.0", "2.0.0"] {
        hub.push(&chart(
            "defs",
            version,
            &[("crds/widget.yaml", older.as_bytes())],
        ));
    }
    let defs_profile = |version| {
        profile(
            "defs",
            &[site.chart_entry("defs", version, "defs", &json!({}))],
        )
    };

    // An install leaves the cluster's copy as it is.
    apply_and_wait(&hub, &defs_profile("1.0.0"));
    assert_eq!(site.cluster.get(&path)["spec"], installed["spec"]);

    // An upgrade with `upgradeCRDs` applies the chart's copy.
    let options = json!({"upgradeOptions": {"upgradeCRDs": true}});
    apply_and_wait(&hub, &with_options(defs_profile("2.0.0"), &options));
    assert_eq!(
        site.cluster.get(&path)["metadata"]["labels"]["copy"],
        "older"
    );
}

#[test]
fn empty_keys_that_a_controller_fills_survive_repairs_and_upgrades() {
    const PLACEHOLDERS: &str = "\
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata: {name: tls}
data: {tls.crt: '', tls.key: null, version: {{ b64enc .Chart.Version }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: bundle}
data: {ca: '', version: {{ .Chart.Version }}}";

    let (hub, site, _agent) = start_hub_and_agent();
    let tls_profile =
        |version| with_drift_repair(push_template(&hub, &site, "tls", version, PLACEHOLDERS));
    let assert_still_filled = || {
        let tls = data(&site, "secrets/tls");
        assert_eq!(tls["tls.crt"], "Yw==");
        assert_eq!(tls["tls.key"], "aw==");
        assert_eq!(site.setting("bundle", "ca"), "filled");
    };
    apply_and_wait(&hub, &tls_profile("1.0.0"));

    // The test fills the empty keys, and also edits `version`. Only that edit is repaired.
    patch(
        &site,
        "secrets/tls",
        &json!({"data": {"tls.crt": "Yw==", "tls.key": "aw=="}}),
    );
    patch(
        &site,
        "configmaps/bundle",
        &json!({"data": {"ca": "filled", "version": "edited"}}),
    );
    eventually(
        || site.setting("bundle", "version"),
        |version| version == "1.0.0",
    );
    assert_still_filled();

    // Upgrades keep the filled keys too, even with `force`.
    for (version, force) in [("2.0.0", false), ("3.0.0", true)] {
        let options = json!({"upgradeOptions": {"force": force}});
        apply_and_wait(&hub, &with_options(tls_profile(version), &options));
        assert_eq!(site.setting("bundle", "version"), version);
        assert_still_filled();
    }
}
