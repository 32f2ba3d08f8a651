-- The transaction's time for stored code. pgweave wraps each now() and the like in a function of the same name, whose
-- argument is the shard's own reading: see ddl/shared_state.rs.
--
-- Any role can change the settings that carry the time, and code such as a policy relies on it. So a time that is over a
-- second from the shard's own counts only with a proxy's recent signature.

CREATE OR REPLACE FUNCTION pgweave.signed_time(setting text, own timestamptz) RETURNS timestamptz
LANGUAGE plpgsql STABLE PARALLEL SAFE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    statement_time text := current_setting('pgweave.statement_time', true);
    signed text := concat_ws(' ', current_setting('pgweave.now', true), statement_time, '');
BEGIN
    PERFORM FROM pgweave.proxies WHERE current_setting('pgweave.clock_signature', true)
        = encode(sha256(convert_to(signed || encode(secret_hash, 'hex'), 'UTF8')), 'hex');
    IF FOUND AND setting IN ('pgweave.now', 'pgweave.statement_time') AND now() < statement_time::timestamptz + interval '5 minutes' THEN
        RETURN current_setting(setting)::timestamptz;
    END IF;
    RETURN own;
END $$;

-- Written so that Postgres inlines it, and reads the time only once.
CREATE OR REPLACE FUNCTION pgweave.shared_time(setting text, own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN coalesce(pg_catalog.current_setting(setting, true), '') = '' THEN own ELSE coalesce(
    nullif(nullif(least(greatest(pg_catalog.current_setting(setting, true)::timestamptz, own - interval '1 s'), own + interval '1 s'),
        own - interval '1 s'), own + interval '1 s'),
    pgweave.signed_time(setting, own)) END;

CREATE OR REPLACE FUNCTION pgweave.now(own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.shared_time('pgweave.now', own);
CREATE OR REPLACE FUNCTION pgweave.statement_timestamp(own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.shared_time('pgweave.statement_time', own);
CREATE OR REPLACE FUNCTION pgweave.transaction_timestamp(own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(own);
CREATE OR REPLACE FUNCTION pgweave.current_timestamp(own timestamptz) RETURNS timestamptz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now());
CREATE OR REPLACE FUNCTION pgweave.localtimestamp(own timestamp) RETURNS timestamp LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now())::timestamp;
CREATE OR REPLACE FUNCTION pgweave.current_date(own date) RETURNS date LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now())::date;
CREATE OR REPLACE FUNCTION pgweave.current_time(own timetz) RETURNS timetz LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now())::timetz;
CREATE OR REPLACE FUNCTION pgweave.localtime(own time) RETURNS time LANGUAGE sql STABLE PARALLEL SAFE
RETURN pgweave.now(pg_catalog.now())::time;
