//! Picks the first of a route's strategies that suits one execution.

use std::sync::Arc;

use super::clock::with_clock_defaults;
use super::key_values::{QueryValues, lookup_keys, read_key};
use super::node::{Plan, RewriteReason};
use super::pruning::PruningStage;
use super::route::{HomeUse, Route, SchemaChange, Strategy, ddl_in_function};
use super::shard_pruning::shards_of;
use super::steps::DistributedPlan;
use super::upsert::Upsert;
use crate::bind::{DelegatedCall, Names, ProvenKeys, StatementEffects};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;

/// The comparisons with range bounds are the columns of one query, so their number is capped.
const MOST_COMPARISONS: usize = 100;

/// All that a choice depends on, beside the route.
#[derive(Clone, Copy)]
pub struct Facts<'a> {
    pub names: Names<'a>,
    pub values: QueryValues<'a>,
    pub txn: &'a dyn TransactionFacts,
    pub delivery: Delivery<'a>,
    /// The statement must read under an earlier snapshot, which only a distributed plan can.
    pub shares_snapshot: bool,
    /// The statement is being replayed.
    pub has_answers: bool,
}

/// What the planner may ask about the client's transaction.
pub trait TransactionFacts {
    /// Whether the statement is a transaction by itself.
    fn is_lone(&self) -> bool;
    fn isolation(&self) -> Isolation;
    /// Whether the transaction has taken its snapshot on every shard, as REPEATABLE READ does.
    fn has_snapshots(&self) -> bool;
    /// Whether the global index was complete when the transaction took its snapshot.
    fn sees_index(&self, id: u32) -> bool;
    /// Whether the shard's own `now()` will be the transaction's, once it is a participant for a statement with these
    /// effects.
    fn has_clock_of(&self, shard: ShardId, effects: &StatementEffects) -> bool;
    /// Picks a shard for a statement that any shard can run.
    fn any_shard(&self, prefers_home: bool) -> ShardId;
    /// The setting `pgweave.key`.
    fn routing_key(&self) -> Option<&str>;
}

/// Where the answer goes, as far as that limits the choice of plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Delivery<'a> {
    /// With `is_paged`, the client fetches a few rows at a time.
    Client {
        is_paged: bool,
    },
    /// `EXPLAIN ANALYZE`, or `EXPLAIN` as XML or YAML. A single shard is sent the whole `EXPLAIN` command.
    Explain,
    Copy {
        is_binary: bool,
    },
    /// A scrollable or holdable cursor is declared on the home shard. `home_prefix` is then its `DECLARE ... FOR`.
    Cursor {
        home_prefix: Option<&'a str>,
        is_held: bool,
    },
    /// The proxy reads the rows itself or, with `home_prefix`, the home shard runs that text followed by the query.
    Proxy {
        home_prefix: Option<&'a str>,
    },
}

pub enum Choice<'a> {
    Ready(Plan<'a>),
    /// The statement needs a distributed plan, for which the planner must ask Postgres questions.
    Distribute(Distribute<'a>),
}

pub struct Distribute<'a> {
    /// See [`super::Planning::new`].
    pub stepwise: bool,
    /// The shard that can run the whole query, so that it needs no planning.
    pub whole_on: Option<ShardId>,
    upsert: Option<&'a Upsert>,
    /// The shard that runs the statement as it is, if the planner refuses it.
    fallback: Option<ShardId>,
    may_scan_ranges: bool,
    is_tentative: bool,
}

