//! Operator configs, and the keys that have been revoked.
//!
//! Each config has a key of its own and a row of its own. Several configs can have the same
//! operator's name.

use std::collections::{BTreeMap, BTreeSet};

use towline_model::{Digest, Operator, OperatorName};

use crate::store::connection::{Record, args};
use crate::store::schema::{OPERATORS, REVOKED_KEYS};
use crate::store::{CredentialKind, Result, Tx};

/// A row of the table `operators`, as it is stored.
pub(super) struct OperatorRow {
    pub key_fingerprint: String,
    pub name: String,
    pub role: String,
    pub created: i64,
}

impl OperatorRow {
    fn from_row(row: &Record) -> Result<Self> {
        Ok(Self {
            key_fingerprint: row.text(0)?.to_owned(),
            name: row.text(1)?.to_owned(),
            role: row.text(2)?.to_owned(),
            created: row.int(3)?,
        })
    }

    fn operator(&self) -> Result<Operator> {
        Ok(Operator {
            name: self.name.parse()?,
            role: self.role.parse()?,
        })
    }
}

impl Tx {
    /// Stores the operator config whose key has this fingerprint.
    pub async fn add_operator(&mut self, key: Digest, operator: &Operator, now: i64) -> Result<()> {
        let row = args![key, operator.name.as_str(), operator.role.to_string(), now];
        self.put_row(&OPERATORS, row).await
    }

    /// Returns the operator whose config has this key.
    pub async fn operator(&mut self, key: Digest) -> Result<Option<Operator>> {
        let Some(row) = self.checked_row(&OPERATORS, args![key]).await? else {
            return Ok(None);
        };
        Ok(Some(OperatorRow::from_row(&row)?.operator()?))
    }

    /// Returns each pair of a name and a role once, sorted by name, with the time at which its
    /// newest config was made.
    pub async fn operators(&mut self) -> Result<Vec<(Operator, i64)>> {
        let mut newest_configs = BTreeMap::new();
        for row in self.operator_rows().await? {
            let operator = row.operator()?;
            let newest = newest_configs
                .entry((operator.name, operator.role))
                .or_insert(row.created);
            *newest = row.created.max(*newest);
        }
        Ok(newest_configs
            .into_iter()
            .map(|((name, role), created)| (Operator { name, role }, created))
            .collect())
    }

    /// Returns a row for every operator config.
    pub(super) async fn operator_rows(&mut self) -> Result<Vec<OperatorRow>> {
        let rows = self.checked_rows(&OPERATORS).await?;
        rows.iter().map(OperatorRow::from_row).collect()
    }

    /// Revokes every config of an operator, and returns whether there were any.
    pub async fn revoke_operators_named(&mut self, name: &OperatorName) -> Result<bool> {
        let mut has_revoked = false;
        for row in self.operator_rows().await? {
            if row.name == name.as_str() {
                self.revoke_operator(&row.key_fingerprint).await?;
                has_revoked = true;
            }
        }
        Ok(has_revoked)
    }

    /// Revokes one config's key, and deletes the config.
    pub(super) async fn revoke_operator(&mut self, key_fingerprint: &str) -> Result<()> {
        self.revoke_key(key_fingerprint.parse()?).await?;
        self.forget_unconfirmed(CredentialKind::Operator, key_fingerprint)
            .await?;
        self.delete_keys(&OPERATORS, args![key_fingerprint]).await
    }

    /// Revokes a site's or an operator's key for good.
    pub async fn revoke_key(&mut self, key: Digest) -> Result<()> {
        self.revoke_keys(BTreeSet::from([key])).await
    }

    /// Works like [`Self::revoke_key`] for each of `keys`.
    pub async fn revoke_keys(&mut self, keys: BTreeSet<Digest>) -> Result<()> {
        if keys.is_empty() {
            return Ok(());
        }
        self.note_revocation().await?;
        let rows = keys.into_iter().map(|key| args![key]).collect();
        self.put_rows(&REVOKED_KEYS, rows).await
    }

    /// Returns whether the key with this fingerprint has been revoked.
    pub async fn is_revoked(&mut self, key: Digest) -> Result<bool> {
        Ok(self.checked_row(&REVOKED_KEYS, args![key]).await?.is_some())
    }
}
