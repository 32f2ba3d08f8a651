-- Postgres never checks or computes a stored row again, so neither may a change of its shard.
-- @slow
CREATE DOMAIN small AS int;
CREATE FUNCTION ceiling_now() RETURNS int LANGUAGE sql STABLE AS 'SELECT 100';

-- @case checks that old rows fail
CREATE TABLE bids (id int, price int CONSTRAINT capped CHECK (price < ceiling_now()), size small);
COMMENT ON CONSTRAINT capped ON bids IS 'The cap may fall.';
INSERT INTO bids SELECT n, n, n FROM generate_series(1, 24) n;
ALTER TABLE bids ADD CHECK (id > 20) NOT VALID;
ALTER DOMAIN small ADD CHECK (VALUE < 5) NOT VALID;
CREATE OR REPLACE FUNCTION ceiling_now() RETURNS int LANGUAGE sql STABLE AS 'SELECT 10';
SELECT create_distributed_table('bids', 'id');
-- @placed bids id
SELECT a.size, b.size FROM bids a JOIN bids b ON b.id = a.price + 1;
SELECT size, row_number() OVER (ORDER BY size DESC) FROM bids;
-- @error 23514
INSERT INTO bids VALUES (21, 50, 1);
INSERT INTO bids VALUES (22, 50, 1);
INSERT INTO bids VALUES (2, 1, 1);
INSERT INTO bids VALUES (23, 1, 9);

BEGIN;
-- @pgweave-only
SELECT undistribute_table('bids');

COMMIT;
TABLE bids;
SELECT conname, obj_description(oid, 'pg_constraint') FROM pg_constraint WHERE conrelid = 'bids'::regclass;

-- @case partitions, inside a transaction
CREATE TABLE logs (id int, day int) PARTITION BY RANGE (day);
CREATE TABLE logs_0 PARTITION OF logs DEFAULT;
INSERT INTO logs SELECT n, n FROM generate_series(1, 24) n;
ALTER TABLE logs ADD CHECK (day > 30) NOT VALID;
BEGIN;
SELECT create_distributed_table('logs', 'id');
COMMIT;
-- @placed logs id

-- @case a view's NULL in a domain that has none
CREATE DOMAIN required AS int NOT NULL;
CREATE TABLE seats (id int, row_number required);
SELECT create_distributed_table('seats', 'id');
INSERT INTO seats SELECT n, n FROM generate_series(1, 8) n;
CREATE VIEW odd_seats AS SELECT a.id, b.row_number FROM seats a LEFT JOIN seats b ON b.id = a.id AND b.id % 2 = 1;
SELECT a.id, b.row_number FROM odd_seats a JOIN odd_seats b ON b.id = a.id + 1;
SELECT pg_typeof(b.row_number)::text FROM seats a JOIN seats b ON b.id = a.id + 1;

-- @case generated values whose function has changed
CREATE FUNCTION tax(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1 / 5';
CREATE TABLE sales (id int, net int, tax int GENERATED ALWAYS AS (tax(net)) STORED);
INSERT INTO sales SELECT n, 100 * n FROM generate_series(1, 24) n;
CREATE OR REPLACE FUNCTION tax(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1 / 4';
-- @refused
SELECT create_distributed_table('sales', 'id');

UPDATE sales SET net = net;
SELECT create_distributed_table('sales', 'id');
CREATE OR REPLACE FUNCTION tax(int) RETURNS int LANGUAGE sql IMMUTABLE AS 'SELECT $1 / 2';
-- @refused
UPDATE sales SET id = id + 100;

BEGIN;
-- @pgweave-only
-- @error 0A000
SELECT undistribute_table('sales');

ROLLBACK;
TABLE sales;

-- @case partitions by the hash of an enum
CREATE TYPE tier AS ENUM ('low', 'high');
CREATE TABLE hashed (id int, tier tier) PARTITION BY HASH (tier);
CREATE TABLE listed (id int, tier tier) PARTITION BY LIST (tier);
SELECT create_distributed_table('listed', 'id');
-- @refused
SELECT create_distributed_table('hashed', 'id');
CREATE TABLE listed_0 PARTITION OF listed DEFAULT PARTITION BY HASH (tier);
