//! Sites whose token needs approval. Until they have it they are no clusters, and get no certificate.
//!
//! The same command approves the name that a site with an ordinary token has chosen.

use std::sync::Arc;

use tonic::Status;
use towline_link::wire::v1::{self, JudgeApplicantsRequest, JudgeApplicantsResponse};
use towline_model::text::not_found;
use towline_model::{ClusterName, Digest, Operator};

use super::change::Change;
use super::{Hub, enrolment, now};
use crate::store::{Applicant, Cluster, Token, Tx};

/// A waiting site asks every few seconds, and that is written down only this often.
pub const SEEN_INTERVAL_SECONDS: i64 = 300;
/// When there is no room, one that has been silent for this long makes way.
const SILENCE_SECONDS: i64 = 3 * SEEN_INTERVAL_SECONDS;

pub fn waiting(name: &ClusterName, key: Digest) -> Status {
    Status::failed_precondition(format!(
        "this site waits for approval, and its key is {key}; compare that, and run `towline cluster approve {name}`"
    ))
}

/// Gives what to tell the site.
pub async fn enlist(
    mut change: Change,
    name: ClusterName,
    key: Digest,
    token: &Token,
) -> Result<Status, Status> {
    let known = change.tx.applicant(key).await?;
    let limit = change.hub.settings.max_applicants;
    if known.is_none() && change.tx.count_applicants().await? >= limit {
        change
            .tx
            .drop_applicants_silent_since(now() - SILENCE_SECONDS)
            .await?;
        if change.tx.count_applicants().await? >= limit {
            let full = format!(
                "the limit of {limit} sites wait for approval, so no more can; approve or reject some"
            );
            change.warn("", "TooManyWaiting", &full).await?;
            return change
                .commit()
                .await
                .map(|()| Status::resource_exhausted(full));
        }
    }
    if known.is_none() {
        change.note(
            name.as_str(),
            "AwaitingApproval",
            &format!("a site with the key {key} asks for this name"),
        );
    }
    let answer = waiting(&name, key);
    let created = known.map_or_else(now, |known| known.created);
    change
        .tx
        .save_applicant(&Applicant {
            key,
            name,
            token_id: token.id.clone(),
            created,
            seen: now(),
        })
        .await?;
    change.commit().await.map(|()| answer)
}

async fn describe(
    tx: &mut Tx,
    Applicant {
        key,
        name,
        token_id,
        created,
        ..
    }: Applicant,
) -> Result<v1::Applicant, Status> {
    let labels = tx
        .token(&token_id)
        .await?
        .map(|token| token.labels)
        .unwrap_or_default();
    Ok(v1::Applicant {
        name: name.to_string(),
        key_fingerprint: key.to_string(),
        token_id,
        labels,
        created,
    })
}

pub async fn list(hub: &Hub, name: &str) -> Result<Vec<v1::Applicant>, Status> {
    let mut tx = hub.store.read().await?;
    let mut listed = Vec::new();
    for applicant in tx
        .applicants()
        .await?
        .into_iter()
        .filter(|one| name.is_empty() || one.name.as_str() == name)
    {
        listed.push(describe(&mut tx, applicant).await?);
    }
    Ok(listed)
}

pub async fn reject(
    change: &mut Change,
    Applicant { key, name, .. }: &Applicant,
) -> Result<(), Status> {
    change.tx.revoke_key(*key).await?;
    change.note(
        name.as_str(),
        "Rejected",
        &format!("an operator turned away the site with the key {key}"),
    );
    Ok(change.tx.drop_applicant(*key).await?)
}

async fn approve(
    change: &mut Change,
    applicant: &Applicant,
    is_named_by_key: bool,
) -> Result<(), Status> {
    let Applicant {
        key,
        name,
        token_id,
        ..
    } = applicant;
    let hub = change.hub.clone();
    let known = change.tx.cluster(name.as_str());
    if !is_named_by_key
        && known
            .as_ref()
            .is_some_and(|cluster| hub.contact(cluster).connected)
    {
        return Err(Status::failed_precondition(format!(
            "another site is connected as {name}; to revoke that one and admit this, pass --key {key}"
        )));
    }
    let token = change
        .tx
        .token(token_id)
        .await?
        .filter(|token| token.used < token.uses)
        .ok_or_else(|| {
            Status::failed_precondition(format!(
                "the token {token_id} of {name} has no uses left; give that site another"
            ))
        })?;
    enrolment::register(
        change,
        name.clone(),
        (*key, hub.keys.get().issuer()),
        token,
        known,
    )
    .await
}

