//! Runs a plan: its stages fill the spool, and its last step becomes the client's rows.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::brief::BRIEF;
use super::feeds::Feeds;
use super::planning::Planned;
use super::rows::Sink;
use super::spool::Spool;
use crate::advisor::Tier;
use crate::error::{Result, SqlError, SqlState};
use crate::exec::translate::Embedded;
use crate::exec::{Describe, Executor, Progress, Request, Rows, Statement, Subject};
use crate::placement::{Key, KeyType, ShardId, ShardSet};
use crate::plan::{Count, Fragment, Inputs, Route, Target, Work, read_key};
use crate::sql::{Kind, Tokens};
use crate::txn::Block;
use crate::wire::{Arguments, Formats, Row};

/// Statements that change the same rows on several shards would often deadlock, so they take turns for this long.
const TURN_WAIT: Duration = Duration::from_secs(1);

/// A Query message has no values, though the statement that is planned for it could take some.
fn no_parameter(tokens: Tokens) -> SqlError {
    let first = (0..tokens.list.len()).find(|&index| tokens.kind(index) == Some(Kind::Parameter));
    let message = format!("there is no parameter {}", first.map_or("$1", |index| tokens.token(index)));
    SqlError::new(SqlState::UNDEFINED_PARAMETER, message).hint("Write the value, or prepare the statement.")
}

/// One execution of a plan.
pub(super) struct Run<'a> {
    pub planned: &'a Planned,
    pub arguments: &'a Arguments,
    /// A read can be run again, and nobody can tell.
    pub only_reads: bool,
    pub spool: Spool,
    /// Where fragments go that any shard can run.
    any: ShardId,
}

impl Executor {
    pub async fn plan_and_run(
        &mut self,
        subject: Subject<'_>,
        route: &Route,
        request: Request<'_>,
    ) -> Result<Progress> {
        let statement = self.resolve(subject).await?;
        let planned = self.plan(&statement, route, request.arguments).await?;
        if matches!(subject, Subject::Text(_)) && !planned.description.parameters.is_empty() {
            return Err(no_parameter(subject.tokens()));
        }
        if planned.plan.last.follows_ranges
            && let Some(progress) = Box::pin(self.walk(&planned, route, subject, request)).await?
        {
            return Ok(progress);
        }
        let turn = self.take_turn(&planned, request.arguments).await?;
        let rows = match self.read_briefly(&planned, route, request).await? {
            Some(rows) => rows,
            None => Box::pin(self.open(&planned, route, subject, request, request.max_rows > 0))
                .await
                .map_err(blame_split)?,
        };
        let (shard, bound) = (rows.feeds.shard(0), rows.feeds.bound);
        self.out.describe(request.describe, planned.description.columns.as_deref(), request.formats);
        let progress = self.resume(rows, request.max_rows).await.map_err(blame_split)?;
        drop(turn);
        bound.inspect(|bound| planned.set_brief(bound.elapsed() < BRIEF));
        self.leave(route, shard, subject, request.arguments).await?;
        Ok(progress)
    }

    /// The rows of a query of pgweave's own, as text.
    pub async fn collect(&mut self, statement: &Arc<Statement>, arguments: &Arguments) -> Result<Vec<Row>> {
        let (subject, mut found) = (Subject::Statement(statement), Vec::new());
        let route = self.route(subject, arguments).await?;
        let planned = self.plan(statement, &route, arguments).await?;
        let request = Request { arguments, formats: &Formats::Text, describe: Describe::No, max_rows: 0 };
        let mut rows = self.open(&planned, &route, subject, request, false).await?;
        rows.send(self, u64::MAX, Sink::Collect(&mut found)).await?;
        self.leave(&route, rows.feeds.shard(0), subject, arguments).await.map(|()| found)
    }

    async fn take_turn(
        &self,
        planned: &Planned,
        arguments: &Arguments,
    ) -> Result<Option<tokio::sync::OwnedMutexGuard<()>>> {
        let fragment = &planned.plan.last.fragment;
        let (Work::Modify(table), true) = (fragment.work, self.fixed_shards(planned, fragment, arguments).len() > 1)
        else {
            return Ok(None);
        };
        let turn = self.service.turns.get_or_insert_with(&table, || Ok::<_, SqlError>(Default::default()))?;
        Ok(self.txn.activity.interruptible(timeout(TURN_WAIT, turn.lock_owned())).await?.ok())
    }

