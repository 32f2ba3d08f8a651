//! Reads PL/pgSQL, and the bodies of SQL functions. Expressions and SQL statements stay text, for Postgres to evaluate.
//!
//! Postgres has compiled the code before it is read here, so the parser checks no more than it needs.

mod ast;
mod declare;
mod dynamic;
mod embedded;
mod reader;
mod statement;
#[cfg(test)]
mod tests;

pub use ast::*;
pub use dynamic::{ResultKind, each_statement, result_kind, write_tag};
pub use embedded::{
    CallArgument, call_argument, column_definitions_end, compile_only, expands_star, function_item_end, has_returning,
    has_untyped_field, is_scalar_subquery, may_execute_ddl, meets_collation, mentions, reads_setting, row_fields,
    select_list, sole_called_name, sql_statements, string_literal, subscript_bounds, with_limit, without_folding,
};
pub use statement::parse_program;
