//! Runs a trigger's function, with the variables and the rights that Postgres gives it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::events::{RowChange, operation_name};
use super::on_home::{SpecialVariable, block_for_rows, may_run_on_home};
use crate::bind::function_name;
use crate::catalog::{Catalog, Table, Trigger};
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::routine::definition::Routine;
use crate::routine::evaluate::is_true;
use crate::routine::frame::{CallFrame, Variable};
use crate::routine::invoke::run_plpgsql;
use crate::routine::returned::Returned;
use crate::routine::settings::CallSettings;
use crate::routine::value::{DataType, Datum, brings_collation, unsupported};
use crate::sql::plpgsql::NameConflict;
use crate::sql::trigger_body::{calls_built_in, system_column_of_row, with_known_values};
use crate::sql::{array_text, quote_literal};
use crate::statement::{Request, StatementCtx, statement_for};
use crate::txn::Transaction;
use crate::wire::{Arguments, Oid};

/// The rows of one block that runs on the home shard: see `on_home.rs`.
const BLOCK_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct TransitionRows {
    pub old: Vec<String>,
    pub new: Vec<String>,
}

/// The lifted triggers of a table in the order in which they fire, each with its index among the table's triggers.
pub fn in_name_order(table: &Table) -> Vec<(usize, &Trigger)> {
    let mut lifted = Vec::from_iter(table.triggers.iter().enumerate().filter(|(_, trigger)| trigger.is_lifted));
    lifted.sort_by_key(|(_, trigger)| &trigger.name);
    lifted
}

/// Fires the `BEFORE ROW` or `INSTEAD OF` triggers. Returns the row that the last one gives, or `None` to skip the row.
pub async fn fire_chain(ctx: &mut StatementCtx<'_>, change: &RowChange, assigned: &[String]) -> Result<Option<String>> {
    let (table, mut change) = (change.table.clone(), change.clone());
    for (_, trigger) in in_name_order(&table) {
        let fires = (trigger.is_before_row() || trigger.is_instead())
            && trigger.fires_on(change.operation)
            && (change.operation != Trigger::UPDATE || trigger.fires_on_columns(assigned));
        if !fires || !holds_condition(ctx, trigger, &change).await? {
            continue;
        }
        let Some(returned) = interpret(ctx, trigger, &change, None).await? else { return Ok(None) };
        change.new = change.new.and(Some(returned));
    }
    Ok(change.new.or(change.old))
}

pub async fn fire_for_statement(
    ctx: &mut StatementCtx<'_>,
    trigger: &Trigger,
    change: &RowChange,
    rows: &TransitionRows,
) -> Result<()> {
    if !holds_condition(ctx, trigger, change).await? {
        return Ok(());
    }
    fire_unconditionally(ctx, trigger, &[change], trigger.has_transition_tables().then_some(rows)).await
}

/// Fires an `AFTER ROW` trigger for changes that differ only in their rows. A shard has tested its condition.
pub async fn fire_for_rows(
    ctx: &mut StatementCtx<'_>,
    trigger: &Trigger,
    changes: &[&RowChange],
    transition: Option<&TransitionRows>,
) -> Result<()> {
    let reads_depth = trigger.condition.as_deref().is_some_and(|text| calls_built_in(text, "pg_trigger_depth"));
    let mut firing = Vec::new();
    for &change in changes {
        if !reads_depth || holds_condition(ctx, trigger, change).await? {
            firing.push(change);
        }
    }
    fire_unconditionally(ctx, trigger, &firing, transition).await
}

async fn fire_unconditionally(
    ctx: &mut StatementCtx<'_>,
    trigger: &Trigger,
    changes: &[&RowChange],
    transition: Option<&TransitionRows>,
) -> Result<()> {
    let Some(first) = changes.first() else { return Ok(()) };
    let routine = routine_of(ctx, trigger).await?;
    if transition.is_some() || !may_run_on_home(&ctx.names.catalog, trigger, &routine) {
        for change in changes {
            interpret(ctx, trigger, change, transition).await?;
        }
        return Ok(());
    }
    let (source, mut bytes) = (known_source(ctx, &routine.source, first, first.depth)?, 0);
    let mut nested = ctx.nested()?;
    let entered = enter(&mut nested, &routine, first).await?;
    let is_full = |change: &&RowChange| {
        bytes += [&change.old, &change.new].into_iter().flatten().map(|row| 8 + row.len()).sum::<usize>();
        bytes = if bytes > BLOCK_BYTES { 0 } else { bytes.max(1) };
        bytes == 0
    };
    let running = async {
        for part in Vec::from_iter(changes.split_inclusive(is_full)) {
            let block = block_for_rows(&mut nested, &source, &special_variables(trigger, first), part).await?;
            let (statement, arguments) = (statement_for(&mut nested, &block, &[]).await?, Arguments::default());
            let running = nested.host()?.run_utility(&mut nested, &statement, Request::new(&arguments));
            running.await.map_err(|error| name_function(error, &routine))?;
        }
        Ok(())
    };
    let outcome = running.await;
    entered.restore(nested.txn);
    outcome
}

