-- Migrates format 4 to format 5, under the same conditions as `tables_4.sql`.

-- Written by a SERIALIZABLE transaction that has used several shards, and always empty. See txn/serializable.rs.
CREATE UNLOGGED TABLE pgweave.pivots ();
