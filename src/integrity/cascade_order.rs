//! A shard runs its own cascades and checks to the end before the proxy cascades to other shards. Postgres goes level by
//! level, and may have deleted or changed the row that a shard's check finds.

use std::collections::BTreeSet;

use crate::catalog::{Catalog, DeclaredKey};
use crate::error::{SqlError, SqlState};
use crate::sql::tree::Name;
use crate::wire::Oid;

/// The tables that a change of `sources` can cascade to, on one shard or across them.
pub fn cascade_targets(catalog: &Catalog, sources: impl IntoIterator<Item = Oid>) -> BTreeSet<Oid> {
    let (mut found, mut queue) = (BTreeSet::new(), Vec::from_iter(sources));
    while let Some(oid) = queue.pop() {
        let keys = catalog.table(oid).into_iter().flat_map(|parent| catalog.keys_to(parent));
        queue.extend(keys.filter(|key| key.link.cascades()).map(|key| key.child.oid).filter(|&it| found.insert(it)));
    }
    found
}

/// Turns a shard's violation into a refusal, if the check may have come too early. `written` are the statement's tables.
pub fn refuse_early_check(catalog: &Catalog, written: &BTreeSet<Oid>, error: SqlError) -> SqlError {
    let is_from_shard = error.is(&SqlState::FOREIGN_KEY_VIOLATION) && error.field(b'R').is_some();
    let Some(violated) = violated_key(catalog, &error).filter(|_| is_from_shard) else { return error };
    let below = cascade_targets(catalog, written.iter().copied());
    let comes_later = |key: DeclaredKey| {
        key.link.cascades()
            && !catalog.is_confined(key)
            && (written.contains(&key.parent.oid) || below.contains(&key.parent.oid))
            && (key.child.oid == violated.child.oid
                || cascade_targets(catalog, [key.child.oid]).contains(&violated.child.oid))
    };
    let is_removal = !error.message().starts_with("insert") && below.contains(&violated.parent.oid);
    if !is_removal || !catalog.crossing_keys().any(comes_later) {
        return error;
    }
    let reason =
        format!("cannot tell whether a cascade across shards would satisfy foreign key \"{}\"", violated.link.name);
    SqlError::refusal(reason, "First delete or change the rows that use that key.").detail(error.message())
}

pub fn violated_key<'a>(catalog: &'a Catalog, error: &SqlError) -> Option<DeclaredKey<'a>> {
    let name = Name { schema: error.field(b's').map(String::from), name: error.field(b't')?.into() };
    catalog.keys_of(catalog.resolve(&name, &[])?).find(|key| error.field(b'n') == Some(&key.link.name))
}
