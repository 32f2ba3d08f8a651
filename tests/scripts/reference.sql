-- @slow
CREATE TABLE kinds (id serial PRIMARY KEY, name text UNIQUE, uses int DEFAULT 0, salt float8 DEFAULT random(), made timestamptz DEFAULT clock_timestamp());
INSERT INTO kinds (name) VALUES ('there before');
SELECT create_reference_table('kinds');
CREATE TABLE things (id int PRIMARY KEY, kind int REFERENCES kinds ON DELETE CASCADE ON UPDATE CASCADE);
SELECT create_distributed_table('things', 'id');
-- @copies kinds

-- @case each write reaches every copy, and is counted once
INSERT INTO kinds (name) VALUES ('a'), ('b'), ('c') RETURNING id, name;
INSERT INTO kinds (name) SELECT 'n' || i FROM generate_series(1, 3) i;
UPDATE kinds SET uses = uses + 1 WHERE name < 'c' RETURNING name, uses;
INSERT INTO kinds (id, name) VALUES (50, 'a'), (51, 'd') ON CONFLICT (name) DO UPDATE SET uses = 9;
DELETE FROM kinds WHERE name = 'n3' RETURNING id;
MERGE INTO kinds k USING (VALUES (51), (52)) s (id) ON k.id = s.id WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT (id) VALUES (s.id);
SELECT id, name, uses FROM kinds;
-- @copies kinds

-- @case volatile values are the same in every copy
UPDATE kinds SET salt = random(), made = clock_timestamp();
INSERT INTO kinds (id, name) VALUES (60, gen_random_uuid());
COPY kinds (id, name) FROM STDIN;
61	copied
\.
-- @copies kinds
DELETE FROM kinds WHERE id = 60;

-- @case foreign keys to it hold on every shard
INSERT INTO things SELECT i, 1 + i % 4 FROM generate_series(1, 20) i;
-- @error 23503
INSERT INTO things VALUES (21, 1), (22, 999);

UPDATE kinds SET id = 70 WHERE id = 2;
DELETE FROM kinds WHERE id = 3;
TABLE things;
-- @copies kinds

-- @case from distributed rows
UPDATE kinds k SET uses = (SELECT count(*) FROM things WHERE kind = k.id);
INSERT INTO kinds (id, name) SELECT 100 + id, 'thing ' || id FROM things WHERE id < 6;
DELETE FROM kinds k WHERE id < 100 AND NOT EXISTS (SELECT FROM things WHERE kind = k.id);
SELECT id, name, uses FROM kinds;
-- @copies kinds

-- @case in a transaction, every shard sees the write
BEGIN;
INSERT INTO kinds (id, name) VALUES (200, 'fresh');
INSERT INTO things SELECT i, 200 FROM generate_series(31, 38) i;
SELECT t.id, k.name FROM things t JOIN kinds k ON k.id = t.kind;
ROLLBACK;
-- @error 23505
INSERT INTO kinds (id, name) VALUES (201, 'new'), (202, 'thing 1');

SELECT id, name FROM kinds;
-- @copies kinds

-- @case a trigger's outcome is the same in every copy
CREATE FUNCTION stir() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.salt := random();
    NEW.uses := NEW.uses + 1;
    RETURN NEW;
END $$;
CREATE TRIGGER stir BEFORE INSERT OR UPDATE ON kinds FOR EACH ROW EXECUTE FUNCTION stir();
UPDATE kinds SET name = upper(name);
SELECT id, name, uses FROM kinds;
-- @copies kinds

-- @case a new column with a volatile default
-- @same-or-refused
ALTER TABLE kinds ADD COLUMN token uuid DEFAULT gen_random_uuid();
-- @copies kinds

-- @case TRUNCATE
TRUNCATE kinds CASCADE;
SELECT (SELECT count(*) FROM kinds), (SELECT count(*) FROM things);
-- @copies kinds
