-- Tables that INHERITS ties together share a placement.
-- @slow

-- @case a base table and its heirs
CREATE TABLE events (id int PRIMARY KEY, org int, what text);
CREATE TABLE tagged (tag text, org int);
CREATE TABLE clicks (x int, PRIMARY KEY (id)) INHERITS (tagged, events);
CREATE TABLE stamped (at int);
CREATE TABLE notes (org int) INHERITS (stamped);
INSERT INTO events SELECT n, n, 'e' FROM generate_series(1, 8) n;
INSERT INTO clicks (id, org, x) SELECT n, n + 1, n FROM generate_series(5, 12) n;
-- @plain SELECT
SELECT pgweave.distribute_by('org');

CREATE TABLE visits () INHERITS (events);
CREATE FUNCTION redirect() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO visits VALUES (NEW.*); RETURN NULL; END $$;
CREATE TRIGGER redirect BEFORE INSERT ON events FOR EACH ROW WHEN (NEW.what = 'v') EXECUTE FUNCTION redirect();
INSERT INTO events SELECT n, n, 'v' FROM generate_series(20, 26) n;
SELECT tableoid::regclass, * FROM events WHERE id IN (6, 21);
SELECT org FROM events WHERE id = 7;
SELECT count(*) FROM ONLY events;
UPDATE events SET id = id + 100, org = org + 2 WHERE id % 2 = 0;
DELETE FROM tagged WHERE org = 6;
SELECT id FROM events ORDER BY id, org LIMIT 3 FOR UPDATE;
-- @error 23505
INSERT INTO clicks (id, org) VALUES (106, 1);

INSERT INTO clicks (id, org) VALUES (5, 1), (1, 2);
ALTER TABLE events ALTER id TYPE bigint, ADD n serial;
SELECT count(DISTINCT n), count(*) FROM events;
SELECT id, org, what FROM events;
-- @placed clicks org
-- @placed visits org
-- @refused
SELECT create_distributed_table('notes', 'org');
SELECT alter_distributed_table('visits', 'id');

TRUNCATE events;
INSERT INTO clicks (id, org, n) VALUES (106, 1, 1);

-- @case a foreign key does not reach the heirs
CREATE TABLE places (id int PRIMARY KEY, org int);
CREATE TABLE towns () INHERITS (places);
CREATE TABLE trips (org int, place int REFERENCES places ON DELETE CASCADE);
CREATE TABLE tours () INHERITS (trips);
SELECT create_distributed_table('places', 'org'), create_distributed_table('trips', 'org');
INSERT INTO places VALUES (1, 1), (2, 2);
INSERT INTO towns VALUES (3, 3), (2, 4);
INSERT INTO trips SELECT n, n % 2 + 1 FROM generate_series(1, 6) n;
INSERT INTO tours VALUES (1, 1), (2, 9);
-- @error 23503
INSERT INTO trips VALUES (1, 3);

DELETE FROM places WHERE id = 1 OR org = 4;
TABLE trips;