/// The enrolled site that has chosen `name`, if its key starts with `key_start`.
fn with_unapproved_name(tx: &Tx, name: &str, key_start: &str) -> Option<Cluster> {
    let has_key = |cluster: &Cluster| {
        key_start.is_empty()
            || cluster
                .key
                .is_some_and(|key| key.hex().starts_with(key_start))
    };
    tx.cluster(name)
        .filter(|cluster| cluster.entry.is_name_unapproved && has_key(cluster))
}

async fn approve_name(
    change: &mut Change,
    by: &Operator,
    mut cluster: Cluster,
) -> Result<v1::Applicant, Status> {
    let approved = v1::Applicant {
        name: cluster.name.to_string(),
        key_fingerprint: cluster.key.map(String::from).unwrap_or_default(),
        token_id: cluster.token_id.clone(),
        labels: cluster.labels.clone(),
        created: cluster.created,
    };
    cluster.entry.is_name_unapproved = false;
    change.tx.save_cluster(cluster);
    change.note(
        &approved.name,
        "NameApproved",
        "an operator approved the name that the site chose",
    );
    let subject = format!(
        "cluster/{} with the key {}",
        approved.name, approved.key_fingerprint
    );
    change
        .tx
        .audit(now(), by.name.as_str(), "cluster approve", &subject)
        .await?;
    Ok(approved)
}

pub async fn judge(
    hub: &Arc<Hub>,
    by: &Operator,
    request: JudgeApplicantsRequest,
) -> Result<JudgeApplicantsResponse, Status> {
    let mut approved_names = Vec::new();
    let mut change = Change::begin(hub).await?;
    let mut judged = Vec::new();
    let all = change.tx.applicants().await?;
    let start = request.key.trim_start_matches("sha256:").to_lowercase();
    for name in std::collections::BTreeSet::from_iter(&request.names) {
        let named = Vec::from_iter(all.iter().filter(|one| one.name.as_str() == name));
        let chosen = Vec::from_iter(named.iter().filter(|one| one.key.hex().starts_with(&start)));
        if !request.reject
            && chosen.is_empty()
            && let Some(cluster) = with_unapproved_name(&change.tx, name, &start)
        {
            approved_names.push(cluster.name.clone());
            judged.push(approve_name(&mut change, by, cluster).await?);
            continue;
        }
        let keys = Vec::from_iter(named.iter().map(|one| one.key.to_string())).join(" and ");
        match chosen[..] {
            _ if named.is_empty()
                && !request.reject
                && with_unapproved_name(&change.tx, name, "").is_some() =>
            {
                return Err(Status::not_found(format!(
                    "the site that is enrolled as {name} has another key; `towline describe cluster {name}` shows it"
                )));
            }
            _ if named.is_empty() => {
                let hint = not_found("cluster", name, all.iter().map(|one| one.name.as_str()));
                return Err(Status::not_found(format!(
                    "among the sites that wait for approval, {hint}"
                )));
            }
            [] => {
                return Err(Status::not_found(format!(
                    "no site waits as {name} with that key, but with {keys}"
                )));
            }
            [_, _, ..] if !request.reject => {
                return Err(Status::failed_precondition(format!(
                    "several sites ask for the name {name}, with the keys {}; choose one with --key",
                    towline_model::text::one_line(&keys, 1_000)
                )));
            }
            _ => {}
        }
        for applicant in chosen {
            let action = match request.reject {
                true => reject(&mut change, applicant)
                    .await
                    .map(|()| "cluster reject")?,
                false => approve(&mut change, applicant, !start.is_empty())
                    .await
                    .map(|()| "cluster approve")?,
            };
            let subject = format!("cluster/{name} with the key {}", applicant.key);
            change
                .tx
                .audit(now(), by.name.as_str(), action, &subject)
                .await?;
            judged.push(describe(&mut change.tx, Applicant::clone(applicant)).await?);
        }
    }
    change.replan(&approved_names).await?;
    let removals = change.guard.report();
    change.commit().await.map(|()| JudgeApplicantsResponse {
        applicants: judged,
        removals,
    })
}
