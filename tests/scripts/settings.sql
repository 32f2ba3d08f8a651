-- @slow
-- @include shop.sql
-- @repeatable

-- @case a setting reaches every shard
SET TimeZone = 'Asia/Tokyo';
SHOW TimeZone;
SELECT placed::text FROM orders WHERE tenant_id = 3;
SELECT DISTINCT current_setting('TimeZone') FROM orders;
RESET TimeZone;
SELECT DISTINCT current_setting('TimeZone') FROM orders;
SET TIME ZONE 'Europe/Oslo';
SET IntervalStyle TO iso_8601;
SET bytea_output = 'escape';
SELECT placed, placed - '2024-01-01', convert_to(note, 'UTF8') FROM orders o JOIN visits USING (id);
SET TimeZone TO DEFAULT;
RESET ALL;
SELECT DISTINCT current_setting('IntervalStyle') FROM orders;

-- @case set_config, and names of one's own
SELECT set_config('shop.user', 'it''s "me", \ too', false);
SELECT DISTINCT current_setting('shop.user') FROM orders;
-- @params ["shop.user", "3"]
SELECT set_config($1, $2, false);

SELECT id FROM orders WHERE tenant_id = current_setting('shop.user')::int;
SET search_path = "$user", "No Such", public;
SELECT DISTINCT current_setting('search_path') FROM orders;

-- @case settings follow the transaction
SET work_mem = '5MB';
BEGIN;
SELECT count(*) FROM orders WHERE tenant_id = 2;
SET work_mem = '6MB';
SET LOCAL shop.local = 'a';
SELECT set_config('shop.other', 'b', true);
SELECT DISTINCT current_setting('work_mem'), current_setting('shop.local'), current_setting('shop.other') FROM orders;
ROLLBACK;
SELECT DISTINCT current_setting('work_mem'), coalesce(current_setting('shop.local', true), '') FROM orders;
BEGIN;
SET work_mem = '7MB';
SAVEPOINT s;
SET work_mem = '8MB';
ROLLBACK TO s;
SET LOCAL lock_timeout = '9s';
SELECT DISTINCT current_setting('work_mem'), current_setting('lock_timeout') FROM orders;
COMMIT;
SELECT DISTINCT current_setting('work_mem'), current_setting('lock_timeout') FROM orders;

-- @case a bad setting changes nothing
-- @error 22023
SET TimeZone = 'Nowhere/Land';
-- @error 42704
SET no_such_setting = 1;
SHOW no_such_setting;
-- @error 42501
SET log_statement = 'all';

SELECT DISTINCT current_setting('TimeZone') FROM orders;

-- @case read-only sessions
SET default_transaction_read_only = on;
SELECT count(*) FROM orders o JOIN visits USING (id);
-- @error 25006
DELETE FROM orders;
DELETE FROM orders WHERE tenant_id = 3;

-- @case statement_timeout
SET statement_timeout = '300ms';
-- @error 57014
SELECT pg_sleep(30) FROM tenants;

-- @case DISCARD ALL
SET TimeZone = 'Asia/Tokyo';
PREPARE p AS SELECT 1;
DISCARD ALL;
SELECT DISTINCT current_setting('TimeZone') FROM orders;
-- @error 26000
EXECUTE p;

-- @case how strings are read
-- @same-or-refused
SET standard_conforming_strings = off;

SELECT id FROM orders WHERE note = 'it\047s';

-- @case a module's setting goes back to its default
SET plpgsql.extra_warnings = 'shadowed_variables';
DO 'BEGIN END';
RESET plpgsql.extra_warnings;
SELECT DISTINCT current_setting('plpgsql.extra_warnings') FROM orders;
BEGIN;
SET LOCAL plpgsql.check_asserts = off;
DO 'BEGIN ASSERT false; END';
COMMIT;
-- @error P0004
DO 'BEGIN ASSERT false; END';

-- @case one statement sets a name for the session and for the transaction
BEGIN;
SELECT set_config('shop.both', 'lasting', false), set_config('shop.both', 'passing', true);
SELECT DISTINCT current_setting('shop.both') FROM orders;
COMMIT;
SELECT DISTINCT current_setting('shop.both') FROM orders;

-- @case a statement gives a setting another value on each shard
-- @refused
SELECT set_config('shop.last', id::text, false) FROM orders;

-- @case AND CHAIN keeps the modes that a transaction began with
BEGIN ISOLATION LEVEL REPEATABLE READ;
COMMIT AND CHAIN;
SET TRANSACTION READ ONLY;
-- @error 22012
SELECT 1 % 0;

COMMIT AND CHAIN;
SHOW transaction_isolation;
SHOW transaction_read_only;
ROLLBACK;
BEGIN READ ONLY;
-- @error 22012
SELECT 1 % 0;

ROLLBACK AND CHAIN;
SHOW transaction_read_only;
SET default_transaction_isolation = 'repeatable read';
SET default_transaction_read_only = on;
COMMIT AND CHAIN;
SHOW transaction_isolation;
SHOW transaction_read_only;
COMMIT;

-- @case READ ONLY lasts as long as its savepoint
BEGIN;
SAVEPOINT outer_one;
SET TRANSACTION READ ONLY;
SAVEPOINT inner_one;
SELECT count(*) FROM orders WHERE tenant_id = 3;
ROLLBACK TO inner_one;
SELECT DISTINCT current_setting('transaction_read_only') FROM orders WHERE tenant_id IN (2, 3);
RELEASE outer_one;
SELECT DISTINCT current_setting('transaction_read_only') FROM orders;
DELETE FROM visits WHERE false;
ROLLBACK;

-- @case a cursor ends with the transaction or savepoint that is rolled back, and stays failed
BEGIN;
SAVEPOINT s;
DECLARE held CURSOR WITH HOLD FOR SELECT id FROM orders ORDER BY id;
ROLLBACK TO s;
DECLARE held CURSOR WITH HOLD FOR SELECT id FROM orders ORDER BY id;
DECLARE broken CURSOR FOR SELECT 1 / (id - id) FROM orders;
SAVEPOINT t;
-- @error 22012
FETCH broken;

ROLLBACK TO t;
-- @error 55000
FETCH broken;

ROLLBACK TO t;
CLOSE broken;
ROLLBACK;
DECLARE held CURSOR WITH HOLD FOR SELECT id FROM orders ORDER BY id;
BEGIN;
ROLLBACK;
FETCH 2 FROM held;
CLOSE ALL;

-- @case PREPARE and EXECUTE type their arguments as Postgres does
PREPARE of_tenant (unknown, char(1)) AS SELECT id, $2 FROM orders WHERE tenant_id = $1;
EXECUTE of_tenant ('3', 'long');
EXECUTE of_tenant (2.6, 7);
-- @error 42804
EXECUTE of_tenant (true, 'a');
EXECUTE of_tenant ('3'::text, 'a');

-- @case a setting that a cascade's default makes is the client's, and no other's
CREATE FUNCTION fall_back() RETURNS int LANGUAGE sql AS $$ SELECT length(set_config('work_mem', '9MB', false)) $$;
CREATE TABLE racks (id int PRIMARY KEY);
CREATE TABLE boxes (rack int DEFAULT fall_back() REFERENCES racks ON DELETE SET DEFAULT);
INSERT INTO racks VALUES (1), (3);
INSERT INTO boxes VALUES (1);
RESET work_mem;
DELETE FROM racks WHERE id = 1;
SHOW work_mem;
RESET work_mem;
SHOW work_mem;
DROP TABLE boxes, racks;
DROP FUNCTION fall_back;
