-- What cannot be done rightly gets 0A000 and a hint, and changes nothing.
-- @slow
-- @include shop.sql
CREATE FUNCTION all_orders() RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM orders';
CREATE FUNCTION indirectly() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN all_orders(); END';
CREATE FUNCTION count_rows(name text, OUT n bigint) LANGUAGE plpgsql AS 'BEGIN EXECUTE ''SELECT count(*) FROM '' || name INTO n; END';
CREATE PROCEDURE purge() LANGUAGE sql AS 'DELETE FROM orders';
CREATE VIEW counted AS SELECT all_orders();
CREATE COLLATION any_case (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TYPE pair AS (a int, b positive);
CREATE TABLE odd (id int, both_ends pair UNIQUE);
CREATE TABLE keys (f stage[], j json, t text COLLATE any_case);
-- @repeatable

-- @case uniqueness that no global index can give
-- @refused
SELECT create_distributed_table('odd', 'id');

SELECT indexname FROM pg_indexes WHERE tablename = 'orders';
SELECT * FROM orders WHERE id < 9;

-- @case keys that cannot be hashed
-- @refused
SELECT create_distributed_table('keys', 'f');
SELECT create_distributed_table('keys', 'j');
SELECT create_distributed_table('keys', 't');

-- @case code that would see one shard
SELECT all_orders();
SELECT * FROM all_orders();
SELECT indirectly();
SELECT count_rows('orders');
SELECT id, all_orders() FROM tenants;
BEGIN;
CALL purge();
DO $$ BEGIN DELETE FROM orders; END $$;
SELECT count(*) FROM orders;
ROLLBACK;
TABLE counted;

-- @same-or-refused
SELECT all_orders() FROM tenants WHERE id = 2;
SELECT query_to_xml('SELECT count(*) FROM orders', false, false, '')::text;

SELECT count(*) FROM orders;

-- @case a refusal fails its transaction
BEGIN;
DELETE FROM orders;
-- @same-or-refused
TABLE counted;

ROLLBACK;
SELECT count(*) FROM orders;

-- @case code that is called without a call
CREATE FUNCTION tally(products) RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM orders';
CREATE FUNCTION given(n bigint DEFAULT all_orders()) RETURNS bigint LANGUAGE sql AS 'SELECT n';
CREATE DOMAIN few AS int CHECK (VALUE < all_orders());
CREATE TABLE checked (n few);
INSERT INTO checked VALUES (1);
SELECT p.tally FROM products p;
-- @refused
SELECT (p).tally FROM products p;

CREATE MATERIALIZED VIEW kept AS SELECT all_orders();
TABLE kept;
DROP MATERIALIZED VIEW kept;
SELECT given();
DROP TABLE checked;
DROP DOMAIN few;
DROP FUNCTION tally, given;

-- @case DDL that each shard would compute differently
CREATE FUNCTION region_count() RETURNS bigint LANGUAGE sql AS 'SELECT count(*) FROM regions';
CREATE SEQUENCE numbers;
SELECT nextval('numbers');
-- @refused
ALTER TABLE visits ALTER page TYPE text USING region_count();
ALTER TABLE visits ALTER page TYPE text USING currval('numbers');
ALTER TABLE visits ADD n int CHECK (region_count() = 0);
ALTER TABLE visits ADD seen timestamptz DEFAULT now() CHECK (seen <= now());
ALTER TABLE visits ADD seen timestamptz DEFAULT 'now';
ALTER TABLE regions ADD n bigint DEFAULT all_orders();

DROP FUNCTION region_count;
DROP SEQUENCE numbers;

-- @case settings that cannot be followed
-- @refused
SET seed = 0.5;
