//! Fires the `BEFORE ROW` triggers of intercepted rows, and writes each row with a statement of its own.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use super::call::{fire_chain, may_write};
use super::events::{InterceptedRow, RowChange, TakenEvents, operation_name, set_in_write};
use crate::bind::{RowClauses, WriteTarget, row_id_sql};
use crate::catalog::{Catalog, Table, TableColumn, Trigger};
use crate::error::{Result, SqlError, SqlState};
use crate::exec::{ClientSink, run_nested};
use crate::index::{keys_in, place_keys};
use crate::placement::{ShardId, ShardSet};
use crate::routine::settings::CallSettings;
use crate::routine::value::{Datum, Parameters};
use crate::sql::quote_name;
use crate::statement::{Request, Statement, StatementCtx, StatementSource, describe_statement, statement_for};
use crate::txn::rows_of_each;
use crate::value::record_fields;
use crate::wire::oid::{TEXT, TID};
use crate::wire::{Describe, Oid};

const APPROVE: &str = "SELECT pgweave.approve_row($1, $2, $3, nullif($4, '')::pg_catalog.tid, $5)";
const WITHDRAW: &str = "SELECT WHERE pgweave.withdraw_approval($1)";

pub struct RowWriter<'a> {
    targets: &'a [WriteTarget],
    /// The statement, unless it is a `COPY`.
    query: Option<(&'a Arc<Statement>, Request<'a>)>,
    /// How many `RETURNING` rows the output can take.
    room: u64,
    events: &'a mut TakenEvents,
    /// The old rows that have been intercepted.
    seen: HashSet<(ShardId, Oid, String)>,
    /// The conflict targets of the rows that an upsert has written.
    upserted: HashSet<Vec<String>>,
    count: u64,
}

/// A row's values, by column.
struct RowValues<'t>(Vec<(&'t TableColumn, Option<String>)>);

impl<'a> RowWriter<'a> {
    pub fn new(
        targets: &'a [WriteTarget],
        query: Option<(&'a Arc<Statement>, Request<'a>)>,
        room: u64,
        events: &'a mut TakenEvents,
    ) -> Self {
        Self { targets, query, room, events, seen: HashSet::new(), upserted: HashSet::new(), count: 0 }
    }

    /// Returns how many of the rows count in the statement's command tag.
    pub async fn write_all(mut self, ctx: &mut StatementCtx<'_>, rows: Vec<InterceptedRow>) -> Result<u64> {
        let (is_many, mut queue) = (rows.len() > 1, VecDeque::from(rows));
        while let Some(row) = queue.pop_front() {
            let written = self.write_one(ctx, &row).await;
            written.map_err(|error| if is_many { refuse_early_check(&row.change.table, error) } else { error })?;
            let known = self.events.fired.len();
            let intercepted = self.events.take(ctx).await?;
            self.events.fired[known..].iter_mut().for_each(|event| event.is_cascaded = row.change.depth > 1);
            for next in intercepted {
                match (next.change.depth, next.change.operation) {
                    (1, Trigger::UPDATE) if row.change.operation == Trigger::INSERT => queue.push_front(next),
                    (1, _) => return Err(cannot_write(&row.change.table, "the row would change partition")),
                    _ => queue.push_back(next),
                }
            }
        }
        Ok(self.count)
    }

