-- Code, collations and OIDs that come into a statement without being named.
-- @slow
CREATE TABLE items (id int PRIMARY KEY, shelf int, label text);
SELECT create_distributed_table('items', 'id');
INSERT INTO items SELECT n, n % 3, (ARRAY['ant', 'Bee', 'cow', 'Dog', '_eel'])[1 + n % 5] || n FROM generate_series(1, 16) n;
CREATE TABLE open_shelves (shelf int);
INSERT INTO open_shelves VALUES (1), (2);
CREATE FUNCTION is_item(int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT EXISTS (SELECT FROM items WHERE id = $1)';
CREATE FUNCTION is_open(int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT $1 IN (TABLE open_shelves)';

-- @case operators
CREATE OPERATOR ?? (RIGHTARG = int, FUNCTION = is_item);
CREATE OPERATOR ?! (RIGHTARG = int, FUNCTION = is_open);
CREATE TYPE bin AS (shelf int);
CREATE TABLE bins (id int, place bin);
INSERT INTO bins VALUES (1, ROW(1));
CREATE FUNCTION holds(bin, int) RETURNS bool LANGUAGE sql STABLE AS 'SELECT count(*) > $2 FROM items WHERE shelf = $1.shelf';
CREATE OPERATOR > (LEFTARG = bin, RIGHTARG = int, FUNCTION = holds);
CREATE FUNCTION through() RETURNS bool LANGUAGE sql STABLE AS 'SELECT ?? 5';
CREATE TABLE picks (item int CHECK (?? item));
SELECT id FROM items WHERE ?! shelf ORDER BY id;
SELECT id, ?! shelf FROM items WHERE id = 3;
SELECT count(*) FILTER (WHERE ?! shelf) FROM items;
SELECT count(*) FROM items WHERE id > 3;
SELECT place FROM bins;
SELECT ?? 5;
SELECT through();
SELECT place > 3 FROM bins;
INSERT INTO picks VALUES (5);

-- @case casts and domains
CREATE TYPE rack AS (shelf int);
CREATE FUNCTION filling(rack) RETURNS bigint LANGUAGE sql STABLE AS 'SELECT count(*) FROM items WHERE shelf = $1.shelf';
CREATE CAST (rack AS bigint) WITH FUNCTION filling;
CREATE DOMAIN item AS int CHECK (is_item(VALUE));
CREATE DOMAIN shelf AS int CHECK (is_open(VALUE));
CREATE FUNCTION doubled(item) RETURNS int LANGUAGE sql AS 'SELECT 2 * $1';
CREATE TABLE baskets (content item[]);
SELECT ROW(1)::rack, 1::int;
SELECT id AS item, shelf FROM items ORDER BY item;
SELECT shelf::shelf FROM items WHERE shelf > 0 ORDER BY id;
SELECT CAST(ROW(1)::rack AS bigint);
SELECT 5::item;
SELECT item '5';
SELECT doubled(5);
-- @refused
SELECT '{5}'::public.item[];
INSERT INTO baskets VALUES ('{5}');
DO $$ DECLARE chosen item := 5; BEGIN END $$;

-- @case conditions of triggers, and triggers in C
CREATE TABLE scans (item int);
CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
CREATE TRIGGER known BEFORE INSERT ON scans FOR EACH ROW WHEN (is_item(NEW.item)) EXECUTE FUNCTION pass();
CREATE EXTENSION lo;
CREATE TABLE photos (id int, image lo);
SELECT create_distributed_table('photos', 'id');
CREATE TRIGGER unlink BEFORE DELETE ON photos FOR EACH ROW EXECUTE FUNCTION lo_manage(image);
INSERT INTO scans VALUES (5);
-- @refused
DELETE FROM photos;

ALTER TABLE scans DISABLE TRIGGER known;
INSERT INTO scans VALUES (5);

-- @case statement triggers that a cascade fires
CREATE TABLE kinds (id int PRIMARY KEY, name text);
SELECT create_reference_table('kinds');
CREATE TABLE crates (id int PRIMARY KEY, kind int REFERENCES kinds ON DELETE CASCADE);
SELECT create_distributed_table('crates', 'id');
CREATE TABLE seals (crate int REFERENCES crates ON DELETE CASCADE ON UPDATE CASCADE);
INSERT INTO kinds VALUES (1);
INSERT INTO crates SELECT generate_series(1, 8), 1;
INSERT INTO seals SELECT generate_series(1, 8);
CREATE FUNCTION protest() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'seals stay'; END $$;
CREATE TRIGGER stay BEFORE DELETE ON seals EXECUTE FUNCTION protest();
UPDATE kinds SET name = 'wood';
UPDATE crates SET id = id + 50;
TABLE seals;
-- @error P0001
DELETE FROM crates WHERE id = 51;

CREATE OR REPLACE FUNCTION protest() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
DELETE FROM crates WHERE id > 54;
DELETE FROM kinds;
TABLE seals;

-- @case built-in functions that see one shard
CREATE EXTENSION tsm_system_rows;
SELECT ts_rewrite('a & b'::tsquery, 'a', 'c') FROM items;
SELECT count(*) FROM items TABLESAMPLE bernoulli (100);
SELECT count(*) FROM open_shelves TABLESAMPLE system_rows (1);
-- @refused
SELECT count(*) FROM items TABLESAMPLE system_rows (3);
SELECT ts_rewrite('ant5', 'SELECT label::tsquery, ''found''::tsquery FROM items');

BEGIN;
DECLARE labels CURSOR FOR SELECT label FROM items ORDER BY id;
-- @same-or-refused
SELECT cursor_to_xml('labels', 3, false, true, '')::text;

ROLLBACK;

-- @case one shard's write-ahead log
-- @pgweave-only
-- @error 0A000
SELECT * FROM pg_logical_slot_get_changes('feed', NULL, NULL);
SELECT * FROM pg_catalog.pg_logical_slot_peek_binary_changes('feed', NULL, NULL);
SELECT pg_create_logical_replication_slot('feed', 'pgoutput');
SELECT pg_replication_slot_advance('feed', '0/1');
DO $$ BEGIN PERFORM pg_logical_emit_message(true, 'app', 'hello'); END $$;

SELECT count(*) FROM pg_replication_slots WHERE slot_name = 'feed';

-- @case collations of types
CREATE DOMAIN code AS text COLLATE "C";
CREATE TYPE coded AS (value text COLLATE "C");
CREATE FUNCTION encoded(text) RETURNS code LANGUAGE sql IMMUTABLE AS 'SELECT $1::code';
SELECT min(label::code), max(label::code) FROM items;
SELECT id FROM items ORDER BY encoded(label) LIMIT 6;
SELECT id FROM items ORDER BY (ROW(label)::coded).value LIMIT 6;
SELECT min(label || current_role), min(name(label)::text) FROM items;

-- @case OIDs as numbers
CREATE TABLE audits (id int, target oid);
SELECT create_distributed_table('audits', 'id');
INSERT INTO audits SELECT generate_series(1, 8), 'items'::regclass;
INSERT INTO audits VALUES (9, 'items'::regclass);
INSERT INTO audits VALUES (10, CAST('items' AS pg_catalog.regclass));
SELECT count(*) FROM audits WHERE target = 'items'::regclass;
SELECT DISTINCT target::regclass::text FROM audits;
SELECT count(DISTINCT 'items'::regclass::oid) FROM items;

-- @case a reference row's system columns
CREATE TABLE zones (id int PRIMARY KEY, name text);
SELECT create_reference_table('zones');
UPDATE items SET shelf = shelf WHERE id = 2;
INSERT INTO zones VALUES (0, 'a'), (1, 'b'), (2, 'c');
SELECT count(DISTINCT z.xmin::text) FROM items i JOIN zones z ON z.id = i.shelf;
CREATE TABLE versions (id int, seen text);
SELECT create_distributed_table('versions', 'id');
INSERT INTO versions SELECT generate_series(1, 8);
UPDATE versions SET seen = z.xmin FROM zones z WHERE z.id = 1;
UPDATE zones SET name = 'd' WHERE id = 1 AND xmin::text = ALL (SELECT seen FROM versions);

-- @case DO blocks with DDL
DO $$ BEGIN CREATE TEMP TABLE notes (n int) ON COMMIT DROP; ALTER TABLE items ADD note text; END $$;
DO $$ BEGIN IF pg_table_size('open_shelves') > 0 THEN ALTER TABLE items ADD remark text; END IF; END $$;
SELECT * FROM items;
DO $$ BEGIN CREATE TEMP TABLE notes (n int); CREATE INDEX by_n ON notes (n); DROP INDEX by_n; DROP TABLE notes; END $$;
DO $$ BEGIN IF to_regclass('lots') IS NULL THEN CREATE TABLE lots (id int, luck float DEFAULT random()); END IF; END $$;
DO $$ BEGIN PERFORM create_distributed_table('lots', 'id'); END $$;
INSERT INTO lots SELECT generate_series(1, 12);
-- @placed lots id
