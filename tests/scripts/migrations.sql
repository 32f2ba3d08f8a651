-- @case in one message
-- @one-message
CREATE TABLE notes (k int, n int); SELECT create_distributed_table('notes', 'k'); INSERT INTO notes SELECT n, n FROM generate_series(1, 10) n;

-- @placed notes k

-- @case a syntax error stops all of its message
BEGIN;
DELETE FROM notes;
-- @one-message
-- @error 42601
INSERT INTO notes VALUES (20); COMMIT; selec 1;

ROLLBACK;
TABLE notes;

-- @case DDL under a condition
DO $$ BEGIN
    IF NOT EXISTS (SELECT FROM pg_constraint WHERE conname = 'positive') THEN
        ALTER TABLE notes ADD CONSTRAINT positive CHECK (n > 0);
    END IF;
END $$;
-- @error 23514
INSERT INTO notes VALUES (2, 0);
INSERT INTO notes VALUES (3, 0);

-- @case an index that failed is not valid
-- @error 22012
CREATE INDEX CONCURRENTLY broken ON notes ((1 / (k - 3)));

SELECT count(*) FROM pg_index WHERE indrelid = 'notes'::regclass AND indisvalid;
