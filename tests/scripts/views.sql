-- @slow
-- @include shop.sql

-- @case reading
CREATE VIEW open_orders AS SELECT tenant_id, id, total, qty FROM orders WHERE stage = 'new';
CREATE VIEW by_stage (stage, n) AS SELECT stage, count(*) FROM orders GROUP BY 1;
CREATE VIEW top_five AS SELECT * FROM open_orders ORDER BY total DESC, id LIMIT 5;
CREATE VIEW seen AS SELECT v.id, t.name FROM visits v JOIN tenants t ON t.id = v.tenant_id;
TABLE open_orders;
SELECT * FROM by_stage ORDER BY stage;
SELECT * FROM top_five WHERE tenant_id = 3;
SELECT name, count(*) FROM seen GROUP BY 1;
SELECT s, o.id FROM seen s JOIN open_orders o USING (id);
WITH orders AS (SELECT 1) SELECT count(*) FROM open_orders;
-- @shards 1 (open_)?orders
SELECT * FROM open_orders WHERE tenant_id = 3;

-- @case a view follows changes to itself and to its tables
CREATE OR REPLACE VIEW open_orders AS SELECT tenant_id, id, total, qty FROM orders WHERE stage = 'paid';
TABLE top_five;
ALTER TABLE visits RENAME TO hits;
SELECT count(*) FROM seen;
ALTER TABLE hits RENAME TO visits;
DROP VIEW seen;
-- @error 42P01
TABLE seen;

-- @case materialized views that are older than their tables' placement
CREATE TABLE sales (shop int, amount numeric(6, 2), label text COLLATE "C");
INSERT INTO sales SELECT n % 9, n, 'n' || n FROM generate_series(1, 30) n;
CREATE MATERIALIZED VIEW by_shop WITH (fillfactor = 70) AS SELECT shop, sum(amount), max(label) FROM sales GROUP BY 1;
CREATE UNIQUE INDEX one_shop ON by_shop (shop);
COMMENT ON COLUMN by_shop.sum IS 'gross';
GRANT SELECT (shop) ON by_shop TO PUBLIC;
CREATE MATERIALIZED VIEW best AS SELECT shop FROM by_shop ORDER BY sum DESC LIMIT 2;
CREATE VIEW best_sums AS SELECT * FROM best JOIN by_shop USING (shop);
CREATE MATERIALIZED VIEW unfilled AS SELECT count(*) FROM best, by_shop WITH NO DATA;
SELECT create_distributed_table('sales', 'shop');
INSERT INTO sales SELECT n, 100 * n, 'N' FROM generate_series(1, 9) n;
REFRESH MATERIALIZED VIEW CONCURRENTLY by_shop;
TABLE by_shop;
TABLE best_sums;
REFRESH MATERIALIZED VIEW best;
TABLE best_sums;
SELECT relname, relispopulated, reloptions FROM pg_class WHERE relkind = 'm' OR relname = 'one_shop';
SELECT attname, atttypmod, attcollation, col_description(attrelid, attnum), has_column_privilege('public', attrelid, attnum, 'SELECT')
FROM pg_attribute WHERE attrelid = 'by_shop'::regclass AND attnum > 0;
DROP TABLE sales CASCADE;

-- @case materialized views
CREATE MATERIALIZED VIEW totals AS SELECT note, sum(total) FROM orders GROUP BY note;
CREATE MATERIALIZED VIEW later AS SELECT count(*) FROM visits WITH NO DATA;
DELETE FROM orders WHERE qty = 3;
TABLE totals;
REFRESH MATERIALIZED VIEW totals;
SELECT o.id, t.sum FROM orders o JOIN totals t USING (note) WHERE o.tenant_id IN (2, 3);
-- @error 55000
TABLE later;

