//! A query that makes the stubs ask about the rows of an `INSERT` or a `COPY`, without storing them. A write that is undone
//! would waste the values that it has drawn from sequences, and leave a gap in the ids.

use std::sync::Arc;

use bytes::Bytes;

use super::calls::with_edits;
use super::evaluate::{RunRouted, run_within};
use super::expected::Expectations;
use crate::catalog::{AnswerShape, Catalog, Table, TableColumn};
use crate::copy::{Field, Format, Piece, Splitter};
use crate::error::Result;
use crate::exec::copy::options::CopyOptions;
use crate::exec::outcome::Outcome;
use crate::exec::sink::ProxySink;
use crate::sql::command::Copy;
use crate::sql::tree::{Body, Span};
use crate::sql::{nullable_array_text, parse, quote_name};
use crate::statement::{Request, Statement, StatementCtx, StatementSource, statement_for};
use crate::wire::oid::TEXT_ARRAY;
use crate::wire::{Arguments, Formats, Oid};

/// A longer `COPY` is not rehearsed.
const MOST_COPY_BYTES: usize = 16 << 20;

pub struct Rehearsal {
    query: String,
    types: Vec<Oid>,
    arguments: Arguments,
}

impl Rehearsal {
    pub fn of_insert(
        ctx: &StatementCtx<'_>,
        statement: &Statement,
        (types, arguments): (&[Oid], &Arguments),
        expected: &Expectations,
    ) -> Option<Self> {
        let (tokens, catalog) = (statement.tokens(), &ctx.names.catalog);
        let query = parse(tokens).ok()?;
        let Body::Insert(insert) = &query.body else { return None };
        let table = ctx.names.resolver().table(&insert.table.name).filter(|table| draws_ids(catalog, table))?;
        let cells = insert.rows().into_iter().flatten().flat_map(|&row| tokens.parts(row));
        let defaults = Vec::from_iter(cells.filter(|&cell| tokens.is_default(cell)).map(|cell| (cell, "NULL".into())));
        let rows = with_edits(tokens, insert.source.as_ref()?.span, &defaults);
        let with = query.with.as_ref().map_or("", |with| tokens.source(with.span));
        let effects = catalog.effects_of_text(&format!("{with} {rows}"));
        let listed = match (&insert.columns[..], insert.rows()) {
            ([], Some([first, ..])) => table.columns.iter().take(tokens.split(*first).len()).collect(),
            ([], _) => Vec::from_iter(&table.columns),
            (names, _) => names.iter().map(|name| table.column(name)).collect::<Option<_>>()?,
        };
        // The proxy keeps the rows that it has computed for a distributed table, once they needed no missing answer.
        let is_needed = table.distribution().is_none() || effects.has_stubs;
        let query = format!("{with} {}", asking_query(catalog, table, &listed, &rows, "true", expected));
        let is_repeatable = !effects.volatile && !effects.changes;
        (is_needed && is_repeatable).then(|| Self { query, types: types.into(), arguments: arguments.clone() })
    }

