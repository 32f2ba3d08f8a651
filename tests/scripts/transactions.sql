-- @slow
CREATE TABLE accounts (id int PRIMARY KEY, balance int CHECK (balance >= 0));
SELECT create_distributed_table('accounts', 'id');
INSERT INTO accounts SELECT i, 100 FROM generate_series(1, 12) i;
CREATE TABLE journal (entry text);

-- @case commit and rollback
BEGIN;
UPDATE accounts SET balance = balance - 10 WHERE id = 1;
UPDATE accounts SET balance = balance + 10 WHERE id = 2;
INSERT INTO journal VALUES ('moved');
SELECT * FROM accounts ORDER BY id;
SELECT a.id, b.id FROM accounts a JOIN accounts b ON a.balance = b.balance + 20;
COMMIT;
START TRANSACTION;
DELETE FROM accounts;
DELETE FROM journal;
SELECT count(*) FROM accounts;
ABORT;
SELECT * FROM accounts, journal;

-- @case an error fails the whole transaction
BEGIN;
UPDATE accounts SET balance = balance + 1;
-- @error 23514
UPDATE accounts SET balance = -1 WHERE id = 3;
-- @error 25P02
SELECT * FROM accounts WHERE id = 2;
SELECT 1;
SET work_mem = '5MB';
SAVEPOINT s;

COMMIT;
TABLE accounts;

-- @case savepoints, on shards that join before and after them
BEGIN;
UPDATE accounts SET balance = 1 WHERE id = 1;
SAVEPOINT a;
UPDATE accounts SET balance = 2 WHERE id = 2;
SAVEPOINT b;
UPDATE accounts SET balance = balance + 3;
ROLLBACK TO b;
TABLE accounts;
SAVEPOINT a;
DELETE FROM accounts WHERE id > 6;
RELEASE a;
TABLE accounts;
ROLLBACK TO SAVEPOINT a;
TABLE accounts;
-- @error 23514
UPDATE accounts SET balance = 11 - id;
-- @error 3B001
ROLLBACK TO b;

ROLLBACK TO a;
UPDATE accounts SET balance = 4 WHERE id = 4;
END;
TABLE accounts;

-- @case statements out of place
COMMIT;
ROLLBACK;
-- @error 25P01
SAVEPOINT a;
COMMIT AND CHAIN;
LOCK TABLE accounts;

BEGIN;
BEGIN;
LOCK TABLE accounts IN SHARE MODE;
-- @error 25001
VACUUM accounts;

ROLLBACK;

-- @case modes
BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY;
SELECT DISTINCT current_setting('transaction_isolation'), current_setting('transaction_read_only') FROM accounts;
COMMIT AND CHAIN;
SHOW transaction_isolation;
-- @error 25006
UPDATE accounts SET balance = 0 WHERE id = 2;

ROLLBACK;
BEGIN;
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
UPDATE accounts SET balance = balance + 1;
SELECT DISTINCT current_setting('transaction_isolation') FROM accounts;
COMMIT;
BEGIN;
SELECT * FROM accounts WHERE id = 2;
-- @error 25001
SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;

ROLLBACK;

-- @case one clock
CREATE TABLE stamps (id int, at timestamptz DEFAULT now());
SELECT create_distributed_table('stamps', 'id');
BEGIN;
INSERT INTO stamps VALUES (1, now());
INSERT INTO stamps VALUES (2, current_timestamp);
INSERT INTO stamps VALUES (3), (4), (5), (6);
SELECT count(DISTINCT at), bool_and(at = transaction_timestamp()) FROM stamps;
COMMIT;
SELECT count(DISTINCT now()) FROM accounts;

-- @case a deferred constraint fails the commit, on whichever shard
CREATE TABLE seats (k int, n int, CONSTRAINT one_each UNIQUE (k, n) DEFERRABLE INITIALLY DEFERRED);
SELECT create_distributed_table('seats', 'k');
BEGIN;
INSERT INTO seats VALUES (1, 1), (1, 1);
INSERT INTO seats SELECT i, 2 FROM generate_series(1, 9) i;
-- @error 23505
COMMIT;

BEGIN;
INSERT INTO seats VALUES (1, 1);
INSERT INTO seats VALUES (2, 1), (2, 1);
-- @error 23505
COMMIT;

BEGIN;
SET CONSTRAINTS ALL IMMEDIATE;
-- @error 23505
INSERT INTO seats VALUES (3, 1), (3, 1);

ROLLBACK;
TABLE seats;

-- @case several statements in one message are one transaction
-- @one-message
UPDATE accounts SET balance = 50 WHERE id = 1; UPDATE accounts SET balance = 50 WHERE id = 2; SELECT sum(balance) FROM accounts;
-- @error 22012
UPDATE accounts SET balance = 60 WHERE id = 1; UPDATE accounts SET balance = 60 WHERE id = 2; SELECT 1 / 0;
BEGIN; UPDATE accounts SET balance = 70 WHERE id < 4; COMMIT; DELETE FROM accounts; SELECT 1 / 0;
-- @error 42601
DELETE FROM accounts; COMMIT; SELEC 1;

-- @one-message
DELETE FROM accounts WHERE id > 4; BEGIN; SELECT count(*) FROM accounts;
ROLLBACK;
TABLE accounts;

-- @case NOTIFY beside writes on several shards
BEGIN;
UPDATE accounts SET balance = 5 WHERE id = 2;
UPDATE accounts SET balance = balance + 1;
NOTIFY changes;
COMMIT;
TABLE accounts;

-- @case a transaction that is read-only when it commits
CREATE TABLE sealed (id int PRIMARY KEY, code int UNIQUE);
SELECT create_distributed_table('sealed', 'id');
BEGIN;
INSERT INTO sealed SELECT n, n FROM generate_series(1, 20) n;
SET TRANSACTION READ ONLY;
COMMIT;
BEGIN READ ONLY;
SAVEPOINT s;
-- @error 25006
DELETE FROM sealed;

ROLLBACK TO s;
COMMIT;
CREATE FUNCTION idle(n int) RETURNS int LANGUAGE plpgsql AS 'BEGIN IF false THEN INSERT INTO pg_temp.none VALUES (n); END IF; RETURN n; END';
SET default_transaction_read_only = on;
SELECT sum(idle(id)) FROM sealed;
