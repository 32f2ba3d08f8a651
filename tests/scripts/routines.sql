-- Functions, procedures and DO blocks without a routing key, which the proxy runs one statement at a time.
-- @slow
-- @include shop.sql
CREATE FUNCTION revenue() RETURNS numeric LANGUAGE sql STABLE RETURN (SELECT sum(total) FROM orders);
CREATE FUNCTION dearest(n int DEFAULT 2) RETURNS SETOF orders LANGUAGE sql STABLE
    AS 'SELECT * FROM orders ORDER BY total DESC NULLS LAST, id LIMIT $1';
CREATE FUNCTION order_of(wanted int) RETURNS orders LANGUAGE sql STABLE STRICT AS 'SELECT * FROM orders WHERE id = wanted';
CREATE FUNCTION restock(VARIADIC ids int[]) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE changed bigint;
BEGIN
    UPDATE orders SET qty = qty + 1 WHERE id = ANY (ids);
    GET DIAGNOSTICS changed = ROW_COUNT;
    RETURN changed;
END $$;

-- @case SQL functions
SELECT revenue(), revenue() / 2 AS half;
SELECT id, total, note, tags FROM dearest(4);
SELECT d.id, d.ordinality FROM dearest() WITH ORDINALITY d;
SELECT t.name, d.id FROM dearest(n => 3) d JOIN tenants t ON t.id = d.tenant_id;
SELECT order_of(10), (order_of(4)).note, order_of(0) IS NULL, order_of(NULL) IS NULL;
SELECT id FROM orders WHERE total > revenue() / 90;

-- @case a call is made only if Postgres would make it
SELECT CASE WHEN revenue() IS NULL THEN 1 END;
SELECT CASE WHEN current_user = 'nobody' THEN restock(1, 2, 3) END;
SELECT CASE WHEN current_user <> 'nobody' THEN restock(4, 5, 6) END;
SELECT restock(VARIADIC ARRAY[7, 8]), restock(8, 9);
SELECT id, qty FROM orders WHERE id < 12;

-- @case a call for each row
-- @same-or-refused
SELECT id, (order_of(id::int)).qty FROM visits;

SELECT restock(1) FROM tenants;
SELECT restock(1) FROM generate_series(1, 3);

-- @case control flow and variables
CREATE FUNCTION summary(OUT lines text[], OUT last_found bool) LANGUAGE plpgsql AS $$
<<top>>
DECLARE
    each record;
    row orders%ROWTYPE;
    amount orders.total%TYPE := 1.005;
    code varchar(3) NOT NULL := 'abc';
    n int;
BEGIN
    lines := ARRAY[amount::text];
    FOR each IN SELECT stage, count(*) AS n FROM orders GROUP BY 1 ORDER BY 1 LOOP
        CONTINUE WHEN each.stage IS NULL;
        CASE each.stage WHEN 'new', 'paid' THEN lines := lines || (each.stage || ':' || each.n); ELSE NULL; END CASE;
    END LOOP;
    <<outside>>
    FOR i IN REVERSE 9..1 BY 2 LOOP
        FOREACH n IN ARRAY ARRAY[1, 2] LOOP
            SELECT * INTO STRICT row FROM orders WHERE id = i * n;
            EXIT outside WHEN row.id = 6;
            row.total := row.total + 0.004;
            lines[cardinality(lines) + 1] := row::text;
        END LOOP;
    END LOOP;
    DECLARE amount int := 2.5; BEGIN lines := lines || (amount + top.amount)::text; END;
    PERFORM FROM visits WHERE page = 'none';
    last_found := FOUND;
END $$;
SELECT * FROM summary();

-- @case errors keep their codes
-- @error P0002
DO $$ DECLARE n int; BEGIN SELECT id INTO STRICT n FROM orders WHERE id < 0; END $$;
-- @error P0003
DO $$ DECLARE n int; BEGIN SELECT id INTO STRICT n FROM orders WHERE id IN (1, 2); END $$;
-- @error P0003
DO $$ DECLARE n int; BEGIN UPDATE orders SET qty = 1 WHERE id IN (1, 2) RETURNING id INTO n; END $$;
-- @error 22001
DO $$ DECLARE code varchar(2); BEGIN SELECT note INTO code FROM orders WHERE id = 1; END $$;
-- @error 42702
DO $$ DECLARE id int; BEGIN PERFORM FROM orders WHERE id = 1; END $$;

-- @plain SELEC 1
-- @error 42601
DO $$ BEGIN UPDATE orders SET qty = 1; IF false THEN SELEC 1; END IF; END $$;

