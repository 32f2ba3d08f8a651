-- What users bring from YugabyteDB, CockroachDB and Citus.
-- @slow
-- @case a plain index is global on a table that its primary key placed
-- @plain CREATE TABLE loans (day int, id int, book int, fee int, late bool, note text, PRIMARY KEY (day, id))
CREATE TABLE loans (day int, id int, book int, fee int, late bool, note text, PRIMARY KEY (day ASC, id))
SPLIT AT VALUES ((10, MINVALUE), (20, 5), (30));

INSERT INTO loans SELECT n % 40, n, n / 2, n % 7, n % 2 = 0, 'n' || n FROM generate_series(1, 200) n;
CREATE FUNCTION plain(text) RETURNS text LANGUAGE sql IMMUTABLE RETURN lower($1);
DO $$ BEGIN CREATE INDEX ON loans (book, (fee::text), book) INCLUDE (late); END $$;
CREATE INDEX CONCURRENTLY ON loans (fee DESC);
CREATE INDEX ON loans (day, book);
CREATE INDEX CONCURRENTLY ON loans (late);
CREATE INDEX ON loans (plain(note));
CREATE INDEX ON loans USING hash (note);
-- @plain CREATE INDEX ON loans (note) INCLUDE (fee)
CREATE LOCAL INDEX ON loans (note) STORING (fee);

-- @plain CREATE INDEX by_id ON loans (id)
CREATE LOCAL INDEX CONCURRENTLY IF NOT EXISTS by_id ON loans USING lsm (id);

SELECT indexname, indexdef FROM pg_indexes WHERE tablename = 'loans' ORDER BY 1;
-- @gives loans_book_fee_book1_late_idx|hash|{book}; loans_fee_idx|range|{fee}
SELECT index, placement, key FROM pgweave.indexes WHERE relation = 'loans' ORDER BY 1;

-- @shards 1 loans
SELECT * FROM loans WHERE book = 6 ORDER BY id;

-- @gives 4|0|SPLIT AT VALUES ((10, MINVALUE), (20, 5), (30, MINVALUE))
SELECT num_tablets, num_hash_key_columns, yb_get_range_split_clause('loans_pkey'::regclass) FROM yb_table_properties('loans'::regclass);

-- @gives 960|1|
SELECT num_tablets, num_hash_key_columns, yb_get_range_split_clause(oid) FROM pg_class, yb_table_properties(oid) WHERE relname ~ '^loans_book';

-- @gives fee|DESC|f|f; day|ASC|f|t; id|ASC|f|t; day|ASC|f|f; id|ASC|f|f; book|N/A|t|f; fee|N/A|t|f; late|N/A|t|f; note|N/A|t|f
SELECT column_name, direction, storing, implicit FROM pgweave.show_index('loans') WHERE index_name IN ('loans_fee_idx', 'loans_pkey');

ALTER TABLE loans ALTER fee TYPE float8;
-- @gives 1
SELECT count(*) FROM pgweave.indexes WHERE relation = 'loans';

-- @case a range key changes its type
-- @plain CREATE TABLE stays (day date, id int, PRIMARY KEY (day, id))
CREATE TABLE stays (day date, id int, PRIMARY KEY (day DESC, id)) SPLIT AT VALUES (('2024-02-01', 7), ('2024-01-15'));

INSERT INTO stays SELECT date '2024-01-01' + n, n FROM generate_series(1, 50) n;
ALTER TABLE stays ALTER id TYPE text, ALTER day TYPE timestamp;
-- @gives SPLIT AT VALUES (('2024-02-01 00:00:00'), ('2024-01-15 00:00:00'))
SELECT pgweave.split_clause('stays');

-- @shards 1 stays
SELECT * FROM stays WHERE day = '2024-01-20';

ALTER TABLE stays ALTER day TYPE time USING time '00:00' + (day - '2024-01-01') / 1440;
SELECT * FROM stays WHERE day < '00:09' ORDER BY 1;

-- @case a partition has a unique key of its own
-- @plain CREATE TABLE seats (lane int DEFAULT (random() * 100)::int % 8, year int, id int, PRIMARY KEY (lane, year, id)) PARTITION BY RANGE (year)
CREATE TABLE seats (lane int DEFAULT (random() * 100)::int % 8, year int, id int, PRIMARY KEY (lane ASC, year, id)) PARTITION BY RANGE (year);

-- @plain CREATE TABLE seats_1 PARTITION OF seats FOR VALUES FROM (1) TO (2)
CREATE TABLE seats_1 PARTITION OF seats FOR VALUES FROM (1) TO (2) SPLIT AT VALUES ((20));

-- @gives 9|4
SELECT count(*), count(DISTINCT shard) FROM pgweave.ranges WHERE relation = 'seats_1';

CREATE TABLE seats_2 (id int NOT NULL UNIQUE, year int NOT NULL, lane int NOT NULL);
INSERT INTO seats_2 SELECT n, 2, n % 8 FROM generate_series(1, 20) n;
ALTER TABLE seats ATTACH PARTITION seats_2 FOR VALUES FROM (2) TO (3);
INSERT INTO seats SELECT (n + 1) % 8, 1, n FROM generate_series(1, 10) n;
ALTER TABLE seats_1 ADD UNIQUE (id);
CREATE INDEX ON seats (id, year);
-- @error 23505
INSERT INTO seats VALUES (5, 1, 3);
UPDATE seats SET year = 2 WHERE year = 1 AND id = 4;
UPDATE seats SET id = 2 WHERE year = 2 AND id = 15;

