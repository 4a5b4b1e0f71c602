//! What operators have applied.

use super::{Result, Tx};
use crate::model::{HealthRule, Profile, ProfileName, RuleName, Secret, SecretRef};

impl Tx {
    /// By name, each with the time at which it was first applied.
    pub async fn dated_profiles(&mut self) -> Result<Vec<(Profile, i64)>> {
        let query = sqlx::query_as("SELECT name, created, sealed FROM profiles ORDER BY name");
        let rows: Vec<(String, i64, Vec<u8>)> = query.fetch_all(&mut *self.db).await?;
        rows.into_iter()
            .map(|(name, created, sealed)| Ok((self.key.open(&format!("profile/{name}"), sealed)?, created)))
            .collect()
    }

    pub async fn profiles(&mut self) -> Result<Vec<Profile>> {
        Ok(self.dated_profiles().await?.into_iter().map(|(profile, _)| profile).collect())
    }

    pub async fn profile(&mut self, name: &ProfileName) -> Result<Option<Profile>> {
        let query = sqlx::query_scalar("SELECT sealed FROM profiles WHERE name = $1").bind(name.as_str());
        query
            .fetch_optional(&mut *self.db)
            .await?
            .map(|sealed| self.key.open(&format!("profile/{name}"), sealed))
            .transpose()
    }

    pub async fn save_profile(&mut self, profile: &Profile, now: i64) -> Result<()> {
        let sealed = self.key.seal(&format!("profile/{}", profile.name), profile)?;
        let upsert =
            sqlx::query("INSERT INTO profiles VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET sealed = $3");
        upsert.bind(profile.name.as_str()).bind(now).bind(sealed).execute(&mut *self.db).await?;
        Ok(())
    }

    /// Whether there was one.
    pub async fn delete_profile(&mut self, name: &ProfileName) -> Result<bool> {
        Ok(sqlx::query("DELETE FROM profiles WHERE name = $1")
            .bind(name.as_str())
            .execute(&mut *self.db)
            .await?
            .rows_affected()
            > 0)
    }

    pub async fn secrets(&mut self) -> Result<Vec<Secret>> {
        let rows: Vec<(String, Vec<u8>)> =
            sqlx::query_as("SELECT id, sealed FROM secrets ORDER BY id").fetch_all(&mut *self.db).await?;
        rows.into_iter().map(|(id, sealed)| self.key.open(&format!("secret/{id}"), sealed)).collect()
    }

    pub async fn secret(&mut self, id: Option<&SecretRef>) -> Result<Option<Secret>> {
        let Some(id) = id else { return Ok(None) };
        let query = sqlx::query_scalar("SELECT sealed FROM secrets WHERE id = $1").bind(id.to_string());
        query
            .fetch_optional(&mut *self.db)
            .await?
            .map(|sealed| self.key.open(&format!("secret/{id}"), sealed))
            .transpose()
    }

    pub async fn save_secret(&mut self, secret: &Secret) -> Result<()> {
        let sealed = self.key.seal(&format!("secret/{}", secret.id), secret)?;
        let upsert = sqlx::query("INSERT INTO secrets VALUES ($1, $2) ON CONFLICT (id) DO UPDATE SET sealed = $2");
        upsert.bind(secret.id.to_string()).bind(sealed).execute(&mut *self.db).await?;
        Ok(())
    }

    /// Whether there was one.
    pub async fn delete_secret(&mut self, id: &SecretRef) -> Result<bool> {
        Ok(sqlx::query("DELETE FROM secrets WHERE id = $1")
            .bind(id.to_string())
            .execute(&mut *self.db)
            .await?
            .rows_affected()
            > 0)
    }

    /// By name.
    pub async fn rules(&mut self) -> Result<Vec<HealthRule>> {
        let rows: Vec<(String, Vec<u8>)> =
            sqlx::query_as("SELECT name, sealed FROM health_rules ORDER BY name").fetch_all(&mut *self.db).await?;
        rows.into_iter().map(|(name, sealed)| self.key.open(&format!("healthrule/{name}"), sealed)).collect()
    }

    pub async fn save_rule(&mut self, manifest: &HealthRule) -> Result<()> {
        let name = manifest.rule.name.as_str();
        let sealed = self.key.seal(&format!("healthrule/{name}"), manifest)?;
        let upsert =
            sqlx::query("INSERT INTO health_rules VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET sealed = $2");
        upsert.bind(name).bind(sealed).execute(&mut *self.db).await?;
        Ok(())
    }

    /// Whether there was one.
    pub async fn delete_rule(&mut self, name: &RuleName) -> Result<bool> {
        let delete = sqlx::query("DELETE FROM health_rules WHERE name = $1").bind(name.as_str());
        Ok(delete.execute(&mut *self.db).await?.rows_affected() > 0)
    }
}
