//! The shards that a transaction has joined, and the requests that it sends them.

use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use super::{Block, Transaction};
use crate::backend::{Connection, Pooled, Reply, Settings, ShardSql};

use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::{Isolation, Modes};
use crate::wire::{BYTES_IN_A_TURN, Frame, Row};

static BEGIN: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("BEGIN", Vec::new()));
/// Notices beyond this many from one of pgweave's own steps are dropped.
const MOST_NOTICES: usize = 1000;
const MOST_SET_CONSTRAINTS: usize = 100_000;

pub(super) struct Member {
    pub shard: ShardId,
    pub connection: Pooled,
    /// It is here for a side job, and stays outside the transaction.
    pub aside: bool,
    pub begun: bool,
    pub wrote: bool,
    /// It holds locks that the client has asked for, and that the commit therefore rests on.
    pub has_locked: bool,

    applied: Applied,
    /// One for each savepoint that the shard has.
    saved: Vec<Applied>,
}

/// A table in which a shard's triggers leave work for the proxy.
#[derive(Clone, Copy)]
pub enum Queue {
    Changes,
    Entries,
    Strays,
}

#[derive(Clone)]
struct Applied {
    settings: Arc<Settings>,
    constraints: usize,
    /// By [`Queue`], the position of the last row that has been taken. A rollback takes positions back too.
    taken: [i64; 3],
}

impl Member {
    /// The connection has the session's `settings`.
    pub fn new(shard: ShardId, connection: Pooled, aside: bool, settings: Arc<Settings>) -> Self {
        let (applied, saved) = (Applied { settings, constraints: 0, taken: [0; 3] }, Vec::new());
        Self { shard, connection, aside, begun: false, wrote: false, has_locked: false, applied, saved }
    }

    pub fn depth(&self) -> usize {
        self.saved.len()
    }

    pub fn release_to(&mut self, depth: usize) {
        self.end_savepoints(depth, !self.connection.has_failed());
    }

    /// After an error they need no `RELEASE`: a rollback follows, to a savepoint outside them.
    pub fn end_savepoints(&mut self, depth: usize, releases: bool) {
        if self.saved.len() > depth && releases {
            self.connection.prelude_text(&format!("RELEASE pgweave_{depth}"));
        }
        self.saved.truncate(depth);
    }

    pub fn queue_rollback_to(&mut self, depth: usize) {
        self.connection.query(&format!("ROLLBACK TO pgweave_{depth}"));
        self.saved.truncate(depth + 1);
        self.applied = self.saved[depth].clone();
    }
}

pub(super) fn modes_sql(modes: Modes) -> String {
    let isolation = modes.isolation.map(|level| match level {
        Isolation::ReadUncommitted => " ISOLATION LEVEL READ UNCOMMITTED",
        Isolation::ReadCommitted => " ISOLATION LEVEL READ COMMITTED",
        Isolation::RepeatableRead => " ISOLATION LEVEL REPEATABLE READ",
        Isolation::Serializable => " ISOLATION LEVEL SERIALIZABLE",
    });
    let access = modes.read_only.map(|only| if only { " READ ONLY" } else { " READ WRITE" });
    let deferrable = modes.deferrable.map(|can| if can { " DEFERRABLE" } else { " NOT DEFERRABLE" });
    [isolation, access, deferrable].into_iter().flatten().collect()
}

fn set_read_only(connection: &mut Connection, modes: Modes) {
    modes.read_only.iter().for_each(|only| connection.prelude_text(&format!("SET transaction_read_only = {only}")));
}

impl Transaction {
    pub(super) fn position(&self, shard: ShardId) -> Option<usize> {
        self.members.iter().position(|member| member.shard == shard)
    }

    pub(super) fn member(&mut self, shard: ShardId) -> Result<&mut Member> {
        let index = self.position(shard).ok_or_else(|| SqlError::internal("a shard was used before it joined"))?;
        Ok(&mut self.members[index])
    }

