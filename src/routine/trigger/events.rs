//! Takes the events that the shards have queued for lifted triggers.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use crate::catalog::{Table, Trigger};
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::placement::ShardId;
use crate::statement::StatementCtx;
use crate::txn::{Queue, rows_of_each};
use crate::wire::Row;

const TAKEN_AT_ONCE: usize = 10_000;
const TAKE: &str = "SELECT position, relation, operation, author, depth, old, new, trigger, is_transition, is_intercepted, \
                    place FROM pgweave.take_trigger_events($1, $2, $3)";
const OPERATIONS: [(u16, &str); 4] = [
    (Trigger::INSERT, "INSERT"),
    (Trigger::UPDATE, "UPDATE"),
    (Trigger::DELETE, "DELETE"),
    (Trigger::TRUNCATE, "TRUNCATE"),
];

/// One change of one row, or for a statement trigger, of none.
#[derive(Clone)]
pub struct RowChange {
    pub table: Arc<Table>,
    pub operation: u16,
    /// The role that the trigger's code would have run as. `None` for the statement's own.
    pub role: Option<String>,
    /// `pg_trigger_depth()`, counted from the statement.
    pub depth: u16,
    pub old: Option<String>,
    pub new: Option<String>,
}

pub struct TriggerEvent {
    pub change: RowChange,
    pub shard: ShardId,
    /// The trigger's index among its table's.
    pub trigger: usize,
    /// The change is a row of the trigger's transition tables.
    pub is_transition: bool,
    /// The proxy has written the row in a cascade's place, as its table's owner.
    pub is_cascaded: bool,
}

/// A row that a shard has not written, because the proxy must first fire its `BEFORE` triggers.
pub struct InterceptedRow {
    pub change: RowChange,
    pub shard: ShardId,
    /// The old row's `ctid`.
    pub place: Option<String>,
}

/// The events of one statement, in each shard's order.
#[derive(Default)]
pub struct TakenEvents {
    pub fired: Vec<TriggerEvent>,
    /// How many separate runs `fired` consists of.
    pub runs: usize,
    bytes: usize,
}

/// The shards queue events only while this is set.
pub fn set_in_write(ctx: &mut StatementCtx<'_>, is_in_write: bool) {
    ctx.is_in_write = is_in_write;
    ctx.txn.settings.set("pgweave.firing", is_in_write.then_some("on"), true);
}

pub fn operation_name(operation: u16) -> &'static str {
    OPERATIONS.iter().find(|(code, _)| *code == operation).map_or("", |(_, name)| name)
}

impl RowChange {
    pub fn of_statement(table: &Arc<Table>, operation: u16) -> Self {
        Self { table: table.clone(), operation, role: None, depth: 1, old: None, new: None }
    }
}

impl TakenEvents {
    /// Adds what the shards have queued since the last call. Returns the intercepted rows, in the statement's order.
    pub async fn take(&mut self, ctx: &mut StatementCtx<'_>) -> Result<Vec<InterceptedRow>> {
        let (mut pending, secret) = (ctx.txn.take_shards_with_trigger_events(), ctx.txn.cluster.secret.clone());
        let (mut intercepted, is_first) = (Vec::new(), self.runs == 0);
        while !pending.is_empty() {
            for shard in pending.iter() {
                let after = ctx.txn.queue_position(shard, Queue::TriggerEvents)?.to_string();
                ctx.txn.request(shard)?.run_with(&secret, TAKE, &[&after, &TAKEN_AT_ONCE.to_string()]);
            }
            let taken = Vec::from_iter(pending.iter().zip(rows_of_each(ctx.txn, &pending).await?));
            pending = taken.iter().filter(|(_, rows)| rows.len() == TAKEN_AT_ONCE).map(|&(shard, _)| shard).collect();
            for (shard, rows) in taken {
                let Some(last) = rows.last().and_then(|row| row.text(0)) else { continue };
                *ctx.txn.queue_position(shard, Queue::TriggerEvents)? = last.parse().map_err(SqlError::internal)?;
                self.runs += 1;
                for row in rows {
                    intercepted.extend(self.add(ctx, shard, &row)?);
                }
            }
        }
        let row_shards = std::mem::take(&mut ctx.txn.top_level.row_shards);
        if is_first && self.runs > 1 {
            let (catalog, fired) = (&ctx.names.catalog, &mut self.fired);
            let inserted = fired.iter().find(|event| event.change.operation == Trigger::INSERT);
            let root = inserted.map(|event| catalog.root(&event.change.table).oid);
            let is_source_row = |event: &TriggerEvent| {
                event.change.table.triggers[event.trigger].for_each_row
                    && !event.is_transition
                    && Some(catalog.root(&event.change.table).oid) == root
            };
            restore_order(fired, &row_shards, |event| is_source_row(event).then_some(event.shard));
            restore_order(&mut intercepted, &row_shards, |row| Some(row.shard));
        }
        Ok(intercepted)
    }

