//! Makes the shards leave to the proxy the foreign keys whose rows can be on different shards. See `foreign_keys/`.

use std::sync::Arc;

use serde::Serialize;

use super::lift_call::{count_true, to_json};
use crate::catalog::{Catalog, Changes, DeclaredKey, KeyLifting, KeySpan, Table};
use crate::error::{Result, SqlError};
use crate::placement::ShardSet;
use crate::txn::Transaction;

#[derive(PartialEq, Serialize)]
struct KeyState {
    relation: String,
    name: String,
    lifting: Option<KeyLifting>,
    is_valid: bool,
    checks_off: bool,
    actions_off: bool,
}

impl KeyState {
    fn of(DeclaredKey { child, link, .. }: DeclaredKey) -> Self {
        Self {
            relation: child.sql_name(),
            name: link.name.clone(),
            lifting: link.lifting,
            is_valid: !link.unchecked,
            checks_off: link.checks_off,
            actions_off: link.actions_off,
        }
    }
}

/// Returns whether a shard has changed, so that the schema must be read again.
pub async fn lift_keys(txn: &mut Transaction, old: &Catalog, new: &Catalog, changes: &Changes) -> Result<bool> {
    new.crossing_keys().try_for_each(|key| check_liftable(txn, (old, new), changes, key))?;
    let due = |key: DeclaredKey| {
        let wanted = wanted_state(old, new, changes, key)?;
        // A restored shard has lost what its dump did not have.
        (old.snapshot.is_unsaved || key.link.is_unsettled || wanted != KeyState::of(key)).then_some(wanted)
    };
    let states = Vec::from_iter(new.declared_keys().filter_map(due));
    let is_gone = |key: DeclaredKey| new.same_key(key.child.oid, key.link.oid, &key.link.name).is_none();
    if states.is_empty() && !old.declared_keys().filter(|key| key.link.lifting.is_some()).any(is_gone) {
        return Ok(false);
    } else if set_states(txn, &new.shards(), &states).await? {
        return Ok(!states.is_empty());
    }
    match new.declared_keys().find(|&key| new.span_of(key) == KeySpan::Cluster) {
        None => Ok(false),
        Some(DeclaredKey { child, link, parent }) => Err(SqlError::refusal(
            format!("foreign key \"{}\" of table \"{}\" cannot be enforced across shards", link.name, child.name),
            format!("Distribute both tables by one tenant column, or make \"{}\" a reference table.", parent.name),
        )
        .detail("A foreign key between any two placements needs pgweave's own login to be a superuser.")),
    }
}

fn check_liftable(
    txn: &Transaction,
    (old, new): (&Catalog, &Catalog),
    changes: &Changes,
    key: DeclaredKey,
) -> Result<()> {
    let DeclaredKey { child, link, parent } = key;
    let refuse = |reason, hint| Err(SqlError::refusal(format!("foreign key \"{}\" {reason}", link.name), hint));
    let is_partly_off = |table: &Arc<Table>, is_off: bool| {
        !is_off && changes.disabled.is_some_and(|oid| new.tree(table).iter().skip(1).any(|each| each.oid == oid))
    };
    let has_lost_partition = || old.table(child.oid).is_some_and(|was| old.tree(was).len() > new.tree(child).len());
    if link.has_period {
        refuse("has a PERIOD, and cannot be enforced across shards", "Distribute both tables by a column of that key.")
    } else if link.lifting.is_some()
        && (is_partly_off(child, link.checks_off) || is_partly_off(parent, link.actions_off))
    {
        refuse(
            "may cross shards, and cannot be disabled for one partition",
            "Disable the partitioned table's triggers.",
        )
    } else if txn.state.deferred_keys.as_ref().is_some_and(|keys| keys.has(link.oid)) && has_lost_partition() {
        refuse("has deferred checks that are still to come", "First run SET CONSTRAINTS ALL IMMEDIATE.")
    } else {
        Ok(())
    }
}

/// Gives new shards the lifting that the others have.
pub async fn lift_keys_on(txn: &mut Transaction, catalog: &Catalog, shards: &ShardSet) -> Result<()> {
    let states = Vec::from_iter(catalog.declared_keys().filter(|key| key.link.lifting.is_some()).map(KeyState::of));
    if states.is_empty() || set_states(txn, shards, &states).await? {
        return Ok(());
    }
    let reason = "foreign keys cross shards, and pgweave's own login is no superuser on a new shard";
    Err(SqlError::refusal(reason, "Make that login a superuser."))
}

/// `None` for a key that is Postgres's own, and stays so.
fn wanted_state(old: &Catalog, new: &Catalog, changes: &Changes, key: DeclaredKey) -> Option<KeyState> {
    let DeclaredKey { child, link, parent } = key;
    let lifting = match new.span_of(key) {
        KeySpan::Shard => None,
        // The triggers that watch the tenants read all of these tables with one role.
        KeySpan::Tenant if new.lineage(child).chain(new.lineage(parent)).all(|it| it.owner == child.owner) => {
            Some(KeyLifting::Checks)
        }
        KeySpan::Tenant | KeySpan::Cluster => Some(KeyLifting::Whole),
    };
    let was = old.table(child.oid).and_then(|table| table.foreign_keys.iter().find(|each| each.oid == link.oid));
    lifting.or(link.lifting).or(was.and_then(|was| was.lifting))?;
    let is_disabled = |table: &Table| {
        let disabled = changes.disabled.and_then(|oid| new.table(oid));
        disabled.is_some_and(|disabled| new.tree(disabled).iter().any(|each| each.oid == table.oid))
    };
    // A detached partition's key keeps its disabled triggers.
    let detached = was.filter(|was| was.inherited && was.lifting.is_some());
    let is_replaced = changes.replaces_keys && was.is_none() && link.lifting.is_some() && child.partitions.is_empty();
    Some(KeyState {
        lifting,
        is_valid: !link.unchecked && !is_replaced || changes.validated.contains(&link.oid),
        checks_off: detached.map_or(link.checks_off, |was| was.checks_off) || is_disabled(child),
        actions_off: link.actions_off || is_disabled(parent),
        ..KeyState::of(key)
    })
}

/// Returns false if no shard may lift a key.
async fn set_states(txn: &mut Transaction, shards: &ShardSet, states: &[KeyState]) -> Result<bool> {
    let states = to_json(states)?;
    match count_true(txn, shards, "lift_keys", |_| [&*states]).await? {
        count if count == shards.len() => Ok(true),
        0 => Ok(false),
        _ => Err(SqlError::refusal(
            "a foreign key may cross shards, and pgweave's own login is a superuser on only some of them",
            "Give that login the same rights on every shard.",
        )),
    }
}
