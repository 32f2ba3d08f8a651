//! `SHOW INDEX`, `SHOW COLUMNS` and `SHOW RANGES`, as queries.

use crate::sql::cursor::TokenCursor;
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
    // CockroachDB names an index after its table.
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
