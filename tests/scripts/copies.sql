-- @slow
-- Whatever the home shard does to a reference table, every copy ends up with its rows.
CREATE TABLE readers (id int PRIMARY KEY);
SELECT create_distributed_table('readers', 'id');
INSERT INTO readers SELECT generate_series(1, 8);

-- @case rows share a deferred key for a while
CREATE TABLE lanes (lane int PRIMARY KEY DEFERRABLE INITIALLY DEFERRED, runner text);
SELECT create_reference_table('lanes');
INSERT INTO lanes VALUES (1, 'ann'), (2, 'bo'), (3, 'cy');
BEGIN;
UPDATE lanes SET lane = 3;
UPDATE lanes SET lane = 1 WHERE runner = 'bo';
DELETE FROM lanes WHERE runner = 'cy';
COMMIT;
SELECT * FROM readers, lanes;
-- @copies lanes

-- @case unique values pass from row to row, in more rows than one batch holds
CREATE TABLE slots (slot int PRIMARY KEY, label text UNIQUE);
SELECT create_reference_table('slots');
INSERT INTO slots SELECT n, n FROM generate_series(1, 10100) n;
UPDATE slots SET slot = slot - 1, label = slot - 1;
WITH gone AS (DELETE FROM slots WHERE slot > 5 RETURNING slot) INSERT INTO slots SELECT slot, 'again' FROM gone WHERE slot = 9;
SELECT * FROM readers, slots;
-- @copies slots

-- @case triggers write the table again, before and after its row
CREATE TABLE themes (id int PRIMARY KEY, is_default boolean, rank int UNIQUE, touched int DEFAULT 0);
CREATE UNIQUE INDEX ON themes (is_default) WHERE is_default;
SELECT create_reference_table('themes');
CREATE FUNCTION one_default() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN UPDATE themes SET is_default = false WHERE is_default; RETURN NEW; END $$;
CREATE TRIGGER one_default BEFORE INSERT ON themes FOR EACH ROW EXECUTE FUNCTION one_default();
CREATE FUNCTION take_rank() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN UPDATE themes SET touched = touched + 1; INSERT INTO themes VALUES (9, true, 3); RETURN NULL; END $$;
CREATE TRIGGER take_rank AFTER UPDATE OF rank ON themes FOR EACH ROW WHEN (OLD.id = 1) EXECUTE FUNCTION take_rank();
INSERT INTO themes VALUES (1, true, 1), (2, true, 2), (3, true, 3);
UPDATE themes SET rank = rank + 10;
SELECT * FROM readers, themes;
-- @copies themes

-- @case no key, equal rows, and values whose text depends on the session
CREATE TABLE odds (seen timestamptz, what regclass, raw bytea, doc json, size float8, note text);
SELECT create_reference_table('odds');
INSERT INTO odds SELECT '2020-02-02 02:02+02', 'odds', '\x00ff', '{"a": [1]}', 0.1, note FROM unnest('{"",NULL,"NULL","a \"b\", \\",same,same,same}'::text[]) note;
SET TimeZone = 'America/Lima';
SET DateStyle = 'SQL, DMY';
SET bytea_output = escape;
SET extra_float_digits = -5;
UPDATE odds SET size = size * 3, seen = seen + '1 day';
DELETE FROM odds WHERE ctid IN (SELECT ctid FROM odds WHERE note = 'same' LIMIT 2) OR note = '';
RESET ALL;
SELECT id, seen, what::text, raw, size, note FROM readers, odds;
-- @copies odds