REFRESH MATERIALIZED VIEW later;
TABLE later;
CREATE MATERIALIZED VIEW whole (tenant) AS SELECT tenant_id, id, stage, total, note, ARRAY[note, NULL] AS list FROM orders o;
CREATE UNIQUE INDEX ON whole (tenant, id);
UPDATE orders SET note = 'a "b", {c}' WHERE qty = 1;
REFRESH MATERIALIZED VIEW CONCURRENTLY whole;
TABLE whole;
DELETE FROM orders WHERE qty IS NULL;
CREATE MATERIALIZED VIEW nothing AS SELECT id FROM orders WHERE qty IS NULL;
TABLE nothing;
DROP MATERIALIZED VIEW totals, later, whole, nothing;

-- @case CREATE TABLE AS
CREATE TABLE summary AS SELECT stage, max(note) AS note, avg(total) FROM orders GROUP BY stage;
TABLE summary;
SELECT id, total INTO copied FROM orders WHERE qty > 5;
SELECT create_distributed_table('copied', 'id');
TABLE copied;
-- @placed copied id

-- @case row security
ALTER TABLE orders ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
CREATE POLICY small ON orders USING (qty < current_setting('shop.most')::int);
SET shop.most = 2;
SELECT count(*), max(qty) FROM orders;
SELECT o.id FROM orders o JOIN visits v ON v.id = o.id;
TABLE by_stage;
-- @error 42501
INSERT INTO orders (tenant_id, id, qty) VALUES (2, 910, 1), (3, 911, 5);

SET shop.most = 9;
SELECT count(*) FROM orders;

-- @case an older materialized view has a grant that its owner did not make
CREATE TABLE tips (shop int);
CREATE MATERIALIZED VIEW all_tips AS TABLE tips;
GRANT SELECT ON all_tips TO pg_database_owner WITH GRANT OPTION;
SET ROLE pg_database_owner;
GRANT SELECT ON all_tips TO PUBLIC;
RESET ROLE;
SELECT create_distributed_table('tips', 'shop');
-- @refused
REFRESH MATERIALIZED VIEW all_tips;

-- @case whole rows of a view that is computed across shards
CREATE VIEW by_page AS SELECT page, count(*) AS n FROM visits GROUP BY page;
SELECT to_jsonb(v), pg_typeof(v)::text, v.a FROM by_page v (a, page);

-- @case temporary objects never read one shard only
CREATE TABLE crates AS SELECT n AS id, -n AS weight FROM generate_series(1, 8) n;
CREATE FUNCTION crate_count() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT 0::bigint';
CREATE TEMP VIEW early AS TABLE crates;
-- @refused
SELECT create_distributed_table('crates', 'id');

DROP VIEW early;
SELECT create_distributed_table('crates', 'id');
CREATE TEMP VIEW counted AS SELECT crate_count();
-- @refused
CREATE OR REPLACE FUNCTION crate_count() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM crates';

DROP VIEW counted;
CREATE OR REPLACE FUNCTION crate_count() RETURNS bigint STABLE LANGUAGE sql AS 'SELECT count(*) FROM crates';
-- @refused
CREATE TEMP TABLE tally (n bigint DEFAULT crate_count());

CREATE TEMP TABLE tally (n bigint DEFAULT abs(1));
-- @refused
TRUNCATE tally, crates;

CREATE TEMP VIEW late WITH (security_barrier) AS SELECT id AS a, weight AS b FROM crates;
ALTER VIEW late RENAME a TO x;
ALTER VIEW late RENAME b TO a;
SELECT a, to_jsonb(late) FROM late;
SELECT reloptions FROM pg_class WHERE oid = 'late'::regclass;
-- @refused
SELECT late FROM late;

GRANT SELECT ON crates TO pg_database_owner;
SET ROLE pg_database_owner;
-- @error 42501
CREATE TABLE copied (LIKE tally);

CREATE TEMP VIEW mine AS TABLE crates;
REVOKE ALL ON mine FROM pg_database_owner;
-- @error 42501
TABLE mine;
