//! Looks up each name that was found, and decides what a failed look-up means for the bundle.
//!
//! Many names are guesses, so a failure may only show that a text is not an image. It may also mean
//! that the bundle would lack an image that the site needs, so every failure is reported.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use towline_model::Platform;

use super::error::ImageError;
use super::find::{Certainty, FoundImage, FoundImages, NameCompleteness};
use super::pull::{ImageResolver, Omissions, ResolvedImages, list_platforms};
use super::registry::{RegistryError, RegistryFailure};

/// The result of looking up every name.
#[derive(Default)]
pub struct GatheredImages {
    pub images: ResolvedImages,
    /// A sentence for each guess that turned out not to be an image, and for each layer of Windows
    /// that may not be carried.
    pub warnings: Vec<String>,
    /// A sentence for each thing that may be missing from the bundle.
    pub doubts: Vec<String>,
}

/// What is known of the host from which a name would be pulled.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum HostEvidence {
    /// Nothing shows that it is one of this bundle's registries.
    Unknown,
    /// It is a mirror, or the bundle needs a likely or declared image from it.
    Needed,
    /// It has issued a token or served an image, so the login is not at fault.
    GrantedAccess,
}

/// What becomes of a name that could not be looked up.
#[derive(Debug, PartialEq, Eq)]
enum OnFailure {
    /// No bundle is made.
    Abort,
    /// The name is not an image, and is left out.
    Dismiss,
    /// The bundle is made, and says that it may lack this image.
    Doubt,
}

/// Reads the manifests of every image in `findings`. It fails if an image that the site probably
/// needs cannot be pulled.
pub async fn gather(
    resolver: &mut ImageResolver,
    findings: &FoundImages,
    platforms: &[Platform],
) -> Result<GatheredImages, ImageError> {
    let mut gathered = GatheredImages {
        doubts: findings.doubts(),
        ..GatheredImages::default()
    };

    // An earlier bundle that failed may have left some.
    resolver.take_resolved();

    // The more certain names come first, since they show which hosts are registries.
    let mut names: Vec<_> = findings.images.iter().collect();
    names.sort_by_key(|(_, found)| Reverse(found.certainty));

    let mut needed_hosts = BTreeSet::new();
    for (name, found) in names {
        let source = resolver.source_of(name)?;
        let is_mirrored = source.to_string() != *name;
        if found.certainty > Certainty::Possible || is_mirrored {
            needed_hosts.insert(source.registry.clone());
        }

        let error = match resolver
            .resolve(name, &source, found.certainty, platforms)
            .await
        {
            Ok(omissions) => {
                gathered.record_omissions(name, &omissions);
                continue;
            }
            Err(error) => error,
        };
        let host = if resolver.was_granted_access(&source) {
            HostEvidence::GrantedAccess
        } else if needed_hosts.contains(&source.registry) {
            HostEvidence::Needed
        } else {
            HostEvidence::Unknown
        };
        gathered.record_failure(name, found, host, error)?;
    }

    gathered.images = resolver.take_resolved();
    Ok(gathered)
}

impl GatheredImages {
    /// Notes the platforms of an image that are not carried whole, since the site may run one.
    fn record_omissions(&mut self, name: &str, omissions: &Omissions) {
        if !omissions.absent.is_empty() {
            let platforms = list_platforms(&omissions.absent);
            self.doubts.push(format!(
                "{name} is carried without {platforms}, which its registry does not have"
            ));
        }
        if omissions.lacking_layers.is_empty() {
            return;
        }

        let platforms = list_platforms(&omissions.lacking_layers);
        let sentence = format!("{name} is carried without the foreign layers of {platforms}");
        // Many images that run on Linux also have a build for Windows, with such layers.
        let mut lacking = omissions.lacking_layers.iter();
        if lacking.all(|platform| platform.starts_with("windows/")) {
            self.warnings.push(sentence);
        } else {
            self.doubts.push(sentence);
        }
    }

