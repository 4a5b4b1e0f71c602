//! `ca status`, `ca rotate` and `ca retire`.

use std::sync::Arc;

use towline_link::trust::{self, Authorities, Authority, Peer};
use towline_link::wire::v1::{self, ManageAuthoritiesRequest, ManageAuthoritiesResponse};
use towline_model::{Operator, Sensitive};

use crate::error::{CommandError, KeyError, Result};
use crate::event::NO_CLUSTER;
use crate::hub::Hub;
use crate::reconciler::Change;
use crate::store::ClusterRow;

/// The number of CAs is bounded because each is sent in every TLS handshake.
const MAX_AUTHORITIES: usize = 4;

/// Rotates or retires if the request says so, and lists the CAs. `certificate` is the operator's.
pub async fn manage(
    hub: &Hub,
    operator: &Operator,
    certificate: &Peer,
    request: ManageAuthoritiesRequest,
) -> Result<ManageAuthoritiesResponse> {
    let mut change = hub.reconciler.begin().await?;
    let mut pems = change.tx.authorities().await?;
    let rows = change.tx.rows();
    let old = Authorities::from_pems(&pems).map_err(unusable)?;

    let action = if request.rotate {
        rotate(&mut change, &mut pems).await?;
        Some("ca rotate")
    } else if request.retire {
        if !request.force {
            check_nobody_is_locked_out(&old, certificate, &rows)?;
        }
        retire_earlier(&mut change, &mut pems).await?;
        Some("ca retire")
    } else {
        None
    };
    if let Some(action) = action {
        change.tx.save_authorities(&pems).await?;
        change.commit_as(operator, action, "").await?;
        hub.keys.reload().await?;
    }

    let new = Authorities::from_pems(&pems).map_err(unusable)?;
    let authorities = new
        .all()
        .map(|authority| authority_message(authority, &rows))
        .collect();
    Ok(ManageAuthoritiesResponse { authorities })
}

fn unusable(error: trust::TrustError) -> KeyError {
    KeyError::UnusableAuthority(error.to_string())
}

/// Appends a new CA to `pems`, which are ordered from oldest to newest.
async fn rotate(change: &mut Change, pems: &mut Vec<Sensitive<String>>) -> Result<()> {
    if pems.len() >= MAX_AUTHORITIES {
        let limit = MAX_AUTHORITIES;
        return Err(CommandError::TooManyAuthorities { limit }.into());
    }
    pems.push(Sensitive::new(Authority::generate_pem().map_err(unusable)?));
    change.tx.mark_credentials_as_earlier().await?;
    let message = "a new CA issues certificates, and the earlier ones are still accepted";
    change.note(NO_CLUSTER, "AuthorityRotated", message);
    Ok(())
}

/// Removes all but the newest CA from `pems`, and revokes the credentials that the others issued.
async fn retire_earlier(change: &mut Change, pems: &mut Vec<Sensitive<String>>) -> Result<()> {
    pems.drain(..pems.len() - 1);
    change.tx.revoke_earlier_credentials().await?;
    let message = "only the newest CA is accepted";
    change.note(NO_CLUSTER, "AuthorityRetired", message);
    Ok(())
}

/// Fails if the caller or any site still uses a certificate from an earlier CA.
fn check_nobody_is_locked_out(
    authorities: &Authorities,
    caller: &Peer,
    rows: &[Arc<ClusterRow>],
) -> Result<(), CommandError> {
    let current = authorities.current.name();
    if caller.issuer != current {
        return Err(CommandError::RetiringLocksOutCaller);
    }

    let accepted: Vec<_> = authorities.all().map(Authority::name).collect();
    let sites = rows
        .iter()
        .filter(|row| row.cluster.issuer != current && accepted.contains(&row.cluster.issuer))
        .count();
    if sites > 0 {
        return Err(CommandError::RetiringLocksOutSites { sites });
    }
    Ok(())
}

/// Describes a CA, with the clusters that last connected with one of its certificates.
fn authority_message(authority: &Authority, rows: &[Arc<ClusterRow>]) -> v1::Authority {
    let name = authority.name();
    let users = rows.iter().filter(|row| row.cluster.issuer == name);
    v1::Authority {
        fingerprint: authority.fingerprint().to_string(),
        clusters: users.map(|row| row.cluster.name.to_string()).collect(),
    }
}
