//! The table `commits`, which has a row for each write transaction. A hub reads it to learn what
//! other writers have changed, and to notice that the database was replaced by another copy.

use std::ops::{BitOr, BitOrAssign};

use towline_link::trust::random_id;

use super::Result;
use super::connection::{SqlTx, args};

/// A set of bits that says what a commit changed. The bits are stored in the column `subjects`
/// and read by hubs of other releases, so their values must never change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct CommitFlags(i64);

impl CommitFlags {
    pub const NONE: Self = Self(0);
    /// The commit changed something, other than a cluster, that plans are made from.
    pub const PLANNING_INPUTS: Self = Self(1);
    /// Every hub must ask every repository again.
    pub const REFETCH: Self = Self(2);
    /// The commit changed a cluster, its plan or its statuses.
    pub const CLUSTERS: Self = Self(4);
    /// The commit deleted a cluster.
    pub const CLUSTER_DELETIONS: Self = Self(8);
    /// The commit kept the checksums up to date. A commit without this flag comes from a release
    /// that has no checksums, so the mismatch that it leaves is not damage.
    pub const CHECKSUMMED: Self = Self(16);
    /// Every hub must reload its whole cache.
    pub const RELOAD: Self = Self(32);
    /// The commit changed which credentials are unconfirmed.
    pub const CONFIRMATIONS: Self = Self(64);
    /// The commit revoked a credential.
    pub const REVOCATION: Self = Self(128);
    /// The commit carried out an operator's command.
    pub const AUDITED: Self = Self(256);
    /// The commit changed a document that templates can read.
    pub const DOCUMENTS: Self = Self(512);
    /// The commit deleted parts that no plan used.
    pub const PARTS_COLLECTED: Self = Self(1024);
    /// The commit left a cluster to be planned in the background.
    pub const OUTDATED_PLANS: Self = Self(2048);

    /// Returns whether any bit of `flags` is set.
    pub fn has(self, flags: Self) -> bool {
        self.0 & flags.0 != 0
    }

    /// Returns whether the history mark must move to this commit, so that its loss is noticed.
    pub fn moves_mark(self) -> bool {
        self.has(Self::REVOCATION | Self::AUDITED)
    }

    /// Returns everything that any of `commits` changed.
    pub fn union_of(commits: &[Commit]) -> Self {
        commits
            .iter()
            .fold(Self::NONE, |all, commit| all | commit.flags)
    }
}

impl BitOr for CommitFlags {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for CommitFlags {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// A row of the table `commits`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Commit {
    /// The commit's number. Each commit has a higher one than the commit before it.
    pub version: i64,
    /// A random id, which tells this commit from one with the same version in a copy of the
    /// database.
    pub nonce: String,
    pub flags: CommitFlags,
}

impl Commit {
    fn from_columns((version, nonce, flags): (i64, String, i64)) -> Self {
        Self {
            version,
            nonce,
            flags: CommitFlags(flags),
        }
    }
}

/// Adds the row for the transaction `db`, and notifies the other hubs. The caller is the only
/// writer.
pub async fn append(db: &mut SqlTx, version: i64, flags: CommitFlags) -> Result<Commit> {
    let nonce = random_id();
    let insert = "INSERT INTO commits (version, nonce, subjects) VALUES ($1, $2, $3)";
    db.execute(insert, args![version, &nonce, flags.0]).await?;
    db.notify_other_hubs().await?;
    Ok(Commit {
        version,
        nonce,
        flags,
    })
}

/// Returns the newest commit. The table is empty only if it is damaged.
pub async fn latest(db: &mut SqlTx) -> Result<Option<Commit>> {
    let select = "SELECT version, nonce, subjects FROM commits ORDER BY version DESC LIMIT 1";
    let row = db.fetch_optional(select, args![]).await?;
    Ok(row.map(Commit::from_columns))
}

/// Returns the commit `version` and all later ones, oldest first.
pub async fn starting_at(db: &mut SqlTx, version: i64) -> Result<Vec<Commit>> {
    let select =
        "SELECT version, nonce, subjects FROM commits WHERE version >= $1 ORDER BY version";
    let rows = db.fetch_all(select, args![version]).await?;
    Ok(rows.into_iter().map(Commit::from_columns).collect())
}
