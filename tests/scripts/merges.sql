-- @slow
-- @include shop.sql
CREATE TABLE edges (id int, f float8, r real, n numeric, t timestamp, span interval, raw bytea, flag bool, u uuid, c char(3), ip inet);
SELECT create_distributed_table('edges', 'id');
-- @load edges
SELECT i, (ARRAY['NaN', 'Infinity', '-Infinity', '-0', '0', '1e-300', '-2.5', NULL])[1 + i % 8], (i % 5 - 2) / 3.0,
    (ARRAY['NaN', '-Infinity', '1.10', '1.1', '-0.001', '10000', '9999.99999', '0', NULL])[1 + i % 9],
    (ARRAY['infinity', '-infinity', '1999-12-31 23:59:59.999999', '2000-01-01', '0100-01-01 BC', NULL])[1 + i % 6],
    (ARRAY['1 month', '30 days', '29 days 25 hours', '-1 day', '719 hours'])[1 + i % 5],
    (ARRAY['\x', '\x00', '\xff', '\x7f80', '\x0000'])[1 + i % 5], nullif(i % 3, 2) = 1, md5(i::text),
    (ARRAY['a', 'a  ', 'B', 'ab'])[1 + i % 4], (ARRAY['10.0.0.1', '9.0.0.0/8', '::1'])[1 + i % 3]
FROM generate_series(1, 45) i;

-- @repeatable

-- @case scans
TABLE orders;
SELECT FROM tenants;
SELECT id, total * 2 AS twice, upper(note), extra -> 'n', tags[1] FROM orders WHERE qty > 6;
SELECT id FROM orders WHERE false;
SELECT v, v.* FROM visits v WHERE id < 9;

-- @case directions and NULLs
SELECT id FROM orders ORDER BY id;
SELECT id, total FROM orders ORDER BY total, id;
SELECT id, total FROM orders ORDER BY total DESC, id;
SELECT id, total FROM orders ORDER BY total NULLS FIRST, id DESC;
SELECT id, weight FROM orders ORDER BY weight DESC NULLS LAST, placed, id;
SELECT id FROM orders ORDER BY qty USING >, id USING <;

-- @case what a sort key refers to
SELECT note FROM orders ORDER BY placed DESC, id;
SELECT qty, id FROM orders ORDER BY 1 DESC, 2;
SELECT -id AS id FROM orders ORDER BY id;
SELECT -id AS id FROM orders ORDER BY orders.id;
SELECT -id AS id FROM orders ORDER BY id + 0;
SELECT * FROM orders ORDER BY 7, 2;
SELECT id FROM orders ORDER BY id % 7, (extra ->> 'n')::int DESC, id;
SELECT id, id FROM orders ORDER BY id DESC;

-- @case orders that are not those of the bytes
SELECT note, id FROM orders ORDER BY note, id;
SELECT note, id FROM orders ORDER BY note DESC, id LIMIT 70;
SELECT note, id FROM orders ORDER BY note COLLATE "C", id;
SELECT name, city FROM customers ORDER BY city, name;
SELECT stage, id FROM orders ORDER BY stage DESC, id;
SELECT tags, id FROM orders ORDER BY tags, id;
SELECT extra, id FROM orders ORDER BY extra, id;
SELECT id FROM orders ORDER BY (qty, note), id;

-- @case the edges of each type
SELECT id FROM edges ORDER BY f, id;
SELECT id FROM edges ORDER BY r DESC, id;
SELECT id, n FROM edges ORDER BY n, id;
SELECT id, t FROM edges ORDER BY t, id;
SELECT id, span FROM edges ORDER BY span, id;
SELECT id, raw FROM edges ORDER BY raw, id;
SELECT id FROM edges ORDER BY flag, u;
SELECT id, c FROM edges ORDER BY c, id;
SELECT id, ip FROM edges ORDER BY ip, id;
SELECT count(*) FROM edges GROUP BY f;
SELECT count(*) FROM edges GROUP BY n;
SELECT count(*) FROM edges GROUP BY span;
SELECT min(t), max(t), max(f), min(f), max(n), sum(f), avg(n), sum(span), avg(span), max(c), min(ip) FROM edges;

-- @case LIMIT and OFFSET
SELECT id FROM orders ORDER BY id LIMIT 7;
SELECT id FROM orders ORDER BY id LIMIT 7 OFFSET 60;
SELECT id FROM orders ORDER BY id OFFSET 195;
SELECT id FROM orders ORDER BY id LIMIT 0;
SELECT id FROM orders ORDER BY id LIMIT 5 OFFSET 500;
SELECT id FROM orders ORDER BY id LIMIT ALL OFFSET NULL;
SELECT id FROM orders ORDER BY id LIMIT 9223372036854775807 OFFSET 198;
SELECT id FROM orders ORDER BY id LIMIT 2.5 OFFSET 1 + 1;
SELECT id FROM orders ORDER BY id LIMIT (SELECT count(*) FROM tenants);
SELECT id FROM orders ORDER BY id OFFSET 3 ROWS FETCH NEXT ROW ONLY;
SELECT qty FROM orders ORDER BY qty FETCH FIRST 30 ROWS WITH TIES;
SELECT 1 FROM orders LIMIT 9 OFFSET 195;
SELECT id, unnest(tags) FROM orders ORDER BY 1, 2 LIMIT 9 OFFSET 2;
-- @params [4, 11]
SELECT id FROM orders ORDER BY id DESC LIMIT $1 OFFSET $2;
-- @params [null, 190]
SELECT id FROM orders ORDER BY id DESC LIMIT $1 OFFSET $2;
-- @params [3, 100]
SELECT id FROM orders WHERE (qty, id) > ($1, $2) ORDER BY qty, id LIMIT 10;

-- @error 2201W
SELECT id FROM orders ORDER BY id LIMIT -1 OFFSET 5;
-- @error 2201X
SELECT id FROM orders ORDER BY id LIMIT 5 OFFSET -1;

-- @case DISTINCT
SELECT DISTINCT qty FROM orders;
SELECT DISTINCT note, stage FROM orders ORDER BY note, stage LIMIT 12 OFFSET 3;
SELECT DISTINCT tenant_id, qty FROM orders ORDER BY 2, 1;
SELECT DISTINCT ON (qty) qty, id FROM orders ORDER BY qty, placed DESC, id;
SELECT DISTINCT ON (tenant_id) tenant_id, id FROM orders ORDER BY tenant_id, id DESC LIMIT 5;

-- @case styles change the text, and not the order
SET DateStyle = 'German';
SET TimeZone = 'Pacific/Auckland';
SET extra_float_digits = -10;
SELECT placed, weight FROM orders ORDER BY placed, weight;
SELECT placed::date, max(placed), count(*) FROM orders GROUP BY 1 ORDER BY 1;

-- @case an error on one shard
-- @error 22012
SELECT 1 / (id - 150) FROM orders ORDER BY id;
SELECT sum(1 / (id - 150)) FROM orders;

SELECT count(*) FROM orders;
