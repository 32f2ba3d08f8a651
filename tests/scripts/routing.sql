-- @slow
-- @include shop.sql
-- @repeatable

-- @case rows are where the hash says
-- @placed orders tenant_id
-- @placed tenants id
-- @placed visits id
-- @copies products

-- @case one key
-- @shards 1 orders
SELECT * FROM orders WHERE tenant_id = 2;
SELECT id FROM orders WHERE 3 = tenant_id AND qty > 2;
SELECT o.id FROM public.orders AS o WHERE (o.tenant_id = '4');
SELECT id FROM "orders" WHERE "tenant_id" = 5::bigint;
SELECT id FROM ORDERS WHERE TENANT_ID IN (7);
SELECT id FROM orders WHERE tenant_id = 2 AND (qty = 1 OR qty = 2);
SELECT id FROM orders WHERE tenant_id = -1;
SELECT id FROM orders /* tenant_id = 3 */ WHERE tenant_id = 4 AND note <> 'tenant_id = 5';

-- @case one key, as a parameter
-- @shards 1 orders
-- @params [2]
SELECT * FROM orders WHERE tenant_id = $1;
SELECT id FROM orders WHERE tenant_id = $1::bigint;
-- @params [3, 4]
SELECT id FROM orders WHERE qty > $1 AND tenant_id = $2;
-- @params [" 5 "]
SELECT id FROM orders WHERE tenant_id = $1;
-- @params ["{7}"]
SELECT id FROM orders WHERE tenant_id = ANY ($1);

-- @case one shape with different keys
SELECT count(*), min(id) FROM orders WHERE tenant_id = 1;
SELECT count(*), min(id) FROM orders WHERE tenant_id = 2;
SELECT count(*), min(id) FROM orders WHERE tenant_id = 3;
SELECT count(*), min(id) FROM orders WHERE tenant_id = 4;
SELECT count(*), min(id) FROM orders WHERE tenant_id = 4.0;
SELECT count(*), min(id) FROM orders WHERE tenant_id = 4.5;
SELECT count(*), min(id) FROM orders WHERE tenant_id = 4000000000;
SELECT id, qty FROM orders WHERE id < 9 ORDER BY 1, 2;
SELECT id, qty FROM orders WHERE id < 19 ORDER BY 2, 1;

-- @case any SQL inside one tenant
-- @shards 1 orders
SELECT c.name, sum(o.total) FROM customers c JOIN orders o ON (o.tenant_id, o.customer_id) = (c.tenant_id, c.id) WHERE c.tenant_id = 2 GROUP BY 1;
SELECT id, p.name FROM orders o JOIN items i USING (tenant_id) JOIN (SELECT id AS product_id, name FROM products) p USING (product_id) WHERE tenant_id = 3 AND i.order_id = o.id;
SELECT id, rank() OVER (ORDER BY total), lag(note) OVER (ORDER BY id) FROM orders WHERE tenant_id = 4;
WITH mine AS (SELECT * FROM orders WHERE tenant_id = 2) SELECT stage, percentile_cont(0.5) WITHIN GROUP (ORDER BY weight) FROM mine GROUP BY ROLLUP (stage);
SELECT id FROM orders WHERE tenant_id = 2 EXCEPT SELECT order_id FROM items WHERE tenant_id = 2;
SELECT id FROM orders o WHERE tenant_id = 5 AND EXISTS (SELECT FROM items i WHERE i.tenant_id = o.tenant_id AND i.order_id = o.id);
SELECT o.id, i.line FROM orders o LEFT JOIN items i ON i.tenant_id = o.tenant_id AND i.order_id = o.id WHERE o.tenant_id = 3;
SELECT id FROM orders WHERE tenant_id = 2 ORDER BY id LIMIT 2 FOR UPDATE;

-- @case a few keys
-- @shards 2 orders
SELECT id FROM orders WHERE tenant_id IN (2, 3);
SELECT id FROM orders WHERE tenant_id = 2 OR tenant_id = 5;
SELECT count(*) FROM orders WHERE tenant_id = ANY (ARRAY[3, 4]);
-- @params ["{2,3,NULL}"]
SELECT id FROM orders WHERE tenant_id = ANY ($1);

-- @case tables that one shard has whole
-- @shards 1 products
SELECT * FROM products ORDER BY name;
-- @shards 1 regions
SELECT r.name, count(*) FROM regions r, products GROUP BY 1;

