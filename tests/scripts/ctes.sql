-- @slow
-- Statements that write, and whose parts Postgres runs under one snapshot.
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE parents (k int PRIMARY KEY, n positive);
CREATE TABLE children (k int REFERENCES parents ON DELETE CASCADE, n int);
CREATE TABLE parts (k int, n int) PARTITION BY RANGE (n);
CREATE TABLE low PARTITION OF parts DEFAULT;
SELECT create_distributed_table('parents', 'k'), create_distributed_table('children', 'k'), create_distributed_table('parts', 'k');
INSERT INTO parents SELECT k, k FROM generate_series(1, 20) k;
INSERT INTO children SELECT k, k FROM generate_series(1, 20) k;
INSERT INTO parts SELECT k, k FROM generate_series(1, 20) k;

-- @case a partition and its parent are one table
WITH x AS (UPDATE low SET n = n + 1 RETURNING k) SELECT (SELECT sum(n) FROM parts), count(*) FROM x;
WITH x AS (UPDATE parts SET n = n + 1 RETURNING k) SELECT (SELECT sum(n) FROM low), count(*) FROM x;

-- @case foreign keys in an order that holds at each step
WITH x AS (INSERT INTO parents VALUES (31), (32), (33) RETURNING k) INSERT INTO children SELECT k FROM x;
WITH x AS (DELETE FROM children WHERE k < 4 RETURNING k) DELETE FROM parents WHERE k IN (SELECT k FROM x);
TABLE children;

-- @case and in one that does not
BEGIN;
WITH x AS (DELETE FROM parents WHERE k < 9 RETURNING k) DELETE FROM children WHERE k IN (SELECT k FROM x);
TABLE parents;
ROLLBACK;
-- @refused
WITH x AS (INSERT INTO children VALUES (41), (42), (43) RETURNING k) INSERT INTO parents SELECT k FROM x;

-- @case an insert after another write of its table
WITH x AS (DELETE FROM parts WHERE k < 9 RETURNING *) INSERT INTO parts SELECT k + 100, n FROM x;
WITH x AS (UPDATE parts SET n = 0 WHERE k > 15 RETURNING k) INSERT INTO parts SELECT k, 1 FROM generate_series(10, 25) k WHERE k NOT IN (SELECT k FROM x);
TABLE parts;
-- @placed parts k

-- @case a CTE that nothing reads does not run
WITH x AS (SELECT 1 / (n - n) FROM parts) DELETE FROM parts WHERE k > 100;

-- @case inserted rows keep their order
-- @ordered
WITH x AS (INSERT INTO parts SELECT 60 - n, n FROM generate_series(1, 12) n RETURNING k) TABLE x;

-- @case gathered columns keep their domain
SELECT DISTINCT pg_typeof(a.n)::text FROM parents a FULL JOIN parents b USING (n) WHERE a.k > b.k - 1;

-- @case a lock does not reach into a condition
SELECT k FROM parents WHERE n IN (SELECT n FROM parts) ORDER BY k LIMIT 2 FOR UPDATE SKIP LOCKED;
SELECT k FROM parents p WHERE NOT EXISTS (SELECT FROM parents o WHERE o.n = p.n AND o.k < p.k) ORDER BY k LIMIT 2 FOR UPDATE;

-- @case a reference table's new row is there for the next part
CREATE TABLE kinds (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
CREATE TABLE things (k int, kind int REFERENCES kinds);
SELECT create_reference_table('kinds'), create_distributed_table('things', 'k');
WITH x AS (INSERT INTO kinds DEFAULT VALUES RETURNING id) INSERT INTO things SELECT n, id FROM x, generate_series(1, 9) n;
-- @refused
UPDATE kinds SET id = DEFAULT;

-- @copies kinds
