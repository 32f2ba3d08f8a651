-- @include shop.sql
CREATE AGGREGATE product(numeric) (SFUNC = numeric_mul, STYPE = numeric, INITCOND = '1');
CREATE SCHEMA own;
CREATE AGGREGATE own.sum(int) (SFUNC = int4pl, STYPE = int, INITCOND = '1000');
-- @repeatable

-- @case whole tables, with Postgres's result types
SELECT count(*), count(total), sum(qty), sum(id), sum(id::bigint), sum(total), sum(weight) FROM orders;
SELECT avg(qty), avg(id), avg(id::bigint), avg(total), avg(weight), avg(weight::real) FROM orders;
SELECT min(total), max(total), min(placed), max(weight), min(note), max(note), max(stage), min(tags) FROM orders;
SELECT min(name), max(name), min(name COLLATE "C"), max(city) FROM customers;
SELECT bool_and(qty >= 0), bool_or(qty > 7), every(total > 0), bit_or(id), bit_and(qty), bit_xor(id) FROM orders;
SELECT stddev(total), var_pop(qty), variance(weight), corr(weight, id), regr_count(weight, total) FROM orders;
SELECT sum(9223372036854775807 - id), sum(2147483647 - id) FROM orders;

-- @case no rows, or only NULLs
SELECT count(*), sum(qty), avg(total), min(note), bool_or(true), array_agg(id) FROM orders WHERE id < 0;
SELECT count(total), sum(total), avg(total), max(total) FROM orders WHERE total IS NULL;
SELECT count(*), avg(qty), min(id) FROM orders WHERE id = 77;
SELECT qty, count(*) FROM orders WHERE id < 0 GROUP BY qty;
SELECT 1 FROM orders HAVING true;
SELECT count(*) FROM orders HAVING count(*) > 150;
SELECT count(*) FROM orders HAVING count(*) < 150;

-- @case groups
SELECT stage, count(*), sum(total), avg(qty) FROM orders GROUP BY stage;
SELECT note, customer_id, max(placed) FROM orders GROUP BY 1, 2;
SELECT date_trunc('day', placed) AS day, sum(total) FROM orders GROUP BY day ORDER BY day;
SELECT qty % 3 + 1, count(*) FROM orders GROUP BY qty % 3;
SELECT qty / 4 AS qty, count(*) FROM orders GROUP BY qty;
SELECT sum(total) FROM orders GROUP BY qty;
SELECT qty FROM orders GROUP BY qty;
SELECT tags, extra, count(*) FROM orders GROUP BY tags, extra;
SELECT tenant_id, count(DISTINCT note), string_agg(note, ',' ORDER BY id) FROM orders GROUP BY tenant_id ORDER BY 1;
SELECT t.id, t.name, count(*) FROM tenants t JOIN orders o ON o.tenant_id = t.id GROUP BY t.id;
SELECT p.id, p.name, sum(i.qty) FROM products p JOIN items i ON i.product_id = p.id GROUP BY p.id;
SELECT tenant_id / 4, count(*) FROM orders GROUP BY tenant_id / 4;
SELECT tenant_id, count(*) FROM visits GROUP BY tenant_id;

-- @case HAVING, ORDER BY and LIMIT wait for the whole group
SELECT qty, count(*) FROM orders GROUP BY qty HAVING count(*) > 22;
SELECT note FROM orders GROUP BY note HAVING sum(total) > 600 AND note <> '';
SELECT customer_id, sum(total) AS spent FROM orders GROUP BY 1 ORDER BY spent DESC, 1 LIMIT 3;
SELECT note FROM orders GROUP BY note ORDER BY avg(total), note LIMIT 4 OFFSET 2;
SELECT tenant_id, sum(total) FROM orders GROUP BY 1 HAVING count(*) > 9 ORDER BY 2 DESC, 1 LIMIT 4;
SELECT DISTINCT count(*) FROM orders GROUP BY tenant_id;
-- @params [2, 15, 3]
SELECT qty, sum(id * $1) FROM orders GROUP BY qty HAVING count(*) > $2 ORDER BY 1 LIMIT $3;

