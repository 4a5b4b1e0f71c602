-- Format 3 keeps each release's values apart from the plan that clusters share. A hub splits the plans of an earlier
-- format when it loads them, and a hub of an earlier format cannot read them after that.

-- The payload of a release, by a keyed digest of its content. It is compressed with zstd, against its dictionary.
CREATE TABLE IF NOT EXISTS parts (
    id TEXT PRIMARY KEY,
    written BIGINT NOT NULL,
    dictionary TEXT NOT NULL,
    sealed BLOB NOT NULL
);
CREATE INDEX IF NOT EXISTS parts_by_dictionary ON parts (dictionary);

-- A payload that similar ones are compressed against, as a raw DEFLATE stream.
CREATE TABLE IF NOT EXISTS dictionaries (
    id TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
);

-- Each replica asks for the rows that the others have written since it last looked.
/*postgres CREATE INDEX IF NOT EXISTS clusters_by_version ON clusters (version);*/
/*postgres CREATE INDEX IF NOT EXISTS placements_by_version ON placements (version);*/

-- Loading the dump of an earlier format leaves these tables in place, and nothing in that dump refers to them.
DELETE FROM parts;
DELETE FROM dictionaries;
