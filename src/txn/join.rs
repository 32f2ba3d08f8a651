//! Which shards take part in a transaction: how they join, and how their connections are given back or kept.

use std::sync::Arc;

use super::participant::Participant;
use super::serializable::note_shard;
use super::transaction::{Transaction, TxnBlock};
use super::visibility::{catch_up, is_caught_up};
use crate::backend::{Pool, Pooled, Waiter};
use crate::cluster::{Link, lock};
use crate::error::{Result, Retry, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;

impl Transaction {
    /// Makes the shard a participant, for a statement that takes a snapshot. `BEGIN` is sent later, with its first
    /// [`Self::request`].
    pub async fn join(&mut self, shard: ShardId) -> Result<()> {
        if self.isolation() == Isolation::Serializable && !self.top_level.footprint.shards.contains(shard) {
            Box::pin(note_shard(self, shard)).await?;
        }
        self.join_for_index(shard).await
    }

    /// Like [`Self::join`], for pgweave's own tables. SERIALIZABLE does not count the shard as one that it has used.
    pub async fn join_for_index(&mut self, shard: ShardId) -> Result<()> {
        let keeps_snapshot = self.block != TxnBlock::None && self.isolation() > Isolation::ReadCommitted;
        if keeps_snapshot && self.top_level.footprint.narrow_since.is_none() {
            Box::pin(self.enforce_isolation(shard)).await?;
        }
        self.top_level.has_queried = true;
        self.add_participant(shard, false).await?;
        self.catch_up(shard).await
    }

    /// Makes the next statement on a participant see every commit that any reader has seen by now.
    pub async fn catch_up(&mut self, shard: ShardId) -> Result<()> {
        if is_caught_up(self, shard) { Ok(()) } else { Box::pin(catch_up(self, shard)).await }
    }

    /// Joins in shard order, so that statements seldom wait for each other's connections and overflow a pool.
    pub async fn join_all(&mut self, shards: &ShardSet) -> Result<()> {
        if shards.len() > 1 && self.validity.is_query && self.isolation() > Isolation::ReadCommitted {
            // A shard would keep the first snapshot that it takes, even if the gates were released too early for it.
            self.open_implicit();
        }
        for shard in shards.iter() {
            self.join(shard).await?;
        }
        Ok(())
    }

    pub async fn join_to_write(&mut self, shards: &ShardSet) -> Result<()> {
        self.join_all(shards).await?;
        shards.iter().try_for_each(|shard| self.note_write(shard))
    }

    /// Like [`Self::join`], for a statement that takes no snapshot and so leaves the isolation level open.
    pub async fn join_without_snapshot(&mut self, shard: ShardId) -> Result<()> {
        if self.settings.current != self.settings.session {
            // The query that sends local settings takes a snapshot anyway.
            return self.join(shard).await;
        }
        self.add_participant(shard, false).await
    }

    /// Gets a connection for an internal query, which runs inside the transaction only if the shard has already joined.
    /// Call [`Self::return_borrowed`] afterwards.
    pub async fn borrow_connection(&mut self, shard: ShardId) -> Result<()> {
        match self.position(shard) {
            Some(index) if self.participants[index].begun => self.join_for_index(shard).await,
            _ => self.add_participant(shard, true).await,
        }
    }

    /// Borrows a connection to any shard. Tries others if the first fails, as one that has just gone down may still
    /// hold its lease.
    pub async fn borrow_any_connection(&mut self) -> Result<ShardId> {
        let first = self.internal_query_shard();
        let Err(error) = self.borrow_connection(first).await else { return Ok(first) };
        let is_free = self.participants.is_empty() && !self.keeps_home && (error.is_in("08") || error.is_in("57P"));
        for shard in Vec::from_iter(self.cluster.shard_ids().filter(|&shard| is_free && shard != first)) {
            if self.is_up(shard) && self.borrow_connection(shard).await.is_ok() {
                return Ok(shard);
            }
        }
        Err(error)
    }

    pub async fn borrow_without_snapshot(&mut self, shard: ShardId) -> Result<()> {
        if self.joined().contains(shard) {
            self.join_without_snapshot(shard).await
        } else {
            self.add_participant(shard, true).await
        }
    }

    /// Gives idle borrowed connections back to their pools, unless changed settings must still be read from them.
    pub fn return_borrowed(&mut self) {
        if self.has_unread_settings() {
            return;
        }
        while let Some(index) = self.participants.iter().position(|each| each.is_borrowed && !each.connection.is_busy())
        {
            let participant = self.participants.remove(index);
            self.release_connection(participant);
        }
    }

    pub(super) async fn add_participant(&mut self, shard: ShardId, is_borrowed: bool) -> Result<()> {
        let lease = &self.cluster.shard(shard).lease;
        if !lease.is_held(self.now) {
            let known = self.cluster.catalog().id;
            Box::pin(self.activity.interruptible(lease.regain())).await??;
            if self.cluster.catalog().id != known {
                return Err(SqlError::from(Retry::PlacementChanged));
            }
        }
        if let Some(index) = self.position(shard) {
            self.participants[index].is_borrowed &= is_borrowed;
            self.dedicate_home(index);
            return Ok(());
        }
        if shard == ShardId::HOME {
            self.sequences.catch_up().await;
        }
        let connection = match self.home_connection.take_if(|_| shard == ShardId::HOME) {
            Some(mut home_connection) => {
                self.activity.keep_link(None);
                Box::pin(home_connection.apply_settings(&self.settings.session)).await?;
                home_connection
            }
            None => {
                let pool = self.cluster.shard(shard).pool(self.activity.role);
                let mut connection = match pool.try_permit() {
                    Some(last_polled) => {
                        pool.connect(last_polled, &self.settings.session, &self.settings.current).await?
                    }
                    None => Box::pin(self.wait_for_pool(shard, &pool)).await?,
                };
                if !connection.is_registered {
                    Box::pin(self.cluster.register_backend(self.cluster.shard(shard), &mut connection)).await;
                }
                connection
            }
        };
        self.activity.link(Link { shard, key: connection.key });
        self.participants.push(Participant::new(shard, connection, is_borrowed, self.settings.session.clone()));
        self.dedicate_home(self.participants.len() - 1);
        Ok(())
    }

    /// Takes a kept home connection out of its pool's count at once, since it may now wait long for an advisory lock.
    fn dedicate_home(&mut self, index: usize) {
        if self.keeps_home && self.participants[index].shard == ShardId::HOME {
            self.participants[index].connection.dedicate();
        }
    }

    async fn wait_for_pool(&self, shard: ShardId, pool: &Arc<Pool>) -> Result<Pooled> {
        let waiter = Waiter {
            since: self.began,
            holds_another: !self.participants.is_empty() || self.home_connection.is_some(),
        };
        let lending = pool.check_out(waiter, &self.settings.session, &self.settings.current);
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

    pub(super) fn release_connection(&mut self, mut participant: Participant) {
        participant.connection.forget_definer();
        self.meters.iter_mut().for_each(|meters| meters.read(&mut participant));
        self.setting_tracker.iter().for_each(|tracker| tracker.release(&mut participant.connection));
        // Have the settings reset: DDL runs code that is not analysed (event triggers, extension scripts, column
        // defaults).
        participant.connection.settings.take_if(|_| self.top_level.is_ddl);
        let safe = self.activity.unlink(participant.shard);
        if participant.shard == ShardId::HOME && self.keeps_home {
            self.activity.keep_link(Some(Link { shard: participant.shard, key: participant.connection.key }));
            self.home_connection = Some(participant.connection);
            return;
        }
        if !safe {
            participant.connection.mark_broken();
        }
        if participant.shard == ShardId::HOME {
            self.sequences.read_from(&self.cluster, participant.connection);
        }
    }

    /// Fails with FATAL if the kept home connection is lost, since the session's locks and temporary tables went with
    /// it.
    pub fn check_home(&mut self) -> Result<()> {
        if !self.keeps_home {
            return Ok(());
        }
        let joined = self.participants.iter_mut().find(|each| each.shard == ShardId::HOME);
        let Some(home_connection) = joined.map(|each| &mut each.connection).or(self.home_connection.as_mut()) else {
            return Ok(());
        };
        if !home_connection.is_broken() && (home_connection.is_busy() || home_connection.check_alive().is_ok()) {
            return Ok(());
        }
        let cause = "The connection that held this session's advisory locks, cursors or temporary tables was lost.";
        Err(home_connection.endpoint().unavailable(cause).hint("Connect again.").severity("FATAL"))
    }

    /// Closes the kept home connection, which drops its advisory locks, held cursors and temporary tables.
    pub fn forget_home(&mut self) {
        if std::mem::take(&mut self.keeps_home) {
            self.activity.keep_link(None);
            self.home_connection.take().iter_mut().for_each(|home_connection| home_connection.mark_broken());
            self.participant(ShardId::HOME).iter_mut().for_each(|each| each.connection.mark_broken());
        }
    }

    /// Takes a shared lock on a move's source shard, which blocks the cutover until this transaction ends.
    pub async fn enter_write_fence(&mut self, source: ShardId) -> Result<()> {
        self.open_implicit();
        self.join_for_index(source).await?;
        let (class, object) = lock::WRITE_FENCE;
        self.run_on(
            &ShardSet::one(source),
            &format!("SELECT pg_catalog.pg_advisory_xact_lock_shared({class}, {object})"),
        )
        .await
        .map(drop)
    }

    /// Renews an expired lease on the home shard, so that a proxy that was frozen learns of the catalog changes it
    /// missed.
    pub async fn regain_home_lease(&self) {
        let lease = &self.cluster.shard(ShardId::HOME).lease;
        if !lease.is_held(self.now) && lease.is_up() {
            Box::pin(lease.regain()).await.ok();
        }
    }

    pub(super) fn position(&self, shard: ShardId) -> Option<usize> {
        self.participants.iter().position(|each| each.shard == shard)
    }

    pub(super) fn participant(&mut self, shard: ShardId) -> Result<&mut Participant> {
        let index = self.position(shard).ok_or_else(|| SqlError::internal("a shard was used before it joined"))?;
        Ok(&mut self.participants[index])
    }

    /// The first shard that took part, whose `now()` is the transaction's.
    pub fn first_shard(&self) -> Option<ShardId> {
        self.participants.iter().find(|each| !each.is_borrowed).map(|each| each.shard)
    }

    pub fn writers(&self) -> ShardSet {
        self.participants.iter().filter(|each| each.wrote).map(|each| each.shard).collect()
    }

    pub fn joined(&self) -> ShardSet {
        self.participants.iter().filter(|each| each.begun).map(|each| each.shard).collect()
    }

    /// All shards that have a connection, including borrowed ones.
    pub fn connected(&self) -> ShardSet {
        self.participants.iter().map(|each| each.shard).collect()
    }

    /// A shard for work that any can do: the first with a connection, or else the first that is up.
    pub fn any_shard(&self) -> ShardId {
        let up = || self.cluster.shard_ids().find(|&id| self.is_up(id));
        self.participants.first().map(|each| each.shard).or_else(up).unwrap_or(ShardId::HOME)
    }

    /// The shard for an internal query. It is the home shard if the query may name the session's temporary relations.
    pub fn internal_query_shard(&self) -> ShardId {
        if self.keeps_home { ShardId::HOME } else { self.any_shard() }
    }

    /// Whether another client's connection with the same session settings could run the next statement on this shard.
    pub fn can_use_any_connection(&self, shard: ShardId) -> bool {
        let is_plain = !self.keeps_home && self.meters.is_none() && self.settings.current == self.settings.session;
        is_plain
            && self.setting_tracker.is_none()
            && self.participants.is_empty()
            && self.cluster.shard(shard).lease.is_held(self.now)
    }

    pub fn home_or_any(&self) -> ShardId {
        if self.is_up(ShardId::HOME) { ShardId::HOME } else { self.any_shard() }
    }

    pub(super) fn is_up(&self, shard: ShardId) -> bool {
        self.cluster.shard(shard).lease.is_up()
    }
}
