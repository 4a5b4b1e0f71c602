//! After a restore the hub cannot know what was revoked since the backup. Every site, operator config and join token is
//! then unconfirmed, and is refused until an admin at the hub confirms it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use towline_model::Digest;

use super::db::{Db, args};
use super::history::{stored_cluster, unchecked_setting};
use super::tables::{CLUSTERS, OPERATORS, UNCONFIRMED};
use super::{Cluster, Error, Result, Tx, mirror};

/// The setting that is not empty from a restore until the first site is confirmed.
const AWAITS_CONFIRMATION: &str = "history/awaits-confirmation";
const SITE_WARNING: &str =
    "unconfirmed: the hub was restored, and refuses this site until `towline hub confirm`";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum CredentialKind {
    Cluster,
    Operator,
    Token,
}

impl fmt::Display for CredentialKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cluster => "cluster",
            Self::Operator => "operator",
            Self::Token => "token",
        })
    }
}

/// A site, an operator config or a token that waits to be confirmed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unconfirmed {
    pub kind: CredentialKind,
    /// Several configs can have one operator's name.
    pub name: String,
    /// What helps an admin to recognise it.
    pub details: String,
    id: String,
}

impl fmt::Display for Unconfirmed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

/// What the mirror keeps of this, so that a confirmed agent's call reads nothing.
#[derive(Default)]
pub struct UnconfirmedSites {
    pub keys: BTreeSet<Digest>,
    /// No site has been confirmed since the restore.
    pub are_all: bool,
}

impl UnconfirmedSites {
    pub async fn read(db: &mut Db) -> Result<Self> {
        let select = "SELECT key_fingerprint FROM unconfirmed WHERE key_fingerprint <> ''";
        let mut keys = BTreeSet::new();
        for (key,) in db.all::<(String,)>(select, args![]).await? {
            keys.insert(key.parse()?);
        }
        let awaits = unchecked_setting(db, AWAITS_CONFIRMATION)
            .await?
            .is_some_and(|value| !value.is_empty());
        Ok(Self {
            are_all: awaits && !keys.is_empty(),
            keys,
        })
    }
}

fn id(kind: CredentialKind, name: impl fmt::Display) -> String {
    format!("{kind}/{name}")
}

fn key_text(cluster: &Cluster) -> String {
    cluster.key.map(String::from).unwrap_or_default()
}

fn date(seconds: i64) -> String {
    jiff::Timestamp::from_second(seconds)
        .unwrap_or_default()
        .to_string()
}

impl Tx {
    pub(super) async fn unconfirm_all(&mut self) -> Result<()> {
        let mut rows = Vec::new();
        self.edit_stored_clusters(|cluster| {
            rows.push(args![
                id(CredentialKind::Cluster, &cluster.name),
                key_text(cluster)
            ]);
            // This is shown among the cluster's warnings, until the site's next word replaces it.
            cluster.agent.outage = SITE_WARNING.to_owned();
        })
        .await?;
        for operator in self.checked_rows(&OPERATORS, None).await? {
            rows.push(args![id(CredentialKind::Operator, operator.text(0)?), ""]);
        }
        for token in self.tokens().await? {
            if !token.revoked && token.used < token.uses {
                rows.push(args![id(CredentialKind::Token, &token.id), ""]);
            }
        }
        self.delete_where(&UNCONFIRMED, "TRUE", args![]).await?;
        self.put_rows(&UNCONFIRMED, rows).await?;
        self.set_setting(AWAITS_CONFIRMATION, "yes").await
    }

    /// The key that it had at the restore, if it is unconfirmed.
    async fn unconfirmed_key(&mut self, id: String) -> Result<Option<String>> {
        let sums = &self.checksums().await?.sums;
        if sums
            .as_ref()
            .is_some_and(|sums| sums.of_table(&UNCONFIRMED).rows == 0)
        {
            return Ok(None);
        }
        let row = self.checked_row(&UNCONFIRMED, args![id]).await?;
        row.map(|row| row.text(1).map(str::to_owned)).transpose()
    }