    /// The first shard that took part, whose `now()` is the transaction's.
    pub fn first_shard(&self) -> Option<ShardId> {
        self.members.iter().find(|member| !member.aside).map(|member| member.shard)
    }

    pub fn writers(&self) -> ShardSet {
        self.members.iter().filter(|member| member.wrote).map(|member| member.shard).collect()
    }

    pub fn joined(&self) -> ShardSet {
        self.members.iter().filter(|member| member.begun).map(|member| member.shard).collect()
    }

    /// For work that any shard can do: one that has joined, or else the home shard, or else one that is up.
    pub fn any_shard(&self) -> ShardId {
        let up = || self.cluster.shard_ids().find(|&id| self.is_up(id));
        self.members.first().map(|member| member.shard).or_else(up).unwrap_or(ShardId::HOME)
    }

    /// For a question that any shard can answer, unless it may be about the session's temporary relations.
    pub fn side_shard(&self) -> ShardId {
        if self.keeps_home { ShardId::HOME } else { self.any_shard() }
    }

    /// Any connection with the session's settings would do for its next statement on this shard.
    pub fn is_bare(&self, shard: ShardId) -> bool {
        let is_plain = !self.keeps_home && self.meters.is_none() && self.settings.current == self.settings.session;
        is_plain && self.watch.is_none() && self.members.is_empty() && self.cluster.shard(shard).lease.is_held(self.now)
    }

    pub fn home_or_any(&self) -> ShardId {
        if self.is_up(ShardId::HOME) { ShardId::HOME } else { self.any_shard() }
    }

    /// The connection, ready for a new request: what the shard has missed is queued first.
    pub fn request(&mut self, shard: ShardId) -> Result<&mut Connection> {
        let index = self.position(shard).ok_or_else(|| SqlError::internal("a shard was used before it joined"))?;
        let member = &mut self.members[index];
        if self.meters.is_some() {
            member.connection.meter.get_or_insert_default();
        }
        if shard == ShardId::HOME {
            self.sequences.note_request();
        }
        let inside = self.block != Block::None && !member.aside;
        let is_new = inside && !std::mem::replace(&mut member.begun, true);
        let modes_at = |depth: usize| self.savepoints.get(depth).map_or(self.state.modes, |saved| saved.state.modes);
        if is_new {
            match modes_at(0) {
                modes if modes == Modes::default() => member.connection.prelude(&BEGIN),
                modes => member.connection.prelude_text(&format!("BEGIN{}", modes_sql(modes))),
            }
        }
        while inside && member.saved.len() < self.savepoints.len() {
            member.connection.prelude_text(&format!("SAVEPOINT pgweave_{}", member.saved.len()));
            member.saved.push(member.applied.clone());
            let (outer, inner) = (modes_at(member.depth() - 1), modes_at(member.depth()));
            if is_new && inner.read_only != outer.read_only {
                set_read_only(&mut member.connection, inner);
            }
        }
        if member.aside {
            set_read_only(&mut member.connection, self.state.modes);
        }
        let current = &self.settings.current;
        if let Some(change) =
            (member.applied.settings != *current).then(|| current.change_from(&member.applied.settings, true))
        {
            member.connection.note_custom_names(current);
            change.iter().for_each(|change| member.connection.prelude_text(change));
            if inside {
                member.applied.settings = current.clone();
            }
        }
        while inside
            && let Some(statement) = self.progress.constraints[..self.state.constraints].get(member.applied.constraints)
        {
            member.connection.prelude_text(statement);
            member.applied.constraints += 1;
        }
        Ok(&mut member.connection)
    }

    /// The connection, to go on with a request or read its answer.
    pub fn connection(&mut self, shard: ShardId) -> Result<&mut Connection> {
        Ok(&mut self.member(shard)?.connection)
    }

    pub fn note_write(&mut self, shard: ShardId) -> Result<()> {
        self.progress.writes += 1;
        self.member(shard).map(|member| member.wrote = true)
    }

