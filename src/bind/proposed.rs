//! Turns a write into the query that lists its rows, for a relation whose triggers or rules act in the write's place.

use crate::catalog::{Catalog, Table, TableColumn};
use crate::sql::tree::{Body, ExprKind, Insert, Item, Query, Span, TableName, Update};
use crate::sql::{Tokens, quote_name};

pub struct ProposedRows {
    /// Gives the columns of `OLD` and then those of `NEW`, as far as the write has them. A new value has its column's
    /// type, without the length or precision.
    pub sql: String,
}

type Proposed<T> = Result<T, &'static str>;

/// The error says why the write has no such query.
pub fn proposed_rows(catalog: &Catalog, table: &Table, tokens: Tokens, query: &Query) -> Proposed<ProposedRows> {
    let writer = QueryWriter { catalog, table, tokens };
    let select = match &query.body {
        Body::Insert(insert) => writer.inserted(insert)?,
        Body::Update(update) if update.cursor.is_none() => {
            let joined = update.assignments.last().map_or(0, |last| last.value.span.end);
            writer.scan(query, &update.table, &writer.updated(update)?, joined)
        }
        Body::Delete(delete) if delete.cursor.is_none() => {
            writer.scan(query, &delete.table, &[], delete.table.span.end)
        }
        _ => return Err("the statement is a MERGE, or has WHERE CURRENT OF"),
    };
    let with = query.with.as_ref().map_or("", |with| tokens.source(with.span));
    Ok(ProposedRows { sql: format!("{with} {select}") })
}

struct QueryWriter<'a> {
    catalog: &'a Catalog,
    table: &'a Table,
    tokens: Tokens<'a>,
}

impl QueryWriter<'_> {
    /// `None` stands for the column's default.
    fn value(&self, column: &TableColumn, given: Option<&str>) -> String {
        let kind = self.catalog.type_of(column.base_type).map_or(&column.sql_type, |base| &base.name);
        format!("CAST({} AS {kind})", given.or(column.default.as_deref()).unwrap_or("NULL"))
    }

    fn cell(&self, span: Span) -> Option<&str> {
        (!self.tokens.is_default(span)).then(|| self.tokens.source(span))
    }

    fn inserted(&self, insert: &Insert) -> Proposed<String> {
        if insert.assigns_parts || insert.on_conflict.is_some() {
            return Err("the statement has ON CONFLICT, or assigns to part of a column");
        }
        let position = |at: usize, column: &TableColumn| match insert.columns.is_empty() {
            true => Some(at),
            false => insert.columns.iter().position(|name| *name == column.name),
        };
        let row = |cells: &[Option<&str>]| {
            let given = |at, column| position(at, column).and_then(|at| *cells.get(at)?);
            Vec::from_iter(self.table.columns.iter().enumerate().map(|(at, each)| self.value(each, given(at, each))))
                .join(", ")
        };
        Ok(match (&insert.source, insert.rows()) {
            (None, _) => format!("SELECT {}", row(&[])),
            (_, Some(rows)) => {
                let values = |&span: &Span| row(&Vec::from_iter(self.tokens.parts(span).map(|cell| self.cell(cell))));
                format!("VALUES ({})", Vec::from_iter(rows.iter().map(values)).join("), ("))
            }
            (Some(source), None) => {
                let width = if insert.columns.is_empty() { self.width_of(source) } else { insert.columns.len() };
                let names = Vec::from_iter((1..=width).map(|number| format!("c{number}")));
                let items = row(&Vec::from_iter(names.iter().map(|name| Some(name.as_str()))));
                format!("SELECT {items} FROM ({}) source ({})", self.tokens.source(source.span), names.join(", "))
            }
        })
    }

    /// A query with `*` is taken to fill every column. If it gives fewer, Postgres rejects the list of their names.
    fn width_of(&self, source: &Query) -> usize {
        let is_one = |item: &Item| matches!(item, Item::Expr { expands: false, .. });
        match &source.body {
            Body::Select(select) if select.items.iter().all(is_one) => select.items.len(),
            _ => self.table.columns.len(),
        }
    }

    fn updated(&self, update: &Update) -> Proposed<Vec<String>> {
        let (alias, mut given) = (alias_of(&update.table), Vec::new());
        for assignment in &update.assignments {
            let value = &assignment.value;
            let is_whole = self.tokens.name(value.span.start - 2).as_ref() == assignment.columns.first()
                && self.tokens.token(value.span.start - 3) != ".";
            match &assignment.columns[..] {
                [column] if is_whole => given
                    .push((column, (!matches!(value.kind, ExprKind::Default)).then(|| self.tokens.source(value.span)))),
                _ => return Err("the statement assigns to a list of columns, or to part of a column"),
            }
        }
        let value = |column: &TableColumn| match given.iter().find(|(name, _)| **name == column.name) {
            Some((_, value)) => self.value(column, *value),
            None => format!("{alias}.{}", quote_name(&column.name)),
        };
        Ok(self.table.columns.iter().map(value).collect())
    }

    /// `joined` is where the write's `FROM` or `USING` would start.
    fn scan(&self, write: &Query, target: &TableName, new: &[String], joined: usize) -> String {
        let items = Vec::from_iter([format!("{}.*", alias_of(target))].into_iter().chain(new.iter().cloned()));
        let filter = write.body.filter().map(|filter| filter.span);
        let returning = write.body.returning().map(|(_, returning)| returning.span.start);
        let end = filter.map(|span| span.start - 1).or(returning).unwrap_or(write.body_span.end);
        let from = [target.span].into_iter().chain((joined < end).then(|| Span::new(joined + 1, end)));
        let from = Vec::from_iter(from.map(|span| self.tokens.source(span)));
        let filter = filter.map_or("true", |span| self.tokens.source(span));
        format!("SELECT {} FROM {} WHERE {filter}", items.join(", "), from.join(", "))
    }
}

fn alias_of(target: &TableName) -> String {
    quote_name(target.alias.as_ref().map_or(&target.name.name, |alias| &alias.name))
}
