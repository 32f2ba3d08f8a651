//! The view `pgweave.clients`, and `pgweave.cancel_client()`.

use serde_json::{Value, json};

use crate::cluster::{Activity, ClientStatus};
use crate::error::{Result, SqlError, SqlState};
use crate::sql::search::without_literals;
use crate::sql::{Tokens, lex};
use crate::statement::{StatementCtx, is_owner_or};
use crate::txn::supply_view_rows;

pub async fn list_clients(ctx: &mut StatementCtx<'_>) -> Result<()> {
    let (sees_all, cancels_all) =
        (is_owner_or(ctx, "pg_read_all_stats").await?, is_owner_or(ctx, "pg_signal_backend").await?);
    let (cluster, own) = (ctx.txn.cluster.clone(), ctx.txn.activity.role);
    let row = |activity: &Activity| {
        let (ClientStatus { address, state, text, running_for, links }, mut list) = (activity.status()?, Vec::new());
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
    supply_view_rows(ctx.txn, "clients", &rows)
}

/// Carries out the statement's calls of `pgweave.cancel_client()`. Each is a client's id, and whether to disconnect it.
pub async fn cancel_clients(ctx: &mut StatementCtx<'_>, asked: Vec<(i32, bool)>) -> Result<()> {
    let (cluster, cancels_all) = (ctx.txn.cluster.clone(), is_owner_or(ctx, "pg_signal_backend").await?);
    let may_cancel =
        |other: &Activity| other.status().is_some() && (cancels_all || other.role == ctx.txn.activity.role);
    for (id, disconnects) in asked {
        let Some(other) = cluster.activities.get(&id).map(|entry| entry.clone()).filter(|other| may_cancel(other))
        else {
            continue;
        };
        if disconnects {
            other.terminate(SqlError::new(
                SqlState::ADMIN_SHUTDOWN,
                "terminating connection due to administrator command",
            ));
        }
        let cluster = cluster.clone();
        tokio::spawn(async move { other.cancel(&cluster).await });
    }
    Ok(())
}
