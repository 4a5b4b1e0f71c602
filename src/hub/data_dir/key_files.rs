//! `keys/` in the data directory: the first CA and the data key, without which the database is of no use.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use anyhow::{Context, ensure};
use towline_link::trust::{self, Authority};
use towline_model::{Digest, Sensitive};

use super::data_dir::write_private;
use crate::store::{Damage, DataKey, Location, Store, Tx};

pub const CA_FILE: &str = "keys/ca.pem";
pub const DATA_KEY_FILE: &str = "keys/data.key";
/// Travels with every copy of the keys, and so keeps a new replica from taking an emptied database for a new one.
pub const IN_USE_FILE: &str = "keys/in-use";

/// The files' texts. The database holds the fingerprint of each, in the setting that has the file's name.
pub struct KeyFiles {
    authority_pem: String,
    data_key_text: String,
    authority: Authority,
}

fn make_folder(path: &Path) -> anyhow::Result<()> {
    let made = DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path.join("keys"));
    made.with_context(|| format!("cannot use {}", path.display()))
}

/// Those that `path` lacks.
pub fn make_keys(path: &Path) -> anyhow::Result<()> {
    make_folder(path)?;
    if !path.join(CA_FILE).exists() {
        write_private(&path.join(CA_FILE), &Authority::generate_pem()?)?;
    }
    if !path.join(DATA_KEY_FILE).exists() {
        write_private(
            &path.join(DATA_KEY_FILE),
            &hex::encode(trust::random::<32>()),
        )?;
    }
    Ok(())
}

pub fn mark_in_use(path: &Path) {
    if !path.join(IN_USE_FILE).exists() {
        // Keys from a Kubernetes Secret are read-only.
        _ = write_private(
            &path.join(IN_USE_FILE),
            "A hub has used these keys, so an empty database is a lost one.\n",
        );
    }
}

fn data_key(text: &str) -> Option<DataKey> {
    DataKey::new(&hex::decode(text.trim()).ok()?)
}

impl KeyFiles {
    pub fn exist(path: &Path) -> bool {
        path.join(CA_FILE).exists() && path.join(DATA_KEY_FILE).exists()
    }

    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let advice = |name: &str| {
            format!(
                "cannot read {}; restore it from a backup of this hub",
                path.join(name).display()
            )
        };
        Self::parse(|name| Ok(fs::read_to_string(path.join(name))?), advice)
    }

    /// `text` gives a file's content, and `blame` what to say of a file that is missing or damaged.
    pub fn parse(
        text: impl Fn(&str) -> anyhow::Result<String>,
        blame: impl Fn(&str) -> String,
    ) -> anyhow::Result<Self> {
        let authority_pem = text(CA_FILE).with_context(|| blame(CA_FILE))?;
        let authority = Authority::from_pem(&authority_pem).with_context(|| blame(CA_FILE))?;
        let data_key_text = text(DATA_KEY_FILE).with_context(|| blame(DATA_KEY_FILE))?;
        data_key(&data_key_text).with_context(|| blame(DATA_KEY_FILE))?;
        Ok(Self {
            authority_pem,
            data_key_text,
            authority,
        })
    }

    /// By their names. The CA comes last, so that no hub starts on half of them.
    pub fn texts(&self) -> [(&'static str, &str); 2] {
        [
            (DATA_KEY_FILE, &self.data_key_text),
            (CA_FILE, &self.authority_pem),
        ]
    }

    pub fn data_key(&self) -> anyhow::Result<DataKey> {
        data_key(&self.data_key_text).context("the data key is damaged")
    }

    /// In Unix seconds.
    pub fn created(&self) -> Option<i64> {
        self.authority.created()
    }

    fn data_key_fingerprint(&self) -> String {
        Digest::of(self.data_key_text.trim().as_bytes()).to_string()
    }

    fn fingerprints(&self) -> [(&'static str, String); 2] {
        [
            (CA_FILE, self.authority.fingerprint().to_string()),
            (DATA_KEY_FILE, self.data_key_fingerprint()),
        ]
    }

    /// This comes before all other checks, to which a wrong data key would look like a damaged database.
    pub async fn refuse_foreign_key(
        &self,
        store: &Store,
        path: &Path,
        location: &Location,
    ) -> anyhow::Result<()> {
        let is_foreign = store
            .has_foreign_key(DATA_KEY_FILE, &self.data_key_fingerprint())
            .await?;
        ensure!(!is_foreign, foreign(path, DATA_KEY_FILE, location));
        Ok(())
    }

    /// Fails unless the database is a whole hub's, and these are its keys.
    pub async fn verify(
        &self,
        tx: &mut Tx,
        path: &Path,
        location: &Location,
    ) -> anyhow::Result<()> {
        for (name, fingerprint) in self.fingerprints() {
            let lost = || Damage::Table {
                table: "settings",
                finding: format!("lacks the fingerprint of {name}"),
            };
            let known = tx.setting(name).await?.ok_or_else(lost)?;
            ensure!(known == fingerprint, foreign(path, name, location));
        }
        if tx.authorities().await?.is_empty() {
            return Err(Damage::Table {
                table: "keys",
                finding: "lacks the CAs".to_owned(),
            }
            .into());
        }
        tx.signer().await?;
        Ok(())
    }

    /// Gives the database whatever it lacks of a hub's identity.
    pub async fn install(&self, tx: &mut Tx) -> anyhow::Result<()> {
        for (name, fingerprint) in self.fingerprints() {
            if tx
                .setting(name)
                .await?
                .is_none_or(|known| known.parse::<Digest>().is_err())
            {
                tx.set_setting(name, &fingerprint).await?;
            }
        }
        if tx.authorities().await?.is_empty() {
            tx.save_authorities(&[Sensitive::new(self.authority_pem.clone())])
                .await?;
        }
        Ok(tx.ensure_signer().await?)
    }

    /// A running hub may hold the last copy, so it writes a file that has gone again. One that differs may be somebody's
    /// only copy of another key, and is left alone. Gives what the operator should hear.
    pub fn keep(&self, path: &Path) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, text) in self.texts() {
            let file = path.join(name);
            match fs::read(&file) {
                Ok(found) if found.trim_ascii() == text.trim().as_bytes() => {}
                Ok(_) => warnings.push(format!(
                    "{} is not what this hub started with, and may not open its database; \
                     move it away, and the running hub writes the right one",
                    file.display()
                )),
                Err(error) if error.kind() == std::io::ErrorKind::NotFound && path.exists() => {
                    warnings.push(
                        match make_folder(path).and_then(|()| write_private(&file, text)) {
                            Ok(()) => {
                                format!("{} was gone, and has been written again", file.display())
                            }
                            Err(error) => format!(
                                "{} is gone, so take a backup now: {error:#}",
                                file.display()
                            ),
                        },
                    );
                }
                Err(error) => warnings.push(format!(
                    "cannot read {}, so take a backup now: {error}",
                    file.display()
                )),
            }
        }
        warnings
    }
}

fn foreign(path: &Path, name: &str, location: &Location) -> String {
    format!(
        "{} belongs to another hub than {location} does, or is damaged; restore it from a backup of this hub",
        path.join(name).display()
    )
}