-- @error P0004
DO $$ BEGIN ASSERT (SELECT count(*) FROM orders) = 0; END $$;
-- @error SH001
DO $$ BEGIN UPDATE orders SET qty = 1; RAISE 'in % orders', (SELECT count(*) FROM orders) USING ERRCODE = 'SH001'; END $$;

SELECT sum(qty) FROM orders;

-- @case an EXCEPTION clause undoes its block on every shard
CREATE FUNCTION take(amount int) RETURNS text LANGUAGE plpgsql AS $$
DECLARE step text := 'none'; broken text;
BEGIN
    UPDATE visits SET customer_id = amount;
    BEGIN
        UPDATE orders SET qty = qty + 5;
        step := 'added';
        UPDATE orders SET qty = qty - amount;
        RETURN 'taken';
    EXCEPTION
        WHEN division_by_zero THEN RAISE;
        WHEN integrity_constraint_violation THEN
            GET STACKED DIAGNOSTICS broken = CONSTRAINT_NAME;
            RETURN concat_ws(' ', step, SQLSTATE, broken, (SELECT sum(qty) FROM orders));
    END;
END $$;
SELECT take(9);
BEGIN;
SELECT take(2);
SELECT take(8);
COMMIT;
SELECT (SELECT sum(qty) FROM orders), (SELECT sum(customer_id) FROM visits);

-- @case an EXCEPTION clause cannot hide a refusal
-- @refused
DO $$ BEGIN PERFORM restock(id) FROM tenants OFFSET 1; EXCEPTION WHEN OTHERS THEN NULL; END $$;

-- @case cursors and dynamic SQL
CREATE FUNCTION walk(relation regclass) RETURNS TABLE (how text, found_id bigint) LANGUAGE plpgsql AS $$
DECLARE
    by_day SCROLL CURSOR (above int) FOR SELECT id FROM visits WHERE id > above ORDER BY day, id;
    other refcursor;
BEGIN
    OPEN by_day(above := 80);
    FETCH LAST FROM by_day INTO found_id;
    how := 'last';
    RETURN NEXT;
    MOVE BACKWARD 3 IN by_day;
    FETCH by_day INTO found_id;
    RETURN NEXT;
    CLOSE by_day;
    FOR each IN by_day(87) LOOP
        found_id := each.id;
        RETURN NEXT;
    END LOOP;
    OPEN other FOR EXECUTE format('SELECT max(id) FROM %s WHERE id < $1', relation) USING 50;
    FETCH other INTO found_id;
    RETURN NEXT;
    RETURN QUERY EXECUTE format('SELECT $1, count(*) FROM %s', relation) USING 'count'::text;
END $$;
SELECT * FROM walk('orders') WITH ORDINALITY;

-- @case procedures commit and roll back
CREATE PROCEDURE mark(step int, INOUT rounds int) LANGUAGE plpgsql AS $$
BEGIN
    WHILE rounds < 3 LOOP
        rounds := rounds + 1;
        UPDATE visits SET customer_id = customer_id + 100 / (step - rounds);
        IF rounds = 2 THEN ROLLBACK; ELSE COMMIT; END IF;
    END LOOP;
END $$;
CALL mark(5, 0);
-- @error 22012
CALL mark(3, 0);

DO $$ DECLARE n int := 2; BEGIN CALL mark(4, n); ASSERT n = 3; END $$;
BEGIN;
-- @error 2D000
CALL mark(5, 0);

ROLLBACK;
SELECT sum(customer_id) FROM visits;

-- @case SET clauses end with the call
CREATE FUNCTION first_day() RETURNS date LANGUAGE sql SET timezone = 'Pacific/Honolulu' AS 'SELECT min(placed::date) FROM orders';
BEGIN;
SELECT first_day();
SELECT min(placed::date), current_setting('timezone') FROM orders;
COMMIT;

-- @case the statements of a STABLE function have one snapshot
CREATE FUNCTION gap() RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE n bigint := (SELECT count(*) FROM orders);
BEGIN
    RETURN n - (SELECT count(*) FROM visits);
END $$;
SELECT gap();
BEGIN;
SELECT gap(), restock(1), revenue(), (order_of(1)).qty;
SELECT id FROM orders WHERE id < gap() / 10 ORDER BY id;
INSERT INTO visits (id, customer_id) VALUES (1000, gap());
ROLLBACK;
BEGIN ISOLATION LEVEL REPEATABLE READ;
SELECT gap();
COMMIT;