fn name_function(error: SqlError, routine: &Routine) -> SqlError {
    let context = error.field(b'W').map(|context| context.replace("inline_code_block", &routine.signature));
    context.into_iter().fold(error.without(b'P'), |error, context| error.with(b'W', context))
}

async fn interpret(
    ctx: &mut StatementCtx<'_>,
    trigger: &Trigger,
    change: &RowChange,
    transition: Option<&TransitionRows>,
) -> Result<Option<String>> {
    let routine = routine_of(ctx, trigger).await?;
    let (mut frame, row_type) = frame_with_rows(ctx, Some(routine.name.clone()), change).await?;
    for (name, kind, value) in special_variables(trigger, change) {
        let kind = DataType::named(ctx, kind).await?;
        frame.declare(name, Variable::holding(Datum::of(kind.oid, value)));
    }
    if let Some(rows) = transition {
        let kind = DataType::named(ctx, &format!("{}[]", change.table.sql_name())).await?;
        let named = [(&trigger.old_table, &rows.old), (&trigger.new_table, &rows.new)];
        for (name, rows) in named.into_iter().filter_map(|(name, rows)| Some((name.clone()?, rows))) {
            let variable = format!("pgweave rows {}", frame.transition_tables.len());
            frame.declare(&variable, Variable::holding(Datum::new(kind.oid, array_text(rows))));
            frame.transition_tables.push((name, variable));
        }
    }
    frame.may_collate = [&routine.source, &change.table.sql_name()].into_iter().any(|text| brings_collation(ctx, text));
    let source = known_source(ctx, &routine.source, change, change.depth)?;
    let mut nested = ctx.nested()?;
    let entered = enter(&mut nested, &routine, change).await?;
    let returned = run_plpgsql(&mut nested, &source, Some(&routine), frame, Returned::of_type(row_type)).await;
    entered.restore(nested.txn);
    let row = returned?.rows.into_iter().flatten().next().flatten();
    if row.is_some() && trigger.before && !trigger.for_each_row {
        let message = "BEFORE STATEMENT trigger cannot return a value";
        return Err(SqlError::new(SqlState::E_R_I_E_TRIGGER_PROTOCOL_VIOLATED, message));
    }
    Ok(row)
}

async fn holds_condition(ctx: &mut StatementCtx<'_>, trigger: &Trigger, change: &RowChange) -> Result<bool> {
    let Some(condition) = &trigger.condition else { return Ok(true) };
    let (frame, _) = frame_with_rows(ctx, None, change).await?;
    is_true(ctx, &frame, &known_source(ctx, condition, change, change.depth - 1)?).await
}

async fn frame_with_rows(
    ctx: &mut StatementCtx<'_>,
    label: Option<String>,
    change: &RowChange,
) -> Result<(CallFrame, DataType)> {
    let (mut frame, kind) =
        (CallFrame::new(label, NameConflict::Error), DataType::named(ctx, &change.table.sql_name()).await?);
    for (name, row) in [("new", &change.new), ("old", &change.old)] {
        frame.declare(name, Variable::holding(Datum::of(kind.oid, row.clone())));
    }
    Ok((frame, kind))
}

