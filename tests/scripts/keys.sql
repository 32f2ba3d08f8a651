-- @slow
-- Each key type: rows land where Postgres's own hash says, and every spelling of a key finds them.

-- @case smallint
CREATE TABLE by_int2 (k smallint, n int);
SELECT create_distributed_table('by_int2', 'k');
INSERT INTO by_int2 (k) VALUES (-32768), (32767), (0), (NULL), ('7'), (2.5);
-- @load by_int2
SELECT i * 801 - 16000, i FROM generate_series(1, 40) i;

-- @params [-5]
INSERT INTO by_int2 VALUES ($1, 0);
-- @shards 1 by_int2
SELECT * FROM by_int2 WHERE k = $1;

-- @placed by_int2 k
-- @shards 1 by_int2
SELECT * FROM by_int2 WHERE k = -32768;
SELECT * FROM by_int2 WHERE k = 3;

SELECT * FROM by_int2 WHERE k = 70000;
SELECT * FROM by_int2 WHERE k IS NULL;
SELECT k FROM by_int2 GROUP BY k HAVING count(*) > 1;

-- @case integer
CREATE TABLE by_int4 (k int, n int);
SELECT create_distributed_table('by_int4', 'k');
INSERT INTO by_int4 (k) VALUES (-2147483648), (2147483647), (NULL), (1.5), ('+12'), (6 * 7);
-- @load by_int4
SELECT i * 104729, i FROM generate_series(1, 40) i;

-- @params [12]
INSERT INTO by_int4 VALUES ($1, 0);
-- @shards 1 by_int4
SELECT * FROM by_int4 WHERE k = $1;

-- @placed by_int4 k
-- @shards 1 by_int4
SELECT * FROM by_int4 WHERE k = -2147483648;
SELECT * FROM by_int4 WHERE k = 42::int8;

SELECT * FROM by_int4 WHERE k = 2.0;
SELECT * FROM by_int4 WHERE k IS NULL;
SELECT k FROM by_int4 GROUP BY k HAVING count(*) > 1;

-- @case bigint
CREATE TABLE by_int8 (k bigint, n int);
SELECT create_distributed_table('by_int8', 'k');
INSERT INTO by_int8 (k) VALUES (-9223372036854775808), (9223372036854775807), (4294967296), (-1), (NULL);
-- @load by_int8
SELECT (i - 20) * 4294967311, i FROM generate_series(1, 40) i;

-- @params ["-4294967297"]
INSERT INTO by_int8 VALUES ($1, 0);
-- @shards 1 by_int8
SELECT * FROM by_int8 WHERE k = $1;

-- @placed by_int8 k
-- @shards 1 by_int8
SELECT * FROM by_int8 WHERE k = -1;
SELECT * FROM by_int8 WHERE k = 4294967296;

SELECT * FROM by_int8 WHERE k = 4294967296::float8;
SELECT * FROM by_int8 WHERE k IS NULL;
SELECT k FROM by_int8 GROUP BY k HAVING count(*) > 1;

-- @case text
CREATE TABLE by_text (k text, n int);
SELECT create_distributed_table('by_text', 'k');
INSERT INTO by_text (k) VALUES (''), ('a'), ('a '), ('A'), ('it''s'), (E'tab\there'), (U&'\00e9'), ($q$日本語$q$), (NULL), (12);
-- @load by_text
SELECT repeat('é', i % 5) || repeat('x', i), i FROM generate_series(1, 40) i;

-- @params ["back\\slash"]
INSERT INTO by_text VALUES ($1, 0);
-- @shards 1 by_text
SELECT * FROM by_text WHERE k = $1;

-- @placed by_text k
-- @shards 1 by_text
SELECT * FROM by_text WHERE k = '';
SELECT * FROM by_text WHERE k = 'it''s';
SELECT * FROM by_text WHERE k = 'é';

SELECT * FROM by_text WHERE k = E'tab\011here';
SELECT * FROM by_text WHERE k = 'a '::char(3);
SELECT * FROM by_text WHERE k = 'abc'::varchar(1);
SELECT * FROM by_text WHERE k = 'a' COLLATE "C";
SELECT * FROM by_text WHERE k ILIKE 'a';
SELECT * FROM by_text WHERE k = 'A'::name;
SELECT * FROM by_text WHERE k IS NULL;
SELECT k FROM by_text GROUP BY k HAVING count(*) > 1;

