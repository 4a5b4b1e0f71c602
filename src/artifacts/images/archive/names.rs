//! Decides what the images of an archive are called.

use std::collections::{BTreeMap, BTreeSet};

use super::error::ArchiveError;
use super::{ArchivedImage, ListedImage};
use crate::images::name::parse_reference;

/// Returns an image for each name, sorted by name. `given_name` replaces the archive's own names.
pub fn name_images(
    listed: &[ListedImage],
    given_name: Option<&str>,
) -> Result<Vec<ArchivedImage>, ArchiveError> {
    // An index lists an image once for each of its tags.
    let roots: BTreeSet<_> = listed.iter().map(|image| image.root).collect();
    if let Some(name) = given_name {
        return match listed.first() {
            Some(image) if roots.len() == 1 => Ok(vec![with_name(image, name)?]),
            _ => Err(ArchiveError::NameForSeveral(roots.len())),
        };
    }

    let mut images = BTreeMap::new();
    let mut unnamed_roots = roots.clone();
    for image in listed {
        for name in &image.names {
            unnamed_roots.remove(&image.root);
            let named = with_name(image, name)?;
            if let Some(other) = images.insert(named.name.clone(), named)
                && other.root != image.root
            {
                return Err(ArchiveError::DuplicateName(other.name));
            }
        }
    }
    match unnamed_roots.first() {
        None => Ok(images.into_values().collect()),
        Some(_) if roots.len() == 1 => Err(ArchiveError::NameNeeded),
        Some(root) => Err(ArchiveError::UnnamedAmongSeveral(*root)),
    }
}

fn with_name(image: &ListedImage, name: &str) -> Result<ArchivedImage, ArchiveError> {
    let reference = parse_reference(name)?;
    let name = reference.to_string();
    let root = image.root;
    if reference.digest.is_some_and(|digest| digest != root.into()) {
        return Err(ArchiveError::NameHasOtherDigest { name, root });
    }
    let blobs = image.blobs.clone();
    Ok(ArchivedImage { name, root, blobs })
}
