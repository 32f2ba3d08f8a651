-- What pgweave stores on each shard: format 3. Each later format has a file that migrates the one before.
-- Rights are in `rights.sql`.
CREATE SCHEMA pgweave;

CREATE TABLE pgweave.identity (cluster_id text NOT NULL, shard_id int NOT NULL, shard_name text NOT NULL, format int NOT NULL);

-- One row. `snapshot` is a cache, so that a proxy can load the schema without a lock and without the home shard.
CREATE TABLE pgweave.map (version bigint NOT NULL, placements text NOT NULL, snapshot text NOT NULL);

-- Only ever locked.
CREATE TABLE pgweave.gate (CHECK (false));

CREATE TABLE pgweave.decisions (gid text COLLATE "C" PRIMARY KEY, committed boolean NOT NULL, decided timestamptz NOT NULL);

-- The hash of each running proxy's secret. The secret lets it do its own work inside a client's transaction.
-- Each of its running statements knows of the move's source that version `settled` announced.
CREATE TABLE pgweave.proxies (proxy int PRIMARY KEY, secret_hash bytea NOT NULL, settled bigint NOT NULL DEFAULT 0);

-- Each proxy's transactions that have waited long, for the other proxies' deadlock detectors.
CREATE UNLOGGED TABLE pgweave.waits (proxy int PRIMARY KEY, waiters text NOT NULL, seen timestamptz NOT NULL);

-- Rows that a running statement has changed in reference tables.
CREATE UNLOGGED TABLE pgweave.changes (
    xid xid8 NOT NULL, position bigint GENERATED ALWAYS AS IDENTITY, relation oid NOT NULL, old text, new text,
    PRIMARY KEY (xid, position));

-- Rows that a running statement has given a key of another shard. Followers are noted by their owner.
CREATE UNLOGGED TABLE pgweave.strays (
    xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(), position bigint GENERATED ALWAYS AS IDENTITY,
    relation oid NOT NULL, content text NOT NULL, author name NOT NULL DEFAULT current_user,
    PRIMARY KEY (xid, position));

-- Counts of the rows that have left each table for another shard. Only a change of their sum means anything.
CREATE UNLOGGED TABLE pgweave.departures (relation oid NOT NULL, count bigint NOT NULL);

-- Changes of global indexes' entries, which the running statement has made and its proxy has yet to apply.
-- `change` is 1 for new entries, -1 for old ones, and 0 for a TRUNCATE. Those that are `logged` wait for a build,
-- which leaves a 2 so as to notice a crash.
-- Anybody can add rows, and only those of the table's owner are believed.
CREATE UNLOGGED TABLE pgweave.entries (
    xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(), position bigint GENERATED ALWAYS AS IDENTITY (CACHE 100),
    author name NOT NULL DEFAULT current_user, index int NOT NULL, logged boolean NOT NULL, change int NOT NULL, rows text[] NOT NULL,
    PRIMARY KEY (xid, position));
ALTER TABLE pgweave.entries ALTER rows SET STORAGE EXTERNAL;

-- Moves. An `epoch` is the version that announced a source.

-- The parts that have reached or left this shard, for the guards that were installed before they did.
CREATE TABLE pgweave.switched (epoch bigint, spread int, part int, PRIMARY KEY (epoch, spread, part));

-- On the source: where rows of the leaving parts have been seen. A `span` is a run of pages, and `freight` a table.
-- A row of freight -1 is there so that a crash is noticed.
CREATE TYPE pgweave.lot AS (part int, span int, rows bigint, bytes bigint, places tid[]);
CREATE UNLOGGED TABLE pgweave.cargo (epoch bigint NOT NULL, freight int NOT NULL, LIKE pgweave.lot);
ALTER TABLE pgweave.cargo ALTER places SET STORAGE EXTERNAL;
CREATE INDEX ON pgweave.cargo (epoch, freight, part, span);

-- On the source: the places that have been written since.
CREATE UNLOGGED TABLE pgweave.trail (
    epoch bigint, freight int, position bigint GENERATED ALWAYS AS IDENTITY, places tid[] NOT NULL,
    PRIMARY KEY (epoch, freight, position));

-- On the target, until the switch: where each row that was copied has come to lie.
CREATE UNLOGGED TABLE pgweave.landed (
    xid xid8 NOT NULL DEFAULT pg_catalog.pg_current_xact_id(), freight int NOT NULL, sources tid[] NOT NULL, places tid[] NOT NULL);
ALTER TABLE pgweave.landed ALTER sources SET STORAGE EXTERNAL, ALTER places SET STORAGE EXTERNAL;

-- The rest is used on the home shard only. What is `copied` has not yet been switched.
CREATE TABLE pgweave.jobs (
    id bigint PRIMARY KEY, purpose text NOT NULL, phase text NOT NULL DEFAULT 'starting', source text, target text, detail text,
    rows_moved bigint NOT NULL DEFAULT 0, bytes_moved bigint NOT NULL DEFAULT 0,
    rows_copied bigint NOT NULL DEFAULT 0, bytes_copied bigint NOT NULL DEFAULT 0, bytes_left bigint,
    longest_pause interval, is_cancelled boolean NOT NULL DEFAULT false, error text,
    started timestamptz NOT NULL DEFAULT pg_catalog.clock_timestamp(), ended timestamptz);

-- At most one row.
CREATE TABLE pgweave.throttle (bytes_per_second bigint NOT NULL);

-- Each proxy's sample of the keys that its statements have asked for.
CREATE UNLOGGED TABLE pgweave.loads (proxy int PRIMARY KEY, samples text NOT NULL, seen timestamptz NOT NULL);