pub fn choose<'a>(route: &'a Route, facts: Facts) -> Result<Choice<'a>> {
    let Facts { values, txn, delivery, .. } = facts;
    let pruning = values.pruning;
    let sole = sole_shard(route, facts);
    // Without one snapshot, an index and its table are read at different moments, so a lookup does not prove the shard.
    // SERIALIZABLE must read the other shards anyway, to conflict with a row that appears there.
    let trusts_lookups = || txn.has_snapshots() && txn.isolation() != Isolation::Serializable;
    let certain_shard = sole.as_ref().ok().copied().flatten().filter(|_| pruning.found.is_empty() || trusts_lookups());
    let may_prune = certain_shard.is_none() && !matches!(delivery, Delivery::Proxy { .. }) && !facts.shares_snapshot;

    for strategy in &route.strategies {
        let plan = match strategy {
            &Strategy::ChangeSchema(change) => Some(change_schema(change, delivery)?),
            Strategy::FilterCatalog(filter) => {
                Some(Plan::Rewrite { sql: filter.rewrite(values.tokens), reason: RewriteReason::FilterCatalog })
            }
            Strategy::ShowCalls(calls) => {
                Some(Plan::Rewrite { sql: calls.rewrite(values.tokens), reason: RewriteReason::ShowCalls })
            }
            Strategy::WriteThroughView(write) => {
                Some(Plan::Rewrite { sql: write.rewrite(values.tokens), reason: RewriteReason::ThroughView(write) })
            }
            &Strategy::StubCalls { is_needed, has_obstacle } => {
                let is_preferred = is_needed || !matches!(delivery, Delivery::Client { .. });
                (is_preferred && (has_obstacle || !matches!(sole, Ok(Some(_)))))
                    .then_some(Plan::Replay { stubs_calls: true })
            }
            Strategy::Interpret { obstacle } => match (delivery, obstacle) {
                (Delivery::Client { .. }, _) => (obstacle.is_some() || sole.is_err()).then_some(Plan::Call),
                (_, Some(obstacle)) => return Err(obstacle.clone()),
                (_, None) => None,
            },
            _ if sole.is_err() => break,
            Strategy::Replay => (!facts.has_answers).then_some(Plan::Replay { stubs_calls: false }),
            Strategy::ShareClock if certain_shard.is_some_and(|shard| txn.has_clock_of(shard, &route.effects)) => None,
            Strategy::ShareClock => with_clock_defaults(facts.names, values.tokens)
                .map(|sql| Plan::Rewrite { sql, reason: RewriteReason::ShareClock }),
            Strategy::PointRead(read) => {
                certain_shard.filter(|_| may_point_read(facts)).map(|shard| Plan::PointRead(shard, read))
            }
            Strategy::Relay => match certain_shard.filter(|&shard| may_relay(route, shard, facts)) {
                Some(shard) => return Ok(relay_or_distribute(route, shard, facts)),
                None => None,
            },
            Strategy::IndexOnlyScan(scan) => {
                let is_usable = txn.sees_index(scan.index.id) && txn.isolation() != Isolation::Serializable;
                // An open cursor must keep DDL away from the table itself.
                let is_cursor = matches!(delivery, Delivery::Cursor { .. });
                (may_prune && is_usable && !is_cursor)
                    .then(|| Plan::IndexOnlyScan { sql: scan.rewrite(values.tokens), scan })
            }
            Strategy::Upsert(upsert) => {
                return Ok(Choice::Distribute(Distribute { upsert: Some(upsert), ..distribute(route, facts) }));
            }
            Strategy::CompareRanges if may_prune && pruning.stage < PruningStage::RangesCompared => {
                let mut comparisons = route.comparisons(values);
                comparisons.dedup();
                comparisons.truncate(MOST_COMPARISONS);
                (!comparisons.is_empty()).then_some(Plan::CompareRanges(comparisons))
            }
            Strategy::IndexLookup { lookups, .. } if may_prune && pruning.stage < PruningStage::IndexesRead => {
                let visible = lookups.iter().filter(|lookup| txn.sees_index(lookup.index.id));
                let keys = Vec::from_iter(visible.filter_map(|lookup| Some((lookup, lookup_keys(lookup, values)?))));
                (!keys.is_empty()).then_some(Plan::IndexLookup(keys))
            }
            Strategy::IndexLookup { is_self_checking: true, .. } if pruning.stage == PruningStage::IndexesRead => {
                let counts_rows = matches!(delivery, Delivery::Client { .. } | Delivery::Explain);
                match sole {
                    Ok(Some(shard)) if counts_rows && pruning.names_one_row() => {
                        return Ok(tentative(route, shard, facts));
                    }
                    _ => None,
                }
            }
            Strategy::CompareRanges | Strategy::IndexLookup { .. } => None,
        };
        if let Some(plan) = plan {
            return Ok(Choice::Ready(plan));
        }
    }
    sole?;
    if route.delegated.is_some() {
        let reason = "the query calls code that may use distributed tables, and would see the home shard only";
        return Err(SqlError::refusal(reason, "Read the tables in the query itself."));
    }
    Ok(Choice::Distribute(distribute(route, facts)))
}

