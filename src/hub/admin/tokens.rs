//! `token create`, `list` and `revoke`.

use towline_link::trust::JoinToken;
use towline_link::wire::v1::{
    self, CreateTokenRequest, CreateTokenResponse, ListTokensResponse, RevokeTokenRequest,
    RevokeTokenResponse,
};
use towline_model::text::counted;
use towline_model::{Operator, check_labels};

use super::common::format_labels;
use crate::error::{CommandError, Result};
use crate::hub::Hub;
use crate::store::{StoredToken, TokenState};

const MAX_TTL_SECONDS: u64 = 10 * 366 * 86_400;

/// Makes a join token. Its secret is only in the response, since the hub stores just a hash.
pub async fn create(
    hub: &Hub,
    operator: &Operator,
    request: CreateTokenRequest,
) -> Result<CreateTokenResponse> {
    check_labels(&request.labels)?;
    if request.uses == 0 || !(1..=MAX_TTL_SECONDS).contains(&request.ttl_seconds) {
        return Err(CommandError::TokenLimitsOutOfRange.into());
    }
    let cluster = match request.cluster.as_str() {
        "" => None,
        name => Some(name.parse()?),
    };

    let secret = JoinToken::generate(hub.keys.current().authorities.current.fingerprint());
    let now = hub.clock.now();
    let token = StoredToken {
        id: secret.id.clone(),
        hash: secret.hash(),
        labels: request.labels,
        cluster,
        created: now,
        expires: now + request.ttl_seconds as i64,
        max_uses: request.uses,
        times_used: 0,
        revoked: false,
        needs_approval: request.needs_approval,
    };

    let mut change = hub.reconciler.begin().await?;
    change.tx.save_token(&token).await?;
    change
        .commit_as(operator, "token create", &audit_subject(&token))
        .await?;
    Ok(CreateTokenResponse {
        token: secret.expose(),
        details: Some(token_message(token, hub.clock.now())),
        hub_urls: hub.addresses.for_clients(),
    })
}

fn audit_subject(token: &StoredToken) -> String {
    let scope = match &token.cluster {
        Some(name) => format!("cluster/{name}"),
        None => counted(token.max_uses as usize, "cluster"),
    };
    format!(
        "token/{} for {scope} {}",
        token.id,
        format_labels(&token.labels)
    )
}

/// Lists the tokens, without their secrets.
pub async fn list(hub: &Hub) -> Result<Vec<ListTokensResponse>> {
    let mut tx = hub.store.read().await?;
    let now = hub.clock.now();
    let mut responses = Vec::new();
    for token in tx.tokens().await? {
        let is_unconfirmed =
            token.state(now) == TokenState::Active && !tx.is_token_confirmed(&token.id).await?;
        let mut message = token_message(token, now);
        if is_unconfirmed {
            message.state = "unconfirmed".to_owned();
        }
        responses.push(ListTokensResponse {
            token: Some(message),
        });
    }
    Ok(responses)
}

/// Revokes a token. The sites that have enrolled with it stay.
pub async fn revoke(
    hub: &Hub,
    operator: &Operator,
    request: RevokeTokenRequest,
) -> Result<RevokeTokenResponse> {
    let id = &request.id;
    let mut change = hub.reconciler.begin().await?;
    // PostgreSQL refuses a text with a NUL in it.
    let Some(token) = change.tx.token(&id.replace('\0', "")).await? else {
        return Err(CommandError::not_found("token", id, []).into());
    };
    change.tx.revoke_token(token).await?;
    let subject = format!("token/{id}");
    change.commit_as(operator, "token revoke", &subject).await?;
    Ok(RevokeTokenResponse {})
}

fn token_message(token: StoredToken, now: i64) -> v1::Token {
    let state = match token.state(now) {
        TokenState::Active => "active",
        TokenState::Spent => "spent",
        TokenState::Expired => "expired",
        TokenState::Revoked => "revoked",
    };
    v1::Token {
        id: token.id,
        labels: token.labels,
        cluster: token
            .cluster
            .map(|name| name.to_string())
            .unwrap_or_default(),
        expires: token.expires,
        uses: token.max_uses,
        used: token.times_used,
        state: state.to_owned(),
        needs_approval: token.needs_approval,
    }
}
