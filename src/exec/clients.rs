//! The view `pgweave.clients`, and cancelling one of them.

use serde_json::{Value, json};

use super::Executor;
use crate::advisor::without_literals;
use crate::cluster::{Activity, Glimpse};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::{Tokens, lex};

impl Executor {
    pub(super) async fn list_clients(&mut self) -> Result<()> {
        let (sees_all, cancels_all) =
            (self.is_owner_or("pg_read_all_stats").await?, self.is_owner_or("pg_signal_backend").await?);
        let (cluster, own) = (self.txn.cluster.clone(), self.txn.activity.role);
        let row = |activity: &Activity| {
            let (Glimpse { address, state, text, running_for, links }, mut list) = (activity.glimpse()?, Vec::new());
            lex(&text, &mut list);
            let (is_own, statement) = (activity.role == own, without_literals(Tokens { text: &text, list: &list }));
            Some(json!({
                "id": activity.key.pid, "login": cluster.login_of(activity.role), "state": state,
                "address": (sees_all || is_own).then(|| address.to_string()), "statement": (sees_all || is_own).then_some(statement),
                "seconds": running_for.map(|time| time.as_secs_f64()), "may_cancel": cancels_all || is_own,
                "shards": Vec::from_iter(links.iter().map(|link| cluster.shard(link.shard).name())),
                "backends": Vec::from_iter(links.iter().map(|link| link.key.pid)),
            }))
        };
        let rows = Value::from_iter(cluster.activities.iter().filter_map(|activity| row(&activity)));
        self.leave_for_view("clients", &rows)
    }

    /// Does what the statement's calls of `pgweave.cancel_client` have asked for.
    pub(super) async fn cancel_clients(&mut self, asked: Vec<(i32, bool)>) -> Result<()> {
        let (cluster, cancels_all) = (self.txn.cluster.clone(), self.is_owner_or("pg_signal_backend").await?);
        let may_cancel =
            |other: &Activity| other.glimpse().is_some() && (cancels_all || other.role == self.txn.activity.role);
        for (id, disconnects) in asked {
            let Some(other) = cluster.activities.get(&id).map(|entry| entry.clone()).filter(|other| may_cancel(other))
            else {
                continue;
            };
            if disconnects {
                other.dismiss(SqlError::new(
                    SqlState::ADMIN_SHUTDOWN,
                    "terminating connection due to administrator command",
                ));
            }
            let cluster = cluster.clone();
            tokio::spawn(async move { other.cancel(&cluster).await });
        }
        Ok(())
    }
}
