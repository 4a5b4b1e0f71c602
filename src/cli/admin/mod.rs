//! The commands that manage access to the hub, and its backups.

pub mod authority;
pub mod backup;
pub mod operator;
pub mod token;
