-- Foreign keys whose two rows can be on different shards.
-- @slow

CREATE TABLE orgs (id int PRIMARY KEY, parent int REFERENCES orgs);
CREATE TABLE docs (id int PRIMARY KEY, org int REFERENCES orgs ON DELETE SET NULL, title text);
CREATE TABLE links (id int PRIMARY KEY, org int NOT NULL, doc int REFERENCES docs ON DELETE CASCADE ON UPDATE CASCADE);
CREATE TABLE stars (org int, doc int REFERENCES docs, PRIMARY KEY (org, doc));
INSERT INTO orgs SELECT n, nullif(n / 2, 0) FROM generate_series(1, 12) n;
INSERT INTO docs SELECT n, n, 'doc ' || n FROM generate_series(1, 12) n;
INSERT INTO links SELECT n, n, n FROM generate_series(1, 12) n;
-- @pgweave-only
SELECT pgweave.distribute_by('org');

-- @case a join stays on one shard until a row refers to another tenant's
-- @shards 1 docs
SELECT title FROM links l JOIN docs d ON d.id = l.doc WHERE l.org = 7;

-- @error 23503
INSERT INTO links VALUES (20, 7, 99);
INSERT INTO stars VALUES (7, 99);

-- @shards 1 docs
SELECT title FROM links l JOIN docs d ON d.id = l.doc WHERE l.org = 7;

INSERT INTO links SELECT 20 + n, 7, n FROM generate_series(1, 6) n;
INSERT INTO stars VALUES (7, 1);
SELECT title FROM links l JOIN docs d ON d.id = l.doc WHERE l.org = 7 ORDER BY 1;
SELECT id FROM links WHERE doc = 2 ORDER BY 1;
SELECT title FROM stars s JOIN docs d ON d.id = s.doc;
UPDATE docs SET id = id + 100 WHERE id IN (2, 3);
DELETE FROM docs WHERE id IN (4, 5);
-- @error 23503
DELETE FROM docs WHERE id = 1;
UPDATE docs SET id = 0 WHERE id = 1;
DELETE FROM orgs WHERE id = 3;
UPDATE orgs SET parent = 99;

UPDATE docs SET org = 1 WHERE id > 6;
DELETE FROM orgs WHERE id = 6 OR id = 12;
TABLE docs;
TABLE links;
COPY links FROM STDIN;
40	1	6
41	2	6
\.
-- @error 23503
COPY links FROM STDIN;
42	1	99
\.

-- @placed docs org
BEGIN ISOLATION LEVEL REPEATABLE READ;
DELETE FROM docs WHERE id = 6;
COMMIT;
TABLE links;

-- @case the catalogs show the keys as they were declared
SELECT conname, convalidated, pg_get_constraintdef(oid) FROM pg_constraint WHERE contype = 'f' AND conrelid IN ('links'::regclass, 'orgs'::regclass);
SELECT DISTINCT tgenabled FROM pg_trigger WHERE tgrelid IN ('links'::regclass, 'orgs'::regclass);
ALTER TABLE links RENAME CONSTRAINT links_doc_fkey TO link_target;
ALTER TABLE links DISABLE TRIGGER USER;
-- @error 23503
INSERT INTO links VALUES (50, 1, 99);

ALTER TABLE docs ALTER id TYPE bigint;
SELECT c.conname, c.convalidated FROM pg_constraint c WHERE confrelid = 'docs'::regclass;
-- @error 23503
ALTER TABLE links ALTER doc TYPE bigint USING doc + 1000;

-- @case between any two placements
CREATE TABLE parts (maker text, number numeric, PRIMARY KEY (maker, number));
CREATE TABLE kits (id int PRIMARY KEY, maker text DEFAULT 'a', number numeric DEFAULT 1);
CREATE TABLE offers (id int PRIMARY KEY, maker text, number numeric, kit int);
-- @pgweave-only
SELECT create_distributed_table('parts', 'maker'), create_reference_table('kits'), create_distributed_table('offers', 'id');

INSERT INTO parts SELECT chr(96 + n), n FROM generate_series(1, 8) n;
INSERT INTO kits SELECT n, chr(96 + n), n + 0.0 FROM generate_series(1, 8) n;
INSERT INTO offers SELECT n, chr(96 + n), n, n FROM generate_series(1, 9) n;
ALTER TABLE kits ADD FOREIGN KEY (maker, number) REFERENCES parts ON DELETE SET DEFAULT ON UPDATE CASCADE;
ALTER TABLE offers ADD CONSTRAINT sold FOREIGN KEY (maker, number) REFERENCES parts MATCH FULL ON DELETE SET NULL ON UPDATE RESTRICT NOT VALID;
-- @error 23503
ALTER TABLE offers VALIDATE CONSTRAINT sold;
INSERT INTO offers VALUES (10, 'a', NULL);
INSERT INTO kits VALUES (9, 'b', 1);
UPDATE parts SET number = 20 WHERE maker = 'b';

