//! Two control planes, of which Helm works on one and towline on the other. The release is always
//! called `rel`.

use std::collections::BTreeSet;
use std::fs;

use regex::Regex;
use serde_json::{Value, json};
use towline_render::chart::{self, Chart};

use crate::fields::{Fields, differing_paths, fields_of, installed_fields, kubectl};
use crate::support::*;

const MAX_REPORTED_FIELDS: usize = 8;

/// How one install or upgrade went.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Same,
    /// The only differences are intended. towline keeps a CRD that a chart drops, renders as
    /// Helm 4 does, and waits between Argo CD's sync waves.
    DifferentByDesign,
    Different,
    RefusedByHelm,
}

impl Verdict {
    /// Whether both clusters can go on to an upgrade.
    pub fn is_alike(self) -> bool {
        matches!(self, Self::Same | Self::DifferentByDesign)
    }
}

pub struct ClusterPair {
    hub: Hub,
    site: Site,
    _agent: Daemon,
    /// This is `helm` or `helm3`.
    helm: &'static str,
    helm_cluster: &'static Cluster,
    /// The fields that any step since the install has filled at random. A chart may keep them.
    random_fields: BTreeSet<String>,
}

impl ClusterPair {
    pub fn start(helm: &'static str) -> Self {
        let (hub, site, agent) = start_hub_and_agent();
        let helm_cluster = Cluster::second();
        // Istio's charts expect this namespace.
        site.cluster.create_namespace("istio-system");
        helm_cluster.create_namespace("istio-system");
        Self {
            hub,
            site,
            _agent: agent,
            helm,
            helm_cluster,
            random_fields: BTreeSet::new(),
        }
    }

    /// Installs `case` on both clusters, or upgrades to it, and prints how the objects compare.
    pub fn deploy_and_compare(&mut self, case: &CorpusCase) -> Verdict {
        let name = &case.name;
        let deploy = [
            "upgrade",
            "--install",
            "--create-namespace",
            "--timeout=60s",
        ];
        let mut by_helm = self.run_helm(self.helm, case, &deploy);
        if self.define_missing_kinds(&by_helm.stderr) {
            by_helm = self.run_helm(self.helm, case, &deploy);
        }
        if by_helm.code != Some(0) {
            let error = by_helm.stderr.rsplit("Error: ").next().unwrap_or_default();
            let reason = towline_model::text::one_line(error, 300);
            println!("{name}: Helm refuses it: {reason}");
            return Verdict::RefusedByHelm;
        }

        let status = self.deploy_with_towline(case);
        if waits_for_olm(&status) {
            println!("{name}: differs by design, {}", status["message"]);
            return Verdict::DifferentByDesign;
        }
        let ours = installed_fields(self.site.cluster, &self.site.namespace);
        let helms = installed_fields(self.helm_cluster, &self.site.namespace);
        let mut paths = differing_paths(&ours, &helms, &self.random_fields);
        if !paths.is_empty() {
            self.random_fields.extend(self.find_random_fields(case));
            paths = differing_paths(&ours, &helms, &self.random_fields);
        }
        let is_applied = status["state"] == "Applied" && status["drifted"] == false;
        if is_applied && paths.is_empty() {
            println!("{name}: the same {} fields", ours.len());
            return Verdict::Same;
        }

        if is_applied {
            let count = paths.len();
            paths.retain(|path| !is_of_dropped_crd(path, &helms));
            if !paths.is_empty() {
                let by_peer = self.render(self.helm, case);
                let by_helm_4 = self.render("helm", case);
                paths.retain(|path| by_peer.get(path) == by_helm_4.get(path));
            }
            if paths.is_empty() {
                println!("{name}: {count} fields differ by design");
                return Verdict::DifferentByDesign;
            }
        }

        println!("{name}: DIFFERS in {}: {}", paths.len(), status["message"]);
        for path in paths.iter().take(MAX_REPORTED_FIELDS) {
            let values = json!({"towline": ours.get(path), "helm": helms.get(path)});
            println!(
                "  {path}: {}",
                towline_model::text::one_line(&values.to_string(), 300)
            );
        }
        Verdict::Different
    }

