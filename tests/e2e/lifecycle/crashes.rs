//! Any write may be the last, or may fail. Each operation is run again and again, with another write struck each time.
//! `scripts/test` takes a seeded sample of the writes, and `--full` takes them all.

use super::*;

const TEMPLATE: &str = r#"
{{- range .Values.maps }}
---
{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ . }}}, data: {round: "{{ $.Values.round }}"}}
{{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  generateName: hook-
  annotations: {helm.sh/hook: "pre-install,pre-upgrade,pre-rollback,pre-delete", helm.sh/hook-weight: "-1", helm.sh/hook-delete-policy: hook-succeeded}
{{- range list "pre" "post" }}
---
apiVersion: v1
kind: Pod
metadata:
  name: {{ . }}
  annotations:
    helm.sh/hook: {{ . }}-install,{{ . }}-upgrade,{{ . }}-rollback,{{ . }}-delete
    helm.sh/hook-delete-policy: hook-succeeded,hook-failed
    simulate: {{ if and $.Values.fails (eq . "post") }}fail{{ else }}success{{ end }}
spec: {restartPolicy: Never, containers: [{name: hook, image: hook}]}
{{- end }}"#;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Operation {
    Install,
    Upgrade,
    Rollback,
    Uninstall,
}

struct Rig {
    hub: Hub,
    site: Site,
    gate: Gate,
    agent: Option<Daemon>,
}

impl Rig {
    fn new() -> Self {
        let hub = Hub::start(&[]);
        let site = Site::of(&hub);
        hub.push(&chart(
            "steps",
            "1.0.0",
            &[("templates/all.yaml", TEMPLATE.as_bytes())],
        ));
        site.cluster.request(
            "POST",
            "/api/v1/namespaces",
            &json!({"metadata": {"name": site.namespace}}),
        );
        eventually(|| site.get("serviceaccounts/default"), Value::is_object);
        let mut rig = Self {
            gate: Gate::before(site.cluster),
            hub,
            site,
            agent: None,
        };
        rig.restart_agent();
        rig.hub.wait("cluster/edge", "connected");
        rig.hub
            .await_cluster("edge", |status| status["reportedAssignment"].is_object());
        rig.site
            .await_status(|status| status["link"]["connected"] == true);
        rig
    }

    fn restart_agent(&mut self) {
        self.agent = None;
        self.gate.open();
        self.agent = Some(Daemon::start(
            &mut self
                .site
                .command_with(&self.hub.url(), self.gate.kubeconfig.path()),
        ));
    }

    fn order(&self, round: u32, fails: bool) {
        let values =
            json!({"maps": ["both", format!("only-{round}")], "round": round, "fails": fails});
        let mut profile = profile(
            "steps",
            &[self.site.entry("steps", "1.0.0", "steps", &values)],
        );
        profile["spec"]["syncMode"] = "ContinuousWithDriftDetection".into();
        profile["spec"]["helmCharts"][0]["options"] = json!({"atomic": fails});
        self.hub.apply(&profile);
    }

    /// The hub's word on the release, and all that the cluster has of it.
    fn snapshot(&self) -> Vec<String> {
        let site = &self.site;
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut seen = Vec::from_iter(self.hub.items("releases").iter().map(|release| {
            let is_undone =
                text(&release["status"]["message"]).contains("rolled back to revision 1");
            format!(
                "{}{}",
                text(&release["status"]["state"]),
                if is_undone { ", undone" } else { "" }
            )
        }));
        for object in ["secrets", "configmaps", "pods", "serviceaccounts"]
            .into_iter()
            .flat_map(|kind| site.cluster.items(&site.path(kind)))
        {
            let name = text(&object["metadata"]["name"]).replace("sh.helm.release.v1.steps.", "");
            seen.push(format!(
                "{name} {}{}",
                text(&object["metadata"]["labels"]["status"]),
                text(&object["data"]["round"])
            ));
        }
        seen.retain(|line| !["default ", "kube-root-ca.crt "].contains(&line.as_str()));
        seen.extend(
            site.cluster
                .names(&format!(
                    "{}?labelSelector=towline.dev/state+in+(ledger,record)",
                    site.state_path()
                ))
                .iter()
                .map(|_| "state".to_owned()),
        );
        seen
    }

    /// Returns how many writes the operation took.
    fn run(&mut self, operation: Operation, trap: Option<(usize, Fault)>) -> usize {
        let installed = [
            "Applied",
            "v1 deployed",
            "both 1",
            "only-1 1",
            "state",
            "state",
        ];
        if operation != Operation::Install {
            self.order(1, false);
            eventually(|| self.snapshot(), |seen| *seen == installed);
        }
        self.gate.take_writes();
        trap.inspect(|(writes, fault)| self.gate.set_trap(*writes, *fault));
        let expected = match operation {
            Operation::Install => &installed[..],
            Operation::Upgrade => &[
                "Applied",
                "v1 superseded",
                "v2 deployed",
                "both 2",
                "only-2 2",
                "state",
                "state",
            ],
            Operation::Rollback => &[
                "Failed, undone",
                "v1 superseded",
                "v2 failed",
                "v3 deployed",
                "both 1",
                "only-1 1",
                "state",
                "state",
            ],
            Operation::Uninstall => &[],
        };
        match operation {
            Operation::Install => self.order(1, false),
            Operation::Upgrade | Operation::Rollback => {
                self.order(2, operation == Operation::Rollback)
            }
            Operation::Uninstall => _ = self.hub.run("delete profile steps").ok(),
        }
        let (write, _) = eventually(
            || (self.gate.sprung(), self.snapshot()),
            |(write, seen)| write.is_some() || *seen == expected,
        );
        println!("{operation:?} {trap:?} at {write:?}");
        if self.gate.open() {
            self.restart_agent();
        }
        eventually(|| self.snapshot(), |seen| *seen == expected);
        let writes = self
            .gate
            .take_writes()
            .iter()
            .filter(|write| !write.contains("/events"))
            .count();
        self.hub.run("delete profile steps --ignore-not-found").ok();
        eventually(|| self.snapshot(), Vec::is_empty);
        writes
    }
}

fn strike_each_write(operation: Operation) {
    let mut rig = Rig::new();
    let writes = rig.run(operation, None);
    assert!(writes > 10, "{writes}");
    let kill = |takes_effect| Fault {
        takes_effect,
        code: None,
        closes: true,
    };
    let answer = |code, takes_effect| Fault {
        takes_effect,
        code: Some(code),
        closes: false,
    };
    let failures = [
        answer(409, false),
        answer(429, false),
        answer(500, false),
        answer(500, true),
        answer(504, true),
    ];
    let mut generator = generator();
    for write in 0..writes {
        for fault in [kill(false), kill(true), failures[write % failures.len()]] {
            if is_full_run() || rand::RngExt::random_ratio(&mut generator, 1, 6) {
                rig.run(operation, Some((write, fault)));
            }
        }
    }
}

#[test]
fn an_install_survives_a_kill_or_a_failure_at_any_write() {
    strike_each_write(Operation::Install);
}

#[test]
fn an_upgrade_survives_a_kill_or_a_failure_at_any_write() {
    strike_each_write(Operation::Upgrade);
}

#[test]
fn a_rollback_survives_a_kill_or_a_failure_at_any_write() {
    strike_each_write(Operation::Rollback);
}

#[test]
fn an_uninstall_survives_a_kill_or_a_failure_at_any_write() {
    strike_each_write(Operation::Uninstall);
}

#[test]
fn a_write_that_is_never_answered_is_given_up_and_repeated() {
    let mut rig = Rig::new();
    rig.run(
        Operation::Upgrade,
        Some((
            10,
            Fault {
                takes_effect: true,
                code: None,
                closes: false,
            },
        )),
    );
    assert_contains(rig.agent.unwrap().log(), "did not answer within 60 s");
}
