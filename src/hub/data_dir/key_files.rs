//! The folder `keys/` of the data directory. It holds the first CA and the data key, without which
//! the database is of no use.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, ensure};
use towline_link::trust::{self, Authority};
use towline_model::{Digest, Sensitive};

use super::files::{self, CA_FILE, DATA_KEY_FILE, KEYS_IN_USE_FILE, write_private_file};
use crate::store::{Damage, DataKey, DatabaseLocation, Store, Tx};

pub const DATA_KEY_BYTES: usize = 32;

/// The content of the key files. The database holds the fingerprint of each, in the setting that
/// has the file's name.
pub struct KeyFiles {
    authority_pem: String,
    data_key_hex: String,
    authority: Authority,
}

/// Makes the key files that the data directory at `path` lacks.
pub fn make_keys(path: &Path) -> anyhow::Result<()> {
    create_keys_folder(path)?;
    let ca_file = path.join(CA_FILE);
    if !ca_file.exists() {
        write_private_file(&ca_file, &Authority::generate_pem()?)?;
    }
    let data_key_file = path.join(DATA_KEY_FILE);
    if !data_key_file.exists() {
        let data_key = trust::random::<DATA_KEY_BYTES>();
        write_private_file(&data_key_file, &hex::encode(data_key))?;
    }
    Ok(())
}

/// Records beside the keys that a hub has used them, if their folder can be written.
pub fn mark_in_use(path: &Path) {
    let file = path.join(KEYS_IN_USE_FILE);
    if !file.exists() {
        // This fails for keys from a Kubernetes Secret, which are read-only.
        _ = write_private_file(
            &file,
            "A hub has used these keys, so an empty database is a lost one.\n",
        );
    }
}

fn create_keys_folder(path: &Path) -> anyhow::Result<()> {
    files::create_folders(path).with_context(|| format!("cannot use {}", path.display()))
}

fn parse_data_key(text: &str) -> Option<DataKey> {
    DataKey::new(&hex::decode(text.trim()).ok()?)
}

impl KeyFiles {
    /// Returns whether the data directory at `path` has both files.
    pub fn exist(path: &Path) -> bool {
        path.join(CA_FILE).exists() && path.join(DATA_KEY_FILE).exists()
    }

