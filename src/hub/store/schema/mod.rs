//! Every table, and what becomes of it when its rows are not those that the hub wrote.

use Protection::{Rebuilt, RebuiltByRow, Unchecked, Vital, VitalByRow};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Protection {
    /// It cannot be rebuilt, so the hub refuses to work while it does not match its checksum.
    Vital,
    /// As `Vital`. Its rows are also read one at a time, so each has a digest in `row_digests`.
    VitalByRow,
    /// It has a checksum, and is rebuilt when it does not match.
    Rebuilt,
    /// As `Rebuilt`, with a digest for each row.
    RebuiltByRow,
    /// It has no checksum. The comment at each such table says why it needs none.
    Unchecked,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Table {
    pub name: &'static str,
    /// The columns of the primary key come first.
    pub columns: &'static str,
    pub key_width: usize,
    pub protection: Protection,
}

impl Table {
    pub fn column_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.columns.split(", ")
    }

    pub fn key_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.column_names().take(self.key_width)
    }

    pub fn has_checksum(&self) -> bool {
        self.protection != Protection::Unchecked
    }

    pub fn has_row_digests(&self) -> bool {
        matches!(
            self.protection,
            Protection::VitalByRow | Protection::RebuiltByRow
        )
    }

    pub fn is_vital(&self) -> bool {
        matches!(self.protection, Protection::Vital | Protection::VitalByRow)
    }
}

const fn table(
    name: &'static str,
    columns: &'static str,
    key_width: usize,
    protection: Protection,
) -> Table {
    Table {
        name,
        columns,
        key_width,
        protection,
    }
}

pub const SETTINGS: Table = table("settings", "name, value", 1, VitalByRow);
pub const KEYS: Table = table("keys", "name, sealed", 1, VitalByRow);
pub const OPERATORS: Table = table(
    "operators",
    "key_fingerprint, name, role, created",
    1,
    VitalByRow,
);
pub const TOKENS: Table = table("tokens", "id, created, body", 1, VitalByRow);
pub const REVOKED_KEYS: Table = table("revoked_keys", "key_fingerprint", 1, VitalByRow);
pub const UNCONFIRMED: Table = table("unconfirmed", "id, key_fingerprint", 1, VitalByRow);
pub const PROFILES: Table = table("profiles", "name, created, sealed", 1, VitalByRow);
pub const OBJECTS: Table = table("objects", "kind, id, sealed", 2, VitalByRow);

pub const CLUSTERS: Table = table("clusters", "name, version, body", 1, Vital);
pub const PLACEMENTS: Table = table("placements", "cluster, version, shape, body", 1, Vital);
pub const SHAPES: Table = table("shapes", "digest, sealed", 1, Vital);
/// Without its newest row, a range of versions would resolve to an older chart.
pub const CHARTS: Table = table(
    "charts",
    "repository, name, version, digest, size, pushed",
    3,
    Vital,
);

pub const STATUSES: Table = table(
    "statuses",
    "namespace, name, cluster, version, body",
    3,
    Rebuilt,
);
/// An older row could have a bundle encrypted for a site that was replaced.
pub const INVENTORIES: Table = table("inventories", "cluster, body", 1, RebuiltByRow);
pub const CENSUSES: Table = table("censuses", "cluster, body", 1, Rebuilt);
pub const APPLICANTS: Table = table(
    "applicants",
    "key_fingerprint, name, token, created, seen",
    1,
    Rebuilt,
);
pub const LOOKUPS: Table = table("lookups", "id, request, error", 1, Rebuilt);
pub const EVENTS: Table = table(
    "events",
    "id, sequence, time, cluster, warning, reason, message, count, release_key",
    1,
    Rebuilt,
);
pub const AUDIT: Table = table(
    "audit",
    "sequence, time, operator, action, subject",
    1,
    Rebuilt,
);
pub const ROW_DIGESTS: Table = table("row_digests", "id, digest", 1, Rebuilt);

/// A site whose assignment is missing here is held, and that is all that a lost row can do.
pub const ISSUED_ASSIGNMENTS: Table =
    table("issued_assignments", "cluster, counter, id", 3, Unchecked);
/// Each collection first writes the rows of all archives that are needed.
pub const ARCHIVES: Table = table("archives", "digest, used", 1, Unchecked);
/// An archive is checked against its own digest.
pub const CHART_PARTS: Table = table("chart_parts", "digest, start, data", 2, Unchecked);
/// Each hub writes its row again at every beat.
pub const REPLICAS: Table = table("replicas", "id, seen, url", 1, Unchecked);
/// Whoever asked gives up on an errand that is lost.
pub const ERRANDS: Table = table(
    "errands",
    "id, replica, state, created, sealed",
    1,
    Unchecked,
);
/// These two are checked against each other.
pub const COMMITS: Table = table("commits", "version, nonce, subjects", 1, Unchecked);
pub const CHECKSUMS: Table = table("checksums", "id, sealed", 1, Unchecked);
/// It is checked against the tables that exist.
pub const FORMATS: Table = table("formats", "format, usable_from", 1, Unchecked);

/// What a backup holds. The rest is about running hubs, is the database's own, or is made anew by a restore.
pub const BACKED_UP: [&Table; 21] = [
    &SETTINGS,
    &OPERATORS,
    &AUDIT,
    &TOKENS,
    &APPLICANTS,
    &REVOKED_KEYS,
    &KEYS,
    &CLUSTERS,
    &SHAPES,
    &PLACEMENTS,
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

pub fn all() -> impl Iterator<Item = &'static Table> {
    BACKED_UP.into_iter().chain([
        &UNCONFIRMED,
        &ROW_DIGESTS,
        &REPLICAS,
        &ERRANDS,
        &COMMITS,
        &CHECKSUMS,
        &FORMATS,
    ])
}
