//! A chart's values: reading them, and merging them with the defaults of the chart and its
//! subcharts.
//!
//! `file` and `set` read what the user gives, as `--values` and `--set` do. When a chart is
//! rendered, `dependencies` decides which subcharts take part, `coalesce` fills in the defaults,
//! and `schema` validates the result.
//!
//! Values are the template engine's `Map`, which like a Go map is shared and mutable: a clone is
//! another handle to the same entries. A chart can observe which maps Helm shares and which it
//! copies, so the code here shares and copies the same ones.

mod coalesce;
mod dependencies;
mod file;
mod instance;
mod maps;
mod schema;
mod set;

pub(super) use coalesce::coalesce;
pub use file::merge_file;
pub(super) use file::parse;
pub(super) use instance::ChartInstance;
pub(super) use maps::{leaf_at, map_at};
pub(super) use schema::check_schemas;
pub use set::{SetFlag, set};
