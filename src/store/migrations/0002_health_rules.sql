CREATE TABLE health_rules (
    name TEXT PRIMARY KEY,
    sealed BLOB NOT NULL
);
