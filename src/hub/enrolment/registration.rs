//! Turns an admitted site into a cluster.

use towline_model::{ClusterName, Digest, Labels};

use crate::error::Result;
use crate::reconciler::Change;
use crate::store::{Cluster, StoredToken, TokenState};

/// A site that has been admitted.
pub struct NewSite<'a> {
    pub name: ClusterName,
    /// The fingerprint of the site's key.
    pub key: Digest,
    /// The name of the CA that issues its certificate.
    pub issuer: &'a str,
}

/// Spends one use of `token`, gives the cluster's name to `site`, and plans the cluster. If another
/// site had the name, that site's key is revoked.
///
/// The caller has to plan the cluster.
pub async fn register_site(
    change: &mut Change,
    site: NewSite<'_>,
    mut token: StoredToken,
) -> Result<()> {
    let NewSite { name, key, issuer } = site;
    let existing = change.tx.cluster(name.as_str());
    token.times_used += 1;
    change.tx.save_token(&token).await?;
    change.tx.delete_applicant(key).await?;

    // The tokens are not read for each first enrolment of a fleet whose sites have one each.
    if let Some(existing) = &existing
        && existing.key.is_none()
        && (token.needs_approval || !existing.token_id.is_empty())
    {
        revoke_spare_tokens(change, &name).await?;
    }

    let mut message = format!("joined with the token {}", token.id);
    if let Some(old_key) = existing.as_ref().and_then(|cluster| cluster.key)
        && old_key != key
    {
        change.tx.revoke_key(old_key).await?;
        change.tx.forget_site(&name).await?;
        message.push_str("; the identity that had this name is revoked");
    }

    // An existing cluster keeps its labels, its attributes and its time of creation. The rest of
    // its record describes the previous enrolment, and starts afresh.
    let mut cluster = match existing {
        Some(existing) => {
            let labels = labels_after_enrolment(&existing, &token);
            Cluster {
                attributes: existing.attributes,
                ..Cluster::new(name.clone(), labels, existing.created)
            }
        }
        None => {
            let mut cluster = Cluster::new(name.clone(), token.labels.clone(), change.now());
            cluster.attributes.is_name_unapproved = true;
            cluster
        }
    };
    // An operator has agreed to the name by putting it in the token, or by approving the site.
    if token.cluster.is_some() || token.needs_approval {
        cluster.attributes.is_name_unapproved = false;
    }
    cluster.key = Some(key);
    cluster.token_id = token.id;
    cluster.issuer = issuer.to_owned();

    change.tx.save_cluster(cluster);
    change.note(name.as_str(), "Enrolled", &message);
    Ok(())
}

/// Revokes the unused tokens for one enrolment as `name`, such as `cluster reset` prints, now that
/// a site has taken that name in another way. Whoever found one could displace that site.
async fn revoke_spare_tokens(change: &mut Change, name: &ClusterName) -> Result<()> {
    for token in change.tx.tokens().await? {
        if token.cluster.as_ref() == Some(name)
            && token.max_uses == 1
            && token.state(change.now()) == TokenState::Active
        {
            let message = format!(
                "the token {} is revoked, since a site has the name",
                token.id
            );
            change.note(name.as_str(), "TokenRevoked", &message);
            change.tx.revoke_token(token).await?;
        }
    }
    Ok(())
}

/// Returns the labels of an existing cluster after a site has enrolled as it with `token`.
fn labels_after_enrolment(existing: &Cluster, token: &StoredToken) -> Labels {
    let mut labels = existing.labels.clone();
    let is_token_of_shared_image = token.needs_approval && token.cluster.is_none();
    if !is_token_of_shared_image {
        labels.extend(token.labels.clone());
        return labels;
    }

    // Such a token is built into a machine image from which many sites boot, so its labels are only
    // defaults. They must not undo what an operator has decided for this cluster, so they only fill
    // gaps, and only at its first enrolment.
    let is_first_enrolment = existing.token_id.is_empty();
    if is_first_enrolment {
        for (key, value) in &token.labels {
            labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
    }
    labels
}
