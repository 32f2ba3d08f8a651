//! `pgweave.check_cluster()`.

use futures_util::future::join_all;

use crate::audit;
use crate::audit::{AuditedShard, Findings};
use crate::cluster::{Cluster, long_job_client};
use crate::error::{Result, SqlError, SqlState};
use crate::inspect::{Fault, FaultKind};
use crate::statement::StatementCtx;
use crate::txn::supply_view_rows;

/// Leaves the faults in a setting, for the SQL function to return. `turn` allows one check at a time on this proxy.
pub async fn check_cluster(ctx: &mut StatementCtx<'_>, turn: &tokio::sync::Mutex<()>) -> Result<()> {
    if ctx.txn.state.draft.is_some() {
        let reason = "the cluster cannot be checked by a transaction that has changed the schema";
        return Err(SqlError::refusal(reason, "Commit first."));
    }
    let checking = async {
        let _turn = turn.lock().await;
        Box::pin(find_faults(&ctx.txn.cluster, ctx.names.resolver().role)).await
    };
    let Findings { faults, skipped } = ctx.txn.activity.interruptible(checking).await?.map_err(as_sql_error)?;
    for table in skipped {
        let message = format!("skipping the rows of \"{table}\": only a role that may read them all can check them");
        ctx.out.put_notice("WARNING", SqlState::WARNING, &message);
    }
    supply_view_rows(ctx.txn, "cluster_faults", &faults)
}

async fn find_faults(cluster: &Cluster, reader: &str) -> anyhow::Result<Findings> {
    let (config, ids) = (std::sync::Arc::clone(&cluster.config()), cluster.catalog().shards());
    let connect = async |id| {
        let shard = cluster.shard(id);
        shard.lease.regain().await?;
        long_job_client(&shard.endpoint).await
    };
    let (clients, mut members, mut faults) = (join_all(ids.iter().map(connect)).await, Vec::new(), Vec::new());
    for (id, client) in ids.iter().zip(&clients) {
        let name = cluster.shard(id).name();
        match client {
            Ok(client) => members.push(AuditedShard { id, name, client }),
            Err(error) => faults.push(
                Fault::new(name, format!("is unavailable: {}", error.cause()), "bring it back, and check again")
                    .of_kind(FaultKind::Unchecked),
            ),
        }
    }
    let named = Vec::from_iter(members.iter().map(|member| (member.name, member.client)));
    faults.extend(audit::setting_faults(&config, &named).await?);
    let mut findings = audit::data_faults(&config, &members, Some(reader)).await?;
    findings.faults.splice(..0, faults);
    Ok(findings)
}

fn as_sql_error(error: anyhow::Error) -> SqlError {
    let code = match error.downcast_ref::<tokio_postgres::Error>() {
        Some(cause) => cause.code().cloned().unwrap_or(SqlState::CONNECTION_FAILURE),
        None => SqlState::OBJECT_IN_USE,
    };
    SqlError::new(code, format!("cannot check the cluster: {error:#}")).hint("Run it again when no DDL is running.")
}
