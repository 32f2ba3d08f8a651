//! Reads that cost less than their round trip travel together.
//!
//! Clients that are ready at the same moment with such reads of the same shards form a batch. The first one leads, and
//! fetches the answers of all. Nobody waits for a batch to fill. If it fails, or turns out slow or large, it is stopped
//! and each runs alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::{DashMap, Entry};
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::timeout_at;

use super::relay::Relayed;
use super::{Describe, Executor, Request};
use crate::backend::{Connection, Settings};
use crate::error::Result;
use crate::placement::ShardSet;
use crate::sql::command::Isolation;
use crate::txn::Block;
use crate::wire::{Arguments, Formats, Frame};

/// Bytes of one client's parameters. More would cost more than the round trip.
const MOST_ASKED: usize = 4 << 10;
/// Bytes of all the answers that a leader holds.
const MOST_ANSWERED: usize = 1 << 20;
/// How long one read can hold up the others, as when its table is locked. A batch also holds the locks of all its
/// tables, and is gone well before Postgres would take it for part of a deadlock.
const PATIENCE: Duration = Duration::from_millis(100);
/// Shards whose batch has taken longer get no other for this long.
const PAUSE: Duration = Duration::from_secs(1);

/// What one client has the shards run.
pub(super) trait Read: Send + Sync {
    fn relayed(&self) -> Relayed<'_>;

    /// Only reads that give the same number share a batch.
    fn company(&self) -> usize;

    /// Its batch has taken this long, or has been stopped.
    fn took(&self, _: Option<Duration>) {}
}

#[derive(Default)]
pub(super) struct Batches {
    /// Those that have not been sent.
    open: DashMap<Key, Arc<Batch>, RandomState>,
    paused: Mutex<Option<(ShardSet, Instant)>>,
}

/// The scope, which includes the role, and the company.
type Key = (u64, usize, ShardSet);

struct Batch {
    settings: Arc<Settings>,
    riders: Mutex<Vec<Rider>>,
}

struct Rider {
    read: Arc<dyn Read>,
    arguments: Arguments,
    formats: Formats,
    describe: Describe,
    answer: oneshot::Sender<Vec<Frame>>,
}

/// Riders can join until this is dropped.
struct Lead<'a> {
    batches: &'a Batches,
    key: Key,
    batch: Arc<Batch>,
}

enum Seat<'a> {
    Lead(Lead<'a>),
    Ride(oneshot::Receiver<Vec<Frame>>),
}

impl Batches {
    fn join(
        &self,
        executor: &Executor,
        read: &Arc<impl Read + 'static>,
        shards: &ShardSet,
        request: Request,
    ) -> Seat<'_> {
        let (key, settings) = ((executor.scope.id, read.company(), shards.clone()), &executor.txn.settings.session);
        let (size, entry) = (executor.txn.cluster.config().pool.batch_size, self.open.entry(key.clone()));
        if let Entry::Occupied(open) = &entry
            && open.get().settings == *settings
            && let mut riders = open.get().riders.lock()
            && riders.len() + 1 < size
        {
            let ((answer, answered), describe) = (oneshot::channel(), request.describe);
            let (arguments, formats) = (request.arguments.clone(), request.formats.clone());
            riders.push(Rider { read: read.clone(), arguments, formats, describe, answer });
            return Seat::Ride(answered);
        }
        let batch = Arc::new(Batch { settings: settings.clone(), riders: Mutex::default() });
        entry.insert(batch.clone());
        Seat::Lead(Lead { batches: self, key, batch })
    }

    fn pause(&self, shards: &ShardSet) {
        let mut paused = self.paused.lock();
        let mut all = paused.take().map(|(others, _)| others).unwrap_or_default();
        all.union_with(shards);
        *paused = Some((all, Instant::now()));
    }

    fn is_paused(&self, shards: &ShardSet) -> bool {
        let mut paused = self.paused.lock();
        paused.take_if(|(_, since)| since.elapsed() > PAUSE);
        paused.as_ref().is_some_and(|(paused, _)| shards.iter().any(|shard| paused.contains(shard)))
    }
}

