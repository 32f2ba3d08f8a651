//! DDL in pgweave's own syntax. Shards get plain statements, and the catalog gets the placement.

use std::sync::Arc;

use super::finish::finish_ddl;
use super::placement::{place_tables, transaction_scope};
use super::run::run_ddl;
use crate::catalog::{Catalog, Changes, Layout, PlacementRequest, RelationKind, Spread, Table, TableColumn};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Outcome, pass_notices};
use crate::placement::ShardId;
use crate::sql::command::Isolation;
use crate::sql::extension::{Extension, KeyClause, NewIndex, SpreadClause};
use crate::sql::quote_name;
use crate::sql::tree::Name;
use crate::statement::{Request, Statement, StatementCtx, ask_on, mute_duplicate_triggers, statement_for};
use crate::txn::{Transaction, begin_ddl, set_triggers_off};
use crate::wire::{Arguments, Formats, Oid, Tag};

/// For each foreign key that depends on the primary key of table `$1`, the statements that drop it and add it again.
const FOREIGN_KEYS_TO_PRIMARY: &str = "
    SELECT pg_catalog.format('ALTER TABLE %s DROP CONSTRAINT %I;', conrelid::pg_catalog.regclass, conname),
        pg_catalog.format('ALTER TABLE %s ADD CONSTRAINT %I %s;', conrelid::pg_catalog.regclass, conname, pg_catalog.pg_get_constraintdef(oid))
    FROM pg_catalog.pg_constraint JOIN pg_catalog.pg_index ON indexrelid = conindid
    WHERE contype = 'f' AND conparentid = 0 AND indisprimary AND indrelid = $1 ORDER BY oid";

pub async fn run_definition(
    ctx: &mut StatementCtx<'_>,
    statement: &Arc<Statement>,
    temporary: bool,
    request: Request<'_>,
) -> Result<Outcome> {
    let mut extension = Extension::read(statement.tokens())?;
    if let Some(Extension::Index(index)) = &mut extension {
        imply_placement(ctx, index);
    }
    let tag = match extension {
        Some(Extension::Index(index)) if index.key.spread.is_some() || spans_partitions(ctx, &index) => {
            create_index(ctx, &index).await?;
            if index.is_constraint { "ALTER TABLE" } else { "CREATE INDEX" }
        }
        Some(Extension::Index(index)) if index.has_own_syntax && !index.is_constraint => {
            let plain = statement_for(ctx, &index.plain_sql(), &[]).await?;
            return run_ddl(ctx, &plain, temporary, request).await.map_err(|error| error.without(b'P'));
        }
        None | Some(Extension::Index(_)) => return run_ddl(ctx, statement, temporary, request).await,
        Some(Extension::Table { name, plain, creates, key, indexes }) => {
            define_table(ctx, &name, &plain, creates, key.as_ref(), indexes).await?;
            if creates { "CREATE TABLE" } else { "ALTER TABLE" }
        }
        Some(Extension::Partition { parent, plain, points }) => {
            let base = begin_ddl(ctx.txn).await?;
            run_plain(ctx, &base, &plain).await?;
            let relation = owned_relation(ctx, &parent).await?;
            let requests =
                Vec::from_iter((!points.is_empty()).then_some(PlacementRequest::Split { relation, splits: points }));
            finish_ddl(ctx, &base, Changes { requests, ..Changes::default() }).await.map(|()| "CREATE TABLE")?
        }
        Some(Extension::PrimaryKey { table, key }) => {
            alter_primary_key(ctx, &table, &key).await.map(|()| "ALTER TABLE")?
        }
        Some(Extension::Split { relation, is_index, points }) => {
            let (scope, base) = (transaction_scope(ctx.txn), begin_ddl(ctx.txn).await?);
            let requests =
                vec![PlacementRequest::Split { relation: owned_relation(ctx, &relation).await?, splits: points }];
            place_tables(ctx, base, requests, scope).await?;
            if is_index { "ALTER INDEX" } else { "ALTER TABLE" }
        }
    };
    ctx.out.describe(request.describe, None, request.formats);
    Ok(Outcome::Done(Tag::Word(tag)))
}

/// The relation's OID. Fails unless the current role owns it.
async fn owned_relation(ctx: &mut StatementCtx<'_>, name: &Name) -> Result<Oid> {
    let (sql, name) = ("SELECT $1::pg_catalog.regclass::pg_catalog.oid, pgweave.assert_owner($1)", name.to_string());
    let rows = ask_on(ctx, ShardId::HOME, sql, &[], &Arguments::text(&[&name]), &Formats::Text).await?;
    rows.first().and_then(|row| row.text(0)?.parse().ok()).ok_or_else(|| SqlError::internal("a relation has no OID"))
}

