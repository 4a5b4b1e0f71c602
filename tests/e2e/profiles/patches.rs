//! `patches` and `patchesFrom`.

use std::process::Command;

use super::*;

#[test]
fn patches_reach_a_release_and_editing_one_upgrades_it() {
    let (hub, site, _agent) = fleet();
    let merge = |replicas| json!({"patch": format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{replicas: {replicas}}}}}")});
    let operations = json!({"target": {"kind": "ConfigMap"}, "patch": "[{op: add, path: /data/site, value: '{{ .ClusterName }}'}]"});
    let patched = |replicas| {
        web(
            &site,
            &json!({}),
            &json!({"patches": [merge(replicas)], "patchesFrom": [{"kind": "ConfigMap", "name": "more"}]}),
        )
    };
    hub.apply(&templated(&source("ConfigMap", "more", operations)));
    for replicas in [2, 3] {
        hub.apply(&patched(replicas));
        hub.wait("profile/web", "healthy");
        assert_eq!(
            (
                site.get("deployments/web")["spec"]["replicas"].take(),
                site.setting("web", "site")
            ),
            (json!(replicas), "edge".to_owned())
        );
    }
    hub.apply(&source(
        "ConfigMap",
        "more",
        json!({"target": {"kind": "ConfigMap"}, "patch": "[{op: remove, path: /data/absent}]"}),
    ));
    assert_contains(
        hub.await_state("web", "Failed"),
        "cannot patch ConfigMap web at /data/absent",
    );
    assert_eq!(site.history("web"), ["1 superseded", "2 deployed"]);
}

#[test]
fn a_patch_gives_what_kustomize_gives() {
    let containers = json!([
        {"name": "a", "image": "a:1", "args": ["x"], "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}], "ports": [{"containerPort": 80}]},
        {"name": "b", "image": "b:1"},
    ]);
    let pod = json!({"containers": containers, "tolerations": [{"key": "a"}], "volumes": [{"name": "v", "emptyDir": {}}], "nodeSelector": {"a": "b"}});
    let head = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web", "labels": {"a": "b"}}});
    let in_pod = |spec: Value| with(&head, &json!({"spec": {"template": {"spec": spec}}}));
    let object = in_pod(pod);
    let folder = tempfile::tempdir().unwrap();
    for patch in [
        in_pod(json!({"containers": [{"name": "b", "image": "b:2"}]})),
        in_pod(json!({"containers": [{"name": "c", "image": "c:1"}]})),
        in_pod(
            json!({"containers": [{"name": "a", "args": ["y"], "env": [{"name": "B", "value": "3"}, {"name": "C", "value": "4"}], "ports": [{"containerPort": 81}]}]}),
        ),
        in_pod(json!({"containers": [{"name": "a", "$patch": "delete"}], "nodeSelector": null})),
        in_pod(
            json!({"tolerations": [{"key": "b"}], "volumes": [{"name": "w", "emptyDir": {}}], "nodeSelector": {"$patch": "replace", "c": "d"}}),
        ),
        with(
            &head,
            &json!({"metadata": {"name": "other", "labels": {"c": "d"}}}),
        ),
        json!([{"op": "add", "path": "/spec/template/spec/tolerations/-", "value": {"key": "c"}}, {"op": "replace", "path": "/spec/replicas", "value": 2}]),
        json!([{"op": "move", "from": "/metadata/labels/a", "path": "/metadata/labels/x~1y"}, {"op": "remove", "path": "/spec/template/spec/containers/0"}]),
    ] {
        let patches = json!([{"patch": patch.to_string(), "target": {"kind": "Deployment"}}]);
        for (name, content) in [
            ("object.json", &object),
            (
                "kustomization.yaml",
                &json!({"resources": ["object.json"], "patches": patches}),
            ),
        ] {
            std::fs::write(folder.path().join(name), content.to_string()).unwrap();
        }
        let expected = run(
            Command::new("kubectl").arg("kustomize").arg(folder.path()),
            b"",
        )
        .ok();
        let mut ours = object.clone();
        towline_model::patch::Patches::parse(&serde_json::from_value::<Vec<_>>(patches).unwrap())
            .unwrap()
            .apply(&mut ours, "default")
            .unwrap();
        assert_eq!(
            ours,
            towline_render::chart::objects_in(&expected).unwrap()[0],
            "{patch}"
        );
    }
}
