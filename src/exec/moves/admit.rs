//! Lets a statement start, under a catalog that neither DDL nor a move can change behind its back.

use std::sync::Arc;

use crate::catalog::{Catalog, PartSet};
use crate::cluster::Interrupt;
use crate::error::Result;
use crate::exec::{Executor, Subject};
use crate::plan::Route;
use crate::sql::command::Isolation;
use crate::txn::rerouted;
use crate::wire::{Arguments, Oid};

/// What a statement does with tables.
#[derive(Clone)]
pub enum Use<'a> {
    Routed(&'a Route, Subject<'a>, &'a Arguments),
    /// Any of their keys and entries, in several steps.
    Reads(Arc<[Oid]>),
    Writes(Arc<[Oid]>),
}

impl Use<'_> {
    fn tables(&self) -> &Arc<[Oid]> {
        match self {
            Self::Routed(route, ..) => &route.conduct.tables,
            Self::Reads(tables) | Self::Writes(tables) => tables,
        }
    }

    fn only_reads(&self) -> bool {
        match self {
            Self::Routed(route, ..) => route.only_reads(),
            other => matches!(other, Self::Reads(_)),
        }
    }
}

impl Executor {
    /// False if the scope is out of date.
    pub async fn admit(&mut self, used: Use<'_>) -> Result<bool> {
        if let Some(until) = self.txn.held_back_until(used.tables()) {
            Box::pin(self.txn.activity.interruptible(tokio::time::sleep_until(until.into()))).await?;
        }
        let pinned = self.txn.pinned().map(|_| self.txn.cluster.catalog());
        let present = pinned.as_ref().unwrap_or(&self.scope.catalog);
        let version = self.txn.passage.routed.map_or(present.version, |first| first.min(present.version));
        self.txn.activity.touch(used.tables(), version);
        if !self.has_current_catalog() || pinned.as_ref().is_some_and(|present| !self.txn.cluster.is_current(present)) {
            return Ok(false);
        }
        self.txn.check_placements(used.tables())?;
        let is_calm = present.transit.is_none() && self.txn.placed_by().is_none_or(|then| then.id == present.id);
        // DDL keeps switches away by itself.
        if !is_calm && self.txn.state.draft.is_none() {
            let present = present.clone();
            if !Box::pin(self.admit_beside_move(&used, &present)).await? {
                return Ok(false);
            }
        }
        let is_unenforced = self.scope.catalog.has_unenforced || self.is_replica();
        if is_unenforced && !used.only_reads() && !Box::pin(self.expect_dangling_ties(used.tables())).await? {
            return Ok(false);
        }
        self.txn.passage.routed = Some(version);
        self.txn.passage.is_bound |= !used.only_reads();
        Ok(true)
    }

    /// For a statement that has looked its tables up, and done nothing else.
    pub async fn admit_or_restart(&mut self, used: Use<'_>) -> Result<()> {
        self.txn.awaken().await;
        if self.admit(used).await? { Ok(()) } else { Err(rerouted()) }
    }

    /// For work that takes its tables from the scope afterwards.
    pub async fn await_admission(&mut self, used: Use<'_>) -> Result<()> {
        while !self.admit(used.clone()).await? {
            self.refresh().await?;
        }
        Ok(())
    }

    async fn admit_beside_move(&mut self, used: &Use<'_>, present: &Catalog) -> Result<bool> {
        if used.only_reads() && self.txn.pinned().is_some() {
            return Ok(true);
        }
        if self.txn.placed_by().is_some_and(|then| self.meets(used, &PartSet::moved(then, present))) {
            return Err(Interrupt::Moved.error());
        }
        let Some(transit) = present.transit.as_ref().filter(|transit| self.meets(used, &transit.parts)) else {
            return Ok(true);
        };
        let is_serializable = self.txn.isolation() == Isolation::Serializable;
        if let &Use::Routed(route, subject, arguments) = used {
            if route.only_reads() && !self.txn.passage.is_bound && !is_serializable {
                self.txn.passage.exposed = Some(transit.source);
                return Ok(true);
            }
            // The first shard to join is the only one that it may use.
            if is_serializable && let Some(shard) = self.sole_shard(route, self.inputs(subject, arguments))? {
                self.txn.open_implicit();
                self.txn.join(shard).await?;
            }
        }
        self.txn.pass_turnstile(transit.source).await?;
        let is_elsewhere = self.txn.pinned().is_some_and(|then| then.id != self.scope.catalog.id);
        Ok(self.txn.cluster.is_current(present) && !is_elsewhere)
    }

    fn meets(&self, used: &Use<'_>, parts: &PartSet) -> bool {
        match used {
            &Use::Routed(route, subject, arguments) => {
                route.meets(&self.scope.catalog, parts, self.inputs(subject, arguments))
            }
            other => !parts.is_empty() && parts.concerns(&self.scope.catalog, other.tables()),
        }
    }
}
