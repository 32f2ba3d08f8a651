-- @slow
CREATE TABLE people (tenant int NOT NULL, id bigint PRIMARY KEY, email varchar(40) UNIQUE, city text, score int DEFAULT 0);
SELECT create_distributed_table('people', 'tenant');

-- @load people
SELECT n % 12, n, nullif('p' || n, 'p10'), 'c' || n % 50, n % 9 FROM generate_series(1, 200) n;

-- @case lookups reach only the shards that have the rows
-- @shards 1 people
SELECT * FROM people WHERE id = 7;
SELECT * FROM people WHERE email = 'p8' AND score > 100;
SELECT count(*), max(city) FROM people WHERE id = 9;
SELECT * FROM people WHERE id = -1;
SELECT city FROM people WHERE id = 7 ORDER BY city OFFSET 1;
SELECT a.id, b.id FROM people a JOIN people b USING (tenant) WHERE a.id = 3 ORDER BY 2;
SELECT city FROM people WHERE id = 5 FOR UPDATE;
UPDATE people SET score = score + 1 WHERE email = 'p11' RETURNING *;
DELETE FROM people WHERE id = 199 RETURNING email;

-- @shards 2 people
-- @params ["{4,5,null}"]
SELECT city FROM people WHERE id = ANY ($1) ORDER BY id;

SELECT count(*) FROM people a LEFT JOIN people b ON b.id = 3 AND a.tenant = b.tenant;
SELECT id FROM people WHERE email IS NULL OR id = 4 ORDER BY 1;

-- @case a duplicate is refused wherever it is
-- @error 23505
INSERT INTO people (tenant, id) VALUES (1, 2);
INSERT INTO people (tenant, id) VALUES (1, 500), (2, 500), (3, 500);
UPDATE people SET email = 'p1' WHERE id = 2;
UPDATE people SET id = 3, tenant = tenant + 1 WHERE id = 2;
MERGE INTO people p USING (VALUES (1, 2)) s (tenant, id) ON p.tenant = s.tenant AND p.id = s.id WHEN NOT MATCHED THEN INSERT VALUES (s.tenant, s.id);
COPY people (tenant, id) FROM STDIN;
5	6
\.

INSERT INTO people (tenant, id) VALUES (1, 500), (2, 501);
WITH gone AS (DELETE FROM people WHERE id = 501 RETURNING id) SELECT * FROM gone;
INSERT INTO people (tenant, id) VALUES (3, 501);

-- @case upserts
-- @ordered
INSERT INTO people (tenant, id, email) VALUES (1, 600, 'p2'), (2, 601, 'new'), (3, 602, 'p4') ON CONFLICT (email) DO UPDATE SET score = people.score + 10 RETURNING *;
INSERT INTO people (tenant, id, email) VALUES (1, 610, 'twice'), (2, 611, 'twice'), (3, 610, 'other'), (4, 611, 'other') ON CONFLICT DO NOTHING RETURNING *;
INSERT INTO people (tenant, id) VALUES (5, 20), (6, 21) ON CONFLICT ON CONSTRAINT people_pkey DO UPDATE SET tenant = excluded.tenant RETURNING *;
INSERT INTO people (tenant, id) SELECT tenant + 1, id FROM people WHERE id < 30 ON CONFLICT (id) DO UPDATE SET city = 'again' WHERE people.id > 25;

-- @error 21000
INSERT INTO people (tenant, id) VALUES (1, 620), (2, 620), (3, 620) ON CONFLICT (id) DO UPDATE SET score = 1;

-- @error 23505
INSERT INTO people (tenant, id, email) VALUES (1, 3, 'unheard') ON CONFLICT (email) DO NOTHING;
INSERT INTO people (tenant, id, email) VALUES (1, 630, 'p3') ON CONFLICT (email) DO UPDATE SET email = 'p5';

BEGIN;
INSERT INTO people (tenant, id) VALUES (1, 640);
INSERT INTO people (tenant, id) VALUES (2, 640) ON CONFLICT (id) DO UPDATE SET score = 5 RETURNING tenant;
COMMIT;
SELECT * FROM people ORDER BY id;