DELETE FROM offers WHERE id IN (3, 4, 9);
ALTER TABLE offers VALIDATE CONSTRAINT sold;
INSERT INTO offers VALUES (10, 'a', 1.00), (11, NULL, NULL);
UPDATE parts SET maker = maker || 'x', number = 7 - number WHERE maker IN ('c', 'd');
DELETE FROM parts WHERE maker IN ('e', 'f');
-- @error 23503
DELETE FROM parts WHERE maker = 'a';

-- @copies kits
TABLE kits;
TABLE offers;
SELECT conname, convalidated FROM pg_constraint WHERE confrelid = 'parts'::regclass;

-- @case a large table stays local
CREATE TABLE people (id int PRIMARY KEY, name text);
INSERT INTO people SELECT n, 'person ' || n FROM generate_series(1, 100000) n;
CREATE TABLE posts (org int, id int, author int REFERENCES people ON DELETE CASCADE, PRIMARY KEY (org, id));
CREATE TABLE replies (org int, post int, author int REFERENCES people ON DELETE CASCADE, FOREIGN KEY (org, post) REFERENCES posts);
-- @pgweave-only
SELECT create_distributed_table('posts', 'org');

-- @gives local
SELECT placement FROM pgweave.tables WHERE relation = 'people';

INSERT INTO posts SELECT n, n, n % 3 + 1 FROM generate_series(1, 9) n;
INSERT INTO replies SELECT org, id, author FROM posts;
CREATE FUNCTION forget(wanted int) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM people WHERE id = wanted;
    INSERT INTO posts VALUES (1, 0, wanted);
    RETURN 0;
EXCEPTION WHEN foreign_key_violation THEN
    RETURN (SELECT count(*) FROM posts);
END $$;
SELECT forget(1);
DELETE FROM people WHERE id = 2;
TABLE replies;
TRUNCATE people CASCADE;
TABLE posts;

-- @case deferred keys
CREATE TABLE firms (org int PRIMARY KEY, boss int);
CREATE TABLE staff (id int PRIMARY KEY, org int NOT NULL, coach int CONSTRAINT coached REFERENCES staff DEFERRABLE);
ALTER TABLE firms ADD CONSTRAINT led FOREIGN KEY (boss) REFERENCES staff INITIALLY DEFERRED;
-- @pgweave-only
SELECT create_distributed_table('firms', 'org'), create_distributed_table('staff', 'org');

BEGIN;
INSERT INTO firms SELECT n, n FROM generate_series(1, 6) n;
INSERT INTO staff SELECT n, n FROM generate_series(1, 6) n;
COMMIT;
-- @shards 1 staff
SELECT s.id FROM firms f JOIN staff s ON s.id = f.boss WHERE f.org = 4;

BEGIN;
INSERT INTO firms SELECT n, n FROM generate_series(7, 10) n;
INSERT INTO staff SELECT n, 1 FROM generate_series(7, 10) n;
SELECT f.org, s.org FROM firms f JOIN staff s ON s.id = f.boss ORDER BY 1;
SAVEPOINT before;
DELETE FROM staff WHERE id = 8;
-- @error 23503
SET CONSTRAINTS led IMMEDIATE;

ROLLBACK TO before;
SET CONSTRAINTS coached DEFERRED;
UPDATE staff SET coach = 11 WHERE id < 4;
UPDATE staff SET coach = NULL WHERE id = 1;
INSERT INTO staff VALUES (11, 2);
DELETE FROM staff WHERE id = 9;
INSERT INTO staff VALUES (9, 1);
COMMIT;
BEGIN;
DELETE FROM staff WHERE id = 10;
-- @error 23503
COMMIT;
INSERT INTO firms VALUES (20, 99);

TABLE staff;

