//! Adds up the shards' sizes and statistics of the placed tables, for the functions in `totals.sql`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::catalog::{Catalog, Placement, Table, Totals};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::calls::first_arguments;
use crate::sql::tree::ConstantValue;
use crate::sql::{Tokens, array_text};
use crate::statement::{StatementCtx, ask_on};
use crate::txn::{rows_of_each, supply_view_rows};
use crate::wire::{Arguments, Formats, Oid, Row};

/// How many settings hold one kind of totals. `pgweave.totals` has the same number.
const SETTINGS: Oid = 32;
/// The largest `relpages`.
const MOST_PAGES: i64 = i32::MAX as i64;

/// The tables that the names in `$1` stand for, or whose index or TOAST relation they do.
const NAMED_TABLES: &str = "
    SELECT CASE WHEN c.relkind = 't' THEN (SELECT oid FROM pg_catalog.pg_class WHERE reltoastrelid = c.oid) ELSE c.oid END
    FROM pg_catalog.unnest($1::pg_catalog.text[]) name,
        LATERAL (SELECT CASE WHEN name ~ '^[0-9]+$' THEN name::pg_catalog.oid ELSE pg_catalog.to_regclass(name)::pg_catalog.oid END) named (oid)
    LEFT JOIN pg_catalog.pg_index ON indexrelid = named.oid JOIN pg_catalog.pg_class c ON c.oid = coalesce(indrelid, named.oid)";

type Figures = Map<String, Value>;

/// One relation of a table: the table itself, an index, or a TOAST relation.
#[derive(Default)]
struct MeasuredPart {
    /// On the home shard.
    oid: Option<Oid>,
    figures: Figures,
}

/// A table's relations, by the names that `pgweave.measure` gives them.
type MeasuredParts = BTreeMap<String, MeasuredPart>;

pub async fn supply_totals(ctx: &mut StatementCtx<'_>, totals: Totals, tokens: Tokens<'_>) -> Result<()> {
    let catalog = ctx.names.catalog.clone();
    if totals == Totals::DatabaseSize {
        let sql = "SELECT pg_catalog.pg_database_size(pg_catalog.current_database())";
        let answers = ask_each(ctx, &catalog.shards().without(ShardId::HOME), sql, |_| Vec::new()).await?;
        let size: i64 = answers.iter().filter_map(|rows| rows.first()?.text(0)?.parse::<i64>().ok()).sum();
        return supply_view_rows(ctx.txn, totals.name(), &size);
    }
    let named = if totals == Totals::Sizes { named_tables(ctx, tokens).await? } else { None };
    let is_wanted = |table: &&Arc<Table>| {
        let is_spread = match table.placement {
            Placement::Local => false,
            Placement::Reference => matches!(totals, Totals::Counters | Totals::Blocks),
            _ => true,
        };
        is_spread && named.as_ref().is_none_or(|named| named.contains(&table.oid))
    };
    let mut tables = Vec::from_iter(catalog.tables().filter(is_wanted));
    let indexes = catalog.indexes().filter(|index| named.as_ref().is_none_or(|named| named.contains(&index.table)));
    tables.extend(indexes.map(|index| &index.index_table));

    let mut measured = measure(ctx, totals, &tables).await?;
    add_index_tables(&catalog, totals, &mut measured);
    store(ctx, totals, measured.into_values().flat_map(BTreeMap::into_values), named.is_some());
    Ok(())
}

/// The tables whose sizes the statement asks for, if each of its calls names one with a literal.
async fn named_tables(ctx: &mut StatementCtx<'_>, tokens: Tokens<'_>) -> Result<Option<BTreeSet<Oid>>> {
    let functions = Totals::FUNCTIONS.iter().filter(|(_, totals)| *totals == Totals::Sizes);
    let name = |span| match tokens.constant(span)?.value {
        ConstantValue::String { token } => tokens.string(token).map(String::from),
        _ => None,
    };
    let names = functions.flat_map(|(function, _)| first_arguments(tokens, function)).map(name);
    let Some(names) = names.collect::<Option<Vec<String>>>() else { return Ok(None) };
    let names = Arguments::text(&[&array_text(names)]);
    let rows = ask_on(ctx, ShardId::HOME, NAMED_TABLES, &[], &names, &Formats::Text).await?;
    Ok(Some(rows.iter().filter_map(|row| row.text(0)?.parse().ok()).collect()))
}

