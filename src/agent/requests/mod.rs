//! Requests that someone at the site makes of the leader, such as to import a bundle.
//!
//! Start at `mailbox`, which defines the requests and how a command sends one. On the leader,
//! `server` finds them, and `handler` carries them out.

mod error;
mod handler;
pub mod mailbox;
mod server;

pub use handler::RequestHandler;
pub use server::MailboxServer;
