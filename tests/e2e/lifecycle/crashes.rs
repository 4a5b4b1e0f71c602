//! Tests that the agent may be killed at any write to the API server, and that any write may fail.
//!
//! Each operation runs once undisturbed, to count its writes. It then runs again and again, with a
//! fault at a different write each time, and must always end in the same state. `scripts/test`
//! takes a seeded sample of the writes, and `scripts/test --full` takes them all.

use rand::RngExt;

use super::*;

/// The chart `steps` makes a ConfigMap for each name in `maps`, and has hooks for every operation.
/// The hook `post` fails if the value `fails` is true.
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
  annotations:
    helm.sh/hook: "pre-install,pre-upgrade,pre-rollback,pre-delete"
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: hook-succeeded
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
    /// An atomic upgrade fails, and is rolled back.
    Rollback,
    Uninstall,
}

impl Operation {
    /// What [`CrashTest::snapshot`] must give once the operation is over.
    fn expected_snapshot(self) -> &'static [&'static str] {
        match self {
            Self::Install => &[
                "Applied",
                "v1 deployed",
                "both 1",
                "only-1 1",
                "state",
                "state",
            ],
            Self::Upgrade => &[
                "Applied",
                "v1 superseded",
                "v2 deployed",
                "both 2",
                "only-2 2",
                "state",
                "state",
            ],
            Self::Rollback => &[
                "Failed, undone",
                "v1 superseded",
                "v2 failed",
                "v3 deployed",
                "both 1",
                "only-1 1",
                "state",
                "state",
            ],
            Self::Uninstall => &[],
        }
    }
}

/// A fault, and how many writes of the operation succeed before it.
#[derive(Debug, Clone, Copy)]
struct Injection {
    after_writes: usize,
    fault: Fault,
}

/// A hub, and an agent whose requests to the API server pass through an [`ApiProxy`].
struct CrashTest {
    hub: Hub,
    site: Site,
    proxy: ApiProxy,
    agent: Option<Daemon>,
}

impl CrashTest {
    /// Returns once the agent has finished starting, so that later writes belong to an operation.
    fn start() -> Self {
        let hub = Hub::start(&[]);
        let site = Site::for_hub(&hub);
        push_template(&hub, &site, "steps", "1.0.0", TEMPLATE);

        // A pod is refused until its namespace has a default service account.
        create_namespace(&site);
        wait_until(|| exists(&site, "serviceaccounts/default"));

        let mut test = Self {
            proxy: ApiProxy::in_front_of(site.cluster),
            hub,
            site,
            agent: None,
        };
        test.restart_agent();
        test.hub.wait("cluster/edge", "connected");
        test.hub
            .await_cluster("edge", |status| status["reportedAssignment"].is_object());
        test.site
            .await_status(|status| status["link"]["connected"] == true);
        test
    }

    /// Kills the agent first, if it runs.
    fn restart_agent(&mut self) {
        self.agent = None;
        self.proxy.clear_fault();
        let mut command = self
            .site
            .agent_command_with_kubeconfig(&self.hub.url(), self.proxy.kubeconfig.path());
        self.agent = Some(Daemon::start(&mut command));
    }

    /// Tells the hub to do the operation, and does not wait for it.
    fn request(&self, operation: Operation) {
        let round = match operation {
            Operation::Install => 1,
            Operation::Upgrade | Operation::Rollback => 2,
            Operation::Uninstall => {
                self.hub.run("delete profile steps").ok();
                return;
            }
        };
        let fails = operation == Operation::Rollback;
        let values = json!({
            "maps": ["both", format!("only-{round}")],
            "round": round,
            "fails": fails,
        });
        let profile = profile(
            "steps",
            &[self.site.chart_entry("steps", "1.0.0", "steps", &values)],
        );
        self.hub.apply(&with_options(
            with_drift_repair(profile),
            &json!({"atomic": fails}),
        ));
    }

    /// Describes the release's state at the hub, and everything that the cluster has of it.
    fn snapshot(&self) -> Vec<String> {
        let site = &self.site;
        let mut lines = Vec::new();

        for release in self.hub.items("releases") {
            let mut line = text(&release["status"]["state"]).to_owned();
            if text(&release["status"]["message"]).contains("rolled back to revision 1") {
                line += ", undone";
            }
            lines.push(line);
        }

        // A Helm record gives a line like `v1 deployed`, and a ConfigMap one like `both 1`.
        for collection in ["secrets", "configmaps", "pods", "serviceaccounts"] {
            for object in site.cluster.items(&site.path(collection)) {
                let name = text(&object["metadata"]["name"]);
                // Kubernetes puts these two in every namespace.
                if name == "default" || name == "kube-root-ca.crt" {
                    continue;
                }
                let name = name.replace("sh.helm.release.v1.steps.", "");
                let status = text(&object["metadata"]["labels"]["status"]);
                let round = text(&object["data"]["round"]);
                lines.push(format!("{name} {status}{round}"));
            }
        }

        // Each Secret that the agent keeps about the release gives the line `state`.
        let selector = "labelSelector=towline.dev/state+in+(ledger,record)";
        for _ in site
            .cluster
            .names(&format!("{}?{selector}", site.state_path()))
        {
            lines.push("state".to_owned());
        }
        lines
    }

