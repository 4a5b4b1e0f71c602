//! Lets a StatefulSet take a new revision although one of its pods never gets ready on an old one.
//!
//! Kubernetes' controller waits for such a pod for ever, and its documentation tells a person to
//! delete the pod. `choose` decides whether there is one, and `replace` looks and deletes.

mod choose;
mod replace;

pub use replace::StuckPodReplacer;
