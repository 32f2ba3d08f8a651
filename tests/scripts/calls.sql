-- How the proxy calls a function: for each row, by overload, with polymorphic types and records, and with cursors.
-- @slow
CREATE TABLE gifts (donor int PRIMARY KEY, fund int, amount numeric(6, 2), note varchar(20));
CREATE TABLE funds (id int PRIMARY KEY, raised numeric DEFAULT 0, calls int DEFAULT 0);
CREATE TABLE receipts (donor int PRIMARY KEY, number int, other int, day date);
SELECT create_distributed_table('gifts', 'donor'), create_distributed_table('funds', 'id'), create_distributed_table('receipts', 'donor');
INSERT INTO gifts SELECT n, 1 + n % 4, n * 1.5, nullif('from ' || n, 'from 3') FROM generate_series(1, 9) n;
INSERT INTO funds SELECT generate_series(1, 5);
CREATE FUNCTION give(fund int, amount numeric) RETURNS numeric LANGUAGE sql AS $$
    UPDATE funds SET raised = raised + amount, calls = calls + 1 WHERE id = fund;
    SELECT amount + 0 * sum(calls) FROM funds
$$;
CREATE FUNCTION ticket() RETURNS int LANGUAGE sql AS $$
    UPDATE funds SET calls = calls + 1 WHERE id = 5;
    SELECT sum(calls) FROM funds
$$;
CREATE FUNCTION below(top int) RETURNS TABLE (id int, seen int) LANGUAGE sql AS $$
    UPDATE funds SET calls = calls + 1 WHERE id < top RETURNING id, top
$$;

-- @case a call in the select list is made for each row that is returned, in order
SELECT donor, ticket() FROM gifts ORDER BY amount DESC LIMIT 4;
SELECT *, give(fund, amount) + 1 AS more FROM gifts g WHERE donor > 6;
SELECT fund, give(fund, sum(amount)), count(*) FROM gifts GROUP BY fund;
SELECT donor, CASE WHEN donor <> 3 THEN give(fund, 6 / (donor - 3)) END FROM gifts;
SELECT give(n, (SELECT max(calls) FROM funds)), ticket() FROM generate_series(1, 3) n;
SELECT donor, give(1, 1) FROM gifts WHERE donor = 1;
SELECT ticket() FROM gifts WHERE false;
SELECT (SELECT sum(calls) FROM funds), ticket(), (SELECT sum(calls) FROM funds);
-- @params [2, 5]
SELECT give($1, amount) FROM gifts WHERE donor > $2;

SELECT * FROM funds;

-- @case a call is made for each row under an aggregate, a condition or a sort
SELECT sum(give(fund, amount)), max(note) FROM gifts WHERE amount > 4;
SELECT fund, sum(give(fund, 1)) FILTER (WHERE donor > 4), count(*) FROM gifts GROUP BY fund HAVING count(*) > 2;
SELECT * FROM gifts WHERE donor > 2 AND give(fund, amount) > 8;
SELECT give(fund, amount) AS given, g.note FROM gifts g ORDER BY given DESC LIMIT 2;
SELECT DISTINCT give(fund, donor % 2) FROM gifts;
SELECT count(*) FROM (SELECT give(fund, 2) FROM gifts) given;
WITH given AS (SELECT give(g.fund, f.id) FROM gifts g JOIN funds f ON f.id = g.donor) SELECT sum(give) FROM given;
SELECT * FROM funds;

-- @case a lateral function is called for each row
SELECT * FROM gifts g, below(g.fund) b WHERE g.donor < 6 AND b.id > 1;
SELECT donor, count(id) FROM gifts LEFT JOIN LATERAL below(fund) ON true GROUP BY donor;
WITH source AS (SELECT made.* FROM json_to_record('{"n": 2}') body (n int), LATERAL (SELECT give(body.n, 5) AS given) made)
SELECT count(each), json_agg(each.given)::text FROM (SELECT * FROM source) each;
SELECT donor, n FROM gifts JOIN give(2, 3) n ON n > donor;
SELECT * FROM funds;

