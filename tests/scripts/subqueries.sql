-- @slow
-- @include shop.sql
-- @repeatable

-- @case scalar
SELECT id FROM orders WHERE total > (SELECT avg(total) FROM orders);
SELECT (SELECT count(*) FROM orders), (SELECT max(day) FROM visits), (SELECT id FROM tenants WHERE id < 0);
SELECT t.id, (SELECT sum(total) FROM orders WHERE tenant_id = t.id) FROM tenants t;
SELECT t.id, (SELECT count(*) FROM visits WHERE tenant_id = t.id) FROM tenants t;
SELECT p.id, (SELECT max(order_id) FROM items WHERE product_id = p.id) FROM products p;
SELECT id FROM orders o WHERE total = (SELECT max(total) FROM orders WHERE qty = o.qty);
SELECT ARRAY(SELECT name FROM customers ORDER BY name LIMIT 20);
SELECT id FROM tenants t ORDER BY (SELECT min(day) FROM visits WHERE tenant_id = t.id), id;
-- @error 21000
SELECT (SELECT id FROM tenants WHERE id IN (2, 3));

-- @case IN, EXISTS and their NULLs
SELECT id FROM tenants WHERE id IN (SELECT tenant_id FROM orders WHERE qty = 8);
SELECT id FROM tenants WHERE id NOT IN (SELECT tenant_id FROM orders);
SELECT id FROM tenants WHERE id NOT IN (SELECT tenant_id FROM visits WHERE id > 78);
SELECT id, id IN (SELECT tenant_id FROM visits WHERE id > 78) FROM tenants;
SELECT id FROM products WHERE id IN (SELECT product_id FROM items WHERE qty = 4);
SELECT id FROM products p WHERE NOT EXISTS (SELECT FROM items WHERE product_id = p.id AND order_id < 8);
SELECT id FROM orders o WHERE NOT EXISTS (SELECT FROM items WHERE (tenant_id, order_id) = (o.tenant_id, o.id));
SELECT id FROM orders o WHERE qty = 0 OR EXISTS (SELECT FROM visits WHERE id = o.id AND page = '/pay');
SELECT id FROM tenants t WHERE EXISTS (SELECT FROM orders WHERE tenant_id = t.id OR id = 200 + 3 - t.id);
SELECT id FROM tenants WHERE id IN (SELECT tenant_id FROM orders ORDER BY id LIMIT 3);
SELECT id FROM orders WHERE qty >= ALL (SELECT qty FROM orders);
SELECT EXISTS (SELECT FROM orders WHERE id = 199), EXISTS (SELECT FROM orders WHERE id = 999);

-- @case in FROM
SELECT count(*) FROM (SELECT * FROM orders LIMIT 17) o;
SELECT count(*) FROM (SELECT * FROM orders OFFSET 17) o;
SELECT count(*) FROM (SELECT DISTINCT note FROM orders) o;
SELECT t.name, s.n FROM tenants t JOIN (SELECT tenant_id, count(*) AS n FROM orders GROUP BY 1) s ON s.tenant_id = t.id;
SELECT t.name, s.n FROM tenants t JOIN (SELECT tenant_id, count(*) AS n FROM visits GROUP BY 1) s ON s.tenant_id = t.id;
SELECT a, b FROM (SELECT id, qty FROM orders ORDER BY total, id LIMIT 9) o (a, b) ORDER BY b, a;

