//! What a change of many placements tells the client: its progress, and a few notices at the end.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::catalog::{Catalog, Difference, KeySpan, Placement, Table};
use crate::statement::StatementCtx;

/// More notices than this are summed up.
const MOST_NOTICES: usize = 6;
const MOST_NAMES: usize = 5;

/// Tells the client of each step, if there are many tables to place.
pub struct PlacementProgress(usize);

impl PlacementProgress {
    pub fn of(difference: &Difference) -> Self {
        Self(difference.tables().filter(|table| !difference.new.is_placed_as_in(difference.old, table)).count())
    }

    pub async fn report(&self, ctx: &mut StatementCtx<'_>, step: &str) {
        if self.0 > MOST_NOTICES {
            ctx.out.report(&format!("placing {} tables: {step}", self.0)).await;
        }
    }
}

pub fn sum_up(old: &Catalog, new: &Catalog, notices: Vec<String>) -> Vec<String> {
    if notices.len() <= MOST_NOTICES {
        return notices;
    }
    let mut kinds = BTreeMap::<_, Vec<&str>>::new();
    for table in new.placed_anew(old).filter(|table| table.parent.is_none()) {
        let kind = match &table.placement {
            Placement::Distributed(distribution) if distribution.parent().is_none() => (0, "distributed tables"),
            Placement::Distributed(_) => (1, "tables placed beside their parents"),
            Placement::Reference => (2, "reference tables"),
            Placement::Local | Placement::Undeclared => (3, "local tables"),
        };
        kinds.entry(kind).or_default().push(&table.name);
        for key in crossing_keys(new, table) {
            kinds.entry((5, "foreign keys that may cross shards")).or_default().push(key);
        }
    }
    for index in new.indexes().filter(|index| old.index(index.id).is_none()) {
        kinds.entry((4, "global indexes")).or_default().push(&index.local_index.name);
    }
    let summary = kinds.into_iter().map(|((_, kind), names)| format!("new {kind}: {}", some_of(&names)));
    // These say that something was not done, which the catalogs do not show.
    let omissions = notices.into_iter().filter(|it| it.contains(" is not distributed") || it.contains(" stays "));
    summary.chain(omissions.take(MOST_NOTICES)).collect()
}

/// The first few names, and how many there are.
pub fn some_of(names: &[&str]) -> String {
    let listed = Vec::from_iter(names.iter().take(MOST_NAMES).map(|name| format!("\"{name}\""))).join(", ");
    match names.len().saturating_sub(MOST_NAMES) {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// The foreign keys of the table and its partitions whose two rows may be on different shards.
pub fn crossing_keys<'a>(catalog: &'a Catalog, table: &'a Arc<Table>) -> Vec<&'a str> {
    let keys = catalog.tree(table).into_iter().flat_map(|each| catalog.keys_of(each));
    keys.filter(|&key| catalog.span_of(key) != KeySpan::Shard).map(|key| key.link.name.as_str()).collect()
}
