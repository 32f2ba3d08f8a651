//! The pieces of SQL about foreign keys that pgweave's triggers and checks share.

use crate::catalog::{Catalog, DeclaredKey, ForeignKey, Table};
use crate::index::key_events_sql;
use crate::sql::{quote_literal, quote_name};
use crate::statement::KeyEventKind;

pub fn row_sql(row: &str, columns: &[String]) -> String {
    format!("ROW({})", Vec::from_iter(columns.iter().map(|name| format!("{row}.{}", quote_name(name)))).join(", "))
}

/// The condition that the row named `child` refers to the row named `parent`.
pub fn link_sql(link: &ForeignKey, child: &str, parent: &str) -> String {
    let pair = |(at, (own, theirs)): (usize, (&String, &String))| {
        format!("{parent}.{} {} {child}.{}", quote_name(theirs), link.operator(at), quote_name(own))
    };
    Vec::from_iter(link.columns.iter().zip(&link.target_columns).enumerate().map(pair)).join(" AND ")
}

/// The row's tenant: its own distribution key, or that of its top ancestor on this shard.
pub fn tenant_sql(catalog: &Catalog, table: &Table, row: &str) -> String {
    fn columns(catalog: &Catalog, table: &Table, row: &str) -> Vec<String> {
        let Some((parent, from, alias)) = catalog.parent_sql(table, row) else {
            return table.key_sql(&format!("{row}."));
        };
        columns(catalog, parent, &alias).iter().map(|column| format!("(SELECT {column} {from})")).collect()
    }
    format!("ROW({})", columns(catalog, table, row).join(", "))
}

/// The text of an event, as [`crate::statement::KeyEvents::add`] reads it. `values` and `new` are rows.
pub fn event_sql(key: DeclaredKey, kind: KeyEventKind, values: &str, new: Option<&str>) -> String {
    let names = [kind.name(), &key.child.schema, &key.child.name, &key.link.name].map(quote_literal).join(", ");
    format!("concat(ROW({names}, concat({values}), concat({})))", new.unwrap_or("''"))
}

/// A statement that reports references which may leave their tenant. `rest` is the `FROM ... WHERE` of `values`.
///
/// If the key is not lifted, Postgres would next reject such a row, or cascade to it when its parent changes shard.
pub fn crossing_sql(key: DeclaredKey, kind: KeyEventKind, values: &str, rest: &str) -> String {
    if key.link.lifting.is_some() || key.link.deferrable && kind == KeyEventKind::Referenced {
        return key_events_sql(1, &format!("SELECT {} {rest}", event_sql(key, kind, values, None)));
    }
    let refusal = key.refusal_to_cross();
    let [message, hint] = [b'M', b'H'].map(|field| quote_literal(refusal.field(field).unwrap_or_default()));
    let [schema, table, name] = [&key.child.schema, &key.child.name, &key.link.name].map(|name| quote_literal(name));
    // For `explain_missing_parent`.
    let reference = match kind {
        KeyEventKind::Referenced => {
            format!(", SCHEMA = {schema}, TABLE = {table}, CONSTRAINT = {name}, DATATYPE = concat({values})")
        }
        _ => String::new(),
    };
    format!(
        "IF EXISTS (SELECT {rest}) THEN RAISE feature_not_supported USING MESSAGE = {message}, HINT = {hint}{reference}; END IF;"
    )
}

/// A query that returns a row if some row `t` that meets `condition` refers to no row of its own tenant.
pub fn cross_tenant_sql(catalog: &Catalog, key: DeclaredKey, condition: &str) -> String {
    format!(
        "SELECT true FROM {} t WHERE {} IS NOT NULL AND {condition} \
         AND NOT EXISTS (SELECT FROM {} other WHERE {} AND {} IS NOT DISTINCT FROM {}) LIMIT 1",
        key.child.sql_name(),
        row_sql("t", &key.link.columns),
        key.parent.sql_name(),
        link_sql(key.link, "t", "other"),
        tenant_sql(catalog, key.child, "t"),
        tenant_sql(catalog, key.parent, "other")
    )
}