-- @case partitions, child tables and triggers
CREATE TABLE runs (id int, day int, org int NOT NULL, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
CREATE TABLE runs_1 PARTITION OF runs FOR VALUES FROM (0) TO (10);
CREATE TABLE runs_2 PARTITION OF runs FOR VALUES FROM (10) TO (20);
CREATE TABLE steps (id int PRIMARY KEY, org int NOT NULL, run int, day int, FOREIGN KEY (run, day) REFERENCES runs ON DELETE CASCADE);
CREATE TABLE marks (id int PRIMARY KEY, step int NOT NULL REFERENCES steps ON DELETE CASCADE);
CREATE TABLE votes (org int, mark int REFERENCES marks ON DELETE CASCADE);
CREATE TABLE trail (note text);
CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO trail VALUES (concat_ws(' ', TG_WHEN, TG_LEVEL, TG_TABLE_NAME, OLD));
    RETURN OLD;
END $$;
CREATE TRIGGER each_row BEFORE DELETE ON votes FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER each_row AFTER DELETE ON marks FOR EACH ROW EXECUTE FUNCTION note();
CREATE TRIGGER once AFTER DELETE ON steps EXECUTE FUNCTION note();
-- @pgweave-only
SELECT create_distributed_table('runs', 'org'), create_distributed_table('steps', 'org'), create_distributed_table('votes', 'org');

INSERT INTO runs SELECT n, 2 * n, n FROM generate_series(1, 8) n;
INSERT INTO steps SELECT n, n, 1 + n % 8, 2 + 2 * (n % 8) FROM generate_series(1, 8) n;
INSERT INTO marks SELECT n, n FROM generate_series(1, 8) n;
INSERT INTO votes SELECT n, n FROM generate_series(1, 8) n;
UPDATE steps SET org = org + 1 WHERE id < 5;
UPDATE marks SET step = step - 2 WHERE id > 4;
SELECT v.*, m.step FROM votes v JOIN marks m ON m.id = v.mark ORDER BY 1;
DELETE FROM runs WHERE id IN (2, 4);
DELETE FROM runs_2 WHERE id = 5;
-- @error 23503
UPDATE runs SET day = 19 WHERE id = 3;
ALTER TABLE runs DETACH PARTITION runs_1;

TABLE votes;
TABLE trail;

-- @case keys that change hands
CREATE TABLE slots (id int PRIMARY KEY, org int);
CREATE TABLE claims (org int, slot int REFERENCES slots ON DELETE CASCADE DEFERRABLE);
INSERT INTO slots SELECT n, n FROM generate_series(1, 9) n;
INSERT INTO claims VALUES (1, 1);
-- @pgweave-only
SELECT create_distributed_table('slots', 'org'), create_distributed_table('claims', 'org');

-- @pgweave-only
SELECT pgweave.isolate_tenant('slots', '1', 's2');
SELECT pgweave.isolate_tenant('slots', '5', 's2');

UPDATE slots SET id = id - 4 WHERE org IN (1, 5);
-- @pgweave-only
SELECT pgweave.isolate_tenant('slots', '5', 's3');

SELECT s.org FROM claims c JOIN slots s ON s.id = c.slot;
-- @refused
WITH gone AS (DELETE FROM slots WHERE id = 8) INSERT INTO claims VALUES (1, 8);
ALTER TABLE claims ADD other int DEFAULT 9 REFERENCES slots;

CREATE FUNCTION relax() RETURNS void LANGUAGE sql AS 'SET CONSTRAINTS ALL DEFERRED';
BEGIN;
SELECT relax();
INSERT INTO claims VALUES (2, 20);
INSERT INTO slots VALUES (20, 3);
COMMIT;

-- @case a child row that two actions update ends up beside its new parent
CREATE TABLE crews (id int PRIMARY KEY, port int);
SELECT create_distributed_table('crews', 'port');
CREATE TABLE shifts (id int, crew int DEFAULT 1 REFERENCES crews ON DELETE SET DEFAULT INITIALLY DEFERRED);
ALTER TABLE shifts ADD relief int REFERENCES crews ON DELETE SET NULL;
INSERT INTO crews SELECT n, n FROM generate_series(1, 8) n;
INSERT INTO shifts SELECT n, n, n FROM generate_series(1, 8) n;
DELETE FROM crews WHERE id BETWEEN 2 AND 4;
SELECT * FROM shifts WHERE crew = 1 ORDER BY id;
ALTER TABLE shifts ALTER crew DROP DEFAULT;
DELETE FROM crews WHERE id > 4;
SELECT * FROM shifts ORDER BY id;

-- @gives 0
SELECT count(*) FROM pgweave.check_cluster();

-- @case a child row that moves with its parent sets off no action of a key that was added later
CREATE TABLE fleets (id int PRIMARY KEY, port int);
CREATE TABLE flags (boat int);
SELECT create_distributed_table('fleets', 'port'), create_reference_table('flags');
CREATE TABLE boats (id int PRIMARY KEY, fleet int REFERENCES fleets);
ALTER TABLE flags ADD FOREIGN KEY (boat) REFERENCES boats ON DELETE CASCADE;
INSERT INTO fleets SELECT n, n FROM generate_series(1, 8) n;
INSERT INTO boats SELECT n, n FROM generate_series(1, 8) n;
INSERT INTO flags SELECT generate_series(1, 8);
UPDATE fleets SET port = port + 1;
SELECT * FROM flags ORDER BY boat;

-- @case nor a trigger that was added later
CREATE TABLE piers (id int PRIMARY KEY, port int);
SELECT create_distributed_table('piers', 'port');
CREATE TABLE cranes (id int PRIMARY KEY, pier int REFERENCES piers);
CREATE TABLE hooks (crane int REFERENCES cranes);
CREATE FUNCTION keep_hook() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'a hook is deleted'; END $$;
CREATE TRIGGER keep BEFORE DELETE ON hooks FOR EACH ROW EXECUTE FUNCTION keep_hook();
INSERT INTO piers SELECT n, n FROM generate_series(1, 8) n;
INSERT INTO cranes SELECT n, n FROM generate_series(1, 8) n;
INSERT INTO hooks SELECT generate_series(1, 8);
UPDATE piers SET port = port + 1;
SELECT * FROM hooks ORDER BY crane;
