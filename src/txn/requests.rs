//! Sends a transaction's requests to its participants, reads the answers, and counts both for `EXPLAIN ANALYZE`.

use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::Poll;
use std::time::Instant;

use serde::Serialize;

use super::meters::Meters;
use super::participant::{Participant, Queue, modes_sql, set_read_only};
use super::transaction::{Transaction, TxnBlock};
use crate::backend::{Connection, Definer, Meter, Reply, Settings};
use crate::cluster::Role;
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::ShardSql;
use crate::sql::command::{Isolation, Modes};
use crate::wire::{BYTES_PER_YIELD, Frame, Row, read_error};

static BEGIN: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("BEGIN", Vec::new()));

/// Notices beyond this many from one of pgweave's own steps are dropped.
const MOST_NOTICES: usize = 1000;
const MOST_SET_CONSTRAINTS: usize = 100_000;

impl Transaction {
    /// Starts a new request. First queues the BEGIN, savepoints, settings and `SET CONSTRAINTS` that the shard lacks.
    pub fn request(&mut self, shard: ShardId) -> Result<&mut Connection> {
        let index = self.position(shard).ok_or_else(|| SqlError::internal("a shard was used before it joined"))?;
        let participant = &mut self.participants[index];
        participant.connection.set_definer(None);
        // Code that changes settings may set such a timeout before the proxy knows of it.
        participant.connection.ignores_idle_timeouts |=
            self.has_idle_timeout || self.setting_tracker.is_some() && self.activity.role != Role::Own;
        if self.meters.is_some() {
            participant.connection.meter.get_or_insert_default();
        }
        if shard == ShardId::HOME {
            self.sequences.note_request();
        }
        let inside = self.block != TxnBlock::None && !participant.is_borrowed;
        let is_new = inside && !std::mem::replace(&mut participant.begun, true);
        let modes_at = |depth: usize| self.savepoints.get(depth).map_or(self.state.modes, |saved| saved.state.modes);
        if let Some(queue_wait) = participant.owed_wait.take() {
            queue_wait(&mut participant.connection, is_new && modes_at(0) != Modes::default());
        }
        if is_new {
            match modes_at(0) {
                modes if modes == Modes::default() => participant.connection.prelude(&BEGIN),
                modes => participant.connection.prelude_text(&format!("BEGIN{}", modes_sql(modes))),
            }
        }
        while inside && participant.saved.len() < self.savepoints.len() {
            participant.connection.prelude_text(&format!("SAVEPOINT pgweave_{}", participant.saved.len()));
            participant.saved.push(participant.applied.clone());
            let (outer, inner) = (modes_at(participant.depth() - 1), modes_at(participant.depth()));
            if is_new && inner.read_only != outer.read_only {
                set_read_only(&mut participant.connection, inner);
            }
        }
        if participant.is_borrowed {
            set_read_only(&mut participant.connection, self.state.modes);
        }
        let current = &self.settings.current;
        if let Some(change) =
            (participant.applied.settings != *current).then(|| current.change_from(&participant.applied.settings, true))
        {
            participant.connection.note_custom_names(current);
            change.iter().for_each(|change| participant.connection.prelude_text(change));
            if inside {
                participant.applied.settings = current.clone();
            }
        }
        while inside
            && let Some(statement) =
                self.top_level.constraints[..self.state.constraints].get(participant.applied.constraints)
        {
            participant.connection.prelude_text(statement);
            participant.applied.constraints += 1;
        }
        if let Some(owner) = current.definer.clone() {
            participant.connection.set_definer(Some(Definer { owner, secret: self.cluster.secret.clone() }));
        }
        Ok(&mut participant.connection)
    }

    /// Gives the following requests the rights of a `SECURITY DEFINER` function's owner. Returns the one before.
    pub fn replace_definer(&mut self, owner: Option<Arc<str>>) -> Option<Arc<str>> {
        for participant in &mut self.participants {
            participant.connection.set_definer(None);
            if owner.is_none() && participant.begun {
                participant.connection.close_deferred();
            }
        }
        std::mem::replace(&mut Arc::make_mut(&mut self.settings.current).definer, owner)
    }

