//! The SQL that creates, changes and reads index tables. Only pgweave's own login can write one.

use super::capture::needs_text_format;
use super::script::{TEXT_FORMAT_CLAUSES, definer_sql};
use crate::catalog::{Catalog, GlobalIndex, Table};
use crate::placement::{Family, KeyType, key_sql};
use crate::sql::{quote_literal, quote_name};

/// Under SERIALIZABLE, up to this many of a shard's entries are found one by one, without a predicate lock.
pub const MOST_PROBED: usize = 1000;
/// How many of a statement's earlier rows are listed as a new row's conflicts.
const MOST_EARLIER: usize = 100;

pub fn create_index_table_sql(catalog: &Catalog, index: &GlobalIndex) -> String {
    let (index_table, local_index, key) =
        (index.index_table.sql_name(), &index.local_index, quote_name(&index.key_name()));
    let columns = index.index_table.columns.iter().map(|column| {
        let kind = catalog.type_of(column.base_type).map_or("text", |found| &found.name);
        format!("{} {kind}{}", column.name, collate(&column.collation))
    });
    let keys = local_index.keys.iter().enumerate().map(|(field, key)| {
        let operator = local_index.exclusion.as_ref().map_or(String::new(), |_| format!(" WITH {}", key.equals));
        format!("{} {}{}{operator}", collated(index, field, ""), key.class, if key.descending { " DESC" } else { "" })
    });
    let keys = Vec::from_iter(keys).join(", ");
    let timing = match (local_index.deferrable, local_index.deferred) {
        (false, _) => "",
        (true, false) => "DEFERRABLE INITIALLY IMMEDIATE",
        (true, true) => "DEFERRABLE INITIALLY DEFERRED",
    };
    let mut sql = format!(
        "CREATE TABLE {index_table} ({}); ALTER TABLE {index_table} REPLICA IDENTITY FULL;",
        Vec::from_iter(columns).join(", ")
    );
    if let Some(method) = &local_index.exclusion {
        let method = quote_name(method);
        sql += &format!("ALTER TABLE {index_table} ADD CONSTRAINT {key} EXCLUDE USING {method} ({keys}) {timing};");
    } else {
        let unique = if index.unique { "UNIQUE" } else { "" };
        let nulls = if local_index.nulls_equal { "NULLS NOT DISTINCT" } else { "" };
        sql += &format!(" CREATE {unique} INDEX {key} ON {index_table} ({keys}) {nulls};");
        if local_index.deferrable {
            sql += &format!("ALTER TABLE {index_table} ADD UNIQUE USING INDEX {key} {timing};");
        }
    }
    if !is_found_by_key(index) {
        sql += &format!("CREATE INDEX ON {index_table} ({});", fingerprint_sql(index, ""));
    }
    sql + &apply_sql(index)
}

pub fn rights_sql(index: &GlobalIndex, table: &Table) -> String {
    let readers = table.readers.iter().map(|name| name.as_deref().map_or("NULL".into(), quote_literal));
    format!(
        "SELECT pgweave.mirror_rights({}, {}, ARRAY[{}]::name[], {});",
        quote_literal(&index.index_table.sql_name()),
        quote_literal(&table.owner),
        Vec::from_iter(readers).join(", "),
        table.row_security
    )
}

fn collate(collation: &Option<String>) -> String {
    collation.as_ref().map_or(String::new(), |name| format!(" COLLATE {name}"))
}

/// A key column with the index's collation, which may differ from the column's.
fn collated(index: &GlobalIndex, field: usize, prefix: &str) -> String {
    let (column, wanted) = (&index.index_table.columns[field], &index.local_index.keys[field].collation);
    let collation = (*wanted != column.collation).then(|| wanted.clone().unwrap_or("pg_catalog.\"default\"".into()));
    format!("{prefix}{}{}", column.name, collate(&collation))
}

/// Whether the keys are unique and never NULL, so that they identify an entry.
fn is_found_by_key(index: &GlobalIndex) -> bool {
    let required = index.required();
    index.unique && (0..index.local_index.keys.len()).all(|field| required.contains(&field))
}

