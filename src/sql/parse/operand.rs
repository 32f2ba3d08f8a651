//! Reads what stands between an expression's operators.

use super::call::read_call;
use super::precedence::apply;
use super::reader::{Read, Reader};
use crate::sql::constant::read_constant;
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::{Constants, Expr, ExprKind, InList, Span};
use crate::sql::{Kind, keywords};

/// As in Postgres, which rejects a wider row.
const MOST_FIELDS: usize = 1664;

/// An operand with its casts, subscripts and fields.
pub(super) fn read_operand(reader: &mut Reader) -> Read<Expr> {
    let mut operand = read_primary(reader)?;
    while let Some(suffix) = read_suffix(reader)? {
        operand = apply(Some(operand), suffix, Vec::new());
    }
    Ok(operand)
}

/// An operand without suffixes, except that a constant includes its casts.
pub(super) fn read_primary(reader: &mut Reader) -> Read<Expr> {
    let (start, mut operands) = (reader.input.at, Vec::new());
    let kind = match (read_constant(&mut reader.input), reader.input.kind()) {
        (Some(constant), _) => ExprKind::Const(constant),
        (_, Some(Kind::Integer | Kind::Decimal | Kind::String | Kind::BitString | Kind::Parameter)) => skip(reader, 1),
        (_, Some(Kind::Open)) if reader.encloses_query(start) => return read_subquery(reader),
        (_, Some(Kind::Open)) => {
            let kind = reader.parenthesised(|reader| read_fields(reader, &mut operands))?;
            if let [only] = &mut operands[..] {
                only.span = reader.input.since(start);
                return Ok(operands.remove(0));
            }
            kind
        }
        (_, Some(Kind::Word | Kind::QuotedName)) => read_named(reader, &mut operands)?,
        _ => return Err(reader.unexpected()),
    };
    Ok(Expr::new(reader.input.since(start), kind, operands))
}

/// Takes a value that the tree does not tell apart, such as `TRUE` or `current_date`.
fn skip(reader: &mut Reader, length: usize) -> ExprKind {
    reader.input.at += length;
    ExprKind::Other
}

fn read_subquery(reader: &mut Reader) -> Read<Expr> {
    let start = reader.input.at;
    let query = reader.parenthesised(Reader::query)?;
    reader.references += 1;
    Ok(Expr::new(reader.input.since(start), ExprKind::Subquery(query.into()), Vec::new()))
}