    /// The shard's connection, to continue a request or read its answer. A new request needs [`Self::request`].
    pub fn connection(&mut self, shard: ShardId) -> Result<&mut Connection> {
        Ok(&mut self.participant(shard)?.connection)
    }

    pub fn note_write(&mut self, shard: ShardId) -> Result<()> {
        self.top_level.writes += 1;
        self.top_level.footprint.has_written |= self.isolation() == Isolation::Serializable && !self.is_read_only();
        self.participant(shard).map(|each| each.wrote = true)
    }

    /// The position of the last row read from a shard's queue. Rows stay in the queue until the transaction ends.
    pub fn queue_position(&mut self, shard: ShardId, queue: Queue) -> Result<&mut i64> {
        Ok(&mut self.participant(shard)?.applied.taken[queue as usize])
    }

    pub fn note_lock(&mut self, shard: ShardId) -> Result<()> {
        self.participant(shard).map(|each| each.has_locked = true)
    }

    /// Notes that a statement on this shard will change settings. Each name comes with whether the change is local.
    pub fn expect_settings(&mut self, shard: ShardId, changed: &[(String, bool)]) -> Result<()> {
        let connection = self.connection(shard)?;
        connection
            .custom_names
            .extend(changed.iter().map(|(name, _)| name.clone()).filter(|name| Settings::is_custom(name)));
        connection.settings.take_if(|_| changed.iter().any(|(_, local)| !local));
        Ok(())
    }

    /// Notes that the shard already has the current settings, because a statement there has changed them itself.
    pub fn note_settings(&mut self, shard: ShardId) -> Result<()> {
        let current = self.settings.current.clone();
        let participant = self.participant(shard)?;
        participant.connection.note_custom_names(&current);
        participant.applied.settings = current;
        Ok(())
    }

