//! The data directory, and the commands that work on it whether or not a hub runs.
//!
//! Start with `files`, which lists what the directory holds, and `open`, which opens the database
//! with its keys. `loss` keeps a lost database from being taken for a new one. `admin_config`,
//! `accept_loss`, `confirm` and `restore` each serve one command. Errors here are only printed, at
//! start-up or by a command, and so are `anyhow`'s.

mod accept_loss;
mod admin_config;
mod confirm;
mod files;
mod key_files;
mod loss;
mod open;
mod restore;

pub use accept_loss::accept_loss;
pub use admin_config::{OPERATOR_CERTIFICATE_LIFETIME, new_admin_config};
pub use confirm::{ConfirmationOutcome, CredentialChoice, confirm_credentials};
pub use files::{has_used_postgresql, lock, write_private_file};
pub use key_files::make_keys;
pub use open::DataDir;
pub use restore::{RestoredBackup, restore};
