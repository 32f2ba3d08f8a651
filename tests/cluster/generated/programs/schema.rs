//! The tables that every program uses.

/// Each has the columns `k`, `id` and `v`. The first two are colocated on `k`.
pub const TABLES: [&str; 5] = ["by_key", "beside", "by_id", "copied", "at_home"];
pub const COLOCATED: usize = 2;
/// Rows are only added to a log, and counters only added to, so the order of the writes does not show. Neither has
/// triggers. The first of each is colocated with `by_key`.
pub const LOGS: [&str; 2] = ["log", "home_log"];
pub const COUNTERS: [&str; 2] = ["tally", "copied_tally"];
pub const KEYS: usize = 6;
pub const IDS: usize = 4;

pub fn create() -> Vec<String> {
    let tables = TABLES.map(|name| format!("CREATE TABLE {name} (k int, id int, v int, PRIMARY KEY (k, id))"));
    let logs = LOGS.map(|name| format!("CREATE TABLE {name} (k int, note text, v int)"));
    let counters = COUNTERS.map(|name| format!("CREATE TABLE {name} (k int PRIMARY KEY, v int)"));
    let rest = [
        "SELECT create_distributed_table(name, 'k') FROM unnest('{by_key, beside, log, tally}'::regclass[]) name",
        "SELECT create_distributed_table('by_id', 'id'), create_reference_table('copied'), create_reference_table('copied_tally')",
        "CREATE FUNCTION bump(at int, step int) RETURNS int LANGUAGE sql
         AS 'UPDATE tally SET v = v + coalesce(step, 1) WHERE k = at RETURNING step'",
    ];
    tables.into_iter().chain(logs).chain(counters).chain(rest.map(String::from)).collect()
}

/// Drops all generated code, and puts the first rows back.
pub fn reset() -> String {
    let all = TABLES.iter().chain(&LOGS).chain(&COUNTERS);
    let mut sql = String::from("DROP SCHEMA IF EXISTS code CASCADE;");
    sql.extend(all.map(|name| format!("DELETE FROM {name};")));
    sql.extend(TABLES.iter().zip(3..).map(|(name, step)| {
        format!("INSERT INTO {name} SELECT n % {KEYS}, n / {KEYS}, nullif(n * {step} % 23, 5) FROM generate_series(0, 14) n;")
    }));
    sql.extend(COUNTERS.map(|name| format!("INSERT INTO {name} SELECT generate_series(0, {KEYS} - 1), 0;")));
    sql
}

/// A query for all the data.
pub fn dump() -> String {
    let tables = TABLES.map(|name| format!("SELECT concat_ws(' ', '{name}', k, id, v) FROM {name}"));
    let others = LOGS.iter().chain(&COUNTERS).map(|name| format!("SELECT '{name}' || t::text FROM {name} t"));
    Vec::from_iter(tables.into_iter().chain(others)).join(" UNION ALL ")
}
