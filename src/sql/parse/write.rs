//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

use super::from::{read_alias_name, read_from_item, read_from_list};
use super::operand::read_indirection;
use super::reader::{Read, Reader, Unreadable};
use super::select::read_item;
use crate::sql::Kind;
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::{
    Alias, Arbiter, Assignment, Delete, Expr, Insert, Merge, MergeAction, MergeClause, OnConflict, Overriding,
    Returning, Span, TableName, Update,
};

pub(super) fn read_insert(reader: &mut Reader) -> Read<Insert> {
    reader.expect(&["insert", "into"])?;
    let table = read_target(reader, false)?;
    let list = reader.input.at + 1;
    let (columns, assigns_parts) = read_insert_columns(reader)?;
    let columns_span = (!columns.is_empty()).then(|| Span::new(list, reader.input.at - 1));
    let overriding = read_overriding(reader);
    let start = reader.input.at;
    let source = if reader.input.eat_all(&["default", "values"]) { None } else { Some(reader.deeper(Reader::query)?) };
    let source_span = reader.input.since(start);
    let on_conflict = reader.after(&["on", "conflict"], read_on_conflict)?;
    Ok(Insert {
        table,
        columns,
        columns_span,
        assigns_parts,
        overriding,
        source,
        source_span,
        on_conflict,
        returning: read_returning(reader)?,
    })
}

pub(super) fn read_update(reader: &mut Reader) -> Read<Update> {
    reader.expect(&["update"])?;
    let table = read_target(reader, true)?;
    let assignments = read_assignments(reader)?;
    let from = read_from_list(reader, "from")?;
    let (filter, cursor) = read_filter_or_cursor(reader)?;
    Ok(Update { table, assignments, from, filter, cursor, returning: read_returning(reader)? })
}

pub(super) fn read_delete(reader: &mut Reader) -> Read<Delete> {
    reader.expect(&["delete", "from"])?;
    let table = read_target(reader, true)?;
    let using = read_from_list(reader, "using")?;
    let (filter, cursor) = read_filter_or_cursor(reader)?;
    Ok(Delete { table, using, filter, cursor, returning: read_returning(reader)? })
}

pub(super) fn read_merge(reader: &mut Reader) -> Read<Merge> {
    reader.expect(&["merge", "into"])?;
    let table = read_target(reader, true)?;
    reader.expect(&["using"])?;
    let start = reader.input.at;
    let source = read_from_item(reader)?;
    let source_span = reader.input.since(start);
    reader.expect(&["on"])?;
    let on = reader.expression()?;
    let mut clauses = vec![read_merge_clause(reader)?];
    while reader.input.is("when") {
        clauses.push(read_merge_clause(reader)?);
    }
    Ok(Merge { table, source, source_span, on, clauses, returning: read_returning(reader)? })
}

fn read_target(reader: &mut Reader, allows_bare_alias: bool) -> Read<TableName> {
    let start = reader.input.at;
    let (only, name) = (reader.input.is("only"), reader.relation_name()?);
    let bare = allows_bare_alias && reader.tokens().is_identifier(reader.input.at) && !reader.input.is("set");
    let alias = (bare || reader.input.eat("as")).then(|| read_alias_name(reader)).transpose()?;
    let alias = alias.map(|name| Alias { name, columns: Vec::new() });
    Ok(TableName { name, alias, only, sample: None, span: reader.input.since(start) })
}

/// The list of columns if there is one, and whether any has a subscript or a field.
fn read_insert_columns(reader: &mut Reader) -> Read<(Vec<String>, bool)> {
    if !reader.input.has(Kind::Open) || reader.encloses_query(reader.input.at) {
        return Ok((Vec::new(), false));
    }
    let mut assigns_parts = false;
    let column = |reader: &mut Reader| {
        let name = reader.take(TokenCursor::identifier)?;
        assigns_parts |= reader.skip_constant(read_indirection)?.len() > 0;
        Ok(name)
    };
    let columns = reader.parenthesised(|reader| reader.list(column))?;
    Ok((columns, assigns_parts))
}

fn read_overriding(reader: &mut Reader) -> Option<Overriding> {
    if reader.input.eat_all(&["overriding", "system", "value"]) {
        return Some(Overriding::System);
    }
    reader.input.eat_all(&["overriding", "user", "value"]).then_some(Overriding::User)
}

