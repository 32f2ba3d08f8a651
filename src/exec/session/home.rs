//! What a session leaves in the home shard's backend: advisory locks, temporary objects, held cursors and large objects.

use crate::error::{Result, SqlError};
use crate::exec::Executor;
use crate::placement::{ShardId, ShardSet};
use crate::wire::{Frame, Oid, read_error};

const HOLDS_NOTHING: &str = "
    SELECT WHERE NOT EXISTS (SELECT FROM pg_catalog.pg_locks WHERE locktype = 'advisory' AND pid = pg_catalog.pg_backend_pid())
        AND NOT EXISTS (SELECT FROM pg_catalog.pg_depend
            WHERE refclassid = 'pg_catalog.pg_namespace'::pg_catalog.regclass AND refobjid = pg_catalog.pg_my_temp_schema())";

/// `lo_create`, `lo_open` to `lo_tell`, `lo_unlink`, `lo_truncate`, and the forms for 64 bits.
const LARGE_OBJECT_FUNCTIONS: [Oid; 13] = [715, 952, 953, 954, 955, 956, 957, 958, 964, 1004, 3170, 3171, 3172];

impl Executor {
    pub fn keep_home(&mut self) {
        (self.txn.keeps_home, self.changed_temporary, self.scope_settings) = (true, true, None);
        self.may_leave_home = true;
    }

    /// Between transactions: gives the connection back to the pool if its session is bare again.
    pub async fn try_leaving_home(&mut self) {
        if !self.cursors.is_empty() {
            return;
        }
        self.may_leave_home = false;
        self.txn.start_statement();
        let asking = async {
            self.txn.borrow(ShardId::HOME).await?;
            self.txn.rows_on(ShardId::HOME, HOLDS_NOTHING).await
        };
        if asking.await.is_ok_and(|rows| !rows.is_empty()) {
            (self.txn.keeps_home, self.scope_settings) = (false, None);
            // Its temporary objects may have run code that changed settings.
            self.txn.connection(ShardId::HOME).into_iter().for_each(|connection| connection.settings = None);
        }
        self.txn.fail().await;
    }

    pub async fn discard_temporary(&mut self) -> Result<()> {
        if self.txn.keeps_home {
            self.keep_home();
            self.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
            self.txn.progress.decider = Some(ShardId::HOME);
            self.txn.rows_on(ShardId::HOME, "DISCARD TEMP").await?;
        }
        Ok(())
    }

    /// A FunctionCall message, which drivers use for large objects.
    pub async fn call_function(&mut self, call: &Frame) -> Result<()> {
        self.check_not_failed(&crate::sql::command::Command::Query)?;
        if !LARGE_OBJECT_FUNCTIONS.contains(&call.fields().u32()?) {
            let reason = "a function call message can only be for a large object";
            return Err(SqlError::refusal(reason, "Call the function in a query."));
        }
        self.refresh().await?;
        self.txn.join_to_write(&ShardSet::one(ShardId::HOME)).await?;
        let connection = self.txn.request(ShardId::HOME)?;
        connection.forward(call);
        loop {
            let frame = connection.next().await?;
            match frame.kind() {
                b'V' | b'N' => self.out.relay(&frame),
                b'E' => return Err(read_error(&frame)),
                b'Z' => return self.commit_implicit().await,
                _ => {}
            }
        }
    }
}
