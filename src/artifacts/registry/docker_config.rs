//! Finds a registry's credentials in a Docker configuration, which is also the format of Podman's
//! `auth.json` and of Kubernetes' image pull Secrets.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use serde_json::Value;

use super::credentials::Credentials;
use super::reference::DOCKER_HUB;

/// It has no `Debug`, so that it cannot be logged.
pub struct DockerConfig(Value);

impl DockerConfig {
    /// Returns `None` if the text is not JSON.
    pub fn parse(json: &str) -> Option<Self> {
        let json = json.trim_start_matches('\u{FEFF}');
        serde_json::from_str(json).ok().map(Self)
    }

    /// Returns the credentials for `address`, which is a host and a path, with or without a scheme.
    ///
    /// A key may have a path too. As for Podman and the kubelet, the longest one that contains the
    /// address wins. As for Docker, any key with the right host will do if there is no such one.
    pub fn credentials_for(&self, address: &str) -> Option<Credentials> {
        // The older `.dockercfg` has only what is now under `auths`.
        let entries = self.0.get("auths").unwrap_or(&self.0).as_object()?;
        let best = entries
            .iter()
            .rev()
            .filter(|(key, _)| is_same_host(key, address))
            .filter_map(|(key, entry)| Some((key, read_entry(entry)?)))
            .max_by_key(|(key, _)| {
                let has_scheme = key.contains("://");
                (matching_path_length(key, address), !has_scheme)
            });
        best.map(|(_, credentials)| credentials)
    }

    /// Returns the name of the helper program that is set for this one host.
    pub(super) fn helper_for(&self, host: &str) -> Option<&str> {
        let helpers = self.0["credHelpers"].as_object()?;
        let (_, helper) = helpers.iter().find(|(key, _)| is_same_host(key, host))?;
        non_empty_text(helper)
    }

    /// Returns the name of the helper program that is set for all hosts.
    pub(super) fn default_helper(&self) -> Option<&str> {
        non_empty_text(&self.0["credsStore"])
    }
}

/// Returns the host and port of a URL, whose scheme may be left out as in a Docker configuration.
/// All of Docker Hub's names give `docker.io`.
pub fn host_of(url: &str) -> &str {
    match split_address(url).0 {
        "index.docker.io" | "registry-1.docker.io" | "registry.hub.docker.com" => DOCKER_HUB,
        host => host,
    }
}

/// Splits a URL, whose scheme may be left out, into its host and its path.
fn split_address(url: &str) -> (&str, &str) {
    let address = url.split_once("://").map_or(url, |(_, rest)| rest);
    let (host, path) = address.split_once('/').unwrap_or((address, ""));
    (host, path.trim_end_matches('/'))
}

fn is_same_host(left: &str, right: &str) -> bool {
    let left = host_of(left).trim_end_matches(":443");
    let right = host_of(right).trim_end_matches(":443");
    left.eq_ignore_ascii_case(right)
}

/// Returns the length of the key's path, or `None` if the address is not within that path.
fn matching_path_length(key: &str, address: &str) -> Option<usize> {
    // Old clients stored the API's path as part of the key.
    let key_path = match split_address(key).1 {
        "v1" | "v2" => "",
        path => path,
    };
    let rest = split_address(address).1.strip_prefix(key_path)?;
    let is_whole_folder = key_path.is_empty() || rest.is_empty() || rest.starts_with('/');
    is_whole_folder.then_some(key_path.len())
}

/// Returns `None` for an entry with no credentials, which Docker writes when a helper has them.
fn read_entry(entry: &Value) -> Option<Credentials> {
    let text = |field: &str| non_empty_text(&entry[field]).map(str::to_owned);
    let (username, password) = match (text("username"), text("password")) {
        (Some(username), Some(password)) => (username, password),
        (username, password) => decode_auth(&entry["auth"])
            .unwrap_or((username.unwrap_or_default(), password.unwrap_or_default())),
    };

    let mut credentials = Credentials::new(username, password);
    credentials.identity_token = text("identitytoken").or(credentials.identity_token);
    credentials.registry_token = text("registrytoken");
    (!credentials.is_empty()).then_some(credentials)
}

/// Decodes `USER:PASSWORD` from Base64, without the line break that `echo | base64` adds.
fn decode_auth(auth: &Value) -> Option<(String, String)> {
    let encoded = auth.as_str()?.replace(['=', '\r', '\n'], "");
    let decoded = String::from_utf8(BASE64_STANDARD_NO_PAD.decode(encoded).ok()?).ok()?;
    let (username, password) = decoded.trim_end_matches(['\r', '\n']).split_once(':')?;
    Some((username.to_owned(), password.to_owned()))
}

fn non_empty_text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_key_that_fits_an_address_best_is_used() {
        let mut auths = json!({"empty.example": {}});
        for key in [
            "https://index.docker.io/v1/",
            "a.example",
            "https://a.example",
            "a.example/team",
            "a.example/team/deep",
            "http://b.example:5000/v2/",
            "c.example/other",
            "D.example:443",
            "[fd00::1]:5000",
        ] {
            auths[key] = json!({"username": key, "password": "p"});
        }
        let config = DockerConfig(json!({"auths": auths}));

        for (address, expected) in [
            ("docker.io/a/b", Some("https://index.docker.io/v1/")),
            ("registry-1.docker.io", Some("https://index.docker.io/v1/")),
            ("a.example/app", Some("a.example")),
            ("a.example/teams/app", Some("a.example")),
            ("a.example/team/app", Some("a.example/team")),
            ("oci://a.example/team/deep/a", Some("a.example/team/deep")),
            ("b.example:5000/app", Some("http://b.example:5000/v2/")),
            ("c.example/app", Some("c.example/other")),
            ("d.example/app", Some("D.example:443")),
            ("[fd00::1]:5000/app", Some("[fd00::1]:5000")),
            ("b.example/app", None),
            ("a.example.org/app", None),
            ("empty.example/app", None),
        ] {
            let username = config.credentials_for(address).map(|found| found.username);
            assert_eq!(username.as_deref(), expected, "{address}");
        }
    }

    #[test]
    fn each_form_of_entry_is_read() {
        for (entry, expected) in [
            (json!({"auth": "dTpwOnE="}), ["u", "p:q", "", ""]),
            (json!({"auth": "dTpwOnE"}), ["u", "p:q", "", ""]),
            (json!({"auth": "dTpwCg=="}), ["u", "p", "", ""]),
            (json!({"auth": "", "username": "u"}), ["u", "", "", ""]),
            (
                json!({"auth": "dTo=", "identitytoken": "i"}),
                ["u", "", "i", ""],
            ),
            (
                json!({"username": "<token>", "password": "i"}),
                ["", "", "i", ""],
            ),
            (json!({"registrytoken": "r"}), ["", "", "", "r"]),
        ] {
            let config = DockerConfig(json!({"a.example": entry}));
            let found = config.credentials_for("a.example/app").unwrap();
            let actual = [
                found.username,
                found.password,
                found.identity_token.unwrap_or_default(),
                found.registry_token.unwrap_or_default(),
            ];
            assert_eq!(actual, expected, "{entry}");
        }
    }
}
