//! The list of tables: their columns, and what happens when one does not hold what the hub wrote.
//!
//! The SQL that creates them is in `migrations/`, which `migrate` runs. A test checks that this
//! list and that SQL agree. A few stored names differ from the code's: `shapes` holds the plans
//! that clusters share, `placements` each cluster's own part of its plan, and `errands` the
//! requests between replicas.

pub mod migrate;
mod split_plans;

use super::Damage;

/// How a table is protected against rows that the hub did not write, and against lost rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    /// The table has a checksum. It cannot be rebuilt, so a mismatch stops the hub's work.
    Vital,
    /// Like `Vital`. Its rows are also read one at a time, so each has a digest in `row_digests`.
    VitalByRow,
    /// The table has a checksum, and is rebuilt when that does not match.
    Rebuildable,
    /// Like `Rebuildable`, and each row has a digest in `row_digests`.
    RebuildableByRow,
    /// The table has no checksum. The comment on each such table says why it needs none.
    Unchecked,
}

/// The description of one table.
#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    pub name: &'static str,
    /// The columns' names, separated by a comma and a space. The primary key comes first.
    pub columns: &'static str,
    /// How many of the first columns make up the primary key.
    pub key_width: usize,
    pub protection: Protection,
}

impl Table {
    /// Returns the names of all columns, in order.
    pub fn column_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.columns.split(", ")
    }

    /// Returns the names of the primary key's columns, in order.
    pub fn key_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.column_names().take(self.key_width)
    }

    /// Returns the primary key's columns as a list for SQL.
    pub fn key_columns(&self) -> String {
        self.key_names().collect::<Vec<_>>().join(", ")
    }

    pub fn has_checksum(&self) -> bool {
        self.protection != Protection::Unchecked
    }

    pub fn has_row_digests(&self) -> bool {
        matches!(
            self.protection,
            Protection::VitalByRow | Protection::RebuildableByRow
        )
    }

    /// Returns whether damage to this table cannot be repaired.
    pub fn is_vital(&self) -> bool {
        matches!(self.protection, Protection::Vital | Protection::VitalByRow)
    }

    /// Describes damage to this table. `finding` completes the sentence "the table X …".
    pub fn damage(&self, finding: impl Into<String>) -> Damage {
        Damage::Table {
            table: self.name,
            finding: finding.into(),
        }
    }
}

/// Small named values.
pub const SETTINGS: Table = Table {
    name: "settings",
    columns: "name, value",
    key_width: 1,
    protection: Protection::VitalByRow,
};

/// The hub's CAs and the key that signs bundles.
pub const KEYS: Table = Table {
    name: "keys",
    columns: "name, sealed",
    key_width: 1,
    protection: Protection::VitalByRow,
};

/// The operator configs that may call the hub.
pub const OPERATORS: Table = Table {
    name: "operators",
    columns: "key_fingerprint, name, role, created",
    key_width: 1,
    protection: Protection::VitalByRow,
};

/// Join tokens.
pub const TOKENS: Table = Table {
    name: "tokens",
    columns: "id, created, body",
    key_width: 1,
    protection: Protection::VitalByRow,
};

/// The keys that the hub refuses.
pub const REVOKED_KEYS: Table = Table {
    name: "revoked_keys",
    columns: "key_fingerprint",
    key_width: 1,
    protection: Protection::VitalByRow,
};

/// The credentials that an admin has yet to confirm after a restore.
pub const UNCONFIRMED: Table = Table {
    name: "unconfirmed",
    columns: "id, key_fingerprint",
    key_width: 1,
    protection: Protection::VitalByRow,
};

/// Profiles, as operators last applied them.
pub const PROFILES: Table = Table {
    name: "profiles",
    columns: "name, created, sealed",
    key_width: 1,
    protection: Protection::VitalByRow,
};

/// Secrets, HealthRules, Rollouts and the other objects that are found by kind and name.
pub const OBJECTS: Table = Table {
    name: "objects",
    columns: "kind, id, sealed",
    key_width: 2,
    protection: Protection::VitalByRow,
};

/// Each cluster's record. Here and below, `version` is the commit that wrote the row.
pub const CLUSTERS: Table = Table {
    name: "clusters",
    columns: "name, version, body",
    key_width: 1,
    protection: Protection::Vital,
};

/// Each cluster's stamp, generations and parts, with the digest of its shared plan.
pub const CLUSTER_PLANS: Table = Table {
    name: "placements",
    columns: "cluster, version, shape, body",
    key_width: 1,
    protection: Protection::Vital,
};

/// The plans that clusters share, by digest.
pub const SHARED_PLANS: Table = Table {
    name: "shapes",
    columns: "digest, sealed",
    key_width: 1,
    protection: Protection::Vital,
};

/// The payloads of releases, by their content. `written` is a time.
pub const PARTS: Table = Table {
    name: "parts",
    columns: "id, written, dictionary, sealed",
    key_width: 1,
    protection: Protection::Vital,
};

/// The payloads that the rows of `parts` are compressed against.
pub const DICTIONARIES: Table = Table {
    name: "dictionaries",
    columns: "id, sealed",
    key_width: 1,
    protection: Protection::Vital,
};

