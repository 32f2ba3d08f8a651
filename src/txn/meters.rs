//! What `EXPLAIN ANALYZE` counts.

use std::collections::BTreeMap;

use super::participant::Participant;
use crate::backend::Meter;
use crate::placement::ShardId;

#[derive(Default)]
pub struct Meters {
    pub shards: BTreeMap<ShardId, Meter>,
    /// Keyed by the global index's id, and by whether the requests wrote to it.
    pub indexes: BTreeMap<(u32, bool), Meter>,
}

impl Meters {
    pub(super) fn read(&mut self, participant: &mut Participant) {
        if let Some(meter) = participant.connection.meter.take().filter(|meter| meter.0.requests > 0) {
            *self.shards.entry(participant.shard).or_default() += meter.0;
        }
    }
}