fn special_variables(trigger: &Trigger, change: &RowChange) -> Vec<SpecialVariable> {
    let (table, count) = (&change.table, trigger.arguments.len());
    let moment = match trigger.before {
        _ if trigger.is_instead() => "INSTEAD OF",
        true => "BEFORE",
        false => "AFTER",
    };
    let arguments = count.checked_sub(1).map(|last| format!("[0:{last}]={}", array_text(&trigger.arguments)));
    let (name, text) = ("pg_catalog.name", "pg_catalog.text");
    let given = [
        ("tg_name", name, trigger.name.clone()),
        ("tg_when", text, moment.into()),
        ("tg_level", text, if trigger.for_each_row { "ROW" } else { "STATEMENT" }.into()),
        ("tg_op", text, operation_name(change.operation).into()),
        ("tg_relid", "pg_catalog.oid", table.oid.to_string()),
        ("tg_relname", name, table.name.clone()),
        ("tg_table_name", name, table.name.clone()),
        ("tg_table_schema", name, table.schema.clone()),
        ("tg_nargs", "pg_catalog.int4", count.to_string()),
    ];
    let given = given.into_iter().map(|(name, kind, value)| (name, kind, Some(value)));
    given.chain([("tg_argv", "pg_catalog.text[]", arguments)]).collect()
}

/// The code with the values that a shard would get wrong written out. A table's OID differs between shards.
fn known_source(ctx: &StatementCtx<'_>, code: &str, change: &RowChange, deeper: u16) -> Result<String> {
    if let Some(column) = system_column_of_row(code) {
        return Err(unsupported(format!("a trigger of \"{}\" reads its row's {column}", change.table.name))
            .hint("Use the primary key to find the row, and TG_RELID for its table."));
    }
    let depth = [("pg_trigger_depth", format!("({})", ctx.trigger_depth + deeper))];
    Ok(with_known_values(code, &depth, &quote_literal(&change.table.sql_name())))
}

/// A trigger needs no right to execute its function, so the definition holds for as long as the catalog does.
async fn routine_of(ctx: &mut StatementCtx<'_>, trigger: &Trigger) -> Result<Arc<Routine>> {
    ctx.refresh().await?;
    let name = function_name(trigger);
    let key = format!("{}\0{}\0{}", ctx.txn.login(), name.schema.as_deref().unwrap_or_default(), name.name);
    if let Some(routine) = ctx.shared.memos.get(ctx.names, &key) {
        return Ok(routine);
    }
    let routines = Routine::all_named(ctx, &name).await?;
    let routine = routines.iter().find(|routine| routine.parameters.is_empty()).ok_or(Retry::CatalogStale)?;
    Ok(ctx.shared.memos.keep(ctx.names, &key, Routine::clone(routine), routine.source.len()))
}

/// The settings of a running trigger function's caller, and those of the statement.
struct OuterCalls([CallSettings; 2]);

impl OuterCalls {
    fn restore(self, txn: &mut Transaction) {
        self.0.into_iter().for_each(|each| each.restore(txn));
    }
}

/// `ctx` is the function's own.
async fn enter(ctx: &mut StatementCtx<'_>, routine: &Routine, change: &RowChange) -> Result<OuterCalls> {
    ctx.trigger_depth += change.depth;
    ctx.call.enter(routine.is_volatile, false);
    ctx.call.is_definer |= routine.definer.is_some();
    let role = CallSettings::of_role(ctx, change.role.as_deref().filter(|_| routine.definer.is_none())).await?;
    match CallSettings::apply(ctx, routine).await {
        Ok(own) => Ok(OuterCalls([own, role])),
        Err(error) => {
            role.restore(ctx.txn);
            Err(error)
        }
    }
}

/// Any role can queue an event. Only its function's owner can queue one for a `SECURITY DEFINER` function.
pub async fn check_author(ctx: &mut StatementCtx<'_>, trigger: &Trigger, change: &RowChange) -> Result<()> {
    match routine_of(ctx, trigger).await?.definer.as_ref().is_none_or(|owner| change.role.as_ref() == Some(owner)) {
        true => Ok(()),
        false => Err(unsupported(format!("an event of trigger \"{}\" does not come from its function", trigger.name))),
    }
}

/// Whether one of the table's lifted triggers of this kind may write one of `tables`.
pub fn may_write(
    catalog: &Catalog,
    table: &Table,
    is_meant: impl Fn(&Trigger) -> bool,
    tables: &BTreeSet<Oid>,
) -> bool {
    table.triggers.iter().filter(|trigger| trigger.is_lifted && is_meant(trigger)).any(|trigger| {
        let effects = catalog.effects_of_call(&function_name(trigger));
        let root = |oid: &Oid| catalog.table(*oid).map(|table| catalog.root(table).oid);
        tables.iter().any(|read| effects.dynamic || effects.writes.iter().any(|written| root(written) == root(read)))
    })
}
