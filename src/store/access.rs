//! Who may connect: operators, join tokens and revoked keys.

use serde::{Deserialize, Serialize};

use super::{Result, Tx};
use crate::model::{ClusterName, Digest, Labels};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Token {
    pub id: String,
    pub hash: Digest,
    pub labels: Labels,
    pub cluster: Option<ClusterName>,
    pub created: i64,
    pub expires: i64,
    pub uses: u32,
    pub used: u32,
    pub revoked: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TokenState {
    Active,
    Spent,
    Expired,
    Revoked,
}

impl Token {
    pub fn state(&self, now: i64) -> TokenState {
        match self {
            _ if self.revoked => TokenState::Revoked,
            _ if self.used >= self.uses => TokenState::Spent,
            _ if now >= self.expires => TokenState::Expired,
            _ => TokenState::Active,
        }
    }
}

impl Tx {
    pub async fn add_operator(&mut self, key: Digest, name: &str, now: i64) -> Result<()> {
        sqlx::query("INSERT INTO operators VALUES ($1, $2, $3)")
            .bind(key.to_string())
            .bind(name)
            .bind(now)
            .execute(&mut *self.db)
            .await?;
        Ok(())
    }

    pub async fn revoke_operators_named(&mut self, name: &str) -> Result<()> {
        sqlx::query("DELETE FROM operators WHERE name = $1").bind(name).execute(&mut *self.db).await?;
        Ok(())
    }

    pub async fn is_operator(&mut self, key: Digest) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM operators WHERE key_fingerprint = $1").bind(key.to_string());
        Ok(query.fetch_optional(&mut *self.db).await?.is_some())
    }

    pub async fn revoke_key(&mut self, key: Digest) -> Result<()> {
        sqlx::query("INSERT INTO revoked_keys VALUES ($1) ON CONFLICT DO NOTHING")
            .bind(key.to_string())
            .execute(&mut *self.db)
            .await?;
        Ok(())
    }

    pub async fn is_revoked(&mut self, key: Digest) -> Result<bool> {
        let query = sqlx::query("SELECT 1 FROM revoked_keys WHERE key_fingerprint = $1").bind(key.to_string());
        Ok(query.fetch_optional(&mut *self.db).await?.is_some())
    }

    pub async fn save_token(&mut self, token: &Token) -> Result<()> {
        let upsert = sqlx::query("INSERT INTO tokens VALUES ($1, $2, $3) ON CONFLICT (id) DO UPDATE SET body = $3");
        upsert.bind(&token.id).bind(token.created).bind(serde_json::to_string(token)?).execute(&mut *self.db).await?;
        Ok(())
    }

    pub async fn token(&mut self, id: &str) -> Result<Option<Token>> {
        let body: Option<String> =
            sqlx::query_scalar("SELECT body FROM tokens WHERE id = $1").bind(id).fetch_optional(&mut *self.db).await?;
        Ok(body.as_deref().map(serde_json::from_str).transpose()?)
    }

    pub async fn tokens(&mut self) -> Result<Vec<Token>> {
        let bodies: Vec<String> =
            sqlx::query_scalar("SELECT body FROM tokens ORDER BY created, id").fetch_all(&mut *self.db).await?;
        bodies.iter().map(|body| Ok(serde_json::from_str(body)?)).collect()
    }
}