/// The figures of each table, by its OID in the catalog.
async fn measure(
    ctx: &mut StatementCtx<'_>,
    totals: Totals,
    tables: &[&Arc<Table>],
) -> Result<BTreeMap<Oid, MeasuredParts>> {
    let mut shards = if tables.is_empty() { ShardSet::default() } else { ctx.names.catalog.shards() };
    // Many tools read all of `pg_class` without a use for its estimates, so those must not need every shard.
    for shard in Vec::from_iter(shards.iter().filter(|&shard| totals == Totals::Estimates && shard != ShardId::HOME)) {
        let cluster = ctx.txn.cluster.clone();
        if !cluster.shard(shard).lease.is_up() && !ctx.txn.joined().contains(shard) {
            let name = cluster.shard(shard).name();
            let message = format!("the estimates in pg_class leave out shard \"{name}\", which is down");
            ctx.out.put_notice("WARNING", SqlState::WARNING, &message);
            shards = shards.without(shard);
        }
    }
    let (schemas, names) =
        (array_text(tables.iter().map(|it| &it.schema)), array_text(tables.iter().map(|it| &it.name)));
    let arguments =
        |shard| vec![totals.name().into(), schemas.clone(), names.clone(), (shard == ShardId::HOME).to_string()];
    let answers = ask_each(ctx, &shards, "SELECT * FROM pgweave.measure($1, $2, $3, $4)", arguments).await?;

    let mut measured = BTreeMap::<Oid, MeasuredParts>::new();
    for (shard, row) in shards.iter().zip(&answers).flat_map(|(shard, rows)| rows.iter().map(move |row| (shard, row))) {
        let table = row.text(0).and_then(|owner| tables.get(owner.parse::<usize>().ok()?));
        let (Some(table), Some(part)) = (table, row.text(1)) else { continue };
        let mut figures: Figures = serde_json::from_str(row.text(3).unwrap_or("{}")).map_err(SqlError::internal)?;
        let part = measured.entry(table.oid).or_default().entry(part.into()).or_default();
        if shard == ShardId::HOME {
            part.oid = row.text(2).and_then(|oid| oid.parse().ok());
        } else if table.placement == Placement::Reference && totals == Totals::Counters {
            // Every copy has the same writes, but reads of its own.
            figures.retain(|name, _| name.contains("seq_") || name.contains("idx_"));
        }
        figures.iter().for_each(|(name, value)| add(&mut part.figures, name, value));
    }
    Ok(measured)
}

/// Runs a query on all of the shards at once, inside the transaction on those that have joined it.
async fn ask_each(
    ctx: &mut StatementCtx<'_>,
    shards: &ShardSet,
    sql: &str,
    arguments: impl Fn(ShardId) -> Vec<String>,
) -> Result<Vec<Vec<Row>>> {
    for shard in shards.iter() {
        ctx.txn.borrow_connection(shard).await?;
    }
    for shard in shards.iter() {
        ctx.txn.request(shard)?.run_text(sql, &Vec::from_iter(arguments(shard).iter().map(String::as_str)));
    }
    let answers = rows_of_each(ctx.txn, shards).await?;
    ctx.txn.return_borrowed();
    Ok(answers)
}

/// A time is the latest of any shard's. So is a count of vacuums or analyses, since one command runs on every shard.
fn add(figures: &mut Figures, name: &str, value: &Value) {
    let Some(known) = figures.get_mut(name) else {
        figures.insert(name.into(), value.clone());
        return;
    };
    match (known.as_i64().zip(value.as_i64()), known.as_f64().zip(value.as_f64())) {
        (Some((a, b)), _) if name.ends_with("_count") => *known = a.max(b).into(),
        (Some((a, b)), _) => *known = a.saturating_add(b).into(),
        (_, Some((a, b))) => *known = (a + b).into(),
        _ if known.is_null() || known.as_str() < value.as_str() => *known = value.clone(),
        _ => {}
    }
}

/// Counts each global index's table as part of that index.
fn add_index_tables(catalog: &Catalog, totals: Totals, measured: &mut BTreeMap<Oid, MeasuredParts>) {
    for index in catalog.indexes() {
        let (Some(stored), Some(parts)) = (measured.remove(&index.index_table.oid), measured.get_mut(&index.table))
        else {
            continue;
        };
        let own = format!("index {}", index.local_index.name);
        let mut add_to = |part: &str, name: &str, value: &Value| {
            parts.get_mut(part).into_iter().for_each(|part| add(&mut part.figures, name, value))
        };
        for (part, MeasuredPart { figures, .. }) in &stored {
            for (name, value) in figures {
                match (totals, part.as_str(), name.as_str()) {
                    (Totals::Sizes, "table", "pg_total_relation_size") => {
                        ["main fork", "pg_table_size", name].iter().for_each(|name| add_to(&own, name, value));
                        ["pg_indexes_size", name].iter().for_each(|name| add_to("table", name, value));
                    }
                    (Totals::Estimates, _, "relpages") => add_to(&own, name, value),
                    (Totals::Counters | Totals::Blocks, ..) if part.starts_with("index ") => add_to(&own, name, value),
                    _ => {}
                }
            }
        }
    }
}

/// With `is_partial`, other relations keep their totals, which an open cursor may still read.
fn store(ctx: &mut StatementCtx<'_>, totals: Totals, parts: impl Iterator<Item = MeasuredPart>, is_partial: bool) {
    let mut lines = vec![BTreeMap::new(); SETTINGS as usize];
    for MeasuredPart { oid, mut figures } in parts {
        if figures.remove("analyzed_count") == Some(0.into()) {
            figures.remove("reltuples");
        }
        // The home shard's own value is then the same.
        figures.retain(|_, value| !value.is_null() && value.as_i64() != Some(0));
        for (_, pages) in figures.iter_mut().filter(|(name, _)| totals == Totals::Estimates && *name != "reltuples") {
            *pages = pages.as_i64().map(|pages| pages.min(MOST_PAGES)).into();
        }
        if let Some(oid) = oid {
            lines[(oid % SETTINGS) as usize].insert(oid.to_string(), Value::from(figures).to_string());
        }
    }
    for (number, mut lines) in lines.into_iter().enumerate() {
        let name = format!("pgweave.{}_{number}", totals.name());
        let old = ctx.txn.settings.current.get(&name);
        for (oid, figures) in
            old.filter(|_| is_partial).iter().flat_map(|old| old.lines()).filter_map(|it| it.split_once(' '))
        {
            lines.entry(oid.into()).or_insert_with(|| figures.into());
        }
        if old.is_some() || !lines.is_empty() {
            let text = String::from_iter(lines.iter().map(|(oid, figures)| format!("\n{oid} {figures}")));
            ctx.txn.settings.set(&name, Some(&text), true);
        }
    }
}
