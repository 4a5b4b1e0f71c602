//! The passphrase of a bundle or a backup. It is never an argument, which other users could see.

use std::path::PathBuf;

use anyhow::ensure;

use super::files::read_text;

const MIN_CHARACTERS: usize = 12;

#[derive(clap::Args)]
pub struct PassphraseArgs {
    /// Holds the passphrase on its first line; or set TOWLINE_PASSPHRASE
    #[arg(long, value_name = "FILE|-")]
    passphrase_file: Option<PathBuf>,
}

impl PassphraseArgs {
    pub fn read(&self) -> anyhow::Result<Option<String>> {
        let Some(path) = &self.passphrase_file else {
            return Ok(std::env::var("TOWLINE_PASSPHRASE").ok());
        };
        let passphrase = read_text(path, 1 << 10)?
            .lines()
            .next()
            .unwrap_or_default()
            .to_owned();
        ensure!(
            !passphrase.is_empty(),
            "{} has no passphrase on its first line",
            path.display()
        );
        Ok(Some(passphrase))
    }

    /// For locking something.
    pub fn read_new(&self) -> anyhow::Result<Option<String>> {
        let passphrase = self.read()?;
        ensure!(
            passphrase
                .iter()
                .all(|text| text.chars().count() >= MIN_CHARACTERS),
            "the passphrase needs at least {MIN_CHARACTERS} characters"
        );
        Ok(passphrase)
    }
}
