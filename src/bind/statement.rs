//! The entry point: parses a statement and binds its names.

use super::graph::ColumnGraph;
use super::indexes::{add_index_lookups, add_parents};
use super::names::Names;
use super::resolver::{Calls, Resolver};
use crate::error::SqlError;
use crate::sql::tree::Query;
use crate::sql::{Tokens, parse};

/// A query or a write, with its names resolved. It holds for every statement of the same shape and `fixed` literals.
pub struct BoundStatement {
    pub query: Query,
    pub graph: ColumnGraph,
    pub calls: Calls,
    /// The tokens of the literals whose values the graph depends on, such as the `1` of `GROUP BY 1`.
    pub fixed: Vec<usize>,
}

impl BoundStatement {
    /// Whether each shard must evaluate expressions for rows of its own that the statement changes.
    pub fn changes_distributed_rows(&self) -> bool {
        self.graph.sources.iter().any(|source| source.target && source.is_distributed() && !source.is_inserted)
    }
}

pub enum BindError {
    /// The parser's reason. Postgres may still accept the statement.
    Unreadable(String),
    Refused(SqlError),
}

pub fn bind(names: Names, tokens: Tokens) -> Result<BoundStatement, BindError> {
    bind_with(Resolver::new(names), tokens)
}

/// Also binds a write through a view of placed tables. The result tells what names mean, and must not be planned.
pub fn bind_with_view_targets(names: Names, tokens: Tokens) -> Result<BoundStatement, BindError> {
    bind_with(Resolver { takes_view_targets: true, ..Resolver::new(names) }, tokens)
}

fn bind_with(mut resolver: Resolver, tokens: Tokens) -> Result<BoundStatement, BindError> {
    let (names, query) = (resolver.names, parse(tokens).map_err(|reason| BindError::Unreadable(reason.0))?);
    resolver.whole_query(tokens, &query, None).map_err(BindError::Refused)?;
    let Resolver { mut graph, calls, mut fixed, .. } = resolver;
    add_parents(&mut graph, names.catalog);
    fixed.extend(add_index_lookups(&mut graph, names.catalog, tokens));
    Ok(BoundStatement { query, graph, calls, fixed })
}