/// Runs SQL on every shard, the home shard first. Only the home shard's notices go to the client.
async fn run_plain(ctx: &mut StatementCtx<'_>, base: &Catalog, sql: &str) -> Result<()> {
    let muted = mute_duplicate_triggers(ctx, &base.shards()).await?;
    ctx.txn.rows_on(ShardId::HOME, sql).await.map_err(|error| error.without(b'P'))?;
    pass_notices(ctx);
    ctx.txn.run_on(&base.shards().without(ShardId::HOME), sql).await?;
    ctx.txn.notices.clear();
    set_triggers_off(ctx.txn, &muted, false).await
}

async fn define_table(
    ctx: &mut StatementCtx<'_>,
    name: &Name,
    plain: &str,
    creates: bool,
    key: Option<&KeyClause>,
    indexes: Vec<NewIndex>,
) -> Result<()> {
    let base = begin_ddl(ctx.txn).await?;
    run_plain(ctx, &base, plain).await?;
    let table = owned_relation(ctx, name).await?;
    if creates && base.table(table).is_some() {
        return Ok(());
    }
    let requests = Vec::from_iter(key.and_then(|key| key_request(ctx.txn, table, key)));
    finish_ddl(ctx, &base, Changes { requests, ..Changes::default() }).await?;
    for mut index in indexes {
        ctx.refresh().await?;
        imply_placement(ctx, &mut index);
        create_index(ctx, &index).await?;
    }
    Ok(())
}

fn default_buckets(txn: &Transaction) -> Option<u32> {
    txn.settings.current.get("pgweave.bucket_count")?.parse().ok()
}

fn key_request(txn: &Transaction, table: Oid, key: &KeyClause) -> Option<PlacementRequest> {
    let (mut columns, descending) =
        (key.labels(), key.elements.iter().map(|each| each.descending == Some(true)).collect());
    let spread = match key.spread.clone()? {
        SpreadClause::Range(splits) => Spread::Range { descending, splits },
        SpreadClause::Hash { columns: hashed, buckets } => {
            columns.truncate(hashed);
            Spread::Hash { buckets: buckets.or(default_buckets(txn)) }
        }
    };
    Some(PlacementRequest::Key { table, key: columns, spread })
}

/// `ALTER PRIMARY KEY`. As in CockroachDB, the old key stays unique.
async fn alter_primary_key(ctx: &mut StatementCtx<'_>, name: &Name, key: &KeyClause) -> Result<()> {
    let (base, oid) = (begin_ddl(ctx.txn).await?, owned_relation(ctx, name).await?);
    let old = base.table(oid).and_then(|table| table.uniques.iter().find(|unique| unique.primary));
    let list = |columns: &[String]| Vec::from_iter(columns.iter().map(|column| quote_name(column))).join(", ");
    let new = list(&key.labels());
    match old {
        Some(old) if old.columns == key.labels() => {}
        Some(old) => {
            let (constraint, kept) = (quote_name(&old.name), list(&old.columns));
            let sql = format!(
                "ALTER TABLE {name} DROP CONSTRAINT {constraint}, ADD CONSTRAINT {constraint} PRIMARY KEY ({new}), ADD UNIQUE ({kept})"
            );
            let given = Arguments::text(&[&oid.to_string()]);
            let links = ask_on(ctx, ShardId::HOME, FOREIGN_KEYS_TO_PRIMARY, &[], &given, &Formats::Text).await?;
            let all = |column| String::from_iter(links.iter().filter_map(|row| row.text(column)));
            run_plain(ctx, &base, &format!("{}{sql}; {}", all(0), all(1))).await?;
        }
        None => run_plain(ctx, &base, &format!("ALTER TABLE {name} ADD PRIMARY KEY ({new})")).await?,
    }
    finish_ddl(ctx, &base, Changes { requests: Vec::from_iter(key_request(ctx.txn, oid, key)), ..Changes::default() })
        .await
}

/// Whether the index is unique and lacks a partition column of its distributed table. Postgres would refuse such an
/// index, so only the global index enforces it.
fn spans_partitions(ctx: &StatementCtx<'_>, index: &NewIndex) -> bool {
    let lacks = |table: &&Arc<Table>| {
        table.partition_key.iter().any(|column| index.key.elements.iter().all(|each| !each.is_column(column)))
    };
    let is_partitioned = |table: &&Arc<Table>| {
        table.kind == RelationKind::Partitioned && table.parent.is_none() && table.distribution().is_some()
    };
    let table = ctx.names.resolver().table(&index.table).filter(is_partitioned);
    index.unique && table.is_some_and(|table| ctx.names.catalog.tree(table).iter().any(lacks))
}

