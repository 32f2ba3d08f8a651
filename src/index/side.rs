//! Side tables: making them, changing them, and reading them. Only pgweave's own login can write one.

use super::capture::needs_styles;
use super::script::{STYLES, definer_sql};
use crate::catalog::{Catalog, GlobalIndex, Table};
use crate::placement::Family;
use crate::sql::{quote_literal, quote_name};

pub fn create_index_table_sql(catalog: &Catalog, index: &GlobalIndex) -> String {
    let (side, local_index, key) = (index.index_table.sql_name(), &index.local_index, quote_name(&index.key_name()));
    let columns = index.index_table.columns.iter().map(|column| {
        let kind = catalog.type_of(column.base_type).map_or("text", |found| &found.name);
        format!("{} {kind}{}", column.name, collate(&column.collation))
    });
    let keys = local_index.keys.iter().enumerate().map(|(field, key)| {
        format!("{} {}{}", collated(index, field, ""), key.class, if key.descending { " DESC" } else { "" })
    });
    let mut sql = format!(
        "CREATE TABLE {side} ({}); ALTER TABLE {side} REPLICA IDENTITY FULL; CREATE {} INDEX {key} ON {side} ({}) {};",
        Vec::from_iter(columns).join(", "),
        if index.unique { "UNIQUE" } else { "" },
        Vec::from_iter(keys).join(", "),
        if local_index.nulls_equal { "NULLS NOT DISTINCT" } else { "" }
    );
    if local_index.deferrable {
        let when = if local_index.deferred { "DEFERRED" } else { "IMMEDIATE" };
        sql += &format!("ALTER TABLE {side} ADD UNIQUE USING INDEX {key} DEFERRABLE INITIALLY {when};");
    }
    if !is_found_by_key(index) {
        sql += &format!("CREATE INDEX ON {side} ({});", fingerprint_sql(index, ""));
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

/// A key's column under the index's collation, which need not be its own.
fn collated(index: &GlobalIndex, field: usize, prefix: &str) -> String {
    let (column, wanted) = (&index.index_table.columns[field], &index.local_index.keys[field].collation);
    let collation = (*wanted != column.collation).then(|| wanted.clone().unwrap_or("pg_catalog.\"default\"".into()));
    format!("{prefix}{}{}", column.name, collate(&collation))
}

/// Its keys are never NULL, and tell its entries apart.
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

/// The keys of the side table's row `s` equal those of the record `e.entry`.
fn same_keys_sql(index: &GlobalIndex) -> String {
    let same = index.local_index.keys.iter().enumerate().map(|(field, key)| {
        let (own, theirs) = (collated(index, field, "s."), format!("(e.entry).c{}", field + 1));
        let equal = format!("{own} {} {theirs}", key.equals);
        if index.local_index.nulls_equal { format!("({equal} OR {own} IS NULL AND {theirs} IS NULL)") } else { equal }
    });
    Vec::from_iter(same).join(" AND ")
}

/// `pgweave.apply_ID(secret, removed, added)` gives those to be removed that it did not find, and then adds none.
/// Equal entries are interchangeable, and each writer has locked a row of its own, so it need not wait for one.
fn apply_sql(index: &GlobalIndex) -> String {
    let side = index.index_table.sql_name();
    let near = match is_found_by_key(index) {
        true => same_keys_sql(index),
        false => format!("{} = {}", fingerprint_sql(index, "s."), fingerprint_sql(index, "(e.entry).")),
    };
    let body = format!(
        "DECLARE missing text[] := '{{}}'; BEGIN PERFORM pgweave.authorize($1); \
         IF cardinality($2) > 0 THEN \
             WITH sought AS MATERIALIZED (SELECT text, copies, ARRAY(\
                 SELECT ctid FROM {side} s WHERE {near} AND s.* *= e.entry LIMIT copies FOR UPDATE SKIP LOCKED) AS places \
                 FROM (SELECT text, text::{side} AS entry, count(*) AS copies FROM unnest($2) text GROUP BY 1) e), \
             gone AS (DELETE FROM {side} WHERE ctid = ANY (ARRAY(SELECT unnest(places) FROM sought))) \
             SELECT ARRAY(SELECT text FROM sought, generate_series(1, copies - cardinality(places))) INTO missing; \
         END IF; \
         IF cardinality(missing) = 0 AND cardinality($3) > 0 THEN INSERT INTO {side} SELECT * FROM unnest($3::{side}[]); END IF; \
         RETURN missing; END"
    );
    let settings = format!(
        "SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan {}",
        if needs_styles(index) { STYLES } else { "" }
    );
    let definition = definer_sql(&settings, &body);
    format!(
        "CREATE FUNCTION pgweave.apply_{}(point, text[], text[]) RETURNS text[] LANGUAGE plpgsql {definition};",
        index.id
    )
}

/// The `outputs` of the entries whose first `width` keys are the parameters, or with `lists`, are among them.
pub fn lookup_sql(index: &GlobalIndex, width: usize, lists: bool, outputs: &[usize], most: usize) -> String {
    let equal = (0..width).map(|field| {
        let kind = index.index_table.columns[field].key_type().map_or("text", |kind| kind.family().widest().name());
        let value = if lists {
            format!("ANY (${}::pg_catalog.{kind}[])", field + 1)
        } else {
            format!("${}::pg_catalog.{kind}", field + 1)
        };
        format!("{} OPERATOR(pg_catalog.=) {value}", collated(index, field, ""))
    });
    let outputs =
        Vec::from_iter(outputs.iter().map(|&field| index.index_table.columns[field].name.as_str())).join(", ");
    format!(
        "SELECT {outputs} FROM {} WHERE {} LIMIT {most}",
        index.index_table.sql_name(),
        Vec::from_iter(equal).join(" AND ")
    )
}

/// For each entry in `$1`, in order: the position of the first with its keys, and the stored entry that has them.
pub fn holders_sql(index: &GlobalIndex) -> String {
    let side = index.index_table.sql_name();
    let keys = Vec::from_iter((0..index.local_index.keys.len()).map(|field| collated(index, field, "(e.entry).")));
    format!(
        "SELECT min(n) OVER (PARTITION BY {}) - 1, (SELECT concat(s.*) FROM {side} s WHERE {} LIMIT 1) \
         FROM (SELECT text::{side} AS entry, n FROM unnest($1::text[]) WITH ORDINALITY given (text, n) OFFSET 0) e ORDER BY n",
        keys.join(", "),
        same_keys_sql(index)
    )
}
