-- @slow
-- @case a table that has rows
CREATE TABLE filled (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, dropped int, body text, size int GENERATED ALWAYS AS (length(body)) STORED);
ALTER TABLE filled DROP COLUMN dropped;
INSERT INTO filled (body) SELECT repeat('x', i) FROM generate_series(1, 50) i;
SELECT count(*) FROM filled WHERE id = 3;
SELECT create_distributed_table('filled', 'id');
-- @placed filled id
SELECT count(*) FROM filled WHERE id = 3;
INSERT INTO filled (body) VALUES ('later') RETURNING *;
TABLE filled;

-- @case in a transaction
BEGIN;
CREATE TABLE undone (id int);
SELECT create_distributed_table('undone', 'id');
INSERT INTO undone SELECT generate_series(1, 9);
SELECT sum(id) FROM undone;
ROLLBACK;
CREATE TABLE undone (id int);
INSERT INTO undone SELECT generate_series(1, 9);
BEGIN;
SELECT create_distributed_table('undone', 'id');
ROLLBACK;
-- @shards 1 undone
TABLE undone;

BEGIN;
SELECT create_distributed_table(table_name => 'undone', distribution_column => 'id');
INSERT INTO undone VALUES (10), (11);
COMMIT;
-- @placed undone id

-- @case schemas and quoted names
CREATE SCHEMA "Other Side";
CREATE TABLE "Other Side".filled ("Key ""1""" text, id int);
-- @params ["\"Other Side\".filled", "Key \"1\""]
SELECT create_distributed_table($1, $2);

INSERT INTO "Other Side".filled SELECT 'k' || i, i FROM generate_series(1, 20) i;
SELECT * FROM filled WHERE id = 7;
SET search_path = "Other Side", public;
SELECT * FROM filled WHERE id = 7;
SELECT * FROM filled WHERE "Key ""1""" = 'k9';

-- @case foreign keys inside a tenant
CREATE TABLE parents (k int, id int, PRIMARY KEY (k, id));
CREATE TABLE children (k int, parent int, CONSTRAINT has_parent FOREIGN KEY (k, parent) REFERENCES parents ON DELETE CASCADE DEFERRABLE);
INSERT INTO parents SELECT i, i FROM generate_series(1, 12) i;
INSERT INTO children SELECT i, i FROM generate_series(1, 12) i;
SELECT create_distributed_table('parents', 'k');
SELECT create_distributed_table('children', 'k');
-- @placed parents k
-- @placed children k
-- @error 23503
INSERT INTO children VALUES (1, 1), (2, 3);

DELETE FROM parents WHERE id % 2 = 0;
TABLE children;

-- @case tables kept apart still join
CREATE TABLE apart (k bigint);
SELECT create_distributed_table('apart', 'k', colocate_with => 'none');
INSERT INTO apart SELECT generate_series(1, 12);
SELECT * FROM apart JOIN parents USING (k);

-- @case a partitioned table
CREATE TABLE logs (k int, day date) PARTITION BY RANGE (day);
CREATE TABLE logs_old PARTITION OF logs FOR VALUES FROM (MINVALUE) TO ('2024-01-05');
SELECT create_distributed_table('logs', 'k');
CREATE TABLE logs_new PARTITION OF logs DEFAULT;
INSERT INTO logs SELECT i, date '2024-01-01' + i FROM generate_series(1, 12) i;
INSERT INTO logs_new VALUES (20, '2025-01-01'), (21, '2025-01-01'), (22, '2025-01-01');
TABLE logs_old;
SELECT count(*) FROM logs_new;
-- @placed logs k

-- @case mistakes
CREATE TABLE spare (id int, name text);
-- @error 42P01
SELECT create_distributed_table('nowhere', 'id');
-- @pgweave-only
-- @error 42703
SELECT create_distributed_table('spare', 'nothing');

INSERT INTO spare VALUES (1), (2), (3);
-- @shards 1 spare
TABLE spare;
