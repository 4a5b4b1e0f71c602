//! Stores what agents report, and draws the conclusions: holds, finished removals and alerts.
//!
//! A session gathers its agent's messages in a [`PendingReport`], and hands that to the
//! [`ReportWriter`]. The writer stores many links' reports in one transaction, each through
//! [`record_report`], where to start reading. An offline site's receipt goes through that function
//! too. `alerts` turns changes into events, and `warnings` says what is wrong with a cluster now.

mod alerts;
mod pending;
mod record;
pub mod warnings;
mod writer;

pub use pending::PendingReport;
pub use record::{ReportOutcome, record_clone, record_report};
pub use writer::{LinkEvent, LinkIdentity, ReportQueue, ReportWriter, StoredLink};
