//! A read of several shards that has been quick. It keeps their gates to its end, which spares each shard a message, and
//! it travels in batches. If it fails, or turns out slow or large, it is stopped and runs as any other.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::feeds::Feeds;
use super::planning::Planned;
use super::start::FIRST_HOLD;
use crate::advisor::Tier;
use crate::error::Result;
use crate::exec::batch::{MOST_ANSWERED, Rider, Seat, fetch};
use crate::exec::translate::to_shard_arguments;
use crate::exec::{Executor, Request, Rows};
use crate::placement::ShardSet;
use crate::plan::{Route, Work};
use crate::wire::Frame;

/// A read that ends this soon after its snapshots is taken for brief.
pub(super) const BRIEF: Duration = Duration::from_millis(1);
/// After a batch that took longer, the plan must prove itself quick again.
const SLOW: Duration = Duration::from_millis(5);

impl Executor {
    /// `None` if the client has been sent nothing, and the read is still to be done.
    pub(super) async fn read_briefly(
        &mut self,
        planned: &Arc<Planned>,
        route: &Route,
        request: Request<'_>,
    ) -> Result<Option<Box<Rows>>> {
        let (plan, service) = (&planned.plan, self.service.clone());
        let is_one_step =
            plan.stages.is_empty() && plan.last.fragment.work == Work::Read && self.txn.readings.is_empty();
        if !(planned.is_brief() && route.is_shareable && is_one_step && request.max_rows == 0) {
            return Ok(None);
        }
        let shards = self.fixed_shards(planned, &plan.last.fragment, request.arguments);
        if shards.len() < 2 || !self.may_batch(&shards, request) {
            return Ok(None);
        }
        let window = self.window(planned, request.arguments)?;
        let fetched = match service.batches.join(self, planned, &shards, request) {
            Seat::Ride(answer) => self.txn.activity.interruptible(answer).await?.ok(),
            Seat::Lead(lead) => {
                let riders = lead.board(self).await?;
                self.lead_batch(planned, &shards, request, riders).await?
            }
        };
        let Some(frames) = fetched else { return self.txn.activity.check().map(|()| None) };
        self.txn.confirm_route()?;
        (self.reach, self.served_by) = ((Tier::FanOut, shards.len()), shards.first().unwrap_or(self.served_by));
        let feeds = Feeds::fetched(self, &shards, frames)?;
        Ok(Some(self.last_rows(planned, feeds, window, request.formats)))
    }

    /// Gives the leader's own frames.
    async fn lead_batch(
        &mut self,
        planned: &Planned,
        shards: &ShardSet,
        own: Request<'_>,
        riders: Vec<Rider>,
    ) -> Result<Option<Vec<Frame>>> {
        let (catalog, pass) = (self.scope.catalog.clone(), self.txn.enter_gate(shards).await?);
        let began = Instant::now();
        for shard in shards.iter() {
            let connection = self.txn.request(shard)?;
            for request in riders.iter().map(Rider::request).chain([own]) {
                let parsed = connection.parse(&planned.plan.last.fragment.sql, |oid| catalog.shard_oid(shard, oid));
                let arguments = to_shard_arguments(&catalog, shard, &planned.description.parameters, request.arguments);
                connection.bind("", parsed, &arguments, &planned.last_formats(request.formats));
                connection.execute("", 0);
            }
            connection.sync();
        }
        let answers = timeout(FIRST_HOLD, self.fetch_answers(shards, riders.len() + 1)).await.unwrap_or(Ok(None))?;
        planned.set_brief(answers.is_some() && began.elapsed() < SLOW);
        let Some(mut answers) = answers else {
            drop((pass, riders));
            return self.txn.stop().await.map(|()| None);
        };
        pass.map_or(Ok(()), |pass| pass.leave())?;
        let own = answers.pop();
        riders.into_iter().zip(answers).for_each(|(rider, frames)| rider.answer(frames));
        Ok(own)
    }

    async fn fetch_answers(&mut self, shards: &ShardSet, count: usize) -> Result<Option<Vec<Vec<Frame>>>> {
        let (mut answers, mut room) = (Vec::from_iter((0..count).map(|_| Vec::new())), MOST_ANSWERED);
        for shard in shards.iter() {
            self.txn.connection(shard)?.flush().await?;
        }
        for shard in shards.iter() {
            let connection = self.txn.connection(shard)?;
            for frames in &mut answers {
                if !fetch(connection, frames, &mut room).await? {
                    return Ok(None);
                }
            }
            connection.drain().await?;
        }
        Ok(Some(answers))
    }
}
