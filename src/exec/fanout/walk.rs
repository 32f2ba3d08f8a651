//! An ordered scan with a small `LIMIT` starts on the shard of its first range, and takes in more only if it must.
//!
//! Each try is a whole read under one snapshot. Its rows stand if the last of them comes before every unread range.

use super::planning::Planned;
use super::rows::Sink;
use crate::catalog::Rule;
use crate::error::Result;
use crate::exec::translate::Embedded;
use crate::exec::{Executor, Progress, Request, Subject};
use crate::placement::{Key, ShardId, ShardSet};
use crate::plan::{Route, Target};
use crate::wire::Tag;

/// They are held in memory until they are known to stand.
const MOST_ROWS: u64 = 1000;

impl Executor {
    /// `None` leaves it to all of the shards.
    pub(super) async fn walk(
        &mut self,
        planned: &Planned,
        route: &Route,
        subject: Subject<'_>,
        request: Request<'_>,
    ) -> Result<Option<Progress>> {
        let (last, catalog) = (&planned.plan.last, self.scope.catalog.clone());
        let (Target::Pinned(pin), Some(columns), Some(order)) =
            (&last.fragment.target, &planned.description.columns, last.order.first())
        else {
            return Ok(None);
        };
        let (distribution, (_, wanted)) = (&pin.distribution, self.window(planned, request.arguments)?);
        let embedded = Embedded::new(&catalog, columns.iter().map(|column| column.type_oid), request.formats);
        let is_small =
            wanted <= MOST_ROWS && request.max_rows == 0 && embedded.is_empty() && self.txn.readings.is_empty();
        let (Rule::Range(cuts), true) = (&distribution.rule, is_small) else { return Ok(None) };
        let (mut ranges, is_backward) =
            (pin.ranges(self.plan_inputs(planned, request.arguments)), order.descending != cuts.descending[0]);
        if is_backward {
            ranges.reverse();
        }
        for count in (0..).map(|doublings| 1 << doublings) {
            let mut shards = ShardSet::default();
            let is_unread = |&range: &usize| {
                shards.insert(distribution.owner(range));
                shards.len() > count
            };
            let Some(unread) = ranges.iter().position(is_unread) else { break };
            self.known.ranges = Some((distribution.group.id, ranges[..unread].into()));
            let opened = self.open(planned, route, subject, request, false).await;
            self.known.ranges = None;
            let (mut rows, mut found) = (opened?, Vec::new());
            rows.send(self, u64::MAX, Sink::Collect(&mut found)).await?;
            let edge = &cuts.bounds[ranges[unread] - usize::from(!is_backward)].values[0];
            let key =
                found.last().and_then(|row| Key::from_binary(distribution.key[0].kind, row.value(columns.len())?));
            let comes_before = key.is_some_and(|key| if order.descending { key > *edge } else { key < *edge });
            if found.len() as u64 == wanted && (comes_before || wanted == 0) {
                self.out.describe(request.describe, Some(columns), request.formats);
                found.iter().for_each(|row| {
                    embedded.put_row(&mut self.out.buffer, &catalog, ShardId::HOME, row, columns.len())
                });
                self.leave(route, rows.feeds.shard(0), subject, request.arguments).await?;
                return Ok(Some(Progress::Done(Tag::Counted("SELECT", wanted))));
            }
        }
        Ok(None)
    }
}
