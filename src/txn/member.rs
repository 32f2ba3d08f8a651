//! The shards that a transaction has joined, and their connections.

use std::future::poll_fn;
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use super::{Block, Transaction};
use crate::backend::{Connection, Pool, Pooled, Reply, Settings, ShardSql, Waiter};
use crate::cluster::Link;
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
    aside: bool,
    pub begun: bool,
    pub wrote: bool,
    /// It holds locks that the client has asked for, and that the commit therefore rests on.
    pub has_locked: bool,
    /// By [`Queue`], the position of the last row that has been taken.
    taken: [i64; 3],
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
}

impl Member {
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
    fn position(&self, shard: ShardId) -> Option<usize> {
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

    pub async fn join(&mut self, shard: ShardId) -> Result<()> {
        if self.block != Block::None && self.isolation() > Isolation::ReadCommitted {
            Box::pin(self.isolate(shard)).await?;
        }
        self.progress.has_queried = true;
        self.enlist(shard, false).await
    }

    /// In shard order, so that statements seldom need a connection beyond a pool's size.
    pub async fn join_all(&mut self, shards: &ShardSet) -> Result<()> {
        for shard in shards.iter() {
            self.check_serializable(shard)?;
            self.join(shard).await?;
        }
        Ok(())
    }

    pub async fn join_to_write(&mut self, shards: &ShardSet) -> Result<()> {
        self.join_all(shards).await?;
        shards.iter().try_for_each(|shard| self.note_write(shard))
    }

    /// For a statement that takes no snapshot.
    pub async fn join_without_snapshot(&mut self, shard: ShardId) -> Result<()> {
        if self.settings.current != self.settings.session {
            // Sending the local settings takes one.
            return self.join(shard).await;
        }
        self.check_serializable(shard)?;
        self.enlist(shard, false).await
    }

    /// For a side job. It runs in the transaction only if the shard has joined; call [`Self::shed`] after it.
    pub async fn borrow(&mut self, shard: ShardId) -> Result<()> {
        match self.position(shard) {
            Some(index) if self.members[index].begun => self.join(shard).await,
            _ => self.enlist(shard, true).await,
        }
    }

    /// For a side job that any shard can do. One that has just gone down may still hold its lease.
    pub async fn borrow_any(&mut self) -> Result<ShardId> {
        let first = self.side_shard();
        let Err(error) = self.borrow(first).await else { return Ok(first) };
        let is_free = self.members.is_empty() && !self.keeps_home && (error.is_in("08") || error.is_in("57P"));
        for shard in Vec::from_iter(self.cluster.shard_ids().filter(|&shard| is_free && shard != first)) {
            if self.is_up(shard) && self.borrow(shard).await.is_ok() {
                return Ok(shard);
            }
        }
        Err(error)
    }

    pub async fn borrow_without_snapshot(&mut self, shard: ShardId) -> Result<()> {
        if self.joined().contains(shard) {
            self.join_without_snapshot(shard).await
        } else {
            self.enlist(shard, true).await
        }
    }

    pub fn shed(&mut self) {
        if self.has_unread_settings() {
            return;
        }
        while let Some(index) = self.members.iter().position(|member| member.aside && !member.connection.is_busy()) {
            let member = self.members.remove(index);
            self.give_back(member);
        }
    }

    pub(super) async fn enlist(&mut self, shard: ShardId, aside: bool) -> Result<()> {
        let lease = &self.cluster.shard(shard).lease;
        if !lease.is_held(self.now) {
            let known = self.cluster.catalog().id;
            Box::pin(self.activity.interruptible(lease.regain())).await??;
            if self.cluster.catalog().id != known {
                return Err(crate::cluster::Interrupt::Moved.error());
            }
        }
        if let Some(index) = self.position(shard) {
            self.members[index].aside &= aside;
            self.dedicate_home(index);
            return Ok(());
        }
        if shard == ShardId::HOME {
            self.sequences.catch_up().await;
        }
        let connection = match self.kept.take_if(|_| shard == ShardId::HOME) {
            Some(mut kept) => {
                self.activity.keep_link(None);
                Box::pin(kept.adopt(&self.settings.session)).await?;
                kept
            }
            None => {
                let pool = self.cluster.shard(shard).pool(self.activity.role);
                let mut connection = match pool.try_turn() {
                    Some(turn) => pool.connect(turn, &self.settings.session, &self.settings.current).await?,
                    None => Box::pin(self.wait_for(shard, &pool)).await?,
                };
                if !connection.is_registered {
                    Box::pin(self.cluster.register(self.cluster.shard(shard), &mut connection)).await;
                }
                connection
            }
        };
        self.activity.link(Link { shard, key: connection.key });
        let (applied, saved) = (Applied { settings: self.settings.session.clone(), constraints: 0 }, Vec::new());
        self.members.push(Member {
            shard,
            connection,
            aside,
            begun: false,
            wrote: false,
            has_locked: false,
            taken: [0; 3],
            applied,
            saved,
        });
        self.dedicate_home(self.members.len() - 1);
        Ok(())
    }

    /// A session that keeps its connection leaves the pool at once, since it may now wait long for an advisory lock.
    fn dedicate_home(&mut self, index: usize) {
        if self.keeps_home && self.members[index].shard == ShardId::HOME {
            self.members[index].connection.dedicate();
        }
    }

    async fn wait_for(&self, shard: ShardId, pool: &Arc<Pool>) -> Result<Pooled> {
        let waiter = Waiter { since: self.began, holds_another: !self.members.is_empty() || self.kept.is_some() };
        let lending = pool.lend(waiter, &self.settings.session, &self.settings.current);
        self.activity.await_pool(true);
        let waited =
            self.activity.interruptible(tokio::time::timeout(self.cluster.config().limits.pool_wait, lending)).await;
        self.activity.await_pool(false);
        waited?.map_err(|_| {
            let name = self.cluster.shard(shard).name();
            let message = format!("no connection to shard \"{name}\" came free within limits.pool_wait");
            SqlError::new(SqlState::TOO_MANY_CONNECTIONS, message).hint(
            "Keep transactions short, or raise pool.size. If many sessions hold advisory locks, raise pool.dedicated.",
        )
        })?
    }

    pub(super) fn give_back(&mut self, mut member: Member) {
        self.meters.iter_mut().for_each(|meters| meters.read(&mut member));
        self.watch.iter().for_each(|watch| watch.release(&mut member.connection));
        // DDL runs code that no analysis sees: event triggers, extensions' scripts, and the defaults of new columns.
        member.connection.settings.take_if(|_| self.progress.is_ddl);
        let safe = self.activity.unlink(member.shard);
        if member.shard == ShardId::HOME && self.keeps_home {
            self.activity.keep_link(Some(Link { shard: member.shard, key: member.connection.key }));
            self.kept = Some(member.connection);
            return;
        }
        if !safe {
            member.connection.condemn();
        }
        if member.shard == ShardId::HOME {
            self.sequences.read_from(&self.cluster, member.connection);
        }
    }

    /// The session's locks and temporary tables have gone with a lost connection, and so must the session.
    pub fn check_home(&mut self) -> Result<()> {
        if !self.keeps_home {
            return Ok(());
        }
        let joined = self.members.iter_mut().find(|member| member.shard == ShardId::HOME);
        let Some(kept) = joined.map(|member| &mut member.connection).or(self.kept.as_mut()) else { return Ok(()) };
        if !kept.is_broken() && (kept.is_busy() || kept.check_alive().is_ok()) {
            return Ok(());
        }
        let cause = "The connection that held this session's advisory locks, cursors or temporary tables was lost.";
        Err(kept.endpoint().unavailable(cause).hint("Connect again.").severity("FATAL"))
    }

    /// Closes the connection that was kept, with all that its session holds.
    pub fn forget_home(&mut self) {
        if std::mem::take(&mut self.keeps_home) {
            self.activity.keep_link(None);
            self.kept.take().iter_mut().for_each(|kept| kept.condemn());
            self.member(ShardId::HOME).iter_mut().for_each(|member| member.connection.condemn());
        }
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
        Ok(&mut self.member(shard)?.taken[queue as usize])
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
