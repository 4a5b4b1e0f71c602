//! `token create`, `list` and `revoke`.

use std::sync::Arc;

use tonic::Status;
use towline_link::trust::JoinToken;
use towline_link::wire::v1::{self, CreateTokenRequest, CreateTokenResponse};
use towline_model::text::counted;
use towline_model::{Operator, check_labels};

use super::{not_found, spelt};
use crate::change::Change;
use crate::store::{Token, TokenState};
use crate::{Hub, now};

const MAX_TTL_SECONDS: u64 = 10 * 366 * 86_400;

pub async fn create(
    hub: &Arc<Hub>,
    by: &Operator,
    request: CreateTokenRequest,
) -> Result<CreateTokenResponse, Status> {
    check_labels(&request.labels).map_err(crate::invalid)?;
    if request.uses == 0 || !(1..=MAX_TTL_SECONDS).contains(&request.ttl_seconds) {
        return Err(Status::invalid_argument(
            "a token needs at least one use, and a lifetime between 1s and ten years",
        ));
    }
    let secret = JoinToken::generate(hub.keys.get().authorities.current.fingerprint());
    let token = Token {
        id: secret.id.clone(),
        hash: secret.hash(),
        labels: request.labels,
        cluster: Some(request.cluster)
            .filter(|name| !name.is_empty())
            .map(TryInto::try_into)
            .transpose()
            .map_err(crate::invalid)?,
        created: now(),
        expires: now() + request.ttl_seconds as i64,
        uses: request.uses,
        used: 0,
        revoked: false,
        needs_approval: request.needs_approval,
    };
    let mut change = Change::begin(hub).await?;
    change.tx.save_token(&token).await?;
    let enrols = token.cluster.as_ref().map_or_else(
        || counted(token.uses as usize, "cluster"),
        |name| format!("cluster/{name}"),
    );
    change
        .commit_as(
            by,
            "token create",
            &format!("token/{} for {enrols} {}", token.id, spelt(&token.labels)),
        )
        .await?;
    Ok(CreateTokenResponse {
        token: secret.expose(),
        details: Some(details(token)),
        hub_urls: hub.urls.iter().map(ToString::to_string).collect(),
    })
}

pub async fn list(hub: &Hub) -> Result<Vec<v1::Token>, Status> {
    let mut tx = hub.store.read().await?;
    let mut listed = Vec::new();
    for token in tx.tokens().await? {
        let is_unconfirmed =
            token.state(now()) == TokenState::Active && !tx.is_token_confirmed(&token.id).await?;
        let mut shown = details(token);
        if is_unconfirmed {
            shown.state = "unconfirmed".to_owned();
        }
        listed.push(shown);
    }
    Ok(listed)
}

pub async fn revoke(hub: &Arc<Hub>, by: &Operator, id: &str) -> Result<(), Status> {
    let mut change = Change::begin(hub).await?;
    let token = change
        .tx
        .token(&id.replace('\0', ""))
        .await?
        .ok_or_else(|| not_found("token", id))?;
    change.tx.revoke_token(token).await?;
    change
        .commit_as(by, "token revoke", &format!("token/{id}"))
        .await
}

fn details(token: Token) -> v1::Token {
    let state = match token.state(now()) {
        TokenState::Active => "active",
        TokenState::Spent => "spent",
        TokenState::Expired => "expired",
        TokenState::Revoked => "revoked",
    };
    let Token {
        id,
        labels,
        cluster,
        expires,
        uses,
        used,
        needs_approval,
        ..
    } = token;
    v1::Token {
        id,
        labels,
        cluster: cluster.map(|name| name.to_string()).unwrap_or_default(),
        expires,
        uses,
        used,
        state: state.to_owned(),
        needs_approval,
    }
}