-- @case expressions over aggregates
SELECT sum(total) / count(*), round(avg(total), 1), max(id) - min(id), coalesce(sum(qty), 0)::text || '!' FROM orders;
SELECT stage, CASE WHEN count(*) > 39 THEN 'many' END, jsonb_build_object('n', count(note)) FROM orders GROUP BY 1;
SELECT qty, sum(sum(total)) OVER (ORDER BY qty), rank() OVER (ORDER BY count(*)) FROM orders GROUP BY qty;
SELECT max(n), avg(n) FROM (SELECT count(*) AS n FROM orders GROUP BY note) g;
SELECT qty, (SELECT name FROM products WHERE id = max(o.customer_id)) FROM orders o GROUP BY qty;
SELECT (SELECT max(o.id)) FROM orders o;

-- @case DISTINCT, FILTER and ORDER BY inside
SELECT count(DISTINCT qty), count(DISTINCT note), sum(DISTINCT total), avg(DISTINCT qty) FROM orders;
SELECT count(DISTINCT tenant_id), count(DISTINCT (tenant_id, qty)) FROM orders;
SELECT stage, count(DISTINCT customer_id), count(*) FROM orders GROUP BY stage;
SELECT count(*) FILTER (WHERE qty > 4), avg(total) FILTER (WHERE note < 'b'), sum(id) FILTER (WHERE false) FROM orders;
SELECT qty, array_agg(id ORDER BY id DESC), string_agg(DISTINCT note, '/' ORDER BY note) FROM orders GROUP BY qty;
SELECT jsonb_agg(extra ORDER BY id), jsonb_object_agg(id, stage), array_agg(stage ORDER BY id) FROM orders WHERE id < 20;

-- @case aggregates that cannot be split
SELECT percentile_cont(0.9) WITHIN GROUP (ORDER BY weight), percentile_disc(0.5) WITHIN GROUP (ORDER BY note) FROM orders;
SELECT stage, mode() WITHIN GROUP (ORDER BY qty), rank(50) WITHIN GROUP (ORDER BY id) FROM orders GROUP BY stage;
SELECT product(id) FROM tenants;
SELECT own.sum(id) FROM orders;
SET search_path = own, pg_catalog, public;
SELECT sum(id) FROM orders;

-- @case grouping sets
SELECT stage, qty, grouping(stage, qty), sum(total) FROM orders GROUP BY ROLLUP (stage, qty);
SELECT tenant_id, stage, count(*) FROM orders GROUP BY CUBE (tenant_id, stage);
SELECT tenant_id, note, count(*) FROM orders GROUP BY GROUPING SETS ((tenant_id), (note), ());
SELECT count(*) FROM orders GROUP BY ();

-- @case windows
SELECT id, row_number() OVER (ORDER BY note, id) FROM orders ORDER BY id LIMIT 20;
SELECT id, sum(total) OVER (PARTITION BY tenant_id ORDER BY id) FROM orders;
SELECT id, count(*) OVER (), avg(total) OVER w FROM orders WINDOW w AS (PARTITION BY qty ORDER BY id ROWS 2 PRECEDING);
SELECT id, rank() OVER (PARTITION BY tenant_id ORDER BY qty), ntile(3) OVER (ORDER BY id) FROM orders;

-- @case mistakes
-- @error 42803
SELECT note, count(*) FROM orders GROUP BY qty;
SELECT id FROM orders WHERE count(*) > 1;
-- @error 42883
SELECT sum(note) FROM orders;

-- @case distinct keys beside other distinct values
SELECT count(DISTINCT tenant_id), sum(DISTINCT tenant_id), avg(DISTINCT qty) FROM orders;

-- @case a grouped primary key, on gathered rows
SELECT DISTINCT a.tenant_id, a.id, a.note, max(b.qty) FROM orders a FULL JOIN orders b ON b.total = a.total GROUP BY a.tenant_id, a.id;
