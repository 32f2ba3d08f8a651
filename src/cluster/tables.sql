-- What pgweave stores on each shard: format 1. Each later format has a file that migrates the one before.
CREATE SCHEMA pgweave;
GRANT USAGE ON SCHEMA pgweave TO PUBLIC;

CREATE TABLE pgweave.identity (cluster_id text NOT NULL, shard_id int NOT NULL, shard_name text NOT NULL, format int NOT NULL);

-- One row. `snapshot` is a cache, so that a proxy can load the schema without a lock and without the home shard.
CREATE TABLE pgweave.map (version bigint NOT NULL, placements text NOT NULL, snapshot text NOT NULL);

-- Only ever locked. INSERT is the least right that allows ROW EXCLUSIVE.
CREATE TABLE pgweave.gate (CHECK (false));
GRANT INSERT ON pgweave.gate TO PUBLIC;

CREATE TABLE pgweave.decisions (gid text COLLATE "C" PRIMARY KEY, committed boolean NOT NULL, decided timestamptz NOT NULL);

-- The hash of each running proxy's secret. The secret lets it do its own work inside a client's transaction.
CREATE TABLE pgweave.proxies (proxy int PRIMARY KEY, secret_hash bytea NOT NULL);

-- Each proxy's transactions that have waited long, for the other proxies' deadlock detectors.
CREATE UNLOGGED TABLE pgweave.waits (proxy int PRIMARY KEY, waiters text NOT NULL, seen timestamptz NOT NULL);

-- Rows that a running statement has changed in reference tables.
CREATE UNLOGGED TABLE pgweave.changes (
    xid xid8 NOT NULL, position bigint GENERATED ALWAYS AS IDENTITY, relation oid NOT NULL, old text, new text,
    PRIMARY KEY (xid, position));

-- Rows that a running statement has given a key of another shard.
CREATE UNLOGGED TABLE pgweave.strays (
    xid xid8 NOT NULL, position bigint GENERATED ALWAYS AS IDENTITY, relation oid NOT NULL, content text NOT NULL,
    PRIMARY KEY (xid, position));

-- Counts of the rows that have left each table for another shard. Only a change of their sum means anything.
CREATE UNLOGGED TABLE pgweave.departures (relation oid NOT NULL, count bigint NOT NULL);
