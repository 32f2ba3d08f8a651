-- @slow
-- @plain CREATE TABLE payments (at timestamptz, id int UNIQUE, amount int, PRIMARY KEY (at, id))
CREATE TABLE payments (at timestamptz, id int UNIQUE, amount int, PRIMARY KEY (at ASC, id))
SPLIT AT VALUES (('2001-01-01 +00'), ('2002-01-01 +00', 731), ('2003-01-01 +00'), ('2004-01-01 +00'));

SET TimeZone = UTC;
INSERT INTO payments SELECT timestamp '2000-01-01' + n * interval '1 day', n, n % 7 FROM generate_series(1, 1800) n;

-- @case a condition reaches only the ranges that it overlaps
SET TimeZone = UTC;

-- @shards 1 payments
SELECT count(*) FROM payments WHERE at < '2001-01-01';
SELECT count(*) FROM payments WHERE at >= '2003-01-01' AND '2004-01-01' > at;
SELECT count(*) FROM payments WHERE at BETWEEN date '2002-03-01' AND timestamp '2002-04-01' + interval '1 day';
SELECT amount FROM payments WHERE at = '2002-01-01' AND id = 731;
SELECT count(*) FROM payments WHERE at > now() - interval '1 year';
SELECT count(*) FROM payments WHERE (at, id) > ('2004-02-01', 0);
UPDATE payments SET amount = 0 WHERE at > '2004-06-01';

-- @shards 2 payments
-- @params ["2001-01-01"]
SELECT count(*) FROM payments WHERE at <= $1;

SELECT id FROM payments WHERE at = '2002-01-01';
SELECT count(*) FROM payments WHERE at < '2001-01-01' OR at > '2004-01-01';
SELECT count(*) FROM payments a LEFT JOIN payments b ON a.at < '2001-01-01' AND b.id = a.id + 1;
SELECT count(*) FROM payments WHERE at > NULL;

-- @case an ordered scan stops at its LIMIT
-- @shards 1 payments
SELECT id FROM payments ORDER BY at DESC LIMIT 5;
SELECT id FROM payments WHERE at > '2001-06-01' ORDER BY at, id LIMIT 5 OFFSET 3;

SELECT id FROM payments ORDER BY at LIMIT 400;
SELECT id FROM payments WHERE amount = 3 ORDER BY at DESC LIMIT 100 OFFSET 20;
SELECT id FROM payments WHERE id < 3 ORDER BY at DESC LIMIT 5;
SELECT id FROM payments ORDER BY at LIMIT 0;

-- @case rows move with their key, and with a split
UPDATE payments SET at = at + interval '1 year' WHERE id % 100 = 0;

-- @pgweave-only
ALTER TABLE payments SPLIT AT VALUES (('2000-06-01 +00'), ('2003-01-01 +00'));

-- @gives 6
SELECT count(*) FROM pgweave.ranges WHERE relation = 'payments';

SELECT date_trunc('year', at), count(*) FROM payments WHERE at < '2002-07-01' GROUP BY 1 ORDER BY 1;
SELECT amount FROM payments WHERE id = 200;

-- @case text follows its collation, and DESC runs downward
-- @plain CREATE TABLE words (w text COLLATE "und-x-icu", n int, PRIMARY KEY (w, n))
CREATE TABLE words (w text COLLATE "und-x-icu", n int, PRIMARY KEY (w DESC, n)) SPLIT AT VALUES (('t'), ('M', 5), ('b'));

INSERT INTO words SELECT w, n FROM unnest('{a,A,b,B,é,m,M,t,T,Z}'::text[]) w, generate_series(4, 5) n;
COPY words FROM STDIN;
c	1
Ω	1
\.
UPDATE words SET w = w || 'x' WHERE n = 1 OR w = 'b';

-- @shards 1 words
SELECT * FROM words WHERE w = 'M' AND n = 4;
SELECT * FROM words WHERE w > 't' ORDER BY 1, 2;

SELECT * FROM words WHERE w <= 'M' AND w > 'a' ORDER BY 1, 2;
SELECT * FROM words WHERE w > 'T' COLLATE "C" ORDER BY 1, 2;
SELECT * FROM words ORDER BY w DESC, n LIMIT 7;

-- @case a generated key
-- @plain CREATE TABLE hits (id int DEFAULT 5, slot int GENERATED ALWAYS AS (id % 4) STORED, PRIMARY KEY (slot, id))
CREATE TABLE hits (id int DEFAULT 5, slot int GENERATED ALWAYS AS (id % 4) STORED, PRIMARY KEY (slot ASC, id)) SPLIT AT VALUES ((1), (2), (3));

