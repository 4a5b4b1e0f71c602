-- Format 1 of the hub's database, for SQLite and PostgreSQL. A released migration is never edited, and later ones only add.
-- Times are Unix seconds. A `sealed` column holds encrypted JSON. A `version` is that of the commit that wrote the row.

CREATE TABLE settings (
    name TEXT PRIMARY KEY,
    value TEXT NOT NULL
);

-- The latest write transactions. A hub that cannot find the last one it saw is on another history.
CREATE TABLE commits (
    version BIGINT PRIMARY KEY,
    nonce TEXT NOT NULL,
    subjects BIGINT NOT NULL
);
INSERT INTO commits VALUES (0, '', 0);

-- One for each run of a hub.
CREATE TABLE replicas (
    id TEXT PRIMARY KEY,
    seen BIGINT NOT NULL,
    url TEXT NOT NULL
);

-- What one hub asks of an agent that is connected to another.
CREATE TABLE errands (
    id TEXT PRIMARY KEY,
    replica TEXT NOT NULL,
    state TEXT NOT NULL,
    created BIGINT NOT NULL,
    sealed BLOB NOT NULL
);

CREATE TABLE operators (
    key_fingerprint TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    role TEXT NOT NULL,
    created BIGINT NOT NULL
);

CREATE TABLE audit (
    sequence BIGINT PRIMARY KEY,
    time BIGINT NOT NULL,
    operator TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL
);

CREATE TABLE tokens (
    id TEXT PRIMARY KEY,
    created BIGINT NOT NULL,
    body TEXT NOT NULL
);

-- Sites that wait for an operator's approval.
CREATE TABLE applicants (
    key_fingerprint TEXT PRIMARY KEY,
    name TEXT NOT NULL,
    token TEXT NOT NULL,
    created BIGINT NOT NULL,
    seen BIGINT NOT NULL
);

CREATE TABLE revoked_keys (
    key_fingerprint TEXT PRIMARY KEY
);

-- The hub's own keys, other than those in its data directory.
CREATE TABLE keys (
    name TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
);

CREATE TABLE clusters (
    name TEXT PRIMARY KEY,
    version BIGINT NOT NULL,
    body TEXT NOT NULL
) /*sqlite WITHOUT ROWID*/;

-- A plan without its stamp and generations, stored once for all the clusters that have it.
CREATE TABLE shapes (
    digest TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
);

CREATE TABLE placements (
    cluster TEXT PRIMARY KEY,
    version BIGINT NOT NULL,
    shape TEXT NOT NULL,
    body TEXT NOT NULL
) /*sqlite WITHOUT ROWID*/;

-- Outlives its cluster, so that a site which is deleted and enrols again is known and counts on.
CREATE TABLE issued_assignments (
    cluster TEXT NOT NULL,
    counter BIGINT NOT NULL,
    id TEXT NOT NULL,
    PRIMARY KEY (cluster, counter, id)
) /*sqlite WITHOUT ROWID*/;

-- By release first, so that the reports on one change lie together. An empty body is a status that has gone.
CREATE TABLE statuses (
    namespace TEXT NOT NULL,
    name TEXT NOT NULL,
    cluster TEXT NOT NULL,
    version BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (namespace, name, cluster)
) /*sqlite WITHOUT ROWID*/;
/*postgres CREATE INDEX statuses_by_version ON statuses (version);*/

-- What each site last said that it serves and holds.
CREATE TABLE inventories (
    cluster TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE censuses (
    cluster TEXT PRIMARY KEY,
    body TEXT NOT NULL
);

CREATE TABLE profiles (
    name TEXT PRIMARY KEY,
    created BIGINT NOT NULL,
    sealed BLOB NOT NULL
);

-- Secrets, ConfigMaps and other objects that profiles draw on, HealthRules, Classifiers, Rollouts, sets and revisions.
CREATE TABLE objects (
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    sealed BLOB NOT NULL,
    PRIMARY KEY (kind, id)
);

CREATE TABLE charts (
    repository TEXT NOT NULL,
    name TEXT NOT NULL,
    version TEXT NOT NULL,
    digest TEXT NOT NULL,
    size BIGINT NOT NULL,
    pushed BIGINT NOT NULL,
    PRIMARY KEY (repository, name, version)
);

-- When each archive was last known to be needed.
CREATE TABLE archives (
    digest TEXT PRIMARY KEY,
    used BIGINT NOT NULL
);

CREATE TABLE chart_parts (
    digest TEXT NOT NULL,
    start BIGINT NOT NULL,
    data BLOB NOT NULL,
    PRIMARY KEY (digest, start)
);

-- An empty error is a success.
CREATE TABLE lookups (
    id TEXT PRIMARY KEY,
    request TEXT NOT NULL,
    error TEXT NOT NULL
);

CREATE TABLE events (
    id TEXT PRIMARY KEY,
    sequence BIGINT NOT NULL,
    time BIGINT NOT NULL,
    cluster TEXT NOT NULL,
    warning BIGINT NOT NULL,
    reason TEXT NOT NULL,
    message TEXT NOT NULL,
    count BIGINT NOT NULL,
    release_key TEXT NOT NULL
);
CREATE INDEX events_by_sequence ON events (sequence);
