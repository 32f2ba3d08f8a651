//! `BEGIN`, `COMMIT`, savepoints and `SET CONSTRAINTS`. The proxy answers `BEGIN` and savepoints itself, and sends them
//! to a shard with that shard's next request.

use std::sync::Arc;

use super::cursor::Cursors;
use crate::catalog::GlobalIndex;
use crate::error::{Result, SqlState};
use crate::exec::{commit_transaction, finish_writes, roll_back_transaction};
use crate::foreign_keys::{check_deferred_keys, set_key_modes};
use crate::routine::{begin_write, end_write};
use crate::sql::Tokens;
use crate::sql::command::{ConstraintModes, Modes, TransactionCommand as Command};
use crate::sql::tree::{Name, Span};
use crate::statement::StatementCtx;
use crate::txn::{Transaction, TxnBlock, in_block, modes_over, outside_block, require_block};

pub async fn run_transaction_command(
    ctx: &mut StatementCtx<'_>,
    cursors: &mut Cursors,
    command: &Command,
) -> Result<&'static str> {
    Ok(match command {
        Command::Begin { tag, modes } => {
            ctx.refresh().await?;
            if ctx.txn.block == TxnBlock::Explicit {
                ctx.out.put_notice(
                    "WARNING",
                    SqlState::ACTIVE_SQL_TRANSACTION,
                    "there is already a transaction in progress",
                );
            }
            ctx.txn.block = TxnBlock::Explicit;
            ctx.txn.set_modes(*modes).await?;
            tag
        }
        Command::Commit { chain } | Command::Rollback { chain } => {
            let commits = matches!(command, Command::Commit { .. }) && ctx.txn.block != TxnBlock::Failed;
            let (tag, modes) = (if commits { "COMMIT" } else { "ROLLBACK" }, ctx.txn.state.modes);
            if *chain {
                require_block(ctx.txn, &format!("{tag} AND CHAIN"))?;
            } else if !in_block(ctx.txn) {
                ctx.out.put_notice(
                    "WARNING",
                    SqlState::NO_ACTIVE_SQL_TRANSACTION,
                    "there is no transaction in progress",
                );
            }
            let defaults = chain.then(|| default_modes(ctx.txn));
            if commits {
                // As in Postgres, which stops the timer before it commits.
                ctx.txn.activity.set_untimed(true);
                commit_transaction(ctx).await?;
            } else {
                roll_back_transaction(ctx).await;
            }
            if let Some(old) = defaults {
                // The next transaction has this one's modes, even if it has changed the session's defaults.
                ctx.refresh().await?;
                let modes = if old == default_modes(ctx.txn) { modes } else { modes_over(modes, old) };
                (ctx.txn.block, ctx.txn.state.modes) = (TxnBlock::Explicit, modes);
                ctx.txn.top_level.inherited_modes = modes;
            }
            tag
        }
        Command::Savepoint(name) => {
            require_block(ctx.txn, "SAVEPOINT")?;
            ctx.txn.savepoint(name.clone())?;
            "SAVEPOINT"
        }
        Command::Release(name) => {
            require_block(ctx.txn, "RELEASE SAVEPOINT")?;
            ctx.txn.release_savepoint(name)?;
            cursors.after_release(ctx.txn.depth());
            "RELEASE"
        }
        Command::RollbackTo(name) => {
            require_block(ctx.txn, "ROLLBACK TO SAVEPOINT")?;
            ctx.txn.activity.stop().await;
            ctx.txn.rollback_to(name).await?;
            cursors.after_savepoint(ctx.txn.depth());
            ctx.names.after_savepoint();
            "ROLLBACK"
        }
        Command::SetModes(modes) => {
            if warn_outside_block(ctx, "SET TRANSACTION") {
                ctx.txn.set_modes(*modes).await?;
            }
            "SET"
        }
    })
}

/// The default modes of the running transaction, or else of the next.
fn default_modes(txn: &Transaction) -> Modes {
    let usual = |name| txn.defaults.reported.get(name).map(String::as_str);
    let is_on = |name| Some(txn.settings.session.get(name).or(usual(name)) == Some("on"));
    Modes {
        isolation: Some(txn.default_isolation),
        read_only: is_on("default_transaction_read_only"),
        deferrable: is_on("default_transaction_deferrable"),
    }
}

/// Warns that `what` needs a transaction block if there is none. Returns true inside a block, even an implicit one.
pub fn warn_outside_block(ctx: &mut StatementCtx<'_>, what: &str) -> bool {
    if ctx.txn.block == TxnBlock::None {
        ctx.out.put_notice("WARNING", SqlState::NO_ACTIVE_SQL_TRANSACTION, outside_block(what).message());
    }
    ctx.txn.block != TxnBlock::None
}

pub async fn set_constraints(
    ctx: &mut StatementCtx<'_>,
    tokens: Tokens<'_>,
    ConstraintModes { names, names_end, is_deferred }: &ConstraintModes,
) -> Result<()> {
    if !warn_outside_block(ctx, "SET CONSTRAINTS") {
        return Ok(());
    }
    let shard = ctx.txn.any_shard();
    ctx.txn.join(shard).await?;
    ctx.txn.request(ctx.txn.any_shard())?;
    let sql = tokens.edited(&[(Span::at(*names_end), index_table_constraints(ctx, names))]);
    let may_fire = ctx.txn.top_level.has_deferred_work && ctx.names.catalog.has_lifted_triggers;
    if may_fire {
        begin_write(ctx, &[]).await?;
    }
    ctx.txn.set_constraints(&sql).await?;
    set_key_modes(ctx, names, *is_deferred);
    finish_writes(ctx).await?;
    if may_fire {
        end_write(ctx, &[], None, 0).await?;
    }
    check_deferred_keys(ctx, false).await
}

/// The text to append to a `SET CONSTRAINTS` list: the index table's constraint of each global index that it names.
fn index_table_constraints(ctx: &StatementCtx<'_>, names: &[Name]) -> String {
    let catalog = &ctx.names.catalog;
    let is_named = |index: &&Arc<GlobalIndex>| {
        let schema = catalog.table(index.table).map(|table| &table.schema);
        names.iter().any(|name| {
            name.name == index.local_index.name && (name.schema.is_none() || name.schema.as_ref() == schema)
        })
    };
    let indexes = catalog.indexes().filter(|index| index.local_index.deferrable).filter(is_named);
    indexes.map(|index| format!(", pgweave.{}", index.key_name())).collect()
}
