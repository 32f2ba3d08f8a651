-- Migrates format 4 to format 5, under the same conditions as `tables_4.sql`.

-- Written by a SERIALIZABLE transaction that has used several shards, only to cause a conflict. See txn/serializable.rs.
CREATE UNLOGGED TABLE pgweave.pivots ();

-- A queued row now names the version that other transactions may be waiting for: its ctid and its xmin.
ALTER TABLE pgweave.strays ADD place tid, ADD born xid;
DROP FUNCTION IF EXISTS pgweave.take_strays, pgweave.watch_departures;

-- A forwarding record for each row that transaction `xid` has moved to another shard, where the transaction is
-- `new_xid`. `root` is the partitioned table of `relation`, or that table itself. `place` and `new_place` may be unknown.
DROP TABLE pgweave.departures;
CREATE UNLOGGED TABLE pgweave.departures (
    xid xid8 NOT NULL, root oid NOT NULL, relation oid NOT NULL, place tid, born xid,
    new_shard int NOT NULL, new_relation oid, new_place tid, new_xid xid8);
CREATE INDEX ON pgweave.departures (relation, place);
CREATE INDEX ON pgweave.departures (root, xid);

-- What became of a row version that could not be locked. See integrity/row_locks.sql.
CREATE TYPE pgweave.row_trace AS (number int, outcome text, shard int, relation oid, place tid, arrival xid8);

-- Prepared transactions that are slow to end. No reader can have seen one before `as_of`, so a statement that began
-- earlier need not wait for it. NULL means that a reader may have, and that the outcome cannot be learned.
CREATE UNLOGGED TABLE pgweave.unseen (gid text COLLATE "C" PRIMARY KEY, as_of timestamptz);

-- These are created again, with a condition that lists a SERIALIZABLE transaction's rows. See queues.sql.
DROP TRIGGER IF EXISTS entries_taken ON pgweave.entries;
DROP TRIGGER IF EXISTS strays_taken ON pgweave.strays;