    /// Reads the keys of the data directory at `path`.
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        Self::parse(
            |name| Ok(fs::read_to_string(path.join(name))?),
            |name| {
                let file = path.join(name);
                format!(
                    "cannot read {}; restore it from a backup of this hub",
                    file.display()
                )
            },
        )
    }

    /// Parses the keys. Given a file's name, `read_text` returns its content, and `error_context`
    /// returns what to say if it is missing or damaged.
    pub fn parse(
        read_text: impl Fn(&str) -> anyhow::Result<String>,
        error_context: impl Fn(&str) -> String,
    ) -> anyhow::Result<Self> {
        let ca_context = || error_context(CA_FILE);
        let authority_pem = read_text(CA_FILE).with_context(ca_context)?;
        let authority = Authority::from_pem(&authority_pem).with_context(ca_context)?;

        let data_key_context = || error_context(DATA_KEY_FILE);
        let data_key_hex = read_text(DATA_KEY_FILE).with_context(data_key_context)?;
        parse_data_key(&data_key_hex).with_context(data_key_context)?;

        Ok(Self {
            authority_pem,
            data_key_hex,
            authority,
        })
    }

    /// Returns each file's name and text, in the order in which to write them. The CA comes last,
    /// so that no hub starts on half of the keys.
    pub fn texts(&self) -> [(&'static str, &str); 2] {
        [
            (DATA_KEY_FILE, &self.data_key_hex),
            (CA_FILE, &self.authority_pem),
        ]
    }

    /// Returns the key to open the database with.
    pub fn data_key(&self) -> anyhow::Result<DataKey> {
        parse_data_key(&self.data_key_hex).context("the data key is damaged")
    }

    /// Returns when the CA was made, in Unix seconds, if its certificate says so.
    pub fn created(&self) -> Option<i64> {
        self.authority.created()
    }

    fn data_key_fingerprint(&self) -> String {
        Digest::of(self.data_key_hex.trim().as_bytes()).to_string()
    }

    fn fingerprints(&self) -> [(&'static str, String); 2] {
        [
            (CA_FILE, self.authority.fingerprint().to_string()),
            (DATA_KEY_FILE, self.data_key_fingerprint()),
        ]
    }

    /// Fails if the database was written with another data key. Call it before all other checks, to
    /// which a wrong key would look like a damaged database.
    pub async fn refuse_foreign_data_key(
        &self,
        store: &Store,
        path: &Path,
        location: &DatabaseLocation,
    ) -> anyhow::Result<()> {
        let fingerprint = self.data_key_fingerprint();
        let is_foreign = store
            .has_data_key_of_other_hub(DATA_KEY_FILE, &fingerprint)
            .await?;
        ensure!(
            !is_foreign,
            foreign_key_message(path, DATA_KEY_FILE, location)
        );
        Ok(())
    }

    /// Fails unless the database has a hub's whole identity, and these are its keys. `path` and
    /// `location` serve only for the error's text.
    pub async fn verify(
        &self,
        tx: &mut Tx,
        path: &Path,
        location: &DatabaseLocation,
    ) -> anyhow::Result<()> {
        for (name, fingerprint) in self.fingerprints() {
            let Some(stored) = tx.setting(name).await? else {
                let finding = format!("lacks the fingerprint of {name}");
                return Err(Damage::Table {
                    table: "settings",
                    finding,
                }
                .into());
            };
            ensure!(
                stored == fingerprint,
                foreign_key_message(path, name, location)
            );
        }
        if tx.authorities().await?.is_empty() {
            let finding = "lacks the CAs".to_owned();
            return Err(Damage::Table {
                table: "keys",
                finding,
            }
            .into());
        }
        // Reading the bundle key fails if it is missing.
        tx.bundle_signer().await?;
        Ok(())
    }

    /// Gives the database whatever it lacks of a hub's identity.
    pub async fn install(&self, tx: &mut Tx) -> anyhow::Result<()> {
        for (name, fingerprint) in self.fingerprints() {
            let stored = tx.setting(name).await?;
            let is_usable = stored.is_some_and(|stored| stored.parse::<Digest>().is_ok());
            if !is_usable {
                tx.set_setting(name, &fingerprint).await?;
            }
        }
        if tx.authorities().await?.is_empty() {
            let pem = Sensitive::new(self.authority_pem.clone());
            tx.save_authorities(&[pem]).await?;
        }
        Ok(tx.ensure_bundle_signer().await?)
    }

    /// Compares the files at `path` with these keys, and returns warnings for operators.
    pub fn repair(&self, path: &Path) -> Vec<String> {
        let texts = self.texts().into_iter();
        texts
            .filter_map(|(name, text)| repair_file(path, name, text))
            .collect()
    }
}

/// Returns a warning unless the file has the content `text`.
///
/// A running hub may hold the last copy of a key, so it writes a file that is gone. A file that
/// differs may be somebody's only copy of another key, and is left alone.
fn repair_file(path: &Path, name: &str, text: &str) -> Option<String> {
    let file = path.join(name);
    let shown = file.display();
    let warning = match fs::read(&file) {
        Ok(found) if found.trim_ascii() == text.trim().as_bytes() => return None,
        Ok(_) => format!(
            "{shown} is not what this hub started with, and may not open its database; move it \
             away, and the running hub writes the right one"
        ),
        Err(error) if error.kind() == ErrorKind::NotFound && path.exists() => {
            match create_keys_folder(path).and_then(|()| write_private_file(&file, text)) {
                Ok(()) => format!("{shown} was gone, and has been written again"),
                Err(error) => format!("{shown} is gone, so take a backup now: {error:#}"),
            }
        }
        Err(error) => format!("cannot read {shown}, so take a backup now: {error}"),
    };
    Some(warning)
}

fn foreign_key_message(path: &Path, name: &str, location: &DatabaseLocation) -> String {
    format!(
        "{} belongs to another hub than {location} does, or is damaged; restore it from a backup \
         of this hub",
        path.join(name).display()
    )
}