-- @case conditions that prune no shard
SELECT id FROM orders WHERE tenant_id = 2 OR qty = 1;
SELECT id FROM orders WHERE NOT tenant_id = 2;
SELECT id FROM orders WHERE tenant_id <> 2 AND tenant_id NOT IN (3, 4);
SELECT id FROM orders WHERE (tenant_id = 2) IS NOT TRUE;
SELECT id FROM orders WHERE (tenant_id = 2) = false;
SELECT id FROM orders WHERE tenant_id BETWEEN 2 AND 5;
SELECT id FROM orders WHERE tenant_id = customer_id;
SELECT id FROM orders WHERE tenant_id % 4 = 2;
SELECT id FROM orders WHERE tenant_id + 1 = 3;
SELECT id FROM orders WHERE tenant_id::bool = true;
SELECT id FROM orders WHERE tenant_id IN (2, qty);
SELECT id FROM orders WHERE tenant_id <> ALL (ARRAY[2]);
SELECT id FROM orders WHERE tenant_id = ALL ('{}'::int[]);
SELECT id FROM orders WHERE tenant_id > ANY (ARRAY[2]);
SELECT id FROM orders WHERE CASE WHEN qty = 1 THEN true ELSE tenant_id = 2 END;
SELECT count(*) FILTER (WHERE tenant_id = 2), count(*) FROM orders;
SELECT id FROM visits WHERE tenant_id = 2;

-- @case names that only look like the key
SELECT * FROM (SELECT id, qty AS tenant_id FROM orders) o WHERE tenant_id = 2;
SELECT tenant_id FROM orders AS o (id, tenant_id) WHERE tenant_id = 2;
WITH orders AS (SELECT id, tenant_id FROM visits) SELECT * FROM orders WHERE tenant_id = 2;
SELECT id FROM tenants WHERE EXISTS (SELECT FROM products WHERE id = 2);
SELECT count(*) FROM orders a, orders b WHERE a.tenant_id = 2 AND a.qty = b.qty;

-- @case a key that limits only part of the statement
SELECT o.id, i.line FROM orders o LEFT JOIN items i ON o.tenant_id = 2 AND i.tenant_id = o.tenant_id AND i.order_id = o.id;
SELECT o.id, i.line FROM orders o LEFT JOIN items i ON i.tenant_id = 2 AND i.tenant_id = o.tenant_id AND i.order_id = o.id;
SELECT id, (SELECT count(*) FROM items) FROM orders WHERE tenant_id = 2;
SELECT id FROM orders WHERE tenant_id = 2 UNION ALL SELECT id FROM orders WHERE tenant_id = 3;
SELECT id FROM (SELECT * FROM orders ORDER BY id LIMIT 30) o WHERE tenant_id = 2;
SELECT id, n FROM (SELECT *, row_number() OVER (ORDER BY id) AS n FROM orders) o WHERE tenant_id = 2;
SELECT id FROM (SELECT DISTINCT ON (qty) * FROM orders ORDER BY qty, id) o WHERE tenant_id = 2;
SELECT o.id, r.tax FROM orders o, regions r WHERE o.tenant_id = 2;
SELECT o.id, r.tax FROM orders o, regions r WHERE o.tenant_id = 3;

-- @case keys that must be worked out
SELECT id FROM orders WHERE tenant_id = 1 + 2;
SELECT id FROM orders WHERE tenant_id = 2.5::int;
SELECT id FROM orders WHERE tenant_id = 2.5::float8::int;
SELECT id FROM orders WHERE tenant_id = 3e0;
SELECT id FROM orders WHERE tenant_id = - - 3;
SELECT id FROM orders WHERE tenant_id = length('four');
SELECT id FROM orders WHERE tenant_id = (SELECT max(id) FROM products WHERE id < 5);
SELECT id FROM orders WHERE (tenant_id, id) IN ((2, 1), (5, 2), (10, 3));
SELECT id FROM orders WHERE tenant_id IS NOT DISTINCT FROM 3;

-- @case no key at all
SELECT id FROM orders WHERE tenant_id = NULL;
SELECT count(*), sum(total) FROM orders WHERE tenant_id = 2 AND tenant_id = 3;
SELECT count(*) FROM orders WHERE tenant_id = ANY ('{}');
-- @params [null]
SELECT count(*) FROM orders WHERE tenant_id = $1;
SELECT count(*) FROM orders WHERE tenant_id = ANY ($1);

-- @case keys that are no keys
-- @error 22P02
SELECT id FROM orders WHERE tenant_id = 'two';
-- @params ["2.0"]
SELECT id FROM orders WHERE tenant_id = $1;

-- @error 22003
SELECT id FROM orders WHERE tenant_id = '4000000000';
-- @error 42883
SELECT id FROM orders WHERE tenant_id = '2'::text;

-- @case reads of one row, which shards prepare
SELECT name FROM tenants WHERE id = 2;
SELECT name FROM tenants WHERE id = 2;
SELECT name FROM tenants WHERE id='3'LIMIT 1;
SELECT name FROM tenants WHERE id = 3000000000;
SELECT name FROM tenants WHERE id = 99999999999999999999;
SELECT id, qty FROM orders WHERE tenant_id = 2 AND id = 1 AND note = E'it\'s';
SELECT id, qty FROM orders WHERE tenant_id = 2 AND id = 1.0;
-- @error 22P02
SELECT id FROM orders WHERE tenant_id = 2 AND id = 'x';
-- @error 42703
SELECT missing FROM tenants WHERE id = 2;

-- @case a Query message has no parameters
-- @one-message
-- @error 42P02
SELECT name FROM tenants WHERE id = 2 LIMIT $1;
-- @one-message
-- @error 42P02
SELECT name FROM tenants WHERE id = $1;