-- @case kinds of key
CREATE TYPE mood AS ENUM ('sad', 'glad');
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TABLE kinds (k int, a int, b text, token bytea UNIQUE, code char(4) UNIQUE, m mood UNIQUE, p positive UNIQUE, n numeric UNIQUE,
    f float8 UNIQUE, at timestamptz UNIQUE, list int[] UNIQUE, UNIQUE NULLS NOT DISTINCT (a, b));
SELECT create_distributed_table('kinds', 'k');
SET TimeZone = 'Asia/Kolkata';
SET DateStyle = 'German';
INSERT INTO kinds VALUES (1, 1, NULL, '\x00ff', 'ab', 'sad', 1, 1.0, 0, '0044-03-15 12:00 BC', '{1,2}'), (2, NULL, NULL, NULL, NULL, NULL, NULL, 'NaN', 'NaN', 'infinity', '{}');
INSERT INTO kinds (k, a, b) VALUES (3, 1, 'a "b", (c)\'), (4, 1, '');

-- @error 23505
INSERT INTO kinds (k, a) VALUES (2, 1), (3, 1);
INSERT INTO kinds (k) VALUES (3), (4);
INSERT INTO kinds (k, a, b) VALUES (4, 1, 'a "b", (c)\');
INSERT INTO kinds (k, a, token) VALUES (3, 9, '\x00FF');
INSERT INTO kinds (k, a, code) VALUES (3, 9, 'ab  ');
INSERT INTO kinds (k, a, m) VALUES (3, 9, 'sad');
INSERT INTO kinds (k, a, p) VALUES (3, 9, 1);
INSERT INTO kinds (k, a, n) VALUES (3, 9, 1.000);
INSERT INTO kinds (k, a, f) VALUES (3, 9, '-0');
INSERT INTO kinds (k, a, at) VALUES (3, 9, '0044-03-15 12:00 BC');
INSERT INTO kinds (k, a, list) VALUES (3, 9, '{1,2}');

SELECT k FROM kinds WHERE at = 'infinity' OR n = 1 ORDER BY 1;
INSERT INTO kinds (k, a, token) VALUES (3, 9, '\x00ff') ON CONFLICT (token) DO UPDATE SET n = 1.00 RETURNING k, n;
INSERT INTO kinds (k) VALUES (3) ON CONFLICT (a, b) DO UPDATE SET m = 'glad' RETURNING k;
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
DELETE FROM kinds;
INSERT INTO kinds (k, m) VALUES (3, 'blue');
DROP TABLE kinds;
DROP TYPE mood;

-- @case expressions and predicates
CREATE TABLE logins (org int, name varchar(20), state text DEFAULT 'open', gone date, folded text GENERATED ALWAYS AS (upper(name) || state) STORED UNIQUE);
SELECT create_distributed_table('logins', 'org');
CREATE FUNCTION squeeze(text) RETURNS text IMMUTABLE LANGUAGE sql RETURN replace($1, ' ', '');
CREATE UNIQUE INDEX one_login ON logins (lower(name)) WHERE gone IS NULL AND state = 'open';
CREATE UNIQUE INDEX squeezed ON logins (squeeze(name), state);
INSERT INTO logins VALUES (1, 'Root'), (2, 'a b');
INSERT INTO logins VALUES (3, 'root', 'shut');

-- @error 23505
INSERT INTO logins VALUES (3, 'ab');

-- @shards 1 logins
SELECT org FROM logins WHERE lower(name) = 'root' AND gone IS NULL AND state = 'open';

SELECT org FROM logins WHERE lower(name) = 'root' AND gone IS NULL AND state = 'shut';
SELECT org FROM logins WHERE lower(name) = 'root' ORDER BY 1;
INSERT INTO logins VALUES (4, 'ROOT') ON CONFLICT (lower(name)) WHERE gone IS NULL AND state = 'open' DO UPDATE SET gone = '2020-01-01' RETURNING org;
INSERT INTO logins VALUES (4, 'rOOt') ON CONFLICT (folded) DO NOTHING;
SELECT * FROM logins ORDER BY 1;

-- @case deferred checks
CREATE TABLE seats (k int, a int CONSTRAINT late UNIQUE INITIALLY DEFERRED, b int CONSTRAINT soon UNIQUE DEFERRABLE);
INSERT INTO seats SELECT n, n, n FROM generate_series(1, 12) n;
SELECT create_distributed_table('seats', 'k');
UPDATE seats SET b = b + 1;
BEGIN;
UPDATE seats SET a = 1 WHERE k IN (2, 3, 4);
SELECT k FROM seats WHERE a = 1 ORDER BY 1;
SET CONSTRAINTS soon DEFERRED;
UPDATE seats SET b = 5, a = k WHERE k < 5;
UPDATE seats SET b = k + 1 WHERE k < 5;
COMMIT;
BEGIN;
INSERT INTO seats VALUES (1, 2), (2, 3), (3, 4);

-- @error 23505
COMMIT;

BEGIN;
UPDATE seats SET a = 1 WHERE k < 6;

-- @error 23505
SET CONSTRAINTS late IMMEDIATE;

ROLLBACK;

-- @case triggers and functions, also at commit
CREATE TABLE audits (tenant int, note text UNIQUE);
SELECT create_distributed_table('audits', 'tenant');
CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO audits VALUES (NEW.tenant, NEW.city); RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER audit AFTER INSERT ON people INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION audit();
CREATE FUNCTION amend() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN UPDATE audits SET note = note || '!' WHERE tenant = NEW.tenant AND note = NEW.note; RETURN NULL; END $$;
CREATE TRIGGER amend AFTER INSERT ON audits FOR EACH ROW EXECUTE FUNCTION amend();
INSERT INTO people (tenant, id, city) VALUES (1, 700, 'x');

-- @error 23505
INSERT INTO people (tenant, id, city) VALUES (2, 701, 'x'), (3, 702, 'y');

SELECT tenant FROM audits WHERE note = 'x!';
DROP TRIGGER audit ON people;

-- @case secondary and covering indexes
-- @plain CREATE INDEX by_city ON people (city) INCLUDE (score)
CREATE GLOBAL INDEX by_city ON people (city) INCLUDE (score);

UPDATE people SET score = 77 WHERE city = 'c3';
UPDATE people SET city = NULL WHERE id = 53;

-- @shards 0 people
SELECT people.id, score FROM people WHERE city = 'c3' ORDER BY id;
SELECT city, sum(p.score) FROM people p WHERE city IN ('c4', 'c5') GROUP BY city ORDER BY 1;

SELECT * FROM people WHERE city = 'c3' ORDER BY id;
SELECT id, score FROM people WHERE city = 'c3' GROUP BY id ORDER BY id;
SELECT count(*) FROM people WHERE city IS NULL;

-- @case entries that are alike
CREATE TABLE heaps (k int, v int);
SELECT create_distributed_table('heaps', 'k');

-- @plain CREATE INDEX ON heaps (v)
CREATE INDEX ON heaps (v) USING HASH WITH (bucket_count = 5);

INSERT INTO heaps SELECT n % 2, 1 FROM generate_series(1, 3000) n;
DELETE FROM heaps WHERE k = 1 AND ctid IN (SELECT ctid FROM heaps WHERE k = 1 LIMIT 7);
SELECT count(*) FROM heaps WHERE v = 1;
UPDATE heaps SET k = 5 - k, v = k;
SELECT k, count(*) FROM heaps WHERE v = 1 GROUP BY k;

-- @case migrations
ALTER TABLE people RENAME email TO mail;
ALTER TABLE people RENAME TO folk;
ALTER INDEX people_email_key RENAME TO one_mail;
ALTER TABLE folk ALTER mail TYPE text USING upper(mail), ALTER id TYPE numeric, ADD type text;
ALTER TABLE folk DISABLE TRIGGER USER;

-- @error 23505
INSERT INTO folk (tenant, id, mail) VALUES (1, 800, 'P2');
ALTER TABLE folk ALTER mail TYPE text USING CASE WHEN id IN (1, 2) THEN 'same' ELSE mail END;
ALTER TABLE folk ADD CONSTRAINT one_city UNIQUE (city);

ALTER TABLE folk DROP COLUMN score;
ALTER TABLE folk DROP CONSTRAINT one_mail;
INSERT INTO folk (tenant, id, mail) VALUES (1, 800, 'P2');
REINDEX TABLE folk;
CREATE UNIQUE INDEX CONCURRENTLY both_ways ON folk (id, mail);

-- @error 23505
CREATE UNIQUE INDEX CONCURRENTLY never ON folk (mail);

-- @gives both_ways; people_pkey
SELECT index FROM pgweave.indexes WHERE relation = 'folk' ORDER BY 1;

DROP INDEX CONCURRENTLY both_ways;
BEGIN;
TRUNCATE folk;
INSERT INTO folk (tenant, id) VALUES (5, 1);
SELECT tenant FROM folk WHERE id = 1;
ROLLBACK;
SELECT tenant FROM folk WHERE id = 1;

-- @case a key across partitions
CREATE TABLE bills (account int, at int, id int) PARTITION BY RANGE (at);
CREATE TABLE bills_1 PARTITION OF bills FOR VALUES FROM (0) TO (10);
CREATE TABLE bills_2 PARTITION OF bills FOR VALUES FROM (10) TO (20);
SELECT create_distributed_table('bills', 'account');
INSERT INTO bills SELECT n, n, n FROM generate_series(1, 19) n;
CREATE TABLE bills_3 (id int, at int, account int);
INSERT INTO bills_3 VALUES (25, 25, 1), (26, 26, 2);

-- @pgweave-only
ALTER TABLE bills ADD UNIQUE (id);

ALTER TABLE bills ATTACH PARTITION bills_3 FOR VALUES FROM (20) TO (30);
UPDATE bills SET at = at + 10, account = account + 1 WHERE id IN (2, 12);
UPDATE bills_3 SET id = 27 WHERE id = 26;

-- @pgweave-only
-- @error 23505
INSERT INTO bills VALUES (3, 1, 25);
INSERT INTO bills_1 VALUES (3, 1, 27);

ALTER TABLE bills DETACH PARTITION bills_3;
TRUNCATE bills_2;
INSERT INTO bills VALUES (3, 1, 25), (3, 1, 15);
DROP TABLE bills_1;
INSERT INTO bills VALUES (4, 11, 1), (4, 11, 25);
SELECT * FROM bills WHERE id = 25;

-- @case isolation levels
BEGIN ISOLATION LEVEL REPEATABLE READ;
UPDATE folk SET id = 900 WHERE id = 30;
SELECT tenant FROM folk WHERE id IN (30, 900);
COMMIT;
BEGIN ISOLATION LEVEL SERIALIZABLE;
UPDATE folk SET id = 901 WHERE id = 900;
INSERT INTO folk (tenant, id) VALUES (6, 902), (6, 903), (6, 904);
COMMIT;

-- @case the catalogs show only what the user wrote
SELECT tgname FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1;
SELECT nspname FROM pg_catalog.pg_namespace WHERE nspname !~ '^pg_' ORDER BY 1;
SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema NOT IN ('pg_catalog', 'information_schema') ORDER BY 1, 2;
SELECT trigger_name FROM information_schema.triggers ORDER BY 1;
SELECT schemaname, tablename FROM pg_tables WHERE schemaname !~ '^(pg_|info)' ORDER BY 1, 2;
SELECT count(tableoid) FROM pg_class WHERE relname LIKE 'index\_%';
SELECT c.relname, count(t.oid) FROM pg_class c LEFT JOIN pg_trigger t ON t.tgrelid = c.oid WHERE c.relname = 'folk' GROUP BY c.oid;

-- @case hash-sharded keys
-- @pgweave-only
SET pgweave.bucket_count = 6;
CREATE TABLE ticks (at timestamp PRIMARY KEY USING HASH, kind int, tag text UNIQUE USING HASH WITH (bucket_count = 2), INDEX (kind) USING HASH);
INSERT INTO ticks SELECT timestamp '2024-01-01' + n * interval '1 second', n FROM generate_series(1, 100) n;

-- @gives ticks|6; ticks_kind_idx|6; ticks_tag_key|2
SELECT relation, count(*) FROM pgweave.ranges WHERE relation LIKE 'ticks%' GROUP BY 1 ORDER BY 1;

-- @pgweave-only
ALTER TABLE ticks ALTER PRIMARY KEY USING COLUMNS (kind) USING HASH WITH BUCKET_COUNT = 4;
SHOW INDEX FROM ticks;
SHOW RANGES FROM INDEX ticks@ticks_kind_idx;

-- @gives pgweave_at_shard_960; pgweave_kind_shard_4; pgweave_kind_shard_6; pgweave_tag_shard_2
SELECT column_name FROM pgweave.show_columns('ticks') WHERE is_hidden;

-- @gives 50
-- @shards 1 ticks
SELECT kind + coalesce(length(tag), 0) FROM ticks WHERE at = '2024-01-01 00:00:50';

-- @pgweave-only
-- @error 22023
CREATE INDEX ON ticks (tag) USING HASH WITH (bucket_count = 0);
SET pgweave.bucket_count = 'many';

-- @case MERGE moves a row to another partition
CREATE TABLE days (k int, day int, id int) PARTITION BY RANGE (day);
CREATE TABLE days_1 PARTITION OF days FOR VALUES FROM (0) TO (10);
CREATE TABLE days_2 (id int, day int, k int);
ALTER TABLE days ATTACH PARTITION days_2 FOR VALUES FROM (10) TO (20);
INSERT INTO days SELECT n % 5, 1, n FROM generate_series(1, 300) n;

-- @pgweave-only
SELECT create_distributed_table('days', 'k');
CREATE GLOBAL INDEX ON days (id);

INSERT INTO days SELECT n % 5, n % 20, n FROM generate_series(1001, 4000) n;
MERGE INTO days USING (VALUES (1, 1)) s (id, k) ON days.id = s.id AND days.k = s.k WHEN MATCHED THEN UPDATE SET id = -1, day = 15;
MERGE INTO days USING (VALUES (2, 2), (500, 2)) s (id, k) ON days.id = s.id AND days.k = s.k
    WHEN MATCHED THEN UPDATE SET day = 15 WHEN NOT MATCHED THEN INSERT VALUES (s.k, 1, s.id);
SELECT * FROM days WHERE id IN (-1, 1, 2, 500) ORDER BY id;
DELETE FROM days WHERE id > 2000;

-- @same-or-refused
SELECT days.count FROM days;
SELECT k, d.count FROM days d GROUP BY k ORDER BY k;
SELECT (SELECT d.count FROM days d) + 1;
SELECT (days).count FROM days;
SELECT (id).max FROM days;

SELECT (s).count, s.count FROM (SELECT id AS count FROM days WHERE id < 9) s ORDER BY 1;

-- @case an update changes an indexed column that it does not name
CREATE TABLE codes (k int, n int, twice int GENERATED ALWAYS AS (n * 2) STORED UNIQUE, code int UNIQUE, note int);
INSERT INTO codes (k, n, code) SELECT n, n, n FROM generate_series(1, 20) n;

-- @pgweave-only
SELECT create_distributed_table('codes', 'k');

UPDATE codes SET n = n + 100 WHERE k < 5;
CREATE FUNCTION recode() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.code := NEW.note; RETURN NEW; END $$;
CREATE TRIGGER recode BEFORE UPDATE ON codes FOR EACH ROW EXECUTE FUNCTION recode();
UPDATE codes SET note = -k WHERE k > 15;
SELECT k FROM codes WHERE code = -17;
SELECT k FROM codes WHERE twice = 204;
ALTER TABLE codes RENAME n TO number;
DROP TRIGGER recode ON codes;
ALTER TABLE codes RENAME code TO tag;
ALTER TABLE codes ALTER tag TYPE bigint, DROP twice;
UPDATE codes SET tag = 77 WHERE k = 1;

-- @case a row repeats the key of one that is skipped for another key
CREATE TABLE twice (k int PRIMARY KEY, code int UNIQUE);
INSERT INTO twice SELECT n, n FROM generate_series(1, 8) n;

-- @pgweave-only
SELECT create_distributed_table('twice', 'k');

INSERT INTO twice VALUES (1, 50), (20, 50), (21, 50) ON CONFLICT DO NOTHING;
SELECT * FROM twice ORDER BY k;

-- @same-or-refused
INSERT INTO twice SELECT n, 99 FROM generate_series(1, 8) n ON CONFLICT DO NOTHING;
