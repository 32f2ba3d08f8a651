-- The tables that pgweave stores on each shard, in format 3. Each later format has a file that migrates from the one
-- before. Privileges are in `rights.sql`.
CREATE SCHEMA pgweave;

CREATE TABLE pgweave.identity (cluster_id text NOT NULL, shard_id int NOT NULL, shard_name text NOT NULL, format int NOT NULL);

-- One row. `snapshot` is a cache, so that a proxy can load the schema without a lock and without the home shard.
CREATE TABLE pgweave.map (version bigint NOT NULL, placements text NOT NULL, snapshot text NOT NULL);

-- The commit gate: it is only ever locked. See gate.rs.
CREATE TABLE pgweave.gate (CHECK (false));

CREATE TABLE pgweave.decisions (gid text COLLATE "C" PRIMARY KEY, committed boolean NOT NULL, decided timestamptz NOT NULL);

-- The hash of each running proxy's secret, which lets the proxy do its own work inside a client's transaction.
-- `settled` is a catalog version that announced a move's source shard. All of the proxy's running statements know of
-- that move.
CREATE TABLE pgweave.proxies (proxy int PRIMARY KEY, secret_hash bytea NOT NULL, settled bigint NOT NULL DEFAULT 0);

-- Each proxy's transactions that have waited long, for the other proxies' deadlock detectors.
CREATE UNLOGGED TABLE pgweave.waits (proxy int PRIMARY KEY, waiters text NOT NULL, seen timestamptz NOT NULL);

-- Rows that a running statement has changed in reference tables.
CREATE UNLOGGED TABLE pgweave.changes (
    xid xid8 NOT NULL, position bigint GENERATED ALWAYS AS IDENTITY, relation oid NOT NULL, old text, new text,
    PRIMARY KEY (xid, position));

-- Row movement: the rows to which a running statement has given a key of another shard. Rows of child tables are queued
-- by the table's owner.
CREATE UNLOGGED TABLE pgweave.strays (
    xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(), position bigint GENERATED ALWAYS AS IDENTITY,
    relation oid NOT NULL, content text NOT NULL, author name NOT NULL DEFAULT current_user,
    PRIMARY KEY (xid, position));

-- How many rows have moved out of each table to another shard. Only a change in the sum of a table's counts means
-- anything.
CREATE UNLOGGED TABLE pgweave.departures (relation oid NOT NULL, count bigint NOT NULL);

-- Changes to global indexes that the running statement has made and its proxy has yet to apply. `change` is 1 for new
-- entries, -1 for old ones, and 0 for a TRUNCATE. `logged` rows wait for a concurrent build, which adds a row with
-- `change` 2 in order to notice when a crash empties this table. Any role can insert, but only rows whose `author` is
-- the table's owner are trusted.
CREATE UNLOGGED TABLE pgweave.entries (
    xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(), position bigint GENERATED ALWAYS AS IDENTITY (CACHE 100),
    author name NOT NULL DEFAULT current_user, index int NOT NULL, logged boolean NOT NULL, change int NOT NULL, rows text[] NOT NULL,
    PRIMARY KEY (xid, position));
ALTER TABLE pgweave.entries ALTER rows SET STORAGE EXTERNAL;

-- The tables for moves. An `epoch` is the catalog version that announced a source shard. A `part` is a bucket or a
-- range.

-- The buckets and ranges that have been cut over to or from this shard. Guard triggers installed before a cutover read
-- this table. `spread` is the colocation group.
CREATE TABLE pgweave.switched (epoch bigint, spread int, part int, PRIMARY KEY (epoch, spread, part));

-- On the source: the ctids of the rows that are to move. `span` is a run of pages, and `freight` numbers the table. A
-- row with `freight` -1 is there in order to notice when a crash empties this table.
CREATE TYPE pgweave.lot AS (part int, span int, rows bigint, bytes bigint, places tid[]);
CREATE UNLOGGED TABLE pgweave.cargo (epoch bigint NOT NULL, freight int NOT NULL, LIKE pgweave.lot);
ALTER TABLE pgweave.cargo ALTER places SET STORAGE EXTERNAL;
CREATE INDEX ON pgweave.cargo (epoch, freight, part, span);

-- On the source: the change log, which has the ctids written since the move began.
CREATE UNLOGGED TABLE pgweave.trail (
    epoch bigint, freight int, position bigint GENERATED ALWAYS AS IDENTITY, places tid[] NOT NULL,
    PRIMARY KEY (epoch, freight, position));

-- On the target, until the cutover: the source ctid and the new ctid of each row that was copied.
CREATE UNLOGGED TABLE pgweave.landed (
    xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(), freight int NOT NULL, sources tid[] NOT NULL, places tid[] NOT NULL);
ALTER TABLE pgweave.landed ALTER sources SET STORAGE EXTERNAL, ALTER places SET STORAGE EXTERNAL;

-- The remaining tables are used only on the home shard. The `_copied` columns count rows that are not yet cut over.
CREATE TABLE pgweave.jobs (
    id bigint PRIMARY KEY, purpose text NOT NULL, phase text NOT NULL DEFAULT 'starting', source text, target text, detail text,
    rows_moved bigint NOT NULL DEFAULT 0, bytes_moved bigint NOT NULL DEFAULT 0,
    rows_copied bigint NOT NULL DEFAULT 0, bytes_copied bigint NOT NULL DEFAULT 0, bytes_left bigint,
    longest_pause interval, is_cancelled boolean NOT NULL DEFAULT false, error text,
    started timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(), ended timestamptz);

-- The rate limit for moves. At most one row.
CREATE TABLE pgweave.throttle (bytes_per_second bigint NOT NULL);

-- Each proxy's sample of the keys that its statements have used, for the balancer.
CREATE UNLOGGED TABLE pgweave.loads (proxy int PRIMARY KEY, samples text NOT NULL, seen timestamptz NOT NULL);