-- @case a write stores what the calls return
INSERT INTO receipts (donor, number, day) SELECT donor, ticket(), '2024-05-01' FROM gifts WHERE donor < 5 ORDER BY donor RETURNING *;
INSERT INTO receipts (other, number, donor) VALUES (ticket(), ticket(), 20);
INSERT INTO receipts VALUES (21, ticket()), (22, (SELECT sum(calls) FROM funds)), (23, ticket());
UPDATE receipts SET other = give(1, donor), number = number + 1 WHERE donor > 2 RETURNING *;
INSERT INTO receipts (donor, number) SELECT 30 + id, seen FROM below(3);
WITH next AS (SELECT ticket()) INSERT INTO receipts (donor, number) SELECT 40, ticket FROM next;
SELECT * FROM receipts;
SELECT * FROM funds;

-- @case a call that could tell when it is made is refused
CREATE FUNCTION receipts_so_far() RETURNS bigint LANGUAGE plpgsql AS 'BEGIN RETURN (SELECT count(*) FROM receipts); END';
-- @refused
INSERT INTO receipts SELECT 100 + donor, receipts_so_far() FROM gifts;
SELECT ticket() FROM gifts ORDER BY donor OFFSET 2;
SELECT generate_series(1, 1), ticket();
SELECT donor FROM gifts WHERE ticket() > 0 LIMIT 1;
SELECT sum(ticket()), (SELECT sum(calls) FROM funds) FROM gifts;
SELECT ticket() FROM gifts WHERE give(1, 1) > 0;

-- @case overloads are chosen as Postgres chooses them
CREATE DOMAIN code AS text;
CREATE FUNCTION pick(bigint) RETURNS text LANGUAGE sql AS $$SELECT 'bigint' || count(*) FROM gifts$$;
CREATE FUNCTION pick(text) RETURNS text LANGUAGE sql AS $$SELECT 'text' || count(*) FROM gifts$$;
CREATE FUNCTION pick(code) RETURNS text LANGUAGE sql AS $$SELECT 'code' || count(*) FROM gifts$$;
CREATE FUNCTION pick(anyarray) RETURNS text LANGUAGE sql AS $$SELECT 'array' || count(*) FROM gifts$$;
CREATE FUNCTION pick(numeric, int) RETURNS text LANGUAGE sql AS $$SELECT 'numeric' || count(*) FROM gifts$$;
CREATE FUNCTION pick(float8, int) RETURNS text LANGUAGE sql AS $$SELECT 'float' || count(*) FROM gifts$$;
SELECT pick(1), pick('a'), pick('a'::varchar), pick('a'::code), pick(ARRAY[1]), pick(1, 1), pick(1.5, 1);

-- @case polymorphic types and records
CREATE FUNCTION repeated(value anyelement) RETURNS anyarray LANGUAGE plpgsql AS $$
DECLARE result ALIAS FOR $0;
BEGIN
    SELECT array_agg(value) INTO result FROM funds;
    RETURN result;
END $$;
CREATE FUNCTION rows_of(kind anyelement) RETURNS SETOF anyelement LANGUAGE plpgsql AS $$
BEGIN RETURN QUERY EXECUTE format('SELECT * FROM %s', pg_typeof(kind)); END $$;
CREATE FUNCTION largest(VARIADIC anycompatiblearray) RETURNS anycompatible LANGUAGE sql AS 'SELECT max(v) FROM unnest($1) v, gifts';
CREATE FUNCTION answer(query text) RETURNS SETOF record LANGUAGE plpgsql AS 'BEGIN RETURN QUERY EXECUTE query; END';
CREATE FUNCTION totals() RETURNS record LANGUAGE plpgsql AS $$
DECLARE found_row record;
BEGIN
    SELECT count(*) AS n, sum(amount) AS total INTO found_row FROM gifts;
    RETURN found_row;
END $$;
CREATE FUNCTION receipt_of(gift record) RETURNS receipts LANGUAGE plpgsql AS $$
BEGIN RETURN (gift.donor, (SELECT count(*)::int FROM gifts), NULL::int, date '2024-01-01'); END $$;
SELECT repeated(1.5), repeated('a'::text), largest(1, 2.5);
SELECT * FROM rows_of(NULL::gifts);
SELECT * FROM answer('SELECT fund, count(*) FROM gifts GROUP BY 1') AS t (fund int, n bigint) WHERE n > 2;
SELECT totals(), receipt_of(ROW(1, 2, 3, 'x')::gifts);
SELECT * FROM totals() AS (n bigint, total numeric);
-- @error 42804
SELECT * FROM answer('SELECT fund FROM gifts') AS t (fund text);

