//! Above `READ COMMITTED`, looks for child rows that the transaction's snapshot does not show. Postgres's own triggers read
//! those with a second snapshot, which SQL cannot take, so another connection does.

use super::errors::violation;
use super::operands::{ArrayArguments, KeyEnd, KeyOperands};
use crate::error::{Result, SqlError, SqlState};
use crate::index::{definer_sql, hand_over_sql};
use crate::placement::{ShardId, ShardSet};
use crate::sql::command::Isolation;
use crate::sql::quote_literal;
use crate::statement::{SessionCore, StatementCtx};
use crate::txn::rows_of_each;

const OWN_IDS: &str = "SELECT pg_catalog.xid(pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())), \
                       pg_catalog.xid(pg_catalog.pg_current_xact_id_if_assigned()), pg_catalog.pg_backend_pid()";
/// The other connection could wait for DDL which waits for the client's transaction.
const LONGEST_WAIT: &str = "5s";

/// Call once the transaction has changed all child rows with these values that it sees.
pub async fn expect_no_unseen_child(ctx: &mut StatementCtx<'_>, operands: &KeyOperands<'_>) -> Result<()> {
    let (key, committed) = (operands.key, ctx.txn.cluster.catalog());
    let is_shared = committed.table(key.child.oid).is_some();
    if ctx.txn.isolation() <= Isolation::ReadCommitted || operands.values.is_empty() || !is_shared {
        return Ok(());
    }
    let shards = key.child.distribution().map_or(ShardSet::one(ShardId::HOME), |each| each.shards.clone());
    ctx.txn.join_all(&shards).await?;
    let ids = ctx.txn.run_on(&shards, OWN_IDS).await?;
    let (from, filter) = (KeyEnd::Child.table_sql(key), operands.filter_sql(KeyEnd::Child, &mut ArrayArguments(None)));
    let mut other = SessionCore::internal(ctx.shared);
    other.txn.start_statement();
    other.txn.open_implicit();
    other.txn.state.modes.isolation = Some(Isolation::ReadCommitted);
    other.txn.settings.set("lock_timeout", Some(LONGEST_WAIT), true);
    let reading = async {
        other.txn.join_all(&shards).await?;
        other.txn.await_commits(&shards).await?;
        for (shard, replies) in shards.iter().zip(&ids) {
            let id = |at| quote_literal(replies.last().and_then(|it| it.rows.first()?.text(at)).unwrap_or("1"));
            let body = search_sql(&format!("FROM {from} WHERE {filter}"), [0, 1, 2].map(id));
            other.txn.request(shard)?.query(&as_owner_sql(&key.child.owner, &body));
        }
        rows_of_each(&mut other.txn, &shards).await
    };
    let rows = ctx.txn.activity.interruptible(Box::pin(reading)).await;
    other.txn.fail().await;
    let rows = rows?.map_err(|error| {
        let reason = format!("cannot look for rows of \"{}\" that this transaction's snapshot lacks", key.child.name);
        SqlError::refusal(reason, "Use a READ COMMITTED transaction.").detail(error.message())
    })?;
    let only_checks = operands.source == KeyEnd::Parent && !key.link.cascades() && key.link.lifting.is_some();
    match rows.iter().filter_map(|rows| rows.last()?.text(0)).max() {
        None => Ok(()),
        Some("t") if only_checks => Err(violation(key, KeyEnd::Parent)),
        Some(_) => Err(SqlError::new(
            SqlState::T_R_SERIALIZATION_FAILURE,
            "could not serialize access due to concurrent update",
        )),
    }
}

/// The body of a function that returns NULL if the transaction has changed all of the recent `rows`, and true if nobody has
/// touched one. A subtransaction's id does not tell whose it is, but nobody else can have changed a table without a lock on it.
fn search_sql(rows: &str, [oldest, own, backend]: [String; 3]) -> String {
    format!(
        "DECLARE changers xid[]; tables oid[]; BEGIN \
         SELECT array_agg(t.xmax), array_agg(DISTINCT t.tableoid) INTO changers, tables {rows} \
             AND age(t.xmin) <= age({oldest}::xid) AND NOT t.xmax = {own}::xid; \
         IF changers IS NULL OR '0'::xid = ANY (changers) THEN RETURN nullif(changers IS NOT NULL, false); END IF; \
         IF EXISTS (SELECT FROM pg_locks WHERE relation = ANY (tables) AND mode <> 'AccessShareLock' AND pid IS DISTINCT FROM {backend}::int \
             AND database = (SELECT oid FROM pg_database WHERE datname = current_database())) THEN RETURN false; END IF; \
         RETURN (SELECT false FROM unnest(changers) id WHERE CASE WHEN age(id) BETWEEN 1 AND age({own}::xid) AND age({own}::xid) < 2147483647 \
             THEN pg_xact_status((pg_current_xact_id()::text::bigint - age(id))::text::xid8) <> 'in progress' ELSE true END LIMIT 1); END"
    )
}

/// Through a function, since the table's own code could undo a `SET ROLE`. The caller rolls back.
fn as_owner_sql(owner: &str, body: &str) -> String {
    let function = format!("pgweave.unseen_{}()", rand::random::<u64>());
    format!(
        "SELECT pgweave.mute_event_triggers(); CREATE FUNCTION {function} RETURNS boolean LANGUAGE plpgsql {}; {} SELECT {function}",
        definer_sql("SET row_security = off", body),
        hand_over_sql(&function, owner)
    )
}
