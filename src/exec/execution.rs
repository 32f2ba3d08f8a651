//! One execution of a routed statement, and the facts that the planner chooses its plan by.

use crate::bind::StatementEffects;
use crate::error::Result;
use crate::placement::ShardId;
use crate::plan::{Choice, Delivery, Facts, Plan, Pruning, PruningStage, QueryValues, Route, TransactionFacts, choose};
use crate::sql::command::Isolation;
use crate::statement::{Request, StatementCtx, StatementSource};
use crate::txn::{Transaction, TxnBlock};

pub struct Execution<'a> {
    pub source: StatementSource<'a>,
    pub route: &'a Route,
    pub request: Request<'a>,
    /// What index lookups and range comparisons have found out so far about the statement's shards.
    pub pruning: Pruning,
    /// The planner has refused the statement, perhaps for a view that needs its owner's rights.
    pub lends_views: bool,
    /// The write through a view that a shard gets in the place of `source`, which is the write of the view's table.
    pub relayed_as: Option<StatementSource<'a>>,
    /// No setting's value may prune shards.
    pub ignores_settings: bool,
    /// For `WHERE CURRENT OF`, the cursor's shard, if the statement needs no other.
    pub cursor_shard: Option<ShardId>,
}

impl<'a> Execution<'a> {
    pub fn new(source: StatementSource<'a>, route: &'a Route, request: Request<'a>) -> Self {
        let (pruning, lends_views, relayed_as, ignores_settings, cursor_shard) = Default::default();
        Self { source, route, request, pruning, lends_views, relayed_as, ignores_settings, cursor_shard }
    }

    pub fn values<'v>(&'v self, ctx: &'v StatementCtx<'_>) -> QueryValues<'v> {
        ctx.values(self.source, self.request.arguments, &self.pruning)
    }

    pub fn choose(&self, ctx: &StatementCtx<'_>, delivery: Delivery) -> Result<Choice<'a>> {
        let (txn, shares_snapshot) = (&PlannerView(ctx.txn), ctx.call.snapshot.is_some());
        let choice = choose(
            self.route,
            Facts {
                names: ctx.names.resolver(),
                values: self.values(ctx),
                txn,
                delivery,
                shares_snapshot,
                has_answers: ctx.call.has_answers,
            },
        )?;
        Ok(match (choice, self.cursor_shard) {
            (Choice::Distribute(_), Some(shard)) => Choice::Ready(Plan::Relay(shard)),
            (choice, _) => choice,
        })
    }

    /// Discards the index lookups, so that the statement goes on as if no global index had been read.
    pub fn forget_lookups(&mut self, txn: &mut Transaction) {
        txn.validity.index_reads.clear();
        self.pruning.found.clear();
        self.pruning.stage = PruningStage::RowMissed;
    }
}

/// Answers the planner's questions about a transaction. It is here because `txn` may not import `plan`.
pub struct PlannerView<'a>(pub &'a Transaction);

impl TransactionFacts for PlannerView<'_> {
    fn is_lone(&self) -> bool {
        self.0.block == TxnBlock::None
    }

    fn isolation(&self) -> Isolation {
        self.0.isolation()
    }

    fn has_snapshots(&self) -> bool {
        self.0.has_snapshots()
    }

    fn sees_index(&self, id: u32) -> bool {
        self.0.sees_index(id)
    }

    fn has_clock_of(&self, shard: ShardId, effects: &StatementEffects) -> bool {
        // A REPEATABLE READ block begins on every shard at once, so this shard's `now()` may not be the first.
        let begins_everywhere = self.0.isolation() == Isolation::RepeatableRead
            && self.0.first_shard().is_none()
            && !(self.is_lone() && effects.is_plain());
        self.0.has_own_clock(shard) && !begins_everywhere
    }

    fn any_shard(&self, prefers_home: bool) -> ShardId {
        if prefers_home { self.0.home_or_any() } else { self.0.any_shard() }
    }

    fn routing_key(&self) -> Option<&str> {
        self.0.settings.current.get("pgweave.key")
    }
}
