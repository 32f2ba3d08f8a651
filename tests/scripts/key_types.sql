-- Distribution keys of which the proxy keeps only the hash.
-- @slow
CREATE EXTENSION citext;
CREATE TYPE mood AS ENUM ('sad', 'calm', 'glad', 'wild', 'shy', 'bold');
CREATE TYPE place AS (x int, name text);
CREATE DOMAIN address AS citext;

-- @case citext
CREATE TABLE boxes (who address PRIMARY KEY, n int UNIQUE);
CREATE TABLE mail (id serial PRIMARY KEY, who citext REFERENCES boxes ON DELETE CASCADE);
INSERT INTO boxes VALUES ('Ann', 1), ('IVY', 2), ('Émile', 3);
-- @plain SELECT
SELECT pgweave.distribute_by('who');

COPY boxes FROM STDIN;
Bob	4
ILSE	5
\.
INSERT INTO mail (who) VALUES ('ANN'), ('ivy'), ('Émile'), ('bOB'), ('Ilse');
-- @error 23505
INSERT INTO boxes VALUES ('aNN', 9);

-- @shards 1 boxes
SELECT * FROM boxes WHERE who = 'ANN';
SELECT * FROM boxes WHERE n = 2;

-- @params ["BOB"]
-- @shards 1 boxes
SELECT b.n, m.id FROM boxes b JOIN mail m ON m.who = b.who WHERE b.who = $1;

SELECT * FROM boxes WHERE who IN ('Ivy', 'ann') OR who = 'bob'::text;
SELECT b.n, count(*) FROM boxes b JOIN mail m USING (who) GROUP BY 1;
INSERT INTO boxes VALUES ('other', 2) ON CONFLICT (n) DO UPDATE SET n = 12;
MERGE INTO boxes b USING (SELECT upper(who)::citext AS who FROM mail) m ON b.who = m.who WHEN MATCHED THEN UPDATE SET n = n + 100;
UPDATE mail SET who = 'IVY' WHERE id < 3;
DELETE FROM boxes WHERE who = 'ilse';
SELECT * FROM boxes JOIN mail USING (who);
-- @placed boxes who
-- @placed mail who

-- @case an enum, by its label
CREATE TABLE days (id int PRIMARY KEY, how mood);
SELECT create_distributed_table('days', 'how');
INSERT INTO days SELECT row_number() OVER (), how FROM unnest(enum_range(NULL::mood) || NULL::mood) how;
ALTER TYPE mood RENAME VALUE 'sad' TO 'blue';
ALTER TYPE mood RENAME VALUE 'calm' TO 'sad';
ALTER TYPE mood RENAME VALUE 'glad' TO 'merry';
-- @shards 1 days
SELECT * FROM days WHERE how = 'blue';
SELECT * FROM days WHERE how = 'sad';
SELECT * FROM days WHERE how = 'merry';

UPDATE days SET how = 'wild' WHERE id > 4;
SELECT how, count(*) FROM days WHERE how = 'wild' GROUP BY 1;
-- @gives t
SELECT pgweave.shard_of('days', 'wild') IS NOT NULL;

ALTER TABLE days ALTER how TYPE text;
-- @placed days how

-- @case built-in types and composites
CREATE TABLE odd (id int PRIMARY KEY, c char(4), b bool, y bytea, f float8, i interval, p place, a int[]);
INSERT INTO odd SELECT n, 'c' || n, n % 2 = 0, int4send(n), n / 4.0, n * interval '24h', (nullif(n, 1), nullif('p' || n, 'p1'))::place, ARRAY[n]
FROM generate_series(1, 12) n;
SELECT create_distributed_table('odd', 'c');
INSERT INTO odd (id, c) VALUES (13, 'ab    '), (14, NULL);
-- @shards 1 odd
SELECT id FROM odd WHERE c = 'c3  ';

-- @placed odd c
-- @plain SELECT
ALTER TABLE odd ALTER PRIMARY KEY USING COLUMNS (id) USING HASH;

CREATE TABLE by_bytes (LIKE odd);
CREATE TABLE by_flag (LIKE odd);
CREATE TABLE by_span (LIKE odd);
CREATE TABLE by_place (LIKE odd INCLUDING ALL);
SELECT create_distributed_table('by_bytes', 'y'), create_distributed_table('by_flag', 'b'),
    create_distributed_table('by_span', 'i'), create_distributed_table('by_place', 'p');
WITH a AS (INSERT INTO by_bytes TABLE odd), b AS (INSERT INTO by_flag TABLE odd), c AS (INSERT INTO by_span TABLE odd) INSERT INTO by_place TABLE odd;
INSERT INTO by_bytes (id, y) VALUES (20, 'a\\\377'), (21, '\x61 62');
-- @shards 1 by_bytes
SELECT id FROM by_bytes WHERE y = '\000\000\000\003';
SELECT id FROM by_bytes WHERE y = '\x615c ff';
SELECT id FROM by_bytes WHERE y = 'ab';

DELETE FROM by_bytes WHERE id >= 20;
COPY by_place (id, p) FROM STDIN;
20	(7,x)
\.
UPDATE by_place SET p.x = 9 WHERE id IN (2, 3, 4);
-- @shards 1 by_\w+
SELECT id FROM by_bytes WHERE y = '\x00000005';
SELECT count(*) FROM by_flag WHERE b = 't';
SELECT p FROM by_place WHERE id = 3;

SELECT id FROM by_span WHERE i = '2 days';
ALTER TYPE place ADD ATTRIBUTE z int;
-- @placed by_bytes y
-- @placed by_flag b
-- @placed by_span i
-- @placed by_place p
-- @refused
CREATE TABLE ranged (b bool, PRIMARY KEY (b ASC));

-- @case foreign keys on hashed types
CREATE TABLE handles (name citext PRIMARY KEY, code char(4) UNIQUE);
SELECT create_distributed_table('handles', 'name');
CREATE TABLE mentions (name citext REFERENCES handles ON UPDATE CASCADE, other citext REFERENCES handles ON DELETE SET NULL);
CREATE TABLE badges (code char(4) REFERENCES handles (code) ON DELETE CASCADE);
INSERT INTO handles VALUES ('Ann', 'a'), ('Ian', 'b'), ('bo', 'c');
INSERT INTO mentions VALUES ('ANN', 'BO'), ('ian', 'Bo'), ('ann', NULL);
INSERT INTO badges VALUES ('a'), ('c ');
-- @error 23503
INSERT INTO mentions VALUES ('ann', 'nobody');
INSERT INTO badges VALUES ('z');

UPDATE handles SET name = 'Zed' WHERE name = 'ann';
DELETE FROM handles WHERE name = 'BO';
SELECT * FROM mentions JOIN handles USING (name) LEFT JOIN badges USING (code);

-- @case keys of two types that hash equal values differently
CREATE TABLE clocks (k time);
CREATE TABLE spans (k interval);
SELECT create_distributed_table('clocks', 'k'), create_distributed_table('spans', 'k');
INSERT INTO clocks SELECT time '00:00' + n * interval '7 minutes' FROM generate_series(1, 20) n;
INSERT INTO spans SELECT k FROM clocks;
-- @placed spans k
SELECT count(*) FROM clocks JOIN spans ON clocks.k = spans.k;
