//! What stays when a release goes, and what no install, upgrade or repair may erase.

use super::*;

/// It does not use `lookup`, so each render makes up another password.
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
const CLAIM: &str = "persistentvolumeclaims/data-db-0";

fn owned_by(object: &str, owner: &Value) -> Value {
    let reference = json!({
        "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner["metadata"]["name"], "uid": owner["metadata"]["uid"],
    });
    with(
        &serde_json::from_str(object).unwrap(),
        &json!({"metadata": {"ownerReferences": [reference]}}),
    )
}

fn is_alive(object: &Value) -> bool {
    object.is_object() && object["metadata"]["deletionTimestamp"].is_null()
}

#[test]
fn a_kept_volume_keeps_its_password_for_any_later_release_until_data_is_deleted() {
    let (hub, site, _agent) = fleet();
    let first = single(&hub, &site, "db", "1.0.0", DATABASE);
    converge(&hub, &first);
    let claim = eventually(
        || site.get(CLAIM),
        |claim| claim["metadata"]["ownerReferences"].is_array(),
    );
    let password = site.get("secrets/login")["data"]["password"].clone();
    let url = site.setting("client", "url");
    withdraw(&hub, "db");
    // The garbage collector has dealt with the StatefulSet's dependents by then.
    eventually(|| site.cluster.names(&site.path("pods")), Vec::is_empty);
    assert!(is_alive(&site.get(CLAIM)));
    assert_eq!(site.cluster.names(&site.path("secrets")), ["login"]);

    let mut second = profile(
        "other",
        &[site.entry("db", "1.0.0", "other", &json!({"user": "root"}))],
    );
    converge(&hub, &detecting(second.clone()));
    assert_eq!(
        site.get("secrets/login")["data"],
        json!({"password": password, "user": "cm9vdA=="})
    );
    assert_eq!(
        (site.setting("client", "url"), uid(&site, CLAIM)),
        (url, claim["metadata"]["uid"].clone())
    );
    assert!(!events(&site).contains(&"TakingOver".to_owned()));

    second["metadata"]["annotations"] = json!({"towline.dev/delete-data": "true"});
    converge(&hub, &second);
    withdraw(&hub, "other");
    assert!(site.get("secrets/login").is_null() && !is_alive(&site.get(CLAIM)));
}

#[test]
fn a_password_outlasts_a_keep_mark_and_an_upgrade_that_only_refers_to_it() {
    let (hub, site, _agent) = fleet();
    let marked = DATABASE.replace(
        "{name: login}",
        "{name: login, annotations: {helm.sh/resource-policy: keep}}",
    );
    converge(&hub, &single(&hub, &site, "db", "1.0.0", &marked));
    eventually(|| site.get(CLAIM), Value::is_object);
    let data = site.get("secrets/login")["data"].take();
    withdraw(&hub, "db");
    converge(&hub, &single(&hub, &site, "db", "1.0.0", &marked));
    assert_eq!(site.get("secrets/login")["data"], data);

    let using = DATABASE.replace(
        "image: db}",
        "image: db, envFrom: [{secretRef: {name: unrelated}}]}",
    );
    converge(&hub, &single(&hub, &site, "db", "2.0.0", &using));
    let documents = using
        .split("---\n")
        .filter(|document| !document.contains("written-in-the-chart"));
    converge(
        &hub,
        &single(
            &hub,
            &site,
            "db",
            "3.0.0",
            &Vec::from_iter(documents).join("---\n"),
        ),
    );
    assert!(is_alive(&site.get("secrets/unrelated")));
}

#[test]
fn a_retried_first_install_keeps_the_password_that_it_began_with() {
    let (hub, site, _agent) = fleet();
    let hook = "apiVersion: v1\nkind: Pod\nmetadata: {name: check, annotations: {helm.sh/hook: post-install, simulate: fail}}\n\
        spec: {restartPolicy: Never, containers: [{name: check, image: check}]}";
    hub.apply(&single(
        &hub,
        &site,
        "db",
        "1.0.0",
        &format!("{DATABASE}---\n{hook}"),
    ));
    let password = eventually(
        || site.get("secrets/login")["data"].clone(),
        Value::is_object,
    );
    let first_try = eventually(|| uid(&site, "pods/check"), Value::is_string);
    eventually(
        || uid(&site, "pods/check"),
        |uid| uid.is_string() && *uid != first_try,
    );
    assert_eq!(site.get("secrets/login")["data"], password);
}

