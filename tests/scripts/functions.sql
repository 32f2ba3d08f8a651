-- @slow
-- @include shop.sql
CREATE FUNCTION doubled(n int) RETURNS int LANGUAGE sql IMMUTABLE RETURN n * 2;
CREATE FUNCTION price_of(product int) RETURNS numeric LANGUAGE sql STABLE AS 'SELECT price FROM products WHERE id = product';
CREATE FUNCTION tax_of(region text) RETURNS numeric LANGUAGE sql STABLE AS 'SELECT tax FROM regions WHERE name = region';
CREATE FUNCTION orders_of(tenant int) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT count(*) FROM orders WHERE tenant_id = tenant);
END $$;
CREATE FUNCTION add_order(tenant int, n int) RETURNS void LANGUAGE sql AS 'INSERT INTO orders (tenant_id, id) VALUES (tenant, n)';

-- @case functions that touch no distributed table
SELECT doubled(21), price_of(3), tax_of('north');
SELECT sum(doubled(qty)), sum(price_of(product_id)) FROM items;
SELECT id FROM orders WHERE tenant_id = doubled(2);
DO $$ BEGIN PERFORM doubled(1); END $$;
-- @error P0001
DO $$ BEGIN RAISE 'stop'; END $$;

-- @case a local table is empty on the other shards
-- @same-or-refused
SELECT id, tax_of(region) FROM tenants;
SELECT tax_of('north') FROM tenants WHERE id = 2;
SELECT tax_of('north') FROM tenants WHERE id = 3;

-- @case routed by a key
BEGIN;
-- @pgweave-only
SET LOCAL pgweave.key = '3';

SELECT add_order(3, 400);
SELECT orders_of(3);
DO $$ BEGIN UPDATE orders SET qty = 0 WHERE tenant_id = 3; END $$;
COMMIT;
SELECT id, qty FROM orders;
SELECT orders_of(3);

-- @case a routed function cannot leave rows on the wrong shard
BEGIN;
SET LOCAL pgweave.key = '3';
-- @refused
SELECT add_order(i, 410 + i) FROM generate_series(1, 8) i;

-- @pgweave-only
COMMIT;

-- @placed orders tenant_id

-- @case create_distributed_function
-- @pgweave-only
SELECT create_distributed_function('orders_of(int)', 'tenant', colocate_with => 'orders');

SELECT orders_of(2);
SELECT orders_of(3);
-- @params [5]
SELECT orders_of($1);

-- @case an overload does not take the key from the same place
CREATE FUNCTION orders_of(least_id int, tenant int) RETURNS bigint LANGUAGE sql
    AS 'SELECT count(*) FROM orders WHERE tenant_id = tenant AND id >= least_id';
-- @same-or-refused
SELECT orders_of(2, 3);
SELECT orders_of(1, 3);

SELECT orders_of(3);
DROP FUNCTION orders_of(int, int);
CREATE FUNCTION orders_of(tenant int, least_id int) RETURNS bigint LANGUAGE sql
    AS 'SELECT count(*) FROM orders WHERE tenant_id = tenant AND id >= least_id';
SELECT orders_of(3, 2);
DROP FUNCTION orders_of(int, int);

-- @case triggers run on their row's shard
CREATE TABLE audit (tenant_id int, what text);
SELECT create_distributed_table('audit', 'tenant_id');
CREATE FUNCTION note_change() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO audit VALUES (NEW.tenant_id + TG_ARGV[0]::int, TG_OP);
    RETURN NEW;
END $$;
CREATE TRIGGER noted AFTER UPDATE ON customers FOR EACH ROW EXECUTE FUNCTION note_change(0);
UPDATE customers SET city = 'Rome' WHERE id = 1;
TABLE audit;

-- @case a trigger cannot leave rows on the wrong shard
CREATE OR REPLACE TRIGGER noted AFTER UPDATE ON customers FOR EACH ROW EXECUTE FUNCTION note_change(1);
CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.id := NEW.id + 1;
    RETURN NEW;
END $$;
CREATE TRIGGER shifted BEFORE INSERT ON visits FOR EACH ROW EXECUTE FUNCTION shift();
-- @same-or-refused
UPDATE customers SET city = 'Bern' WHERE id = 2;
INSERT INTO visits SELECT generate_series(200, 220, 2);
-- @placed audit tenant_id
-- @placed visits id

-- @case a trigger cannot write one copy of a reference table, or a local table's empty copy on another shard
CREATE FUNCTION spill() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'UPDATE' THEN UPDATE products SET price = price + 1; ELSE UPDATE regions SET tax = tax + 1; END IF;
    RETURN NULL;
END $$;
-- @same-or-refused
CREATE TRIGGER spilled AFTER UPDATE OR DELETE ON items FOR EACH ROW EXECUTE FUNCTION spill();
UPDATE items SET qty = 1 WHERE order_id < 9;
DELETE FROM items WHERE order_id < 9;

TABLE products;
TABLE regions;
-- @copies products

-- @case a function's cursor
CREATE FUNCTION opened() RETURNS refcursor LANGUAGE plpgsql AS
    $$DECLARE c refcursor := 'mine'; BEGIN OPEN c FOR SELECT generate_series(1, 3), 'a'; RETURN c; END$$;
BEGIN;
SELECT opened();
FETCH 2 FROM mine;
CLOSE mine;

-- @error 34000
FETCH mine;

ROLLBACK;

-- @case what only a session can do
-- @refused
DO $$BEGIN LISTEN news; END$$;
DO $$BEGIN UNLISTEN *; END$$;

-- @case large objects
SELECT lo_create(5151);
ALTER LARGE OBJECT 5151 OWNER TO app;
GRANT SELECT ON LARGE OBJECT 5151 TO PUBLIC;
COMMENT ON LARGE OBJECT 5151 IS 'kept';
SELECT lo_unlink(5151);
