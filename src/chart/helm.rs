//! Renders by running `helm template` in a child process, with limits on time, memory and output.
//! Helm only reads from the cluster here; every write is the agent's.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;

use super::{Chart, Error, Rendered};
use crate::model::Release;

const TIME_LIMIT: Duration = Duration::from_secs(60);
const MEMORY_LIMIT: u64 = 1 << 30;
const OUTPUT_LIMIT: u64 = 64 << 20;
const PARALLEL_RENDERS: usize = 4;

pub struct Helm {
    binary: PathBuf,
    kubeconfig: Option<PathBuf>,
    slots: Semaphore,
}

pub struct RenderRequest<'a> {
    pub release: &'a Release,
    pub archive: &'a [u8],
    pub chart: &'a Chart,
    pub upgrade: bool,
    pub cluster: &'a Cluster,
}

/// What `.Capabilities` holds.
pub struct Cluster {
    pub version: String,
    /// `group/version` and `group/version/Kind`.
    pub api_versions: Vec<String>,
}

impl Helm {
    pub fn new(binary: PathBuf, kubeconfig: Option<PathBuf>) -> Self {
        Self { binary, kubeconfig, slots: Semaphore::new(PARALLEL_RENDERS) }
    }

    pub async fn render(&self, request: RenderRequest<'_>) -> Result<Rendered, Error> {
        if !request.release.options.skip_schema_validation && schema_reaches_out(request.chart) {
            return Err(Error(
                "values.schema.json is not JSON, or refers to a URL or a file, which a chart may not read; \
                 options.skipSchemaValidation installs without it"
                    .to_owned(),
            ));
        }
        let _slot = self.slots.acquire().await;
        let scratch = tempfile::tempdir().map_err(failed("make a temporary folder"))?;
        tokio::fs::write(scratch.path().join("chart.tgz"), request.archive).await.map_err(failed("write the chart"))?;

        // Against the cluster, `lookup` works and `.Capabilities` is exact, but Helm insists that every kind is served.
        let live = ["--dry-run=server", "--take-ownership", "--disable-openapi-validation"].map(str::to_owned);
        let output = match self.run(&request, scratch.path(), &live).await {
            // Without `lookup`, an upgrade would replace the passwords that the chart generated.
            Err(error)
                if error.0.contains("no matches for kind") && !(request.upgrade && uses_lookup(request.chart)) =>
            {
                let Cluster { version, api_versions } = request.cluster;
                let versions = api_versions.chunks(200).map(|names| format!("--api-versions={}", names.join(",")));
                let offline: Vec<_> = versions.chain([format!("--kube-version={version}")]).collect();
                self.run(&request, scratch.path(), &offline).await
            }
            result => result,
        };
        tokio::task::block_in_place(|| Rendered::parse(&output?, request.chart))
    }

    async fn run(&self, request: &RenderRequest<'_>, scratch: &Path, mode: &[String]) -> Result<String, Error> {
        let RenderRequest { release, upgrade, .. } = request;
        let mut command = Command::new(&self.binary);
        command.args(["template", release.key.name.as_str()]).arg(scratch.join("chart.tgz"));
        // Values go through a pipe, and so never reach a disk.
        command.args(["--namespace", release.key.namespace.as_str(), "--include-crds", "--values=-"]).args(mode);
        // Helm 3 would render for a made-up cluster. It does not know this flag, and so stops.
        command.arg("--color=never");
        command.args(upgrade.then_some("--is-upgrade"));
        command.args(release.options.skip_schema_validation.then_some("--skip-schema-validation"));
        command.env_clear().envs(self.environment(scratch));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        let mut child = command.spawn().map_err(|error| {
            Error(format!(
                "cannot run {}: {error}; put Helm 4 on the agent's PATH, or set --helm-binary",
                self.binary.display()
            ))
        })?;
        // Helm does nothing with the chart until it has read the values, so the limit is in time.
        limit_memory(child.id()).map_err(failed("limit Helm's memory"))?;
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let feed = async move {
            if let Some(mut stdin) = stdin {
                // If Helm has stopped reading, its own error says why.
                _ = stdin.write_all(release.values.expose().as_bytes()).await;
            }
            Ok(())
        };
        let finish = async { child.wait().await.map_err(failed("wait for Helm")) };
        let running = async { tokio::try_join!(feed, collect(stdout), collect(stderr), finish) };
        let late = |_| Error(format!("rendering took longer than the limit of {} s", TIME_LIMIT.as_secs()));
        let ((), output, errors, status) = tokio::time::timeout(TIME_LIMIT, running).await.map_err(late)??;
        if status.success() { Ok(output) } else { Err(explain(&errors, status)) }
    }

