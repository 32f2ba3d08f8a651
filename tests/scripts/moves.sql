-- @slow
-- @case a moved row fires the triggers of an update
CREATE TABLE marked (k int, trail text DEFAULT '');
SELECT create_distributed_table('marked', 'k');
CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.trail := NEW.trail || TG_OP || ' ';
    RETURN NEW;
END $$;
CREATE TRIGGER mark BEFORE INSERT OR UPDATE ON marked FOR EACH ROW EXECUTE FUNCTION mark();
INSERT INTO marked SELECT generate_series(1, 8);
UPDATE marked SET k = k + 1;
TABLE marked;
-- @placed marked k

-- @case foreign keys cascade to the new shard, and are checked there
CREATE TABLE kinds (kind int PRIMARY KEY);
CREATE TABLE teams (k int PRIMARY KEY, kind int REFERENCES kinds, serial int GENERATED ALWAYS AS IDENTITY, twice int GENERATED ALWAYS AS (k * 2) STORED);
CREATE TABLE people (k int REFERENCES teams ON UPDATE CASCADE ON DELETE CASCADE, id int, name text, score float8, PRIMARY KEY (k, id));
CREATE TABLE badges (k int, id int, FOREIGN KEY (k, id) REFERENCES people);
SELECT create_reference_table('kinds'), create_distributed_table('teams', 'k'), create_distributed_table('people', 'k'), create_distributed_table('badges', 'k');
INSERT INTO kinds VALUES (1);
INSERT INTO teams (k, kind) SELECT generate_series(1, 8), 1;
INSERT INTO people SELECT k, k * 10 + n, E'a "b", \\c', 0.1::float8 * 3 FROM generate_series(1, 8) k, generate_series(1, 2) n;
SET extra_float_digits = 0;
UPDATE teams SET k = k + 100;
RESET extra_float_digits;
UPDATE people SET k = 101 WHERE id > 50;
INSERT INTO teams (k) VALUES (102), (103) ON CONFLICT (k) DO UPDATE SET k = excluded.k + 100 RETURNING k;
MERGE INTO teams t USING (VALUES (104), (105)) s (k) ON t.k = s.k WHEN MATCHED THEN UPDATE SET k = s.k + 200;
WITH moved AS (UPDATE teams SET k = k + 300 WHERE k BETWEEN 106 AND 108 RETURNING k) SELECT count(*) FROM moved;
INSERT INTO badges SELECT k, id FROM people;
-- @error 23503
UPDATE badges SET k = k + 1;
UPDATE people SET k = 202 WHERE id = 11;
UPDATE teams SET k = k + 1000, kind = 2 WHERE k > 400;

BEGIN;
SET CONSTRAINTS ALL IMMEDIATE;
SAVEPOINT before;
UPDATE teams SET k = k + 1000 WHERE k > 400;
ROLLBACK TO before;
UPDATE teams SET k = k + 2000 WHERE k > 400;
COMMIT;
TABLE teams;
TABLE people;
-- @placed teams k
-- @placed people k

-- @case no trigger of an insert or a delete fires, and foreign keys still hold
CREATE TABLE trail (k int, event text);
SELECT create_distributed_table('trail', 'k');
CREATE FUNCTION follow() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO trail VALUES (coalesce(NEW.k, OLD.k), TG_OP);
    RETURN NULL;
END $$;
DELETE FROM badges;
CREATE TRIGGER follow AFTER INSERT OR UPDATE OR DELETE ON people FOR EACH ROW EXECUTE FUNCTION follow();
UPDATE people SET k = 202 WHERE id > 30;
UPDATE teams SET k = k + 7;
-- @error 23503
UPDATE people SET k = k + 1 WHERE id = 11;
UPDATE people SET k = k + 2 WHERE id = 11;

TABLE people;
TABLE trail;
-- @placed people k
-- @placed trail k

-- @case a trigger that reads its new shard's rows
CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    UPDATE teams SET kind = NULL WHERE k = NEW.k;
    RETURN NULL;
END $$;
CREATE TRIGGER tally AFTER UPDATE ON people FOR EACH ROW EXECUTE FUNCTION tally();
BEGIN;
UPDATE people SET k = 108;
TABLE teams;
ROLLBACK;
BEGIN;
UPDATE trail SET k = 108 RETURNING (SELECT count(*) FROM teams WHERE teams.k = trail.k);
ROLLBACK;

-- @case partitions, and more rows than are taken at once
CREATE TABLE parts (k int, n int) PARTITION BY RANGE (n);
CREATE TABLE low PARTITION OF parts FOR VALUES FROM (MINVALUE) TO (100);
CREATE TABLE high (n int, k int);
ALTER TABLE parts ATTACH PARTITION high FOR VALUES FROM (100) TO (MAXVALUE);
SELECT create_distributed_table('parts', 'k');
INSERT INTO parts SELECT 1, generate_series(1, 10200);
UPDATE parts SET k = 2, n = n + 50;
UPDATE parts SET k = n WHERE n < 200;
SELECT tableoid::regclass::text, count(*), sum(k), sum(n) FROM parts GROUP BY 1;
-- @placed parts k

-- @case the guard outlasts changes of its table
ALTER TABLE marked RENAME k TO key;
ALTER TABLE marked ALTER key TYPE bigint;
ALTER TABLE marked DISABLE TRIGGER USER;
UPDATE marked SET key = key * 3;
TABLE marked;
-- @placed marked key

-- @case a row that is left on the wrong shard cannot commit
CREATE FUNCTION shift() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('pgweave.moving', 'on', true);
    NEW.key := NEW.key + 1;
    RETURN NEW;
END $$;
CREATE TRIGGER shift BEFORE UPDATE ON marked FOR EACH ROW EXECUTE FUNCTION shift();
-- @refused
UPDATE marked SET trail = '';

TABLE marked;

-- @case a trigger that nothing can hush
ALTER TABLE people ENABLE ALWAYS TRIGGER follow;
DROP TRIGGER tally ON people;
-- @refused
UPDATE teams SET k = k + 5001;
