-- Format 3 keeps each release's values apart from the plan that clusters share. A hub splits the plans of an earlier
-- format when it loads them, and a hub of an earlier format cannot read them after that.

-- The compressed payload of a release, by a keyed digest of its content.
CREATE TABLE IF NOT EXISTS parts (
    id TEXT PRIMARY KEY,
    written BIGINT NOT NULL,
    sealed BLOB NOT NULL
);

-- Loading the dump of an earlier format leaves the table in place, and nothing in that dump refers to it.
DELETE FROM parts;
