//! `cluster approve` and `cluster reject`, and the list of sites that wait for them.
//!
//! `cluster approve` also approves the name that a site with an ordinary token has chosen itself.

use std::collections::BTreeSet;

use towline_link::wire::v1::{
    self, JudgeApplicantsRequest, JudgeApplicantsResponse, ListApplicantsRequest,
    ListApplicantsResponse,
};
use towline_model::text::{not_found_message, one_line};
use towline_model::{Digest, Operator};

use super::common::matches_name;
use crate::enrolment::{NewSite, applicants, register_site};
use crate::error::{ApprovalError, Result};
use crate::hub::Hub;
use crate::reconciler::{Change, Planning};
use crate::store::{self, Applicant, Cluster, Tx};

/// The limit for the list of keys in the error about several applicants.
const MAX_KEY_LIST_BYTES: usize = 1_000;

/// Lists the sites that wait for approval.
pub async fn list(
    hub: &Hub,
    request: ListApplicantsRequest,
) -> Result<Vec<ListApplicantsResponse>> {
    let mut tx = hub.store.read().await?;
    let mut responses = Vec::new();
    for applicant in tx.applicants().await? {
        if matches_name(&request.name, applicant.name.as_str()) {
            let applicant = Some(applicant_message(&mut tx, &applicant).await?);
            responses.push(ListApplicantsResponse { applicant });
        }
    }
    Ok(responses)
}

async fn applicant_message(tx: &mut Tx, applicant: &Applicant) -> store::Result<v1::Applicant> {
    let token = tx.token(&applicant.token_id).await?;
    Ok(v1::Applicant {
        name: applicant.name.to_string(),
        key_fingerprint: applicant.key.to_string(),
        token_id: applicant.token_id.clone(),
        labels: token.map(|token| token.labels).unwrap_or_default(),
        created: applicant.created,
    })
}

/// The value of `--key`: the start of a key's fingerprint, in hex. It is empty if none was given.
struct KeyPrefix(String);

impl KeyPrefix {
    fn parse(argument: &str) -> Self {
        Self(argument.trim_start_matches("sha256:").to_lowercase())
    }

    fn is_given(&self) -> bool {
        !self.0.is_empty()
    }

    fn matches(&self, key: Option<Digest>) -> bool {
        !self.is_given() || key.is_some_and(|key| key.hex().starts_with(&self.0))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Decision {
    Approve,
    Reject,
}

/// What one name on the command line stands for.
enum NamedSites<'a> {
    /// These sites wait under the name. There is just one if they are to be approved.
    Applicants(Vec<&'a Applicant>),
    /// This site is enrolled, and no operator has approved its name yet.
    UnapprovedName(Box<Cluster>),
}

/// Approves or rejects the named sites. One name that fits nothing fails the whole command.
pub async fn judge(
    hub: &Hub,
    operator: &Operator,
    request: JudgeApplicantsRequest,
) -> Result<JudgeApplicantsResponse> {
    let attempt = |planning| try_judge(planning, hub, operator, request.clone());
    hub.reconciler.plan(attempt).await
}

async fn try_judge(
    planning: Planning,
    hub: &Hub,
    operator: &Operator,
    request: JudgeApplicantsRequest,
) -> Result<JudgeApplicantsResponse> {
    let decision = if request.reject {
        Decision::Reject
    } else {
        Decision::Approve
    };
    let key_prefix = KeyPrefix::parse(&request.key);
    let names: BTreeSet<_> = request.names.iter().collect();

    let mut change = planning.begin().await?;
    let waiting = change.tx.applicants().await?;
    let mut judged = Vec::new();
    let mut approved_names = Vec::new();
    for name in names {
        let chosen = match resolve_name(&change.tx, &waiting, name, &key_prefix, decision)? {
            NamedSites::Applicants(chosen) => chosen,
            NamedSites::UnapprovedName(cluster) => {
                approved_names.push(cluster.name.clone());
                judged.push(approve_name(&mut change, operator, *cluster).await?);
                continue;
            }
        };
        for applicant in chosen {
            let action = match decision {
                Decision::Approve => {
                    approve(hub, &mut change, applicant, &key_prefix).await?;
                    approved_names.push(applicant.name.clone());
                    "cluster approve"
                }
                Decision::Reject => {
                    applicants::reject(&mut change, applicant).await?;
                    "cluster reject"
                }
            };
            let subject = format!("cluster/{name} with the key {}", applicant.key);
            change.audit(operator, action, &subject).await?;
            judged.push(applicant_message(&mut change.tx, applicant).await?);
        }
    }

    change.replan(&approved_names).await?;
    let removals = change.removals();
    change.commit().await?;
    Ok(JudgeApplicantsResponse {
        applicants: judged,
        removals,
    })
}

/// Finds the sites that `name` and `--key` mean. A site that waits goes before an enrolled one.
fn resolve_name<'a>(
    tx: &Tx,
    waiting: &'a [Applicant],
    name: &str,
    key_prefix: &KeyPrefix,
    decision: Decision,
) -> Result<NamedSites<'a>, ApprovalError> {
    let named: Vec<_> = waiting
        .iter()
        .filter(|applicant| applicant.name.as_str() == name)
        .collect();
    let mut chosen = named.clone();
    chosen.retain(|applicant| key_prefix.matches(Some(applicant.key)));

