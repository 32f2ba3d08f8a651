//! Reads SQL text: its tokens, its kind of statement, and the tree of a query or a write. No other folder looks at a
//! keyword.
//!
//! Knows nothing of the catalog or of shards. No input makes it panic.
//!
//! Invariant: text that cannot be read exactly is reported as unreadable, because an overlooked table or column would
//! lead to a wrong result.

pub mod alter;
mod bounds;
pub mod calls;
mod classify;
pub mod clauses;
pub mod command;
mod constant;
mod cursor;
pub mod ddl;
pub mod extension;
mod keywords;
mod lexer;
mod moment;
mod output_name;
mod parse;
pub mod plpgsql;
mod quoting;
mod row_lock;
pub mod rule;
mod scan;
pub mod search;
mod shard_sql;
pub mod spelling;
pub mod targets;
pub mod temporary;
#[cfg(test)]
mod tests;
mod tokens;
pub mod tree;
pub mod trigger_body;
mod types;
mod walk;
pub mod wrapping;

use self::lexer::Kind;
pub use self::shard_sql::ShardSql;
pub use self::{
    bounds::{Bounds, check_bounds},
    classify::classify,
    extension::index_name,
    lexer::{Token, lex},
    moment::names_a_moment,
    output_name::{keep_output_names, output_name},
    parse::{parse, parse_expression},
    quoting::{array_text, nullable_array_text, quote_literal, quote_name},
    row_lock::{LockStrength, LockWait},
    scan::{Scan, SettingChange, reads_clock, scan},
    tokens::{Tokens, renumber_parameters, split_at_parameters},
    types::{oid_alias_casts, type_at},
    walk::QueryPart,
};