    /// Rows that a transaction has taken stay in their table until it ends, so each read starts after the last of them.
    pub fn taken(&mut self, shard: ShardId, queue: Queue) -> Result<&mut i64> {
        Ok(&mut self.member(shard)?.applied.taken[queue as usize])
    }

    pub fn note_lock(&mut self, shard: ShardId) -> Result<()> {
        self.member(shard).map(|member| member.has_locked = true)
    }

    /// A statement on this shard is about to change these settings, each for the transaction or for the session.
    pub fn expect_settings(&mut self, shard: ShardId, changed: &[(String, bool)]) -> Result<()> {
        let connection = self.connection(shard)?;
        connection
            .custom_names
            .extend(changed.iter().map(|(name, _)| name.clone()).filter(|name| Settings::is_custom(name)));
        connection.settings.take_if(|_| changed.iter().any(|(_, local)| !local));
        Ok(())
    }

    /// A statement on this shard has itself made the current settings what they are.
    pub fn note_settings(&mut self, shard: ShardId) -> Result<()> {
        let current = self.settings.current.clone();
        let member = self.member(shard)?;
        member.connection.note_custom_names(&current);
        member.applied.settings = current;
        Ok(())
    }

    /// The next frame from whichever of the shards has one. Their requests must have been flushed.
    pub async fn next_from(&mut self, shards: &ShardSet) -> Result<(ShardId, Frame)> {
        if self.streamed >= BYTES_IN_A_TURN {
            self.streamed = 0;
            tokio::task::yield_now().await;
        }
        poll_fn(|cx| {
            let count = self.members.len();
            for step in 0..=count {
                let index = (self.turn + step) % count.max(1);
                let Some(member) = self.members.get_mut(index).filter(|member| shards.contains(member.shard)) else {
                    continue;
                };
                // The shard that spoke last reads last, so that all are drained at an even pace.
                if let Poll::Ready(frame) = member.connection.poll_next(cx, step > 0) {
                    self.turn = index;
                    self.streamed += frame.as_ref().map_or(0, |frame| frame.bytes().len());
                    return Poll::Ready(frame.map(|frame| (member.shard, frame)));
                }
            }
            Poll::Pending
        })
        .await
    }

    /// Ends the queued batch on each shard, and collects the answers. The first error wins.
    pub async fn finish_all(&mut self, shards: &ShardSet) -> Result<Vec<Vec<Reply>>> {
        let (members, notices) = (&mut self.members, &parking_lot::Mutex::new(&mut self.notices));
        let mut chosen: Vec<&mut Member> = members.iter_mut().filter(|member| shards.contains(member.shard)).collect();
        chosen.sort_by_key(|member| member.shard);
        let keep = |notice: Frame| {
            let mut notices = notices.lock();
            if notices.len() < MOST_NOTICES {
                notices.push(notice);
            }
        };
        let each = chosen.into_iter().map(|member| member.connection.finish_with(keep));
        futures_util::future::try_join_all(each).await.map_err(|error| error.without(b'P'))
    }

    /// Like [`Self::finish_all`], for statements that carry the proxy's secret: nothing of them reaches the client.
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

    /// Shards that have joined run it now, since it may fire checks, and the others when they join.
    pub async fn set_constraints(&mut self, sql: &str) -> Result<()> {
        if self.state.constraints >= MOST_SET_CONSTRAINTS {
            let message = format!("a transaction can run SET CONSTRAINTS {MOST_SET_CONSTRAINTS} times at the most");
            return Err(SqlError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).hint("Split the transaction."));
        }
        self.run_on_members(sql).await?;
        self.progress.constraints.truncate(self.state.constraints);
        self.progress.constraints.push(sql.into());
        self.state.constraints += 1;
        self.members.iter_mut().filter(|member| member.begun).for_each(|member| member.applied.constraints += 1);
        Ok(())
    }

    pub async fn run_on_members(&mut self, sql: &str) -> Result<()> {
        self.run_on(&self.joined(), sql).await.map(drop)
    }

    pub(super) fn is_up(&self, shard: ShardId) -> bool {
        self.cluster.shard(shard).lease.is_up()
    }
}