    /// A site that has since taken the name with another key was admitted by an operator, and is not in doubt.
    pub async fn require_confirmed_site(&mut self, cluster: &Cluster) -> Result<()> {
        let key = self
            .unconfirmed_key(id(CredentialKind::Cluster, &cluster.name))
            .await?;
        if key == Some(key_text(cluster)) {
            return Err(Error::Unconfirmed(
                CredentialKind::Cluster,
                cluster.name.to_string(),
            ));
        }
        Ok(())
    }

    pub async fn is_operator_confirmed(&mut self, key: Digest) -> Result<bool> {
        Ok(self
            .unconfirmed_key(id(CredentialKind::Operator, key))
            .await?
            .is_none())
    }

    pub async fn is_token_confirmed(&mut self, token_id: &str) -> Result<bool> {
        Ok(self
            .unconfirmed_key(id(CredentialKind::Token, token_id))
            .await?
            .is_none())
    }

    pub(super) async fn require_confirmed_token(&mut self, token_id: &str) -> Result<()> {
        if self.is_token_confirmed(token_id).await? {
            Ok(())
        } else {
            Err(Error::Unconfirmed(
                CredentialKind::Token,
                token_id.to_owned(),
            ))
        }
    }

    /// For one that is revoked or deleted, so that whatever takes its name is not in doubt.
    pub(super) async fn forget_unconfirmed(
        &mut self,
        kind: CredentialKind,
        name: &str,
    ) -> Result<()> {
        if self.unconfirmed_key(id(kind, name)).await?.is_some() {
            self.subjects |= mirror::CONFIRMATIONS;
            self.delete_keys(&UNCONFIRMED, args![id(kind, name)])
                .await?;
        }
        Ok(())
    }

    /// By kind and name.
    pub async fn unconfirmed(&mut self) -> Result<Vec<Unconfirmed>> {
        let mut keys = BTreeMap::new();
        for row in self.checked_rows(&UNCONFIRMED, None).await? {
            keys.insert(row.text(0)?.to_owned(), row.text(1)?.to_owned());
        }
        let mut found = Vec::new();
        if keys.is_empty() {
            return Ok(found);
        }
        for row in self.checked_rows(&CLUSTERS, None).await? {
            let cluster = stored_cluster(&row)?;
            let kind = CredentialKind::Cluster;
            let id = id(kind, &cluster.name);
            if keys.get(&id) == Some(&key_text(&cluster)) {
                let details = cluster
                    .key
                    .map_or_else(|| "no key yet".to_owned(), |key| format!("key {key}"));
                found.push(Unconfirmed {
                    kind,
                    name: cluster.name.to_string(),
                    details,
                    id,
                });
            }
        }
        for row in self.checked_rows(&OPERATORS, None).await? {
            let kind = CredentialKind::Operator;
            let details = format!("{}, made {}", row.text(2)?, date(row.int(3)?));
            found.push(Unconfirmed {
                kind,
                name: row.text(1)?.to_owned(),
                details,
                id: id(kind, row.text(0)?),
            });
        }
        for token in self.tokens().await? {
            let kind = CredentialKind::Token;
            let details = format!(
                "used {} of {}, until {}",
                token.used,
                token.uses,
                date(token.expires)
            );
            found.push(Unconfirmed {
                kind,
                id: id(kind, &token.id),
                name: token.id,
                details,
            });
        }
        found.retain(|one| keys.contains_key(&one.id));
        found.sort();
        Ok(found)
    }

    pub async fn confirm(&mut self, chosen: &[Unconfirmed]) -> Result<()> {
        self.subjects |= mirror::CONFIRMATIONS;
        let ids = Vec::from_iter(chosen.iter().map(|one| one.id.as_str().into()));
        self.delete_keys(&UNCONFIRMED, ids).await?;
        let sites = chosen
            .iter()
            .filter(|one| one.kind == CredentialKind::Cluster)
            .map(|one| one.name.as_str());
        let sites = BTreeSet::from_iter(sites);
        if sites.is_empty() {
            return Ok(());
        }
        self.set_setting(AWAITS_CONFIRMATION, "").await?;
        self.edit_stored_clusters(|cluster| {
            if sites.contains(cluster.name.as_str()) {
                cluster.agent.outage.clear();
            }
        })
        .await
    }
}
