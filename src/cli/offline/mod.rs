//! The commands that work on local files alone. They start no worker threads and set up no TLS.

pub mod health;
pub mod template;
pub mod validate;
