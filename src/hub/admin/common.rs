//! What several commands need in order to read a request, or to describe it in the audit log.

use std::collections::BTreeSet;
use std::sync::Arc;

use towline_model::{LabelSelector, Labels};

use crate::error::{CommandError, Result};
use crate::reconciler::Change;
use crate::store::{ClusterRow, Tx};

/// Returns the named cluster's row, or an error that suggests a similar name.
pub fn find_cluster(tx: &Tx, name: &str) -> Result<Arc<ClusterRow>> {
    if let Some(row) = tx.find_row(name) {
        return Ok(row);
    }
    let rows = tx.rows();
    let known = rows.iter().map(|row| row.cluster.name.as_str());
    Err(CommandError::not_found("cluster", name, known).into())
}

/// Plans the clusters of `rows` again, and returns their new rows in the same order.
pub async fn replan_and_reread(
    change: &mut Change,
    rows: &[Arc<ClusterRow>],
) -> Result<Vec<Arc<ClusterRow>>> {
    let names: Vec<_> = rows.iter().map(|row| row.cluster.name.clone()).collect();
    change.replan(&names).await?;
    let new_rows = names.iter().filter_map(|name| change.tx.row(name));
    Ok(new_rows.collect())
}

/// The clusters that a command names or selects, or all of them.
pub struct ClusterArguments<'a> {
    pub names: &'a [String],
    pub all: bool,
    /// It is empty unless the command selects by labels.
    pub selector: &'a str,
}

impl ClusterArguments<'_> {
    /// Returns each cluster's row once, sorted by name. An unknown name is an error, and so is a
    /// selector that matches nothing.
    pub fn rows(&self, tx: &Tx) -> Result<Vec<Arc<ClusterRow>>> {
        if self.all {
            return Ok(tx.rows());
        }
        if !self.selector.is_empty() {
            let selector: LabelSelector = self.selector.parse()?;
            let mut rows = tx.rows();
            rows.retain(|row| row.cluster.is_selected_by(&selector));
            if rows.is_empty() {
                let selector = self.selector.to_owned();
                return Err(CommandError::NoClusterMatches { selector }.into());
            }
            return Ok(rows);
        }
        let distinct: BTreeSet<_> = self.names.iter().collect();
        distinct
            .into_iter()
            .map(|name| find_cluster(tx, name))
            .collect()
    }

    /// Names the clusters for the audit log.
    pub fn audit_subject(&self) -> String {
        if self.all {
            return "all clusters".to_owned();
        }
        if !self.selector.is_empty() {
            return format!("clusters with {}", self.selector);
        }
        let subjects: Vec<_> = self
            .names
            .iter()
            .map(|name| format!("cluster/{name}"))
            .collect();
        subjects.join(", ")
    }
}

/// Returns whether `name` passes a request's filter. An empty filter passes every name.
pub fn matches_name(filter: &str, name: &str) -> bool {
    filter.is_empty() || filter == name
}

/// Returns the labels as `key=value`, separated by spaces.
pub fn format_labels(labels: &Labels) -> String {
    let pairs: Vec<_> = labels
        .iter()
        .map(|(key, value)| format!("{key}={value}"))
        .collect();
    pairs.join(" ")
}
