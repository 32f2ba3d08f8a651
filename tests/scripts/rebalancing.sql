-- @slow
-- Calls that move rows between shards.

-- @case a tenant is isolated, stays put, and is set free
CREATE TABLE orgs (org text PRIMARY KEY);
CREATE TABLE visits (org text REFERENCES orgs ON UPDATE CASCADE, at timestamptz, n int GENERATED ALWAYS AS IDENTITY) PARTITION BY RANGE (at);
CREATE TABLE visits_old PARTITION OF visits FOR VALUES FROM (MINVALUE) TO ('2024-01-01');
CREATE TABLE visits_new PARTITION OF visits DEFAULT;
INSERT INTO orgs SELECT 'it''s ' || generate_series(1, 30);
INSERT INTO visits (org, at) SELECT 'it''s ' || 1 + n % 30, timestamptz '2023-12-01' + n * interval '7 hours' FROM generate_series(1, 300) n;
SELECT create_distributed_table('orgs', 'org');

-- @pgweave-only
SELECT pgweave.drain('s3'), pgweave.isolate_tenant('visits', 'it''s 7', 's3'), pgweave.rebalance();

-- @gives orgs|('it''s 7')|t
SELECT relation, start_key, is_isolated FROM pgweave.ranges WHERE shard = 's3' AND relation = 'orgs';

-- @gives s3|SPLIT INTO 960 TABLETS
SELECT pgweave.shard_of('orgs', 'it''s 7'), pgweave.split_clause('orgs');

INSERT INTO visits (org) VALUES ('it''s 7'), ('it''s 8');
UPDATE visits SET org = 'it''s 7' WHERE n < 20;

-- @shards 1 visits
SELECT at, n FROM visits WHERE org = 'it''s 7' ORDER BY n;

-- @pgweave-only
SELECT pgweave.isolate_tenant('orgs', 'it''s 7', NULL);

-- @gives 960|0
SELECT count(*), count(*) FILTER (WHERE shard = 's3') FROM pgweave.ranges WHERE relation = 'orgs';

SELECT org, count(*) FROM visits GROUP BY 1 ORDER BY 1;

-- @case a region is pinned, and a split leaves it there
-- @plain CREATE TABLE sales (region text, id int, PRIMARY KEY (region, id))
CREATE TABLE sales (region text, id int, PRIMARY KEY (region ASC, id DESC));

INSERT INTO sales SELECT (ARRAY['ap', 'eu', 'eu-west', 'us'])[1 + n % 4], n FROM generate_series(1, 400) n;

-- @pgweave-only
SELECT pgweave.isolate_tenant('sales', 'eu', 's2');
ALTER TABLE sales SPLIT AT VALUES (('eu', 200), ('us'));

-- @gives s2; s2
SELECT shard FROM pgweave.ranges WHERE relation = 'sales' AND is_isolated;

-- @shards 1 sales
SELECT count(*) FROM sales WHERE region = 'eu';

SELECT * FROM sales ORDER BY region, id DESC LIMIT 3 OFFSET 199;
SELECT * FROM sales ORDER BY region DESC, id LIMIT 5;
SELECT region, count(*) FROM sales WHERE region > 'eu' GROUP BY 1 ORDER BY 1;

-- @case a table changes its key and goes home again
CREATE TABLE clicks (a int, b int UNIQUE, wide jsonb);
INSERT INTO clicks SELECT n % 7, n, jsonb_build_object('n', repeat(md5(n::text), n * 9)) FROM generate_series(1, 100) n;
SELECT create_distributed_table('clicks', 'a');

-- @pgweave-only
SELECT alter_distributed_table('clicks', distribution_column => 'b');

-- @shards 1 clicks
SELECT * FROM clicks WHERE b = 77;

-- @pgweave-only
SELECT undistribute_table('clicks');

SELECT * FROM clicks ORDER BY b;

-- @case mistakes
CREATE TABLE plain (k int);
CREATE TABLE fired (k int);
SELECT create_distributed_table('fired', 'k');

-- @pgweave-only
-- @error 42704
SELECT pgweave.drain('nowhere');
SELECT pgweave.isolate_tenant('fired', '1', 'nowhere');

-- @pgweave-only
-- @error 55000
SELECT pgweave.isolate_tenant('plain', '1', 's1');

-- @pgweave-only
-- @error 22P02
SELECT pgweave.isolate_tenant('fired', 'one', 's1');

BEGIN;

-- @pgweave-only
-- @error 25001
SELECT pgweave.rebalance();

ROLLBACK;
CREATE FUNCTION nothing() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
CREATE TRIGGER always AFTER INSERT ON fired FOR EACH ROW EXECUTE FUNCTION nothing();
ALTER TABLE fired ENABLE ALWAYS TRIGGER always;

-- @refused
SELECT pgweave.drain('s1');
