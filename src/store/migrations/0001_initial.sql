-- Format 1 of the hub's database. A released migration is never edited; later ones only add.
-- Times are Unix seconds. A `sealed` column holds encrypted JSON.

CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

CREATE TABLE operators (
    key_fingerprint TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    created BIGINT NOT NULL
);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    created BIGINT NOT NULL,
    body TEXT NOT NULL
);

CREATE TABLE revoked_keys (
    key_fingerprint TEXT PRIMARY KEY
);

CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    last_seen BIGINT,
    body TEXT NOT NULL
);

CREATE TABLE plans (
    cluster TEXT PRIMARY KEY REFERENCES clusters (name) ON DELETE CASCADE,
    sealed BLOB NOT NULL
);

-- Outlives its cluster, so that a site which is deleted and enrols again is known and counts on.
CREATE TABLE issued_assignments (
    cluster TEXT NOT NULL,
    counter BIGINT NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (cluster, counter, id)
);

CREATE TABLE statuses (
    cluster TEXT NOT NULL REFERENCES clusters (name) ON DELETE CASCADE,
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (cluster, namespace, name)
);

CREATE TABLE profiles (
    name TEXT PRIMARY KEY,
    created BIGINT NOT NULL,
    sealed BLOB NOT NULL
);

CREATE TABLE secrets (
    -- namespace/name
    id TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
);

CREATE TABLE charts (
    repository TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    digest TEXT NOT NULL,
    size BIGINT NOT NULL,
    pushed BOOLEAN NOT NULL,
    PRIMARY KEY (repository, name, version)
);

CREATE TABLE chart_parts (
    digest TEXT NOT NULL,
    start BIGINT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (digest, start)
);

CREATE TABLE lookups (
    request TEXT PRIMARY KEY,
    error TEXT
);

CREATE TABLE events (
    sequence BIGINT PRIMARY KEY,
    time BIGINT NOT NULL,
    cluster TEXT NOT NULL,
    warning BOOLEAN NOT NULL,
    reason TEXT NOT NULL,
    message TEXT NOT NULL,
    count BIGINT NOT NULL,
    UNIQUE (cluster, reason, message)
);
