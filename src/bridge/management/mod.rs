//! The bridge's access to the management cluster. `api` makes calls for objects of any kind, and
//! `watch` keeps a copy of all objects of the kinds that the bridge follows.

mod api;
mod watch;

pub use api::KindApi;
pub use watch::{DeletedClusters, ObjectLists, watch_kind};
