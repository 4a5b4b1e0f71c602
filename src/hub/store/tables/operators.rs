//! Who may connect: operators, join tokens, revoked keys and the CAs.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use towline_model::{ClusterName, Digest, Labels, Operator, OperatorName, Sensitive};

use super::db::{Record, args};
use super::tables::{KEYS, OPERATORS, REVOKED_KEYS, TOKENS};
use super::{CredentialKind, Result, Store, Tx};

const AUTHORITIES: &str = "key/authorities";
/// The ids of the tokens and the keys of the operators that there were when the newest CA was made.
const EARLIER_CREDENTIALS: &str = "earlier-credentials";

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
    /// A site that uses it waits for an operator.
    pub needs_approval: bool,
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

fn operator(row: &Record) -> Result<Operator> {
    Ok(Operator {
        name: row.text(1)?.parse()?,
        rank: row.text(2)?.parse()?,
    })
}

fn token(row: &Record) -> Result<Token> {
    Ok(serde_json::from_str(row.text(2)?)?)
}

impl Store {
    /// Whether the database holds neither a hub nor what is left of one. It fails if a table is missing.
    pub async fn is_blank(&self) -> Result<bool> {
        let mut tx = self.transaction(self.pools.read().await?);
        tx.check_schema().await?;
        tx.is_blank().await
    }

    /// Whether the data key opens none of the hub's own keys, and the setting `name` is not its `fingerprint`. One of
    /// the two alone is damage, and both are another hub's key.
    pub async fn has_foreign_key(&self, name: &str, fingerprint: &str) -> Result<bool> {
        let mut db = self.pools.read().await?;
        let noted = super::history::unchecked_setting(&mut db, name).await?;
        if noted.is_none_or(|noted| noted == fingerprint) {
            return Ok(false);
        }
        let keys: Vec<(String, Vec<u8>)> = db.all("SELECT name, sealed FROM keys", args![]).await?;
        Ok(keys.into_iter().all(|(name, sealed)| {
            self.key
                .open::<serde::de::IgnoredAny>(&name, sealed)
                .is_err()
        }))
    }
}

impl Tx {
    pub async fn add_operator(
        &mut self,
        key: Digest,
        Operator { name, rank }: &Operator,
        now: i64,
    ) -> Result<()> {
        self.put_row(&OPERATORS, args![key, name.as_str(), rank.to_string(), now])
            .await
    }

    /// Whether there were any.
    pub async fn revoke_operators_named(&mut self, name: &OperatorName) -> Result<bool> {
        let mut has_any = false;
        for row in self.checked_rows(&OPERATORS, None).await? {
            if row.text(1)? == name.as_str() {
                self.revoke_operator(row.text(0)?).await?;
                has_any = true;
            }
        }
        Ok(has_any)
    }

    async fn revoke_operator(&mut self, key: &str) -> Result<()> {
        self.revoke_key(key.parse()?).await?;
        self.forget_unconfirmed(CredentialKind::Operator, key)
            .await?;
        self.delete_keys(&OPERATORS, args![key]).await
    }

    pub async fn operator(&mut self, key: Digest) -> Result<Option<Operator>> {
        self.checked_row(&OPERATORS, args![key])
            .await?
            .as_ref()
            .map(operator)
            .transpose()
    }

    /// By name, each with when its newest config was made.
    pub async fn operators(&mut self) -> Result<Vec<(Operator, i64)>> {
        let mut newest = BTreeMap::new();
        for row in self.checked_rows(&OPERATORS, None).await? {
            let Operator { name, rank } = operator(&row)?;
            let created = newest.entry((name, rank)).or_insert(i64::MIN);
            *created = row.int(3)?.max(*created);
        }
        Ok(newest
            .into_iter()
            .map(|((name, rank), created)| (Operator { name, rank }, created))
            .collect())
    }

    pub async fn revoke_key(&mut self, key: Digest) -> Result<()> {
        self.note_revocation().await?;
        self.put_row(&REVOKED_KEYS, args![key]).await
    }

    pub async fn is_revoked(&mut self, key: Digest) -> Result<bool> {
        Ok(self.checked_row(&REVOKED_KEYS, args![key]).await?.is_some())
    }

    /// Every enrolment and approval spends a use through this, so it is where an unconfirmed token is refused.
    pub async fn save_token(&mut self, token: &Token) -> Result<()> {
        self.require_confirmed_token(&token.id).await?;
        self.put_row(
            &TOKENS,
            args![&token.id, token.created, serde_json::to_string(token)?],
        )
        .await
    }

    /// The sites that wait with it are dropped.
    pub async fn revoke_token(&mut self, token: Token) -> Result<()> {
        self.note_revocation().await?;
        self.forget_unconfirmed(CredentialKind::Token, &token.id)
            .await?;
        self.drop_applicants_of(&token.id).await?;
        self.save_token(&Token {
            revoked: true,
            ..token
        })
        .await
    }

    pub async fn token(&mut self, id: &str) -> Result<Option<Token>> {
        self.checked_row(&TOKENS, args![id])
            .await?
            .as_ref()
            .map(token)
            .transpose()
    }

    /// Oldest first.
    pub async fn tokens(&mut self) -> Result<Vec<Token>> {
        let mut tokens = self
            .checked_rows(&TOKENS, None)
            .await?
            .iter()
            .map(token)
            .collect::<Result<Vec<_>>>()?;
        tokens.sort_by_key(|token| token.created);
        Ok(tokens)
    }

    /// For when a new CA is made.
    pub async fn mark_credentials_as_earlier(&mut self) -> Result<()> {
        let mut ids = Vec::new();
        for table in [&TOKENS, &OPERATORS] {
            for row in self.checked_rows(table, None).await? {
                ids.push(row.text(0)?.to_owned());
            }
        }
        self.set_setting(EARLIER_CREDENTIALS, &ids.join(" ")).await
    }

    /// For when the earlier CAs are retired, and these no longer work.
    pub async fn revoke_earlier_credentials(&mut self) -> Result<()> {
        for id in self
            .setting(EARLIER_CREDENTIALS)
            .await?
            .unwrap_or_default()
            .split_whitespace()
        {
            match self.token(id).await? {
                Some(token) => self.revoke_token(token).await?,
                None if id.parse::<Digest>().is_ok() => self.revoke_operator(id).await?,
                // A token that has expired and was collected.
                None => {}
            }
        }
        self.note_revocation().await?;
        self.set_setting(EARLIER_CREDENTIALS, "").await
    }

    /// In PEM with their keys, oldest first. The last is the one that issues. None before the first start.
    pub async fn authorities(&mut self) -> Result<Vec<Sensitive<String>>> {
        Ok(self.own_key(AUTHORITIES).await?.unwrap_or_default())
    }

    pub async fn save_authorities(&mut self, authorities: &[Sensitive<String>]) -> Result<()> {
        self.save_own_key(AUTHORITIES, &authorities).await
    }

    pub(super) async fn own_key<T: DeserializeOwned>(&mut self, name: &str) -> Result<Option<T>> {
        let row = self.checked_row(&KEYS, args![name]).await?;
        row.map(|row| self.key.open(name, row.into_sealed()?))
            .transpose()
    }

    pub(super) async fn save_own_key(
        &mut self,
        name: &str,
        key: &(impl Serialize + Sync),
    ) -> Result<()> {
        self.change_inputs();
        self.put_row(&KEYS, args![name, self.key.seal(name, key)?])
            .await
    }
}
