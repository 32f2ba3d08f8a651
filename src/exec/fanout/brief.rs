//! A read of several shards that has been quick. It travels in batches for as long as it stays so.

use std::sync::Arc;
use std::time::Duration;

use super::feeds::Feeds;
use super::planning::Planned;
use crate::advisor::Tier;
use crate::error::Result;
use crate::exec::batch::Read;
use crate::exec::relay::Relayed;
use crate::exec::{Describe, Executor, Request, Rows};
use crate::plan::{Route, Work};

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
        let plan = &planned.plan;
        let is_one_step =
            plan.stages.is_empty() && plan.last.fragment.work == Work::Read && self.txn.readings.is_empty();
        if !(planned.is_brief() && route.is_shareable && is_one_step && request.max_rows == 0) {
            return Ok(None);
        }
        let shards = self.fixed_shards(planned, &plan.last.fragment, request.arguments);
        if shards.len() < 2 {
            return Ok(None);
        }
        let window = self.window(planned, request.arguments)?;
        let own = Request { formats: &planned.last_formats(request.formats), describe: Describe::No, ..request };
        let Some(frames) = self.read_in_batch(planned, &shards, own).await? else { return Ok(None) };
        self.txn.confirm_route()?;
        (self.reach, self.served_by) = ((Tier::FanOut, shards.len()), shards.first().unwrap_or(self.served_by));
        let feeds = Feeds::fetched(self, &shards, frames)?;
        Ok(Some(self.last_rows(planned, feeds, window, request.formats)))
    }
}

impl Read for Planned {
    fn relayed(&self) -> Relayed<'_> {
        Relayed::prepared(&self.plan.last.fragment.sql, &self.description.parameters)
    }

    /// Each plan answers for its own time.
    fn company(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn took(&self, time: Option<Duration>) {
        self.set_brief(time.is_some_and(|time| time < SLOW));
    }
}
