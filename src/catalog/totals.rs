//! The built-in functions, views and columns that describe a relation's rows on one shard, and must be added up.

use crate::sql::Tokens;
use crate::sql::search::possible_names;

/// Figures that the proxy collects together. Schema `pgweave` has the functions that show them: see `status/totals.sql`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Totals {
    Sizes,
    DatabaseSize,
    /// The planner's figures in `pg_class`.
    Estimates,
    /// `pg_stat_*_tables` and `pg_stat_*_indexes`.
    Counters,
    /// `pg_statio_*_tables` and `pg_statio_*_indexes`.
    Blocks,
}

impl Totals {
    /// The built-in functions that schema `pgweave` has a replacement for.
    pub const FUNCTIONS: [(&str, Self); 12] = [
        ("pg_relation_size", Self::Sizes),
        ("pg_table_size", Self::Sizes),
        ("pg_indexes_size", Self::Sizes),
        ("pg_total_relation_size", Self::Sizes),
        ("pg_database_size", Self::DatabaseSize),
        ("pg_stat_get_live_tuples", Self::Counters),
        ("pg_stat_get_dead_tuples", Self::Counters),
        ("pg_stat_get_tuples_inserted", Self::Counters),
        ("pg_stat_get_tuples_updated", Self::Counters),
        ("pg_stat_get_tuples_deleted", Self::Counters),
        ("pg_stat_get_tuples_hot_updated", Self::Counters),
        ("pg_stat_get_mod_since_analyze", Self::Counters),
    ];
    /// Of `pg_class`. Schema `pgweave` has a function with the name of each.
    pub const ESTIMATES: [&str; 4] = ["reltuples", "relpages", "relallvisible", "relallfrozen"];

    /// Also the name of the function in schema `pgweave` that returns a relation's figures as JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Sizes => "size_totals",
            Self::DatabaseSize => "database_totals",
            Self::Estimates => "estimate_totals",
            Self::Counters => "counter_totals",
            Self::Blocks => "block_totals",
        }
    }

    /// What a function of schema `pgweave` shows.
    pub fn shown_by(function: &str) -> Option<Self> {
        let replaced = Self::FUNCTIONS.iter().find(|(name, _)| *name == function).map(|&(_, totals)| totals);
        let whole = [Self::Estimates, Self::Counters, Self::Blocks].into_iter().find(|it| it.name() == function);
        replaced.or(whole).or(Self::ESTIMATES.contains(&function).then_some(Self::Estimates))
    }

    /// For a relation of `pg_catalog` with such figures: which, and the column with the OID that a row is about.
    pub fn in_relation(name: &str) -> Option<(Self, &'static str)> {
        if name == "pg_class" {
            return Some((Self::Estimates, "oid"));
        }
        let [family, "all" | "user" | "sys", subject] = Vec::from_iter(name.strip_prefix("pg_")?.split('_'))[..] else {
            return None;
        };
        let totals = [("stat", Self::Counters), ("statio", Self::Blocks)].into_iter().find(|it| it.0 == family)?.1;
        [("tables", "relid"), ("indexes", "indexrelid")].into_iter().find(|it| it.0 == subject).map(|it| (totals, it.1))
    }

    /// Whether a column of [`Self::in_relation`] is a figure. The views gain such columns with most releases of Postgres.
    pub fn is_figure(self, column: &str) -> bool {
        let starts = ["seq_", "idx_", "n_", "last_", "heap_", "toast_", "tidx_", "total_"];
        match self {
            Self::Estimates => Self::ESTIMATES.contains(&column),
            _ => starts.iter().any(|start| column.starts_with(start)) || column.ends_with("_count"),
        }
    }

    /// Whether code or a view's definition names such a function, view or column.
    pub fn are_named_in(tokens: Tokens) -> bool {
        possible_names(tokens).any(|name| {
            Self::shown_by(&name.name).is_some() || name.name != "pg_class" && Self::in_relation(&name.name).is_some()
        })
    }
}
