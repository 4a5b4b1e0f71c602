//! The arguments with which `pause`, `resume`, `pin` and `unpin` choose their clusters.

use towline_model::LabelSelector;

use crate::cli::exit::usage_error;
use crate::cli::input::kinds::{ObjectKind, split_kind};

#[derive(clap::Args)]
pub struct ClusterChoice {
    /// cluster, then one or more names
    #[arg(value_name = "cluster NAME", required_unless_present_any = ["all", "selector"])]
    words: Vec<String>,
    /// Every cluster
    #[arg(long)]
    pub all: bool,
    /// The clusters with these labels
    #[arg(short = 'l', long)]
    selector: Option<LabelSelector>,
}

impl ClusterChoice {
    /// Returns the names that were given. There must be either some of those, `-l` or `--all`.
    pub fn names(&self) -> anyhow::Result<Vec<String>> {
        let mut names = Vec::new();
        if !self.words.is_empty() {
            (_, names) = split_kind(&self.words, &[ObjectKind::Cluster])?;
        }
        let ways = [!names.is_empty(), self.all, self.selector.is_some()];
        if ways.iter().filter(|is_used| **is_used).count() != 1 {
            return Err(usage_error("name the clusters, or pass -l or --all"));
        }
        // An unset shell variable must not select the whole fleet.
        if self.selector.as_ref().is_some_and(LabelSelector::is_empty) {
            return Err(usage_error(
                "the selector is empty; pass --all for every cluster",
            ));
        }
        Ok(names)
    }

    /// Returns the selector as the protocol takes it, which is empty if there is none.
    pub fn selector_text(&self) -> String {
        let selector = self.selector.as_ref();
        selector.map(ToString::to_string).unwrap_or_default()
    }
}
