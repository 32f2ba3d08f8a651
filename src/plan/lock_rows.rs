//! `SELECT ... LIMIT n FOR UPDATE`, as a job queue uses it. If it were pushed down, each shard would lock `n` rows.
//!
//! So it becomes three statements: the first lists candidates without locking, the second locks chosen rows by primary
//! key, and the client's own statement then reads only the rows that were locked.

use crate::bind::{BlockId, ColumnGraph, SourceKind};
use crate::sql::tree::{Body, Expr, Query, Span};
use crate::sql::{Tokens, quote_name};

pub struct LockRows {
    /// The locking query, which may be nested in the statement.
    span: Span,
    items: Span,
    source: Span,
    /// The condition after `WHERE`.
    filter: Option<Span>,
    order: Option<Span>,
    limit: Option<Option<Span>>,
    offset: Option<Span>,
    locking: Span,
    /// The primary-key columns of the locked tables, as SQL.
    key: Vec<String>,
    /// The query has neither `SKIP LOCKED` nor `NOWAIT`.
    pub waits: bool,
}

impl LockRows {
    pub(super) fn find(statement: &Query, graph: &ColumnGraph) -> Option<Self> {
        let locks_with_limit = |&block: &BlockId| {
            let found = &graph.blocks[block];
            found.locks && found.limited && found.view.is_none() && found.outermost >= block
        };
        let block = (0..graph.blocks.len()).find(locks_with_limit)?;
        let mut lock_rows = None;
        statement.walk(&mut |query| {
            if query.span == graph.blocks[block].span && lock_rows.is_none() {
                lock_rows = Self::of(query, graph, block);
            }
        });
        lock_rows
    }

    fn of(query: &Query, graph: &ColumnGraph, block: BlockId) -> Option<Self> {
        let (Body::Select(select), locking) = (&query.body, query.locking?) else { return None };
        let uses_cte =
            graph.sources_within(block).any(|source| matches!(graph.sources[source].kind, SourceKind::Cte(_)));
        if uses_cte
            || query.with.is_some()
            || select.windows.is_some()
            || query.limit.as_ref().is_some_and(|limit| limit.with_ties)
            || query.counts().any(Expr::has_subquery)
        {
            return None;
        }
        let mut key = Vec::new();
        for source in graph.blocks[block].sources.iter().map(|&source| &graph.sources[source]) {
            let table = source.table()?;
            for column in if source.nullable { &[] } else { table.primary_key()? } {
                let var = &graph.vars[*source.vars.get(table.column_index(column)?)?];
                key.push(format!("{}.{}", quote_name(&source.name), quote_name(&var.name)));
            }
        }
        let source = select.source_span;
        let filter = select.filter.as_ref().map(|filter| filter.span);
        let order = query.order_by.first().zip(query.order_by.last());
        Some(Self {
            span: query.span,
            items: select.items_span,
            source: Span::new(source.start, filter.map_or(source.end, |filter| filter.start - 1)),
            filter,
            order: order.map(|(first, last)| Span::new(first.span.start, last.span.end)),
            limit: query.limit.as_ref().map(|limit| limit.count.as_ref().map(|count| count.span)),
            offset: query.offset.as_ref().map(|offset| offset.span),
            locking: locking.span,
            key: Some(key).filter(|key| !key.is_empty())?,
            waits: locking.waits,
        })
    }

    /// The number of text columns that identify a row: each key column, and then the whole key as one value.
    pub fn width(&self) -> usize {
        self.key.len() + 1
    }

    /// The SQL of `LIMIT` and `OFFSET`.
    fn window<'a>(&self, tokens: Tokens<'a>) -> (&'a str, &'a str) {
        let limit = self.limit.map_or("NULL", |count| count.map_or("1", |count| tokens.source(count)));
        (limit, self.offset.map_or("0", |offset| tokens.source(offset)))
    }

    /// A query for the values of `LIMIT` and `OFFSET`.
    pub fn limit_sql(&self, tokens: Tokens) -> String {
        let (limit, offset) = self.window(tokens);
        format!("SELECT ({limit})::pg_catalog.int8, ({offset})::pg_catalog.int8")
    }

    fn identity(&self) -> String {
        format!("pgweave.to_text(ROW({}))", self.key.join(", "))
    }

    fn order_by(&self, tokens: Tokens) -> String {
        self.order.map_or(String::new(), |order| format!("ORDER BY {}", tokens.source(order)))
    }

    /// The query for candidates. Each row ends with the columns that identify it. The parameter after the client's
    /// `parameters` is the query's `LIMIT`.
    pub fn candidates_sql(&self, tokens: Tokens, parameters: usize) -> String {
        let names = self.key.iter().map(|column| format!("pgweave.to_text({column})")).chain([self.identity()]);
        let own = (self.items.len() > 0).then(|| tokens.source(self.items).to_owned());
        let items: Vec<String> = own.into_iter().chain(names.map(|name| name + " AS pgweave_key")).collect();
        let source = tokens.source(Span::new(self.source.start, self.filter.unwrap_or(self.source).end));
        format!("SELECT {} {source} {} LIMIT ${}", items.join(", "), self.order_by(tokens), parameters + 1)
    }

    /// `FROM` and `WHERE` for the rows that [`Self::width`] array parameters identify. Those follow the client's
    /// parameters.
    fn chosen(&self, tokens: Tokens, parameters: usize) -> String {
        let named = self.key.iter().cloned().chain([self.identity()]).enumerate();
        let named = named.map(|(index, value)| format!("{value} = ANY (${})", parameters + index + 1));
        let own = self.filter.map(|filter| format!("({})", tokens.source(filter)));
        format!("{} WHERE {}", tokens.source(self.source), Vec::from_iter(named.chain(own)).join(" AND "))
    }

    /// A query that locks the chosen rows, and returns the whole key of each row that it could lock.
    pub fn lock_sql(&self, tokens: Tokens, parameters: usize) -> String {
        format!("SELECT {} {} {}", self.identity(), self.chosen(tokens, parameters), tokens.source(self.locking))
    }

    /// The client's statement, limited to the chosen rows.
    pub fn final_sql(&self, tokens: Tokens, parameters: usize) -> String {
        let (limit, offset) = self.window(tokens);
        format!(
            "{} SELECT {} {} {} LIMIT ({limit}) OFFSET ({offset}) {}",
            tokens.source(Span::new(0, self.span.start)),
            tokens.source(self.items),
            self.chosen(tokens, parameters),
            self.order_by(tokens),
            tokens.source(Span::new(self.span.end, tokens.list.len()))
        )
    }
}
