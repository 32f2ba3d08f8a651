//! One test for each file in `tests/scripts`.

mod parse;
mod run;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/scripts");

crate::support::test_each_file! {
    FOLDER, run::run;
    aggregates, copies, copy, ctes, cursors, ddl, child_tables, functions, indexes, inserts, joins, key_types, keys, merges, migrations, moves, placement, ranges, rebalancing, reference, refusals, routines, routing, rules, triggers,
    calls, corners, exclusions, foreign_keys, inheritance, view_writes, implicit, native_code, old_rows, other_systems, policies, remote_reads,
    listed_writes, sequences, settings, sinks, statistics, subqueries, syntax, transactions, updates, views
}