    async fn write_one(&mut self, ctx: &mut StatementCtx<'_>, row: &InterceptedRow) -> Result<()> {
        let (catalog, change) = (ctx.names.catalog.clone(), &row.change);
        let cascade = (change.depth > 1).then(|| cascade_target(&catalog, change)).transpose()?;
        let target = cascade.as_ref().map_or_else(|| own_target(&catalog, self.targets, change), Ok)?;
        let clauses = target.clauses.as_ref().map_err(|why| cannot_write(&change.table, why))?;
        if !clauses.reads.is_empty() && may_write(&catalog, &change.table, Trigger::is_before_row, &clauses.reads) {
            return Err(cannot_write(&change.table, "RETURNING or ON CONFLICT reads a table that the trigger writes"));
        }
        if let Some(place) = &row.place
            && !self.seen.insert((row.shard, change.table.oid, place.clone()))
        {
            // Postgres skips a row that a join gives twice, but not in a MERGE or an upsert.
            return if target.operations.len() > 1 { Err(affected_twice()) } else { Ok(()) };
        }
        let Some(result) = fire_chain(ctx, change, &target.assigned).await? else { return Ok(()) };
        let values = RowValues::of(&change.table, Some(&result));
        let (mut parameters, mut request) = (Parameters::default(), None);
        if let Some((statement, given)) = self.query.filter(|_| cascade.is_none()) {
            if clauses.returning.is_some() && self.count >= self.room {
                return Err(cannot_write(
                    &change.table,
                    "its RETURNING rows are fetched in parts, or by another command",
                ));
            }
            parameters.types = describe_statement(ctx, statement).await?.parameters.clone();
            (parameters.arguments, request) = (given.arguments.clone(), Some(given));
        }
        let sql = row_sql(&catalog, row, target, clauses, &values, &mut parameters)?;
        let statement = statement_for(ctx, &sql, &parameters.types).await?;
        let own = Request::new(&parameters.arguments);
        let request = Request { formats: request.map_or(own.formats, |it| it.formats), describe: Describe::No, ..own };

        let shards = approve(ctx, row, &result, !clauses.on_conflict.is_empty()).await?;
        let mut nested = ctx.nested()?;
        // A cascade has the rights of its table's owner.
        let entered = CallSettings::of_role(&mut nested, change.role.as_deref()).await?;
        nested.trigger_depth += change.depth - 1;
        set_in_write(&mut nested, true);
        let (source, mut sink) = (StatementSource::Statement(&statement), ClientSink::new(request));
        let outcome = run_nested(&mut nested, source, request, &mut sink).await;
        set_in_write(&mut nested, false);
        entered.restore(nested.txn);
        drop(nested);
        let count = outcome.map_err(|error| refuse_own_rights(row, clauses, error))?.into_tag()?.count();
        if shards.len() > 1 {
            withdraw(ctx, &shards).await?;
        }
        if count == 0 && change.operation != Trigger::INSERT {
            return self.explain_missing_row(ctx, row).await;
        }
        let conflict =
            Option::<Vec<_>>::from_iter(clauses.arbiter.iter().map(|name| values.get(name).map(String::from)));
        if conflict.is_some_and(|key| count > 0 && !key.is_empty() && !self.upserted.insert(key)) {
            return Err(affected_twice());
        }
        self.count += if target.is_counted && cascade.is_none() { count } else { 0 };
        Ok(())
    }

    /// The statement that should have written an old row has not. That is right if it reached the row, and a later trigger
    /// on the shard skipped it.
    async fn explain_missing_row(&self, ctx: &mut StatementCtx<'_>, row: &InterceptedRow) -> Result<()> {
        let table = &row.change.table;
        if !withdraw(ctx, &ShardSet::one(row.shard)).await? {
            Ok(())
        } else if may_write(&ctx.names.catalog, table, Trigger::is_before_row, &[table.oid].into()) {
            let verb = if row.change.operation == Trigger::DELETE { "deleted" } else { "updated" };
            let message =
                format!("tuple to be {verb} was already modified by an operation triggered by the current command");
            Err(SqlError::new(SqlState::TRIGGERED_DATA_CHANGE_VIOLATION, message).hint(
                "Consider using an AFTER trigger instead of a BEFORE trigger to propagate changes to other rows.",
            ))
        } else {
            Err(cannot_write(table, "a cascade has changed one of its rows first, or a policy hides the row"))
        }
    }
}

impl<'t> RowValues<'t> {
    fn of(table: &'t Table, row: Option<&str>) -> Self {
        let fields = row.into_iter().flat_map(record_fields).map(|field| field.map(String::from));
        Self(table.columns.iter().zip(fields).collect())
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(column, _)| column.name == name)?.1.as_deref()
    }

    fn parameter(&self, column: &TableColumn, parameters: &mut Parameters) -> Result<String> {
        parameters.push(&Datum::of(column.base_type, self.get(&column.name).map(String::from)))
    }
}