    fn add(&mut self, ctx: &StatementCtx<'_>, shard: ShardId, row: &Row) -> Result<Option<InterceptedRow>> {
        self.bytes += size_of::<TriggerEvent>() + row.0.bytes().len();
        if self.bytes > ctx.txn.cluster.config().limits.gather_size {
            let message = "the rows that this statement fires triggers for exceed limits.gather_size";
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Write fewer rows at a time."));
        }
        let (catalog, text) = (&ctx.names.catalog, |column| row.text(column).filter(|text| !text.is_empty()));
        let table = text(1).and_then(|oid| catalog.table(catalog.home_oid(shard, oid.parse().ok()?)));
        let operation = OPERATIONS.iter().find(|(_, name)| Some(*name) == text(2));
        let ((table, &(operation, _)), depth) = (table.zip(operation).ok_or_else(unknown_event)?, text(4));
        let [role, old, new] = [3, 5, 6].map(|column| text(column).map(String::from));
        let depth = depth.and_then(|depth| depth.parse().ok()).unwrap_or(1);
        let change = RowChange { table: table.clone(), operation, role, depth, old, new };
        if text(9) == Some("t") {
            return Ok(Some(InterceptedRow { change, shard, place: text(10).map(String::from) }));
        }
        let is_meant = |trigger: &Trigger| {
            let is_queued =
                trigger.is_lifted && !trigger.is_before_row() && !trigger.is_instead() || trigger.is_lifted_on_move;
            Some(trigger.name.as_str()) == text(7) && is_queued && trigger.fires_on(operation)
        };
        let trigger = table.triggers.iter().position(is_meant).ok_or_else(unknown_event)?;
        self.fired.push(TriggerEvent {
            change,
            shard,
            trigger,
            is_transition: text(8) == Some("t"),
            is_cascaded: false,
        });
        Ok(None)
    }
}

/// Puts the items that stem from the rows of an `INSERT` first, in the order of those rows. That order is known if each row
/// has the same number of items. `shard_of` gives `None` for other items.
fn restore_order<T>(items: &mut Vec<T>, row_shards: &[ShardId], shard_of: impl Fn(&T) -> Option<ShardId>) {
    let Some(each) = items.iter().filter_map(&shard_of).count().checked_div(row_shards.len()) else { return };
    let mut numbers = BTreeMap::<_, VecDeque<_>>::new();
    for (number, &shard) in row_shards.iter().enumerate() {
        numbers.entry(shard).or_default().extend(std::iter::repeat_n(number, each));
    }
    let number_of = |item: &T| shard_of(item).map_or(Some(usize::MAX), |shard| numbers.get_mut(&shard)?.pop_front());
    if let Some(numbers) = items.iter().map(number_of).collect::<Option<Vec<_>>>() {
        let mut numbered = Vec::from_iter(numbers.into_iter().zip(items.drain(..)));
        numbered.sort_by_key(|&(number, _)| number);
        items.extend(numbered.into_iter().map(|(_, item)| item));
    }
}

/// DDL in another transaction has changed the table's triggers while the statement waited for it.
fn unknown_event() -> SqlError {
    Retry::CatalogStale.into()
}
