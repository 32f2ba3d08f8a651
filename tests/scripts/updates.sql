-- @slow
-- @include shop.sql

-- @case one shard
-- @shards 1 orders
UPDATE orders SET qty = qty + 1 WHERE tenant_id = 2 RETURNING id, qty;
DELETE FROM orders WHERE tenant_id = 3 AND qty = 0 RETURNING *;
-- @params [4, "kept"]
UPDATE orders SET tenant_id = $1, note = $2 WHERE tenant_id = $1;

-- @case many shards
UPDATE orders SET total = total * 1.1, tags = tags || 'x'::text WHERE qty > 5 RETURNING id, total, tags;
UPDATE orders SET (note, stage) = ('both', DEFAULT) WHERE tenant_id IN (2, 3, 5);
UPDATE orders SET qty = 0 WHERE false;
DELETE FROM items WHERE line = 3;
UPDATE orders SET placed = now() WHERE qty = 4;
SELECT count(DISTINCT placed) FROM orders WHERE qty = 4;
UPDATE orders SET placed = NULL WHERE qty = 4;
-- @error 23514
UPDATE orders SET qty = 190 - id;
-- @error 22012
DELETE FROM orders WHERE 1 / (id - 150) < 5;

TABLE orders;

-- @case with other tables
UPDATE orders o SET qty = i.qty FROM items i WHERE (i.tenant_id, i.order_id, i.line) = (o.tenant_id, o.id, 2);
UPDATE items i SET qty = p.id FROM products p WHERE p.id = i.product_id AND p.kind = 'tool';
UPDATE orders o SET note = v.page FROM visits v WHERE v.id = o.id RETURNING o.id, v.day;
UPDATE tenants t SET name = r.tax FROM regions r WHERE r.name = t.region;
UPDATE tenants t SET region = (SELECT max(page) FROM visits WHERE tenant_id = t.id);
UPDATE orders SET weight = (SELECT max(weight) + 1 FROM orders) WHERE total < (SELECT avg(total) FROM orders);
UPDATE regions SET tax = (SELECT count(*) FROM orders);
DELETE FROM items i USING orders o WHERE (o.tenant_id, o.id) = (i.tenant_id, i.order_id) AND o.stage = 'lost';
DELETE FROM visits v USING tenants t WHERE t.id = v.tenant_id AND t.id % 5 = 0 RETURNING v.id, t.name;
DELETE FROM orders WHERE id IN (SELECT id FROM orders ORDER BY id DESC LIMIT 5);
DELETE FROM customers c WHERE NOT EXISTS (SELECT FROM visits WHERE (tenant_id, customer_id) = (c.tenant_id, c.id));
TABLE orders;
TABLE items;
TABLE tenants;
TABLE customers;
TABLE regions;

-- @case a new key moves the row
UPDATE orders SET tenant_id = 3 WHERE tenant_id = 2 AND id = 1 RETURNING tenant_id, id, total;
UPDATE orders SET tenant_id = tenant_id + 1, qty = 7 WHERE id < 40;
UPDATE visits SET id = -id WHERE page = '/pay' RETURNING *;
-- @error 23505
UPDATE tenants SET id = 3 WHERE id = 2;
-- @error 23514
UPDATE orders SET tenant_id = tenant_id + 1, qty = -1 WHERE id = 50;

TABLE orders;
TABLE tenants;
-- @placed orders tenant_id
-- @placed visits id

-- @case writing CTEs
WITH gone AS (DELETE FROM orders WHERE qty = 1 RETURNING total) SELECT count(*), sum(total) FROM gone;
WITH gone AS (DELETE FROM orders WHERE qty = 2 RETURNING *) INSERT INTO visits (id, tenant_id) SELECT id + 1000, tenant_id FROM gone;
WITH bump AS (UPDATE orders SET qty = qty + 1 RETURNING 1) SELECT sum(qty), (SELECT count(*) FROM bump) FROM orders;
WITH unread AS (INSERT INTO tenants VALUES (80, 'a'), (81, 'b'), (82, 'c')) SELECT count(*) FROM tenants;
WITH t AS (INSERT INTO tenants VALUES (83, 'd') RETURNING id) INSERT INTO customers SELECT id, 1 FROM t RETURNING *;
SELECT (SELECT sum(qty) FROM orders), (SELECT count(*) FROM tenants);
-- @placed visits id
-- @placed customers tenant_id

-- @case MERGE
MERGE INTO customers c USING tenants t ON c.tenant_id = t.id AND c.id = 1
WHEN MATCHED THEN UPDATE SET name = t.name WHEN NOT MATCHED THEN INSERT VALUES (t.id, 1, 'merged');
MERGE INTO tenants t USING (VALUES (1, 'drop'), (2, 'keep'), (90, 'add'), (91, 'add')) s (id, what) ON t.id = s.id
WHEN MATCHED AND what = 'drop' THEN DELETE WHEN MATCHED THEN UPDATE SET name = what WHEN NOT MATCHED THEN INSERT VALUES (s.id, what);
MERGE INTO tenants t USING (SELECT tenant_id, count(*) AS n FROM visits WHERE tenant_id > 0 GROUP BY 1) v ON t.id = v.tenant_id
WHEN MATCHED THEN UPDATE SET region = n WHEN NOT MATCHED THEN INSERT VALUES (v.tenant_id, 'seen');
TABLE customers;
TABLE tenants;
-- @placed tenants id

-- @case a job queue
SELECT id FROM orders ORDER BY id LIMIT 3 FOR UPDATE SKIP LOCKED;
UPDATE orders SET stage = 'shipped' WHERE (tenant_id, id) IN (SELECT tenant_id, id FROM orders WHERE stage = 'paid' ORDER BY id LIMIT 3 FOR UPDATE SKIP LOCKED) RETURNING id;
WITH next AS (SELECT id FROM visits ORDER BY id LIMIT 2 FOR UPDATE SKIP LOCKED) DELETE FROM visits v USING next WHERE v.id = next.id RETURNING v.id;
SELECT id AS n, total FROM orders WHERE qty > 1 OR note IS NULL ORDER BY 2 DESC, n LIMIT 4 OFFSET 2 FOR SHARE;
SELECT o.id, t.name FROM orders o JOIN tenants t ON t.id = o.tenant_id ORDER BY o.id DESC FETCH FIRST ROW ONLY FOR UPDATE OF o NOWAIT;
SELECT * FROM tenants t WHERE NOT EXISTS (SELECT FROM orders WHERE tenant_id = t.id AND qty = 1) ORDER BY id LIMIT 1000 FOR UPDATE SKIP LOCKED;
SELECT id FROM orders WHERE id < 0 LIMIT 1 FOR UPDATE SKIP LOCKED;
-- @params [2, 3]
SELECT id FROM orders WHERE qty = $1 ORDER BY id LIMIT $2 FOR UPDATE SKIP LOCKED;

-- @error 2201W
SELECT id FROM orders LIMIT -1 FOR UPDATE;

-- @case TRUNCATE
TRUNCATE items, visits;
SELECT (SELECT count(*) FROM items), (SELECT count(*) FROM visits);
