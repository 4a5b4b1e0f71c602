//! The commands that change what the hub stores: `apply`, `diff`, `delete` and `chart push`.

pub mod apply;
pub mod chart;
pub mod delete;
pub mod diff;
pub mod image;

use towline_link::wire::v1::SetChoice;

// The flags of `apply` and `diff` that group the applied objects in a set.
#[derive(clap::Args)]
struct SetArgs {
    /// Record these objects as members of a set, for --prune
    #[arg(long, value_name = "NAME")]
    set: Option<String>,
    /// Also withdraw what the set held last time and no longer does
    #[arg(long, requires = "set")]
    prune: bool,
}

impl SetArgs {
    fn into_choice(self) -> Option<SetChoice> {
        Some(SetChoice {
            name: self.set?,
            prune: self.prune,
        })
    }
}