    /// Removes the release from both clusters. The next one gets a new namespace.
    pub fn reset(&mut self) {
        if !self.hub.names("profiles").is_empty() {
            self.hub.run("delete profile rel").ok();
            eventually_succeeds(|| {
                let outcome = self.hub.run("wait profile/rel --for=deleted --timeout=10s");
                if outcome.code != Some(0) {
                    release_custom_resources(self.site.cluster);
                }
                outcome
            });
        }
        clean_up(self.site.cluster, &self.site.namespace);
        clean_up(self.helm_cluster, &self.site.namespace);
        self.site.namespace = unique_name("apps");
        self.random_fields.clear();
    }

    /// Gives both clusters a CRD for each kind of another project that Helm's `error` asks for,
    /// such as a ServiceMonitor. Returns whether there were any.
    fn define_missing_kinds(&self, error: &str) -> bool {
        let pattern =
            Regex::new(r#"no matches for kind "(\w+)" in version "(([^"/]+)/\w+)""#).unwrap();
        let mut kinds = BTreeSet::new();
        for found in pattern.captures_iter(error) {
            let (_, [kind, api_version, group]) = found.extract();
            if !towline_model::health::is_built_in_group(group) {
                kinds.insert((api_version, kind));
            }
        }
        for (api_version, kind) in &kinds {
            self.site.cluster.create_crd(api_version, kind);
            self.helm_cluster.create_crd(api_version, kind);
        }
        !kinds.is_empty()
    }

    /// Runs `helm` or `helm3` with `arguments`, followed by the release's name, the chart and the values.
    fn run_helm(&self, program: &str, case: &CorpusCase, arguments: &[&str]) -> Outcome {
        let mut command = self.helm_cluster.command(program, &self.site.namespace);
        command.args(arguments).arg("rel").arg(&case.archive);
        match &case.values_file {
            Some(file) => command.arg("--values").arg(file),
            // Given no values, an upgrade would reuse the last ones.
            None if arguments[0] == "upgrade" => command.arg("--reset-values"),
            None => &mut command,
        };
        run(&mut command, b"")
    }

    /// Applies a profile, and returns the release's status once it has been applied or has failed.
    fn deploy_with_towline(&self, case: &CorpusCase) -> Value {
        let Self { hub, site, .. } = self;
        let archive = fs::read(&case.archive).unwrap();
        let metadata = Chart::load(&archive).unwrap().metadata;
        hub.push(&archive);

        let yaml = match &case.values_file {
            Some(file) => fs::read_to_string(file).unwrap(),
            None => String::new(),
        };
        let values = towline_render::yaml::parse_mapping(&yaml, &mut Default::default()).unwrap();
        // A profile's values are a template. JSON's escape for a brace keeps a template that is
        // meant for the chart from being run as one of the profile's.
        let values = format!("{:#}", Value::from(values)).replace("{{", "{\\u007b");

        let mut entry = site.chart_entry(&metadata.name, &metadata.version, "rel", &json!({}));
        entry["values"] = values.into();
        entry["options"] = json!({"uninstallOptions": {"disableHooks": true}});
        hub.apply(&profile("rel", &[entry]));
        hub.await_release("rel", |status| {
            status["state"] == "Applied" || status["state"] == "Failed" || waits_for_olm(status)
        })
    }

    /// Returns the fields that `helm template` prints.
    fn render(&self, program: &str, case: &CorpusCase) -> Fields {
        let manifest = self.run_helm(program, case, &["template"]).ok();
        let mut objects = Vec::new();
        let collect = |object| {
            objects.push(object);
            Ok::<_, chart::Error>(())
        };
        chart::for_each_object(&manifest, |_| true, collect).unwrap();
        fields_of(&objects)
    }

    /// Returns the paths of the fields that differ between two of Helm's own renders.
    fn find_random_fields(&self, case: &CorpusCase) -> BTreeSet<String> {
        let first = self.render(self.helm, case);
        let second = self.render(self.helm, case);
        first
            .into_iter()
            .filter(|(path, value)| second.get(path) != Some(value))
            // The API server stores a Secret's `stringData` as `data`.
            .map(|(path, _)| path.replace(".stringData.", ".data."))
            .collect()
    }
}

/// Whether a wave waits for the Operator Lifecycle Manager, which no test cluster runs.
fn waits_for_olm(status: &Value) -> bool {
    let message = status["message"].as_str().unwrap_or_default();
    status["state"] == "Applying" && message.contains("OLM has not reported")
}

/// Whether `path` is within a CRD that Helm's cluster does not have.
fn is_of_dropped_crd(path: &str, helms: &Fields) -> bool {
    path.split_once("\".").is_some_and(|(object, _)| {
        object.starts_with("\"CustomResourceDefinition\"")
            && !helms.contains_key(&format!("{object}\".kind"))
    })
}

/// Removes whatever of a release could affect the next chart.
fn clean_up(cluster: &Cluster, namespace: &str) {
    let run_kubectl = |line: &str| kubectl(cluster, namespace, line, "");
    run_kubectl("delete validatingwebhookconfigurations,mutatingwebhookconfigurations --all").ok();
    let uninstall = ["uninstall", "rel", "--no-hooks", "--ignore-not-found"];
    cluster.helm(namespace, &uninstall);

    // Kubernetes may write an aggregated role back as Helm deletes it.
    for role in run_kubectl("get clusterroles -o name").ok().lines() {
        if role.contains("/rel-") {
            run_kubectl(&format!("delete {role}"));
        }
    }
    run_kubectl("delete crds --all --wait=false").ok();
    eventually(|| release_custom_resources(cluster), Vec::is_empty);
    run_kubectl("delete namespaces --selector=app.kubernetes.io/managed-by=Helm --timeout=60s");
}

/// Removes the finalizers of all custom resources, since no controller runs that would. Returns the
/// names of the CRDs.
fn release_custom_resources(cluster: &Cluster) -> Vec<String> {
    let crds = cluster.items("/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
    for crd in &crds {
        let text = |pointer| {
            crd.pointer(pointer)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        let api = format!(
            "/apis/{}/{}",
            text("/spec/group"),
            text("/status/storedVersions/0")
        );
        let plural = text("/spec/names/plural");
        let list = cluster.try_request("GET", &format!("{api}/{plural}"), &Value::Null);
        for object in list.unwrap_or_default()["items"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let name = name_of(object);
            let path = match object["metadata"]["namespace"].as_str() {
                Some(namespace) => format!("{api}/namespaces/{namespace}/{plural}/{name}"),
                None => format!("{api}/{plural}/{name}"),
            };
            // The object may have gone meanwhile.
            _ = cluster.try_request("PATCH", &path, &json!({"metadata": {"finalizers": null}}));
        }
    }
    crds.iter().map(name_of).collect()
}

/// Counts the verdicts of one kind of step.
#[derive(Default)]
pub struct Tally {
    same: usize,
    different_by_design: usize,
    refused_by_helm: usize,
    different: Vec<String>,
}

impl Tally {
    pub fn add(&mut self, case: &CorpusCase, verdict: Verdict) {
        match verdict {
            Verdict::Same => self.same += 1,
            Verdict::DifferentByDesign => self.different_by_design += 1,
            Verdict::RefusedByHelm => self.refused_by_helm += 1,
            Verdict::Different => self.different.push(case.name.clone()),
        }
    }

    pub fn print(&self, steps: &str) {
        println!(
            "{steps}: {} are the same, {} differ by design, {} differ otherwise, and Helm refuses {}",
            self.same,
            self.different_by_design,
            self.different.len(),
            self.refused_by_helm
        );
    }

    #[track_caller]
    pub fn assert_all_same(&self) {
        assert!(self.same > 0);
        assert!(self.different.is_empty(), "{:?}", self.different);
    }
}
