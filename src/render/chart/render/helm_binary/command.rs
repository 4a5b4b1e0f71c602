//! Runs `helm template` once, with limits on its memory and its output.

use std::ffi::OsStr;
use std::io;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;

use super::error::HelmError;
use crate::chart::error::RenderError;
use crate::chart::render::request::{RenderInputs, RenderRequest};
use crate::process::{PipedChild, spawn_piped};
use crate::template::limits::MAX_TEXT_BYTES;

/// The name of the chart's archive in the scratch folder.
pub const CHART_FILE: &str = "chart.tgz";

/// The variables that name the folders in which Helm keeps its state.
const HOME_VARIABLES: [&str; 4] = [
    "HELM_CACHE_HOME",
    "HELM_CONFIG_HOME",
    "HELM_DATA_HOME",
    "KUBECACHEDIR",
];

/// A Helm 4 executable, and how it reaches the cluster.
pub struct HelmBinary {
    pub path: PathBuf,
    /// With `None`, Helm uses the pod's own credentials.
    pub kubeconfig: Option<PathBuf>,
}

impl HelmBinary {
    /// Runs `helm template` on the chart in `scratch`, and returns what it prints.
    pub(super) async fn run_template(
        &self,
        request: &RenderRequest<'_>,
        scratch: &Path,
        extra_flags: &[String],
    ) -> Result<String, HelmError> {
        let mut command = self.template_command(request.inputs, scratch, extra_flags);
        let action = format!("run --helm-binary {}", self.path.display());
        let PipedChild {
            mut child,
            mut stdin,
            stdout,
        } = spawn_piped(&mut command).map_err(RenderError::cannot(&action))?;
        // Helm does nothing with the chart until it has read the values, so this is early enough.
        limit_memory(child.id()).map_err(RenderError::cannot("limit Helm's memory"))?;
        let stderr = child.stderr.take();

        let send_values = async move {
            // If Helm has stopped reading, its own error says why.
            _ = stdin.write_all(request.values.as_bytes()).await;
            Ok(())
        };
        let wait = async {
            let status = child.wait().await;
            Ok(status.map_err(RenderError::cannot("wait for Helm"))?)
        };
        let ((), printed, errors, status) =
            tokio::try_join!(send_values, read_all(Some(stdout)), read_all(stderr), wait)?;

        if status.success() {
            Ok(printed)
        } else {
            Err(HelmError::from_stderr(&errors, status))
        }
    }

    fn template_command(
        &self,
        inputs: &RenderInputs,
        scratch: &Path,
        extra_flags: &[String],
    ) -> Command {
        let mut command = Command::new(&self.path);
        command
            .args(["template", &inputs.name])
            .arg(scratch.join(CHART_FILE));
        command.args(["--namespace", &inputs.namespace, "--include-crds"]);
        // The values go through a pipe, and so never reach a disk.
        command.arg("--values=-");
        command.args(extra_flags);
        // Helm 3 would render for a made-up cluster. It does not know this flag, and so stops.
        command.arg("--color=never");
        if inputs.is_upgrade {
            command.arg("--is-upgrade");
        }
        if !inputs.checks_schema {
            command.arg("--skip-schema-validation");
        }

        self.set_environment(&mut command, scratch);
        command.stderr(Stdio::piped());
        command
    }

    /// Helm gets the agent's environment, which a kubeconfig's credential plugin may need, without
    /// the variables that configure towline or Helm.
    fn set_environment(&self, command: &mut Command, scratch: &Path) {
        command.env_clear();
        command.envs(std::env::vars_os().filter(|(name, _)| !self.withholds_variable(name)));
        for name in HOME_VARIABLES {
            command.env(name, scratch);
        }

        // Given a file that does not exist, Helm uses the pod's credentials.
        let missing_file = scratch.join("none");
        command.env(
            "KUBECONFIG",
            self.kubeconfig.as_ref().unwrap_or(&missing_file),
        );
        // Each thread's stack counts against the memory limit, and Go would start one for each
        // core.
        command.env("GOMAXPROCS", "2");
    }

    fn withholds_variable(&self, name: &OsStr) -> bool {
        let name = name.to_string_lossy().to_uppercase();
        // With the pod's own credentials the agent reaches the API server directly, and so must
        // Helm.
        let is_unwanted_proxy = self.kubeconfig.is_none() && name.ends_with("_PROXY");
        name.starts_with("TOWLINE_") || name.starts_with("HELM_") || is_unwanted_proxy
    }
}

/// Limits the memory of a running process, but never to more than this process may have.
#[cfg(target_os = "linux")]
fn limit_memory(process_id: Option<u32>) -> io::Result<()> {
    use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit};

    let Some(pid) = process_id.and_then(|id| Pid::from_raw(id as i32)) else {
        return Ok(());
    };
    let inherited = getrlimit(Resource::Data).maximum.unwrap_or(u64::MAX);
    let bytes = inherited.min(super::error::MAX_HELM_MEMORY_BYTES);
    let limit = Rlimit {
        current: Some(bytes),
        maximum: Some(bytes),
    };
    prlimit(Some(pid), Resource::Data, limit)?;
    Ok(())
}

/// Other systems cannot set the limits of another process.
#[cfg(not(target_os = "linux"))]
fn limit_memory(_process_id: Option<u32>) -> io::Result<()> {
    Ok(())
}

/// Reads one of Helm's output streams to its end.
async fn read_all(pipe: Option<impl AsyncRead + Unpin>) -> Result<String, HelmError> {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        let mut limited = pipe.take(MAX_TEXT_BYTES as u64 + 1);
        limited
            .read_to_end(&mut bytes)
            .await
            .map_err(RenderError::cannot("read Helm's output"))?;
    }
    if bytes.len() > MAX_TEXT_BYTES {
        return Err(HelmError::OutputTooLarge);
    }

    // Valid text, which may be large, is not copied.
    match String::from_utf8(bytes) {
        Ok(text) => Ok(text),
        Err(error) => Ok(String::from_utf8_lossy(error.as_bytes()).into_owned()),
    }
}