INSERT INTO seats VALUES (6, 2, 3), (6, 1, 3), (6, 1, 15), (7, 1, 15) ON CONFLICT DO NOTHING RETURNING *;
INSERT INTO seats_2 VALUES (5, 2, 0) ON CONFLICT (id) DO UPDATE SET id = 50 RETURNING *;
UPDATE seats SET year = 1, lane = 7 WHERE id = 16;
UPDATE seats SET lane = 0 WHERE year = 2 AND id = 17;
SELECT * FROM seats WHERE id = 3 ORDER BY year;
-- @shards 1 seats_2
SELECT * FROM seats_2 WHERE id = 3;

-- @gives 0
SELECT count(*) FROM pgweave.check_indexes();

TRUNCATE seats_1;
INSERT INTO seats VALUES (5, 1, 3);
ALTER TABLE seats DETACH PARTITION seats_2 CONCURRENTLY;
SELECT conname, convalidated, pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'seats_2'::regclass ORDER BY 1;
-- @error 23505
INSERT INTO seats_2 VALUES (3, 2, 6);

CREATE TABLE seats_3 PARTITION OF seats DEFAULT;
-- @error 55000
ALTER TABLE seats DETACH PARTITION seats_1 CONCURRENTLY;

TABLE seats;

-- @case a partitioned reference table
CREATE TABLE rates (year int, code int, rate int, PRIMARY KEY (year, code)) PARTITION BY LIST (year);
CREATE TABLE rates_1 PARTITION OF rates FOR VALUES IN (1);
INSERT INTO rates SELECT 1, n, n FROM generate_series(1, 5) n;
CREATE TABLE emptied (n int);
CREATE FUNCTION note_emptied() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO emptied VALUES (1); RETURN NULL; END';
CREATE TRIGGER note AFTER TRUNCATE OR UPDATE ON rates EXECUTE FUNCTION note_emptied();
CREATE TRIGGER note_row AFTER DELETE ON rates FOR EACH ROW EXECUTE FUNCTION note_emptied();
SELECT create_reference_table('rates');
CREATE TABLE rates_2 (rate int, code int NOT NULL, year int NOT NULL);
INSERT INTO rates_2 VALUES (9, 9, 2);
ALTER TABLE rates ATTACH PARTITION rates_2 FOR VALUES IN (2);
CREATE TABLE rates_3 PARTITION OF rates DEFAULT;
CREATE TABLE billed (k int, year int, code int, FOREIGN KEY (year, code) REFERENCES rates);
SELECT create_distributed_table('billed', 'k');
INSERT INTO billed SELECT n, 1, 1 FROM generate_series(1, 8) n WHERE n > 4;
UPDATE rates SET year = code, rate = rate + 1 WHERE code IN (2, 3) RETURNING *;
DELETE FROM rates_1 WHERE code = 4;
INSERT INTO billed VALUES (2, 2, 2);
-- @error 23503
DELETE FROM rates WHERE code = 2;

-- @copies rates
SELECT k, rate FROM billed JOIN rates USING (year, code) ORDER BY k;

-- @refused
ALTER TABLE billed ADD FOREIGN KEY (year, code) REFERENCES rates ON DELETE CASCADE;

TRUNCATE rates, billed;
TABLE emptied;

-- @case a linked table becomes local
CREATE TABLE kinds (id int PRIMARY KEY);
CREATE TABLE owners (id int PRIMARY KEY, kind int REFERENCES kinds);
CREATE TABLE pets (owner int REFERENCES owners ON DELETE CASCADE, name text);
SELECT create_distributed_table('owners', 'id');
INSERT INTO kinds VALUES (1), (2);
INSERT INTO owners SELECT n, 1 FROM generate_series(1, 8) n;
INSERT INTO pets SELECT n, 'p' || n FROM generate_series(1, 8) n;
-- @pgweave-only
SELECT undistribute_table('pets'), undistribute_table('kinds');

ALTER TABLE pets RENAME TO animals;
-- @gives animals|local; kinds|local; owners|hash
SELECT relation, placement FROM pgweave.tables WHERE relation IN ('animals', 'kinds', 'owners') ORDER BY 1;

DELETE FROM owners WHERE id < 5;
TABLE animals;
-- @error 23503
INSERT INTO animals VALUES (2, 'stray');
DELETE FROM kinds;

-- @pgweave-only
SELECT create_reference_table('kinds');
SELECT undistribute_table('animals', cascade_via_foreign_keys => true);

-- @gives local
SELECT DISTINCT placement FROM pgweave.tables WHERE relation IN ('animals', 'kinds', 'owners');

TABLE owners;

-- @case a tenant has a shard to itself
CREATE TABLE files (owner int, n int);
SELECT create_distributed_table('files', 'owner', colocate_with => 'none');
INSERT INTO files SELECT n % 20, n FROM generate_series(1, 100) n;
-- @pgweave-only
SELECT pgweave.isolate_tenant('files', '7', 's3', exclusive => true);
SELECT pgweave.rebalance();

-- @gives files|('7')
SELECT relation, start_key FROM pgweave.ranges WHERE shard = 's3';

SELECT owner, count(*) FROM files GROUP BY 1 ORDER BY 1;
