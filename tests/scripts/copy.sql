CREATE TABLE notes (n int DEFAULT 7, k text, body text CHECK (body <> 'bad'), UNIQUE (k, n));
SELECT create_distributed_table('notes', 'k');
CREATE TABLE counted (id serial, body text);
SELECT create_distributed_table('counted', 'id');
CREATE TABLE kinds (id int PRIMARY KEY, name text);
SELECT create_reference_table('kinds');
CREATE TABLE scratch (id int);

-- @case text
COPY notes FROM STDIN;
1	plain	a
2	tab\there	line\nbreak
3	\N	\N
4	\\N	back\\slash
5	\x41\101	é日本語
6		empty key
7	AA	the same key as row 5
\.
COPY notes (body, k) FROM STDIN (DELIMITER '|', NULL 'nil');
x|a\|b
y|nil
nil|c
\.
COPY notes FROM STDIN;
\.
TABLE notes;
-- @placed notes k

-- @case CSV
COPY notes FROM STDIN (FORMAT csv, HEADER);
n,k,body
10,"a,b","two
lines"
11,"say ""hi""",
12,,"null key"
13,"",empty key
14,pa"r"t, spaced
\.
COPY notes (k, n) FROM STDIN WITH CSV DELIMITER ';' QUOTE '''' ESCAPE '\';
'it\'s';15
'x;y';16
\.
COPY notes (n, k) FROM STDIN (FORMAT csv, FORCE_NOT_NULL (k));
17,
\.
COPY notes (n, k) FROM STDIN (FORMAT csv, FORCE_NULL (k));
18,""
\.
COPY notes FROM STDIN WHERE n > 20;
20	a	skipped
21	b	kept
22	c	kept
\.
TABLE notes;
-- @placed notes k

-- @case a key from a default
COPY counted (body) FROM STDIN;
a
b
c
d
e
\.
TABLE counted;
-- @placed counted id

-- @case reference and local tables
COPY kinds FROM STDIN (FORMAT csv);
1,one
2,two
\.
COPY scratch FROM STDIN;
1
\.
-- @copies kinds
COPY kinds TO STDOUT;
COPY scratch TO STDOUT;

-- @case a bad row leaves nothing on any shard
-- @error 23514
COPY notes FROM STDIN;
30	a	fine
30	b	fine
30	c	fine
30	d	bad
\.
-- @error 23505
COPY notes FROM STDIN;
30	e	fine
1	plain	taken
\.
-- @error 22P04
COPY notes FROM STDIN;
30	f	fine
30
\.
COPY notes FROM STDIN (FORMAT csv);
30,g,fine
30,"never closed
\.
-- @error 22P02
COPY counted FROM STDIN;
30	fine
thirty	bad
\.
-- @error 42703
COPY notes (nothing) FROM STDIN;
\.

SELECT (SELECT count(*) FROM notes), (SELECT count(*) FROM counted);

-- @case inside a transaction
BEGIN;
COPY counted FROM STDIN;
40	a
41	b
42	c
\.
SELECT count(*) FROM counted;
ROLLBACK;
SELECT count(*) FROM counted;

-- @case out
COPY notes TO STDOUT;
COPY notes (k, n) TO STDOUT (FORMAT csv, HEADER, FORCE_QUOTE *);
COPY (SELECT k, count(*) FROM notes GROUP BY k) TO STDOUT (DELIMITER '|', NULL 'nil');
COPY (SELECT n FROM notes WHERE k = 'AA') TO STDOUT;
COPY (DELETE FROM counted RETURNING *) TO STDOUT;
-- @ordered
COPY (SELECT * FROM notes ORDER BY n DESC, k LIMIT 12) TO STDOUT (FORMAT csv, HEADER);
COPY (SELECT * FROM notes WHERE false) TO STDOUT (FORMAT csv, HEADER);