INSERT INTO hits VALUES (1, DEFAULT), (2, DEFAULT), (3, DEFAULT);
INSERT INTO hits (id) VALUES (4);
INSERT INTO hits DEFAULT VALUES;
COPY hits FROM STDIN;
6
7
\.
UPDATE hits SET id = id + 9 WHERE id < 4;
UPDATE hits SET id = 22 WHERE slot = 0 AND id = 4;
SELECT * FROM hits WHERE slot = 1 UNION ALL SELECT * FROM hits WHERE slot = 2 UNION ALL SELECT * FROM hits WHERE slot IN (0, 3) ORDER BY 1;

-- @case a bucket prefix
-- @plain CREATE TABLE feed (bucket int, at int, v int, PRIMARY KEY (bucket, at))
CREATE TABLE feed (bucket int, at int, v int, PRIMARY KEY (bucket ASC, at ASC)) SPLIT AT VALUES ((2), (4), (6));

INSERT INTO feed SELECT n % 8, n, n % 3 FROM generate_series(1, 2000) n;
SELECT at, v FROM feed WHERE at BETWEEN 100 AND 140 ORDER BY at;
INSERT INTO feed VALUES (-1, 120, 9), (99, 121, 9);
SELECT at, v FROM feed WHERE at BETWEEN 100 AND 140 ORDER BY at, v;
SELECT f.* FROM feed f WHERE at > 1900 AND v = 1 ORDER BY at DESC LIMIT 9;
SELECT count(*), sum(v) FROM feed WHERE at < 500;

-- @case an index by range
-- @plain CREATE INDEX by_amount ON payments (amount DESC, id)
CREATE GLOBAL INDEX by_amount ON payments (amount DESC, id) SPLIT AT VALUES ((4), (2, 900));

-- @pgweave-only
ALTER INDEX by_amount SPLIT AT VALUES ((1));

-- @shards 0 payments
SELECT id FROM payments WHERE amount BETWEEN 2 AND 3 AND id < 40 ORDER BY amount, id;

SELECT * FROM payments WHERE amount = 2 ORDER BY id;

-- @gives SPLIT AT VALUES (('4'), ('2', '900'), ('1'))
SELECT pgweave.split_clause('by_amount');

-- @case bad split points create nothing
-- @pgweave-only
-- @error 22023
CREATE TABLE bad (a int, PRIMARY KEY (a ASC)) SPLIT AT VALUES ((2), (1));
CREATE TABLE bad (a int, PRIMARY KEY (a DESC)) SPLIT AT VALUES ((1), (2));
CREATE TABLE bad (a int, PRIMARY KEY (a ASC)) SPLIT AT VALUES ((1, 2));
CREATE TABLE bad (a int, PRIMARY KEY (a ASC)) SPLIT AT VALUES ((NULL));

-- @pgweave-only
-- @error 22P02
CREATE TABLE bad (a int, PRIMARY KEY (a ASC)) SPLIT AT VALUES (('x'));

SELECT to_regclass('bad');

-- @case another key, and none
-- @pgweave-only
SELECT alter_distributed_table('payments', distribution_column => 'amount');

-- @placed payments amount
-- @shards 1 payments
SELECT * FROM payments WHERE id = 77;

-- @pgweave-only
SELECT alter_distributed_table('payments', 'id');

-- @placed payments id
-- @pgweave-only
SELECT undistribute_table('payments');

-- @shards 1 payments
SELECT count(*) FROM payments;

-- @case ranges are of one collation
-- @plain CREATE TABLE terms (a text COLLATE "C" PRIMARY KEY, b text COLLATE "C")
CREATE TABLE terms (a text COLLATE "C", b text COLLATE "C", PRIMARY KEY (a ASC)) SPLIT AT VALUES (('b'), ('m'));

-- @pgweave-only
CREATE GLOBAL INDEX ON terms (b ASC) SPLIT AT VALUES (('b'), ('m'));

INSERT INTO terms VALUES ('c', 'c'), ('d', 'd'), ('C', 'C');
ALTER TABLE terms ALTER b TYPE text COLLATE "en-x-icu";
SELECT b FROM terms WHERE b >= 'B' AND b < 'D' ORDER BY b;

-- @refused
CREATE TABLE uses (a text COLLATE "en-x-icu" REFERENCES terms);

ALTER TABLE terms ALTER a TYPE text COLLATE "en-x-icu";
SELECT a FROM terms WHERE a >= 'B' AND a < 'D' ORDER BY a;
