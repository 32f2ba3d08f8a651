//! Which keys a statement can reach, for those who move keys between shards.

use super::{Inputs, Route};
use crate::catalog::{Catalog, PartSet};

impl Route {
    /// It can be stopped and run again, and nobody can tell.
    pub fn only_reads(&self) -> bool {
        let conduct = &self.conduct;
        let changes_session =
            conduct.session || conduct.notifies || !conduct.settings.is_empty() || !conduct.set_configs.is_empty();
        !(conduct.writes || conduct.opaque || self.locks || self.calls_write || self.keyed.is_some() || changes_session)
    }

    /// False only if it uses no row and no index entry in these parts.
    pub fn meets(&self, catalog: &Catalog, parts: &PartSet, inputs: Inputs) -> bool {
        let conduct = &self.conduct;
        if parts.is_empty() {
            return false;
        }
        if conduct.opaque || conduct.writes_reference || conduct.indexes && parts.has_entries {
            return true;
        }
        let tables = || conduct.tables.iter().filter_map(|&oid| catalog.table(oid));
        let used = Vec::from_iter(tables().filter(|table| parts.has_table(table.oid)));
        let runs_code = conduct.writes && tables().any(|table| !table.triggers.is_empty());
        let is_unbounded =
            self.keyed.is_some() || self.upsert.is_some() || conduct.moves_rows || conduct.frees_followers;
        let is_pinned = |group: u32| self.pins.iter().any(|pin| pin.distribution.group.id == group);
        used.iter().filter_map(|table| table.distribution()).any(|each| is_unbounded || !is_pinned(each.group.id))
            || self.finders.iter().any(|finder| parts.has_table(finder.index.side.oid))
            || self.pins.iter().any(|pin| parts.meets(&pin.distribution.group, || pin.parts(inputs), runs_code))
    }

    /// A group of ranges, and the start of the one key of it that the statement is about.
    pub fn ranged_key(&self, inputs: Inputs) -> Option<(u32, Vec<String>)> {
        let pin =
            self.pins.iter().find(|pin| pin.distribution.group.order.is_some() && pin.distribution.is_computable())?;
        Some((pin.distribution.group.id, pin.key_start(inputs))).filter(|(_, key)| !key.is_empty())
    }
}
