//! Makes stored code read the transaction's time and the client's sequence values, on whichever shard it runs.
//!
//! A shard's `now()` is the time at which it joined the transaction, and its `currval` is a pooled backend's. So each
//! such call in a function, view, policy or the like is wrapped in one of pgweave's: see `txn/clock.sql`. The snapshot and
//! the clients' queries of the system catalogs show the code without the wrapping.

use std::collections::BTreeSet;

use crate::catalog::{Catalog, Difference};
use crate::error::Result;
use crate::placement::ShardSet;
use crate::sql::tree::Name;
use crate::sql::wrapping::with_shared_state;
use crate::sql::{array_text, quote_literal};
use crate::txn::{Transaction, rows_of_each, run_as_own};
use crate::wire::Row;

pub async fn share_state_with_code(txn: &mut Transaction, difference: &Difference<'_>) -> Result<()> {
    let catalog = difference.new;
    let (shards, written) = (catalog.shards(), defaults_used_by_code(catalog));
    let has_new_defaults = || {
        difference.tables().any(|table| written.contains(&table.sql_name()))
            || !written.is_subset(&defaults_used_by_code(difference.old))
    };
    let has_domains = difference.has_code && catalog.snapshot.schema.types.iter().any(|each| each.kind == 'd');
    if !has_domains && !stored_code(difference).any(reads_backend) && (written.is_empty() || !has_new_defaults()) {
        return Ok(());
    }
    let written = array_text(&written);
    for shard in shards.iter() {
        // Bodies come last, since a command for a function's defaults repeats its old body.
        txn.request(shard)?
            .run_text("SELECT * FROM pgweave.backend_readers($1) ORDER BY routine NULLS FIRST", &[&written]);
    }
    for (shard, rows) in shards.iter().zip(rows_of_each(txn, &shards).await?) {
        let script = String::from_iter(rows.iter().filter_map(|row| wrapping_sql(catalog, row)));
        if !script.is_empty() {
            run_as_own(txn, &ShardSet::one(shard), &|_| script.clone()).await?;
        }
    }
    Ok(())
}

fn reads_backend(code: &str) -> bool {
    with_shared_state(code, false, |_| false).is_some()
}

/// The code that may be new.
fn stored_code<'a>(difference: &'a Difference) -> impl Iterator<Item = &'a str> {
    let functions = difference.new.snapshot.schema.functions.iter().filter(|_| difference.has_code);
    let of_tables = difference.tables().flat_map(|table| table.row_expressions().chain(table.definition.as_deref()));
    functions.map(|function| function.source.as_str()).chain(of_tables)
}

/// The tables that have such a default, and that a function writes. A client's own statement is given its defaults.
fn defaults_used_by_code(catalog: &Catalog) -> BTreeSet<String> {
    let functions = catalog.snapshot.schema.functions.iter().filter(|function| !function.source.is_empty());
    let written = BTreeSet::from_iter(functions.flat_map(|function| catalog.effects_of_text(&function.source).writes));
    let tables = written.into_iter().filter_map(|oid| catalog.table(oid));
    let tables = tables.filter(|table| table.columns.iter().filter_map(|it| it.default.as_deref()).any(reads_backend));
    tables.map(|table| table.sql_name()).collect()
}

/// `row` is one of `pgweave.backend_readers`.
fn wrapping_sql(catalog: &Catalog, row: &Row) -> Option<String> {
    let is_shadowed = |name: &str| {
        catalog.functions(&Name { schema: None, name: name.into() }).any(|function| function.schema != "pg_catalog")
    };
    Some(match row.text(0) {
        Some(routine) => {
            let body = with_shared_state(row.text(3)?, true, is_shadowed)?;
            format!("SELECT pgweave.set_source({}, {});", quote_literal(routine), quote_literal(&body))
        }
        None => {
            let command = [row.text(2)?, &with_shared_state(row.text(3)?, false, |_| false)?, row.text(4)?].concat();
            format!("SELECT pgweave.store_code({}, {});", quote_literal(row.text(1)?), quote_literal(&command))
        }
    })
}