-- @case varchar, which drops spaces past its length
CREATE TABLE by_varchar (k varchar(4), n int);
SELECT create_distributed_table('by_varchar', 'k');
INSERT INTO by_varchar (k) VALUES ('ab'), ('abcd    '), ('wxyz '), ('abcdef'::varchar(3)), (NULL);
-- @load by_varchar
SELECT to_hex(i * 1000), i FROM generate_series(1, 40) i;

-- @params ["ab"]
INSERT INTO by_varchar VALUES ($1, 0);
-- @shards 1 by_varchar
SELECT * FROM by_varchar WHERE k = $1;

-- @placed by_varchar k
-- @shards 1 by_varchar
SELECT * FROM by_varchar WHERE k = 'abcd';

SELECT * FROM by_varchar WHERE k = 'abcd  ';
SELECT * FROM by_varchar WHERE k IS NULL;
SELECT k FROM by_varchar GROUP BY k HAVING count(*) > 1;

-- @case uuid
CREATE TABLE by_uuid (k uuid, n int);
SELECT create_distributed_table('by_uuid', 'k');
INSERT INTO by_uuid (k) VALUES ('00000000-0000-0000-0000-000000000000'), ('{C4CA4238-A0B9-2382-0DCC-509A6F75849B}'), (NULL);
-- @load by_uuid
SELECT md5(i::text)::uuid, i FROM generate_series(1, 40) i;

-- @params ["C81E728D-9D4C-2F63-6F06-7F89CC14862C"]
INSERT INTO by_uuid VALUES ($1, 0);
-- @shards 1 by_uuid
SELECT * FROM by_uuid WHERE k = $1;

-- @placed by_uuid k
-- @shards 1 by_uuid
SELECT * FROM by_uuid WHERE k = 'c4ca4238a0b923820dcc509a6f75849b';

SELECT * FROM by_uuid WHERE k = md5('2')::uuid;
SELECT * FROM by_uuid WHERE k IS NULL;
SELECT k FROM by_uuid GROUP BY k HAVING count(*) > 1;

-- @case numeric, whose trailing zeros do not count
CREATE TABLE by_numeric (k numeric, n int);
SELECT create_distributed_table('by_numeric', 'k');
INSERT INTO by_numeric (k) VALUES (1), (1.000), (10000), (1e4), (0.00001), (-0.0), ('NaN'), ('Infinity'), (123456789012345678901234567890.5), (NULL);
-- @load by_numeric
SELECT (i - 20) * 1234.5678, i FROM generate_series(1, 40) i;

-- @params ["1e-5"]
INSERT INTO by_numeric VALUES ($1, 0);
-- @shards 1 by_numeric
SELECT * FROM by_numeric WHERE k = $1;

-- @placed by_numeric k
-- @shards 1 by_numeric
SELECT * FROM by_numeric WHERE k = 1.0;
SELECT * FROM by_numeric WHERE k = 10000;

SELECT * FROM by_numeric WHERE k = 'NaN';
SELECT * FROM by_numeric WHERE k = 0;
SELECT * FROM by_numeric WHERE k = 1::float8;
SELECT * FROM by_numeric WHERE k IS NULL;

-- @case numeric, which rounds to its scale
CREATE TABLE by_money (k numeric(6, 1), n int);
SELECT create_distributed_table('by_money', 'k');
INSERT INTO by_money (k) VALUES (1.25), (1.249), (-7.35), ('3.96'), (NULL);
-- @load by_money
SELECT i * 1.26, i FROM generate_series(1, 40) i;

-- @params ["4.0"]
INSERT INTO by_money VALUES ($1, 0);
-- @shards 1 by_money
SELECT * FROM by_money WHERE k = $1;

-- @placed by_money k
-- @shards 1 by_money
SELECT * FROM by_money WHERE k = 1.3;

SELECT * FROM by_money WHERE k = 1.25;
SELECT * FROM by_money WHERE k IS NULL;
SELECT k FROM by_money GROUP BY k HAVING count(*) > 1;

-- @case date
CREATE TABLE by_date (k date, n int);
SELECT create_distributed_table('by_date', 'k');
INSERT INTO by_date (k) VALUES ('2024-02-29'), ('infinity'), ('0044-03-15 BC'), ('Jan 8, 1999'), (timestamp '2001-01-01 23:00'), (NULL);
-- @load by_date
SELECT date '1999-12-10' + i, i FROM generate_series(1, 40) i;

-- @params ["2001-01-01"]
INSERT INTO by_date VALUES ($1, 0);
-- @shards 1 by_date
SELECT * FROM by_date WHERE k = $1;

