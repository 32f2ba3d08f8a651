//! What `EXPLAIN ANALYZE` counts.

use std::collections::BTreeMap;
use std::time::Instant;

use super::Transaction;
use super::member::Member;
use crate::backend::Meter;
use crate::placement::ShardId;

#[derive(Default)]
pub struct Meters {
    pub shards: BTreeMap<ShardId, Meter>,
    /// By id, and by whether it was written.
    pub indexes: BTreeMap<(u32, bool), Meter>,
}

impl Meters {
    pub(super) fn read(&mut self, member: &mut Member) {
        if let Some(meter) = member.connection.meter.take().filter(|meter| meter.0.requests > 0) {
            *self.shards.entry(member.shard).or_default() += meter.0;
        }
    }
}

impl Transaction {
    pub fn start_meters(&mut self) {
        self.meters = Some(Box::default());
    }

    pub fn stop_meters(&mut self) -> Meters {
        let mut meters = *self.meters.take().unwrap_or_default();
        self.members.iter_mut().for_each(|member| meters.read(member));
        meters
    }

    /// The requests and the rows so far, of all shards.
    pub fn metered(&mut self) -> (usize, usize) {
        let Some(meters) = &mut self.meters else { return (0, 0) };
        self.members.iter_mut().for_each(|member| meters.read(member));
        meters
            .shards
            .values()
            .fold((0, 0), |(requests, rows), meter| (requests + meter.requests as usize, rows + meter.rows as usize))
    }

    /// `None` unless the statement is being measured.
    pub fn meter_clock(&self) -> Option<Instant> {
        self.meters.as_ref().map(|_| Instant::now())
    }

    pub fn meter_index(&mut self, id: u32, written: bool, requests: usize, rows: usize, since: Option<Instant>) {
        if let Some((meters, since)) = self.meters.as_mut().zip(since) {
            *meters.indexes.entry((id, written)).or_default() +=
                Meter { requests: requests as u64, rows: rows as u64, time: since.elapsed() };
        }
    }
}
