//! What is done before and after a statement, for what it does beside its answer.

use super::{Executor, Subject};
use crate::catalog::{Draws, Guard};
use crate::error::Result;
use crate::placement::ShardId;
use crate::plan::{Conduct, Route};
use crate::sql::quote_literal;
use crate::txn::Block;
use crate::wire::Arguments;

impl Conduct {
    fn is_plain(&self) -> bool {
        !(self.writes_reference
            || self.home_decides
            || self.notifies
            || self.session
            || self.indexes
            || self.changes_settings())
    }
}

impl Executor {
    /// Joins the shard that will run the statement's last step.
    pub(super) async fn enter(
        &mut self,
        route: &Route,
        shard: ShardId,
        subject: Subject<'_>,
        arguments: &Arguments,
    ) -> Result<()> {
        if !route.conduct.is_plain() || route.keyed.is_some() {
            Box::pin(self.prepare_for(route, shard, subject, arguments)).await?;
        }
        self.txn.join(shard).await?;
        if route.locks {
            self.txn.note_lock(shard)?;
        }
        if route.conduct.writes { self.txn.note_write(shard) } else { Ok(()) }
    }

    async fn prepare_for(
        &mut self,
        route: &Route,
        shard: ShardId,
        subject: Subject<'_>,
        arguments: &Arguments,
    ) -> Result<()> {
        let conduct = &route.conduct;
        if conduct.session {
            self.keep_home();
        }
        if conduct.notifies || conduct.home_decides || conduct.session {
            self.txn.progress.decider.get_or_insert(if conduct.notifies { shard } else { ShardId::HOME });
        }

        if conduct.indexes {
            self.expect_entries();
        }
        if conduct.writes_reference {
            self.start_capture().await?;
        }
        if conduct.changes_settings() {
            self.watch_calls(conduct, subject, arguments)?;
            self.txn.open_implicit();
        }
        let catalog = self.scope.catalog.clone();
        let written = route.keyed.iter().flat_map(|keyed| &keyed.written).filter_map(|&oid| catalog.table(oid));
        let unguarded: Vec<_> = written
            .filter(|table| {
                table.guard < Guard::Rows
                    && catalog.leader(table).is_none()
                    && self.txn.state.modes.read_only != Some(true)
            })
            .collect();
        if !unguarded.is_empty() {
            self.guard_every_row(shard, &unguarded).await?;
        }
        Ok(())
    }

    pub(super) async fn leave(
        &mut self,
        route: &Route,
        _: ShardId,
        subject: Subject<'_>,
        arguments: &Arguments,
    ) -> Result<()> {
        if route.conduct.writes_reference {
            Box::pin(self.replicate()).await?;
        }
        if self.departures.is_some() || route.conduct.writes && self.txn.block != Block::None {
            Box::pin(self.settle()).await?;
        }
        // A plan's last step may have run without `enter`.
        if route.conduct.changes_settings() {
            self.watch_calls(&route.conduct, subject, arguments)?;
        }
        Ok(())
    }

    /// Comes before a write that may change a global index.
    pub(super) fn expect_entries(&mut self) {
        self.txn.open_implicit();
        self.txn.progress.may_index |= self.scope.catalog.has_deferred_triggers;
    }

    /// Comes before any statement that has a route.
    pub(super) async fn watch_session(&mut self, conduct: &Conduct) -> Result<()> {
        self.may_leave_home |= conduct.unlocks;
        self.watch_route(conduct);
        if conduct.draws.recalls {
            let drawn = Box::pin(self.txn.recall_sequences()).await?;
            self.leave_for_view("sequences", &drawn)?;
        }
        // The defaults of temporary tables are not in the catalog.
        self.txn.sequences.expect(&conduct.draws);
        if conduct.home_decides && conduct.writes {
            self.txn.sequences.expect(&Draws::any());
        }
        Ok(())
    }

    /// Makes pgweave's stand-ins for `now()` give the transaction's one value on every shard.
    pub(super) async fn share_clock(&mut self) -> Result<()> {
        let now = format!("{:.6}", jiff::Timestamp::now());
        let began = match (
            self.txn.progress.clock.clone(),
            self.txn.first_shard().filter(|&shard| self.txn.joined().contains(shard)),
        ) {
            (Some(began), _) => began,
            (None, None) => now.clone(),
            (None, Some(first)) => {
                let ask = format!(
                    "SELECT pg_catalog.to_json(pg_catalog.now()) OPERATOR(pg_catalog.#>>) {}",
                    quote_literal("{}")
                );
                let rows = self.txn.rows_on(first, &ask).await?;
                rows.first().and_then(|row| row.text(0)).map_or(now.clone(), String::from)
            }
        };
        self.txn.settings.set("pgweave.now", Some(&began), true);
        self.txn.settings.set("pgweave.statement_time", Some(&now), true);
        self.txn.progress.clock = Some(began);
        Ok(())
    }
}
