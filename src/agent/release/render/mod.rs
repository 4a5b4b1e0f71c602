//! Renders a release's content into the record of a new revision. It changes nothing in the
//! cluster.
//!
//! Start at `revision`, which has the steps in order. Its `source` is a chart or plain objects. For
//! a chart, `templates` runs the renderer, and `lookup` answers a template's questions about the
//! cluster. `provenance` finds what in a render came from a Secret, so that it can be masked.

mod lookup;
mod provenance;
mod revision;
mod source;
mod templates;

pub use provenance::{compute_masks, may_have_read_secrets, render_with_decoys};
pub use revision::render_revision;
pub use source::RenderSource;
pub use templates::ChartRenderer;
