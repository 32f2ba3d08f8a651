-- @slow
-- @include shop.sql
-- @repeatable

-- @case a syntax error is Postgres's own, with its position
-- @error 42601
SELEC 1;
SELECT id FROM orders WHERE;
SELECT 'é', id FROM orders WHERE tenant_id = 2 ORDER id;
SELECT id FROM orders LIMIT 1 LIMIT 2;
SELECT TOP 3 id FROM orders;
SELECT id FROM orders WHERE note = 'never closed;
INSERT INTO orders VALUES (1, 2,);
SELECT id FROM orders QUALIFY id = 1;
CREATE TABLE (id int);

-- @case unknown names
-- @error 42P01
SELECT * FROM nowhere;
SELECT x.id FROM orders;
-- @error 42703
SELECT nothing FROM orders;
SELECT id FROM orders ORDER BY nothing;
INSERT INTO orders (tenant_id, nothing) VALUES (1, 1), (2, 2);
-- @error 42883
SELECT nothing(id) FROM orders;
-- @error 42P10
SELECT id FROM orders ORDER BY 2;

-- @case nothing to do
;
/* only a comment; */ ;

-- @case spellings that must survive being rewritten
SELECT count(*) FROM ONLY orders;
SELECT id, E'a\'b\\', $x$it's $1$x$, U&'\00e9', B'101', X'1f', 1e3, .5, - -1, 2 ^ 3 ^ 2, - 2 ^ 2 FROM tenants ORDER BY id;
SELECT id AS "select", id "a""b", name AS from FROM tenants /* a /* nested */ comment */ ORDER BY "select";
SELECT max(placed AT TIME ZONE 'Asia/Tokyo'), sum(extract(epoch FROM placed)), min(interval '1-2' year to month) FROM orders;
SELECT max(substring(note FROM 2 FOR 3)), min(trim(BOTH 'a' FROM note)), sum(position('p' IN note)), max(overlay(note PLACING 'x' FROM 1)) FROM orders;
SELECT count(*) FROM orders WHERE extra @> '{"n": 1}' OR extra ? 'm' OR extra #>> '{n}' = '2' OR tags && '{t1}' OR tags[1:1] = '{t2}';
SELECT count(*) FROM orders WHERE note SIMILAR TO 'a%' OR note ~* '^b' OR note LIKE '1!%' ESCAPE '!' OR note ISNULL;
SELECT count(*) FROM orders WHERE id OPERATOR(pg_catalog.>) 5 AND NOT qty IS NULL = true;
SELECT (o).id, (o.*)::text, CAST(total AS double precision), note::character varying(3) FROM orders o ORDER BY 1 LIMIT 5;
SELECT count(*), sum(qty)::int, max(id) + 1, 'x', ARRAY[min(id)], CASE WHEN true THEN min(id) END, current_user FROM orders;
SELECT count(*) FROM orders TABLESAMPLE BERNOULLI (100);
SELECT sum(n) FROM orders, jsonb_to_record(extra) AS r (n int);
TABLE tenants ORDER BY id DESC LIMIT 3;
((SELECT id FROM tenants) ORDER BY id) LIMIT 3;

-- @case rarer spellings
SELECT j.*, t.name FROM tenants t FULL JOIN visits USING (id) AS j WHERE j.id < 20;
SELECT j.id, j, count(*) FROM tenants JOIN visits USING (id) AS j GROUP BY 1, 2;
SELECT id and, name like, region is FROM tenants;
SELECT count(*) FROM orders WHERE qty BETWEEN SYMMETRIC 5 AND 2;
SELECT count(*) FROM orders *;
SELECT count(*) FROM U&"\006frders";
SELECT count(*) FROM tenants, ROWS FROM (generate_series(1, 2), generate_series(1, 3)) r;
SELECT j.tenant_id, count(*) FROM orders JOIN items USING (tenant_id) AS j GROUP BY 1;
SELECT qty, count(*) FROM orders GROUP BY DISTINCT ROLLUP (qty), ROLLUP (qty);
SELECT id, sum(id) OVER (ORDER BY id ROWS 1 PRECEDING EXCLUDE CURRENT ROW) FROM tenants;
SELECT id FROM tenants ORDER BY id FOR NO KEY UPDATE;
SELECT count(*) FROM orders WHERE note = 'app'
    'le';
SELECT tableoid::regclass::text, count(*) FROM orders GROUP BY 1;
SELECT * FROM COLLATION FOR ('a'::text);