-- @case values are read back as they were written, whatever casts and settings there are
CREATE TYPE side AS ENUM ('left', 'right');
CREATE TYPE pair AS (side side, label text);
CREATE FUNCTION mirror(text) RETURNS side LANGUAGE sql AS $$ SELECT 'right'::side $$;
CREATE CAST (text AS side) WITH FUNCTION mirror(text);
CREATE TABLE hands (side side PRIMARY KEY, sides side[], pair pair, page xml);
SELECT create_reference_table('hands');
SET xmloption = document;
INSERT INTO hands VALUES ('left', '[2:3]={left,NULL}', '(left,"a ""b"" ")', XMLPARSE(CONTENT 'x<b/>')), ('right', NULL, '(,)', NULL);
UPDATE hands SET pair.label = 'c', sides = '{}' WHERE side = 'right';
UPDATE hands SET pair = NULL WHERE side = 'left';
SELECT id, side::text, sides::text, pair::text, page::text FROM readers, hands;
RESET xmloption;
-- @copies hands

-- @case a table with no column
CREATE TABLE voids ();
SELECT create_reference_table('voids');
INSERT INTO voids SELECT FROM generate_series(1, 3);
DELETE FROM voids WHERE ctid = (SELECT ctid FROM voids LIMIT 1);
SELECT count(*) FROM readers, voids;

-- @case a key of a type that the search path lacks, and old values that a domain rejects
CREATE SCHEMA extras;
CREATE EXTENSION citext SCHEMA extras;
CREATE DOMAIN extras.score AS int NOT NULL;
CREATE TABLE players (name extras.citext PRIMARY KEY, score extras.score, games int, twice int GENERATED ALWAYS AS (games * 2) STORED);
SELECT create_reference_table('players');
INSERT INTO players VALUES ('Ann', 500, 1), ('Bo', 600, 1), ('Cy', 700, 1);
ALTER DOMAIN extras.score ADD CHECK (VALUE < 100) NOT VALID;
UPDATE players SET games = 2, name = upper(name::text);
UPDATE players SET score = 5 WHERE score = 600;
DELETE FROM players WHERE score = 700;
SELECT id, name::text, score::int, games, twice FROM readers, players;
-- @copies players

-- @case cascades run once between reference tables, and on each shard for its own rows
CREATE TABLE lands (id int PRIMARY KEY);
CREATE TABLE towns (land int DEFAULT 0 REFERENCES lands ON UPDATE CASCADE ON DELETE CASCADE, id int, edits int DEFAULT 0, PRIMARY KEY (land, id));
CREATE TABLE flags (land int DEFAULT 0 REFERENCES lands ON UPDATE CASCADE ON DELETE SET DEFAULT);
CREATE TABLE homes (id int, land int REFERENCES lands ON UPDATE CASCADE ON DELETE CASCADE, town_land int, town int,
    FOREIGN KEY (town_land, town) REFERENCES towns ON UPDATE CASCADE ON DELETE SET NULL);
SELECT create_distributed_table('homes', 'id'), create_reference_table('flags');
CREATE FUNCTION count_edit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.edits := OLD.edits + 1; RETURN NEW; END';
CREATE TRIGGER count_edit BEFORE UPDATE ON towns FOR EACH ROW EXECUTE FUNCTION count_edit();
WITH first AS (INSERT INTO lands SELECT generate_series(0, 3)) INSERT INTO towns SELECT n, n FROM generate_series(1, 3) n;
INSERT INTO flags VALUES (1), (2);
INSERT INTO homes SELECT n, 1 + n % 3, 1 + n % 2, 1 + n % 2 FROM generate_series(1, 24) n;
UPDATE lands SET id = id + 10 WHERE id > 0;
DELETE FROM lands WHERE id = 12;
SELECT * FROM homes;
SELECT * FROM readers, towns, flags;
-- @copies towns
-- @copies flags

-- @case a key that distributed rows need may pass to another row, and may not vanish
CREATE TABLE grades (id int PRIMARY KEY, name text);
CREATE TABLE pupils (id int, grade int REFERENCES grades);
SELECT create_distributed_table('pupils', 'id');
INSERT INTO grades VALUES (2, 'b'), (3, 'c');
INSERT INTO pupils VALUES (1, 2), (2, 2), (3, 2), (4, 2), (5, 2), (6, 2);
UPDATE grades SET id = id - 1;
DELETE FROM pupils WHERE id <> 2;
-- @error 23503
DELETE FROM grades;

