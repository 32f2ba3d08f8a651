//! Atomic commit across shards.
//!
//! One writer is the decider. The others PREPARE, and the decider's own commit, which inserts the decision, is the
//! commit point. Invariant: no shard is told an outcome until the decider's table has it, or can no longer get another.
//!
//! The PREPAREs and the decision wait for the disk and the synchronous standbys, whatever `synchronous_commit` says.
//! Postgres reports success when such a wait is cancelled, so its warning is taken for a failure.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::Transaction;
use super::member::Member;
use super::rollback::roll_back;
use crate::backend::ShardSql;
use crate::cluster::{Cluster, Gid, recovery};
use crate::error::{Result, SqlError, SqlState};
use crate::placement::{ShardId, ShardSet};
use crate::sql::quote_literal;
use crate::wire::Arguments;

static DECIDE: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("SELECT pgweave.decide($1, $2)", Vec::new()));
static GATE: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new("SELECT pgweave.lock_gate()", Vec::new()));
const ASK_AGAIN: Duration = Duration::from_millis(100);

impl Transaction {
    /// Success means durable and visible. An error means rolled back, unless it is `08007`.
    pub async fn commit(&mut self) -> Result<()> {
        if self.state.draft.is_none() && self.members.iter().all(|member| !member.begun) {
            if self.watch.is_some() {
                Box::pin(self.read_outlasting()).await;
            }
            self.end(true);
            return Ok(());
        }
        let outcome = Box::pin(self.commit_members()).await.map_err(|error| self.activity.explain(error));
        self.activity.stop().await;
        if outcome.is_ok() && self.watch.is_some() {
            Box::pin(self.read_outlasting()).await;
        }
        match outcome {
            Ok(()) => self.end(true),
            Err(_) => self.rollback().await,
        }
        outcome
    }

