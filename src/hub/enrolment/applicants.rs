//! Sites whose token needs approval. Until they have it they are not clusters, and get no
//! certificate.

use towline_model::{ClusterName, Digest};

use crate::error::{EnrolmentError, Result};
use crate::event::NO_CLUSTER;
use crate::reconciler::Change;
use crate::store::{self, Applicant, StoredToken};

/// A waiting site asks every few seconds, and that is stored only this often.
const SEEN_INTERVAL_SECONDS: i64 = 300;
/// When the list is full, an applicant that has been silent for this long is dropped.
const MAX_SILENCE_SECONDS: i64 = 3 * SEEN_INTERVAL_SECONDS;

/// Returns whether the applicant's last request was stored too recently to store another at `now`.
pub(super) fn was_seen_recently(applicant: &Applicant, now: i64) -> bool {
    now - applicant.seen < SEEN_INTERVAL_SECONDS
}

/// Puts a site on the list or notes that it still waits, commits, and returns what to tell it. The
/// list holds at most `limit` sites.
pub(super) async fn add(
    mut change: Change,
    name: ClusterName,
    key: Digest,
    token: &StoredToken,
    limit: u64,
) -> Result<EnrolmentError> {
    let now = change.now();
    let listed = change.tx.applicant(key).await?;
    if listed.is_none() {
        if !make_room(&mut change, limit).await? {
            let refusal = EnrolmentError::TooManyApplicants { limit };
            change
                .warn(NO_CLUSTER, "TooManyWaiting", &refusal.to_string())
                .await?;
            change.commit().await?;
            return Ok(refusal);
        }
        let message = format!("a site with the key {key} asks for this name");
        change.note(name.as_str(), "AwaitingApproval", &message);
    }

    let applicant = Applicant {
        key,
        name: name.clone(),
        token_id: token.id.clone(),
        created: listed.map_or(now, |listed| listed.created),
        seen: now,
    };
    change.tx.save_applicant(&applicant).await?;
    change.commit().await?;
    Ok(EnrolmentError::AwaitingApproval { name, key })
}

/// Drops the silent applicants if the list is full, and returns whether there is room for one more.
async fn make_room(change: &mut Change, limit: u64) -> store::Result<bool> {
    if change.tx.count_applicants().await? < limit {
        return Ok(true);
    }
    let cutoff = change.now() - MAX_SILENCE_SECONDS;
    change.tx.delete_applicants_silent_since(cutoff).await?;
    Ok(change.tx.count_applicants().await? < limit)
}

/// Takes an applicant off the list, and revokes its key so that it cannot ask again.
pub async fn reject(change: &mut Change, applicant: &Applicant) -> store::Result<()> {
    let key = applicant.key;
    change.tx.revoke_key(key).await?;
    let message = format!("an operator turned away the site with the key {key}");
    change.note(applicant.name.as_str(), "Rejected", &message);
    change.tx.delete_applicant(key).await
}
