//! Classifies and describes the errors of the OCI client, for charts and for images. Registries
//! report the same failure in several ways.

use oci_client::errors::{OciDistributionError, OciErrorCode};
use reqwest::StatusCode;
use towline_model::text::one_line;

use crate::source::error::Error;

const MAX_MESSAGE_BYTES: usize = 300;

/// Describes an error for an operator. A registry's own message is never passed on, because some
/// registries echo the credentials that they refuse.
pub fn describe_registry_error(error: OciDistributionError) -> String {
    match error {
        OciDistributionError::RequestError(error) => {
            Error::unreachable(&error.without_url()).to_string()
        }
        OciDistributionError::ServerError { code, .. } => {
            format!("the registry answered with status {code}")
        }
        OciDistributionError::RegistryError { envelope, .. } => {
            let codes: Vec<_> = envelope.errors.iter().map(|error| &error.code).collect();
            format!("the registry answered {codes:?}")
        }
        OciDistributionError::RegistryTokenDecodeError(_) => {
            "the registry's token service gave no usable token".to_owned()
        }
        other => one_line(&other.to_string(), MAX_MESSAGE_BYTES),
    }
}

/// Returns whether the registry wants a login, or refused the one that it got.
pub fn is_denied(error: &OciDistributionError) -> bool {
    match error {
        OciDistributionError::AuthenticationFailure(_)
        | OciDistributionError::UnauthorizedError { .. } => true,
        OciDistributionError::RequestError(error) => error
            .status()
            .is_some_and(|status| is_denial_status(status.as_u16())),
        OciDistributionError::ServerError { code, .. } => is_denial_status(*code),
        _ => has_any_code(error, &[OciErrorCode::Unauthorized, OciErrorCode::Denied]),
    }
}

/// Returns whether the registry says that it has no such repository or manifest.
pub fn is_not_found(error: &OciDistributionError) -> bool {
    let not_found_codes = [
        OciErrorCode::ManifestUnknown,
        OciErrorCode::NameUnknown,
        OciErrorCode::NotFound,
    ];
    match error {
        OciDistributionError::ImageManifestNotFoundError(_) => true,
        OciDistributionError::ServerError { code, .. } => *code == StatusCode::NOT_FOUND,
        _ => has_any_code(error, &not_found_codes),
    }
}

fn is_denial_status(status: u16) -> bool {
    status == StatusCode::UNAUTHORIZED || status == StatusCode::FORBIDDEN
}

/// Returns whether the error is a registry's JSON answer that holds one of these codes.
fn has_any_code(error: &OciDistributionError, codes: &[OciErrorCode]) -> bool {
    let OciDistributionError::RegistryError { envelope, .. } = error else {
        return false;
    };
    envelope
        .errors
        .iter()
        .any(|error| codes.contains(&error.code))
}