-- @placed by_date k
-- @shards 1 by_date
SELECT * FROM by_date WHERE k = '2024-02-29';
SELECT * FROM by_date WHERE k = date '2000-01-01';

SELECT * FROM by_date WHERE k = timestamp '2000-01-02 00:00';
SELECT * FROM by_date WHERE k = '19990108';
SELECT * FROM by_date WHERE k = 'infinity';
SELECT * FROM by_date WHERE k IS NULL;
SELECT k FROM by_date GROUP BY k HAVING count(*) > 1;

-- @case timestamp, which rounds to its precision
CREATE TABLE by_timestamp (k timestamp(0), n int);
SELECT create_distributed_table('by_timestamp', 'k');
INSERT INTO by_timestamp (k) VALUES ('2024-01-01 10:00:00.6'), ('2024-01-01T10:00:00+05'), ('-infinity'), ('epoch'), (date '2024-05-05'), (NULL);
-- @load by_timestamp
SELECT timestamp '2000-01-01' + i * interval '1.3 s', i FROM generate_series(1, 40) i;

-- @params ["2024-01-01 10:00"]
INSERT INTO by_timestamp VALUES ($1, 0);
-- @shards 1 by_timestamp
SELECT * FROM by_timestamp WHERE k = $1;

-- @placed by_timestamp k
-- @shards 1 by_timestamp
SELECT * FROM by_timestamp WHERE k = '2024-01-01 10:00:01';

SELECT * FROM by_timestamp WHERE k = date '2024-05-05';
SELECT * FROM by_timestamp WHERE k = timestamptz '2024-01-01 15:00+05';
SELECT * FROM by_timestamp WHERE k IS NULL;
SELECT k FROM by_timestamp GROUP BY k HAVING count(*) > 1;

-- @case timestamptz
CREATE TABLE by_instant (k timestamptz, n int);
SELECT create_distributed_table('by_instant', 'k');
INSERT INTO by_instant (k) VALUES ('2024-01-01 10:00+05:30'), ('2024-01-01 04:30Z'), ('2024-06-01 00:00 Europe/Oslo'), ('infinity'), (NULL);
-- @load by_instant
SELECT timestamptz '2024-03-09 12:00Z' + i * interval '1 hour', i FROM generate_series(1, 40) i;

-- @params ["2023-12-31 20:30-08"]
INSERT INTO by_instant VALUES ($1, 0);
-- @shards 1 by_instant
SELECT * FROM by_instant WHERE k = $1;

-- @placed by_instant k
-- @shards 1 by_instant
SELECT * FROM by_instant WHERE k = '2024-01-01 04:30:00+00';

SELECT * FROM by_instant WHERE k = date '2024-03-10';
SELECT * FROM by_instant WHERE k IS NULL;
SELECT k FROM by_instant GROUP BY k HAVING count(*) > 1;

-- @case the session's time zone and date style decide what a key means
SET TimeZone = 'America/New_York';
INSERT INTO by_instant (k) VALUES ('2024-03-10 02:30'), ('2024-11-03 01:30'), ('2024-07-01'), (timestamp '2024-07-02 08:00');
SELECT * FROM by_instant WHERE k = '2024-03-10 01:00';
SELECT * FROM by_instant WHERE k = '2024-11-03 01:30';
SET TimeZone = 'Asia/Kolkata';
SELECT * FROM by_instant WHERE k = '2024-01-01 10:00';
SET TIME ZONE -3;
SELECT * FROM by_instant WHERE k = '2024-01-01 01:30';
SET DateStyle = 'SQL, DMY';
INSERT INTO by_date (k) VALUES ('02/03/2024'), ('04/05/2024'), ('06/07/2024');
SELECT * FROM by_date WHERE k = '03/01/2000';
COPY by_date (k) FROM STDIN;
08/09/2024
10/11/2024
\.
-- @placed by_instant k
-- @placed by_date k

-- @case a domain, and a key that comes from a default
CREATE DOMAIN code AS text CHECK (VALUE <> '');
CREATE TABLE by_domain (n int, k code DEFAULT 'none');
SELECT create_distributed_table('by_domain', 'k');
INSERT INTO by_domain VALUES (1, 'a'), (2, 'b'), (3, DEFAULT), (4, 'd');
INSERT INTO by_domain VALUES (5);
SELECT * FROM by_domain WHERE k = 'none';
-- @placed by_domain k
-- @error 23514
INSERT INTO by_domain VALUES (6, 'e'), (7, '');
