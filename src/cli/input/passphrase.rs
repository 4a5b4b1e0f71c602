//! Reads the passphrase of a bundle or a backup. It is never an argument, because other users of
//! the machine can see those.

use std::path::PathBuf;

use anyhow::ensure;

use super::files::read_text;

const MIN_CHARACTERS: usize = 12;
const MAX_FILE_BYTES: usize = 1 << 10;

#[derive(clap::Args)]
pub struct PassphraseArgs {
    /// A file with the passphrase on its first line; or set TOWLINE_PASSPHRASE
    #[arg(long, value_name = "FILE|-")]
    passphrase_file: Option<PathBuf>,
}

impl PassphraseArgs {
    /// Returns the passphrase to decrypt with, or `None` if none was given.
    pub fn read(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.passphrase_file else {
            return Ok(std::env::var("TOWLINE_PASSPHRASE").ok());
        };
        let text = read_text(path, MAX_FILE_BYTES)?;
        let passphrase = text.lines().next().unwrap_or_default();
        ensure!(
            !passphrase.is_empty(),
            "{} has no passphrase on its first line",
            path.display()
        );
        Ok(Some(passphrase.to_owned()))
    }

    /// Returns the passphrase to encrypt with, which also has to be long enough.
    pub fn read_for_encryption(&self) -> anyhow::Result<Option<String>> {
        let Some(passphrase) = self.read()? else {
            return Ok(None);
        };
        ensure!(
            passphrase.chars().count() >= MIN_CHARACTERS,
            "the passphrase needs at least {MIN_CHARACTERS} characters"
        );
        Ok(Some(passphrase))
    }
}