impl Rider {
    fn request(&self) -> Request<'_> {
        Request { arguments: &self.arguments, formats: &self.formats, describe: self.describe, max_rows: 0 }
    }
}

impl Lead<'_> {
    fn close(self) -> Vec<Rider> {
        let batch = self.batch.clone();
        drop(self);
        std::mem::take(&mut batch.riders.lock())
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        self.batches.open.remove_if(&self.key, |_, open| Arc::ptr_eq(open, &self.batch));
    }
}

impl Executor {
    /// Gives each shard's frames in turn, or `None` if the read is to run alone.
    pub(super) async fn read_in_batch(
        &mut self,
        read: &Arc<impl Read + 'static>,
        shards: &ShardSet,
        request: Request<'_>,
    ) -> Result<Option<Vec<Frame>>> {
        let service = self.service.clone();
        if !self.may_batch(shards, request) || service.batches.is_paused(shards) {
            return Ok(None);
        }
        let fetched = match service.batches.join(self, read, shards, request) {
            Seat::Ride(answer) => self.txn.activity.interruptible(answer).await?.ok(),
            Seat::Lead(lead) => {
                if self.txn.cluster.config().pool.batch_size > 1 {
                    tokio::task::yield_now().await;
                }
                self.txn.join_all(shards).await?;
                let riders = lead.close();
                if riders.is_empty() && shards.len() == 1 {
                    return Ok(None);
                }
                self.lead(&**read, shards, request, riders).await?
            }
        };
        if fetched.is_none() {
            self.txn.activity.check()?;
        }
        Ok(fetched)
    }

    /// Another client's connections would serve its next read as well as its own.
    fn may_batch(&self, shards: &ShardSet, request: Request) -> bool {
        let is_lone = self.txn.block == Block::None && self.txn.isolation() < Isolation::RepeatableRead;
        is_lone && request.arguments.size() <= MOST_ASKED && shards.iter().all(|shard| self.txn.is_bare(shard))
    }

    /// Keeps the gates to the batch's end, which spares each shard a message. Gives the leader's own frames.
    async fn lead(
        &mut self,
        read: &dyn Read,
        shards: &ShardSet,
        request: Request<'_>,
        riders: Vec<Rider>,
    ) -> Result<Option<Vec<Frame>>> {
        let pass = self.txn.enter_gate(shards).await?;
        let began = tokio::time::Instant::now();
        for shard in shards.iter() {
            for rider in &riders {
                self.queue(shard, &rider.read.relayed(), rider.request(), "")?;
            }
            self.queue(shard, &read.relayed(), request, "")?;
            self.txn.connection(shard)?.sync();
        }
        let fetching = timeout_at(began + PATIENCE, self.fetch_answers(shards, riders.len() + 1)).await;
        let answers = fetching.inspect_err(|_| self.service.batches.pause(shards)).unwrap_or(Ok(None))?;
        read.took(answers.is_some().then(|| began.elapsed()));
        let Some(mut answers) = answers else {
            drop((pass, riders));
            return self.txn.stop().await.map(|()| None);
        };
        pass.map_or(Ok(()), |pass| pass.leave())?;
        let own = answers.pop();
        riders.into_iter().zip(answers).for_each(|(rider, frames)| drop(rider.answer.send(frames)));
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

/// Adds one statement's frames, up to its tag. False if it has failed, or has used up `room` bytes.
async fn fetch(connection: &mut Connection, frames: &mut Vec<Frame>, room: &mut usize) -> Result<bool> {
    loop {
        let frame = connection.next().await?;
        let kind = frame.kind();
        *room = room.saturating_sub(frame.bytes().len());
        frames.push(frame);
        if kind == b'E' || kind == b'C' || *room == 0 {
            return Ok(kind == b'C');
        }
    }
}