fn fingerprint_sql(index: &GlobalIndex, prefix: &str) -> String {
    let hashed = index.index_table.columns.iter().filter_map(|column| {
        let is_text = column.key_type()?.family() == Family::Text;
        Some(format!("{prefix}{}{}", column.name, if is_text { " COLLATE \"C\"" } else { "" }))
    });
    format!("hash_record_extended(ROW({}), 0)", Vec::from_iter(hashed).join(", "))
}

/// SQL that is true if the index table's row `s` has the same keys as the record `e.entry`, or keys that an exclusion
/// constraint forbids beside those.
fn same_keys_sql(index: &GlobalIndex) -> String {
    let same = index.local_index.keys.iter().enumerate().map(|(field, key)| {
        let (own, theirs) = (collated(index, field, "s."), format!("(e.entry).c{}", field + 1));
        let equal = format!("{own} {} {theirs}", key.equals);
        if index.local_index.nulls_equal { format!("({equal} OR {own} IS NULL AND {theirs} IS NULL)") } else { equal }
    });
    Vec::from_iter(same).join(" AND ")
}

/// Creates `pgweave.apply_ID(secret, removed, added)`. If some entries to remove are missing, it returns them and adds
/// nothing. Equal entries are interchangeable, and each writer has locked a table row of its own, so it can skip locked
/// entries.
fn apply_sql(index: &GlobalIndex) -> String {
    let index_table = index.index_table.sql_name();
    let near = match is_found_by_key(index) {
        true => same_keys_sql(index),
        false => format!("{} = {}", fingerprint_sql(index, "s."), fingerprint_sql(index, "(e.entry).")),
    };
    let insert = insert_sql(index);
    let body = format!(
        "DECLARE missing text[] := '{{}}'; BEGIN PERFORM pgweave.authorize($1); \
         IF cardinality($2) > 0 THEN \
             WITH sought AS MATERIALIZED (SELECT text, copies, ARRAY(\
                 SELECT ctid FROM {index_table} s WHERE {near} AND s.* *= e.entry LIMIT copies FOR UPDATE SKIP LOCKED) AS places \
                 FROM (SELECT text, text::{index_table} AS entry, count(*) AS copies FROM unnest($2) text GROUP BY 1) e), \
             gone AS (DELETE FROM {index_table} WHERE ctid = ANY (ARRAY(SELECT unnest(places) FROM sought))) \
             SELECT ARRAY(SELECT text FROM sought, generate_series(1, copies - cardinality(places))) INTO missing; \
         END IF; \
         IF cardinality(missing) = 0 AND cardinality($3) > 0 THEN {insert} END IF; \
         RETURN missing; END"
    );
    let settings = format!(
        "SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan {}",
        if needs_text_format(index) { TEXT_FORMAT_CLAUSES } else { "" }
    );
    let definition = definer_sql(&settings, &body);
    format!(
        "CREATE FUNCTION pgweave.apply_{}(point, text[], text[]) RETURNS text[] LANGUAGE plpgsql {definition};",
        index.id
    )
}

