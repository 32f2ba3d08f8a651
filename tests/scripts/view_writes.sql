-- Writes through automatically updatable views.
-- @slow
CREATE TABLE people (id serial PRIMARY KEY, org int NOT NULL, name varchar(20), age int DEFAULT 18, gone bool NOT NULL DEFAULT false);
CREATE TABLE kinds (id int PRIMARY KEY, name text, gone bool DEFAULT false);
SELECT create_distributed_table('people', 'org'), create_reference_table('kinds');
INSERT INTO people (org, name, age, gone) SELECT n % 7, 'p' || n, 10 + n, n % 5 = 0 FROM generate_series(1, 20) n;
CREATE VIEW present AS SELECT id AS number, org, name, age, upper(name) AS loud FROM people p WHERE NOT gone;
ALTER VIEW present ALTER name SET DEFAULT 'nobody';
CREATE VIEW adults AS SELECT age AS years, org, number FROM present WHERE age >= 18 WITH CHECK OPTION;

-- @case insert, update and delete
BEGIN;
INSERT INTO present VALUES (101, 1, 'a'), (102, 2, DEFAULT) RETURNING *;
INSERT INTO present (org) SELECT n FROM generate_series(1, 5) n RETURNING present.number, loud, to_jsonb(present);
INSERT INTO present (number, org) SELECT 110, 3 UNION ALL SELECT 111, 4;
UPDATE present p SET (age, name) = (DEFAULT, DEFAULT) WHERE p.number IN (4, 5, 6) RETURNING number::text, age, name;
UPDATE present SET org = org + 1, age = gone FROM (VALUES (1, 50), (2, 60)) v (id, gone) WHERE id = number RETURNING *;
-- @params [3]
DELETE FROM present WHERE org = $1 AND EXISTS (SELECT WHERE loud LIKE 'P%') RETURNING number;

INSERT INTO present AS p (number, org, age) VALUES (7, 5, 1), (120, 5, 2)
ON CONFLICT (number) DO UPDATE SET age = p.age + excluded.age, name = excluded.loud RETURNING number, org, age, name;
WITH old AS (DELETE FROM present WHERE age > 27 RETURNING number) SELECT count(*) FROM old;
TABLE people;
ROLLBACK;
-- @error 42703
UPDATE present SET age = 1 WHERE gone;
INSERT INTO present (id) VALUES (1);

-- @error 0A000
UPDATE present SET loud = 'X';

-- @case check options and nested views
INSERT INTO adults VALUES (20, 1, 201), (30, 2, 202);
UPDATE adults SET years = years + 1 RETURNING *;
UPDATE adults SET years = years + 1 WHERE org < 3 RETURNING number + 1;
-- @error 44000
INSERT INTO adults VALUES (20, 1, 203), (17, 2, 204);
UPDATE adults SET years = 5 WHERE number = 9 RETURNING org;
WITH young AS (UPDATE adults SET years = NULL) SELECT 1;
INSERT INTO adults VALUES (40, 4, 8) ON CONFLICT (number) DO UPDATE SET years = 1;
INSERT INTO adults VALUES (40, 4, 10) ON CONFLICT (number) DO UPDATE SET years = 41;

ALTER VIEW adults SET (check_option = local);
INSERT INTO adults VALUES (40, 4, 10) ON CONFLICT (number) DO UPDATE SET years = 41;
DELETE FROM adults WHERE years > 30;
TABLE people;
-- @placed people org

-- @case a reference table, a barrier and a function
CREATE VIEW live_kinds WITH (security_barrier) AS SELECT id, name FROM kinds WHERE NOT gone;
INSERT INTO live_kinds VALUES (1, 'a'), (2, 'b');
UPDATE kinds SET gone = true WHERE id = 2;
UPDATE live_kinds SET name = 'c' WHERE 1 / (id - 2) < 0;
TABLE kinds;
-- @copies kinds
CREATE FUNCTION birthday() RETURNS bigint LANGUAGE sql
    AS 'WITH older AS (UPDATE present SET age = age + 1 RETURNING age) SELECT sum(age) FROM older';
SELECT birthday();
DO $$ DECLARE n int := 300; BEGIN
    INSERT INTO adults VALUES (20, 1, n), (21, 2, n + 1);
    GET DIAGNOSTICS n = ROW_COUNT;
    UPDATE present SET age = age + n WHERE number = 300 RETURNING age INTO n;
    UPDATE adults SET years = n WHERE number > 300;
END $$;
SELECT * FROM adults WHERE number >= 300;
