-- @slow
CREATE TABLE t (gone int, k int, a text, PRIMARY KEY (k));
SELECT create_distributed_table('t', 'k');
INSERT INTO t SELECT 0, i, 'v' || i FROM generate_series(1, 20) i;

-- @case columns
SELECT * FROM t ORDER BY k;
ALTER TABLE t ADD COLUMN b numeric NOT NULL DEFAULT 1.5, DROP COLUMN gone;
SELECT * FROM t ORDER BY k;
INSERT INTO t VALUES (21, 'x'), (22, 'y'), (23, 'z');
ALTER TABLE t ALTER COLUMN b TYPE int USING b * k, ALTER COLUMN a SET DEFAULT 'unset';
INSERT INTO t (k) VALUES (24), (25);
SELECT b FROM t ORDER BY b DESC;
ALTER TABLE t ADD COLUMN at timestamptz DEFAULT now();
SELECT count(DISTINCT at) FROM t;
ALTER TABLE t DROP COLUMN at;
-- @placed t k

-- @case the key and the table can be renamed
ALTER TABLE t RENAME k TO id;
ALTER TABLE t RENAME b TO k;
SELECT * FROM t WHERE k = 3;
CREATE SCHEMA moved;
ALTER TABLE t RENAME TO u;
ALTER TABLE u SET SCHEMA moved;
INSERT INTO moved.u VALUES (26), (27), (28);
-- @shards 1 u
SELECT * FROM moved.u WHERE id = 27;

ALTER TABLE moved.u SET SCHEMA public;
ALTER TABLE u RENAME TO t;
-- @placed t id

-- @case a new type for the key
-- @same-or-refused
ALTER TABLE t ALTER COLUMN id TYPE bigint;
ALTER TABLE t ALTER COLUMN id TYPE int USING id + 1000;

TABLE t;
-- @placed t id

-- @case what fails on one shard happens on none
-- @error 23514
ALTER TABLE t ADD COLUMN c int, ADD CONSTRAINT not_seven CHECK (a <> 'v7');
-- @error 22012
CREATE INDEX broken ON t ((1 / (k - 3)));

ALTER TABLE t ADD COLUMN c int, ADD CONSTRAINT not_seven CHECK (a <> 'v77');
CREATE INDEX broken ON t (k);
-- @error 23514
UPDATE t SET a = 'v77';

-- @case indexes and maintenance
CREATE UNIQUE INDEX with_key ON t (a, id);
CREATE INDEX CONCURRENTLY slowly ON t (lower(a)) WHERE k > 0;
SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 't';
REINDEX TABLE t;
DROP INDEX CONCURRENTLY slowly;
ANALYZE t;
VACUUM (ANALYZE) t;
COMMENT ON TABLE t IS 'a table';
SELECT obj_description('t'::regclass, 'pg_class');
SELECT column_name, data_type FROM information_schema.columns WHERE table_name = 't' ORDER BY ordinal_position;

-- @case in a transaction
BEGIN;
ALTER TABLE t ADD COLUMN d int DEFAULT 4;
SELECT sum(d) FROM t;
SAVEPOINT s;
DROP TABLE t;
ROLLBACK TO s;
SELECT sum(d) FROM t;
ROLLBACK;
-- @error 42703
SELECT sum(d) FROM t;

-- @case types
CREATE TYPE size AS ENUM ('small', 'large');
CREATE TYPE pair AS (s size, n int);
ALTER TABLE t ADD COLUMN s size, ADD COLUMN p pair;
ALTER TYPE size ADD VALUE 'medium' BEFORE 'large';
UPDATE t SET s = (enum_range(NULL::size))[1 + id % 3];
UPDATE t SET p = (s, id);
SELECT s, p::text, ARRAY[s] FROM t ORDER BY s, id;
DROP TYPE pair, size CASCADE;
TABLE t;

-- @case a name used again is a new table
DROP TABLE t;
-- @error 42P01
TABLE t;

DROP TABLE IF EXISTS t;
CREATE TABLE t (id int);
CREATE TABLE IF NOT EXISTS t (id int);
INSERT INTO t SELECT generate_series(1, 9);
-- @shards 1 t
TABLE t;

-- @case temporary tables
-- @same-or-refused
CREATE TEMP TABLE t (id int);

SELECT count(*) FROM t;

-- @case another session does not see them
SELECT count(*) FROM t;

-- @case a temporary table's name in DDL for a permanent one
CREATE TEMP TABLE items AS SELECT 1 AS a;
CREATE INDEX items_a ON items (a);
COMMENT ON COLUMN items.a IS 'one';
GRANT SELECT ON items TO public;
CREATE VIEW over_items AS SELECT * FROM items;
ALTER TABLE items ADD b int;
CREATE TABLE baskets (id int, items int);
ALTER TABLE baskets RENAME items TO count;
ALTER TABLE baskets ADD items int;
CREATE INDEX ON baskets (items);
SELECT create_distributed_table('baskets', 'id');
INSERT INTO baskets SELECT n, n, n FROM generate_series(1, 9) n;
TABLE baskets;
SELECT * INTO copied FROM items;
TABLE copied;
DROP TABLE copied;
-- @refused
DROP INDEX items_a, baskets_items_idx;

DROP INDEX items_a;
DROP TABLE IF EXISTS nothing, items CASCADE;
DROP TABLE baskets;

-- @case a temporary table that comes last in the search path
CREATE TABLE late AS SELECT generate_series(1, 30) AS k;
SELECT create_distributed_table('late', 'k');
CREATE TEMP TABLE late (x int);
SET search_path = public, pg_temp;
INSERT INTO pg_temp.late VALUES (1);
SELECT count(*) FROM late;
ALTER TABLE late ADD q int;
DELETE FROM late WHERE q IS NULL;
DROP TABLE late;
TABLE late;

-- @case a temporary relation that hides a type or a sequence, or that a view only seems to read
CREATE TYPE pair AS (a int, b int);
CREATE SEQUENCE counter;
CREATE TEMP TABLE pair (x text);
CREATE TEMP SEQUENCE counter;
CREATE TEMP TABLE scratch (x int);
CREATE TABLE copied (LIKE pair);
TABLE copied;
DROP TABLE copied;
-- @refused
CREATE TABLE kept (p pair);
CREATE TABLE kept (n int DEFAULT nextval('counter'));
CREATE VIEW kept AS WITH scratch AS (SELECT 1 AS a) SELECT * FROM scratch;
CREATE FUNCTION kept(a scratch) RETURNS int LANGUAGE sql AS 'SELECT 1';
CREATE FUNCTION kept() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM scratch';

SELECT to_regclass('kept');
DROP TYPE public.pair;
DROP SEQUENCE public.counter;