-- @case WITH
WITH spent AS (SELECT customer_id, sum(total) AS s FROM orders GROUP BY 1) SELECT * FROM spent WHERE s > (SELECT avg(s) FROM spent);
WITH a AS MATERIALIZED (SELECT * FROM orders WHERE qty = 1), b AS NOT MATERIALIZED (SELECT id FROM a) SELECT * FROM b JOIN visits USING (id);
WITH orders AS (SELECT id + 1 AS id FROM orders) SELECT max(id) FROM orders;
WITH unused AS (SELECT 1 / 0 FROM orders) SELECT count(*) FROM tenants;
WITH o AS (SELECT * FROM orders) SELECT count(*) FROM o a, o b WHERE a.tenant_id = 2 AND b.tenant_id = 3;
WITH once AS (SELECT random() AS r) SELECT count(DISTINCT r) FROM orders, once;
SELECT count(DISTINCT (SELECT random())) FROM orders;
WITH RECURSIVE chain AS (SELECT id, 0 AS depth FROM visits WHERE id = 1 UNION ALL SELECT v.id, depth + 1 FROM chain c JOIN visits v ON v.id IN (c.id * 2, c.id * 2 + 1)) SELECT depth, count(*) FROM chain GROUP BY 1;
WITH RECURSIVE n (i) AS (VALUES (1) UNION SELECT i + 1 FROM n WHERE i < 9) SELECT i, count(o.id) FROM n LEFT JOIN orders o ON qty = i GROUP BY i;

-- @case set operations
SELECT qty FROM orders UNION SELECT customer_id FROM visits;
SELECT id FROM tenants UNION ALL SELECT id FROM products ORDER BY 1 LIMIT 9;
SELECT id FROM tenants UNION ALL SELECT 1.5;
SELECT qty FROM orders INTERSECT ALL SELECT tenant_id FROM visits;
SELECT id FROM tenants EXCEPT SELECT tenant_id FROM orders;
SELECT id FROM products EXCEPT ALL SELECT id FROM tenants WHERE id % 2 = 0;
(SELECT note FROM orders ORDER BY id LIMIT 4) UNION ALL (SELECT page FROM visits ORDER BY id DESC LIMIT 2) ORDER BY 1;
SELECT NULL FROM tenants UNION SELECT day FROM visits;
SELECT k, count(*) FROM (SELECT tenant_id AS k FROM orders UNION ALL SELECT tenant_id FROM visits) u GROUP BY k;
SELECT count(*) FROM (SELECT tenant_id FROM orders UNION ALL SELECT qty FROM orders) u WHERE tenant_id = 2;

-- @case PREPARE
PREPARE by_tenant (int) AS SELECT id FROM orders WHERE tenant_id = $1;
PREPARE by_qty AS SELECT count(*) FROM orders o JOIN visits v ON v.id = o.id WHERE qty = $1;
EXECUTE by_tenant(2);
EXECUTE by_tenant(1 + 2);
EXECUTE by_qty(4);
-- @error 42P05
PREPARE by_qty AS SELECT 1;

DEALLOCATE by_qty;
-- @error 26000
EXECUTE by_qty(4);

DEALLOCATE ALL;
-- @error 26000
EXECUTE by_tenant(2);

-- @case correlated subqueries on gathered rows
SELECT v.id, (SELECT max(o.note) FROM orders o WHERE o.id = v.id) FROM visits v;
SELECT v.tenant_id, (SELECT sum(total) FROM orders WHERE qty = v.tenant_id) FROM visits v GROUP BY v.tenant_id;
SELECT rows.id, found.* FROM visits rows LEFT JOIN LATERAL (SELECT * FROM orders o WHERE rows.id = o.id AND o.qty = rows.tenant_id ORDER BY o.tenant_id LIMIT 1) found ON true;
SELECT t.id, (SELECT min(o::text) FROM orders o WHERE o.id = t.id) FROM tenants t;
SELECT id FROM visits v WHERE id IN (SELECT id FROM orders WHERE qty = 1) AND 0 < (SELECT count(*) FROM orders o WHERE o.id = v.id);

-- @case a subquery keeps its order
-- @ordered
SELECT * FROM (SELECT id FROM orders ORDER BY id DESC) x LIMIT 3;
SELECT string_agg(id::text, ',') FROM (SELECT id FROM visits ORDER BY id DESC) x;
WITH sorted AS (SELECT id FROM orders ORDER BY id) SELECT id, row_number() OVER () FROM sorted;

