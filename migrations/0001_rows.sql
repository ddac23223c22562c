-- bytea compares byte by byte, so no collation can disturb the order of keys.
CREATE TABLE batchvault_rows (
    key   bytea PRIMARY KEY,
    value bytea NOT NULL
);