    /// Notes a failed look-up, or returns the error if no bundle may be made without the image.
    fn record_failure(
        &mut self,
        name: &str,
        found: &FoundImage,
        host: HostEvidence,
        error: RegistryError,
    ) -> Result<(), ImageError> {
        // A text from a Secret that is left out of the bundle may be a password after all, so the
        // warnings do not quote it.
        let shown = if found.is_secret {
            "a secret text"
        } else {
            name
        };
        let location = &found.location;

        match on_failure(found.certainty, error.failure, host) {
            // The name was joined from several fields, which may name an image if they are joined
            // in another way.
            OnFailure::Dismiss if found.completeness == NameCompleteness::Inferred => {
                self.doubts.push(format!(
                    "{shown}, joined from parts in {location}, was not found"
                ))
            }
            OnFailure::Dismiss => self.warnings.push(format!(
                "{shown} in {location} looks like an image, but is left out: {error}"
            )),
            OnFailure::Doubt => self.doubts.push(format!(
                "{shown} in {location} may be an image, but {error}"
            )),
            OnFailure::Abort if found.certainty == Certainty::Declared => {
                return Err(ImageError::DeclaredImageUnavailable {
                    name: name.to_owned(),
                    source: error,
                });
            }
            OnFailure::Abort => {
                return Err(ImageError::GuessedImageUnavailable {
                    name: name.to_owned(),
                    found_in: location.to_string(),
                    source: error,
                });
            }
        }
        Ok(())
    }
}

fn on_failure(certainty: Certainty, failure: RegistryFailure, host: HostEvidence) -> OnFailure {
    match (certainty, failure, host) {
        // A declared name is known to be an image, and so is one that the registry has but that
        // cannot be used.
        (Certainty::Declared, ..) | (_, RegistryFailure::Unusable, _) => OnFailure::Abort,
        (_, RegistryFailure::NotFound, _) => OnFailure::Dismiss,
        (Certainty::Likely, ..) | (_, RegistryFailure::Unavailable, _) => OnFailure::Abort,
        // Docker Hub answers for a repository that does not exist as it does for a private one.
        (Certainty::Possible, RegistryFailure::Denied, HostEvidence::GrantedAccess) => {
            OnFailure::Doubt
        }
        (Certainty::Possible, _, HostEvidence::Unknown) => OnFailure::Doubt,
        (Certainty::Possible, ..) => OnFailure::Abort,
    }
}

#[cfg(test)]
mod tests {
    use super::Certainty::{Declared, Likely, Possible};
    use super::HostEvidence::{GrantedAccess, Needed, Unknown};
    use super::OnFailure::{Abort, Dismiss, Doubt};
    use super::RegistryFailure::{Denied, NotFound, Unavailable, Unreachable, Unusable};
    use super::on_failure;

    #[test]
    fn only_a_registry_that_says_so_proves_that_a_guess_is_no_image() {
        #[rustfmt::skip]
        let cases = [
            ("a container's image is missing", Declared, NotFound,    GrantedAccess, Abort),
            ("a likely guess is missing",      Likely,   NotFound,    GrantedAccess, Dismiss),
            ("a possible guess is missing",    Possible, NotFound,    Unknown,       Dismiss),
            ("the registry is down",           Likely,   Unreachable, Needed,        Abort),
            ("the repository may be private",  Likely,   Denied,      GrantedAccess, Abort),
            ("the registry limits the rate",   Possible, Unavailable, Unknown,       Abort),
            ("an image lacks a platform",      Possible, Unusable,    Unknown,       Abort),
            ("the mirror is down",             Possible, Unreachable, Needed,        Abort),
            ("the registry went down",         Possible, Unreachable, GrantedAccess, Abort),
            ("the mirror refuses the login",   Possible, Denied,      Needed,        Abort),
            ("the repository may not exist",   Possible, Denied,      GrantedAccess, Doubt),
            ("the host may be no registry",    Possible, Unreachable, Unknown,       Doubt),
        ];
        for (case, certainty, failure, host, expected) in cases {
            assert_eq!(on_failure(certainty, failure, host), expected, "{case}");
        }
    }
}
