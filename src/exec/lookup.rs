//! Reads of one row by a unique key, outside a transaction.
//!
//! Such a read costs less than its round trip. So clients that are ready at the same moment with the same statement for
//! the same shard send it as one batch: the first one leads, and fetches the answers of the others. Nobody waits for a
//! batch to fill. All read one table, so a lock that stops one would stop each. If anything goes wrong, each runs alone.

use std::sync::Arc;

use dashmap::DashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::relay::Relayed;
use super::{Describe, Executor, Request, Statement, Subject};
use crate::backend::Settings;
use crate::error::Result;
use crate::placement::ShardId;
use crate::plan::Lookup;
use crate::sql::command::Isolation;
use crate::wire::{Arguments, Formats, Frame, Tag};

/// Those that have not been sent, by the statement's address. Its scope includes the role.
#[derive(Default)]
pub(super) struct Batches(DashMap<Key, Arc<Batch>>);

type Key = (usize, ShardId);

struct Batch {
    settings: Arc<Settings>,
    riders: Mutex<Vec<Rider>>,
}

struct Rider {
    arguments: Arguments,
    formats: Formats,
    describe: Describe,
    answer: oneshot::Sender<Vec<Frame>>,
}

/// Riders can join until this is closed or dropped.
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
    fn join(&self, key: Key, settings: &Arc<Settings>, request: Request, size: usize) -> Seat<'_> {
        let entry = self.0.entry(key);
        if let dashmap::Entry::Occupied(open) = &entry
            && open.get().settings == *settings
            && let mut riders = open.get().riders.lock()
            && riders.len() + 1 < size
        {
            let ((answer, answered), describe) = (oneshot::channel(), request.describe);
            riders.push(Rider {
                arguments: request.arguments.clone(),
                formats: request.formats.clone(),
                describe,
                answer,
            });
            return Seat::Ride(answered);
        }
        let batch = Arc::new(Batch { settings: settings.clone(), riders: Mutex::default() });
        entry.insert(batch.clone());
        Seat::Lead(Lead { batches: self, key, batch })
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
        self.batches.0.remove_if(&self.key, |_, open| Arc::ptr_eq(open, &self.batch));
    }
}

impl Executor {
    /// `None` leaves it to the client's own text, which alone gives the right error for a mistake or a changed table.
    pub(super) async fn look_up(
        &mut self,
        shard: ShardId,
        lookup: &Lookup,
        subject: Subject<'_>,
        request: Request<'_>,
    ) -> Result<Option<Tag>> {
        let tokens = match subject {
            Subject::Statement(statement) => return self.read_row(shard, lookup, statement, request).await,
            Subject::Text(tokens) => tokens,
        };
        let Some((text, types, arguments)) = lookup.parameterize(tokens) else { return Ok(None) };
        let (statement, sent) = (self.cached_statement(&text, &types), self.out.sent());
        match self.read_row(shard, lookup, &statement, Request { arguments: &arguments, ..request }).await {
            Err(error) if self.out.sent() == sent && ["0A", "22", "42"].iter().any(|class| error.is_in(class)) => {
                self.txn.drain().await.map(|()| None)
            }
            other => other,
        }
    }

    async fn read_row(
        &mut self,
        shard: ShardId,
        lookup: &Lookup,
        statement: &Arc<Statement>,
        request: Request<'_>,
    ) -> Result<Option<Tag>> {
        let mut relayed = Relayed::of(Subject::Statement(statement));
        if *request.formats != Formats::Text {
            let resolved = Box::pin(self.resolve(Subject::Statement(statement))).await?;
            relayed.description = Some(Box::pin(self.describe(&resolved)).await?);
        }
        let (service, size) = (self.service.clone(), self.txn.cluster.config().pool.batch_size);
        let may_share = lookup.is_shareable
            && size > 1
            && statement.scope == self.scope.id
            && self.txn.isolation() < Isolation::RepeatableRead
            && self.txn.is_bare(shard);
        let key = (Arc::as_ptr(statement).addr(), shard);
        match may_share.then(|| service.batches.join(key, &self.txn.settings.session, request, size)) {
            Some(Seat::Ride(answer)) => {
                if let Ok(fetched) = self.txn.activity.interruptible(answer).await? {
                    return self.pass_answer(shard, &relayed, request, Some(fetched)).await;
                }
            }
            Some(Seat::Lead(lead)) => {
                tokio::task::yield_now().await;
                self.txn.join(shard).await?;
                if self.send_batch(shard, &relayed, request, lead.close()).await? {
                    return self.pass_answer(shard, &relayed, request, None).await;
                }
                self.txn.drain().await?;
                self.txn.activity.check()?;
            }
            None => {}
        }
        self.txn.join(shard).await?;
        self.send_batch(shard, &relayed, request, Vec::new()).await?;
        self.pass_answer(shard, &relayed, request, None).await
    }

    /// The leader's own request is the last, and its answer is left unread. False if another one has failed.
    async fn send_batch(
        &mut self,
        shard: ShardId,
        relayed: &Relayed<'_>,
        request: Request<'_>,
        riders: Vec<Rider>,
    ) -> Result<bool> {
        for Rider { arguments, formats, describe, .. } in &riders {
            self.queue(shard, relayed, Request { arguments, formats, describe: *describe, max_rows: 0 }, "")?;
        }
        self.queue(shard, relayed, request, "")?;
        let connection = self.txn.connection(shard)?;
        connection.sync();
        for rider in riders {
            let mut frames = Vec::<Frame>::new();
            while frames.last().is_none_or(|frame| frame.kind() != b'C') {
                match connection.next().await? {
                    frame if frame.kind() == b'E' => return Ok(false),
                    frame => frames.push(frame),
                }
            }
            rider.answer.send(frames).ok();
        }
        Ok(true)
    }
}
