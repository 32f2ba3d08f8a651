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