    async fn commit_members(&mut self) -> Result<()> {
        let draft = self.state.draft.clone();
        let is_read_only = self.members.iter().filter(|member| member.wrote).nth(1).is_some() && self.is_read_only();
        if is_read_only {
            Box::pin(self.find_real_writers()).await?;
        }
        let writers = self.members.iter().filter(|member| member.wrote && (member.begun || draft.is_some()));
        let writers: Vec<ShardId> = writers.map(|member| member.shard).collect();
        // A shard that holds locks prepares too. Otherwise it could lose them just before the writes commit.
        let lockers = self.members.iter().filter(|member| member.has_locked && member.begun).map(|member| member.shard);
        let participants: ShardSet = lockers.chain(writers.iter().copied()).collect();
        let catalog = draft.as_ref().map_or_else(|| self.cluster.catalog(), |draft| draft.catalog.clone());
        if !writers.is_empty() && participants.len() > 1 && catalog.has_deferrable {
            // Deferred checks can wait for locks. Past this point nothing may, since gates will be held.
            self.run_on(&writers.iter().copied().collect(), "SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        if self.has_unflushed_draws() {
            Box::pin(self.flush_draws()).await?;
        }
        self.check_home()?;
        let stored = match &draft {
            Some(draft) => Some(Box::pin(self.store_catalog(draft)).await?),
            None => None,
        };
        let cannot_prepare = self.progress.decider.or(self.keeps_home.then_some(ShardId::HOME));
        let chosen = cannot_prepare.filter(|&shard| participants.contains(shard)).or(match self.progress.has_indexed {
            // Its gate is then the last, and travels with the decision.
            true => writers.iter().max().copied(),
            false => writers.first().copied(),
        });
        match chosen.filter(|_| !writers.is_empty()) {
            Some(decider) if participants.len() > 1 => {
                Box::pin(self.commit_in_two_phases(decider, &participants.without(decider))).await?
            }
            Some(decider) => self.commit_alone(decider).await?,
            None => {
                let first =
                    self.progress.decider.filter(|&shard| self.joined().contains(shard)).or(self.joined().first());
                for shard in participants.iter().chain(first.filter(|&first| !participants.contains(first))) {
                    self.commit_alone(shard).await?;
                }
            }
        }
        stored.into_iter().for_each(|catalog| self.cluster.publish(catalog));
        // Shards that only read keep their locks until the writes are visible.
        let readers = self.members.iter_mut().filter(|member| member.begun).map(async |member| {
            member.connection.query("COMMIT");
            member.connection.drain().await
        });
        join_all(readers).await;
        Ok(())
    }

    fn is_read_only(&self) -> bool {
        const DEFAULT: &str = "default_transaction_read_only";
        let at_login = || Some(self.members.first()?.connection.defaults.get(DEFAULT)?.as_str());
        let by_default = || self.settings.session.get(DEFAULT).or_else(at_login) == Some("on");
        self.settings.current.get("transaction_read_only") == Some("on")
            || self.state.modes.read_only.unwrap_or_else(by_default)
    }

    /// In a read-only transaction, most statements that might have written have not. A shard that has written has a
    /// transaction id. One that has only notified needs none, and commits with the readers.
    async fn find_real_writers(&mut self) -> Result<()> {
        let asked = self.writers().iter().filter(|&shard| self.joined().contains(shard)).collect();
        let answers =
            self.run_on(&asked, "SELECT WHERE pg_catalog.pg_current_xact_id_if_assigned() IS NOT NULL").await?;
        for (shard, replies) in asked.iter().zip(answers) {
            let (is_real, is_decider) =
                (replies.iter().any(|reply| !reply.rows.is_empty()), self.progress.decider == Some(shard));
            let member = self.member(shard)?;
            // Advisory locks are counted among writes.
            member.has_locked |= !is_real && !is_decider && shard == ShardId::HOME;
            member.wrote = is_real;
        }
        Ok(())
    }

    async fn commit_alone(&mut self, shard: ShardId) -> Result<()> {
        let connection = self.connection(shard)?;
        connection.check_alive()?;
        connection.query("COMMIT");
        let answer = self.finish_all(&ShardSet::one(shard)).await;
        let member = self.member(shard)?;
        member.begun = false;
        match answer {
            Err(error) if member.wrote && member.connection.is_broken() => Err(unknown_outcome(&error)),
            other => other.map(drop),
        }
    }

    async fn commit_in_two_phases(&mut self, decider: ShardId, others: &ShardSet) -> Result<()> {
        let cluster = self.cluster.clone();
        let (gid, token) = Gid::new(&cluster, decider, self.connection(decider)?.key.pid);
        let _attended = Attended::new(&cluster, &gid);
        // A read-only transaction cannot insert the decision. So the decider prepares too, and decides in a new one.
        let prepared: ShardSet = others.iter().chain(self.is_read_only().then_some(decider)).collect();
        if let Err(error) = self.prepare(&gid, decider, &prepared).await.map_err(|error| self.activity.explain(error)) {
            // The decider has not been asked, so it can only say no.
            self.activity.stop().await;
            join_all(self.members.iter_mut().map(roll_back)).await;
            // Where a standby is missing, the rollback would wait for it too. Recovery can do that waiting.
            let replicated =
                self.members.iter().filter(|member| !member.connection.is_unreplicated).map(|member| member.shard);
            self.apply(&gid, &replicated.filter(|&shard| prepared.contains(shard)).collect(), false).await;
            return Err(error);
        }
        self.activity.stop().await;
        let asked = Instant::now();
        let has_indexed = self.progress.has_indexed;
        let member = self.member(decider)?;
        (member.begun, member.connection.is_unreplicated) = (false, false);
        if has_indexed && !prepared.contains(decider) {
            member.connection.run(&GATE, &Arguments::default());
        }
        member.connection.run(&DECIDE, &token.arguments(&[gid.prefix()]));
        member.connection.run_text("COMMIT", &[]);
        let answer = match member.connection.finish().await {
            Ok(_) if member.connection.is_unreplicated => Err(cluster.shard(decider).unconfirmed()),
            answer => answer,
        };
        let is_in_doubt = member.connection.is_broken() || member.connection.is_unreplicated;
        let outcome = match answer {
            Ok(_) => Ok(()),
            Err(error) if is_in_doubt => match ask_outcome(&cluster, &gid, asked).await {
                Some(true) => Ok(()),
                Some(false) => Err(error.hint("The transaction was rolled back. Run it again.")),
                None => return Err(unknown_outcome(&error)),
            },
            Err(error) if error.field(b't') == Some("decisions") => {
                let message = "the commit took so long that another proxy rolled the transaction back";
                Err(SqlError::new(SqlState::T_R_SERIALIZATION_FAILURE, message).hint("Run the transaction again."))
            }
            Err(error) => Err(error),
        };
        if outcome.is_err() {
            roll_back(self.member(decider)?).await;
        }
        self.apply(&gid, &prepared, outcome.is_ok()).await;
        outcome
    }

    /// Gates are taken in shard order, and the last travels with the PREPAREs.
    async fn prepare(&mut self, gid: &Gid, decider: ShardId, shards: &ShardSet) -> Result<()> {
        let last = shards.iter().last();
        let gated: ShardSet = shards.iter().chain(self.progress.has_indexed.then_some(decider)).collect();
        for shard in gated.iter().filter(|&shard| Some(shard) < last) {
            let connection = self.connection(shard)?;
            connection.run(&GATE, &Arguments::default());
            connection.finish().await?;
        }
        for shard in shards.iter() {
            let member = self.member(shard)?;
            (member.begun, member.connection.is_unreplicated) = (false, false);
            member.connection.run(&GATE, &Arguments::default());
            member.connection.run_text(&format!("PREPARE TRANSACTION {}", quote_literal(&gid.on(shard))), &[]);
            if shard == decider {
                // At once, since a decision against the commit is kept only while this backend has a transaction.
                member.connection.run_text("BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE", &[]);
            }
        }
        self.finish_all(shards).await.map_err(|error| match error.is(&SqlState::FEATURE_NOT_SUPPORTED) {
            true => error.hint("Only one of the shards that a transaction writes can notify or use temporary tables."),
            false => error,
        })?;
        let unreplicated =
            self.members.iter().find(|each| shards.contains(each.shard) && each.connection.is_unreplicated);
        let Some(member) = unreplicated else { return Ok(()) };
        // The shard's warning says that the transaction has committed.
        self.notices.clear();
        Err(self.cluster.shard(member.shard).unconfirmed().hint("The transaction was rolled back. Run it again."))
    }

    async fn apply(&mut self, gid: &Gid, shards: &ShardSet, committed: bool) {
        let (cluster, verb) = (&self.cluster, if committed { "COMMIT" } else { "ROLLBACK" });
        let each = self.members.iter_mut().filter(|member| shards.contains(member.shard)).map(async |member| {
            let Member { shard, connection, .. } = member;
            connection.query(&format!("{verb} PREPARED {}", quote_literal(&gid.on(*shard))));
            if connection.finish().await.is_ok() {
                return;
            }
            let lease = &cluster.shard(*shard).lease;
            if !lease.is_held(Instant::now()) || recovery::finish(cluster, *shard, gid, committed).await.is_err() {
                // The client's next statement must not find the shard without these writes.
                lease.revoke();
            }
        });
        join_all(each).await;
    }
}

/// `None` if the decider stays silent. A "no" that comes late is not trusted: a "yes" may have been swept by then.
async fn ask_outcome(cluster: &Cluster, gid: &Gid, asked: Instant) -> Option<bool> {
    let deadline = Instant::now() + cluster.config().limits.shard_timeout / 2;
    loop {
        match recovery::outcome(cluster, gid).await {
            Ok(committed) => {
                return (committed || asked.elapsed() < recovery::decision_lifetime(cluster)).then_some(committed);
            }
            Err(_) if Instant::now() > deadline => return None,
            Err(_) => tokio::time::sleep(ASK_AGAIN).await,
        }
    }
}

fn unknown_outcome(cause: &SqlError) -> SqlError {
    let message = format!("it is not known whether the transaction committed: {}", cause.message());
    SqlError::new(SqlState::TRANSACTION_RESOLUTION_UNKNOWN, message)
        .detail("It committed on every shard or on none.")
        .hint("When the shard is back, look for the transaction's writes before running it again.")
}

/// Keeps this proxy's recovery away from a commit that is under way.
struct Attended(Arc<Cluster>, String);

impl Attended {
    fn new(cluster: &Arc<Cluster>, gid: &Gid) -> Self {
        cluster.committing.insert(gid.to_string());
        Self(cluster.clone(), gid.to_string())
    }
}

impl Drop for Attended {
    fn drop(&mut self) {
        self.0.committing.remove(&self.1);
    }
}
