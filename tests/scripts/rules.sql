-- Rules that need several shards, which the proxy applies.
-- @slow

CREATE TABLE changes (id serial, tenant int, what text, who name DEFAULT current_user);

-- @case actions beside the write and in its place
CREATE TABLE flats (tenant int PRIMARY KEY, rent numeric(6, 1), is_over bool DEFAULT false);
CREATE RULE keep AS ON DELETE TO flats DO INSTEAD UPDATE flats SET is_over = true WHERE tenant = OLD.tenant RETURNING flats.*;
CREATE RULE note AS ON UPDATE TO flats WHERE NEW.rent <> OLD.rent
  DO ALSO (INSERT INTO changes (tenant, what) VALUES (OLD.tenant, OLD.rent || ' to ' || NEW.rent); DELETE FROM changes WHERE tenant = OLD.tenant AND what = 'new 2');
CREATE RULE tell AS ON UPDATE TO flats DO ALSO NOTIFY flats;
CREATE RULE "new" AS ON INSERT TO flats DO ALSO INSERT INTO changes (tenant, what) SELECT NEW.tenant, 'new ' || n FROM generate_series(1, 2) n;
SELECT create_distributed_table('flats', 'tenant');
INSERT INTO flats SELECT n, 100 * n FROM generate_series(1, 9) n RETURNING *;
COPY flats (tenant, rent) FROM STDIN;
10	5
11	5
\.

-- @params [600.04]
UPDATE flats SET rent = greatest(rent, $1);

UPDATE flats f SET tenant = tenant + 100, rent = n FROM (VALUES (1), (2)) s (n) WHERE f.tenant = s.n RETURNING f.*;
DELETE FROM flats WHERE rent > 700;
SELECT * FROM flats;
SELECT tenant, what FROM changes;

-- @refused
WITH gone AS (DELETE FROM flats WHERE tenant = 3) SELECT;

-- @case the catalog shows the rules as they were set, through DDL
CREATE TABLE locks (id int PRIMARY KEY, is_kept bool);
SELECT create_distributed_table('locks', 'id');
INSERT INTO locks SELECT n, n % 2 = 0 FROM generate_series(1, 9) n;
CREATE RULE keep AS ON DELETE TO locks WHERE OLD.is_kept DO INSTEAD NOTHING;
CREATE RULE once AS ON INSERT TO locks WHERE EXISTS (SELECT FROM locks WHERE id = NEW.id) DO INSTEAD NOTHING;
SELECT rulename, ev_enabled, pg_get_ruledef(oid) FROM pg_rewrite WHERE ev_class = 'locks'::regclass;
DELETE FROM locks WHERE id < 5;
INSERT INTO locks VALUES (1, true), (2, false), (20, false);
ALTER RULE keep ON locks RENAME TO protect;
DELETE FROM locks WHERE id < 7;
ALTER TABLE locks DISABLE RULE protect;
SELECT r.rulename, r.ev_enabled FROM pg_rewrite r WHERE ev_class = 'locks'::regclass;
DELETE FROM locks WHERE id = 2;
ALTER TABLE locks ENABLE RULE protect;
DROP RULE once ON locks;
INSERT INTO locks VALUES (30, false);

-- @pgweave-only
SELECT undistribute_table('locks');

DELETE FROM locks;
SELECT * FROM locks;

-- @case a view and a local table whose rules write distributed tables
CREATE TABLE people (id int PRIMARY KEY, name text);
SELECT create_distributed_table('people', 'id');
CREATE VIEW loud AS SELECT id, upper(name) AS name FROM people;
CREATE RULE add AS ON INSERT TO loud DO INSTEAD INSERT INTO people VALUES (NEW.id, lower(NEW.name)) RETURNING id, upper(name);
CREATE RULE change AS ON UPDATE TO loud DO INSTEAD UPDATE people SET name = lower(NEW.name) WHERE id = OLD.id;
CREATE TABLE leavers (id int);
CREATE RULE leave AS ON INSERT TO leavers DO ALSO DELETE FROM people WHERE id = NEW.id;
INSERT INTO loud SELECT n, 'Name ' || n FROM generate_series(1, 8) n RETURNING name, id;
UPDATE loud SET name = name || '!' WHERE id > 4;
INSERT INTO leavers VALUES (1), (6);
DO 'BEGIN INSERT INTO leavers VALUES (2); END';
SELECT * FROM people;

-- @case a cascade does not pass a rule
CREATE TABLE owners (id int PRIMARY KEY);
CREATE TABLE cars (owner int REFERENCES owners ON DELETE CASCADE, plate text);
SELECT create_distributed_table('owners', 'id');
CREATE RULE note AS ON DELETE TO cars DO ALSO INSERT INTO changes (what) VALUES (OLD.plate);
INSERT INTO owners VALUES (1), (2);
INSERT INTO cars VALUES (1, 'a');
DELETE FROM owners WHERE id = 2;

-- @refused
DELETE FROM owners WHERE id = 1;
