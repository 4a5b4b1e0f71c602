//! The way out for a chart that towline renders wrongly: `helm template`, which only reads from the cluster.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::task::block_in_place;

use super::{Product, RenderRequest, failed};
use crate::chart::{Chart, Document, Error, Output};
use crate::process::spawn;
use crate::template::limits::MAX_TEXT_BYTES;
use crate::yaml;

const MEMORY_LIMIT: u64 = 1 << 30;
const SOURCE: &str = "# Source: ";

pub struct Helm {
    pub binary: PathBuf,
    pub kubeconfig: Option<PathBuf>,
}

impl Helm {
    pub async fn render(&self, request: &RenderRequest<'_>, user: &str) -> Result<Product, Error> {
        let RenderRequest {
            inputs, archive, ..
        } = request;
        let (reaches_out, uses_lookup) = block_in_place(|| {
            Chart::load(archive).map(|chart| (schema_reaches_out(&chart), uses_lookup(&chart)))
        })?;
        if inputs.checks_schema && reaches_out {
            return Err(Error(
                "values.schema.json is not JSON, or refers to a URL or a file, which a chart may not read; \
                 options.skipSchemaValidation installs without it"
                    .to_owned(),
            ));
        }
        let scratch = tempfile::tempdir().map_err(failed("make a temporary folder"))?;
        tokio::fs::write(scratch.path().join("chart.tgz"), request.archive)
            .await
            .map_err(failed("write the chart"))?;

        // Against the cluster, `lookup` works and `.Capabilities` is exact, but Helm insists that every kind is served.
        let mut live = [
            "--dry-run=server",
            "--take-ownership",
            "--disable-openapi-validation",
        ]
        .map(str::to_owned)
        .to_vec();
        if !user.is_empty() {
            live.push(format!("--kube-as-user={user}"));
        }
        let printed = match self.run(request, scratch.path(), &live).await {
            // Without `lookup`, an upgrade would replace the passwords that the chart generated.
            Err(error)
                if error.0.contains("no matches for kind")
                    && !(inputs.is_upgrade && uses_lookup) =>
            {
                let versions = inputs
                    .cluster
                    .api_versions
                    .chunks(200)
                    .map(|names| format!("--api-versions={}", names.join(",")));
                let offline: Vec<_> = versions
                    .chain([format!("--kube-version={}", inputs.cluster.version)])
                    .collect();
                self.run(request, scratch.path(), &offline).await
            }
            result => result,
        };
        block_in_place(|| {
            let chart = Chart::load(archive)?;
            Ok((
                parse(&printed?, &chart)?,
                crate::template::Value::from(chart.defaults).to_json(),
            ))
        })
    }

    async fn run(
        &self,
        request: &RenderRequest<'_>,
        scratch: &Path,
        mode: &[String],
    ) -> Result<String, Error> {
        let RenderRequest { inputs, values, .. } = request;
        let mut command = Command::new(&self.binary);
        command
            .args(["template", &inputs.name])
            .arg(scratch.join("chart.tgz"));
        // Values go through a pipe, and so never reach a disk.
        command
            .args([
                "--namespace",
                &inputs.namespace,
                "--include-crds",
                "--values=-",
            ])
            .args(mode);
        // Helm 3 would render for a made-up cluster. It does not know this flag, and so stops.
        command.arg("--color=never");
        command.args(inputs.is_upgrade.then_some("--is-upgrade"));
        command.args((!inputs.checks_schema).then_some("--skip-schema-validation"));
        let started = spawn(
            command
                .env_clear()
                .envs(self.environment(scratch))
                .stderr(std::process::Stdio::piped()),
        );
        let (mut child, mut stdin, stdout) = started.map_err(failed(&format!(
            "run --helm-binary {}",
            self.binary.display()
        )))?;
        // Helm does nothing with the chart until it has read the values, so the limit is in time.
        limit_memory(child.id()).map_err(failed("limit Helm's memory"))?;
        let stderr = child.stderr.take();
        let feed = async move {
            // If Helm has stopped reading, its own error says why.
            _ = stdin.write_all(values.as_bytes()).await;
            Ok(())
        };
        let finish = async { child.wait().await.map_err(failed("wait for Helm")) };
        let ((), output, errors, status) =
            tokio::try_join!(feed, collect(Some(stdout)), collect(stderr), finish)?;
        if status.success() {
            Ok(output)
        } else {
            Err(explain(&errors, status))
        }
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
        let homes = [
            "HELM_CACHE_HOME",
            "HELM_CONFIG_HOME",
            "HELM_DATA_HOME",
            "KUBECACHEDIR",
        ]
        .map(|name| (name.into(), scratch.into()));
        let settings = [
            // Given a file that does not exist, Helm uses the pod's credentials.
            (
                "KUBECONFIG".into(),
                self.kubeconfig
                    .clone()
                    .unwrap_or_else(|| scratch.join("none"))
                    .into(),
            ),
            // Each thread's stack counts against the memory limit, and Go would start one for each core.
            ("GOMAXPROCS".into(), "2".into()),
        ];
        std::env::vars_os()
            .filter(|(name, _)| !is_withheld(name))
            .chain(homes)
            .chain(settings)
            .collect()
    }
}

