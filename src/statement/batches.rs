//! Groups clients that have quick reads of the same shards, to share one round trip. `exec/batch.rs` runs the batches.

use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::{DashMap, Entry};
use foldhash::fast::RandomState;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::request::Request;
use crate::backend::Settings;
use crate::placement::ShardSet;
use crate::sql::ShardSql;
use crate::txn::Transaction;
use crate::wire::{Arguments, Describe, Formats, Frame, Oid};

/// After a batch has timed out, reads of its shards are not batched for this long.
const PAUSE: Duration = Duration::from_secs(1);

/// A read that another client's connections can run, as part of a batch.
pub trait BatchableRead: Send + Sync {
    /// The statement, and the types of its parameters.
    fn sql(&self) -> (&ShardSql, &[Oid]);

    /// Only reads of the same class share a batch.
    fn class(&self) -> usize;

    /// Reports how long the read's batch took, or `None` if the batch was stopped.
    fn took(&self, _: Option<Duration>) {}
}

#[derive(Default)]
pub struct Batches {
    /// The batches that have not been sent, and can still be joined.
    open: DashMap<BatchKey, Arc<OpenBatch>, RandomState>,
    paused: Mutex<Option<(ShardSet, Instant)>>,
}

/// The name context, which includes the role; the reads' class; and their shards.
type BatchKey = (u64, usize, ShardSet);

struct OpenBatch {
    settings: Arc<Settings>,
    members: Mutex<Vec<BatchMember>>,
}

/// A client whose read the batch's leader runs.
pub struct BatchMember {
    pub read: Arc<dyn BatchableRead>,
    arguments: Arguments,
    formats: Formats,
    describe: Describe,
    pub answer: oneshot::Sender<Vec<Frame>>,
}

/// Other clients can join the batch until its leader is dropped.
pub struct BatchLeader<'a> {
    batches: &'a Batches,
    key: BatchKey,
    batch: Arc<OpenBatch>,
}

pub enum BatchRole<'a> {
    Leader(BatchLeader<'a>),
    Member(oneshot::Receiver<Vec<Frame>>),
}

impl Batches {
    pub fn join(
        &self,
        txn: &Transaction,
        name_context: u64,
        read: &Arc<impl BatchableRead + 'static>,
        shards: &ShardSet,
        request: Request,
    ) -> BatchRole<'_> {
        let (key, settings) = ((name_context, read.class(), shards.clone()), &txn.settings.session);
        let (size, entry) = (txn.cluster.config().pool.batch_size, self.open.entry(key.clone()));
        if let Entry::Occupied(open) = &entry
            && open.get().settings == *settings
            && let mut members = open.get().members.lock()
            && members.len() + 1 < size
        {
            let ((answer, answered), describe) = (oneshot::channel(), request.describe);
            let (arguments, formats) = (request.arguments.clone(), request.formats.clone());
            members.push(BatchMember { read: read.clone(), arguments, formats, describe, answer });
            return BatchRole::Member(answered);
        }
        let batch = Arc::new(OpenBatch { settings: settings.clone(), members: Mutex::default() });
        entry.insert(batch.clone());
        BatchRole::Leader(BatchLeader { batches: self, key, batch })
    }

    pub fn pause(&self, shards: &ShardSet) {
        let mut paused = self.paused.lock();
        let mut all = paused.take().map(|(others, _)| others).unwrap_or_default();
        all.union_with(shards);
        *paused = Some((all, Instant::now()));
    }

    pub fn is_paused(&self, shards: &ShardSet) -> bool {
        let mut paused = self.paused.lock();
        paused.take_if(|(_, since)| since.elapsed() > PAUSE);
        paused.as_ref().is_some_and(|(paused, _)| shards.iter().any(|shard| paused.contains(shard)))
    }
}

impl BatchMember {
    pub fn request(&self) -> Request<'_> {
        Request { formats: &self.formats, describe: self.describe, ..Request::new(&self.arguments) }
    }
}

impl BatchLeader<'_> {
    pub fn close(self) -> Vec<BatchMember> {
        let batch = self.batch.clone();
        drop(self);
        std::mem::take(&mut batch.members.lock())
    }
}

impl Drop for BatchLeader<'_> {
    fn drop(&mut self) {
        self.batches.open.remove_if(&self.key, |_, open| Arc::ptr_eq(open, &self.batch));
    }
}
