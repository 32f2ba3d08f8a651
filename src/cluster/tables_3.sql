-- What format 3 adds to format 2: the records of moves. An `epoch` is the version that announced a source.

-- Each of the proxy's running statements knows of the source that this version announced.
ALTER TABLE pgweave.proxies ADD settled bigint NOT NULL DEFAULT 0;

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

UPDATE pgweave.identity SET format = 3;
