-- Exclusion constraints without the distribution key.
-- @slow
CREATE EXTENSION btree_gist;
CREATE TABLE stays (id int, hotel int, room text, first int, last int, paid bool DEFAULT true,
    CONSTRAINT free EXCLUDE USING gist (lower(room) WITH =, int4range(first, last) WITH &&) WHERE (paid));
INSERT INTO stays SELECT n, n, 'r' || n % 3, 10 * n, 10 * n + 10 FROM generate_series(1, 9) n;
SELECT create_distributed_table('stays', 'hotel');

-- @case conflicts on any shard
-- @error 23P01
INSERT INTO stays VALUES (20, 2, 'R1', 15, 16);
INSERT INTO stays VALUES (20, 3, 'R1', 15, 16);
INSERT INTO stays SELECT 20 + n, n, 'x', 1, 2 FROM generate_series(1, 3) n;
UPDATE stays SET first = 0 WHERE id = 4;

INSERT INTO stays VALUES (20, 2, 'r1', 15, 16, false), (21, 3, NULL, 15, 16, true), (22, 4, NULL, 15, 16, true);
-- @error 23P01
UPDATE stays SET paid = true WHERE id = 20;

UPDATE stays SET hotel = hotel + 1;
DELETE FROM stays WHERE id = 1;
UPDATE stays SET paid = true WHERE id = 20;
TABLE stays;

-- @case a row that is skipped forbids no other
INSERT INTO stays SELECT 30 + n, n, 'chain', n, n + 2 FROM generate_series(1, 9) n ON CONFLICT DO NOTHING RETURNING id;
INSERT INTO stays SELECT 40 + n, 9 - n, 'r2', 10 * n, 10 * n + 1 FROM generate_series(1, 9) n
ON CONFLICT ON CONSTRAINT free DO NOTHING RETURNING id;
-- @placed stays hotel

-- @case deferred, and added to rows
CREATE TABLE areas (owner int, shape box);
SELECT create_distributed_table('areas', 'owner');
INSERT INTO areas SELECT n, box(point(n, 0), point(n + 1.5, 1)) FROM generate_series(1, 6) n;
-- @error 23P01
ALTER TABLE areas ADD EXCLUDE USING gist (shape WITH &&);

DELETE FROM areas WHERE owner % 2 = 0;
ALTER TABLE areas ADD CONSTRAINT apart EXCLUDE USING gist (shape WITH &&) DEFERRABLE INITIALLY DEFERRED;
BEGIN;
INSERT INTO areas VALUES (2, '(1,0),(2,1)');
DELETE FROM areas WHERE owner = 1;
COMMIT;
BEGIN;
INSERT INTO areas VALUES (4, '(1,0),(2,1)');
-- @error 23P01
COMMIT;

-- @pgweave-only
SELECT pgweave.drain('s1');

-- @error 23P01
INSERT INTO areas VALUES (7, '(1,0),(2,1)');
INSERT INTO stays VALUES (60, 7, 'r0', 31, 32);
