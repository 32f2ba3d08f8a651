-- @slow
-- @include shop.sql
-- @repeatable

-- @case colocated
SELECT o.id, i.line FROM orders o JOIN items i ON i.tenant_id = o.tenant_id AND i.order_id = o.id;
SELECT t.name, count(*) FROM tenants t, orders o WHERE o.tenant_id = t.id GROUP BY 1;
SELECT * FROM customers JOIN orders USING (tenant_id, id);
SELECT * FROM customers NATURAL LEFT JOIN orders;
SELECT t.id, o.id FROM tenants t LEFT JOIN orders o ON o.tenant_id = t.id AND o.qty = 8;
SELECT c.name, o.id FROM customers c RIGHT JOIN orders o ON (c.tenant_id, c.id) = (o.tenant_id, o.customer_id);
SELECT tenant_id, count(c.id), count(o.id) FROM customers c FULL JOIN orders o USING (tenant_id, id) GROUP BY 1;
SELECT o.tenant_id, count(*) FROM tenants t LEFT JOIN orders o ON o.tenant_id = t.id AND o.id < 5 GROUP BY 1;
SELECT t.id, v.page FROM tenants t JOIN visits v ON v.id = t.id;

-- @case with a reference table
SELECT p.name, sum(i.qty * p.price) FROM items i JOIN products p ON p.id = i.product_id GROUP BY 1 ORDER BY 1;
SELECT i.order_id, i.line, p.kind FROM items i LEFT JOIN products p ON p.id = i.product_id;
SELECT count(*) FROM tenants CROSS JOIN products;

-- @case a reference table on the outer side gives each unmatched row once
SELECT p.id, i.order_id FROM products p LEFT JOIN items i ON i.product_id = p.id AND i.order_id < 6;
SELECT p.id, i.order_id FROM items i RIGHT JOIN products p ON i.product_id = p.id AND i.tenant_id = 2;
SELECT p.id, i.order_id FROM products p FULL JOIN (SELECT * FROM items WHERE order_id < 15) i ON i.product_id = p.id;
SELECT n, count(o.id) FROM generate_series(7, 10) n LEFT JOIN orders o ON o.qty = n GROUP BY n;
SELECT v.*, t.name FROM (VALUES (1), (2), (99)) v (id) LEFT JOIN tenants t USING (id);

-- @case with a local table
SELECT t.name, r.tax FROM tenants t JOIN regions r ON r.name = t.region;
SELECT r.name, count(t.id) FROM regions r LEFT JOIN tenants t ON r.name = t.region GROUP BY 1;
SELECT r.name, sum(o.total * r.tax) FROM regions r JOIN tenants t ON t.region = r.name JOIN orders o ON o.tenant_id = t.id GROUP BY 1;

-- @case on other columns
SELECT o.id, i.line FROM orders o JOIN items i ON i.order_id = o.id;
SELECT v.id, c.name FROM visits v JOIN customers c ON (c.tenant_id, c.id) = (v.tenant_id, v.customer_id);
SELECT v.id, t.name FROM visits v LEFT JOIN tenants t ON t.id = v.tenant_id WHERE v.id IN (1, 15, 16);
SELECT v.id, t.id FROM visits v FULL JOIN tenants t ON t.id = v.tenant_id + 5;
SELECT a.id, b.id FROM orders a JOIN orders b ON a.total = b.total AND a.id < b.id ORDER BY 1, 2 LIMIT 25;
SELECT count(*) FROM customers a JOIN customers b ON a.city IS NOT DISTINCT FROM b.city;
SELECT v.page, p.kind, sum(i.qty) FROM visits v JOIN orders o ON o.placed::date = v.day AND o.tenant_id = v.tenant_id
JOIN items i ON (i.tenant_id, i.order_id) = (o.tenant_id, o.id) JOIN products p ON p.id = i.product_id GROUP BY 1, 2;

-- @case nearly colocated
SELECT a.id, b.id FROM tenants a JOIN tenants b ON a.id = b.id + 1;
SELECT a.id, b.id FROM tenants a JOIN tenants b ON a.id < b.id;
SELECT a.id, b.id FROM tenants a JOIN tenants b ON a.id = b.id OR a.region = b.region;
SELECT a.id, b.id FROM tenants a JOIN tenants b ON a.id / 2 = b.id / 2;
SELECT count(*) FROM tenants a, tenants b;
SELECT count(*) FROM tenants a LEFT JOIN customers b ON b.tenant_id = a.id JOIN tenants c ON c.id = coalesce(b.tenant_id, 1);
SELECT count(*) FROM tenants a CROSS JOIN tenants b LEFT JOIN customers c ON c.tenant_id = a.id AND c.tenant_id = b.id;

-- @case filters that must stay above an outer join
SELECT t.id FROM tenants t LEFT JOIN visits v ON v.tenant_id = t.id AND v.id < 9 WHERE v.id IS NULL;
SELECT t.id, v.id FROM tenants t LEFT JOIN visits v ON v.tenant_id = t.id AND t.region = 'north';
SELECT t.id, v.id FROM tenants t LEFT JOIN visits v ON v.tenant_id = t.id + 9 WHERE coalesce(v.page, '/pay') = '/pay';
SELECT t.id, v.one FROM tenants t LEFT JOIN (SELECT tenant_id, 1 AS one FROM visits WHERE id < 5) v ON v.tenant_id = t.id;

-- @case lateral
SELECT t.id, o.id FROM tenants t, LATERAL (SELECT id FROM orders WHERE tenant_id = t.id ORDER BY id DESC LIMIT 2) o;
SELECT p.id, i.* FROM products p LEFT JOIN LATERAL (SELECT order_id FROM items WHERE product_id = p.id ORDER BY 1 LIMIT 2) i ON true;
SELECT tag, count(*) FROM orders, unnest(tags) WITH ORDINALITY AS u (tag, n) GROUP BY tag;

-- @case values survive the trip between shards
SELECT o.*, v.* FROM orders o JOIN visits v ON v.id = o.id;
SELECT o::text, v, to_jsonb(v), row_to_json(o), pg_typeof(o)::text FROM orders o JOIN visits v ON v.id = o.id WHERE o.id < 12;
SELECT c.city, max(c.name), ARRAY[o.stage] FROM customers c JOIN orders o ON o.id = c.id GROUP BY 1, 3;
SELECT public.orders.id FROM public.orders JOIN visits ON visits.id = public.orders.id WHERE visits.id < 4;
-- @params ["/pay", "paid"]
SELECT o.id FROM orders o JOIN visits v ON v.id = o.id WHERE v.page = $1 AND o.stage = $2;

-- @case mistakes
-- @error 42702
SELECT id FROM orders o JOIN visits v ON v.id = o.id;
-- @error 42703
SELECT o.nothing FROM orders o JOIN visits v ON v.id = o.id;