fn change_schema<'a>(change: SchemaChange, delivery: Delivery) -> Result<Plan<'a>> {
    match (delivery, change) {
        (Delivery::Client { .. } | Delivery::Explain, _) => Ok(Plan::ChangeSchema(change)),
        (_, SchemaChange::SelectInto(_)) => {
            Err(SqlError::refusal("SELECT INTO cannot be part of this statement", "Leave out INTO."))
        }
        _ => Err(ddl_in_function()),
    }
}

fn may_point_read(facts: Facts) -> bool {
    facts.delivery == Delivery::Client { is_paged: false } && facts.txn.is_lone() && !facts.shares_snapshot
}

fn may_relay(route: &Route, shard: ShardId, facts: Facts) -> bool {
    match facts.delivery {
        Delivery::Client { .. } | Delivery::Explain => true,
        // COPY takes no parameters. Its binary rows may hold OIDs, of which clients know the home shard's.
        Delivery::Copy { is_binary } => {
            let is_translated = is_binary && shard != ShardId::HOME;
            route.delegated.is_some() || !is_translated && facts.values.arguments.values.is_empty()
        }
        Delivery::Cursor { is_held, .. } => !is_held || shard == ShardId::HOME,
        Delivery::Proxy { .. } => false,
    }
}

/// A write's defaults would read the shard's clock, which may not be the transaction's, and a lock would fall on the
/// shard's own copy of a reference row. A distributed plan avoids both, and the relay is then only the fallback.
fn relay_or_distribute<'a>(route: &'a Route, shard: ShardId, facts: Facts) -> Choice<'a> {
    let reads_shared = facts.shares_snapshot && !route.effects.tables.is_empty();
    let effects = &route.effects;
    if reads_shared && !effects.writes && !effects.locks_rows && facts.delivery.home_prefix().is_none() {
        return Choice::Distribute(Distribute { whole_on: Some(shard), ..distribute(route, facts) });
    }
    let needs_steps = reads_shared
        || facts.has_answers && facts.txn.has_snapshots() && effects.writes
        || route.effects.clock.in_defaults && !facts.txn.has_clock_of(shard, &route.effects)
        || route.locks_reference && shard != ShardId::HOME;
    match needs_steps && route.delegated.is_none() {
        true => Choice::Distribute(Distribute { fallback: Some(shard), ..distribute(route, facts) }),
        false => Choice::Ready(Plan::Relay(shard)),
    }
}

fn tentative<'a>(route: &'a Route, shard: ShardId, facts: Facts) -> Choice<'a> {
    let point_read = route.strategies.iter().find_map(|strategy| match strategy {
        Strategy::PointRead(read) if may_point_read(facts) => Some(Choice::Ready(Plan::PointRead(shard, read))),
        _ => None,
    });
    match point_read.unwrap_or_else(|| relay_or_distribute(route, shard, facts)) {
        Choice::Ready(plan) => Choice::Ready(Plan::Tentative(plan.into())),
        Choice::Distribute(distribute) => Choice::Distribute(Distribute { is_tentative: true, ..distribute }),
    }
}

fn distribute<'a>(route: &Route, Facts { txn, delivery, shares_snapshot, .. }: Facts) -> Distribute<'a> {
    // Under READ COMMITTED each step would get a new snapshot. Only a read that is a transaction by itself can be given
    // a stricter level.
    let is_lone_read = (txn.is_lone() || shares_snapshot) && !route.effects.writes && !route.effects.locks_rows;
    Distribute {
        stepwise: txn.isolation() > Isolation::ReadCommitted || is_lone_read && delivery.home_prefix().is_none(),
        whole_on: None,
        upsert: None,
        fallback: None,
        may_scan_ranges: !shares_snapshot
            && matches!(delivery, Delivery::Client { is_paged: false } | Delivery::Explain | Delivery::Copy { .. }),
        is_tentative: false,
    }
}

impl<'a> Distribute<'a> {
    pub fn is_tentative(&self) -> bool {
        self.is_tentative
    }

