//! Writes the defaults that a write relies on into its text.

use super::call_sites::spans_shards;
use crate::bind::{Names, is_repeatable};
use crate::catalog::{Table, TableColumn};
use crate::sql::tree::{Assignment, Body, Distinct, Insert, Item, Query, Select, Span};
use crate::sql::{Tokens, quote_name, reads_clock};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WantedDefaults {
    /// An `INSERT` into a distributed table needs none for its new rows, since its plan supplies their defaults.
    ReadingClock,
    CalledByProxy,
}

/// Whether a default needs several shards, and no stub can stand for it.
pub fn is_called_by_proxy(names: Names, default: &str) -> bool {
    !is_repeatable(names.catalog, default) && spans_shards(names, &names.catalog.effects_of_text(default))
}

impl WantedDefaults {
    fn of<'c>(self, names: Names, column: &'c TableColumn) -> Option<&'c str> {
        column.default.as_deref().filter(|text| match self {
            Self::ReadingClock => reads_clock(text),
            Self::CalledByProxy => is_called_by_proxy(names, text),
        })
    }

    /// A list is extended in place, because in a subquery an untyped literal would become text. But a volatile call must
    /// come after `DISTINCT`, and after the functions that return sets.
    fn may_extend(self, select: &Select) -> bool {
        let has_literal = select.items.iter().filter_map(Item::expr).any(|item| item.as_constant().is_some());
        self == Self::ReadingClock || has_literal && matches!(select.distinct, Distinct::No)
    }
}

pub(super) fn default_edits(
    names: Names,
    tokens: Tokens,
    statement: &Query,
    wanted: WantedDefaults,
) -> Vec<(Span, String)> {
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
        let assigned = |each: &Assignment| {
            let column = table.column(each.columns.first()?)?;
            spelled(tokens, each.value.span, || wanted.of(names, column))
        };
        edits.extend(assignments.iter().filter_map(assigned));
        if let Body::Insert(insert) = &query.body
            && (table.distribution().is_none() || wanted != WantedDefaults::ReadingClock)
        {
            insert_edits(names, tokens, (table, insert), wanted, &mut edits);
        }
    });
    edits.sort_by_key(|(span, _)| *span);
    edits
}

fn spelled<'c>(tokens: Tokens, value: Span, default: impl FnOnce() -> Option<&'c str>) -> Option<(Span, String)> {
    tokens.is_default(value).then(|| Some((value, default()?.into())))?
}

fn insert_edits(
    names: Names,
    tokens: Tokens,
    (table, insert): (&Table, &Insert),
    wanted: WantedDefaults,
    edits: &mut Vec<(Span, String)>,
) {
    if table.columns.iter().all(|column| wanted.of(names, column).is_none()) {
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
        edits.extend(
            tokens
                .parts(row)
                .zip(&given)
                .filter_map(|(cell, column)| spelled(tokens, cell, || wanted.of(names, column))),
        );
    }
    let omitted = table.columns.iter().filter(|column| !given.contains(column));
    let (omitted, values): (Vec<_>, Vec<_>) =
        omitted.filter_map(|column| Some((column, wanted.of(names, column)?))).unzip();
    if omitted.is_empty() || given.is_empty() && insert.source.is_some() {
        return;
    }
    let listed =
        |columns: &[&TableColumn]| Vec::from_iter(columns.iter().map(|column| quote_name(&column.name))).join(", ");
    let (list, values) = (insert.table.span.end, values.join(", "));
    match (&insert.source, rows) {
        (None, _) => edits.push((insert.source_span, format!("VALUES ({values})"))),
        (_, Some(rows)) => edits.extend(rows.iter().map(|row| (Span::at(row.end), format!(", {values}")))),
        (Some(Query { body: Body::Select(select), .. }), _) if wanted.may_extend(select) => {
            edits.push((Span::at(select.items_span.end), format!(", {values}")))
        }
        (Some(query), _) => edits.extend([
            (Span::at(query.span.start), format!("SELECT *, {values} FROM (")),
            (Span::at(query.span.end), ") given".into()),
        ]),
    }
    edits.push(match insert.columns_span {
        Some(columns) => (Span::at(columns.end), format!(", {}", listed(&omitted))),
        None => (Span::at(list), format!("({})", listed(&[given, omitted].concat()))),
    });
}