fn read_on_conflict(reader: &mut Reader) -> Read<OnConflict> {
    let start = reader.input.at - 2;
    let mut arbiter = Arbiter::Any;
    if reader.input.eat_all(&["on", "constraint"]) {
        arbiter = Arbiter::Constraint(reader.take(TokenCursor::identifier)?);
    } else if let Some(keys) = reader.input.eat_parentheses() {
        arbiter = Arbiter::Keys(keys);
        // The conflict target only picks an index and is never evaluated, so the tree has no place for a subquery in
        // it. One in the predicate is refused here, and one in the keys by `Reader::finish`.
        let predicate = reader.after(&["where"], Reader::expression)?;
        reader.require(predicate.is_none_or(|predicate| !predicate.has_subquery()))?;
    }
    let (mut assignments, mut filter) = (Vec::new(), None);
    if !reader.input.eat_all(&["do", "nothing"]) {
        reader.expect(&["do", "update"])?;
        assignments = read_assignments(reader)?;
        filter = reader.after(&["where"], Reader::expression)?;
    }
    Ok(OnConflict { span: reader.input.since(start), arbiter, assignments, filter })
}

fn read_assignments(reader: &mut Reader) -> Read<Vec<Assignment>> {
    reader.expect(&["set"])?;
    reader.list(read_assignment)
}

fn read_assignment(reader: &mut Reader) -> Read<Assignment> {
    let mut subscripts = Vec::new();
    let mut column = |reader: &mut Reader| {
        let name = reader.take(TokenCursor::identifier)?;
        read_indirection(reader, &mut subscripts).map(|_| name)
    };
    let columns = match reader.input.has(Kind::Open) {
        true => reader.parenthesised(|reader| reader.list(column))?,
        false => vec![column(reader)?],
    };
    reader.take(|input| input.eat_operator("=").then_some(()))?;
    Ok(Assignment { columns, subscripts, value: reader.expression()? })
}

fn read_filter_or_cursor(reader: &mut Reader) -> Read<(Option<Expr>, Option<String>)> {
    if reader.input.eat_all(&["where", "current", "of"]) {
        return Ok((None, Some(reader.take(TokenCursor::identifier)?)));
    }
    Ok((reader.after(&["where"], Reader::expression)?, None))
}

fn read_returning(reader: &mut Reader) -> Read<Option<Returning>> {
    let start = reader.input.at;
    if reader.input.are(&["returning", "with"]) {
        return Err(Unreadable("aliases for OLD and NEW in RETURNING".into()));
    }
    let items = reader.after(&["returning"], |reader| reader.list(read_item))?;
    Ok(items.map(|items| Returning { span: reader.input.since(start), items }))
}

fn read_merge_clause(reader: &mut Reader) -> Read<MergeClause> {
    reader.expect(&["when"])?;
    let by_source = reader.input.eat_all(&["not", "matched", "by", "source"]);
    let is_matched = !by_source && reader.input.eat("matched");
    if !by_source && !is_matched {
        reader.expect(&["not", "matched"])?;
        reader.input.eat_all(&["by", "target"]);
    }
    let condition = reader.after(&["and"], Reader::expression)?;
    reader.expect(&["then"])?;
    let action = if reader.input.eat("update") {
        MergeAction::Update(read_assignments(reader)?)
    } else if reader.input.eat("delete") {
        MergeAction::Delete
    } else if reader.input.eat_all(&["do", "nothing"]) {
        MergeAction::Nothing
    } else {
        read_merge_insert(reader)?
    };
    Ok(MergeClause { is_matched, by_source, condition, action })
}

fn read_merge_insert(reader: &mut Reader) -> Read<MergeAction> {
    reader.expect(&["insert"])?;
    let (columns, assigns_parts) = read_insert_columns(reader)?;
    if assigns_parts {
        return Err(Unreadable("a subscript or field among the columns that MERGE inserts".into()));
    }
    // The tree cannot say that the values given for identity columns are to be ignored.
    if read_overriding(reader) == Some(Overriding::User) {
        return Err(Unreadable("OVERRIDING USER VALUE in MERGE".into()));
    }
    let values = if reader.account_for("values") {
        reader.parenthesised(|reader| reader.list(Reader::expression))?
    } else {
        reader.expect(&["default", "values"]).map(|()| Vec::new())?
    };
    Ok(MergeAction::Insert { columns, values })
}
