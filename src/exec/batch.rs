//! Reads that cost less than their round trip travel together.
//!
//! Clients that are ready at the same moment with one statement for the same shards form a batch. The first one leads,
//! and fetches the answers of the others. Nobody waits for a batch to fill. All use the same tables, so a lock that
//! stops one would stop each. If anything goes wrong, each runs alone.

use std::sync::Arc;

use dashmap::{DashMap, Entry};
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Describe, Executor, Request};
use crate::backend::{Connection, Settings};
use crate::error::Result;
use crate::placement::ShardSet;
use crate::sql::command::Isolation;
use crate::txn::Block;
use crate::wire::{Arguments, Formats, Frame};

/// Bytes of one client's parameters. A whole batch then fits in a socket's buffer.
const MOST_ASKED: usize = 4 << 10;
/// Bytes of all the answers that a leader holds.
pub(super) const MOST_ANSWERED: usize = 1 << 20;

/// Those that have not been sent.
#[derive(Default)]
pub(super) struct Batches(DashMap<Key, Arc<Batch>>);

/// The address of the statement or plan, whose scope includes the role.
type Key = (usize, ShardSet);

struct Batch {
    settings: Arc<Settings>,
    riders: Mutex<Vec<Rider>>,
}

pub(super) struct Rider {
    arguments: Arguments,
    formats: Formats,
    describe: Describe,
    answer: oneshot::Sender<Vec<Frame>>,
}

/// Riders can join until this is closed or dropped.
pub(super) struct Lead<'a> {
    batches: &'a Batches,
    key: Key,
    batch: Arc<Batch>,
}

pub(super) enum Seat<'a> {
    Lead(Lead<'a>),
    /// It gives each shard's frames in turn, or an error if the rider is to run alone.
    Ride(oneshot::Receiver<Vec<Frame>>),
}

impl Batches {
    pub fn join<T>(&self, executor: &Executor, what: &Arc<T>, shards: &ShardSet, request: Request) -> Seat<'_> {
        let (key, settings) = ((Arc::as_ptr(what).addr(), shards.clone()), &executor.txn.settings.session);
        let (size, entry) = (executor.txn.cluster.config().pool.batch_size, self.0.entry(key.clone()));
        if let Entry::Occupied(open) = &entry
            && open.get().settings == *settings
            && let mut riders = open.get().riders.lock()
            && riders.len() + 1 < size
        {
            let ((answer, answered), describe) = (oneshot::channel(), request.describe);
            let (arguments, formats) = (request.arguments.clone(), request.formats.clone());
            riders.push(Rider { arguments, formats, describe, answer });
            return Seat::Ride(answered);
        }
        let batch = Arc::new(Batch { settings: settings.clone(), riders: Mutex::default() });
        entry.insert(batch.clone());
        Seat::Lead(Lead { batches: self, key, batch })
    }
}

impl Rider {
    pub fn request(&self) -> Request<'_> {
        Request { arguments: &self.arguments, formats: &self.formats, describe: self.describe, max_rows: 0 }
    }

    pub fn answer(self, frames: Vec<Frame>) {
        self.answer.send(frames).ok();
    }
}

impl Lead<'_> {
    /// Takes connections to the shards, and gives those who have come by then.
    pub async fn board(self, executor: &mut Executor) -> Result<Vec<Rider>> {
        if executor.txn.cluster.config().pool.batch_size > 1 {
            tokio::task::yield_now().await;
        }
        executor.txn.join_all(&self.key.1).await?;
        let batch = self.batch.clone();
        drop(self);
        Ok(std::mem::take(&mut batch.riders.lock()))
    }
}

impl Drop for Lead<'_> {
    fn drop(&mut self) {
        self.batches.0.remove_if(&self.key, |_, open| Arc::ptr_eq(open, &self.batch));
    }
}

impl Executor {
    /// Another client's connections would serve its next read as well as its own.
    pub(super) fn may_batch(&self, shards: &ShardSet, request: Request) -> bool {
        let is_lone = self.txn.block == Block::None && self.txn.isolation() < Isolation::RepeatableRead;
        is_lone && request.arguments.size() <= MOST_ASKED && shards.iter().all(|shard| self.txn.is_bare(shard))
    }
}

/// Adds one statement's frames, up to its tag. False if it has failed, or has used up `room` bytes.
pub(super) async fn fetch(connection: &mut Connection, frames: &mut Vec<Frame>, room: &mut usize) -> Result<bool> {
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
