//! Gives every shard of a transaction the same `now()`.

use crate::bind::Names;
use crate::catalog::{Table, TableColumn};
use crate::sql::calls::clock_function;
use crate::sql::command::Command;
use crate::sql::tree::{Assignment, Body, Insert, Item, Query, Span};
use crate::sql::{Tokens, classify, lex, parse, quote_literal, quote_name, reads_clock, scan};

/// Each call that reads the clock, and the call of pgweave's function that replaces it.
pub(super) fn replacements(tokens: Tokens) -> Vec<(Span, String)> {
    let replace = |span: Span| {
        let (name, with_precision) = clock_function(tokens, span)?;
        let call = format!("pgweave.{}()", quote_name(&name));
        Some((span, with_precision.map_or(call.clone(), |kind| format!("CAST({call} AS {kind})"))))
    };
    scan(tokens).clock.into_iter().filter_map(replace).collect()
}

pub fn with_shared_clock(text: &str) -> String {
    let (mut list, mut out, mut done) = (Vec::new(), String::new(), 0);
    lex(text, &mut list);
    let tokens = Tokens { text, list: &list };
    if let Command::Do { body, language } = classify(tokens)
        && language == "plpgsql"
    {
        let code = with_shared_clock(&tokens.string(body).unwrap_or_default());
        return tokens.edited(&[(Span::new(body, body + 1), quote_literal(&code))]);
    }
    for (span, call) in replacements(tokens) {
        let bytes = tokens.bytes(span);
        out.extend([&text[done..bytes.start], &call]);
        done = bytes.end;
    }
    out + &text[done..]
}

/// The write with its clock-reading defaults written out, so that they too can use the transaction's time. `None` if it
/// has none.
pub fn with_clock_defaults(names: Names, tokens: Tokens) -> Option<String> {
    let edits = default_edits(names, tokens, &parse(tokens).ok()?);
    (!edits.is_empty()).then(|| tokens.edited(&edits))
}

/// The edits for [`with_clock_defaults`]. An `INSERT` into a distributed table needs none for its new rows, since its
/// plan supplies their defaults.
pub(super) fn default_edits(names: Names, tokens: Tokens, statement: &Query) -> Vec<(Span, String)> {
    let mut edits = Vec::new();
    statement.walk(&mut |query| {
        let (target, assignments) = match &query.body {
            Body::Insert(insert) => {
                (&insert.table, insert.on_conflict.as_ref().map_or(&[][..], |each| &each.assignments))
            }
            Body::Update(update) => (&update.table, &update.assignments[..]),
            _ => return,
        };
        let Some(table) = names.table(&target.name) else { return };
        let assigned = |each: &Assignment| spelled(tokens, each.value.span, table.column(each.columns.first()?)?);
        edits.extend(assignments.iter().filter_map(assigned));
        if let (Body::Insert(insert), None) = (&query.body, table.distribution()) {
            insert_edits(tokens, table, insert, &mut edits);
        }
    });
    edits.sort_by_key(|(span, _)| *span);
    edits
}

fn clock_default(column: &TableColumn) -> Option<&str> {
    column.default.as_deref().filter(|text| reads_clock(text))
}

fn spelled(tokens: Tokens, value: Span, column: &TableColumn) -> Option<(Span, String)> {
    tokens.is_default(value).then(|| Some((value, clock_default(column)?.into())))?
}

fn insert_edits(tokens: Tokens, table: &Table, insert: &Insert, edits: &mut Vec<(Span, String)>) {
    if table.columns.iter().all(|column| clock_default(column).is_none()) {
        return;
    }
    let rows = insert.rows();
    let given: Vec<&TableColumn> = match (&insert.source, rows) {
        _ if !insert.columns.is_empty() => insert.columns.iter().filter_map(|name| table.column(name)).collect(),
        (None, _) => Vec::new(),
        (_, Some([first, ..])) => table.columns.iter().take(tokens.parts(*first).count()).collect(),
        (Some(Query { body: Body::Select(select), .. }), _)
            if select.items.iter().all(|item| matches!(item, Item::Expr { expands: false, .. })) =>
        {
            table.columns.iter().take(select.items.len()).collect()
        }
        // The number of columns that the source gives is not known.
        _ => return,
    };
    for &row in rows.unwrap_or_default() {
        edits.extend(tokens.parts(row).zip(&given).filter_map(|(cell, column)| spelled(tokens, cell, column)));
    }
    let omitted = table.columns.iter().filter(|column| !given.contains(column));
    let (omitted, values): (Vec<_>, Vec<_>) =
        omitted.filter_map(|column| Some((column, clock_default(column)?))).unzip();
    if omitted.is_empty() || given.is_empty() && insert.source.is_some() {
        return;
    }
    let names =
        |columns: &[&TableColumn]| Vec::from_iter(columns.iter().map(|column| quote_name(&column.name))).join(", ");
    let (list, values) = (insert.table.span.end, values.join(", "));
    match (&insert.source, rows) {
        (None, _) => edits.push((insert.source_span, format!("VALUES ({values})"))),
        (_, Some(rows)) => edits.extend(rows.iter().map(|row| (Span::at(row.end), format!(", {values}")))),
        // The list is extended in place, because in a subquery an untyped literal would become text.
        (Some(Query { body: Body::Select(select), .. }), _) => {
            edits.push((Span::at(select.items_span.end), format!(", {values}")))
        }
        (Some(query), _) => edits.extend([
            (Span::at(query.span.start), format!("SELECT *, {values} FROM (")),
            (Span::at(query.span.end), ") given".into()),
        ]),
    }
    edits.push(match insert.columns_span {
        Some(columns) => (Span::at(columns.end), format!(", {}", names(&omitted))),
        None => (Span::at(list), format!("({})", names(&[given, omitted].concat()))),
    });
}
