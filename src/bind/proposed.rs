//! Turns a write into the query that lists its rows, for a relation whose triggers or rules act in the write's place.

use crate::catalog::{Catalog, Table};
use crate::sql::tree::{Body, ExprKind, Insert, Item, Query, Span, TableName};
use crate::sql::{Tokens, quote_name};

pub struct ProposedRows<'a> {
    catalog: &'a Catalog,
    table: &'a Table,
    tokens: Tokens<'a>,
    write: &'a Query,
    /// SQL for each column's default.
    pub defaults: Vec<String>,
    /// For each column, whether its new value is computed. If not, it is NULL.
    pub wanted: Vec<bool>,
}

/// The error says why the write has no such query.
type Proposed<T> = Result<T, &'static str>;

impl<'a> ProposedRows<'a> {
    pub fn new(catalog: &'a Catalog, table: &'a Table, tokens: Tokens<'a>, write: &'a Query) -> Self {
        let defaults = table.columns.iter().map(|column| column.default.clone().unwrap_or("NULL".into())).collect();
        Self { catalog, table, tokens, write, defaults, wanted: vec![true; table.columns.len()] }
    }

    /// Gives the columns of `OLD` and then those of `NEW`, as far as the write has them. A new value has its column's
    /// type, without the length or precision.
    pub fn sql(&self) -> Proposed<String> {
        let select = match &self.write.body {
            Body::Insert(insert) => self.inserted(insert)?,
            Body::Update(update) if update.cursor.is_none() => {
                let joined = update.assignments.last().map_or(0, |last| last.value.span.end);
                self.scan(&update.table, &self.updated()?, joined)
            }
            Body::Delete(delete) if delete.cursor.is_none() => self.scan(&delete.table, &[], delete.table.span.end),
            _ => return Err("the statement is a MERGE, or has WHERE CURRENT OF"),
        };
        Ok(format!("{} {select}", self.write.with.as_ref().map_or("", |with| self.tokens.source(with.span))))
    }

    /// For an `UPDATE`, SQL for each column's new value.
    pub fn updated(&self) -> Proposed<Vec<String>> {
        let Body::Update(update) = &self.write.body else { return Ok(Vec::new()) };
        let alias = alias_of(&update.table);
        let mut values =
            Vec::from_iter(self.table.columns.iter().map(|each| format!("{alias}.{}", quote_name(&each.name))));
        for assignment in &update.assignments {
            let (value, start) = (&assignment.value, assignment.value.span.start);
            let index = assignment.columns.first().and_then(|name| self.table.column_index(name));
            let is_whole = self.tokens.name(start - 2).as_ref() == assignment.columns.first()
                && self.tokens.token(start - 3) != ".";
            let index =
                index.filter(|_| is_whole).ok_or("the statement assigns to a list of columns, or to part of one")?;
            let is_default = matches!(value.kind, ExprKind::Default);
            values[index] = self.value(index, (!is_default).then(|| self.tokens.source(value.span)));
        }
        Ok(values)
    }

    /// `None` stands for the column's default.
    fn value(&self, index: usize, given: Option<&str>) -> String {
        let column = &self.table.columns[index];
        let kind = self.catalog.type_of(column.base_type).map_or(&column.sql_type, |base| &base.name);
        format!("CAST({} AS {kind})", if self.wanted[index] { given.unwrap_or(&self.defaults[index]) } else { "NULL" })
    }

    fn inserted(&self, insert: &Insert) -> Proposed<String> {
        if insert.assigns_parts || insert.overriding.is_some() {
            return Err("the statement has OVERRIDING, or assigns to part of a column");
        }
        let position = |index: usize| match insert.columns.is_empty() {
            true => Some(index),
            false => insert.columns.iter().position(|name| *name == self.table.columns[index].name),
        };
        let row = |cells: &[Option<&str>]| {
            let value = |index| self.value(index, position(index).and_then(|at| *cells.get(at)?));
            Vec::from_iter((0..self.table.columns.len()).map(value)).join(", ")
        };
        Ok(match (&insert.source, insert.rows()) {
            (None, _) => format!("SELECT {}", row(&[])),
            (_, Some(rows)) => {
                let cell = |span| (!self.tokens.is_default(span)).then(|| self.tokens.source(span));
                let values = |&span: &Span| row(&Vec::from_iter(self.tokens.parts(span).map(cell)));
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

    /// `joined` is where the write's `FROM` or `USING` would start.
    fn scan(&self, target: &TableName, new: &[String], joined: usize) -> String {
        let items = Vec::from_iter([format!("{}.*", alias_of(target))].into_iter().chain(new.iter().cloned()));
        let filter = self.write.body.filter().map(|filter| filter.span);
        let returning = self.write.body.returning().map(|(_, returning)| returning.span.start);
        let end = filter.map(|span| span.start - 1).or(returning).unwrap_or(self.write.body_span.end);
        let from = [target.span].into_iter().chain((joined < end).then(|| Span::new(joined + 1, end)));
        let from = Vec::from_iter(from.map(|span| self.tokens.source(span)));
        let filter = filter.map_or("true", |span| self.tokens.source(span));
        format!("SELECT {} FROM {} WHERE {filter}", items.join(", "), from.join(", "))
    }
}

fn alias_of(target: &TableName) -> String {
    quote_name(target.alias.as_ref().map_or(&target.name.name, |alias| &alias.name))
}