SELECT * FROM readers, grades;
-- @copies grades

-- @case a key that comes back in a later statement is too late
CREATE TABLE codes (id int PRIMARY KEY);
CREATE TABLE coded (id int, code int REFERENCES codes);
SELECT create_distributed_table('coded', 'id');
INSERT INTO codes SELECT generate_series(1, 4);
INSERT INTO coded SELECT n, n FROM generate_series(1, 4) n;
CREATE FUNCTION renew(code int) RETURNS void LANGUAGE sql AS 'DELETE FROM codes WHERE id = code; INSERT INTO codes VALUES (code)';
-- @error 23503
SELECT renew(2);
SELECT renew(3);
SELECT renew(4);

-- @case a distributed row is deleted by one cascade before another takes the row that it refers to
CREATE TABLE firms (id int PRIMARY KEY);
CREATE TABLE desks (id int PRIMARY KEY, firm int REFERENCES firms ON DELETE CASCADE);
CREATE TABLE staff (id int, firm int REFERENCES firms ON DELETE CASCADE, desk int REFERENCES desks);
SELECT create_distributed_table('staff', 'id');
INSERT INTO firms VALUES (1);
INSERT INTO desks VALUES (1, 1);
INSERT INTO staff SELECT generate_series(1, 12), 1, 1;
DELETE FROM firms;
SELECT count(*) FROM staff;
-- @copies desks

-- @case the right to delete is enough
CREATE TABLE seals (id int PRIMARY KEY);
SELECT create_reference_table('seals');
INSERT INTO seals VALUES (1), (2);
REVOKE UPDATE ON seals FROM CURRENT_USER;
DELETE FROM seals WHERE id = 1;
SELECT * FROM readers, seals;
-- @copies seals

-- @case lastval is the client's own after a write that pgweave has noted
CREATE TABLE badges (id serial PRIMARY KEY);
CREATE TABLE stamps (owner int, id serial PRIMARY KEY);
SELECT create_reference_table('badges'), create_distributed_table('stamps', 'owner');
INSERT INTO badges DEFAULT VALUES;
SELECT lastval();
BEGIN;
INSERT INTO badges DEFAULT VALUES;
SELECT lastval();
INSERT INTO stamps SELECT generate_series(1, 12);
SELECT lastval();
SAVEPOINT s;
INSERT INTO stamps SELECT generate_series(1, 12);
ROLLBACK TO s;
INSERT INTO stamps SELECT generate_series(1, 12);
COMMIT;

-- @case a savepoint takes back its changes on every copy
CREATE TABLE drafts (id int PRIMARY KEY, n int);
SELECT create_reference_table('drafts');
BEGIN;
INSERT INTO drafts VALUES (1, 1);
SAVEPOINT s;
UPDATE drafts SET n = 2;
ROLLBACK TO s;
UPDATE drafts SET n = n + 10;
COMMIT;
SELECT * FROM readers, drafts;
CREATE FUNCTION wipe() RETURNS void LANGUAGE sql AS 'TRUNCATE drafts';
-- @same-or-refused
SELECT wipe();

-- @copies drafts

-- @case virtual columns and temporal keys
-- @since 18
CREATE EXTENSION btree_gist;
CREATE TABLE fares (route int, valid int4range, net int, gross int GENERATED ALWAYS AS (net * 2) VIRTUAL, PRIMARY KEY (route, valid WITHOUT OVERLAPS));
SELECT create_reference_table('fares');
INSERT INTO fares VALUES (1, '[1,5)', 1), (1, '[5,9)', 2), (1, '[9,12)', 3);
UPDATE fares SET net = 7 WHERE net = 2;
DELETE FROM fares WHERE net = 1;
SELECT * FROM readers, fares;
-- @copies fares
