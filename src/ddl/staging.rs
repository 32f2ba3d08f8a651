//! Turns a new placement into an online move that leads to it, so that the table stays in use. See
//! `catalog/staging.rs`.

use std::sync::Arc;

use crate::catalog::{Catalog, Table, before_spreading};
use crate::error::{Result, Retry};
use crate::moves::{new_job, number};
use crate::sql::{array_text, quote_literal};
use crate::txn::Transaction;

/// The size of the largest table whose rows pgweave takes to the home shard without being asked to.
pub const MOST_GATHERED: u64 = 10 << 30;

pub fn move_purpose(verb: &str, tables: &[&Arc<Table>]) -> String {
    let mut names = tables.iter().filter(|table| table.parent.is_none()).map(|table| table.name.as_str());
    format!("{verb} {}{}", names.next().unwrap_or("ranges"), if names.next().is_some() { " and others" } else { "" })
}

/// If the rows can move online, returns an intermediate catalog with a job that leads to `new`. Otherwise returns
/// `new`.
pub async fn stage_catalog(txn: &mut Transaction, base: &Catalog, new: Catalog) -> Result<Catalog> {
    let moving = |catalog: &Catalog| catalog.map.groups.iter().map(|group| group.moving().count()).sum::<usize>();
    let tables = Vec::from_iter(new.placed_anew(base).filter(|table| table.distribution().is_some()));
    let (mut map, purpose) = match before_spreading(&new, base) {
        _ if moving(&new) > moving(base) && tables.is_empty() => {
            let resumes = new.map.groups.iter().any(|group| group.joins.is_some() && group.moving().next().is_some());
            (new.map.clone(), if resumes { "go on distributing".into() } else { move_purpose("split", &[]) })
        }
        Some(map) if heap_sizes(txn, base, &tables).await? > 0 => (map, move_purpose("distribute", &tables)),
        _ => return Ok(new),
    };
    if map.job.replace(new_job(txn, base, purpose)).is_some() {
        return Err(Retry::MoveUnderWay.into());
    }
    Catalog::new(new.version, map, new.snapshot.clone())
}

pub async fn heap_sizes(txn: &mut Transaction, catalog: &Catalog, tables: &[&Arc<Table>]) -> Result<u64> {
    let names = quote_literal(&array_text(tables.iter().map(|table| table.sql_name())));
    let sql = format!(
        "SELECT pg_catalog.sum(pg_catalog.pg_relation_size(each)) FROM pg_catalog.unnest({names}::pg_catalog.regclass[]) each"
    );
    let replies = txn.run_on(&catalog.shards(), &sql).await?;
    Ok(replies.iter().flatten().flat_map(|reply| &reply.rows).map(|row| number(row, 0)).sum())
}
