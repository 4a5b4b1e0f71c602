//! Credentials that wait for confirmation after a restore.
//!
//! A restored hub cannot know what was revoked since the backup. So every site, operator config and
//! join token becomes unconfirmed, and is refused until an admin at the hub confirms it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use towline_model::Digest;

use super::clusters::cluster_from_row;
use super::operators::OperatorRow;
use super::settings::unchecked_setting;
use super::tokens::StoredToken;
use crate::store::commit_log::CommitFlags;
use crate::store::connection::{SqlTx, args};
use crate::store::schema::{CLUSTERS, UNCONFIRMED};
use crate::store::{Cluster, CredentialKind, Error, Result, Tx};

/// The setting that is not empty from a restore until the first site is confirmed.
const AWAITS_CONFIRMATION: &str = "history/awaits-confirmation";
const SITE_WARNING: &str =
    "unconfirmed: the hub was restored, and refuses this site until `towline hub confirm`";

const ID_COLUMN: usize = 0;
const KEY_COLUMN: usize = 1;
/// The value of the key column for operator configs, tokens, and clusters that have no key.
const NO_KEY: &str = "";

/// Returns a credential's id in the table. `identifier` is a cluster's name, an operator config's
/// key fingerprint or a token's id.
fn credential_id(kind: CredentialKind, identifier: impl fmt::Display) -> String {
    format!("{kind}/{identifier}")
}

fn key_column_of(cluster: &Cluster) -> String {
    cluster.key.map_or_else(|| NO_KEY.to_owned(), String::from)
}

fn format_time(unix_seconds: i64) -> String {
    let time = jiff::Timestamp::from_second(unix_seconds).unwrap_or_default();
    time.to_string()
}

/// A site, an operator config or a token that waits to be confirmed. It displays as `KIND/NAME`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct UnconfirmedCredential {
    pub kind: CredentialKind,
    /// A cluster's name, an operator's name or a token's id. Several operator configs can have the
    /// same name.
    pub name: String,
    /// Text that helps an admin to recognise the credential.
    pub details: String,
    id: String,
}

impl UnconfirmedCredential {
    fn for_cluster(cluster: &Cluster) -> Self {
        Self {
            kind: CredentialKind::Cluster,
            name: cluster.name.to_string(),
            details: match cluster.key {
                Some(key) => format!("key {key}"),
                None => "no key yet".to_owned(),
            },
            id: credential_id(CredentialKind::Cluster, &cluster.name),
        }
    }

    fn for_operator(row: OperatorRow) -> Self {
        Self {
            kind: CredentialKind::Operator,
            name: row.name,
            details: format!("{}, made {}", row.role, format_time(row.created)),
            id: credential_id(CredentialKind::Operator, &row.key_fingerprint),
        }
    }

    fn for_token(token: &StoredToken) -> Self {
        let expiry = format_time(token.expires);
        Self {
            kind: CredentialKind::Token,
            name: token.id.clone(),
            details: format!(
                "used {} of {}, until {expiry}",
                token.times_used, token.max_uses
            ),
            id: credential_id(CredentialKind::Token, &token.id),
        }
    }
}

impl fmt::Display for UnconfirmedCredential {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// What the cache keeps about unconfirmed sites, so that a confirmed agent's call needs no query.
#[derive(Default)]
pub struct UnconfirmedSites {
    /// The fingerprints of the unconfirmed sites' keys.
    pub keys: BTreeSet<Digest>,
    /// Whether there are unconfirmed sites, and none has been confirmed since the restore.
    pub is_none_confirmed: bool,
}

impl UnconfirmedSites {
    /// Reads the present state from the database, without checking it.
    pub async fn read(db: &mut SqlTx) -> Result<Self> {
        let select = "SELECT key_fingerprint FROM unconfirmed WHERE key_fingerprint <> ''";
        let mut keys = BTreeSet::new();
        for (key,) in db.fetch_all::<(String,)>(select, args![]).await? {
            keys.insert(key.parse()?);
        }

        let setting = unchecked_setting(db, AWAITS_CONFIRMATION).await?;
        let awaits_confirmation = setting.is_some_and(|value| !value.is_empty());
        Ok(Self {
            is_none_confirmed: awaits_confirmation && !keys.is_empty(),
            keys,
        })
    }
}

impl Tx {
    /// Makes every site, every operator config and every token that has uses left unconfirmed.
    pub(in crate::store) async fn unconfirm_all(&mut self) -> Result<()> {
        let mut rows = Vec::new();
        self.edit_stored_clusters(|cluster| {
            let id = credential_id(CredentialKind::Cluster, &cluster.name);
            rows.push(args![id, key_column_of(cluster)]);
            // This shows among the cluster's warnings, until the site's next report replaces it.
            cluster.agent.outage = SITE_WARNING.to_owned();
        })
        .await?;
        for operator in self.operator_rows().await? {
            let id = credential_id(CredentialKind::Operator, &operator.key_fingerprint);
            rows.push(args![id, NO_KEY]);
        }
        for token in self.tokens().await? {
            if !token.revoked && token.times_used < token.max_uses {
                let id = credential_id(CredentialKind::Token, &token.id);
                rows.push(args![id, NO_KEY]);
            }
        }

        self.delete_where(&UNCONFIRMED, "TRUE", args![]).await?;
        self.put_rows(&UNCONFIRMED, rows).await?;
        self.set_setting(AWAITS_CONFIRMATION, "yes").await
    }

