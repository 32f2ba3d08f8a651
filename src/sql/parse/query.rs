//! What surrounds the body of a query: `WITH`, set operations, `ORDER BY`, limits and locks.

use super::arguments::read_sort_options;
use super::reader::{Read, Reader, Unreadable};
use super::select::read_select;
use super::write::{read_delete, read_insert, read_merge, read_update};
use crate::sql::Tokens;
use crate::sql::cursor::TokenCursor;
use crate::sql::row_lock::{LockStrength, LockWait};
use crate::sql::tree::{Body, Cte, Limit, LockMode, Locking, OrderItem, Query, Span, TableName, Values, With};

/// Parses one statement, without its semicolon.
pub fn parse(tokens: Tokens) -> Result<Query, Unreadable> {
    let mut reader = Reader::new(tokens)?;
    let query = reader.statement()?;
    reader.finish().map(|()| query)
}

impl Reader<'_> {
    /// A query or a write.
    pub(super) fn statement(&mut self) -> Read<Query> {
        let start = self.input.at;
        let with = self.with()?;
        let body_start = self.input.at;
        let body = match &*self.input.word() {
            "insert" => Body::Insert(Box::new(read_insert(self)?)),
            "update" => Body::Update(Box::new(read_update(self)?)),
            "delete" => Body::Delete(Box::new(read_delete(self)?)),
            "merge" => Body::Merge(Box::new(read_merge(self)?)),
            _ => return self.query_after(start, with),
        };
        Ok(Query { span: self.input.since(start), with, ..bare(body, self.input.since(body_start)) })
    }

    pub(super) fn query(&mut self) -> Read<Query> {
        let start = self.input.at;
        let with = self.with()?;
        self.query_after(start, with)
    }

    fn query_after(&mut self, start: usize, with: Option<With>) -> Read<Query> {
        let body_start = self.input.at;
        let mut query = self.set_operation()?;
        let body_span = self.input.since(body_start);
        if with.is_none() && !matches!(&*self.input.word(), "order" | "limit" | "offset" | "fetch" | "for") {
            return Ok(query);
        }
        if query.span != query.body_span {
            query = bare(Body::SetOperation(vec![query]), body_span);
        }
        query.order_by = self.after(&["order", "by"], |reader| reader.list(Self::order_item))?.unwrap_or_default();
        query.locking = self.locking()?;
        self.limits(&mut query)?;
        if query.locking.is_none() {
            query.locking = self.locking()?;
        }
        Ok(Query { span: self.input.since(start), with, body_span, ..query })
    }

    fn with(&mut self) -> Read<Option<With>> {
        let start = self.input.at;
        self.after(&["with"], |reader| {
            let recursive = reader.tokens().is_identifier(reader.input.at + 1) && reader.input.eat("recursive");
            let ctes = reader.list(Self::cte)?;
            Ok(With { span: reader.input.since(start), recursive, ctes })
        })
    }

    fn cte(&mut self) -> Read<Cte> {
        let name = self.take(TokenCursor::identifier)?;
        let columns = self.take(TokenCursor::column_list)?;
        self.expect(&["as"])?;
        let _ = self.input.eat("materialized") || self.input.eat_all(&["not", "materialized"]);
        let query = self.parenthesised(Self::statement)?;
        let mut added_columns = Vec::new();
        if self.input.eat("search") {
            self.expect_any(&["depth", "breadth"])?;
            self.expect(&["first", "by"])?;
            added_columns.push(self.added_column()?);
        }
        if self.input.eat("cycle") {
            added_columns.push(self.added_column()?);
            if self.input.eat("to") {
                self.skip_constant(Self::element)?;
                self.expect(&["default"])?;
                self.skip_constant(Self::element)?;
            }
            self.expect(&["using"])?;
            added_columns.push(self.take(TokenCursor::identifier)?);
        }
        Ok(Cte { name, columns, query, added_columns })
    }

    /// Reads `columns SET column` in `SEARCH` or `CYCLE`, and returns the added column.
    fn added_column(&mut self) -> Read<String> {
        self.take(TokenCursor::identifiers)?;
        self.expect(&["set"])?;
        self.take(TokenCursor::identifier)
    }

    /// Reads one branch, or a chain of `UNION`, `INTERSECT` and `EXCEPT`.
    fn set_operation(&mut self) -> Read<Query> {
        let start = self.input.at;
        let first = self.branch()?;
        if !self.set_operator() {
            return Ok(first);
        }
        let mut branches = vec![first, self.branch()?];
        while self.set_operator() {
            branches.push(self.branch()?);
        }
        Ok(bare(Body::SetOperation(branches), self.input.since(start)))
    }

    /// Takes `UNION`, `INTERSECT` or `EXCEPT`, if one is next.
    fn set_operator(&mut self) -> bool {
        let found = self.input.eat_any(&["union", "intersect", "except"]);
        if found {
            self.input.eat_any(&["all", "distinct"]);
        }
        found
    }

    fn branch(&mut self) -> Read<Query> {
        let start = self.input.at;
        let body = if self.account_for("select") {
            Body::Select(Box::new(read_select(self)?))
        } else if self.account_for("values") {
            Body::Values(self.values()?)
        } else if self.account_for("table") {
            let (only, name) = (self.input.is("only"), self.relation_name()?);
            let span = self.input.since(start + 1);
            Body::Table(TableName { name, alias: None, only, sample: None, span })
        } else {
            return self.parenthesised(Self::query);
        };
        Ok(bare(body, self.input.since(start)))
    }

    fn values(&mut self) -> Read<Values> {
        let mut rows = Vec::new();
        let cells = self.other(|reader, cells| {
            let mut row = |reader: &mut Self| {
                let start = reader.input.at;
                reader.elements(cells).map(|()| reader.input.since(start))
            };
            reader.list(|reader| reader.parenthesised(&mut row)).map(|all| rows = all)
        })?;
        Ok(Values { rows, cells })
    }

    fn order_item(&mut self) -> Read<OrderItem> {
        let expr = self.expression()?;
        let options = read_sort_options(self)?;
        Ok(OrderItem {
            span: self.input.since(expr.span.start),
            expr,
            descending: options.descending,
            nulls_first: options.nulls_first,
            custom: options.custom,
        })
    }

    fn limits(&mut self, query: &mut Query) -> Read<()> {
        let mut limited = false;
        loop {
            if !limited && self.input.eat("limit") {
                limited = true;
                if !self.input.eat("all") {
                    query.limit = Some(Limit { count: Some(self.expression()?), with_ties: false });
                }
            } else if !limited && self.input.eat("fetch") {
                limited = true;
                query.limit = Some(self.fetch()?);
            } else if query.offset.is_none() && self.input.eat("offset") {
                query.offset = Some(self.expression()?);
                self.input.eat_any(&["row", "rows"]);
            } else {
                return Ok(());
            }
        }
    }

    fn fetch(&mut self) -> Read<Limit> {
        self.expect_any(&["first", "next"])?;
        let counted = !matches!(&*self.input.word(), "row" | "rows");
        let count = counted.then(|| self.expression()).transpose()?;
        self.expect_any(&["row", "rows"])?;
        let with_ties = !self.input.eat("only");
        if with_ties {
            self.expect(&["with", "ties"])?;
        }
        Ok(Limit { count, with_ties })
    }

    fn locking(&mut self) -> Read<Option<Locking>> {
        const STRENGTHS: [(&[&str], Option<LockStrength>); 5] = [
            (&["update"], Some(LockStrength::Update)),
            (&["no", "key", "update"], Some(LockStrength::NoKeyUpdate)),
            (&["share"], Some(LockStrength::Share)),
            (&["key", "share"], Some(LockStrength::KeyShare)),
            (&["read", "only"], None),
        ];
        let (start, mut clauses) = (self.input.at, Vec::new());
        while self.input.eat("for") {
            let (_, strength) = self.take(|input| STRENGTHS.iter().find(|(words, _)| input.eat_all(words)))?;
            let names = self.after(&["of"], |reader| reader.list(|reader| reader.take(TokenCursor::qualified_name)))?;
            let wait = if self.input.eat("nowait") {
                LockWait::NoWait
            } else if self.input.eat_all(&["skip", "locked"]) {
                LockWait::SkipLocked
            } else {
                LockWait::Wait
            };
            let names = names.into_iter().flatten().map(|name| name.name).collect();
            clauses.extend(strength.map(|strength| (LockMode { strength, wait }, names)));
        }
        Ok((self.input.at > start).then(|| Locking { span: self.input.since(start), clauses }))
    }
}

/// A query that is nothing but its body.
fn bare(body: Body, span: Span) -> Query {
    Query { span, with: None, body, body_span: span, order_by: Vec::new(), limit: None, offset: None, locking: None }
}
