//! Enters the agent as the first mirror of each registry whose images the site has.
//!
//! containerd reads `REGISTRY/hosts.toml` at each pull, so this needs no restart. The site may have
//! its own mirrors in that file. Only the lines between two marks are the agent's.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::json;

const FILE_NAME: &str = "hosts.toml";
/// From version 1.7 on, containerd reads this folder for a registry that has none of its own.
const DEFAULT_FOLDER: &str = "_default";
const BEGIN_MARK: &str = "# towline's mirror begins. Its agent rewrites these lines.\n";
const END_MARK: &str = "# towline's mirror ends.\n";
/// A file that starts with this is the agent's as a whole, and goes with the mirror.
const OWN_FILE_MARK: &str = "# towline's agent made this file. Delete this line to keep changes.\n";
const NEW_FILE_MODE: u32 = 0o644;

/// Enters `mirror` for each of `registries`, and takes it out of the files of all others.
pub fn update(
    root: &Path,
    registries: &BTreeSet<String>,
    mut mirror: SocketAddr,
) -> io::Result<()> {
    if mirror.ip().is_unspecified() {
        mirror.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    fs::create_dir_all(root)?;
    let folders: BTreeSet<_> = registries.iter().map(|one| folder_of(root, one)).collect();
    for folder in &folders {
        let old = read(&folder.join(FILE_NAME))?;
        let others = match &old {
            Some(text) if !text.starts_with(OWN_FILE_MARK) => without_mirror(text),
            _ => OWN_FILE_MARK.to_owned() + &implied_settings(root, folder)?,
        };
        let new = with_mirror(&others, mirror);
        if old.as_ref() != Some(&new) {
            fs::create_dir_all(folder)?;
            replace(&folder.join(FILE_NAME), &new)?;
        }
    }

    for entry in fs::read_dir(root)? {
        let folder = entry?.path();
        let path = folder.join(FILE_NAME);
        let text = fs::read_to_string(&path).unwrap_or_default();
        if folders.contains(&folder) || !text.contains(BEGIN_MARK) {
            continue;
        }
        if text.starts_with(OWN_FILE_MARK) {
            fs::remove_file(&path)?;
            // This fails if the site has certificates there.
            _ = fs::remove_dir(&folder);
        } else {
            replace(&path, &without_mirror(&text))?;
        }
    }
    Ok(())
}

/// For `host:5000`, containerd prefers a folder named `host_5000_`.
fn folder_of(root: &Path, registry: &str) -> PathBuf {
    let escaped = registry
        .rsplit_once(':')
        .map(|(host, port)| format!("{host}_{port}_"));
    let preferred = escaped
        .map(|name| root.join(name))
        .filter(|one| one.is_dir());
    preferred.unwrap_or_else(|| root.join(registry))
}

/// Spells out what containerd would use if the registry had no `hosts.toml`: the certificates in
/// its folder, or else the default file.
fn implied_settings(root: &Path, folder: &Path) -> io::Result<String> {
    let mut authorities = BTreeSet::new();
    let mut clients = BTreeSet::new();
    for entry in fs::read_dir(folder).into_iter().flatten() {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if name.ends_with(".crt") {
            authorities.insert(name);
        } else if let Some(stem) = name.strip_suffix(".cert") {
            let key = format!("{stem}.key");
            let has_key = folder.join(&key).exists();
            clients.insert([name.clone(), if has_key { key } else { String::new() }]);
        }
    }
    if authorities.is_empty() && clients.is_empty() {
        return Ok(read(&root.join(DEFAULT_FOLDER).join(FILE_NAME))?.unwrap_or_default());
    }
    // A list of texts is written in TOML as it is in JSON.
    Ok(format!(
        "ca = {}\nclient = {}\n",
        json!(authorities),
        json!(clients)
    ))
}

/// containerd tries the hosts in the file's order, and the top-level keys must come before them.
fn with_mirror(others: &str, mirror: SocketAddr) -> String {
    let lines = others.split_inclusive('\n');
    let is_first_host = |line: &&str| line.trim_start().starts_with("[host");
    let top_length = lines
        .take_while(|line| !is_first_host(line))
        .map(str::len)
        .sum();
    let (top, hosts) = others.split_at(top_length);
    let line_break = if top.is_empty() || top.ends_with('\n') {
        ""
    } else {
        "\n"
    };
    let own = format!("[host.\"http://{mirror}\"]\n  capabilities = [\"pull\", \"resolve\"]\n");
    format!("{top}{line_break}{BEGIN_MARK}{own}{END_MARK}{hosts}")
}

fn without_mirror(text: &str) -> String {
    let parts = text.split_once(BEGIN_MARK).and_then(|(before, rest)| {
        let (_, after) = rest.split_once(END_MARK)?;
        Some(format!("{before}{after}"))
    });
    parts.unwrap_or_else(|| text.to_owned())
}

fn read(path: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Replaces a file in one step. It keeps the permissions, since the file may hold a login.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let permissions = match fs::metadata(path) {
        Ok(metadata) => metadata.permissions(),
        Err(_) => fs::Permissions::from_mode(NEW_FILE_MODE),
    };
    let mut file = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(text.as_bytes())?;
    file.as_file().set_permissions(permissions)?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mirror_comes_first_and_what_the_site_has_set_up_goes_on_working() {
        let root = tempfile::tempdir().unwrap();
        let root = root.path();
        let own_mirror =
            "server = \"https://a\"\r\n\r\n[host.\"https://cache\"]\r\n  skip_verify = true";
        for (path, text) in [
            ("a.example/hosts.toml", own_mirror),
            ("b.example_5000_/ca.crt", ""),
            ("_default/hosts.toml", "[host.\"https://fallback\"]\n"),
        ] {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        let text_of = |folder: &str| read(&root.join(folder).join(FILE_NAME)).unwrap();
        let all = ["a.example", "b.example:5000", "c.example"].map(str::to_owned);

        for port in [1, 2] {
            update(root, &all.clone().into(), ([0, 0, 0, 0], port).into()).unwrap();
        }

        for (folder, before, after) in [
            ("a.example", "server = ", "https://cache"),
            ("b.example_5000_", "ca = [\"ca.crt\"]", ""),
            ("c.example", "", "https://fallback"),
        ] {
            let text = text_of(folder).unwrap();
            let (top, rest) = text.split_once("[host.\"http://127.0.0.1:2\"]").unwrap();
            assert!(top.contains(before) && !top.contains("[host"), "{text}");
            assert!(
                rest.contains(after) && !rest.contains("127.0.0.1"),
                "{text}"
            );
        }

        update(root, &BTreeSet::new(), ([0, 0, 0, 0], 2).into()).unwrap();

        assert_eq!(text_of("a.example").unwrap(), own_mirror);
        assert_eq!(text_of("b.example_5000_"), None);
        assert!(root.join("b.example_5000_/ca.crt").exists());
        assert!(!root.join("c.example").exists());
    }
}
