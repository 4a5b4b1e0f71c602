//! Join tokens, with which sites enrol.

use serde::{Deserialize, Serialize};
use towline_model::{ClusterName, Digest, Labels};

use crate::store::connection::{Record, args};
use crate::store::schema::TOKENS;
use crate::store::{CredentialKind, Result, Tx};

const BODY_COLUMN: usize = 2;

/// A join token, without its secret.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredToken {
    pub id: String,
    /// The digest of the token's secret.
    pub hash: Digest,
    /// The labels that a cluster gets when it enrols with this token.
    pub labels: Labels,
    /// The only name under which a site may enrol with it. With `None`, the site chooses its name.
    pub cluster: Option<ClusterName>,
    pub created: i64,
    pub expires: i64,
    /// How many enrolments the token allows.
    #[serde(rename = "uses")]
    pub max_uses: u32,
    /// How many enrolments it has been used for.
    #[serde(rename = "used")]
    pub times_used: u32,
    pub revoked: bool,
    /// Whether a site that uses it waits for an operator's approval.
    pub needs_approval: bool,
}

/// Whether a token can still be used, and if not, why.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenState {
    Active,
    /// It has no uses left.
    Spent,
    Expired,
    Revoked,
}

impl StoredToken {
    /// Returns the token's state at the time `now`.
    pub fn state(&self, now: i64) -> TokenState {
        if self.revoked {
            TokenState::Revoked
        } else if self.times_used >= self.max_uses {
            TokenState::Spent
        } else if now >= self.expires {
            TokenState::Expired
        } else {
            TokenState::Active
        }
    }

    fn from_row(row: &Record) -> Result<Self> {
        Ok(serde_json::from_str(row.text(BODY_COLUMN)?)?)
    }
}

impl Tx {
    /// Returns the token that has this id, whatever its state.
    pub async fn token(&mut self, id: &str) -> Result<Option<StoredToken>> {
        let row = self.checked_row(&TOKENS, args![id]).await?;
        row.as_ref().map(StoredToken::from_row).transpose()
    }

    /// Returns every token, oldest first.
    pub async fn tokens(&mut self) -> Result<Vec<StoredToken>> {
        let mut tokens = Vec::new();
        for row in self.checked_rows(&TOKENS).await? {
            tokens.push(StoredToken::from_row(&row)?);
        }
        tokens.sort_by_key(|token| token.created);
        Ok(tokens)
    }

    /// Creates or replaces a token. Every enrolment and approval records its use of a token through
    /// this method, so this is where an unconfirmed token is refused.
    pub async fn save_token(&mut self, token: &StoredToken) -> Result<()> {
        self.require_confirmed_token(&token.id).await?;
        let body = serde_json::to_string(token)?;
        self.put_row(&TOKENS, args![&token.id, token.created, body])
            .await
    }

    /// Revokes a token, and deletes the applicants that used it.
    pub async fn revoke_token(&mut self, mut token: StoredToken) -> Result<()> {
        self.note_revocation().await?;
        self.forget_unconfirmed(CredentialKind::Token, &token.id)
            .await?;
        self.delete_applicants_with_token(&token.id).await?;

        token.revoked = true;
        self.save_token(&token).await
    }
}
