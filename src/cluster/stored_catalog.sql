-- Stores the catalog: see stored_catalog.rs.

CREATE OR REPLACE FUNCTION pgweave.map_version() RETURNS bigint LANGUAGE sql SECURITY DEFINER
RETURN (SELECT version FROM pgweave.map);

CREATE OR REPLACE FUNCTION pgweave.record_job(placements text) RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF strpos(placements, '"job":') > 0 THEN
        INSERT INTO pgweave.jobs (id, purpose) SELECT (job->>'id')::bigint, job->>'purpose'
        FROM pgweave.identity, json_extract_path(placements::json, 'job') job WHERE shard_id = 0 AND job IS NOT NULL ON CONFLICT DO NOTHING;
    END IF;
END $$;

CREATE OR REPLACE FUNCTION pgweave.store_whole_map(
    secret point, new_version bigint, new_edition bigint, new_author text, new_placements text, new_snapshot_id bigint, new_snapshot text)
RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM pgweave.authorize(secret);
    UPDATE pgweave.map SET version = new_version, edition = new_edition, author = new_author, placements = new_placements,
        snapshot = new_snapshot, snapshot_id = new_snapshot_id, changed_bytes = 0;
    DELETE FROM pgweave.map_changes;
    PERFORM pgweave.record_job(new_placements);
END $$;

-- Takes the JSON of a `MapChange`, and of a `SnapshotChange` from snapshot `base_id` to `new_id`. Either may be empty. Does
-- nothing and returns false if they do not fit what is stored, or if the stored changes would outgrow the stored snapshot.
CREATE OR REPLACE FUNCTION pgweave.store_map(
    secret point, new_version bigint, new_edition bigint, new_author text, map_change text, base_id bigint, new_id bigint, snapshot_change text)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    kept_moves constant int := 100;
    pieces text[];
    patched text;
BEGIN
    PERFORM pgweave.authorize(secret);
    SELECT CASE WHEN map_change <> '' THEN string_to_array(placements, '}') END INTO pieces FROM pgweave.map WHERE version = new_version - 1
        AND (snapshot_change = '' OR snapshot_id = base_id AND changed_bytes + octet_length(snapshot_change) <= octet_length(snapshot));
    IF NOT FOUND THEN
        RETURN false;
    ELSIF map_change <> '' THEN
        SELECT string_agg(CASE WHEN run ? 'keep' THEN array_to_string(pieces[(run->'keep'->>0)::int + 1 : (run->'keep'->>1)::int], '}')
            ELSE array_to_string(ARRAY(SELECT jsonb_array_elements_text(run->'add')), '}') END, '}' ORDER BY n)
        INTO patched FROM jsonb_array_elements(map_change::jsonb->'pieces') WITH ORDINALITY runs (run, n);
        IF encode(sha256(convert_to(patched, 'UTF8')), 'hex') <> map_change::jsonb->>'digest' THEN
            RETURN false;
        END IF;
    END IF;
    UPDATE pgweave.map SET version = new_version, edition = new_edition, author = new_author, placements = coalesce(patched, placements),
        snapshot_id = CASE snapshot_change WHEN '' THEN snapshot_id ELSE new_id END, changed_bytes = changed_bytes + octet_length(snapshot_change);
    INSERT INTO pgweave.map_changes VALUES (new_version, nullif(map_change, ''), nullif(snapshot_change, ''));
    DELETE FROM pgweave.map_changes WHERE version = new_version - kept_moves AND snapshot IS NULL;
    PERFORM pgweave.record_job(patched);
    RETURN true;
END $$;
