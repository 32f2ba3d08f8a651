//! Makes the shards leave the lifted triggers to the proxy. See `routine/trigger/`.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::lift_call::{count_true, to_json};
use crate::bind::{TableTrigger, triggers_to_lift, triggers_to_lift_on_move};
use crate::catalog::{Catalog, Changes, Difference, Placement, RelationKind, Trigger};
use crate::error::Result;
use crate::placement::ShardId;
use crate::sql::trigger_body::with_prologue;
use crate::sql::{quote_literal, quote_name};
use crate::txn::Transaction;

#[derive(Serialize)]
struct StubbedFunction {
    name: String,
    source: String,
}

#[derive(Serialize)]
struct InterceptedTable {
    name: String,
    /// As in `CREATE TRIGGER`.
    events: String,
    #[serde(skip)]
    is_reference: bool,
}

/// Returns whether a shard has changed, so that the schema must be read again.
pub async fn lift_triggers(txn: &mut Transaction, difference: &Difference<'_>, changes: &Changes) -> Result<bool> {
    let Difference { old, new, .. } = *difference;
    let lifted = triggers_to_lift(new);
    let on_move = triggers_to_lift_on_move(new, &lifted);
    let has_stubs = |catalog: &Catalog| {
        catalog.has_lifted_triggers || catalog.tables().flat_map(|table| &table.triggers).any(|it| it.is_lifted_on_move)
    };
    if lifted.is_empty() && on_move.is_empty() && !has_stubs(old) && !has_stubs(new) {
        return Ok(false);
    }
    let is_installed = |wanted: &[TableTrigger], is_set: fn(&Trigger) -> bool| {
        let installed = new.tables().flat_map(|table| &table.triggers).filter(|each| is_set(each));
        installed.count() == wanted.len() && wanted.iter().all(|each| is_set(each.trigger))
    };
    if changes.spares_triggers
        && keeps_stubs(difference)
        && is_installed(&lifted, |each| each.is_lifted)
        && is_installed(&on_move, |each| each.is_lifted_on_move)
    {
        return Ok(false);
    }
    let (mut by_function, mut by_table) = (BTreeMap::<_, (Vec<_>, Vec<_>)>::new(), BTreeMap::<_, Vec<_>>::new());
    for each in on_move {
        by_function.entry((&each.function.schema, &each.function.name)).or_default().1.push(each);
    }
    for each in lifted {
        by_function.entry((&each.function.schema, &each.function.name)).or_default().0.push(each);
        if each.trigger.is_before_row() && each.table.kind != RelationKind::Partitioned {
            by_table.entry(each.table.oid).or_default().push(each);
        }
    }
    let functions = Vec::from_iter(by_function.values().filter_map(|(always, on_move)| stub(always, on_move)));
    let (functions, mut tables) = (to_json(&functions)?, Vec::from_iter(by_table.values().map(|each| intercept(each))));
    let at_home = to_json(&tables)?;
    // A reference table's triggers fire on the home shard only.
    tables.retain(|table| !table.is_reference);
    let elsewhere = to_json(&tables)?;
    let arguments = |shard| [&*functions, if shard == ShardId::HOME { &*at_home } else { &*elsewhere }];
    Ok(count_true(txn, &new.shards(), "lift_triggers", arguments).await? > 0)
}

/// Whether all that the installed stubs were made from is the same.
fn keeps_stubs(difference: &Difference) -> bool {
    let mut stubbed =
        difference.versions().filter(|table| table.triggers.iter().any(|it| it.is_lifted || it.is_lifted_on_move));
    let sources = |oid| {
        let versions = [difference.old, difference.new].map(|catalog| catalog.table(oid));
        versions.map(|table| table.map(|it| (&it.schema, &it.name, it.placement == Placement::Reference, &it.triggers)))
    };
    !difference.has_code && stubbed.all(|table| matches!(sources(table.oid), [was, now] if was == now))
}