    /// The agent's own, which a kubeconfig's credential plugin may need, less all that configures us or Helm.
    fn environment(&self, scratch: &Path) -> Vec<(OsString, OsString)> {
        // With the pod's own credentials the agent reaches the API server directly, and so must Helm.
        let is_withheld = |name: &OsString| {
            let name = name.to_string_lossy().to_uppercase();
            name.starts_with("TOWLINE_")
                || name.starts_with("HELM_")
                || (self.kubeconfig.is_none() && name.ends_with("_PROXY"))
        };
        let homes = ["HELM_CACHE_HOME", "HELM_CONFIG_HOME", "HELM_DATA_HOME", "KUBECACHEDIR"]
            .map(|name| (name.into(), scratch.into()));
        let settings = [
            // Given a file that does not exist, Helm uses the pod's credentials.
            ("KUBECONFIG".into(), self.kubeconfig.clone().unwrap_or_else(|| scratch.join("none")).into()),
            // Each thread's stack counts against the memory limit, and Go would start one for each core.
            ("GOMAXPROCS".into(), "2".into()),
        ];
        std::env::vars_os().filter(|(name, _)| !is_withheld(name)).chain(homes).chain(settings).collect()
    }
}

fn failed(action: &str) -> impl Fn(std::io::Error) -> Error {
    move |error| Error(format!("cannot {action}: {error}"))
}

#[cfg(target_os = "linux")]
fn limit_memory(child: Option<u32>) -> std::io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let Some(pid) = child.and_then(|id| Pid::from_raw(id as i32)) else { return Ok(()) };
    let limit = Some(getrlimit(Resource::Data).maximum.map_or(MEMORY_LIMIT, |inherited| inherited.min(MEMORY_LIMIT)));
    prlimit(Some(pid), Resource::Data, Rlimit { current: limit, maximum: limit })?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn limit_memory(_child: Option<u32>) -> std::io::Result<()> {
    Ok(())
}

async fn collect(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, Error> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(OUTPUT_LIMIT + 1).read_to_end(&mut bytes).await.map_err(failed("read Helm's output"))?;
    }
    if bytes.len() as u64 > OUTPUT_LIMIT {
        return Err(Error(format!("the chart renders to more than the limit of {} MiB", OUTPUT_LIMIT >> 20)));
    }
    Ok(String::from_utf8(bytes).unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

fn explain(errors: &str, status: std::process::ExitStatus) -> Error {
    let out_of_memory =
        |line: &str| line.starts_with("fatal error:") && (line.contains("memory") || line.contains("stack overflow"));
    if errors.lines().any(out_of_memory) {
        return Error(format!("rendering needs more memory than the limit of {} MiB", MEMORY_LIMIT >> 20));
    }
    if errors.contains("unknown flag: --") {
        return Error("the agent's helm is too old; put Helm 4 on its PATH, or set --helm-binary".to_owned());
    }
    // What comes before the error is warnings, and these quote values.
    match errors.strip_prefix("Error: ").or_else(|| errors.split_once("\nError: ").map(|(_, error)| error)) {
        Some(error) => Error(error.replace("Use --debug flag to render out invalid YAML", "").trim().to_owned()),
        None => Error(format!("Helm ended with {status}")),
    }
}

fn uses_lookup(chart: &Chart) -> bool {
    chart
        .all_files()
        .iter()
        .any(|(path, bytes)| path.starts_with("templates/") && String::from_utf8_lossy(bytes).contains("lookup "))
}

/// Helm would follow such a reference, to the network or to the agent's files.
pub(super) fn schema_reaches_out(chart: &Chart) -> bool {
    fn is_outside(key: &str, target: &str) -> bool {
        match key {
            "$ref" | "$dynamicRef" | "$recursiveRef" => !target.starts_with('#') && !target.starts_with("urn:"),
            "$schema" => {
                let draft = target
                    .trim_end_matches('#')
                    .split_once("://json-schema.org/")
                    .filter(|(scheme, _)| matches!(*scheme, "http" | "https"));
                let built_in = ["", "draft-04/", "draft-06/", "draft-07/", "draft/2019-09/", "draft/2020-12/"];
                !draft.and_then(|(_, path)| path.strip_suffix("schema")).is_some_and(|draft| built_in.contains(&draft))
            }
            _ => false,
        }
    }
    fn search(key: &str, value: &Value) -> bool {
        match value {
            Value::String(target) => is_outside(key, target),
            Value::Array(items) => items.iter().any(|item| search("", item)),
            Value::Object(entries) => entries.iter().any(|(key, value)| search(key, value)),
            _ => false,
        }
    }
    let schemas =
        chart.all_files().into_iter().filter(|(path, bytes)| *path == "values.schema.json" && !bytes.is_empty());
    // One that we cannot read, Helm might.
    schemas.into_iter().any(|(_, bytes)| serde_json::from_slice(bytes).map_or(true, |schema| search("", &schema)))
}
