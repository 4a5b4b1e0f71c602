//! Finds the logins that `docker login` or `podman login` has stored on this machine.

use std::collections::HashMap;
use std::env;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::credentials::Credentials;
use super::docker_config::{DockerConfig, host_of};
use super::reference::DOCKER_HUB;

/// `docker login` stores Docker Hub's credentials under this key, and others under their host.
const DOCKER_HUB_LOGIN_KEY: &str = "https://index.docker.io/v1/";
/// A helper may ask a person to unlock a keychain.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

/// The configurations of Docker and Podman.
pub struct StoredLogins {
    configs: Vec<DockerConfig>,
    /// What each helper said for each host. A helper can be slow, so it is asked only once.
    helper_answers: HashMap<(String, String), Option<Credentials>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct HelperAnswer {
    #[serde(default)]
    username: String,
    secret: String,
}

impl StoredLogins {
    /// Reads the files. One that is missing or broken is skipped, since public images need none.
    pub fn read() -> Self {
        let configs = config_paths()
            .filter_map(|path| std::fs::read_to_string(path).ok())
            .filter_map(|json| DockerConfig::parse(&json));
        Self {
            configs: configs.collect(),
            helper_answers: HashMap::new(),
        }
    }

    /// Returns the credentials for a repository, from the first configuration that has any.
    pub async fn credentials_for(&mut self, host: &str, repository: &str) -> Option<Credentials> {
        for config in &self.configs {
            let own_helper = config.helper_for(host);
            if own_helper.is_none()
                && let Some(credentials) = config.credentials_for(&format!("{host}/{repository}"))
            {
                return Some(credentials);
            }
            let Some(helper) = own_helper.or(config.default_helper()) else {
                continue;
            };

            let key = (helper.to_owned(), host.to_owned());
            let answer = match self.helper_answers.get(&key) {
                Some(answer) => answer.clone(),
                None => ask_helper(helper, host).await,
            };
            self.helper_answers.insert(key, answer.clone());
            if answer.is_some() {
                return answer;
            }
        }
        None
    }
}

/// Returns the path of Docker's file, and then those of Podman's.
fn config_paths() -> impl Iterator<Item = PathBuf> {
    let variable = |name: &str| env::var_os(name).map(PathBuf::from);
    let in_home = |path: &str| Some(variable("HOME")?.join(path));

    let docker_folder = variable("DOCKER_CONFIG").or_else(|| in_home(".docker"));
    let mut paths = vec![docker_folder.map(|folder| folder.join("config.json"))];
    if let Some(path) = variable("REGISTRY_AUTH_FILE") {
        paths.push(Some(path));
    } else {
        let config_folder = variable("XDG_CONFIG_HOME").or_else(|| in_home(".config"));
        for folder in [variable("XDG_RUNTIME_DIR"), config_folder] {
            paths.push(folder.map(|folder| folder.join("containers/auth.json")));
        }
    }
    paths.into_iter().flatten()
}

/// Runs `docker-credential-HELPER get`. A helper fails when it has no login for the host.
async fn ask_helper(helper: &str, host: &str) -> Option<Credentials> {
    let key = if host_of(host) == DOCKER_HUB {
        DOCKER_HUB_LOGIN_KEY
    } else {
        host
    };
    let mut process = Command::new(format!("docker-credential-{helper}"))
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    // A helper that needs no key may end before it is written.
    _ = process.stdin.take()?.write_all(key.as_bytes()).await;

    let finishing = tokio::time::timeout(HELPER_TIMEOUT, process.wait_with_output());
    let output = finishing.await.ok()?.ok()?;
    if !output.status.success() {
        return None;
    }
    let answer: HelperAnswer = serde_json::from_slice(&output.stdout).ok()?;
    let credentials = Credentials::new(answer.username, answer.secret);
    (!credentials.is_empty()).then_some(credentials)
}