/// The chart catalog, where `version` is the chart's. It is vital because a version range would
/// resolve to an older chart if the newest row were lost.
pub const CHARTS: Table = Table {
    name: "charts",
    columns: "repository, name, version, digest, size, pushed",
    key_width: 3,
    protection: Protection::Vital,
};

/// The last reported status of each release on each cluster.
pub const STATUSES: Table = Table {
    name: "statuses",
    columns: "namespace, name, cluster, version, body",
    key_width: 3,
    protection: Protection::Rebuildable,
};

/// What each site serves and holds. Each row is checked because an older one could have a bundle
/// encrypted for a site that has been replaced.
pub const INVENTORIES: Table = Table {
    name: "inventories",
    columns: "cluster, body",
    key_width: 1,
    protection: Protection::RebuildableByRow,
};

/// Each site's census.
pub const CENSUSES: Table = Table {
    name: "censuses",
    columns: "cluster, body",
    key_width: 1,
    protection: Protection::Rebuildable,
};

/// The sites that wait for an operator's approval.
pub const APPLICANTS: Table = Table {
    name: "applicants",
    columns: "key_fingerprint, name, token, created, seen",
    key_width: 1,
    protection: Protection::Rebuildable,
};

/// How the last lookup of each requested chart ended.
pub const LOOKUPS: Table = Table {
    name: "lookups",
    columns: "id, request, error",
    key_width: 1,
    protection: Protection::Rebuildable,
};

/// The event log.
pub const EVENTS: Table = Table {
    name: "events",
    columns: "id, sequence, time, cluster, warning, reason, message, count, release_key",
    key_width: 1,
    protection: Protection::Rebuildable,
};

/// The audit log.
pub const AUDIT: Table = Table {
    name: "audit",
    columns: "sequence, time, operator, action, subject",
    key_width: 1,
    protection: Protection::Rebuildable,
};

/// The digest of each row of the tables that are protected by row.
pub const ROW_DIGESTS: Table = Table {
    name: "row_digests",
    columns: "id, digest",
    key_width: 1,
    protection: Protection::Rebuildable,
};

/// The stamps that the hub has issued. It needs no checksum because the worst that a lost row can
/// do is to get a site held.
pub const ISSUED_ASSIGNMENTS: Table = Table {
    name: "issued_assignments",
    columns: "cluster, counter, id",
    key_width: 3,
    protection: Protection::Unchecked,
};

/// When each chart archive was last needed. It needs no checksum because garbage collection first
/// writes the rows of all archives that are needed.
pub const ARCHIVES: Table = Table {
    name: "archives",
    columns: "digest, used",
    key_width: 1,
    protection: Protection::Unchecked,
};

/// The bytes of chart archives. It needs no checksum because an archive is checked against its own
/// digest.
pub const CHART_PARTS: Table = Table {
    name: "chart_parts",
    columns: "digest, start, data",
    key_width: 2,
    protection: Protection::Unchecked,
};

/// The running hubs. It needs no checksum because each hub writes its row at every heartbeat.
pub const REPLICAS: Table = Table {
    name: "replicas",
    columns: "id, seen, url",
    key_width: 1,
    protection: Protection::Unchecked,
};

/// Requests from one hub to another. It needs no checksum because the sender gives up on a request
/// that is lost.
pub const REPLICA_REQUESTS: Table = Table {
    name: "errands",
    columns: "id, replica, state, created, sealed",
    key_width: 1,
    protection: Protection::Unchecked,
};

/// The commit log. It and `checksums` are checked against each other.
pub const COMMITS: Table = Table {
    name: "commits",
    columns: "version, nonce, subjects",
    key_width: 1,
    protection: Protection::Unchecked,
};

/// One row with every table's checksum. It and `commits` are checked against each other.
pub const CHECKSUMS: Table = Table {
    name: "checksums",
    columns: "id, sealed",
    key_width: 1,
    protection: Protection::Unchecked,
};

/// The migrations that have run. It is checked against the tables that exist.
pub const FORMATS: Table = Table {
    name: "formats",
    columns: "format, usable_from",
    key_width: 1,
    protection: Protection::Unchecked,
};

/// The tables that a backup holds, in its order.
pub const BACKED_UP: [&Table; 23] = [
    &SETTINGS,
    &OPERATORS,
    &AUDIT,
    &TOKENS,
    &APPLICANTS,
    &REVOKED_KEYS,
    &KEYS,
    &CLUSTERS,
    &DICTIONARIES,
    &PARTS,
    &SHARED_PLANS,
    &CLUSTER_PLANS,
    &ISSUED_ASSIGNMENTS,
    &STATUSES,
    &INVENTORIES,
    &CENSUSES,
    &PROFILES,
    &OBJECTS,
    &CHARTS,
    &ARCHIVES,
    &CHART_PARTS,
    &LOOKUPS,
    &EVENTS,
];

/// These tables describe running hubs or the database itself, or a restore fills them anew.
const NOT_BACKED_UP: [&Table; 7] = [
    &UNCONFIRMED,
    &ROW_DIGESTS,
    &REPLICAS,
    &REPLICA_REQUESTS,
    &COMMITS,
    &CHECKSUMS,
    &FORMATS,
];

/// Returns every table. `row_digests` comes after every other table that can be rebuilt, which
/// repairs rely on.
pub fn all_tables() -> impl Iterator<Item = &'static Table> {
    BACKED_UP.into_iter().chain(NOT_BACKED_UP)
}