fn read_named(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<ExprKind> {
    let (tokens, start, word) = (reader.tokens(), reader.input.at, reader.input.word());
    let opens = reader.input.next_has(Kind::Open);
    reader.input.at += 1;
    Ok(match &*word {
        "default" => ExprKind::Default,
        "null" | "true" | "false" => ExprKind::Other,
        word if keywords::is_clock(word) && opens => {
            reader.require(tokens.has(start + 2, Kind::Integer) && tokens.has(start + 3, Kind::Close))?;
            skip(reader, 3)
        }
        word if (keywords::is_clock(word) || keywords::is_session_value(word)) && !opens => ExprKind::Other,
        "case" => reader.deeper(|reader| read_case(reader, operands)).map(|()| ExprKind::Other)?,
        "cast" | "treat" if opens => reader.parenthesised(|reader| {
            operands.push(reader.expression()?);
            reader.expect(&["as"])?;
            let cast = reader.take(TokenCursor::type_name)?;
            Ok(if &*word == "cast" { ExprKind::Cast(cast) } else { ExprKind::Other })
        })?,
        "array" if !opens => ExprKind::Array(read_array(reader, operands)?),
        "array" | "exists" if opens => {
            operands.push(read_subquery(reader)?);
            if &*word == "exists" { ExprKind::Exists } else { ExprKind::Other }
        }
        "row" if opens => reader.parenthesised(|reader| match reader.input.has(Kind::Close) {
            true => Ok(ExprKind::Row),
            false => read_fields(reader, operands),
        })?,
        "collation" if reader.input.eat("for") => read_list(reader, operands).map(|_| ExprKind::Other)?,
        word => {
            reader.input.at = start;
            reader.require(!keywords::is_reserved(word))?;
            reader.references += 1;
            if tokens.name_end(start).is_some_and(|end| tokens.has(end, Kind::Open)) {
                return Ok(ExprKind::Call(read_call(reader, operands)?.into()));
            }
            ExprKind::Column(reader.take(TokenCursor::column)?)
        }
    })
}

/// The fields of a row, or the one expression in a pair of parentheses.
fn read_fields(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<ExprKind> {
    let field = |reader: &mut Reader| match operands.len() > MOST_FIELDS {
        true => reader.element(operands).map(drop),
        false => reader.expression().map(|field| operands.push(field)),
    };
    reader.list(field)?;
    let expands =
        |field: &Expr| matches!(field.kind, ExprKind::AllFields) || field.as_column().is_some_and(|row| row.star);
    Ok(if operands.len() > MOST_FIELDS || operands.iter().any(expands) { ExprKind::Other } else { ExprKind::Row })
}

/// The parentheses after `IN`. Returns the kind of that `IN`.
pub(super) fn read_list(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<ExprKind> {
    if reader.encloses_query(reader.input.at) {
        operands.push(read_subquery(reader)?);
        return Ok(ExprKind::InSubquery);
    }
    reader.parenthesised(|reader| {
        if reader.input.has(Kind::Close) {
            return Ok(ExprKind::Other);
        }
        let (start, mut row_width) = (reader.input.at, None);
        let mut element = |reader: &mut Reader| {
            let element = reader.expression()?;
            let width = element.as_row().map(<[Expr]>::len);
            row_width = width.filter(|_| element.span.start == start || width == row_width);
            Ok(element)
        };
        reader.list(|reader| reader.sparse(operands, &mut element).map(drop))?;
        Ok(ExprKind::In(InList { elements: Constants::new(reader.input.since(start), None), row_width }.into()))
    })
}

/// What follows `CASE`.
fn read_case(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<()> {
    if !reader.input.is("when") {
        reader.element(operands)?;
    }
    reader.require(reader.input.is("when"))?;
    while reader.input.eat("when") {
        reader.element(operands)?;
        reader.expect(&["then"])?;
        reader.element(operands)?;
    }
    reader.after(&["else"], |reader| reader.element(operands))?;
    reader.expect(&["end"])
}

/// The brackets after `ARRAY`, or an inner pair of them. Returns the span between them.
fn read_array(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<Span> {
    reader.expect_kind(Kind::OpenBracket)?;
    let start = reader.input.at;
    reader.deeper(|reader| match reader.input.kind() {
        Some(Kind::CloseBracket) => Ok(()),
        Some(Kind::OpenBracket) => reader.list(|reader| read_array(reader, operands).map(drop)).map(drop),
        _ => reader.elements(operands),
    })?;
    let elements = reader.input.since(start);
    reader.expect_kind(Kind::CloseBracket).map(|()| elements)
}

/// Takes one cast, field or subscript. The node still lacks the operand that it applies to.
pub(super) fn read_suffix(reader: &mut Reader) -> Read<Option<Expr>> {
    let (start, mut operands) = (reader.input.at, Vec::new());
    let kind = match reader.input.eat_kind(Kind::Cast) {
        true => Some(ExprKind::Cast(reader.take(TokenCursor::type_name)?)),
        false => read_selector(reader, &mut operands)?,
    };
    Ok(kind.map(|kind| Expr::new(reader.input.since(start), kind, operands)))
}

/// Takes the fields and subscripts after a column that is assigned to.
pub(super) fn read_indirection(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<Span> {
    let start = reader.input.at;
    while read_selector(reader, operands)?.is_some() {}
    Ok(reader.input.since(start))
}

/// Takes one field, subscript or slice.
fn read_selector(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<Option<ExprKind>> {
    if reader.input.eat_kind(Kind::Dot) {
        let is_star = reader.input.eat_operator("*");
        return Ok(Some(if is_star { ExprKind::AllFields } else { ExprKind::Field(reader.take(TokenCursor::label)?) }));
    }
    if !reader.input.eat_kind(Kind::OpenBracket) {
        return Ok(None);
    }
    if !reader.input.has(Kind::Colon) {
        reader.deeper(|reader| reader.element(operands))?;
    }
    if reader.input.eat_kind(Kind::Colon) && !reader.input.has(Kind::CloseBracket) {
        reader.deeper(|reader| reader.element(operands))?;
    }
    reader.expect_kind(Kind::CloseBracket).map(|()| Some(ExprKind::Other))
}
