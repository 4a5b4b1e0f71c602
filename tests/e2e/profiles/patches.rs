//! Tests of `patches` and `patchesFrom`, which change a chart's objects as Kustomize would.

use std::process::Command;

use towline_model::patch::Patches;

use super::*;

#[test]
fn patches_reach_a_release_and_editing_one_upgrades_it() {
    let (hub, site, _agent) = start_hub_and_agent();

    // The profile has a strategic merge patch of its own, and takes a JSON patch from a ConfigMap.
    let patched_profile = |replicas: u32| {
        let merge_patch = format!(
            "{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, \
             spec: {{replicas: {replicas}}}}}"
        );
        let fields = json!({
            "patches": [{"patch": merge_patch}],
            "patchesFrom": [{"kind": "ConfigMap", "name": "more"}],
        });
        with_spec(web_profile(&site), fields)
    };
    let json_patch_source = |operations: &str| {
        let patch = json!({"target": {"kind": "ConfigMap"}, "patch": operations});
        referenced_object("ConfigMap", "more", patch)
    };
    let add_cluster_name = "[{op: add, path: /data/site, value: '{{ .ClusterName }}'}]";
    hub.apply(&as_template(json_patch_source(add_cluster_name)));

    // Both patches take effect in the install, and in the upgrade that an edit causes.
    for replicas in [2, 3] {
        hub.apply(&patched_profile(replicas));
        hub.wait("profile/web", "healthy");
        assert_eq!(site.get("deployments/web")["spec"]["replicas"], replicas);
        assert_eq!(site.setting("web", "site"), "edge");
    }

    // A patch that cannot be applied fails the release, and makes no revision.
    hub.apply(&json_patch_source("[{op: remove, path: /data/absent}]"));
    assert_contains(
        hub.await_state("web", "Failed"),
        "cannot patch ConfigMap web at /data/absent",
    );
    assert_eq!(site.helm_history("web"), ["1 superseded", "2 deployed"]);
}

/// The Deployment `web` with this pod spec. It serves as an object, and as a merge patch for one.
fn deployment(pod_spec: Value) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "labels": {"a": "b"}},
        "spec": {"template": {"spec": pod_spec}},
    })
}

fn patch_with_kustomize(object: &Value, patches: &Value) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let kustomization = json!({"resources": ["object.json"], "patches": patches});
    std::fs::write(folder.path().join("object.json"), object.to_string()).unwrap();
    std::fs::write(
        folder.path().join("kustomization.yaml"),
        kustomization.to_string(),
    )
    .unwrap();
    let output = run(
        Command::new("kubectl").arg("kustomize").arg(folder.path()),
        b"",
    )
    .ok();
    towline_render::chart::parse_objects(&output)
        .unwrap()
        .remove(0)
}

fn patch_with_towline(object: &Value, patches: &Value) -> Value {
    let patches: Vec<_> = serde_json::from_value(patches.clone()).unwrap();
    let mut patched = object.clone();
    Patches::parse(&patches)
        .unwrap()
        .apply(&mut patched, "default")
        .unwrap();
    patched
}

#[test]
fn a_patch_gives_what_kustomize_gives() {
    let object = deployment(json!({
        "containers": [
            {
                "name": "a",
                "image": "a:1",
                "args": ["x"],
                "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
                "ports": [{"containerPort": 80}],
            },
            {"name": "b", "image": "b:1"},
        ],
        "tolerations": [{"key": "a"}],
        "volumes": [{"name": "v", "emptyDir": {}}],
        "nodeSelector": {"a": "b"},
    }));

    let cases = [
        // Containers are merged by name, so the first patch changes one and the second adds one.
        deployment(json!({"containers": [{"name": "b", "image": "b:2"}]})),
        deployment(json!({"containers": [{"name": "c", "image": "c:1"}]})),
        // Inside a container, `args` is replaced, while `env` and `ports` are merged.
        deployment(json!({
            "containers": [{
                "name": "a",
                "args": ["y"],
                "env": [{"name": "B", "value": "3"}, {"name": "C", "value": "4"}],
                "ports": [{"containerPort": 81}],
            }],
        })),
        // `$patch: delete` removes an item, and null removes a field.
        deployment(json!({
            "containers": [{"name": "a", "$patch": "delete"}],
            "nodeSelector": null,
        })),
        // Tolerations are replaced, volumes are merged, and `$patch: replace` replaces a map.
        deployment(json!({
            "tolerations": [{"key": "b"}],
            "volumes": [{"name": "w", "emptyDir": {}}],
            "nodeSelector": {"$patch": "replace", "c": "d"},
        })),
        // A patch with a target applies even though it has another name.
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "other", "labels": {"a": "b", "c": "d"}},
        }),
        // A JSON patch appends to a list, and replaces a field that does not exist.
        json!([
            {"op": "add", "path": "/spec/template/spec/tolerations/-", "value": {"key": "c"}},
            {"op": "replace", "path": "/spec/replicas", "value": 2},
        ]),
        // A JSON patch moves a field to a key with an escaped slash, and removes an item.
        json!([
            {"op": "move", "from": "/metadata/labels/a", "path": "/metadata/labels/x~1y"},
            {"op": "remove", "path": "/spec/template/spec/containers/0"},
        ]),
    ];
    for patch in cases {
        let patches = json!([{"patch": patch.to_string(), "target": {"kind": "Deployment"}}]);
        let expected = patch_with_kustomize(&object, &patches);
        assert_eq!(patch_with_towline(&object, &patches), expected, "{patch}");
    }
}