/// PL/pgSQL that adds the entries in `$3`. Two plain inserts that an exclusion constraint forbids together can wait for
/// each other. `ON CONFLICT` avoids that deadlock, but gives another error under a transaction's snapshot.
fn insert_sql(index: &GlobalIndex) -> String {
    let (index_table, local_index) = (index.index_table.sql_name(), &index.local_index);
    let insert = format!("INSERT INTO {index_table} SELECT * FROM unnest($3::{index_table}[])");
    if local_index.exclusion.is_none() || local_index.deferrable {
        return insert + ";";
    }
    let keys = |row: &str| Vec::from_iter((1..=local_index.keys.len()).map(|at| format!("{row}c{at}"))).join(", ");
    let (names, own, theirs, conflicts) = (keys(""), keys("(e.entry)."), keys("s."), same_keys_sql(index));
    format!(
        "IF current_setting('transaction_isolation') <> 'read committed' THEN {insert}; RETURN missing; END IF; \
         DECLARE added bigint; BEGIN {insert} ON CONFLICT DO NOTHING; GET DIAGNOSTICS added = ROW_COUNT; \
         IF added < cardinality($3) THEN RAISE exclusion_violation USING SCHEMA = 'pgweave', TABLE = '{}', DETAIL = concat((\
             SELECT format('Key ({names})=(%s) conflicts with existing key ({names})=(%s).', concat_ws(', ', {own}), concat_ws(', ', {theirs})) \
             FROM (SELECT text::{index_table} FROM unnest($3) text OFFSET 0) e (entry) \
             JOIN {index_table} s ON {conflicts} AND s.* *<> e.entry LIMIT 1)); END IF; END;",
        index.index_table.name
    )
}

/// A query for the `outputs` of the entries whose first `width` keys equal the parameters, or with `lists`, are among
/// them.
pub fn lookup_sql(index: &GlobalIndex, width: usize, lists: bool, outputs: &[(usize, KeyType)], most: usize) -> String {
    let equal = (0..width).map(|field| {
        let kind = index.index_table.columns[field].key_type().map_or("text", |kind| kind.family().widest().name());
        let value = if lists {
            format!("ANY (${}::pg_catalog.{kind}[])", field + 1)
        } else {
            format!("${}::pg_catalog.{kind}", field + 1)
        };
        format!("{} OPERATOR(pg_catalog.=) {value}", collated(index, field, ""))
    });
    let outputs = outputs.iter().map(|&(field, kind)| key_sql(&index.index_table.columns[field].name, kind));
    let outputs = Vec::from_iter(outputs).join(", ");
    format!(
        "SELECT {outputs} FROM {} WHERE {} LIMIT {most}",
        index.index_table.sql_name(),
        Vec::from_iter(equal).join(" AND ")
    )
}

/// A query that returns, for each entry in `$1` in order, the position of the first entry with the same keys, and the
/// stored entry with those keys and its `xmin`. With `probes`, it scans the index table only for the keys that are taken.
///
/// The conflicts of an exclusion constraint are not transitive. So each entry counts as the first, and a last column lists
/// the positions of the earlier entries that it conflicts with.
pub fn conflicts_sql(index: &GlobalIndex, probes: bool) -> String {
    let index_table = index.index_table.sql_name();
    let is_sought = match probes && !index.local_index.deferrable {
        true => format!("pgweave.is_key_taken({}, text)", quote_literal(&index_table)),
        false => "true".into(),
    };
    let keys = Vec::from_iter((0..index.local_index.keys.len()).map(|field| collated(index, field, "(e.entry).")));
    let (same, hash) = (same_keys_sql(index), index.distribution().key[0].number);
    let (first, earlier) = match index.local_index.exclusion {
        None => (format!("min(n) OVER (PARTITION BY {})", keys.join(", ")), "SELECT 0, NULL::text WHERE false".into()),
        Some(_) => (
            "n".into(),
            format!(
                "SELECT e.n, array_to_string((array_agg(s.n - 1 ORDER BY s.n))[:{MOST_EARLIER}], ',') \
                 FROM given e JOIN (SELECT n, (entry).* FROM given) s ON s.c{hash} = (e.entry).c{hash} AND s.n < e.n AND {same} GROUP BY 1"
            ),
        ),
    };
    format!(
        "WITH given AS MATERIALIZED (\
             SELECT text::{index_table} AS entry, n, {is_sought} AS is_sought FROM unnest($1::text[]) WITH ORDINALITY given (text, n)) \
         SELECT {first} - 1, stored.*, earlier.list FROM given e LEFT JOIN ({earlier}) earlier (later, list) ON later = n \
         LEFT JOIN LATERAL (SELECT concat(s.*), s.xmin FROM {index_table} s WHERE e.is_sought AND {same} LIMIT 1) stored ON true ORDER BY n"
    )
}