    /// Runs the operation to its expected end, and then removes the release. Returns how many
    /// writes the operation took, not counting Events.
    fn run(&mut self, operation: Operation, injection: Option<Injection>) -> usize {
        if operation != Operation::Install {
            self.request(Operation::Install);
            let installed = Operation::Install.expected_snapshot();
            eventually(|| self.snapshot(), |snapshot| *snapshot == installed);
        }

        // Start the operation, and wait until it meets the fault or ends.
        self.proxy.take_writes();
        if let Some(injection) = injection {
            self.proxy
                .schedule_fault(injection.after_writes, injection.fault);
        }
        self.request(operation);
        let expected = operation.expected_snapshot();
        let (faulty_write, _) = eventually(
            || (self.proxy.faulted_request(), self.snapshot()),
            |(faulty_write, snapshot)| faulty_write.is_some() || *snapshot == expected,
        );
        println!("{operation:?} {injection:?} at {faulty_write:?}");

        // A fault that closes the proxy stands for the death of the agent.
        let was_closed = self.proxy.clear_fault();
        if was_closed {
            self.restart_agent();
        }
        eventually(|| self.snapshot(), |snapshot| *snapshot == expected);
        let writes = self.proxy.take_writes();

        self.hub.run("delete profile steps --ignore-not-found").ok();
        eventually(|| self.snapshot(), Vec::is_empty);
        writes
            .iter()
            .filter(|write| !write.contains("/events"))
            .count()
    }
}

/// The string in `value`, or an empty one.
fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

const KILL_BEFORE_WRITE: Fault = Fault {
    takes_effect: false,
    code: None,
    hangs_later_requests: true,
};
const KILL_AFTER_WRITE: Fault = Fault {
    takes_effect: true,
    ..KILL_BEFORE_WRITE
};

/// The write is not made, and is answered with this HTTP status.
const fn refused_with(code: u16) -> Fault {
    Fault {
        takes_effect: false,
        code: Some(code),
        hangs_later_requests: false,
    }
}

/// The write is made, and yet is answered with this HTTP status.
const fn made_but_answered_with(code: u16) -> Fault {
    Fault {
        takes_effect: true,
        ..refused_with(code)
    }
}

/// Successive writes get these errors in turn.
const ERRORS: [Fault; 5] = [
    refused_with(409),
    refused_with(429),
    refused_with(500),
    made_but_answered_with(500),
    made_but_answered_with(504),
];

fn inject_faults_at_each_write(operation: Operation) {
    let mut test = CrashTest::start();
    let writes = test.run(operation, None);
    assert!(writes > 10, "{writes}");

    let mut generator = seeded_rng();
    for after_writes in 0..writes {
        let error = ERRORS[after_writes % ERRORS.len()];
        for fault in [KILL_BEFORE_WRITE, KILL_AFTER_WRITE, error] {
            if is_full_run() || generator.random_ratio(1, 6) {
                test.run(
                    operation,
                    Some(Injection {
                        after_writes,
                        fault,
                    }),
                );
            }
        }
    }
}

#[test]
fn an_install_survives_a_kill_or_a_failure_at_any_write() {
    inject_faults_at_each_write(Operation::Install);
}

#[test]
fn an_upgrade_survives_a_kill_or_a_failure_at_any_write() {
    inject_faults_at_each_write(Operation::Upgrade);
}

#[test]
fn a_rollback_survives_a_kill_or_a_failure_at_any_write() {
    inject_faults_at_each_write(Operation::Rollback);
}

#[test]
fn an_uninstall_survives_a_kill_or_a_failure_at_any_write() {
    inject_faults_at_each_write(Operation::Uninstall);
}

#[test]
fn a_write_that_is_never_answered_times_out_and_is_repeated() {
    let mut test = CrashTest::start();
    let never_answered = Fault {
        takes_effect: true,
        code: None,
        hangs_later_requests: false,
    };
    let injection = Injection {
        after_writes: 10,
        fault: never_answered,
    };
    test.run(Operation::Upgrade, Some(injection));
    assert_contains(test.agent.unwrap().log(), "did not answer within 60 s");
}
