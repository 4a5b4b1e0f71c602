-- Format 2 adds what tells a damaged database from a sound one, and what an admin has yet to confirm after a restore.
-- A hub of format 1 ignores these tables. Loading its dump leaves them in place, so this may find them there.

-- One row: the checksum of each table, as of one commit.
CREATE TABLE IF NOT EXISTS checksums (
    id BIGINT PRIMARY KEY,
    sealed BLOB NOT NULL
);
-- They are out of date unless the last commit has kept them, which its subject 16 says.
DELETE FROM checksums WHERE (SELECT subjects FROM commits ORDER BY version DESC LIMIT 1) & 16 = 0;

-- The digest of each row that is read alone, by the digest of its table's name and its key.
CREATE TABLE IF NOT EXISTS row_digests (
    id TEXT PRIMARY KEY,
    digest TEXT NOT NULL
) /*sqlite WITHOUT ROWID*/;

-- An id is cluster/NAME, operator/FINGERPRINT or token/ID. Only a cluster has a key here, and only if it had enrolled.
CREATE TABLE IF NOT EXISTS unconfirmed (
    id TEXT PRIMARY KEY,
    key_fingerprint TEXT NOT NULL
);