    pub fn of_copy(
        ctx: &StatementCtx<'_>,
        (statement, copy): (&Statement, &Copy),
        (table, names): (&Table, &[String]),
        data: &[u8],
        expected: &Expectations,
    ) -> Option<Self> {
        let catalog = &ctx.names.catalog;
        let listed = match names {
            [] => Vec::from_iter(table.stored_columns()),
            _ => names.iter().map(|name| table.column(name)).collect::<Option<_>>()?,
        };
        let names = Vec::from_iter(listed.iter().map(|column| column.name.clone()));
        let dialect = CopyOptions { list: &copy.options, columns: &names }.dialect().ok()?;
        let condition = copy.filter.map_or("true", |span: Span| statement.tokens().source(span));
        let omits_id = table.columns.iter().any(|column| is_drawn(catalog, column) && !names.contains(&column.name));
        if !omits_id
            || dialect.format == Format::Binary
            || data.len() > MOST_COPY_BYTES
            || catalog.effects_of_text(condition).volatile
        {
            return None;
        }
        let (mut splitter, mut fields) = (Splitter::new(dialect, MOST_COPY_BYTES, 15), vec![Vec::new(); listed.len()]);
        splitter.push(data);
        splitter.finish();
        while let Some(piece) = splitter.next().ok()? {
            let Piece::Row(row) = piece else { continue };
            for (at, column) in fields.iter_mut().enumerate() {
                let text = |raw: &[u8]| String::from_utf8_lossy(raw).into_owned();
                column.push(if let Field::Value(raw) = row.field(at) { Some(text(&raw)) } else { None });
            }
        }
        let arrays = Vec::from_iter((1..=listed.len()).map(|at| format!("pg_catalog.unnest(${at})"))).join(", ");
        let values = fields.into_iter().map(|column| Some(Bytes::from(nullable_array_text(column)))).collect();
        let rows = format!("SELECT * FROM ROWS FROM ({arrays}) fields");
        Some(Self {
            query: asking_query(catalog, table, &listed, &rows, condition, expected),
            types: vec![TEXT_ARRAY; listed.len()],
            arguments: Arguments { formats: Formats::Text, values },
        })
    }

    pub async fn run(&self, ctx: &mut StatementCtx<'_>, run_routed: RunRouted) -> Result<Outcome> {
        let statement: Arc<Statement> = statement_for(ctx, &self.query, &self.types).await?;
        let (source, request) = (StatementSource::Statement(&statement), Request::new(&self.arguments));
        run_within(ctx, source, request, &mut ProxySink::default(), run_routed).await
    }
}

fn is_drawn(catalog: &Catalog, column: &TableColumn) -> bool {
    let draws = |text: &str| catalog.effects_of_text(text).sequences.may_advance();
    column.identity.is_some() || column.default.as_deref().is_some_and(draws)
}

fn draws_ids(catalog: &Catalog, table: &Table) -> bool {
    table.columns.iter().any(|column| is_drawn(catalog, column))
}

/// `rows` is a query with the values of the `listed` columns. The casts reach the stubs of domains.
fn asking_query(
    catalog: &Catalog,
    table: &Table,
    listed: &[&TableColumn],
    rows: &str,
    condition: &str,
    expected: &Expectations,
) -> String {
    let is_steady = |text: &&str| !catalog.effects_of_text(text).volatile;
    let value = |column: &TableColumn| match listed.iter().position(|each| each.number == column.number) {
        Some(at) => Some(format!("c{at}")),
        None if column.identity.is_some() || column.generated => None,
        None => Some(column.default.as_deref().unwrap_or("NULL")).filter(is_steady).map(String::from),
    };
    let known = Vec::from_iter(table.columns.iter().filter_map(|column| Some((column, value(column)?))));
    let items = known.iter().map(|(it, value)| format!("CAST({value} AS {}) AS {}", it.sql_type, quote_name(&it.name)));
    let operand = |name: &String| known.iter().any(|(column, _)| column.name == *name).then(|| quote_name(name));
    // Tables that share a question can have other names for its columns.
    let own = catalog.snapshot.schema.expressions.iter().filter(|each| each.relation == table.oid);
    let asked = own.flat_map(|each| each.read_questions()).filter(|question| expected.by_id.contains_key(&question.id));
    let stubs = asked.filter(|it| it.shape == AnswerShape::Value && !it.columns.is_empty());
    let stubs = stubs.filter_map(|question| {
        let operands = question.columns.iter().map(operand).collect::<Option<Vec<_>>>()?;
        Some(format!(", pg_catalog.count({})", question.stub(&operands, "CURRENT_USER")))
    });
    format!(
        "SELECT pg_catalog.count({name}.*){} FROM (SELECT {} FROM ({rows}) given ({}) OFFSET 0) {name} WHERE {condition}",
        String::from_iter(stubs),
        Vec::from_iter(items).join(", "),
        Vec::from_iter((0..listed.len()).map(|at| format!("c{at}"))).join(", "),
        name = quote_name(&table.name)
    )
}