/// Makes a plain index global if a `PRIMARY KEY` clause has placed its table, as YugabyteDB and CockroachDB do. An index that
/// starts with the distribution key already has each value's entries on one shard.
pub fn imply_placement(ctx: &mut StatementCtx<'_>, index: &mut NewIndex) {
    let is_plain = index.key.spread.is_none() && !index.stays_local && !index.is_constraint;
    let is_meant = |table: &&Arc<Table>| ctx.names.catalog.map.is_placed_by_primary_key(&table.schema, &table.name);
    let Some(table) = ctx.names.resolver().table(&index.table).filter(|_| is_plain).filter(is_meant) else { return };
    let Some(distribution) = table.distribution() else { return };
    let width = if distribution.group.order.is_some() { 1 } else { distribution.key.len() };
    let leads = |key: &TableColumn| index.key.elements.iter().take(width).any(|each| each.is_column(&key.name));
    // Postgres has an error for a concurrent build on a partitioned table.
    let is_unbuildable = index.concurrently && table.kind == RelationKind::Partitioned;
    if table.key_columns().take(width).all(leads) || is_unbuildable || spans_partitions(ctx, index) {
        return;
    }
    let may_miss_rows = ctx.txn.isolation() > Isolation::ReadCommitted && !index.concurrently;
    if may_miss_rows && ctx.txn.cluster.catalog().table(table.oid).is_some() {
        let notice = "the index is local, since only a READ COMMITTED transaction can build a global one";
        return ctx.out.put_notice("NOTICE", SqlState::SUCCESSFUL_COMPLETION, notice);
    }
    index.make_global();
    index.is_implied = true;
}

async fn create_index(ctx: &mut StatementCtx<'_>, index: &NewIndex) -> Result<()> {
    let base = begin_ddl(ctx.txn).await?;
    ctx.refresh().await?;
    let Some((table, name)) = name_index(ctx, index).await? else { return Ok(()) };
    let spans_partitions = spans_partitions(ctx, index);
    run_plain(ctx, &base, &index.sql(&name, !spans_partitions)).await?;
    let is_global = index.key.spread.is_some() || spans_partitions;
    let requests = Vec::from_iter(is_global.then(|| index_request(ctx, index, table, name, None)));
    finish_ddl(ctx, &base, Changes { requests, ..Changes::default() }).await
}

/// The index's table and name. `None` if `IF NOT EXISTS` skips it.
pub async fn name_index(ctx: &mut StatementCtx<'_>, index: &NewIndex) -> Result<Option<(Oid, String)>> {
    let table = owned_relation(ctx, &index.table).await?;
    let sql = format!(
        "SELECT relname FROM pg_catalog.pg_class WHERE relnamespace = (SELECT relnamespace FROM pg_catalog.pg_class WHERE oid = {table})"
    );
    let rows = ask_on(ctx, ShardId::HOME, &sql, &[], &Arguments::default(), &Formats::Text).await?;
    let building = &ctx.names.catalog.map.indexes;
    let is_taken = |name: &str| {
        rows.iter().any(|row| row.text(0) == Some(name))
            || building.iter().any(|entry| entry.builder.is_some() && entry.name == name)
    };
    let name = index.chosen_name(is_taken);
    let message = format!("relation \"{name}\" already exists");
    match (is_taken(&name), index.if_not_exists) {
        (false, _) => return Ok(Some((table, name))),
        (true, false) => return Err(SqlError::new(SqlState::DUPLICATE_TABLE, message)),
        (true, true) => ctx.out.put_notice("NOTICE", SqlState::DUPLICATE_TABLE, &format!("{message}, skipping")),
    }
    Ok(None)
}

pub fn index_request(
    ctx: &StatementCtx<'_>,
    index: &NewIndex,
    table: Oid,
    name: String,
    builder: Option<i32>,
) -> PlacementRequest {
    let (layout, splits) = match index.key.spread.clone() {
        Some(SpreadClause::Range(splits)) => (Layout::Range, splits),
        Some(SpreadClause::Hash { columns, buckets }) => {
            (Layout::Hash { columns, buckets: buckets.or(default_buckets(ctx.txn)) }, Vec::new())
        }
        None => (Layout::Hash { columns: index.key.elements.len(), buckets: None }, Vec::new()),
    };
    let (is_implied, spans_partitions) = (index.is_implied, spans_partitions(ctx, index));
    PlacementRequest::Index { table, name, layout, splits, is_implied, spans_partitions, builder }
}
