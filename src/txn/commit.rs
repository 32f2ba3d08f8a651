//! Atomic commit across shards.
//!
//! One writer is the decider. The others PREPARE, and the decider's own commit, which inserts the decision, is the
//! commit point. Invariant: no shard is told an outcome until the decider's table has it, or can no longer get another.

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
const LOCK_GATE: &str = "LOCK TABLE pgweave.gate IN ROW EXCLUSIVE MODE";
static GATE: LazyLock<ShardSql> = LazyLock::new(|| ShardSql::new(LOCK_GATE, Vec::new()));
const ASK_AGAIN: Duration = Duration::from_millis(100);

impl Transaction {
    /// Success means durable and visible. An error means rolled back, unless it is `08007`.
    pub async fn commit(&mut self) -> Result<()> {
        if self.state.draft.is_none() && self.members.iter().all(|member| !member.begun) {
            self.end(true);
            return Ok(());
        }
        let outcome = Box::pin(self.commit_members()).await.map_err(|error| self.activity.explain(error));
        self.activity.stop().await;
        match outcome {
            Ok(()) => self.end(true),
            Err(_) => self.rollback().await,
        }
        outcome
    }

    async fn commit_members(&mut self) -> Result<()> {
        let draft = self.state.draft.clone();
        let writers = self.members.iter().filter(|member| member.wrote && (member.begun || draft.is_some()));
        let writers: Vec<ShardId> = writers.map(|member| member.shard).collect();
        let catalog = draft.as_ref().map_or_else(|| self.cluster.catalog(), |draft| draft.catalog.clone());
        if writers.len() > 1 && catalog.has_deferrable {
            // Deferred checks can wait for locks. Past this point nothing may, since gates will be held.
            self.run_on(&writers.iter().copied().collect(), "SET CONSTRAINTS ALL IMMEDIATE").await?;
        }
        let stored = match &draft {
            Some(draft) => Some(Box::pin(self.store_catalog(draft)).await?),
            None => None,
        };
        let chosen =
            self.progress.decider.filter(|shard| writers.contains(shard)).or(match self.progress.has_indexed {
                // Its gate is then the last, and travels with the decision.
                true => writers.iter().max().copied(),
                false => writers.first().copied(),
            });
        let Some(decider) = chosen.or_else(|| self.joined().first()) else { return Ok(()) };
        let others: ShardSet = writers.into_iter().filter(|&shard| shard != decider).collect();
        if others.is_empty() {
            self.commit_alone(decider).await?;
        } else {
            Box::pin(self.commit_in_two_phases(decider, &others)).await?;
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
        if let Err(error) = self.prepare(&gid, decider, others).await.map_err(|error| self.activity.explain(error)) {
            // The decider has not been asked, so it can only say no.
            self.activity.stop().await;
            join_all(self.members.iter_mut().map(roll_back)).await;
            self.apply(&gid, others, false).await;
            return Err(error);
        }
        self.activity.stop().await;
        let asked = Instant::now();
        let has_indexed = self.progress.has_indexed;
        let member = self.member(decider)?;
        member.begun = false;
        if has_indexed {
            member.connection.run(&GATE, &Arguments::default());
        }
        member.connection.run(&DECIDE, &token.arguments(&[gid.prefix()]));
        member.connection.run_text("COMMIT", &[]);
        let outcome = match member.connection.finish().await {
            Ok(_) => Ok(()),
            Err(error) if member.connection.is_broken() => match ask_outcome(&cluster, &gid, asked).await {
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
        self.apply(&gid, others, outcome.is_ok()).await;
        outcome
    }

    /// Gates are taken in shard order, and the last travels with the PREPAREs.
    async fn prepare(&mut self, gid: &Gid, decider: ShardId, shards: &ShardSet) -> Result<()> {
        let last = shards.iter().last();
        let gated: ShardSet = shards.iter().chain(self.progress.has_indexed.then_some(decider)).collect();
        for shard in gated.iter().filter(|&shard| Some(shard) < last) {
            let connection = self.connection(shard)?;
            connection.query(LOCK_GATE);
            connection.finish().await?;
        }
        for shard in shards.iter() {
            let member = self.member(shard)?;
            member.begun = false;
            member.connection.query(&format!("{LOCK_GATE}; PREPARE TRANSACTION {}", quote_literal(&gid.on(shard))));
        }
        self.finish_all(shards).await.map(drop).map_err(|error| match error.is(&SqlState::FEATURE_NOT_SUPPORTED) {
            true => error.hint("Only one of the shards that a transaction writes can notify or use temporary tables."),
            false => error,
        })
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
