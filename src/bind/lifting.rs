//! Decides which triggers are lifted: fired by the proxy instead of by the shard that has the row.
//!
//! A trigger that needs other shards is lifted. So is one that could otherwise tell: the proxy fires its triggers after
//! those of the shards, and writes a table with a lifted `BEFORE ROW` trigger one row at a time.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use super::delegation::groups_used;
use super::locality::trigger_stays_on_shard;
use crate::catalog::{Catalog, CodeEffects, ForeignKey, Function, Placement, RelationKind, Table, Trigger};
use crate::error::{Result, SqlError};
use crate::sql::tree::Name;
use crate::sql::trigger_body::{calls_built_in, only_limits_depth};
use crate::wire::Oid;

const OPERATIONS: u16 = Trigger::INSERT | Trigger::UPDATE | Trigger::DELETE | Trigger::TRUNCATE;

#[derive(Clone, Copy)]
pub struct TableTrigger<'a> {
    pub table: &'a Arc<Table>,
    pub trigger: &'a Trigger,
    pub function: &'a Function,
}

pub fn function_name(trigger: &Trigger) -> Name {
    Name { schema: trigger.function_schema.clone(), name: trigger.function.clone() }
}

pub fn triggers_to_lift(catalog: &Catalog) -> Vec<TableTrigger<'_>> {
    let all = catalog.tables().flat_map(|table| table.triggers.iter().map(move |trigger| (table, trigger)));
    let liftable = all.filter(|(_, trigger)| trigger.enabled).filter_map(|(table, trigger)| {
        let function = function_of(catalog, trigger).filter(|_| obstacle(catalog, table, trigger).is_none())?;
        Some(TableTrigger { table, trigger, function })
    });
    let (mut lifted, mut rest): (Vec<_>, Vec<_>) =
        liftable.partition(|each| needs_proxy(catalog, each.table, each.trigger));
    let mut search = Interference { catalog, effects: HashMap::new() };
    let mut done = 0;
    while done < lifted.len() && !rest.is_empty() {
        let newest = search.reach_of(&lifted[done..]);
        done = lifted.len();
        let joining = Vec::from_iter(rest.extract_if(.., |other| search.could_tell(*other, &newest)));
        lifted.extend(joining);
    }
    lifted
}

/// The triggers that keep to their row's key, and so to one shard until a statement changes that key. The proxy can fire
/// those that come after the row is written, once the row has moved.
pub fn triggers_to_lift_on_move<'a>(catalog: &'a Catalog, lifted: &[TableTrigger]) -> Vec<TableTrigger<'a>> {
    let distributed = catalog.tables().filter(|table| table.distribution().is_some());
    let all = distributed.flat_map(|table| table.triggers.iter().map(move |trigger| (table, trigger)));
    let is_lifted = |trigger: &Trigger| lifted.iter().any(|each| std::ptr::eq(each.trigger, trigger));
    let uses_rows =
        |trigger: &Trigger| !groups_used(catalog, &catalog.effects_of_call(&function_name(trigger))).is_empty();
    let movable = all.filter(|&(table, each)| {
        let is_immediate =
            each.enabled && each.for_each_row && !each.before && !each.deferrable && !each.has_transition_tables();
        is_immediate && !is_lifted(each) && obstacle(catalog, table, each).is_none() && uses_rows(each)
    });
    movable
        .filter_map(|(table, trigger)| Some(TableTrigger { table, trigger, function: function_of(catalog, trigger)? }))
        .collect()
}

/// Refuses a write that would fire a trigger which needs other shards and is not lifted.
pub fn check_native_triggers(catalog: &Catalog, table: &Table) -> Result<()> {
    let mut native = table.triggers.iter().filter(|each| each.enabled && !each.is_lifted);
    // A statement trigger is right as long as the statement runs on one shard, which the planner checks.
    let Some(trigger) = native.find(|each| each.for_each_row && needs_proxy(catalog, table, each)) else {
        return Ok(());
    };
    let (why, hint) = obstacle(catalog, table, trigger).unwrap_or((
        "pgweave's login may not replace its function",
        "Grant that login the role that owns the function.",
    ));
    let reason = format!("trigger \"{}\" of \"{}\" may use rows of other shards, and {why}", trigger.name, table.name);
    Err(SqlError::refusal(reason, hint))
}

fn function_of<'a>(catalog: &'a Catalog, trigger: &Trigger) -> Option<&'a Function> {
    let is_meant = |function: &&Arc<Function>| {
        Some(&function.schema) == trigger.function_schema.as_ref() && function.parameters.is_empty()
    };
    catalog.functions_named(&trigger.function).iter().find(is_meant).map(|function| &**function)
}

fn needs_proxy(catalog: &Catalog, table: &Table, trigger: &Trigger) -> bool {
    let reads_other_shards = || {
        let effects = catalog.effects_of_text(table.definition.as_deref().unwrap_or_default());
        effects.tables().filter_map(|oid| catalog.table(oid)).any(|used| used.placement != Placement::Local)
    };
    table.kind == RelationKind::View && reads_other_shards() || !trigger_stays_on_shard(catalog, table, trigger)
}

