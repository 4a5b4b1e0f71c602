//! The hub's part in serving an offline site.
//!
//! The command line asks what the site is to run (`workloads`), and gathers the charts and images.
//! The hub then signs the list of them together with the assignment (`signing`). The site's answer
//! comes back as a receipt (`receipts`).

mod receipts;
mod signing;
mod workloads;

pub use receipts::acknowledge_receipt;
pub use signing::{get_or_rotate_key, sign};
pub use workloads::list_workloads;
