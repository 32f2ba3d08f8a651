//! One client's portals. A portal lasts until its transaction ends.

use std::collections::HashMap;
use std::sync::Arc;

use crate::exec::Rows;
use crate::session::ListedCursor;
use crate::statement::Statement;
use crate::wire::{Arguments, Formats};

#[derive(Default)]
pub(super) struct Portals {
    pub unnamed: Option<Portal>,
    pub named: HashMap<String, Portal>,
    /// The named portals that have been bound, and may not have been executed.
    pub unstarted: Vec<String>,
    /// The portal of a Describe that is directly followed by Execute. The Execute answers it, which saves a round trip
    /// to a shard.
    pub describing: Option<String>,
}

pub(super) struct Portal {
    pub statement: Arc<Statement>,
    pub arguments: Arguments,
    pub formats: Formats,
    /// The epoch of the transaction that the portal belongs to.
    pub epoch: u64,
    /// The transaction's write count at Bind.
    pub writes: u64,
    pub state: PortalState,
    pub listed: Option<Arc<ListedCursor>>,
}

pub(super) enum PortalState {
    Ready,
    Suspended(Box<Rows>),
    /// The session's cursor of the same name has the rows.
    Cursor,
    Done {
        had_rows: bool,
    },
}

impl Portals {
    pub fn take(&mut self, name: &str, epoch: u64) -> Option<Portal> {
        (if name.is_empty() { self.unnamed.take() } else { self.named.remove(name) })
            .filter(|portal| portal.epoch == epoch)
    }

    pub fn put(&mut self, name: &str, portal: Portal) {
        if name.is_empty() { self.unnamed = Some(portal) } else { drop(self.named.insert(name.into(), portal)) }
    }

    pub fn forget_ended(&mut self, epoch: u64) {
        self.unnamed.take_if(|portal| portal.epoch != epoch);
        self.named.retain(|_, portal| portal.epoch == epoch);
        self.describing = None;
        self.unstarted.clear();
    }
}
