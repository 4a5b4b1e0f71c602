//! Checks applied Registries against what the hub has already.

use towline_model::{MAX_REGISTRIES, Registry};

use super::decode::MAX_WARNINGS;
use crate::error::{ManifestError, Result};
use crate::store::Tx;

/// Checks the Registries that have just been `applied` in `tx`, and adds to `warnings`.
pub async fn check_registries(
    tx: &mut Tx,
    applied: &[&Registry],
    warnings: &mut Vec<String>,
) -> Result<()> {
    if applied.is_empty() {
        return Ok(());
    }
    if tx.objects::<Registry>().await?.len() > MAX_REGISTRIES {
        return Err(ManifestError::TooManyRegistries.into());
    }

    // A missing Secret is no error, because a later `apply` may bring it.
    let mut missing = Vec::new();
    for registry in applied {
        for secret in registry.spec.secrets() {
            if tx.secret(Some(secret)).await?.is_none() {
                missing.push(format!(
                    "registry/{}: secret/{secret} does not exist; apply it, or the hub cannot \
                     fetch these images",
                    registry.name
                ));
            }
        }
    }
    missing.dedup();
    warnings.extend(missing.into_iter().take(MAX_WARNINGS));
    Ok(())
}