/// Reads what `helm template --include-crds` prints.
pub(in crate::chart) fn parse(printed: &str, chart: &Chart) -> Result<Output, Error> {
    fn frame(text: &str) -> Option<(&str, &str)> {
        text.strip_prefix("---\n")?
            .strip_prefix(SOURCE)?
            .split_once('\n')
    }
    let mut output = Output::default();
    let mut budget = yaml::Budget::default();
    let mut printed = printed.trim_start();
    let files = chart.all_files();
    while let Some((path, rest)) = frame(printed) {
        // A file of `crds/` is printed whole, and one that `helm template` once made has source lines of its own.
        let is_printed = |(name, bytes): &&(&str, &[u8])| {
            is_crd_file(path) && path.ends_with(name) && rest.as_bytes().starts_with(bytes)
        };
        let whole = rest.floor_char_boundary(
            files
                .iter()
                .filter(is_printed)
                .map(|(_, bytes)| bytes.len())
                .max()
                .unwrap_or(0),
        );
        let end = rest[whole..]
            .find(&format!("\n---\n{SOURCE}"))
            .map_or(rest.len(), |offset| whole + offset + 1);
        let text = rest[..end].strip_suffix('\n').unwrap_or(&rest[..end]);
        if is_crd_file(path) {
            output.crd_files.push(Document {
                path: path.to_owned(),
                text: text.to_owned(),
            });
        } else {
            output.add_document(path, text, &mut budget)?;
        }
        printed = &rest[end..];
    }
    // Taking this for a chart with no objects would prune them all.
    if !printed.is_empty() {
        return Err(Error(
            "Helm printed something other than a rendered chart".to_owned(),
        ));
    }
    Ok(output)
}

fn is_crd_file(path: &str) -> bool {
    let parts: Vec<_> = path.split('/').skip(1).collect();
    parts
        .chunks(2)
        .find(|pair| pair[0] != "charts")
        .is_some_and(|pair| pair[0] == "crds")
}

#[cfg(target_os = "linux")]
fn limit_memory(child: Option<u32>) -> std::io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};
    let Some(pid) = child.and_then(|id| Pid::from_raw(id as i32)) else {
        return Ok(());
    };
    let limit = Some(
        getrlimit(Resource::Data)
            .maximum
            .map_or(MEMORY_LIMIT, |inherited| inherited.min(MEMORY_LIMIT)),
    );
    prlimit(
        Some(pid),
        Resource::Data,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )?;
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn limit_memory(_child: Option<u32>) -> std::io::Result<()> {
    Ok(())
}

async fn collect(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, Error> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        pipe.take(MAX_TEXT_BYTES as u64 + 1)
            .read_to_end(&mut bytes)
            .await
            .map_err(failed("read Helm's output"))?;
    }
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(Error(format!(
            "the chart renders to more than the limit of {} MiB",
            MAX_TEXT_BYTES >> 20
        )));
    }
    Ok(String::from_utf8(bytes)
        .unwrap_or_else(|error| String::from_utf8_lossy(error.as_bytes()).into_owned()))
}

fn explain(errors: &str, status: std::process::ExitStatus) -> Error {
    let out_of_memory = |line: &str| {
        line.starts_with("fatal error:")
            && (line.contains("memory") || line.contains("stack overflow"))
    };
    if errors.lines().any(out_of_memory) {
        return Error(format!(
            "rendering needs more memory than the limit of {} MiB",
            MEMORY_LIMIT >> 20
        ));
    }
    if errors.contains("unknown flag: --") {
        return Error("--helm-binary is too old; it must be Helm 4".to_owned());
    }
    // What comes before the error is warnings, and these quote values.
    match errors
        .strip_prefix("Error: ")
        .or_else(|| errors.split_once("\nError: ").map(|(_, error)| error))
    {
        Some(error) => Error(
            error
                .replace("Use --debug flag to render out invalid YAML", "")
                .trim()
                .to_owned(),
        ),
        None => Error(format!("Helm ended with {status}")),
    }
}

fn uses_lookup(chart: &Chart) -> bool {
    chart.all_files().iter().any(|(path, bytes)| {
        path.starts_with("templates/") && String::from_utf8_lossy(bytes).contains("lookup ")
    })
}

/// Helm would follow such a reference, to the network or to the agent's files.
pub(in crate::chart) fn schema_reaches_out(chart: &Chart) -> bool {
    fn is_outside(key: &str, target: &str) -> bool {
        match key {
            "$ref" | "$dynamicRef" | "$recursiveRef" => {
                !target.starts_with('#') && !target.starts_with("urn:")
            }
            "$schema" => {
                let draft = target
                    .trim_end_matches('#')
                    .split_once("://json-schema.org/")
                    .filter(|(scheme, _)| matches!(*scheme, "http" | "https"));
                let built_in = [
                    "",
                    "draft-04/",
                    "draft-06/",
                    "draft-07/",
                    "draft/2019-09/",
                    "draft/2020-12/",
                ];
                !draft
                    .and_then(|(_, path)| path.strip_suffix("schema"))
                    .is_some_and(|draft| built_in.contains(&draft))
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
    let schemas = chart
        .all_files()
        .into_iter()
        .filter(|(path, bytes)| *path == "values.schema.json" && !bytes.is_empty());
    // One that we cannot read, Helm might.
    schemas
        .into_iter()
        .any(|(_, bytes)| serde_json::from_slice(bytes).map_or(true, |schema| search("", &schema)))
}