    /// `planned` is what [`super::Planning`] has made of the statement.
    pub fn into_plan(self, planned: Result<Arc<DistributedPlan>>) -> Result<Plan<'a>> {
        let plan = match (planned, self.upsert, self.fallback) {
            (Err(error), _, Some(shard)) if error.is(&SqlState::FEATURE_NOT_SUPPORTED) => Plan::Relay(shard),
            (Err(error), ..) => return Err(error),
            (Ok(steps), Some(upsert), _) => Plan::Upsert(upsert, steps),
            (Ok(steps), ..) if steps.root.follows_ranges && self.may_scan_ranges => Plan::RangeScan(steps),
            (Ok(steps), ..) => Plan::FanOut(steps),
        };
        Ok(if self.is_tentative { Plan::Tentative(plan.into()) } else { plan })
    }
}

impl<'a> Delivery<'a> {
    pub fn home_prefix(self) -> Option<&'a str> {
        match self {
            Self::Cursor { home_prefix, .. } | Self::Proxy { home_prefix } => home_prefix,
            _ => None,
        }
    }

    /// Whether the shards' portals must stay open between statements.
    pub fn is_paged(self) -> bool {
        matches!(self, Self::Client { is_paged: true } | Self::Cursor { home_prefix: None, .. })
    }
}

/// The shard that can run the statement as it is, if one can.
fn sole_shard(route: &Route, facts: Facts) -> Result<Option<ShardId>> {
    let Facts { values, txn, .. } = facts;
    let mut shards = route.shards(values);
    if let Some(delegated) = &route.delegated {
        if let Some(shard) = delegated.proven.as_ref().and_then(|it| proven_shard(route, it, shards.clone(), facts)) {
            return Ok(Some(shard));
        }
        shards.union_with(&delegated_shard(delegated, values, txn.routing_key())?);
        if shards.len() > 1 {
            let reason = "the statement calls code that runs on one shard, and uses rows of others";
            return Err(SqlError::refusal(reason, "Call the code in a SELECT of its own."));
        }
    }
    Ok(if shards.is_empty() { Some(txn.any_shard(route.home == HomeUse::Preferred)) } else { shards.only() })
}

/// The shard that has all of the code's keys, and the `shards` of the statement's own tables.
fn proven_shard(route: &Route, proven: &ProvenKeys, mut shards: ShardSet, facts: Facts) -> Option<ShardId> {
    proven.keys.iter().for_each(|key| shards.union_with(&shards_of(key, facts.values)));
    let shard = if shards.is_empty() { facts.txn.any_shard(true) } else { shards.only()? };
    let has_clock = !proven.reads_own_clock || facts.txn.has_clock_of(shard, &route.effects);
    let has_snapshot = !(facts.shares_snapshot && (route.effects.writes || route.effects.locks_rows));
    (has_clock && has_snapshot && may_relay(route, shard, facts)).then_some(shard)
}

fn delegated_shard(delegated: &DelegatedCall, inputs: QueryValues, routing_key: Option<&str>) -> Result<ShardSet> {
    if let Some(shards) =
        delegated.key_filter.as_ref().map(|key_filter| shards_of(key_filter, inputs)).filter(|shards| shards.len() == 1)
    {
        return Ok(shards);
    }
    let Some(text) = routing_key.filter(|text| !text.is_empty()) else {
        return Err(SqlError::refusal(
            "the statement calls code that may use distributed tables, and would see one shard only",
            "Make it a function in SQL or PL/pgSQL, and call that in a SELECT of its own.",
        ));
    };
    let key = match &delegated.distribution.key[..] {
        [column] => read_key(column.kind, text.as_bytes(), false, inputs.time),
        _ => None,
    };
    let key = key.ok_or_else(|| {
        SqlError::refusal(format!("pgweave.key \"{text}\" is no key of the tables that the code uses"), "Reset it.")
    })?;
    let shard = delegated.distribution.shard_of(&[key]).ok_or_else(|| {
        SqlError::refusal(
            "code cannot be routed to a range of text under this collation",
            "Give the key COLLATE \"C\".",
        )
    });
    shard.map(ShardSet::one)
}