-- @case a cursor outlasts the function that opens it
CREATE FUNCTION open_gifts(INOUT handle refcursor DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN OPEN handle SCROLL FOR SELECT donor, amount, note FROM gifts ORDER BY amount DESC; MOVE handle; END $$;
CREATE FUNCTION second_donor() RETURNS int LANGUAGE plpgsql AS $$
DECLARE handle refcursor := open_gifts(); one record;
BEGIN FETCH handle INTO one; CLOSE handle; RETURN one.donor; END $$;
BEGIN;
SELECT open_gifts('page'), open_gifts(), second_donor();
-- @ordered
FETCH 3 FROM page;
FETCH PRIOR FROM page;
FETCH ALL FROM "<unnamed portal 1>";

SAVEPOINT before;
-- @error 42P03
SELECT open_gifts('page');

ROLLBACK TO before;
SELECT open_gifts('undone');
ROLLBACK TO before;
-- @error 34000
FETCH undone;

ROLLBACK;

-- @case a built-in function's query reads every shard
SELECT word, ndoc FROM ts_stat('SELECT to_tsvector(note) FROM gifts');
SELECT query_to_xml('SELECT donor, note FROM gifts ORDER BY 1', true, false, '')::text;
SELECT tablename, query_to_xml(format('SELECT count(*) FROM %I', tablename), false, true, '')::text FROM pg_tables WHERE tablename ~ '^gifts|^funds';

-- @case records, parts of variables and the context of an error
CREATE FUNCTION outline(OUT donors bigint, OUT total numeric) LANGUAGE sql AS 'SELECT count(*), sum(amount) FROM gifts';
CREATE FUNCTION parts() RETURNS text LANGUAGE plpgsql AS $$
DECLARE summary record := outline(); doc jsonb; grid text[] := '{{a,"}"},{c,d}}'; pair text[]; context text;
    started timestamptz := statement_timestamp();
    locked CURSOR FOR SELECT id FROM funds ORDER BY id FOR UPDATE;
BEGIN
    doc['all']['donors'] := to_jsonb(summary.donors);
    grid[2][1] := summary.total;
    FOREACH pair SLICE 1 IN ARRAY grid LOOP doc[pair[1]] := to_jsonb(pair); END LOOP;
    pair[2:] := ARRAY['z'];
    FOR each IN locked LOOP pair := pair || each.id::text; END LOOP;
    INSERT INTO funds VALUES (1);
EXCEPTION WHEN unique_violation THEN
    GET STACKED DIAGNOSTICS context = PG_EXCEPTION_CONTEXT;
    RETURN concat_ws(' ', doc, pair, context, started = statement_timestamp(), started = now(), current_query());
END $$;
SELECT parts();
SELECT below(3);

-- @case a default makes its call for each row that needs it
CREATE TABLE pledges (donor int, number int DEFAULT ticket(), note text);
SELECT create_distributed_table('pledges', 'donor');
INSERT INTO pledges VALUES (1) RETURNING number;
INSERT INTO pledges VALUES (2, DEFAULT), (3, 0), (4, DEFAULT);
INSERT INTO pledges (donor, note) SELECT donor, 'more' FROM gifts ORDER BY donor LIMIT 3;
INSERT INTO pledges (donor) SELECT DISTINCT fund FROM gifts ORDER BY 1;
SELECT * FROM pledges ORDER BY number;

-- @case assignment to a field of an element, or of a field
CREATE TYPE boxed AS (gift gifts, size int);
CREATE FUNCTION amend() RETURNS text LANGUAGE plpgsql AS $$
DECLARE few gifts[] := ARRAY(SELECT g FROM gifts g WHERE donor < 3 ORDER BY donor); box boxed;
BEGIN
  few[2].amount := 1.239;
  box.gift.note := 'wrapped';
  box.gift.fund := 3;
  RETURN concat(few, box);
END $$;
SELECT amend();
