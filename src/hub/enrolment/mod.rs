//! Trades join tokens for agents' certificates.
//!
//! Start with `enroller`, which handles one request. It gathers the facts, and `rules` decides. A
//! site that is admitted becomes a cluster in `registration`. If its token needs approval, it waits
//! in `applicants` until an operator runs `towline cluster approve`.

pub mod applicants;
mod enroller;
mod rate_limit;
mod registration;
mod rules;

pub use enroller::Enroller;
pub use registration::{NewSite, register_site};