fn own_target<'a>(catalog: &Catalog, targets: &'a [WriteTarget], change: &RowChange) -> Result<&'a WriteTarget> {
    let is_meant = |target: &&WriteTarget| {
        target.operations.contains(&change.operation)
            && catalog.tree(&target.table).iter().any(|table| table.oid == change.table.oid)
    };
    let mut found = targets.iter().filter(is_meant);
    let table = &change.table;
    match (found.next(), found.next()) {
        // Postgres moves a row to another partition by deleting and inserting it.
        (Some(target), None) if change.operation == Trigger::UPDATE || !may_repartition(catalog, target, table) => {
            Ok(target)
        }
        (Some(_), Some(_)) => Err(cannot_write(table, "the statement writes the table twice")),
        _ => Err(cannot_write(table, "the row is written through a view or by a function, or would change partition")),
    }
}

fn may_repartition(catalog: &Catalog, target: &WriteTarget, table: &Table) -> bool {
    let ancestors = std::iter::successors(table.parent, |&oid| catalog.table(oid)?.parent);
    let mut keys = ancestors.filter_map(|oid| catalog.table(oid)).map(|ancestor| &ancestor.partition_key);
    target.clauses.as_ref().is_ok_and(|clauses| clauses.on_conflict.is_empty())
        && keys.any(|key| {
            key.is_empty() && !target.assigned.is_empty() || key.iter().any(|name| target.assigned.contains(name))
        })
}

fn cascade_target(catalog: &Catalog, change: &RowChange) -> Result<WriteTarget> {
    let table = &change.table;
    let overwritten = table.foreign_keys.iter().filter(|link| link.overwrites()).flat_map(|link| link.columns.clone());
    let mut target = WriteTarget::plain(catalog.root(table), change.operation);
    target.assigned = overwritten.collect();
    if change.operation != Trigger::UPDATE && may_repartition(catalog, &target, table) {
        return Err(cannot_write(table, "a cascade may move the row to another partition"));
    }
    let [old, new] = [&change.old, &change.new].map(|row| RowValues::of(table, row.as_deref()));
    target.assigned.retain(|name| old.get(name) != new.get(name));
    Ok(target)
}

/// An update assigns what the statement assigns, so that it needs the same rights and fires the same triggers. The shard
/// takes the other columns from the approved row.
fn row_sql(
    catalog: &Catalog,
    row: &InterceptedRow,
    target: &WriteTarget,
    clauses: &RowClauses,
    values: &RowValues,
    parameters: &mut Parameters,
) -> Result<String> {
    let (RowClauses { table: into, alias, on_conflict, returning, .. }, table) = (clauses, &row.change.table);
    let returning = returning.as_ref().map_or(String::new(), |items| format!("RETURNING {items}"));
    let Some(place) = &row.place else {
        let names = Vec::from_iter(table.stored_columns().map(|column| quote_name(&column.name))).join(", ");
        let given = table.stored_columns().map(|column| values.parameter(column, parameters));
        let given = given.collect::<Result<Vec<_>>>()?.join(", ");
        return Ok(format!(
            "INSERT INTO {into} ({names}) OVERRIDING SYSTEM VALUE VALUES ({given}) {on_conflict} {returning}"
        ));
    };
    let old = RowValues::of(table, row.change.old.as_deref());
    let mut conditions = vec![format!("{alias}.ctid = {}", parameters.push(&Datum::new(TID, place))?)];
    let id = Datum::new(TEXT, format!("{:05} {} {place}", row.shard.0, catalog.shard_oid(row.shard, table.oid)));
    conditions.push(format!("{} = {}", row_id_sql(&format!("{alias}.")), parameters.push(&id)?));
    for column in table.key_columns() {
        let name = format!("{alias}.{}", quote_name(&column.name));
        conditions.push(match old.get(&column.name) {
            Some(_) => format!("{name} = {}", old.parameter(column, parameters)?),
            None => format!("{name} IS NULL"),
        });
    }
    let filter = conditions.join(" AND ");
    if row.change.operation == Trigger::DELETE {
        return Ok(format!("DELETE FROM {into} WHERE {filter} {returning}"));
    }
    let moves = |column: &TableColumn| table.is_key(&column.name) && old.get(&column.name) != values.get(&column.name);
    let is_set = |column: &&TableColumn| {
        column.identity != Some('a') && (target.assigned.contains(&column.name) || moves(column))
    };
    let assign =
        |column: &TableColumn| Ok(format!("{} = {}", quote_name(&column.name), values.parameter(column, parameters)?));
    let assignments = table.stored_columns().filter(is_set).map(assign).collect::<Result<Vec<_>>>()?;
    if assignments.is_empty() {
        return Err(cannot_write(table, "it assigns no column that can be assigned again"));
    }
    Ok(format!("UPDATE {into} SET {} WHERE {filter} {returning}", assignments.join(", ")))
}

