-- A format 1 server checks the format only when it starts. Without its table, one that is still running fails at its
-- next statement, and cannot mix its rows with those of format 2.
ALTER TABLE batchvault_rows RENAME TO batchvault_rows_2;
