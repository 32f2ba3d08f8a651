-- @slow
-- @include shop.sql

-- @case one row
-- @shards 1 orders
INSERT INTO orders (tenant_id, id) VALUES (2, 301);
INSERT INTO orders (id, note, tenant_id) VALUES (302, 'x', 3) RETURNING *;
INSERT INTO orders VALUES (4, 303), (4, 304);
-- @params [5, 305, null]
INSERT INTO orders (tenant_id, id, note) VALUES ($1, $2, $3) RETURNING id, stage;

-- @case many rows, returned in the order given
-- @ordered
INSERT INTO orders (tenant_id, id, stage, total, tags) VALUES
    (7, 310, 'paid', 1.005, '{a,NULL}'), (1, 311, DEFAULT, NULL, ARRAY['b']), (3, 312, 'lost', 2, NULL), (7, 313, NULL, '3', '{}'),
    (2, 314, DEFAULT, 1e2, DEFAULT), (1 + 4, 315, 'new', (SELECT max(price) FROM products), NULL), ('6', 316, 'new', -1, NULL)
RETURNING id, stage, total, tags;
INSERT INTO tenants SELECT i, 'made ' || i FROM generate_series(40, 20, -1) i RETURNING name;
-- @params [1, 320, "a", 2, 321, 3]
INSERT INTO orders (tenant_id, id, note) VALUES ($1, $2, $3), ($4, $5, $3), ($6, $5, NULL) RETURNING tenant_id, note;
-- @params ["{51,52,53,54}", "{a,b,c,d}"]
INSERT INTO tenants (id, name) SELECT * FROM unnest($1::int[], $2::text[]) RETURNING *;

-- @placed orders tenant_id
-- @placed tenants id

-- @case a bad row leaves nothing on any shard
-- @error 23505
INSERT INTO tenants VALUES (60, 'a'), (61, 'b'), (62, 'c'), (63, 'd'), (3, 'taken');
INSERT INTO tenants VALUES (60, 'a'), (61, 'b'), (60, 'twice');
-- @error 23502
INSERT INTO tenants VALUES (60, 'a'), (61, 'b'), (NULL, 'c');
INSERT INTO tenants (name) VALUES ('no key');
INSERT INTO tenants DEFAULT VALUES;
-- @error 23514
INSERT INTO orders (tenant_id, id, qty) VALUES (1, 330, 1), (2, 331, 1), (3, 332, -1);
-- @error 22P02
INSERT INTO tenants VALUES (60, 'a'), ('sixty', 'b');
-- @error 22001
INSERT INTO customers VALUES (1, 50, 'a', 'fits'), (2, 50, 'b', 'is far too long to be a city');
-- @error 22003
INSERT INTO tenants VALUES (60, 'a'), (3000000000, 'b');
-- @error 42601
INSERT INTO tenants (id, name) VALUES (60, 'a'), (61);
-- @error 42804
INSERT INTO tenants VALUES (60, 'a'), (true, 'b');

SELECT (SELECT count(*) FROM tenants), (SELECT count(*) FROM orders), (SELECT count(*) FROM customers);

-- @case upserts
INSERT INTO tenants VALUES (1, 'x'), (2, 'x'), (70, 'x'), (71, 'x') ON CONFLICT DO NOTHING RETURNING id;
-- @ordered
INSERT INTO tenants AS t VALUES (4, 'y'), (72, 'y'), (3, 'y'), (2, 'y') ON CONFLICT (id) DO UPDATE SET name = t.name || excluded.name RETURNING *;
INSERT INTO tenants VALUES (5, 'z'), (7, 'z'), (6, 'z') ON CONFLICT ON CONSTRAINT tenants_pkey DO UPDATE SET name = 'z' WHERE tenants.region IS NOT NULL RETURNING id;

-- @shards 1 tenants
INSERT INTO tenants VALUES (8, 'all') ON CONFLICT (id) DO UPDATE SET id = excluded.id, name = excluded.name;

-- @error 21000
INSERT INTO tenants VALUES (73, 'a'), (74, 'b'), (73, 'c') ON CONFLICT (id) DO UPDATE SET name = excluded.name;

TABLE tenants;

-- @case an upsert that changes the key
INSERT INTO tenants VALUES (10, 'm'), (11, 'm'), (12, 'm') ON CONFLICT (id) DO UPDATE SET id = tenants.id + 100 RETURNING *;
-- @placed tenants id

-- @case INSERT ... SELECT
INSERT INTO orders (tenant_id, id, total) SELECT tenant_id, id + 1000, total FROM orders WHERE qty = 2;
INSERT INTO orders (id, tenant_id) SELECT tenant_id + 2000, max(qty) + tenant_id FROM orders GROUP BY tenant_id;
INSERT INTO visits (id, tenant_id, day) SELECT id + 100, tenant_id, placed FROM orders ORDER BY id LIMIT 12 RETURNING id, day;
INSERT INTO customers (tenant_id, id) SELECT id, 90 FROM products;
INSERT INTO customers (tenant_id, id, name) SELECT 3, 100 + id, name FROM tenants WHERE id < 9;
INSERT INTO customers (tenant_id, id, name) SELECT tenant_id, customer_id, min(page) FROM visits WHERE id < 40 AND tenant_id > 0 GROUP BY 1, 2
ON CONFLICT (tenant_id, id) DO UPDATE SET name = excluded.name;
INSERT INTO regions SELECT note, sum(total) FROM orders WHERE note > 'b' GROUP BY note;
INSERT INTO tenants SELECT id + 500, name FROM tenants WHERE false;
INSERT INTO tenants VALUES ((SELECT max(id) + 1 FROM tenants), 'next') RETURNING id;
WITH n AS (SELECT count(*) AS n FROM orders) INSERT INTO tenants SELECT n + 1000, 'counted' FROM n RETURNING id;
TABLE orders;
TABLE customers;
TABLE regions;
-- @placed orders tenant_id
-- @placed customers tenant_id
-- @placed visits id

-- @case a volatile key is drawn once, and so is the time
CREATE TABLE drawn (id uuid DEFAULT gen_random_uuid(), n int, at timestamptz DEFAULT now(), twice int GENERATED ALWAYS AS (n * 2) STORED);
SELECT create_distributed_table('drawn', 'id');
INSERT INTO drawn (n) SELECT generate_series(1, 30);
SELECT count(DISTINCT id), count(DISTINCT at), sum(twice) FROM drawn;
INSERT INTO drawn VALUES (gen_random_uuid(), 1), (DEFAULT, 2), (md5(random()::text)::uuid, 3) RETURNING twice;
INSERT INTO drawn DEFAULT VALUES;
-- @placed drawn id

-- @case correlated subqueries on other shards
INSERT INTO tenants AS t VALUES (2, 'a'), (3, 'b'), (7000, 'c') ON CONFLICT (id) DO UPDATE SET name = (SELECT coalesce(max(page), '') FROM visits WHERE tenant_id = excluded.id)
RETURNING id, name, (SELECT count(*) FROM orders WHERE qty = t.id);

-- @case a writing CTE keeps its collations
WITH new AS (INSERT INTO tenants VALUES (7001, 'a'), (7002, 'B'), (7003, 'c') RETURNING name COLLATE "und-x-icu" AS name) SELECT name FROM new ORDER BY 1;
