//! Fires a statement's `AFTER` triggers, in the order and as often as one Postgres would.

use std::collections::{BTreeSet, HashMap};

use super::call::{TransitionRows, check_author, fire_for_rows, fire_for_statement, in_name_order};
use super::events::{RowChange, TakenEvents, TriggerEvent};
use crate::bind::{WriteTarget, function_name};
use crate::catalog::{Catalog, Trigger};
use crate::error::{Result, SqlError};
use crate::placement::ShardId;
use crate::statement::StatementCtx;
use crate::wire::Oid;

/// A table, the index of one of its triggers, and an operation.
type FiringKey = (Oid, usize, u16);

fn key_of(event: &TriggerEvent) -> FiringKey {
    (event.change.table.oid, event.trigger, event.change.operation)
}

fn trigger_of(event: &TriggerEvent) -> &Trigger {
    &event.change.table.triggers[event.trigger]
}

fn is_same_firing(a: &TriggerEvent, b: &TriggerEvent) -> bool {
    key_of(a) == key_of(b) && (&a.change.role, a.change.depth) == (&b.change.role, b.change.depth)
}

pub async fn fire_after_triggers(
    ctx: &mut StatementCtx<'_>,
    targets: &[WriteTarget],
    taken: TakenEvents,
) -> Result<()> {
    let (catalog, mut events, mut transitions) =
        (ctx.names.catalog.clone(), Vec::new(), HashMap::<_, TransitionRows>::new());
    for run in taken.fired.chunk_by(is_same_firing) {
        check_author(ctx, trigger_of(&run[0]), &run[0].change).await?;
    }
    for mut event in taken.fired {
        // Before Postgres 18, the AFTER triggers of a cascade run as the role of the statement that caused it.
        if event.is_cascaded && ctx.txn.defaults.major_version() < 18 {
            event.change.role = None;
        }
        if !event.is_transition {
            events.push(event);
            continue;
        }
        let rows = transitions.entry(key_of(&event)).or_default();
        rows.old.extend(event.change.old);
        rows.new.extend(event.change.new);
    }
    let own = if ctx.txn.is_replica() { Vec::new() } else { statement_events(targets) };
    let queued = BTreeSet::from_iter(events.iter().filter(|event| !trigger_of(event).for_each_row).map(key_of));
    // The statement has fired its own BEFORE triggers, and may have run on no shard.
    let own_keys = Vec::from_iter(own.iter().map(key_of));
    events.retain(|event| !(trigger_of(event).before && own_keys.contains(&key_of(event))));
    events.extend(own.into_iter().filter(|event| !trigger_of(event).before && !queued.contains(&key_of(event))));
    if taken.runs > 1 && !targets.is_empty() {
        merge_runs(&catalog, (targets, &own_keys), &mut events);
    }
    let events = once_for_each_statement(events);
    for run in events.chunk_by(is_same_firing) {
        let (first, trigger) = (&run[0], trigger_of(&run[0]));
        let rows = transitions.get(&key_of(first));
        if trigger.for_each_row {
            if trigger.has_transition_tables() && rows.is_none() {
                return Err(SqlError::internal("a shard has queued no transition table"));
            }
            fire_for_rows(ctx, trigger, &Vec::from_iter(run.iter().map(|event| &event.change)), rows).await?;
            continue;
        } else if trigger.before {
            check_late_firing(&catalog, targets, first)?;
        }
        fire_for_statement(ctx, trigger, &first.change, rows.unwrap_or(&TransitionRows::default())).await?;
    }
    Ok(())
}

/// An event for each lifted statement trigger of the targets.
fn statement_events(targets: &[WriteTarget]) -> Vec<TriggerEvent> {
    let mut events = Vec::new();
    for (target, &operation) in targets.iter().flat_map(|each| each.operations.iter().rev().map(move |op| (each, op))) {
        let fires = |(_, trigger): &(usize, &Trigger)| !trigger.for_each_row && target.fires(trigger, operation);
        events.extend(in_name_order(&target.table).into_iter().filter(fires).map(|(trigger, _)| TriggerEvent {
            change: RowChange::of_statement(&target.table, operation),
            shard: ShardId::HOME,
            trigger,
            is_transition: false,
            is_cascaded: false,
        }));
    }
    events
}

/// Each shard has queued a table's row triggers, then its statement triggers, and then those of the tables that it
/// cascades to. This gives the events of all shards that order. `own` are the targets' statement triggers, in theirs.
fn merge_runs(catalog: &Catalog, (targets, own): (&[WriteTarget], &[FiringKey]), events: &mut [TriggerEvent]) {
    let mut ranks = HashMap::new();
    for table in targets.iter().map(|target| &target.table).chain(events.iter().map(|event| &event.change.table)) {
        let next = ranks.len();
        ranks.entry(catalog.root(table).oid).or_insert(next);
    }
    events.sort_by_cached_key(|event| {
        let trigger = trigger_of(event);
        let place = own.iter().position(|key| *key == key_of(event)).unwrap_or(usize::MAX);
        (ranks[&catalog.root(&event.change.table).oid], !trigger.before, !trigger.for_each_row, place)
    });
}

/// Keeps the first event of each `BEFORE STATEMENT` trigger, and the last of each `AFTER STATEMENT` trigger.
fn once_for_each_statement(events: Vec<TriggerEvent>) -> Vec<TriggerEvent> {
    let mut kept = HashMap::new();
    for (at, event) in events.iter().enumerate().filter(|(_, event)| !trigger_of(event).for_each_row) {
        let place = kept.entry(key_of(event)).or_insert(at);
        *place = if trigger_of(event).before { *place } else { at };
    }
    let is_kept = |(at, event): &(usize, TriggerEvent)| kept.get(&key_of(event)).is_none_or(|place| place == at);
    events.into_iter().enumerate().filter(is_kept).map(|(_, event)| event).collect()
}

/// A cascade has already written the rows that its `BEFORE STATEMENT` trigger should precede.
fn check_late_firing(catalog: &Catalog, targets: &[WriteTarget], event: &TriggerEvent) -> Result<()> {
    let (trigger, table) = (trigger_of(event), &event.change.table);
    let (effects, written) = (catalog.effects_of_call(&function_name(trigger)), catalog.cascades_from(table));
    if targets.is_empty() || !effects.dynamic && !effects.tables().any(|oid| written.contains(&oid)) {
        return Ok(());
    }
    Err(SqlError::refusal(
        format!(
            "trigger \"{}\" cannot see \"{}\" as it was before a cascade or a view changed it",
            trigger.name, table.name
        ),
        "Write that table with a statement of its own first.",
    ))
}
