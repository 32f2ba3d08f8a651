-- @include shop.sql
-- @repeatable

-- @case over one shard, a merge and a gather, taking turns
BEGIN;
DECLARE one CURSOR FOR SELECT id FROM orders WHERE tenant_id = 3 ORDER BY id;
DECLARE merged NO SCROLL CURSOR FOR SELECT id, stage FROM orders ORDER BY id DESC;
DECLARE gathered CURSOR FOR SELECT o.note, v.id FROM orders o JOIN visits v USING (id) ORDER BY 1, 2;
-- @ordered
FETCH 3 FROM one;
FETCH 5 FROM merged;
FETCH NEXT FROM gathered;
SELECT count(*) FROM orders;
MOVE FORWARD 100 IN merged;
FETCH merged;
FETCH FORWARD 20 FROM gathered;
FETCH ALL FROM merged;
FETCH 1 FROM merged;
CLOSE merged;
FETCH ALL FROM one;
COMMIT;

-- @error 34000
FETCH one;

-- @case a cursor does not see later writes
BEGIN;
DECLARE c CURSOR FOR SELECT id, qty FROM orders ORDER BY id;
UPDATE orders SET qty = 0;
-- @ordered
FETCH 4 FROM c;
DELETE FROM orders;
FETCH ALL FROM c;
ROLLBACK;

-- @case parameters and binary cursors
BEGIN;
-- @params [7]
DECLARE c CURSOR FOR SELECT id FROM orders WHERE qty = $1 ORDER BY id;

DECLARE b BINARY CURSOR FOR SELECT id, total FROM orders ORDER BY id;
-- @ordered
FETCH 4 FROM c;
FETCH 4 FROM b;
CLOSE ALL;
COMMIT;

-- @case savepoints
BEGIN;
DECLARE before CURSOR FOR SELECT id FROM orders ORDER BY id;
SAVEPOINT s;
DECLARE after CURSOR FOR SELECT id FROM orders ORDER BY id;
FETCH before;
ROLLBACK TO s;
FETCH before;
-- @error 34000
FETCH after;

ROLLBACK;

-- @case scrolling
BEGIN;
DECLARE c SCROLL CURSOR FOR SELECT id FROM orders ORDER BY id;
-- @ordered
FETCH LAST FROM c;
FETCH BACKWARD 3 FROM c;
FETCH ABSOLUTE 10 FROM c;
COMMIT;

-- @case WITH HOLD
DECLARE held CURSOR WITH HOLD FOR SELECT id FROM orders ORDER BY id;
-- @ordered
FETCH 3 FROM held;
SELECT count(*) FROM orders;
FETCH 3 FROM held;
CLOSE held;

-- @case mistakes
-- @error 25P01
DECLARE c CURSOR FOR SELECT id FROM orders;

BEGIN;
DECLARE c CURSOR FOR SELECT id FROM orders;
-- @error 42P03
DECLARE c CURSOR FOR SELECT id FROM orders WHERE tenant_id = 2;

ROLLBACK;

-- @case pgweave's own views and the catalogs are as a query sees them
BEGIN;
-- @pgweave-only
DECLARE own CURSOR FOR SELECT count(*) > 0 FROM pgweave.clients;

-- @gives t
FETCH own;

DECLARE schemas CURSOR FOR SELECT nspname FROM pg_namespace WHERE nspname ~ '^(pgw|pub)';
FETCH ALL FROM schemas;
COMMIT;
COPY (SELECT nspname FROM pg_namespace WHERE nspname ~ '^(pgw|pub)') TO STDOUT;

-- @case a setting that its query changes
BEGIN;
DECLARE one CURSOR FOR SELECT set_config('timezone', 'Asia/Tokyo', false);
FETCH one;
DECLARE many CURSOR FOR SELECT set_config('app.seen', 'yes', true) FROM orders;
FETCH 2 FROM many;
SELECT DISTINCT current_setting('app.seen'), current_setting('timezone') FROM orders;
COMMIT;
SHOW timezone;
-- @refused
DECLARE kept CURSOR WITH HOLD FOR SELECT set_config('timezone', 'UTC', false);

-- @case a cursor that a global index could answer alone still holds its table
CREATE TABLE logins (id int PRIMARY KEY, email text UNIQUE);

-- @pgweave-only
SELECT create_distributed_table('logins', 'id');

INSERT INTO logins SELECT n, 'e' || n FROM generate_series(1, 9) n;
BEGIN;
DECLARE held_open CURSOR FOR SELECT id FROM logins WHERE email = 'e5';

-- @error 55006
ALTER TABLE logins ADD name text;

ROLLBACK;

-- @error 42P07
EXPLAIN CREATE TABLE logins AS SELECT 1;

BEGIN;

-- @plain EXPLAIN SELECT 1
EXPLAIN SELECT * FROM logins WHERE id = 1;

-- @error 25001
SET TRANSACTION ISOLATION LEVEL SERIALIZABLE;

ROLLBACK;
DROP TABLE logins;

-- @case a cursor's function cannot write one copy of a reference table
CREATE TABLE fetched (n int PRIMARY KEY);
CREATE FUNCTION note_fetch(n int) RETURNS int LANGUAGE sql AS 'INSERT INTO fetched VALUES (n) RETURNING n';

-- @pgweave-only
SELECT create_reference_table('fetched');

BEGIN;
DECLARE writing CURSOR FOR SELECT note_fetch(1);

-- @refused
FETCH ALL writing;

ROLLBACK;
DROP TABLE fetched;
DROP FUNCTION note_fetch;
