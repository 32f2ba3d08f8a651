//! `BEGIN`, `COMMIT` and savepoints. The proxy answers them itself, and shards catch up when they are used.

use crate::error::{Result, SqlError, SqlState};
use crate::exec::{Executor, Progress, Request};
use crate::sql::command::{Modes, TransactionCommand as Command};
use crate::txn::Block;
use crate::wire::Tag;

impl Executor {
    pub async fn control(&mut self, command: &Command, request: Request<'_>) -> Result<Progress> {
        self.out.describe(request.describe, None, request.formats);
        let tag = match command {
            Command::Begin { tag, modes } => {
                self.refresh().await?;
                if self.txn.block == Block::Explicit {
                    self.out.say(
                        "WARNING",
                        SqlState::ACTIVE_SQL_TRANSACTION,
                        "there is already a transaction in progress",
                    );
                }
                self.txn.block = Block::Explicit;
                self.txn.set_modes(*modes).await?;
                tag
            }
            Command::Commit { chain } | Command::Rollback { chain } => {
                let commits = matches!(command, Command::Commit { .. }) && self.txn.block != Block::Failed;
                let (tag, modes) = (if commits { "COMMIT" } else { "ROLLBACK" }, self.txn.state.modes);
                if *chain {
                    self.require_block(&format!("{tag} AND CHAIN"))?;
                } else if !self.in_block() {
                    self.out.say("WARNING", SqlState::NO_ACTIVE_SQL_TRANSACTION, "there is no transaction in progress");
                }
                let defaults = chain.then(|| self.default_modes());
                if commits {
                    self.commit().await?;
                } else {
                    self.txn.activity.stop().await;
                    self.txn.rollback().await;
                    self.after_transaction();
                }
                if let Some(old) = defaults {
                    // The next transaction has this one's modes, even if it has changed the session's defaults.
                    self.refresh().await?;
                    let modes = if old == self.default_modes() { modes } else { modes_over(modes, old) };
                    (self.txn.block, self.txn.state.modes) = (Block::Explicit, modes);
                    self.txn.progress.inherited_modes = modes;
                }
                tag
            }
            Command::Savepoint(name) => {
                self.require_block("SAVEPOINT")?;
                self.txn.savepoint(name.clone())?;
                "SAVEPOINT"
            }
            Command::Release(name) => {
                self.require_block("RELEASE SAVEPOINT")?;
                self.txn.release_savepoint(name)?;
                let depth = self.txn.depth();
                self.cursors.values_mut().for_each(|cursor| cursor.depth = cursor.depth.min(depth));
                "RELEASE"
            }
            Command::RollbackTo(name) => {
                self.require_block("ROLLBACK TO SAVEPOINT")?;
                self.txn.activity.stop().await;
                self.txn.rollback_to(name).await?;
                self.after_savepoint();
                "ROLLBACK"
            }
            Command::SetModes(modes) => {
                if self.warn_outside_block("SET TRANSACTION") {
                    self.txn.set_modes(*modes).await?;
                }
                "SET"
            }
        };
        Ok(Progress::Done(Tag::Word(tag)))
    }

    /// What the running transaction, or else the next, starts with.
    fn default_modes(&self) -> Modes {
        let usual = |name| self.defaults.get(name).map(String::as_str);
        let is_on = |name| Some(self.txn.settings.session.get(name).or(usual(name)) == Some("on"));
        Modes {
            isolation: Some(self.txn.default_isolation),
            read_only: is_on("default_transaction_read_only"),
            deferrable: is_on("default_transaction_deferrable"),
        }
    }

    fn in_block(&self) -> bool {
        matches!(self.txn.block, Block::Explicit | Block::Failed)
    }

    pub fn require_block(&self, what: &str) -> Result<()> {
        if self.in_block() { Ok(()) } else { Err(outside_block(what)) }
    }

    /// True inside a block, even an implicit one.
    pub fn warn_outside_block(&mut self, what: &str) -> bool {
        if self.txn.block == Block::None {
            self.out.say("WARNING", SqlState::NO_ACTIVE_SQL_TRANSACTION, outside_block(what).message());
        }
        self.txn.block != Block::None
    }

    pub fn forbid_block(&mut self, what: &str) -> Result<()> {
        if self.txn.block == Block::Implicit && self.txn.first_shard().is_none() {
            // The client only asked for a Flush before its Sync.
            self.txn.block = Block::None;
        }
        if self.txn.block == Block::None {
            return Ok(());
        }
        Err(SqlError::new(SqlState::ACTIVE_SQL_TRANSACTION, format!("{what} cannot run inside a transaction block")))
    }
}

fn modes_over(given: Modes, usual: Modes) -> Modes {
    Modes {
        isolation: given.isolation.or(usual.isolation),
        read_only: given.read_only.or(usual.read_only),
        deferrable: given.deferrable.or(usual.deferrable),
    }
}

pub fn outside_block(what: &str) -> SqlError {
    SqlError::new(SqlState::NO_ACTIVE_SQL_TRANSACTION, format!("{what} can only be used in transaction blocks"))
}