    pub(super) fn plan_inputs<'a>(&'a self, planned: &'a Planned, arguments: &'a Arguments) -> Inputs<'a> {
        let (types, time) = (&planned.description.parameters, &self.scope.time);
        Inputs { tokens: planned.tokens(), arguments, types, time, known: &self.known }
    }

    /// The shards of a fragment, as far as they are known before any stage has run.
    pub fn fixed_shards(&self, planned: &Planned, fragment: &Fragment, arguments: &Arguments) -> ShardSet {
        let inputs = self.plan_inputs(planned, arguments);
        match &fragment.target {
            Target::Home => ShardSet::one(ShardId::HOME),
            Target::Pinned(pin) => pin.shards(inputs),
            Target::Any | Target::Dealt(_) => ShardSet::default(),
        }
    }

    pub(super) fn shards_of(&self, run: &Run, fragment: &Fragment) -> ShardSet {
        let shards = match fragment.target {
            Target::Dealt(stage) => run.spool.shards(stage),
            _ => self.fixed_shards(run.planned, fragment, run.arguments),
        };
        if shards.is_empty() { ShardSet::one(run.any) } else { shards }
    }

    /// Runs all but the reading of the last step's rows. `paged` leaves the connections free between pages.
    pub async fn open(
        &mut self,
        planned: &Planned,
        route: &Route,
        subject: Subject<'_>,
        request: Request<'_>,
        paged: bool,
    ) -> Result<Box<Rows>> {
        let (plan, arguments) = (&planned.plan, request.arguments);
        let window = self.window(planned, arguments)?;
        let mut read = ShardSet::default();
        let reading = || plan.fragments().filter(|fragment| fragment.work != Work::Compute);
        reading().for_each(|fragment| read.union_with(&self.fixed_shards(planned, fragment, arguments)));
        let spool = self.new_spool(planned);
        let any = read.first().unwrap_or_else(|| self.txn.any_shard());
        let mut run = Run { planned, arguments, only_reads: route.only_reads(), spool, any };
        let reads = plan.fragments().filter(|fragment| fragment.work == Work::Read).count();
        if reads > 0 {
            read.insert(run.any);
        }
        let stages_write = plan.stages.iter().any(|stage| !matches!(stage.fragment.work, Work::Compute | Work::Read));
        if planned.stepwise
            && reads > 1
            && self.txn.block == Block::None
            && self.txn.isolation() < crate::sql::command::Isolation::RepeatableRead
        {
            self.txn.hold_snapshots(read.clone()).await?;
        } else if paged
            || stages_write
            || route.locks
            || reads > 0 && route.conduct.writes
            || planned.stepwise && reads > 1
        {
            self.txn.open_implicit();
        }
        if route.conduct.indexes {
            self.expect_entries();
        }
        if route.conduct.uses_clock || route.conduct.clock_defaults {
            self.share_clock().await?;
        }
        if route.conduct.writes_reference {
            self.start_capture().await?;
        }
        self.txn.join_all(&read).await?;

        let together: Vec<usize> = (0..plan.stages.len())
            .filter(|&index| !planned.stepwise && plan.stages[index].fragment.work == Work::Read)
            .collect();
        if together.len() > 1 {
            self.read_together(&mut run, &together).await?;
            for &index in &together {
                self.deal_backlog(&mut run, index).await?;
            }
        }
        for (index, stage) in
            plan.stages.iter().enumerate().filter(|(index, _)| together.len() < 2 || !together.contains(index))
        {
            let shards = self.shards_of(&run, &stage.fragment);
            // A sequence is drawn from outside the transaction if it can be, which spares a two-phase commit.
            let aside = stage.fragment.work == Work::Compute
                && !route.conduct.session
                && !route.conduct.notifies
                && !route.calls_write;
            for shard in shards.iter().filter(|_| aside) {
                self.txn.borrow(shard).await?;
            }
            if !aside {
                self.join_for(&shards, &stage.fragment, route).await?;
            } else if matches!(stage.fragment.target, Target::Home)
                && route.conduct.writes
                && self.txn.joined().contains(ShardId::HOME)
            {
                self.txn.note_write(ShardId::HOME)?;
            }
            self.expect_departures(&shards, stage.fragment.work, route)?;
            let mut feeds = self
                .start(&run, &shards, &|_| &stage.fragment.sql, &stage.fragment, &Formats::Binary, String::new())
                .await?;
            while let Some((_, row)) = feeds.next_of_any(self).await? {
                run.spool.push(index, stage, row.values())?;
            }
            self.deal_backlog(&mut run, index).await?;
            if route.conduct.writes_reference && !matches!(stage.fragment.work, Work::Compute | Work::Read) {
                self.replicate().await?;
                self.start_capture().await?;
            }
            Box::pin(self.settle()).await?;
            self.txn.shed();
            self.txn.activity.check()?;
        }

        let last = &plan.last;
        let shards = self.shards_of(&run, &last.fragment);
        self.join_for(&shards, &last.fragment, route).await?;
        for shard in shards.iter().filter(|_| last.fragment.work != Work::Compute || !plan.writes()) {
            self.enter(route, shard, subject, arguments).await?;
        }
        if self.txn.block == Block::None && self.txn.has_unflushed_draws() {
            // The last step commits by itself.
            Box::pin(self.txn.flush_draws()).await?;
        }
        if !paged || last.fragment.work != Work::Read {
            self.expect_departures(&shards, last.fragment.work, route)?;
        }
        let touched = if last.fragment.work == Work::Compute {
            read.len()
        } else {
            shards.iter().chain(read.iter().filter(|_| reads > 0)).collect::<ShardSet>().len()
        };
        self.served_by = shards.first().unwrap_or(run.any);
        let is_gathered = plan.stages.iter().any(|stage| stage.fragment.work == Work::Read);
        self.reach = (
            if touched <= 1 {
                Tier::OneShard
            } else if is_gathered {
                Tier::Gathered
            } else {
                Tier::FanOut
            },
            touched,
        );
        let formats = planned.last_formats(request.formats);
        let portal = if paged { self.new_portal() } else { String::new() };
        let feeds = self.start(&run, &shards, &|_| &last.fragment.sql, &last.fragment, &formats, portal).await?;
        Ok(self.last_rows(planned, feeds, window, request.formats))
    }

    pub(super) fn last_rows(
        &self,
        planned: &Planned,
        feeds: Feeds,
        window: (u64, u64),
        formats: &Formats,
    ) -> Box<Rows> {
        let (last, columns) = (&planned.plan.last, planned.description.columns.as_deref().unwrap_or_default());
        let types = columns.iter().map(|column| column.type_oid);
        let mut rows = Box::new(Rows::relayed(feeds, Embedded::new(&self.scope.catalog, types, formats)));
        (rows.width, rows.order, (rows.skip, rows.take), rows.verb) =
            (Some(columns.len()), last.order.clone(), window, Some(last.verb));
        rows
    }

    async fn join_for(&mut self, shards: &ShardSet, fragment: &Fragment, route: &Route) -> Result<()> {
        let writes = matches!(fragment.work, Work::Store | Work::Modify(_)) || route.calls_write;
        if writes && shards.len() > 1 {
            self.txn.open_implicit();
        }
        self.txn.join_all(shards).await?;
        shards.iter().filter(|_| route.locks).try_for_each(|shard| self.txn.note_lock(shard))?;
        shards.iter().filter(|_| writes).try_for_each(|shard| self.txn.note_write(shard))
    }

    pub(super) fn new_spool(&self, planned: &Planned) -> Spool {
        Spool::new(
            &planned.plan.stages,
            self.scope.catalog.map.shards.len(),
            self.txn.cluster.config().limits.gather_size,
        )
    }

    /// `OFFSET` and `LIMIT`.
    pub(super) fn window(&self, planned: &Planned, arguments: &Arguments) -> Result<(u64, u64)> {
        let value = |count: Option<Count>, clause: &str, code: SqlState| match count {
            None => Ok(None),
            Some(Count::Fixed(count)) => Ok(Some(count)),
            Some(Count::Parameter(index)) => {
                let Some(raw) = arguments.get(index) else { return Ok(None) };
                let kind = planned
                    .description
                    .parameters
                    .get(index)
                    .copied()
                    .and_then(KeyType::from_oid)
                    .unwrap_or(KeyType::Int8);
                match read_key(kind, raw, arguments.formats.is_binary(index), &self.scope.time) {
                    Some(Key::Integer(count)) => u64::try_from(count)
                        .map(Some)
                        .map_err(|_| SqlError::new(code, format!("{clause} must not be negative"))),
                    _ => Err(SqlError::new(
                        SqlState::INVALID_TEXT_REPRESENTATION,
                        format!("invalid input syntax for type bigint in {clause}"),
                    )),
                }
            }
        };
        let Some(window) = &planned.plan.last.window else { return Ok((0, u64::MAX)) };
        let skip = value(window.offset, "OFFSET", SqlState::INVALID_ROW_COUNT_IN_RESULT_OFFSET_CLAUSE)?;
        Ok((
            skip.unwrap_or(0),
            value(window.limit, "LIMIT", SqlState::INVALID_ROW_COUNT_IN_LIMIT_CLAUSE)?.unwrap_or(u64::MAX),
        ))
    }
}

/// Postgres has accepted the statement's groups and order. If it rejects those of a part, the split is at fault.
fn blame_split(error: SqlError) -> SqlError {
    let in_function = error.field(b'W').is_some();
    if in_function
        || !(error.is(&SqlState::GROUPING_ERROR) || error.is(&SqlState::INVALID_COLUMN_REFERENCE))
        || error.field(b'R') == Some("infer_arbiter_indexes")
    {
        return error;
    }
    let reason = "cannot run this statement across shards: Postgres does not accept a part of it by itself";
    SqlError::refusal(reason, "Name a repeated expression once, in an inner query.").detail(error.message())
}
