//! `operator create`, `list` and `revoke`, and the audit log.

use std::sync::Arc;

use tonic::Status;
use towline_link::trust::{PeerRole, PublicKey};
use towline_link::wire::v1::{
    self, CreateOperatorRequest, CreateOperatorResponse, ListAuditRequest, ListAuditResponse,
};
use towline_model::{Operator, OperatorName};

use super::not_found;
use super::watch::{Items, Pass};
use crate::change::Change;
use crate::data_dir::OPERATOR_LIFETIME;
use crate::store::AuditEntry;
use crate::{Hub, now};

const MAX_AUDIT_PAGE: u32 = 2_000;

pub async fn create(
    hub: &Arc<Hub>,
    by: &Operator,
    request: CreateOperatorRequest,
) -> Result<CreateOperatorResponse, Status> {
    let new = Operator {
        name: request.name.parse().map_err(crate::invalid)?,
        rank: request.role.parse().map_err(crate::invalid)?,
    };
    let invalid = |error: towline_link::trust::Error| Status::invalid_argument(error.to_string());
    let Operator { name, rank } = &new;
    let key = PublicKey::from_signing_request(&request.signing_request).map_err(invalid)?;
    if name.as_str() == Operator::BUILT_IN {
        return Err(Status::invalid_argument(
            "the name admin is kept for `towline hub admin-config`; choose another",
        ));
    }
    let mut change = Change::begin(hub).await?;
    if change
        .tx
        .operators()
        .await?
        .iter()
        .any(|(other, _)| other.name == *name)
    {
        return Err(Status::already_exists(format!(
            "the operator {name} exists; run `towline operator revoke {name}` first"
        )));
    }
    if change.tx.operator(key.fingerprint()).await?.is_some() {
        return Err(Status::already_exists("another operator has that key"));
    }
    let authority = &hub.keys.get().authorities.current;
    let certificate_pem = authority
        .certify(PeerRole::Operator, name.as_str(), &key, OPERATOR_LIFETIME)
        .map_err(invalid)?;
    change
        .tx
        .add_operator(key.fingerprint(), &new, now())
        .await?;
    change
        .commit_as(by, "operator create", &format!("operator/{name} as {rank}"))
        .await?;
    let hub_urls = hub.urls.iter().map(ToString::to_string).collect();
    Ok(CreateOperatorResponse {
        certificate_pem,
        ca_pem: authority.certificate_pem().to_owned(),
        hub_urls,
    })
}

pub async fn list(hub: &Hub) -> Result<Vec<v1::Operator>, Status> {
    let listed = |(Operator { name, rank }, created)| v1::Operator {
        name: name.to_string(),
        role: rank.to_string(),
        created,
    };
    Ok(hub
        .store
        .read()
        .await?
        .operators()
        .await?
        .into_iter()
        .map(listed)
        .collect())
}

pub async fn revoke(hub: &Arc<Hub>, by: &Operator, name: OperatorName) -> Result<(), Status> {
    if name == by.name {
        return Err(Status::failed_precondition(
            "that is the operator of this config; revoke it as another admin",
        ));
    }
    let mut change = Change::begin(hub).await?;
    if !change.tx.revoke_operators_named(&name).await? {
        return Err(not_found("operator", name.as_str()));
    }
    change
        .commit_as(by, "operator revoke", &format!("operator/{name}"))
        .await
}

/// Its `after` moves on.
pub struct Audit(pub ListAuditRequest);

impl Pass for Audit {
    type Item = ListAuditResponse;

    async fn next(&mut self, hub: &Arc<Hub>) -> Result<Items<Self::Item>, Status> {
        let entries = hub
            .store
            .read()
            .await?
            .audit_entries(&self.0.operator, self.0.after, MAX_AUDIT_PAGE.into())
            .await?;
        self.0.after = entries.last().map_or(self.0.after, |last| last.sequence);
        Ok(Box::new(entries.into_iter().map(
            |AuditEntry {
                 sequence,
                 time,
                 operator,
                 action,
                 subject,
             }| {
                ListAuditResponse {
                    entry: Some(v1::AuditEntry {
                        sequence,
                        time,
                        operator,
                        action,
                        subject,
                    }),
                }
            },
        )))
    }
}
