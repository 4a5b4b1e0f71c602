//! `operator create`, `list` and `revoke`.

use towline_link::trust::{self, PeerRole, PublicKey};
use towline_link::wire::v1::{
    self, CreateOperatorRequest, CreateOperatorResponse, ListOperatorsResponse,
    RevokeOperatorRequest, RevokeOperatorResponse,
};
use towline_model::{Operator, OperatorName};

use crate::data_dir::OPERATOR_CERTIFICATE_LIFETIME;
use crate::error::{CommandError, KeyError, Result};
use crate::hub::Hub;

/// Registers a new operator, and certifies the key that the caller has made for it.
pub async fn create(
    hub: &Hub,
    caller: &Operator,
    request: CreateOperatorRequest,
) -> Result<CreateOperatorResponse> {
    let operator = Operator {
        name: request.name.parse()?,
        role: request.role.parse()?,
    };
    let name = &operator.name;
    let key = PublicKey::from_signing_request(&request.signing_request).map_err(bad_request)?;
    if name.as_str() == Operator::BUILT_IN_NAME {
        return Err(CommandError::OperatorNameReserved.into());
    }

    let mut change = hub.reconciler.begin().await?;
    let existing = change.tx.operators().await?;
    if existing.iter().any(|(other, _)| other.name == *name) {
        return Err(CommandError::OperatorExists { name: name.clone() }.into());
    }
    if change.tx.operator(key.fingerprint()).await?.is_some() {
        return Err(CommandError::OperatorKeyInUse.into());
    }

    let keys = hub.keys.current();
    let authority = &keys.authorities.current;
    let certificate_pem = authority
        .certify(
            PeerRole::Operator,
            name.as_str(),
            &key,
            OPERATOR_CERTIFICATE_LIFETIME,
        )
        .map_err(bad_request)?;
    let now = change.now();
    change
        .tx
        .add_operator(key.fingerprint(), &operator, now)
        .await?;
    let subject = format!("operator/{name} as {}", operator.role);
    change
        .commit_as(caller, "operator create", &subject)
        .await?;

    Ok(CreateOperatorResponse {
        certificate_pem,
        ca_pem: authority.certificate_pem().to_owned(),
        hub_urls: hub.addresses.for_clients(),
    })
}

fn bad_request(error: trust::TrustError) -> KeyError {
    KeyError::BadSigningRequest(error.to_string())
}

/// Lists the operators whose configs have not been revoked.
pub async fn list(hub: &Hub) -> Result<Vec<ListOperatorsResponse>> {
    let operators = hub.store.read().await?.operators().await?;
    let responses = operators
        .into_iter()
        .map(|(operator, created)| ListOperatorsResponse {
            operator: Some(v1::Operator {
                name: operator.name.to_string(),
                role: operator.role.to_string(),
                created,
            }),
        });
    Ok(responses.collect())
}

/// Revokes every config of the named operator, who must not be the caller.
pub async fn revoke(
    hub: &Hub,
    caller: &Operator,
    request: RevokeOperatorRequest,
) -> Result<RevokeOperatorResponse> {
    let name: OperatorName = request.name.parse()?;
    if name == caller.name {
        return Err(CommandError::RevokesCaller.into());
    }

    let mut change = hub.reconciler.begin().await?;
    if !change.tx.revoke_operators_named(&name).await? {
        return Err(CommandError::not_found("operator", name.as_str(), []).into());
    }
    let subject = format!("operator/{name}");
    change
        .commit_as(caller, "operator revoke", &subject)
        .await?;
    Ok(RevokeOperatorResponse {})
}