-- @case a loop obeys statement_timeout
SET statement_timeout = '200ms';
-- @error 57014
DO $$ BEGIN UPDATE visits SET page = ''; LOOP END LOOP; END $$;

RESET statement_timeout;
SELECT count(*) FROM visits WHERE page = '';

-- @case a call in FROM is made even if no column is used, and one that the planner drops is not
SELECT count(*) FROM restock(1) a, restock(2) b;
SELECT * FROM restock(3) LIMIT 0;
SELECT NULL + restock(4), (1, 1) < (2, restock(5));
SELECT id, qty FROM orders WHERE id < 6;

-- @case the variables of an expression are not folded
DO $$
DECLARE zero int := 0; never bool := false; ids int[] := '{0}';
BEGIN
    ASSERT CASE WHEN random() < 2 THEN zero = ANY (ids) AND ids[1] = 0 ELSE 1 / zero = 1 END;
    ASSERT NOT (restock(6) > 0 AND never);
END $$;
SELECT qty FROM orders WHERE id = 6;

-- @case assignment converts each field by its own type
CREATE DOMAIN positive AS int CHECK (VALUE > 0);
CREATE TYPE tally AS (n positive, label text);
CREATE FUNCTION converted() RETURNS text LANGUAGE plpgsql AS $$
DECLARE one tally := ROW(1.7, true); found_row record;
BEGIN
    SELECT total INTO found_row FROM orders WHERE id = 1;
    found_row.total := 1.239;
    one.n := -1;
    RETURN 'unchecked';
EXCEPTION WHEN check_violation THEN
    RETURN one::text || found_row.total;
END $$;
SELECT converted();

-- @case names mean what they did where they were written
CREATE FUNCTION bound_count() RETURNS bigint LANGUAGE sql SET search_path = '' RETURN (SELECT count(*) FROM orders);
SELECT bound_count();
DO $$
DECLARE wanted int := 1; one CURSOR FOR SELECT id FROM orders WHERE id = wanted;
BEGIN
    DECLARE wanted int := 2; BEGIN OPEN one; FETCH one INTO wanted; ASSERT wanted = 1; END;
END $$;

-- @case a SECURITY DEFINER function cannot change the role
CREATE FUNCTION change_role(command text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER AS $$
BEGIN PERFORM FROM orders; EXECUTE command; END $$;
-- @error 42501
SELECT change_role('RESET ROLE');
-- @error 42501
SELECT change_role($$SELECT set_config('role', current_user, false)$$);

-- @case what the proxy's way of running code would show is refused
CREATE FUNCTION acting_as() RETURNS text LANGUAGE sql AS $$SELECT current_setting('role')$$;
-- @refused
SELECT change_role('SELECT acting_as()');
DO $$ DECLARE n int; BEGIN FOR n IN SELECT id FROM orders FOR UPDATE LOOP EXIT; END LOOP; END $$;

DO $$ DECLARE pause interval minute := '5'; BEGIN PERFORM FROM orders; ASSERT pause = '0'; pause := '5'; ASSERT pause = '5 min'; END $$;

-- @case a loop may commit unless it reads a write
DO $$ DECLARE two CURSOR FOR SELECT id FROM orders WHERE id < 3; BEGIN FOR each IN two LOOP COMMIT; END LOOP; END $$;
-- @error 55000
DO $$ DECLARE n int; BEGIN FOR n IN UPDATE orders SET qty = 1 RETURNING id LOOP COMMIT; END LOOP; END $$;

-- @case what a parameter or a second statement would change is refused
-- @same-or-refused
DO $$ DECLARE r record; BEGIN SELECT 'a' COLLATE "C" AS x INTO r FROM orders; ASSERT r.x > 'B'; END $$;
DO $$ DECLARE at timestamptz := statement_timestamp(); BEGIN PERFORM FROM orders; ASSERT at = statement_timestamp(); END $$;

-- @case DDL beside rows, and local tables beside distributed ones
DO $$
BEGIN
    IF EXISTS (SELECT FROM regions WHERE name = 'north') THEN
        EXECUTE format('ALTER TABLE %I ADD tax numeric', 'tenants');
        UPDATE tenants SET tax = r.tax FROM regions r WHERE r.name = region;
        UPDATE products SET price = price + (SELECT count(tax) FROM tenants);
    END IF;
END $$;
SELECT * FROM tenants;
-- @copies products

-- @error 23502
DO $$ BEGIN ALTER TABLE tenants ADD code int; UPDATE tenants SET code = nullif(id, 5); ALTER TABLE tenants ALTER code SET NOT NULL; END $$;

SELECT * FROM tenants;
