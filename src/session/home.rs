//! Session state in the home shard's backend: advisory locks, temporary objects, held cursors and large objects.

use crate::error::{Result, SqlError};
use crate::placement::{ShardId, ShardSet};
use crate::statement::StatementCtx;
use crate::txn::check_not_failed;
use crate::wire::{Frame, Oid, read_error};

const HOLDS_NOTHING: &str = "
    SELECT WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid())
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend
            WHERE refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass AND refobjid = pg_catalog.pg_my_temp_schema())";
/// `lo_create`, `lo_open` to `lo_tell`, `lo_unlink`, `lo_truncate`, and the forms for 64 bits.
const LARGE_OBJECT_FUNCTIONS: [Oid; 13] = [715, 952, 953, 954, 955, 956, 957, 958, 964, 1004, 3170, 3171, 3172];

/// Between transactions, returns the kept home connection to the pool if it holds no advisory lock or temporary object.
pub async fn try_leaving_home(ctx: &mut StatementCtx<'_>) {
    ctx.txn.may_leave_home = false;
    ctx.txn.start_statement();
    let asking = async {
        ctx.txn.borrow_connection(ShardId::HOME).await?;
        ctx.txn.rows_on(ShardId::HOME, HOLDS_NOTHING).await
    };
    if asking.await.is_ok_and(|rows| !rows.is_empty()) {
        ctx.txn.keeps_home = false;
        ctx.names.invalidate();
        // Have the settings reset, since temporary objects may have run code that changed them.
        ctx.txn.connection(ShardId::HOME).into_iter().for_each(|connection| connection.settings = None);
    }
    ctx.txn.fail().await;
}

pub async fn discard_temporary(ctx: &mut StatementCtx<'_>) -> Result<()> {
    if ctx.txn.keeps_home {
        ctx.keep_home();
        ctx.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
        ctx.txn.top_level.coordinator = Some(ShardId::HOME);
        ctx.txn.rows_on(ShardId::HOME, "DISCARD TEMP").await?;
    }
    Ok(())
}

pub async fn call_large_object_function(ctx: &mut StatementCtx<'_>, call: &Frame) -> Result<()> {
    check_not_failed(ctx.txn, &crate::sql::command::Command::Query)?;
    if !LARGE_OBJECT_FUNCTIONS.contains(&call.fields().u32()?) {
        let reason = "a function call message can only be for a large object";
        return Err(SqlError::refusal(reason, "Call the function in a query."));
    }
    ctx.refresh().await?;
    ctx.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
    let connection = ctx.txn.request(ShardId::HOME)?;
    connection.forward(call);
    loop {
        let frame = connection.next().await?;
        match frame.kind() {
            b'V' | b'N' => ctx.out.relay(&frame),
            b'E' => return Err(read_error(&frame)),
            b'Z' => return Ok(()),
            _ => {}
        }
    }
}