    /// Returns the key column of an unconfirmed credential, or `None` if it is not unconfirmed.
    async fn key_at_restore(&mut self, id: &str) -> Result<Option<String>> {
        // The table is nearly always empty, which its checksum shows without a query.
        if let Some(sums) = &self.checksums().await?.sums
            && sums.of_table(&UNCONFIRMED).rows == 0
        {
            return Ok(None);
        }
        let Some(row) = self.checked_row(&UNCONFIRMED, args![id]).await? else {
            return Ok(None);
        };
        Ok(Some(row.text(KEY_COLUMN)?.to_owned()))
    }

    /// Fails if the cluster's site is unconfirmed. A site that has taken the name since the
    /// restore, with another key, was admitted by an operator and needs no confirmation.
    pub async fn require_confirmed_site(&mut self, cluster: &Cluster) -> Result<()> {
        let id = credential_id(CredentialKind::Cluster, &cluster.name);
        if self.key_at_restore(&id).await? == Some(key_column_of(cluster)) {
            let name = cluster.name.to_string();
            return Err(Error::Unconfirmed(CredentialKind::Cluster, name));
        }
        Ok(())
    }

    /// Returns `false` if the operator config with this key waits for confirmation.
    pub async fn is_operator_confirmed(&mut self, key: Digest) -> Result<bool> {
        let id = credential_id(CredentialKind::Operator, key);
        Ok(self.key_at_restore(&id).await?.is_none())
    }

    /// Returns `false` if the token waits for confirmation.
    pub async fn is_token_confirmed(&mut self, token_id: &str) -> Result<bool> {
        let id = credential_id(CredentialKind::Token, token_id);
        Ok(self.key_at_restore(&id).await?.is_none())
    }

    /// Fails if the token waits for confirmation.
    pub(super) async fn require_confirmed_token(&mut self, token_id: &str) -> Result<()> {
        if !self.is_token_confirmed(token_id).await? {
            return Err(Error::Unconfirmed(
                CredentialKind::Token,
                token_id.to_owned(),
            ));
        }
        Ok(())
    }

    /// Takes a revoked or deleted credential off the list, so that whatever takes its name later
    /// needs no confirmation.
    pub(in crate::store) async fn forget_unconfirmed(
        &mut self,
        kind: CredentialKind,
        identifier: &str,
    ) -> Result<()> {
        let id = credential_id(kind, identifier);
        if self.key_at_restore(&id).await?.is_some() {
            self.flags |= CommitFlags::CONFIRMATIONS;
            self.delete_keys(&UNCONFIRMED, args![id]).await?;
        }
        Ok(())
    }

    /// Returns the credentials that wait for confirmation, sorted by kind and name.
    pub async fn unconfirmed_credentials(&mut self) -> Result<Vec<UnconfirmedCredential>> {
        let mut keys_by_id = BTreeMap::new();
        for row in self.checked_rows(&UNCONFIRMED).await? {
            let id = row.text(ID_COLUMN)?.to_owned();
            keys_by_id.insert(id, row.text(KEY_COLUMN)?.to_owned());
        }
        if keys_by_id.is_empty() {
            return Ok(Vec::new());
        }

        let mut credentials = Vec::new();
        for row in self.checked_rows(&CLUSTERS).await? {
            let cluster = cluster_from_row(&row)?;
            let credential = UnconfirmedCredential::for_cluster(&cluster);
            if keys_by_id.get(&credential.id) == Some(&key_column_of(&cluster)) {
                credentials.push(credential);
            }
        }
        for operator in self.operator_rows().await? {
            credentials.push(UnconfirmedCredential::for_operator(operator));
        }
        for token in self.tokens().await? {
            credentials.push(UnconfirmedCredential::for_token(&token));
        }

        credentials.retain(|credential| keys_by_id.contains_key(&credential.id));
        credentials.sort();
        Ok(credentials)
    }

    /// Confirms credentials, so that they work again.
    pub async fn confirm(&mut self, credentials: &[UnconfirmedCredential]) -> Result<()> {
        let mut ids = Vec::new();
        let mut cluster_names = BTreeSet::new();
        for credential in credentials {
            ids.push(credential.id.as_str().into());
            if credential.kind == CredentialKind::Cluster {
                cluster_names.insert(credential.name.as_str());
            }
        }

        self.flags |= CommitFlags::CONFIRMATIONS;
        self.delete_keys(&UNCONFIRMED, ids).await?;
        if cluster_names.is_empty() {
            return Ok(());
        }

        self.set_setting(AWAITS_CONFIRMATION, "").await?;
        self.edit_stored_clusters(|cluster| {
            if cluster_names.contains(cluster.name.as_str()) {
                cluster.agent.outage.clear();
            }
        })
        .await
    }
}