/// Why the proxy cannot fire the trigger, and what the user can do.
fn obstacle(catalog: &Catalog, table: &Table, trigger: &Trigger) -> Option<(&'static str, &'static str)> {
    let is_readable = |trigger| function_of(catalog, trigger).is_some_and(|function| function.language == "plpgsql");
    let must_precede = |other: &&Trigger| {
        other.is_before_row() && other.fires_on(trigger.events & OPERATIONS) && other.name < trigger.name
    };
    let follows_native =
        || table.triggers.iter().filter(must_precede).any(|other| other.is_always || !is_readable(other));
    if !is_readable(trigger) {
        Some((
            "is not in PL/pgSQL",
            "If it uses only colocated rows of its row's key, declare its tables with pgweave.declare_function(name, reads => ..., writes => ...).",
        ))
    } else if trigger.is_always {
        Some(("is enabled ALWAYS", "Use ALTER TABLE ... ENABLE TRIGGER."))
    } else if trigger.is_before_row() && follows_native() {
        Some((
            "follows a BEFORE trigger that only a shard can run",
            "Rename one of the two, so that this one fires first.",
        ))
    } else if !trigger.before && !only_limits_depth(trigger.condition.as_deref().unwrap_or_default()) {
        Some(("its condition asks for a least pg_trigger_depth()", "Test the depth in its function instead."))
    } else {
        None
    }
}

/// What some lifted triggers affect.
#[derive(Default)]
struct LiftedReach<'a> {
    /// By the OID of their table.
    triggers: HashMap<Oid, Vec<TableTrigger<'a>>>,
    /// The tables that their code may write. `None` stands for any.
    written: BTreeSet<Option<Oid>>,
    /// The tables that the proxy's writes of single rows name or cascade to.
    written_by_row: BTreeSet<Oid>,
    /// Those of them that the proxy may write in a cascade's place, and so as their owner.
    written_as_owner: BTreeSet<Oid>,
}

struct Interference<'a> {
    catalog: &'a Catalog,
    effects: HashMap<Name, Arc<CodeEffects>>,
}

impl<'a> Interference<'a> {
    fn effects_of(&mut self, trigger: &Trigger) -> Arc<CodeEffects> {
        let entry = self.effects.entry(function_name(trigger));
        entry.or_insert_with_key(|name| self.catalog.effects_of_call(name).into()).clone()
    }

    fn reach_of(&mut self, lifted: &[TableTrigger<'a>]) -> LiftedReach<'a> {
        let mut reach = LiftedReach::default();
        for &each in lifted {
            let effects = self.effects_of(each.trigger);
            reach.triggers.entry(each.table.oid).or_default().push(each);
            reach.written.extend(effects.writes.iter().copied().map(Some).chain(effects.dynamic.then_some(None)));
            if each.trigger.is_before_row() || each.trigger.is_instead() {
                reach.written_by_row.extend(self.catalog.cascades_from(self.catalog.root(each.table)));
            }
            let reaches = |link: &ForeignKey| {
                link.on_delete == 'c' && each.trigger.fires_on(Trigger::DELETE)
                    || link.overwrites() && each.trigger.fires_on(Trigger::UPDATE)
            };
            if each.trigger.is_before_row() && each.table.foreign_keys.iter().any(reaches) {
                reach.written_as_owner.extend(self.catalog.cascades_from(self.catalog.root(each.table)));
            }
        }
        reach
    }

    /// Whether `other` would behave differently on a shard, given these lifted triggers.
    fn could_tell(&mut self, other: TableTrigger, lifted: &LiftedReach) -> bool {
        let (table, trigger, effects) = (other.table, other.trigger, self.effects_of(other.trigger));
        let root = self.catalog.root(table).oid;
        let reads_depth = [&other.function.source].into_iter().chain(&trigger.condition);
        let is_nested = [None, Some(table.oid), Some(root)].iter().any(|oid| lifted.written.contains(oid));
        let is_split = lifted.written_by_row.contains(&table.oid) && !trigger.is_before_row();
        let mut written = effects.writes.iter().filter_map(|&oid| self.catalog.table(oid));
        if written.any(|table| self.catalog.tree(table).iter().any(|each| lifted.triggers.contains_key(&each.oid)))
            || !trigger.before && lifted.written_as_owner.contains(&table.oid)
            || is_nested && reads_depth.into_iter().any(|code| calls_built_in(code, "pg_trigger_depth"))
            || is_split && (!trigger.for_each_row || effects.tables().any(|oid| lifted.written_by_row.contains(&oid)))
        {
            return true;
        }
        let own = [table.oid, root].into_iter().filter_map(|oid| lifted.triggers.get(&oid)).flatten();
        own.filter(|each| each.trigger.events & trigger.events & OPERATIONS != 0).any(|each| {
            let theirs = self.effects_of(each.trigger);
            match (trigger.before, trigger.for_each_row) {
                _ if trigger.is_instead() || each.trigger.is_instead() => true,
                (true, true) => each.trigger.is_before_row() && trigger.name < each.trigger.name,
                (true, false) => each.trigger.before && !each.trigger.for_each_row,
                (false, _) => effects.conflicts_with(&theirs),
            }
        })
    }
}