/// Lets the row pass on the shards that may write it, and returns those.
async fn approve(
    ctx: &mut StatementCtx<'_>,
    row: &InterceptedRow,
    result: &str,
    may_conflict: bool,
) -> Result<ShardSet> {
    let (catalog, table) = (ctx.names.catalog.clone(), &row.change.table);
    let is_global = may_conflict && catalog.indexes_of(table).iter().any(|index| index.is_constraint());
    let shards = match table.distribution().filter(|_| row.place.is_none()) {
        None => ShardSet::one(row.shard),
        Some(_) if is_global || table.key_columns().any(|column| column.generated) => catalog.shards(),
        Some(distribution) => {
            let keys = keys_in(ctx, &[result], &distribution.fields()).await?;
            place_keys(ctx, distribution, &keys).await?.into_iter().collect()
        }
    };
    ctx.txn.join_to_write(&shards).await?;
    let (operation, place) = (operation_name(row.change.operation), row.place.as_deref().unwrap_or_default());
    let secret = ctx.txn.cluster.secret.clone();
    for shard in shards.iter() {
        // By its OID, since the client's login may lack the right to look the table up.
        let relation = catalog.shard_oid(shard, table.oid).to_string();
        ctx.txn.request(shard)?.run_with(&secret, APPROVE, &[&relation, operation, place, result]);
    }
    ctx.txn.finish_quietly(&shards).await.map(|_| shards)
}

/// Returns whether no shard had used its approval.
async fn withdraw(ctx: &mut StatementCtx<'_>, shards: &ShardSet) -> Result<bool> {
    let secret = ctx.txn.cluster.secret.clone();
    for shard in shards.iter() {
        ctx.txn.request(shard)?.run_with(&secret, WITHDRAW, &[]);
    }
    Ok(rows_of_each(ctx.txn, shards).await?.iter().all(|rows| !rows.is_empty()))
}

/// Postgres checks some constraints after a statement's last row, where a later row may have satisfied them.
fn refuse_early_check(table: &Table, error: SqlError) -> SqlError {
    let is_named = |name: &String| error.field(b'n') == Some(name);
    let refers_to_itself =
        |link: &crate::catalog::ForeignKey| link.target == table.oid || Some(link.target) == table.parent;
    let is_late = table.foreign_keys.iter().any(|link| refers_to_itself(link) && is_named(&link.name))
        || table.indexes.iter().any(|index| index.deferrable && is_named(&index.name));
    if is_late { cannot_write(table, "its rows must be checked together").detail(error.message()) } else { error }
}

/// The client's statement has passed the checks of its privileges. The write of one row names all columns, and finds an old
/// row by its place, so it needs more: the privileges on the whole table, and a new row that the policies let it read.
fn refuse_own_rights(row: &InterceptedRow, clauses: &RowClauses, error: SqlError) -> SqlError {
    let why = match error
        .field(b'R')
        .filter(|_| error.is(&SqlState::INSUFFICIENT_PRIVILEGE) && error.field(b'W').is_none())
    {
        Some("aclcheck_error") => "the role needs SELECT, and privileges on the whole table instead of on columns",
        Some("ExecWithCheckOptions") if row.place.is_some() && clauses.is_unfiltered => {
            "the policies must also let the role read the updated row"
        }
        _ => return error,
    };
    cannot_write(&row.change.table, why)
        .detail(error.message())
        .hint("Grant that, or make the trigger an AFTER trigger.")
}

fn affected_twice() -> SqlError {
    SqlError::new(SqlState::CARDINALITY_VIOLATION, "the command cannot affect a row a second time")
        .hint("Ensure that no two of its source rows match the same row of the table.")
}

pub(super) fn cannot_write(table: &Table, why: &str) -> SqlError {
    SqlError::refusal(
        format!("\"{}\" has a trigger that needs several shards before each row is written, and {why}", table.name),
        "Use a plain INSERT, UPDATE or DELETE of that table.",
    )
}