    if chosen.is_empty()
        && decision == Decision::Approve
        && let Some(cluster) = tx.cluster(name)
        && cluster.attributes.is_name_unapproved
    {
        if key_prefix.matches(cluster.key) {
            return Ok(NamedSites::UnapprovedName(Box::new(cluster)));
        }
        if named.is_empty() {
            let name = name.to_owned();
            return Err(ApprovalError::ClusterHasOtherKey { name });
        }
    }
    if named.is_empty() {
        let known = waiting.iter().map(|applicant| applicant.name.as_str());
        let hint = not_found_message("cluster", name, known);
        return Err(ApprovalError::NoSuchApplicant { hint });
    }

    let name = name.to_owned();
    let keys: Vec<_> = named
        .iter()
        .map(|applicant| applicant.key.to_string())
        .collect();
    let keys = keys.join(" and ");
    if chosen.is_empty() {
        return Err(ApprovalError::ApplicantHasOtherKey { name, keys });
    }
    if chosen.len() > 1 && decision == Decision::Approve {
        let keys = one_line(&keys, MAX_KEY_LIST_BYTES);
        return Err(ApprovalError::SeveralApplicants { name, keys });
    }
    Ok(NamedSites::Applicants(chosen))
}

/// Enrols an applicant. It replaces a connected site only if the operator named it by its key.
async fn approve(
    hub: &Hub,
    change: &mut Change,
    applicant: &Applicant,
    key_prefix: &KeyPrefix,
) -> Result<()> {
    let name = applicant.name.clone();
    let key = applicant.key;
    if !key_prefix.is_given()
        && let Some(existing) = change.tx.cluster(name.as_str())
        && hub.connectivity.is_connected(&existing)
    {
        return Err(ApprovalError::NameConnected { name, key }.into());
    }

    let token = match change.tx.token(&applicant.token_id).await? {
        Some(token) if token.times_used < token.max_uses => token,
        _ => {
            let token_id = applicant.token_id.clone();
            return Err(ApprovalError::TokenSpent { token_id, name }.into());
        }
    };
    let keys = hub.keys.current();
    let issuer = keys.current_issuer();
    register_site(change, NewSite { name, key, issuer }, token).await
}

/// Approves the name that an enrolled site chose. The caller has to replan the cluster.
async fn approve_name(
    change: &mut Change,
    operator: &Operator,
    mut cluster: Cluster,
) -> Result<v1::Applicant> {
    let approved = v1::Applicant {
        name: cluster.name.to_string(),
        key_fingerprint: cluster.key.map(String::from).unwrap_or_default(),
        token_id: cluster.token_id.clone(),
        labels: cluster.labels.clone(),
        created: cluster.created,
    };
    cluster.attributes.is_name_unapproved = false;
    change.tx.save_cluster(cluster);

    let message = "an operator approved the name that the site chose";
    change.note(&approved.name, "NameApproved", message);
    let subject = format!(
        "cluster/{} with the key {}",
        approved.name, approved.key_fingerprint
    );
    change.audit(operator, "cluster approve", &subject).await?;
    Ok(approved)
}
