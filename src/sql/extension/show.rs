//! Rewrites `SHOW INDEX`, `SHOW COLUMNS`, `SHOW RANGES` and `EXPLAIN (DIST)` as plain SQL.

use crate::sql::cursor::TokenCursor;
use crate::sql::tree::Span;
use crate::sql::{Tokens, quote_literal};

pub(in crate::sql) fn is_show(tokens: Tokens) -> bool {
    show_sql(tokens).is_some()
}

pub fn show_sql(tokens: Tokens) -> Option<String> {
    let mut input = TokenCursor::new(tokens, 2);
    (tokens.is(0, "show") && input.eat("from")).then_some(())?;
    let what = tokens.word(1);
    if &*what == "ranges" {
        input.eat_any(&["table", "index"]).then_some(())?;
    }
    let mut name = input.qualified_name()?;
    // CockroachDB writes an index as `table@index`.
    if input.eat_operator("@") {
        name.name = input.identifier()?;
    }
    let name = quote_literal(&name.to_string());
    input.is_done().then_some(())?;
    Some(match &*what {
        "index" | "indexes" | "keys" => format!("SELECT * FROM pgweave.show_index({name})"),
        "columns" => format!("SELECT * FROM pgweave.show_columns({name})"),
        "ranges" => format!(
            "SELECT start_key, end_key, part AS range_id, shard, rows, bytes FROM pgweave.ranges \
             WHERE relation_id = pgweave.placed_as({name}) ORDER BY part"
        ),
        _ => return None,
    })
}

/// An `EXPLAIN` without its option `DIST`, or `None` if it lacks that option. `ANALYZE` already shows what `DIST` asks
/// for.
pub fn without_dist(tokens: Tokens) -> Option<String> {
    let list = TokenCursor::new(tokens, 1).eat_parentheses().filter(|_| tokens.is(0, "explain"))?;
    let (dist, others): (Vec<Span>, Vec<Span>) =
        tokens.split(list).into_iter().partition(|option| tokens.is(option.start, "dist"));
    let others = Vec::from_iter(others.into_iter().map(|option| tokens.source(option))).join(", ");
    let options = format!("({})", if others.is_empty() { "COSTS" } else { &others });
    (!dist.is_empty()).then(|| tokens.edited(&[(Span::new(1, list.end + 1), options)]))
}
