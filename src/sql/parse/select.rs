//! The clauses of one `SELECT`, from its list to `WINDOW`.

use super::call::read_window;
use super::from::read_from_list;
use super::reader::{Read, Reader};
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::{Distinct, Expr, ExprKind, GroupBy, Item, Select, Span};
use crate::sql::{Kind, keywords};

/// Reads what follows `SELECT`.
pub(super) fn read_select(reader: &mut Reader) -> Read<Select> {
    let keyword = reader.input.at - 1;
    let distinct = if reader.input.eat_all(&["distinct", "on"]) {
        Distinct::On(reader.parenthesised(|reader| reader.list(Reader::expression))?)
    } else if !reader.input.eat("all") && reader.input.eat("distinct") {
        Distinct::Rows
    } else {
        Distinct::No
    };
    let (head_span, start) = (reader.input.since(keyword), reader.input.at);
    let items = if at_clause_end(reader.input) { Vec::new() } else { reader.list(read_item)? };
    let items_span = reader.input.since(start);
    let into = reader.after(&["into"], read_select_into)?;
    let start = reader.input.at;
    let from = read_from_list(reader, "from")?;
    let filter = reader.after(&["where"], Reader::expression)?;
    let source_span = reader.input.since(start);
    let group_by = reader.after(&["group", "by"], read_group_by)?;
    let having = reader.after(&["having"], Reader::expression)?;
    let windows = reader.input.is("window").then(|| read_windows(reader)).transpose()?;
    Ok(Select { head_span, distinct, items, items_span, into, from, filter, source_span, group_by, having, windows })
}

pub(super) fn read_item(reader: &mut Reader) -> Read<Item> {
    let (tokens, start) = (reader.tokens(), reader.input.at);
    if reader.input.eat_operator("*") {
        return Ok(Item::Star { qualifier: Vec::new(), span: reader.input.since(start) });
    }
    let expr = reader.expression()?;
    let labelled =
        reader.input.eat("as") || (tokens.is_label(reader.input.at) && !keywords::needs_as(&reader.input.word()));
    let alias = labelled.then(|| reader.label()).transpose()?;
    // Postgres expands `t.*` even in parentheses or with an alias, but not as the operand of an operator.
    Ok(match expr.as_column().filter(|column| column.star) {
        Some(row) => Item::Star { qualifier: row.parts.clone(), span: reader.input.since(start) },
        None => Item::Expr { expands: matches!(expr.kind, ExprKind::AllFields), expr, alias },
    })
}

fn read_select_into(reader: &mut Reader) -> Read<Span> {
    let start = reader.input.at - 1;
    let mut ahead = reader.input;
    ahead.eat_any(&["local", "global"]);
    // Each of these words can also be the name of the table.
    if ahead.eat_any(&["temp", "temporary", "unlogged"]) && (ahead.is("table") || ahead.tokens.is_identifier(ahead.at))
    {
        reader.input = ahead;
    }
    reader.account_for("table");
    reader.relation_name()?;
    Ok(reader.input.since(start))
}

fn read_group_by(reader: &mut Reader) -> Read<GroupBy> {
    let (start, mut has_sets) = (reader.input.at - 2, false);
    reader.input.eat_any(&["all", "distinct"]);
    let items = reader.list(|reader| {
        let (start, mut operands) = (reader.input.at, Vec::new());
        if !read_grouping_set(reader, &mut operands)? {
            return reader.expression();
        }
        has_sets = true;
        Ok(Expr::new(reader.input.since(start), ExprKind::Other, operands))
    })?;
    Ok(GroupBy { span: reader.input.since(start), items, has_sets })
}

/// Takes `()`, `ROLLUP`, `CUBE` or `GROUPING SETS`, and says whether one was next.
fn read_grouping_set(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<bool> {
    if reader.input.has(Kind::Open) && reader.input.next_has(Kind::Close) {
        reader.input.at += 2;
    } else if reader.input.next_has(Kind::Open) && reader.input.eat_any(&["rollup", "cube"]) {
        reader.parenthesised(|reader| reader.elements(operands))?;
    } else if reader.input.eat_all(&["grouping", "sets"]) {
        let element = |reader: &mut Reader| {
            if read_grouping_set(reader, operands)? { Ok(()) } else { reader.element(operands).map(drop) }
        };
        reader.parenthesised(|reader| reader.list(element))?;
    } else {
        return Ok(false);
    }
    Ok(true)
}

fn read_windows(reader: &mut Reader) -> Read<Expr> {
    reader.other(|reader, operands| {
        reader.expect(&["window"])?;
        loop {
            reader.take(TokenCursor::identifier)?;
            reader.expect(&["as"])?;
            read_window(reader, operands)?;
            if !reader.input.eat_kind(Kind::Comma) {
                return Ok(());
            }
        }
    })
}

fn at_clause_end(input: TokenCursor) -> bool {
    #[rustfmt::skip]
    const CLAUSES: &[&str] = &[
        "into", "from", "where", "group", "having", "window", "union", "intersect", "except", "order", "limit",
        "offset", "fetch", "for", "on", "returning",
    ];
    input.is_done() || input.has(Kind::Close) || CLAUSES.contains(&&*input.word())
}
