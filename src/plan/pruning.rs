//! What shards have said about where one execution's rows are: index lookups, and comparisons with range bounds.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use super::clock::with_shared_clock;
use crate::catalog::Distribution;
use crate::placement::{Family, Keys, ShardSet};
use crate::wire::Oid;

/// How far an execution has got in asking shards where its rows are. Each stage comes once at the most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PruningStage {
    #[default]
    Start,
    RangesCompared,
    IndexesRead,
    /// The row was not where the index said, or the index's answer has been discarded.
    RowMissed,
}

/// What shards have said about where one execution's rows are.
#[derive(Clone, Default)]
pub struct Pruning {
    pub stage: PruningStage,
    /// For each index lookup so far: the index, the values of its leading columns, and the shards that have such rows.
    pub found: Vec<(u32, Keys, ShardSet)>,
    /// For each comparison so far, how each range bound compares with the operand. `None` where that is not certain.
    pub orders: Vec<(RangeComparison, Vec<Option<Ordering>>)>,
    /// For a range scan: the colocation group, and the only ranges of it to read.
    pub ranges: Option<(u32, Vec<usize>)>,
    /// The session's settings, if the shards are sure to run the whole statement under them.
    pub settings: Option<Arc<dyn SettingValues>>,
    pub policies: Option<Arc<ActivePolicies>>,
}

pub trait SettingValues: Send + Sync {
    fn custom(&self, name: &str) -> Option<&str>;
}

/// The row security policies that bind a role: by table and name, whether each is permissive.
#[derive(Default)]
pub struct ActivePolicies(pub HashMap<Oid, HashMap<String, bool>>);

impl Pruning {
    /// Whether exactly one key was looked up in one index, and was found.
    pub fn names_one_row(&self) -> bool {
        matches!(&self.found[..], [(_, keys, shards)] if keys.len() == 1 && !shards.is_empty())
    }
}

/// A question for Postgres: how does each range bound's value in one key column compare with `operand`?
#[derive(Clone, Debug, PartialEq)]
pub struct RangeComparison {
    pub(super) distribution: Arc<Distribution>,
    pub(super) column: usize,
    pub operand: String,
}

impl RangeComparison {
    /// An expression that gives one of `<`, `=`, `>` and `?` for each bound.
    pub fn sql(&self) -> String {
        let (distribution, operand) = (&self.distribution, with_shared_clock(&self.operand));
        let bounds = distribution.group.order.iter().flat_map(|order| &order.bounds);
        let values = bounds.map(|bound| {
            bound.values.get(self.column).map_or("NULL".into(), |text| distribution.bound_sql(self.column, text))
        });
        // Near a daylight-saving change, local times are not in the order of their instants.
        let unsure = match distribution.key[self.column].kind.family() {
            Family::Timestamp => {
                "WHEN CASE WHEN pg_catalog.isfinite(b) THEN (b + interval '1 day')::timestamptz - (b - interval '1 day')::timestamptz \
                 <> interval '48 hours' END THEN '?'"
            }
            _ => "",
        };
        format!(
            "(SELECT pg_catalog.string_agg(CASE {unsure} WHEN b < ({operand}) THEN '<' WHEN b = ({operand}) THEN '=' WHEN b > ({operand}) THEN '>' \
             ELSE '?' END, '' ORDER BY n) FROM pg_catalog.unnest(ARRAY[{}]) WITH ORDINALITY bounds (b, n))",
            Vec::from_iter(values).join(", ")
        )
    }
}