-- @case in a transaction, keys still limit what is gathered
BEGIN;
SELECT v.id, o.id, c.name FROM visits v JOIN orders o ON o.id = v.id JOIN customers c ON c.id = o.customer_id WHERE v.id IN (3, 4);
-- @params [5]
SELECT v.id, o.total FROM visits v LEFT JOIN orders o ON o.id = v.id WHERE v.id = $1;

COMMIT;

-- @case OIDs differ between shards
SELECT count(DISTINCT tableoid) FROM orders;
SELECT count(DISTINCT tableoid::regclass) FROM orders;
SELECT relname, count(*) FROM orders o JOIN pg_class c ON c.oid = o.tableoid GROUP BY 1;
SELECT string_agg(tableoid::regclass::text, ''), bool_and(tableoid = 'tenants'::regclass) FROM tenants;
SELECT string_agg(tableoid::regclass::text, '') FROM tenants;

-- @case system columns of rows that leave their shards
SELECT count(DISTINCT ctid) FROM orders;
SELECT count(*) FROM visits a JOIN visits b ON a.page = b.page AND a.ctid < b.ctid;
SELECT *, v.xmin::text <> '' FROM visits v JOIN orders o ON o.id = v.id AND o.xmax::text <> '' WHERE v.id < 5;
BEGIN;
DELETE FROM visits WHERE ctid IN (SELECT ctid FROM visits ORDER BY id LIMIT 7) RETURNING id;
DELETE FROM visits WHERE ctid = ANY (ARRAY(SELECT ctid FROM visits ORDER BY id LIMIT 3 FOR UPDATE SKIP LOCKED)) RETURNING id;
DELETE FROM visits WHERE ctid NOT IN (SELECT min(ctid) FROM visits GROUP BY page, day);
SELECT page, day FROM visits;
ROLLBACK;
-- @refused
SELECT ctid FROM orders;
DELETE FROM orders WHERE ctid = '(0,1)';

-- @case expressions that must stay equal
SELECT DISTINCT (SELECT max(page) FROM visits v WHERE v.customer_id = o.customer_id) FROM orders o
ORDER BY (SELECT max(page) FROM visits v WHERE v.customer_id = o.customer_id);
SELECT tenant_id, qty + (SELECT count(*) FROM visits), count(*) FROM orders GROUP BY tenant_id, qty + (SELECT count(*) FROM visits);
SELECT t.id, t.name, v.page, count(*) FROM tenants t JOIN visits v ON v.tenant_id = t.id GROUP BY t.id, ROLLUP (v.page);
SELECT t.name, t.region, rank() OVER (ORDER BY t.id) FROM tenants t GROUP BY t.id, ROLLUP (t.region);
SELECT o.count, (o.qty).max FROM orders o WHERE qty > 2;

-- @case records
SELECT r FROM (SELECT ROW(id, note) AS r FROM orders ORDER BY note, id LIMIT 4) s;
SELECT o.id, (SELECT ROW(min(id), max(page)) FROM visits) FROM orders o WHERE id < 5;
SELECT page, array_agg(ROW(id, day) ORDER BY id) FROM visits GROUP BY page;

-- @case a subquery that no row needs raises no error
SELECT id, CASE WHEN qty > 50 THEN (SELECT sum(1 / (id - 7)) FROM visits) END FROM orders;
SELECT count(*) FROM orders WHERE qty > 50 AND note = (SELECT page FROM visits WHERE page::int > 0 LIMIT 1);
BEGIN;
SELECT coalesce(id, (SELECT max(page::int) FROM visits)) FROM tenants;
UPDATE tenants SET region = coalesce(name, (SELECT max(page::int)::text FROM visits)) RETURNING region;
ROLLBACK;
-- @error 22012
SELECT id, CASE WHEN qty > 5 THEN (SELECT sum(1 / (id - 7)) FROM visits) END FROM orders;