    /// The next frame from whichever of the shards has one. Their requests must have been flushed.
    pub async fn next_from(&mut self, shards: &ShardSet) -> Result<(ShardId, Frame)> {
        if self.bytes_since_yield >= BYTES_PER_YIELD {
            self.bytes_since_yield = 0;
            tokio::task::yield_now().await;
        }
        poll_fn(|cx| {
            let count = self.participants.len();
            for step in 0..=count {
                let index = (self.last_polled + step) % count.max(1);
                let Some(participant) = self.participants.get_mut(index).filter(|each| shards.contains(each.shard))
                else {
                    continue;
                };
                // The shard that gave the last frame reads its socket last, so that all are drained at an even pace.
                if let Poll::Ready(frame) = participant.connection.poll_next(cx, step > 0) {
                    self.last_polled = index;
                    self.bytes_since_yield += frame.as_ref().map_or(0, |frame| frame.bytes().len());
                    return Poll::Ready(frame.map(|frame| (participant.shard, frame)));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Waits until each of the shards has answered a Bind, and so has taken its snapshot.
    pub async fn await_binds(&mut self, mut unbound: ShardSet) -> Result<()> {
        while !unbound.is_empty() {
            let (shard, frame) = self.next_from(&unbound).await?;
            match frame.kind() {
                b'2' => unbound = unbound.without(shard),
                b'E' => return Err(read_error(&frame).without(b'P')),
                _ => {}
            }
        }
        Ok(())
    }

    /// Ends the queued batch on each shard, and collects the answers. The first error wins.
    pub async fn finish_all(&mut self, shards: &ShardSet) -> Result<Vec<Vec<Reply>>> {
        let (participants, notices) = (&mut self.participants, &parking_lot::Mutex::new(&mut self.notices));
        let mut chosen: Vec<&mut Participant> =
            participants.iter_mut().filter(|each| shards.contains(each.shard)).collect();
        chosen.sort_by_key(|each| each.shard);
        let keep = |notice: Frame| {
            let mut notices = notices.lock();
            if notices.len() < MOST_NOTICES {
                notices.push(notice);
            }
        };
        let each = chosen.into_iter().map(|each| each.connection.finish_with(keep));
        futures_util::future::try_join_all(each).await.map_err(|error| error.without(b'P'))
    }

    /// Like [`Self::finish_all`], but drops notices and error contexts, which could reveal the proxy's secret.
    pub async fn finish_quietly(&mut self, shards: &ShardSet) -> Result<Vec<Vec<Reply>>> {
        let heard = self.notices.len();
        let replies = self.finish_all(shards).await;
        self.notices.truncate(heard);
        replies.map_err(|error| error.without(b'W'))
    }

    pub async fn run_on(&mut self, shards: &ShardSet, sql: &str) -> Result<Vec<Vec<Reply>>> {
        for shard in shards.iter() {
            self.request(shard)?.query(sql);
        }
        self.finish_all(shards).await
    }

    /// The rows of all the statements in `sql`.
    pub async fn rows_on(&mut self, shard: ShardId, sql: &str) -> Result<Vec<Row>> {
        let replies = self.run_on(&ShardSet::one(shard), sql).await?;
        Ok(replies.into_iter().flatten().flat_map(|reply| reply.rows).collect())
    }

    /// Runs a `SET CONSTRAINTS` now on the shards that have joined, since it may fire checks. Others run it when they
    /// join.
    pub async fn set_constraints(&mut self, sql: &str) -> Result<()> {
        if self.state.constraints >= MOST_SET_CONSTRAINTS {
            let message = format!("a transaction can run SET CONSTRAINTS {MOST_SET_CONSTRAINTS} times at the most");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Split the transaction."));
        }
        self.run_on_participants(sql).await?;
        self.top_level.constraints.truncate(self.state.constraints);
        self.top_level.constraints.push(sql.into());
        self.state.constraints += 1;
        self.participants.iter_mut().filter(|each| each.begun).for_each(|each| each.applied.constraints += 1);
        Ok(())
    }

    pub async fn run_on_participants(&mut self, sql: &str) -> Result<()> {
        self.run_on(&self.joined(), sql).await.map(drop)
    }

    /// A write has left index entries to apply, or child rows to move. Most writes leave neither.
    pub fn has_captured_work(&self) -> bool {
        self.participants.iter().any(|participant| participant.connection.has_entries)
            || !self.top_level.inserted_parents.is_empty()
            || !self.top_level.parent_changes.is_empty()
    }

    /// The shards that have reported queued global index entries since the last call.
    pub fn take_shards_with_entries(&mut self) -> ShardSet {
        let noted = self.participants.iter_mut().filter_map(|participant| {
            (std::mem::take(&mut participant.connection.has_entries) && participant.begun).then_some(participant.shard)
        });
        noted.collect()
    }

    /// The shards that have reported queued trigger events since the last call.
    pub fn take_shards_with_trigger_events(&mut self) -> ShardSet {
        let noted = self.participants.iter_mut().filter_map(|participant| {
            let has_events = std::mem::take(&mut participant.connection.has_trigger_events);
            (has_events && participant.begun).then_some(participant.shard)
        });
        noted.collect()
    }

    /// Throws away the answers that are still to come.
    pub async fn drain(&mut self) -> Result<()> {
        for participant in &mut self.participants {
            participant.connection.drain().await?;
        }
        Ok(())
    }

    /// Counts requests from now on, on top of `meters`.
    pub fn start_meters(&mut self, meters: Meters) {
        self.meters = Some(meters.into());
    }

    pub fn stop_meters(&mut self) -> Option<Meters> {
        let mut meters = *self.meters.take()?;
        self.participants.iter_mut().for_each(|each| meters.read(each));
        Some(meters)
    }

    /// The numbers of requests and of rows so far, summed over all shards.
    pub fn metered(&mut self) -> (usize, usize) {
        let Some(meters) = &mut self.meters else { return (0, 0) };
        self.participants.iter_mut().for_each(|each| meters.read(each));
        meters
            .shards
            .values()
            .fold((0, 0), |(requests, rows), meter| (requests + meter.requests as usize, rows + meter.rows as usize))
    }

    /// A start time for [`Self::meter_index`]. `None` outside `EXPLAIN ANALYZE`.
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

/// Puts `rows` as JSON in the local setting `pgweave.<name>`, for a view or function on the shards to read.
pub fn supply_view_rows(txn: &mut Transaction, name: &str, rows: &impl Serialize) -> Result<()> {
    txn.settings.set(&format!("pgweave.{name}"), Some(&serde_json::to_string(rows).map_err(SqlError::internal)?), true);
    Ok(())
}