#[test]
fn claims_and_their_secrets_survive_the_custom_resource_that_owns_them() {
    let (hub, site, _agent) = fleet();
    site.cluster
        .define(&format!("{}/v1", group(&site)), "Widget");
    let widgets = ["uninstalled", "pruned"].map(|name| widget(&site, &json!({"name": name})));
    converge(&hub, &site.app("web", "1.0.0", &json!({"extra": widgets})));
    let create = |resource: &str, object: &str, owner: &Value| {
        site.cluster
            .request("POST", &site.path(resource), &owned_by(object, owner))
    };
    for name in ["uninstalled", "pruned"] {
        // As an operator would, with the claim at one remove.
        let resource = site.cluster.get(&widget_path(&site, name));
        let between = create("configmaps", &config_map(name, &json!({})), &resource);
        create(
            "persistentvolumeclaims",
            &claim(&format!("of{name}")),
            &between,
        );
        create(
            "secrets",
            &secret(name, &json!({"password": "made"})).to_string(),
            &resource,
        );
    }
    converge(
        &hub,
        &site.app("web", "1.0.0", &json!({"extra": [widgets[0]]})),
    );
    withdraw(&hub, "web");
    for name in ["uninstalled", "pruned"] {
        eventually(|| site.get(&format!("configmaps/{name}")), Value::is_null);
        for resource in [
            format!("persistentvolumeclaims/of{name}"),
            format!("secrets/{name}"),
        ] {
            let object = site.get(&resource);
            assert!(is_alive(&object), "{resource}");
            let owners = object["metadata"]["ownerReferences"].as_array().unwrap();
            assert_eq!(
                Vec::from_iter(owners.iter().map(|owner| &owner["kind"])),
                ["Namespace"]
            );
        }
    }
}

#[test]
fn a_crd_that_exists_is_left_alone_unless_upgrades_are_asked_for() {
    let (hub, site, _agent) = fleet();
    let newer = with(
        &crd(&group(&site), "v1", "Widget"),
        &json!({"metadata": {"labels": {"copy": "newer"}}}),
    );
    let installed = site.cluster.request("POST", CRDS, &newer);
    let mut older = with(
        &crd(&group(&site), "v1", "Widget"),
        &json!({"metadata": {"labels": {"copy": "older"}}}),
    );
    let mut extra_version = older["spec"]["versions"][0].clone();
    extra_version["name"] = "v1beta1".into();
    extra_version["storage"] = false.into();
    older["spec"]["versions"]
        .as_array_mut()
        .unwrap()
        .push(extra_version);
    let path = format!("{CRDS}/{}", newer["metadata"]["name"].as_str().unwrap());
    for version in ["1.0.0", "2.0.0"] {
        hub.push(&chart(
            "defs",
            version,
            &[("crds/widget.yaml", older.to_string().as_bytes())],
        ));
    }
    converge(
        &hub,
        &profile("defs", &[site.entry("defs", "1.0.0", "defs", &json!({}))]),
    );
    assert_eq!(site.cluster.get(&path)["spec"], installed["spec"]);

    let options = json!({"options": {"upgradeOptions": {"upgradeCRDs": true}}});
    converge(
        &hub,
        &profile(
            "defs",
            &[with(
                &site.entry("defs", "2.0.0", "defs", &json!({})),
                &options,
            )],
        ),
    );
    assert_eq!(
        site.cluster.get(&path)["metadata"]["labels"]["copy"],
        "older"
    );
}

#[test]
fn keys_that_a_controller_fills_outlast_repairs_and_upgrades() {
    let (hub, site, _agent) = fleet();
    let template = "apiVersion: v1\nkind: Secret\ntype: kubernetes.io/tls\nmetadata: {name: tls}\n\
        data: {tls.crt: '', tls.key: null, version: {{ b64enc .Chart.Version }}}\n---\n\
        apiVersion: v1\nkind: ConfigMap\nmetadata: {name: bundle}\ndata: {ca: '', version: {{ .Chart.Version }}}";
    converge(
        &hub,
        &detecting(single(&hub, &site, "tls", "1.0.0", template)),
    );
    site.cluster.request(
        "PATCH",
        &site.path("secrets/tls"),
        &json!({"data": {"tls.crt": "Yw==", "tls.key": "aw=="}}),
    );
    site.cluster.request(
        "PATCH",
        &site.path("configmaps/bundle"),
        &json!({"data": {"ca": "filled", "version": "edited"}}),
    );
    eventually(
        || site.setting("bundle", "version"),
        |version| version == "1.0.0",
    );
    let filled = || {
        let data = site.get("secrets/tls")["data"].take();
        json!([
            data["tls.crt"],
            data["tls.key"],
            site.setting("bundle", "ca")
        ])
    };
    assert_eq!(filled(), json!(["Yw==", "aw==", "filled"]));
    for (version, is_forced) in [("2.0.0", false), ("3.0.0", true)] {
        let mut profile = detecting(single(&hub, &site, "tls", version, template));
        profile["spec"]["helmCharts"][0]["options"] =
            json!({"upgradeOptions": {"force": is_forced}});
        converge(&hub, &profile);
        assert_eq!(
            (site.setting("bundle", "version"), filled()),
            (version.to_owned(), json!(["Yw==", "aw==", "filled"]))
        );
    }
}
