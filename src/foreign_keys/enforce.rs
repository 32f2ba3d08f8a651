//! Works through a statement's key events level by level, as Postgres works through its queue of triggers.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::actions::{KeyAction, act};
use super::checks::{check_references, check_removals, expect_no_child};
use super::crossing::{mark_crossed, note_crossing};
use super::errors::as_restricted;
use super::lookup::{RowLocking, find_values};
use super::operands::{KeyEnd, KeyOperands};
use super::unseen::expect_no_unseen_child;
use crate::catalog::{Catalog, DeclaredKey};
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::integrity::cascade_targets;
use crate::statement::{KeyEventKind, KeyEvents, KeyValues, StatementCtx, latest_catalog};
use crate::wire::Oid;

struct EventBatch<'a> {
    key: DeclaredKey<'a>,
    kind: KeyEventKind,
    values: KeyValues,
}

pub async fn enforce_keys(ctx: &mut StatementCtx<'_>, mut events: KeyEvents) -> Result<()> {
    let (catalog, next) = (latest_catalog(ctx.txn), Arc::new(Mutex::new(KeyEvents::default())));
    let nested = &mut ctx.nested()?;
    nested.call.enter(true, false);
    nested.call.key_events = Some(next.clone());
    let (mut postponed, mut sources) = (Vec::new(), BTreeMap::new());
    while !events.is_empty() {
        let mut level = read_level(&catalog, events)?;
        for source in level.iter().filter(|batch| batch.cascades()).map(|batch| batch.key.parent.oid) {
            sources.entry(source).or_insert_with(|| cascade_targets(&catalog, [source]));
        }
        while let Some(batch) = take_next(&catalog, &mut level) {
            let parent = batch.key.parent.oid;
            let is_below = |(&source, targets): (&Oid, &BTreeSet<Oid>)| source != parent && targets.contains(&parent);
            match batch.kind {
                // A shard may have cascaded further than the proxy has, and Postgres would check those rows later.
                kind if kind.is_removal() && (batch.cascades() || !sources.iter().any(is_below)) => {
                    enforce(nested, &catalog, &batch).await.map_err(SqlError::after_effects)?
                }
                _ => postponed.push(batch),
            }
        }
        events = std::mem::take(&mut *next.lock());
        nested.txn.activity.check()?;
    }
    for batch in &postponed {
        enforce(nested, &catalog, batch).await.map_err(SqlError::after_effects)?;
    }
    Ok(())
}

fn read_level(catalog: &Catalog, mut events: KeyEvents) -> Result<VecDeque<EventBatch<'_>>> {
    let mut level = VecDeque::<EventBatch>::new();
    for ((constraint, kind), (table, mut values)) in std::mem::take(&mut events.batches) {
        let key = catalog.same_key(table, constraint, "").ok_or(Retry::PlacementChanged)?;
        let deleted = level.iter().rev().take_while(|batch| batch.key.link.oid == constraint);
        for batch in deleted.filter(|batch| kind == KeyEventKind::LeftPartition && batch.kind == KeyEventKind::Deleted)
        {
            values.retain(|value, _| !batch.values.contains_key(value));
        }
        level.extend((!values.is_empty()).then_some(EventBatch { key, kind, values }));
    }
    for batch in level.iter().filter(|batch| batch.cascades()) {
        // The events do not say whether a key was given up before or after it was used.
        let others = level.iter().filter(|other| other.key.link.oid == batch.key.link.oid);
        let mut used = others.flat_map(|other| {
            let referenced = other.values.keys().filter(|_| other.kind == KeyEventKind::Referenced);
            referenced.chain(other.values.values())
        });
        if used.any(|value| batch.values.contains_key(value)) {
            return Err(batch.key.refusal_to_follow());
        }
    }
    Ok(level)
}

/// Postgres checks the rows that a cascade deletes only after the other cascades of its level. A shard checks them at
/// once, so the rows that refer to them must go first.
fn take_next<'a>(catalog: &Catalog, level: &mut VecDeque<EventBatch<'a>>) -> Option<EventBatch<'a>> {
    let (mut at, mut passed) = (0, BTreeSet::new());
    while level.get(at)?.deletes() && passed.insert(at) {
        let table = level[at].key.child;
        let refers = |other: &EventBatch| {
            other.cascades()
                && other.key.child.oid != table.oid
                && catalog.keys_to(table).any(|key| key.child.oid == other.key.child.oid)
        };
        at = level.iter().position(refers).unwrap_or(at);
    }
    level.remove(at)
}

impl EventBatch<'_> {
    /// As in `pg_constraint`.
    fn action(&self) -> char {
        if self.kind == KeyEventKind::Deleted { self.key.link.on_delete } else { self.key.link.on_update }
    }

    fn cascades(&self) -> bool {
        self.kind.is_removal() && matches!(self.action(), 'c' | 'n' | 'd')
    }

    fn deletes(&self) -> bool {
        self.kind == KeyEventKind::Deleted && self.action() == 'c'
    }
}

async fn enforce(ctx: &mut StatementCtx<'_>, catalog: &Catalog, batch: &EventBatch<'_>) -> Result<()> {
    let (key, kind, link) = (batch.key, batch.kind, batch.key.link);
    let source = if kind.is_removal() || kind == KeyEventKind::Moved { KeyEnd::Parent } else { KeyEnd::Child };
    let operands = &KeyOperands { catalog, key, source, values: batch.values.keys().map(String::as_str).collect() };
    let cleared = if kind == KeyEventKind::Deleted && !link.cleared.is_empty() { &link.cleared } else { &link.columns };
    match (kind, batch.action()) {
        (KeyEventKind::Referenced, _) => check_references(ctx, operands).await,
        (KeyEventKind::MayCross | KeyEventKind::Reused, _) => note_crossing(ctx, operands).await,
        (KeyEventKind::Crossed, _) => mark_crossed(ctx, key).await,
        (KeyEventKind::Moved, _) => expect_no_unseen_child(ctx, operands).await,
        (KeyEventKind::Deleted, 'c') => act(ctx, operands, &KeyAction::Delete).await,
        (KeyEventKind::Updated, 'c') => {
            act(ctx, operands, &KeyAction::Update(batch.values.values().map(String::as_str).collect())).await
        }
        (KeyEventKind::LeftPartition, 'c') => {
            expect_no_child(ctx, operands).await.map_err(|error| refuse_lost_key(key, error))
        }
        (_, 'n') => act(ctx, operands, &KeyAction::Set(cleared, "NULL")).await,
        (_, 'd') => {
            act(ctx, operands, &KeyAction::Set(cleared, "DEFAULT")).await?;
            // The default may be the very key that is gone.
            let [_, gone] = find_values(ctx, operands, KeyEnd::Parent, RowLocking::None).await?;
            expect_no_child(ctx, &gone).await
        }
        (_, 'r') => expect_no_child(ctx, operands).await.map_err(|error| as_restricted(ctx, error)),
        _ => check_removals(ctx, operands).await,
    }
}

/// No trigger tells which new key a row has got in its new partition.
fn refuse_lost_key(key: DeclaredKey, error: SqlError) -> SqlError {
    if !error.is(&SqlState::FOREIGN_KEY_VIOLATION) {
        return error;
    }
    SqlError::refusal(
        format!("foreign key \"{}\" cannot cascade across shards from a row that changes partition", key.link.name),
        "Insert the new row, update the rows that refer to the old one, and delete that.",
    )
}
