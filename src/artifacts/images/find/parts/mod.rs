//! Joins the images whose names a map gives in parts, such as `registry`, `repository` and `tag`.
//!
//! The parts are first sorted into a `group` for each image, by the stems of their keys. `join`
//! then makes names from each group, and takes any missing registry or tag from the parts that are
//! `inherited` from enclosing maps.

mod group;
mod inherited;
mod join;

pub use group::NamePart;
pub use inherited::InheritedParts;
pub use join::join_parts;
