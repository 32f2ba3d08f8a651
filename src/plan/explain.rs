//! A plan as the lines that `EXPLAIN` prints above the shards' own plans.

use std::collections::BTreeSet;

use super::key_values::QueryValues;
use super::locked_table::RowAddress;
use super::node::{Plan, RewriteReason};
use super::route::SchemaChange;
use super::steps::{Count, DistributedPlan, Fallback, Fragment, LockRows, Target, Work};
use crate::catalog::Catalog;
use crate::placement::{ShardId, ShardSet};

pub fn explain(plan: &Plan, catalog: &Catalog, values: QueryValues) -> Vec<String> {
    let on = |shard: &ShardId| place(catalog, &ShardSet::one(*shard));
    match plan {
        Plan::Relay(shard) => vec![format!("Relay to {}", on(shard))],
        Plan::PointRead(shard, _) => vec![format!("Relay to {}, as a prepared point read", on(shard))],
        Plan::Rewrite { reason: RewriteReason::FilterCatalog, .. } => {
            vec!["Hide pgweave's objects and the pooled backend's state".into()]
        }
        Plan::Rewrite { reason: RewriteReason::ShareClock, .. } => {
            vec!["Give the transaction's time to the defaults that read the clock".into()]
        }
        Plan::Rewrite { reason: RewriteReason::ShowCalls, .. } => {
            vec!["Write out the calls that need several shards".into()]
        }
        Plan::Rewrite { reason: RewriteReason::ThroughView(write), .. } => {
            vec![format!("Write the table of view {}", write.view.name)]
        }
        Plan::IndexOnlyScan { scan, .. } => vec![format!("Answer from global index {}", scan.index.local_index.name)],
        Plan::CompareRanges(_) => vec!["Compare the values with the ranges' bounds on any shard".into()],
        Plan::IndexLookup(lookups) => lookups
            .iter()
            .map(|(lookup, _)| format!("Look up in global index {}", lookup.index.local_index.name))
            .collect(),
        Plan::Tentative(plan) => {
            [explain(plan, catalog, values), vec!["  If the row is not there, plan again".into()]].concat()
        }
        Plan::FanOut(steps) if steps.root.order.is_empty() => step_lines(steps, "", catalog, values),
        Plan::FanOut(steps) => step_lines(steps, ", merge in order", catalog, values),
        Plan::RangeScan(steps) => step_lines(steps, ", range by range", catalog, values),
        Plan::Upsert(upsert, steps) => {
            let names = upsert.arbiters.iter().filter_map(|&id| Some(catalog.index(id)?.local_index.name.as_str()));
            let head = format!("Find conflicts in global index {}", Vec::from_iter(names).join(", "));
            [vec![head], explain(&Plan::FanOut(steps.clone()), catalog, values)].concat()
        }
        Plan::Call => vec!["Run the functions in the proxy, one statement at a time".into()],
        Plan::Replay { .. } => vec!["Compute in the proxy the values of the code that reads other shards".into()],
        Plan::ChangeSchema(SchemaChange::SelectInto(_)) => vec!["Create the table, and insert the query's rows".into()],
        Plan::ChangeSchema(SchemaChange::PlaceTables | SchemaChange::DoBlock) => {
            vec![format!("Change the schema or the placements on {}", place(catalog, &catalog.shards()))]
        }
    }
}

fn place(catalog: &Catalog, shards: &ShardSet) -> String {
    let names = Vec::from_iter(shards.iter().map(|shard| catalog.map.shards[shard.index()].as_str()));
    match names.len() {
        0 => "any shard".into(),
        1 => format!("shard {}", names[0]),
        count if count == catalog.shards().len() => format!("all {count} shards"),
        _ => format!("shards {}", names.join(", ")),
    }
}

fn sql_line(sql: &str) -> String {
    format!("  {}", Vec::from_iter(sql.split_whitespace()).join(" "))
}

fn step_lines(steps: &DistributedPlan, merge: &str, catalog: &Catalog, values: QueryValues) -> Vec<String> {
    let values = steps.values(values.arguments, values.time, values.pruning);
    let step = |fragment: &Fragment| {
        let place = match fragment.target {
            Target::Repartitioned(subplan) => format!("the shards of step {}'s rows", subplan + 1),
            Target::Locked(subplan) => format!("the shards of the rows that step {} has locked", subplan + 1),
            _ => place(catalog, &fragment.known_shards(values)),
        };
        let verb = match fragment.work {
            Work::Compute => "Compute",
            Work::Read => "Read",
            Work::Lock => "Lock rows in order",
            Work::Store | Work::Modify => "Write",
        };
        let inputs = BTreeSet::from_iter(fragment.inputs.iter().map(|input| input.0 + 1));
        let given = String::from_iter(inputs.iter().map(|step| format!(", with step {step}'s rows")));
        format!("{verb} on {place}{given}")
    };
    let details = |fragment: &Fragment| match &fragment.target {
        Target::LockRows(lock_rows) => lock_lines(lock_rows, catalog, values),
        _ => [sql_line(&fragment.sql.text)].into_iter().chain(fallback_line(fragment)).collect(),
    };
    let mut lines = Vec::new();
    for (subplan, number) in steps.subplans.iter().zip(1..) {
        let then = if subplan.repartition.is_some() { "repartition the rows by key" } else { "gather the rows" };
        lines.push(format!("Step {number}: {}, and {then}", step(&subplan.fragment)));
        lines.extend(details(&subplan.fragment));
    }
    let count = |(clause, count): (&str, Option<Count>)| match count? {
        Count::Fixed(count) => Some(format!(", {clause} {count}")),
        Count::Parameter(index) => Some(format!(", {clause} ${}", index + 1)),
    };
    let root = &steps.root;
    let window = root.window.iter().flat_map(|window| [("offset", window.offset), ("limit", window.limit)]);
    lines.push(format!("{}{merge}{}", step(&root.fragment), String::from_iter(window.filter_map(count))));
    lines.extend(details(&root.fragment));
    lines
}

fn lock_lines(lock_rows: &LockRows, catalog: &Catalog, values: QueryValues) -> Vec<String> {
    let part = |title: &str, plan: &DistributedPlan| {
        let lines = step_lines(plan, if plan.root.order.is_empty() { "" } else { ", merge in order" }, catalog, values);
        Vec::from_iter([format!("  {title}:")].into_iter().chain(lines.iter().map(|line| format!("    {line}"))))
    };
    let mut lines = lock_rows.outer.as_ref().map_or(Vec::new(), |outer| part("For each of", &outer.plan));
    lines.extend(part("Candidates", &lock_rows.candidates));
    lines.extend(lock_rows.tables.iter().map(|table| {
        let how = if matches!(table.address, RowAddress::Key { .. }) { ", by primary key" } else { "" };
        format!("  Lock {} {}{how}", table.name, table.mode.sql())
    }));
    let rows = if lock_rows.computes_late { "Compute each row" } else { "Recheck changed rows" };
    lines.push(format!("  {rows}{}", if lock_rows.rechecks_in_place { " on their own shards" } else { "" }));
    lines
}

fn fallback_line(fragment: &Fragment) -> Option<String> {
    let how = match &fragment.fallback {
        Fallback::None => return None,
        Fallback::InTurn => "write shard by shard",
        Fallback::FromSnapshot(write) if write.locks.is_some() => "lock the snapshot's rows first",
        Fallback::FromSnapshot(_) => "read the snapshot's rows first",
    };
    Some(format!("  On meeting another writer, {how}"))
}