/// The function of `triggers`, which returns early when one of them calls it. For those in `on_move`, it does so only in
/// a statement that moves rows.
fn stub(triggers: &[TableTrigger], on_move: &[TableTrigger]) -> Option<StubbedFunction> {
    let key = "pgweave.trigger_key(TG_TABLE_SCHEMA, TG_TABLE_NAME, TG_NAME)";
    let if_among = |key: &str, keys: BTreeSet<String>, action: &str| {
        let list =
            quote_literal(&format!("{{{}}}", Vec::from_iter(keys.iter().map(|key| format!("\"{key}\""))).join(",")));
        (!keys.is_empty())
            .then(|| format!("IF {key} OPERATOR(pg_catalog.=) ANY ({list}::pg_catalog.text[]) THEN {action} END IF; "))
    };
    let when = |is_meant: fn(&Trigger) -> bool, action: &str| {
        if_among(key, triggers.iter().filter(|each| is_meant(each.trigger)).map(trigger_key).collect(), action)
    };
    let queue = "PERFORM pgweave.queue_trigger(TG_RELID, TG_NAME, TG_OP, OLD, NEW);";
    let is_on = |name: &str| format!("pg_catalog.current_setting('pgweave.{name}', true) OPERATOR(pg_catalog.=) 'on'");
    let moving = if_among(
        &format!("pg_catalog.textcat('moving ', {key})"),
        on_move.iter().map(|each| format!("moving {}", trigger_key(each))).collect(),
        &format!("{queue} RETURN NULL;"),
    );
    let branches = [
        moving.map(|branch| format!("IF {} AND {} THEN {branch}END IF; ", is_on("moving"), is_on("firing"))),
        when(Trigger::is_before_row, "IF TG_OP OPERATOR(pg_catalog.=) 'DELETE' THEN RETURN OLD; END IF; RETURN NEW;"),
        when(|each| !each.is_before_row() && !each.has_transition_tables(), &format!("{queue} RETURN NULL;")),
        when(
            Trigger::has_transition_tables,
            &format!("{queue} EXECUTE pgweave.transition_sql(TG_RELID, TG_NAME, TG_OP, TG_LEVEL); RETURN NULL;"),
        ),
    ];
    let function = triggers.iter().chain(on_move).next()?.function;
    Some(StubbedFunction {
        name: format!("{}.{}", quote_name(&function.schema), quote_name(&function.name)),
        source: with_prologue(&function.source, &String::from_iter(branches.into_iter().flatten())),
    })
}

/// What `pgweave.trigger_key` returns.
fn trigger_key(each: &TableTrigger) -> String {
    let names = [&each.table.schema, &each.table.name, &each.trigger.name].map(String::as_str).join("\0");
    String::from_iter(names.bytes().map(|byte| format!("{byte:02x}")))
}

/// `triggers` are one table's lifted `BEFORE ROW` triggers.
fn intercept(triggers: &[TableTrigger]) -> InterceptedTable {
    let on = |event| triggers.iter().map(|each| each.trigger).filter(move |trigger| trigger.fires_on(event));
    let columns = BTreeSet::from_iter(on(Trigger::UPDATE).flat_map(|each| &each.columns).map(|name| quote_name(name)));
    let update = match on(Trigger::UPDATE).all(|each| !each.columns.is_empty()) {
        true => format!("UPDATE OF {}", Vec::from_iter(columns).join(", ")),
        false => "UPDATE".into(),
    };
    let events = [(Trigger::INSERT, "INSERT"), (Trigger::UPDATE, &update), (Trigger::DELETE, "DELETE")];
    let events = events.into_iter().filter(|&(event, _)| on(event).next().is_some()).map(|(_, sql)| sql);
    let table = triggers[0].table;
    InterceptedTable {
        name: table.sql_name(),
        events: Vec::from_iter(events).join(" OR "),
        is_reference: table.placement == Placement::Reference,
    }
}
