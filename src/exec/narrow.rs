//! A statement that its own text pins to no one shard. Global indexes and range conditions may still narrow it.
//!
//! An index and its table are read at different moments. That is sound if the row that was sought turns up, or else if
//! the index says the same again under the gates that the statement takes its snapshots under.

use std::cmp::Ordering;

use super::{Describe, Executor, Progress, Request, Subject};
use crate::advisor::Tier;
use crate::error::Result;
use crate::placement::ShardId;
use crate::plan::{Cover, Known, Route};
use crate::sql::command::Isolation;
use crate::txn::outdated;
use crate::wire::{Arguments, Formats};

/// Each is a column of one query.
const MOST_QUESTIONS: usize = 100;

impl Executor {
    pub(super) async fn narrow(
        &mut self,
        subject: Subject<'_>,
        route: &Route,
        request: Request<'_>,
    ) -> Result<Progress> {
        if let Some(cover) = self.usable_cover(route) {
            self.out.origin = Some((cover.index.clone(), cover.table.clone()));
            let outcome = self.query_as(&cover.rewrite(subject.tokens()), subject, request).await;
            self.out.origin = None;
            self.reach.0 = Tier::GlobalIndex;
            return outcome;
        }
        if let Some(upsert) = &route.upsert {
            return Box::pin(self.upsert(subject, route, upsert, request)).await;
        }
        let outcome = self.run_narrowed(subject, route, request).await;
        if !self.known.found.is_empty() {
            self.reach.0 = Tier::GlobalIndex;
        }
        self.forget_narrowing();
        outcome
    }

    pub(super) fn usable_cover<'r>(&self, route: &'r Route) -> Option<&'r Cover> {
        route.cover.as_ref().filter(|cover| self.txn.sees_index(cover.index.id) && !self.is_serializable())
    }

    pub(super) fn forget_narrowing(&mut self) {
        self.known = Known::default();
        self.txn.readings.clear();
    }

    fn is_serializable(&self) -> bool {
        self.txn.isolation() == Isolation::Serializable
    }

    async fn run_narrowed(
        &mut self,
        subject: Subject<'_>,
        route: &Route,
        mut request: Request<'_>,
    ) -> Result<Progress> {
        if self.ask_about_ranges(subject, route, request.arguments).await?
            && let Some(shard) = self.sole_shard(route, self.inputs(subject, request.arguments))?
        {
            return Box::pin(self.query_on(shard, subject, route, request)).await;
        }
        self.find_rows(subject, route, request.arguments).await?;
        let is_one_row = matches!(&self.known.found[..], [(_, keys, shards)] if keys.len() == 1 && !shards.is_empty());
        match self.sole_shard(route, self.inputs(subject, request.arguments))? {
            Some(shard) if self.txn.has_snapshots() => {
                return Box::pin(self.query_on(shard, subject, route, request)).await;
            }
            Some(shard) if route.proves_itself && is_one_row => {
                if let Some(progress) = self.try_on(shard, subject, route, &mut request).await? {
                    return Ok(progress);
                }
            }
            _ => {}
        }
        if route.claim.is_none() && !self.txn.readings.is_empty() && !self.is_serializable() {
            match Box::pin(self.plan_and_run(subject, route, request)).await {
                Err(error) if error == outdated() => self.txn.drain().await?,
                other => return other,
            }
            self.departures = None;
        }
        if !self.txn.readings.is_empty() || route.claim.is_some() {
            self.txn.readings.clear();
            self.known.found.clear();
        }
        match &route.claim {
            Some(claim) => Box::pin(self.claim(subject, claim, request)).await,
            None => Box::pin(self.plan_and_run(subject, route, request)).await,
        }
    }

    /// `None` if it met no row, and so did nothing.
    async fn try_on(
        &mut self,
        shard: ShardId,
        subject: Subject<'_>,
        route: &Route,
        request: &mut Request<'_>,
    ) -> Result<Option<Progress>> {
        let (sent, readings) = (self.out.sent(), std::mem::take(&mut self.txn.readings));
        match self.query_on(shard, subject, route, *request).await? {
            Progress::Done(tag) if tag.count() == 0 => {
                if !self.out.rewind(sent) {
                    request.describe = Describe::No;
                }
                self.txn.readings = readings;
                Ok(None)
            }
            progress => Ok(Some(progress)),
        }
    }

    /// Asks the statement's global indexes which shards have its rows.
    pub(super) async fn find_rows(&mut self, subject: Subject<'_>, route: &Route, arguments: &Arguments) -> Result<()> {
        for finder in &route.finders {
            let Some(keys) =
                finder.keys(self.inputs(subject, arguments)).filter(|_| self.txn.sees_index(finder.index.id))
            else {
                continue;
            };
            if let Some(shards) = self.shards_with(finder, &keys).await? {
                self.known.found.push((finder.index.id, keys, shards));
            }
        }
        Ok(())
    }

    /// False if there was nothing to ask.
    pub(super) async fn ask_about_ranges(
        &mut self,
        subject: Subject<'_>,
        route: &Route,
        arguments: &Arguments,
    ) -> Result<bool> {
        let mut questions = route.questions(self.inputs(subject, arguments));
        questions.dedup();
        questions.truncate(MOST_QUESTIONS);
        if questions.is_empty() {
            return Ok(false);
        }
        let statement = self.resolve(subject).await?;
        let types = self.describe(&statement).await?.parameters.clone();
        if route.conduct.uses_clock {
            self.share_clock().await?;
        }
        let sql = format!("SELECT {}", Vec::from_iter(questions.iter().map(|question| question.sql())).join(", "));
        let rows = self.ask(&sql, &types, arguments, &Formats::Text).await?;
        for (column, question) in questions.into_iter().enumerate() {
            let signs = rows.first().and_then(|row| row.text(column)).unwrap_or_default().chars();
            let order = |sign| {
                [('<', Ordering::Less), ('=', Ordering::Equal), ('>', Ordering::Greater)]
                    .into_iter()
                    .find(|each| each.0 == sign)
            };
            self.known.orders.push((question, signs.map(|sign| Some(order(sign)?.1)).collect()));
        }
        Ok(true)
    }
}
