-- @slow
CREATE TABLE samples (probe int, id int PRIMARY KEY, body text);
SELECT create_distributed_table('samples', 'probe');
INSERT INTO samples SELECT n % 40, n, repeat('x', 500) FROM generate_series(1, 1000) n;
CREATE TABLE kinds (id int);
SELECT create_reference_table('kinds');
INSERT INTO kinds SELECT generate_series(1, 50);
CREATE TABLE notes (id int);
ANALYZE samples, kinds;

-- @case estimates count every shard, and a reference table once
SELECT relname, reltuples, relpages > 60 FROM pg_class WHERE relname IN ('samples', 'kinds', 'notes') ORDER BY reltuples;
SELECT c.reltuples::bigint, c.tableoid::regclass FROM pg_catalog.pg_class c JOIN pg_namespace n ON n.oid = relnamespace
WHERE relname = 'samples_pkey' AND reltuples > 900 GROUP BY c.oid, c.tableoid;
SELECT sum(reltuples) AS reltuples FROM pg_class WHERE relname IN ('samples', 'kinds') GROUP BY relname ORDER BY reltuples;
SELECT (SELECT reltuples + n FROM generate_series(1, 1) n), pg_catalog.pg_class.reltuples FROM pg_catalog.pg_class WHERE relname = 'samples';
SELECT reltuples FROM (SELECT * FROM pg_class) c WHERE relname = 'samples';
SELECT to_jsonb(c)->'reltuples' FROM pg_class c WHERE oid = 'samples'::regclass;
SELECT reltuples = (SELECT count(*) FROM samples) FROM pg_class WHERE relname = 'samples';

-- @case sizes count every shard
SELECT pg_table_size('samples') > 500000, pg_relation_size('samples', 'main') > 500000, pg_relation_size('kinds'), pg_table_size('notes');
SELECT pg_total_relation_size('samples') = pg_table_size('samples') + pg_indexes_size('samples'),
    pg_indexes_size('samples') = pg_table_size('samples_pkey');
SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND pg_catalog.pg_table_size(oid) > 500000;
SELECT pg_table_size(NULL), pg_table_size(0), pg_relation_size('samples', 'init');
-- @params ["samples"]
SELECT pg_total_relation_size($1) > 500000;

-- @error 22023
SELECT pg_relation_size('samples', 'spoon');

BEGIN;
CREATE TABLE drafts (id int, body text);
SELECT create_distributed_table('drafts', 'id');
INSERT INTO drafts SELECT id, body FROM samples;
SELECT pg_relation_size('drafts') > 500000;
TRUNCATE drafts;
SELECT pg_relation_size('drafts');
ROLLBACK;

-- @case views and blocks see the totals
CREATE VIEW big AS SELECT relname, reltuples FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relkind = 'r' AND pg_table_size(oid) > 500000;
CREATE VIEW biggest AS SELECT max(reltuples) AS most FROM big;
TABLE big;
SELECT public.biggest.most FROM public.biggest;
DO $$ BEGIN ASSERT pg_table_size('samples') > 500000; END $$;

-- @case the statistics views keep their columns
SELECT * FROM pg_stat_user_tables WHERE false;
SELECT * FROM pg_statio_all_indexes WHERE false;
SELECT relname, analyze_count, last_analyze IS NULL FROM pg_stat_user_tables WHERE schemaname = 'public' ORDER BY 1;
SELECT indexrelname, idx_scan >= 0 FROM pg_stat_user_indexes JOIN pg_statio_user_indexes USING (indexrelname) WHERE idx_blks_hit >= 0;

-- @case prepared statements and cursors are the client's
PREPARE by_id (int) AS SELECT probe FROM samples WHERE id = $1;
EXECUTE by_id(3);
SELECT name, statement, parameter_types, from_sql, custom_plans, prepare_time <= clock_timestamp() FROM pg_prepared_statements;
DEALLOCATE by_id;
TABLE pg_catalog.pg_prepared_statements;
BEGIN;
DECLARE every NO SCROLL CURSOR FOR SELECT id FROM samples ORDER BY id;
DECLARE one BINARY CURSOR FOR SELECT id FROM samples WHERE probe = 3;
DECLARE kept SCROLL CURSOR WITH HOLD FOR SELECT id FROM samples;
SELECT name, statement, is_holdable, is_binary, is_scrollable FROM pg_cursors c ORDER BY name;
COMMIT;
SELECT name FROM pg_cursors ORDER BY 1;

-- @case UPDATE pg_settings
UPDATE pg_settings SET setting = '8192' WHERE name = 'work_mem';
SELECT DISTINCT current_setting('work_mem') FROM samples;
BEGIN;
UPDATE pg_settings SET setting = '4096' WHERE name = 'work_mem';
SELECT DISTINCT current_setting('work_mem') FROM samples;
ROLLBACK;
SHOW work_mem;

-- @case a grant on one column of a view does not show the others
CREATE VIEW estimates AS SELECT relname, reltuples FROM pg_class;
GRANT SELECT (relname) ON estimates TO pg_database_owner;
SET ROLE pg_database_owner;
-- @refused
SELECT reltuples FROM estimates;
