//! The dry run of `pgweave.distribute_by`: what the call would do to each table.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde::Serialize;

use super::finish::reconcile_catalog;
use super::summary::crossing_keys;
use crate::catalog::{
    Catalog, Changes, ColocatedBy, ColumnRequest, Placement, PlacementRequest, RelationKind, Rule, Table,
};
use crate::error::Result;
use crate::moves::number;
use crate::placement::{ShardId, ShardSet};
use crate::sql::array_text;
use crate::statement::StatementCtx;
use crate::txn::{Transaction, rows_of_each};
use crate::wire::Oid;

#[derive(Serialize)]
pub struct PlannedTable {
    relation: String,
    schema: String,
    /// As in `pgweave.tables`.
    placement: &'static str,
    key: Option<Vec<String>>,
    reason: String,
    rows_to_move: u64,
    crossing_keys: Vec<String>,
    global_indexes: Vec<String>,
}

/// Lists the tables on the search path, and any others that the call would place.
pub async fn preview(ctx: &mut StatementCtx<'_>, old: &Catalog, request: ColumnRequest) -> Result<Vec<PlannedTable>> {
    let requests = vec![PlacementRequest::Family(request.clone())];
    let mut changes = Changes { requests, is_preview: true, ..Changes::default() };
    let (new, _) = reconcile_catalog(ctx, old, old.snapshot.clone(), &mut changes).await?;
    let is_listed = |table: &&Arc<Table>| {
        let is_root = matches!(table.kind, RelationKind::Table | RelationKind::Partitioned) && table.parent.is_none();
        is_root && (request.schemas.contains(&table.schema) || !new.is_placed_as_in(old, table))
    };
    let mut tables = Vec::from_iter(new.tables().filter(is_listed));
    tables.sort_by_key(|table| (&table.schema, &table.name));
    let changed = Vec::from_iter(tables.iter().copied().filter(|table| !new.is_placed_as_in(old, table)));
    let (counts, referrers) = (rows_to_move(ctx.txn, old, &new, &changed).await?, placed_referrers(&new));
    let plan = |table: &Arc<Table>| PlannedTable {
        relation: table.name.clone(),
        schema: table.schema.clone(),
        placement: match &table.placement {
            Placement::Local => "local",
            Placement::Reference => "reference",
            Placement::Undeclared => "undeclared",
            Placement::Distributed(distribution) => match distribution.rule {
                Rule::Hash => "hash",
                Rule::Range(_) => "range",
                Rule::Child { .. } => "follower",
            },
        },
        key: table.distribution().map(|_| table.key_columns().map(|column| column.name.clone()).collect()),
        reason: match table.placement != Placement::Local && new.is_placed_as_in(old, table) {
            true => "is already placed so".into(),
            false => reason(&new, table, &request, referrers.get(&table.oid).map_or(&[], Vec::as_slice)),
        },
        rows_to_move: counts.get(&table.oid).copied().unwrap_or(0),
        crossing_keys: Vec::from_iter(BTreeSet::from_iter(crossing_keys(&new, table).into_iter().map(String::from))),
        global_indexes: new.indexes_of(table).iter().map(|index| index.local_index.name.clone()).collect(),
    };
    Ok(tables.into_iter().map(plan).collect())
}

/// A placed table, and the columns of one of its foreign keys.
type Referrer<'a> = (&'a Table, &'a [String]);

fn placed_referrers(catalog: &Catalog) -> HashMap<Oid, Vec<Referrer<'_>>> {
    let mut found = HashMap::<_, Vec<Referrer>>::new();
    for table in catalog.tables().filter(|table| table.placement != Placement::Local) {
        for link in table.foreign_keys.iter().filter(|link| link.target != table.oid) {
            found.entry(link.target).or_default().push((catalog.root(table), &link.columns));
        }
    }
    found
}

fn reason(catalog: &Catalog, table: &Table, request: &ColumnRequest, referrers: &[Referrer]) -> String {
    let column = &request.column;
    let by_column = referrers.iter().find(|(_, columns)| *columns == std::slice::from_ref(column));
    let is_beside = |link| matches!(catalog.colocated_by(table, link), Some(ColocatedBy::Key | ColocatedBy::Parent));
    let mut links = table.foreign_keys.iter().filter(|link| link.target != table.oid && is_beside(link));
    let parent = links.find_map(|link| Some((catalog.table(link.target)?, &link.name)));
    match (&table.placement, referrers.first()) {
        _ if request.except.contains(&table.oid) => "is left out".into(),
        (Placement::Distributed(_), _) => match (by_column, parent) {
            _ if table.is_key(column) => format!("has the column {column}"),
            (Some((other, _)), _) => format!("{}.{column} refers to it", other.name),
            (None, Some((parent, link))) => format!("refers to {} by {link}", parent.name),
            (None, None) => "inheritance links it to a distributed table".into(),
        },
        (Placement::Reference, Some((other, _))) => format!("{} refers to it", other.name),
        (_, Some((other, _))) => format!("{} refers to it, but it is too large, too busy or unfit to copy", other.name),
        _ if table.is_in_extension => "belongs to an extension".into(),
        _ => format!("lacks the column {column}, and no foreign key places it"),
    }
}

/// The rows of each table that would leave their shard, or be copied to the others.
async fn rows_to_move(
    txn: &mut Transaction,
    old: &Catalog,
    new: &Catalog,
    tables: &[&Arc<Table>],
) -> Result<HashMap<Oid, u64>> {
    let connection = txn.request(ShardId::HOME)?;
    tables.iter().for_each(|table| connection.run_text("SELECT pgweave.assert_owner($1)", &[&table.sql_name()]));
    connection.finish().await.map_err(|error| error.without(b'W'))?;
    let mut counts = HashMap::new();
    for shard in new.shards().iter() {
        let is_held = |table: &&&Arc<Table>| {
            let was = old.table(table.oid).map(|was| &was.placement);
            shard == ShardId::HOME || matches!(was, Some(Placement::Distributed(_) | Placement::Undeclared))
        };
        let (held, connection) = (Vec::from_iter(tables.iter().filter(is_held)), txn.request(shard)?);
        for table in &held {
            let (condition, share) = match table.placement {
                Placement::Reference => ("true".into(), 1.0),
                _ => (format!("NOT {}", new.belongs_sql(table, "t", shard)), 1.0 - 1.0 / new.shards().len() as f64),
            };
            let read = array_text(new.lineage(table).map(|each| each.sql_name()));
            connection.run_text("SELECT pgweave.estimate_rows($1, $2, $3)", &[&read, &condition, &share.to_string()]);
        }
        let rows = rows_of_each(txn, &ShardSet::one(shard)).await?;
        for (table, row) in held.into_iter().zip(rows.iter().flatten()) {
            *counts.entry(table.oid).or_default() += number(row, 0);
        }
    }
    Ok(counts)
}
