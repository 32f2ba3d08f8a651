//! The functions that SQL spells with keywords among their arguments: `extract`, `trim`, the XML and JSON ones.
//!
//! Their arguments are the expressions between the keywords. Which keyword belongs to which function is left for
//! Postgres to judge: here it matters only what kind of thing follows each.

use super::arguments::{read_argument, read_order_by};
use super::reader::{Read, Reader};
use crate::sql::Kind;
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::{Call, Expr, ExprKind};

/// Keywords that an expression follows.
const BEFORE_EXPRESSION: &[&str] =
    &["from", "for", "in", "placing", "similar", "escape", "value", "passing", "default", "version", "path"];

/// Keywords that make up options, and that no expression follows.
#[rustfmt::skip]
const OPTIONS: &[&str] = &[
    "absent", "array", "by", "conditional", "empty", "encoding", "error", "exists", "false", "format", "indent", "json",
    "keep", "keys", "no", "not", "null", "object", "omit", "on", "preserve", "quotes", "ref", "scalar", "standalone",
    "string", "strip", "true", "unconditional", "unique", "unknown", "utf8", "whitespace", "with", "without", "wrapper",
    "yes",
];

/// Reads the arguments if `function` has keyword syntax, and says whether it has.
pub(super) fn read_special_arguments(
    reader: &mut Reader,
    operands: &mut Vec<Expr>,
    function: &str,
    call: &mut Call,
) -> Read<bool> {
    let mut starts_with_expression = true;
    match function {
        "extract" if reader.tokens().is(reader.input.at + 1, "from") => {
            reader.input.at += 2;
        }
        "trim" => {
            reader.input.eat_any(&["both", "leading", "trailing"]);
            reader.input.eat("from");
        }
        "position" => {
            call.args.push(reader.sparse(operands, Reader::expression_before_in)?);
            starts_with_expression = false;
        }
        "normalize" => {
            call.args.push(reader.element(operands)?);
            if reader.input.eat_kind(Kind::Comma) {
                reader.expect_any(&["nfc", "nfd", "nfkc", "nfkd"])?;
            }
            return Ok(true);
        }
        "xmlelement" | "xmlpi" => {
            reader.expect(&["name"])?;
            reader.label()?;
            starts_with_expression = false;
        }
        "xmlparse" | "xmlserialize" => reader.expect_any(&["document", "content"])?,
        "xmlnamespaces" => starts_with_expression = !reader.input.is("default"),
        "json_array" if reader.tokens().starts_query(reader.input.at) => {
            let query = reader.query()?;
            reader.references += 1;
            call.args.push(query.span);
            operands.push(Expr::new(query.span, ExprKind::Subquery(query.into()), Vec::new()));
            starts_with_expression = false;
        }
        "json_object" | "json_array" => {
            starts_with_expression = !reader.input.has(Kind::Close) && !reader.input.is("returning");
        }
        "substring" | "overlay" | "xmlattributes" | "xmlexists" | "xmlforest" | "xmlroot" | "xmltable" | "json"
        | "json_arrayagg" | "json_exists" | "json_objectagg" | "json_query" | "json_serialize" | "json_table"
        | "json_value" => {}
        _ => return Ok(false),
    }
    if starts_with_expression {
        call.args.push(read_argument(reader, operands)?);
    }
    loop {
        read_keyword_arguments(reader, operands, function, call)?;
        if reader.input.eat("columns") {
            match function {
                "json_table" => reader.parenthesised(|reader| read_table_columns(reader, operands, call))?,
                _ => read_table_columns(reader, operands, call)?,
            }
        } else if !reader.input.eat_kind(Kind::Comma) {
            return Ok(true);
        } else if !matches!(function, "xmlroot" | "xmlnamespaces") || !starts_keyword_argument(reader) {
            call.args.push(read_argument(reader, operands)?);
        }
    }
}

fn starts_keyword_argument(reader: &Reader) -> bool {
    matches!(&*reader.input.word(), "version" | "standalone" | "default")
}

/// Takes keywords and what they introduce, up to a comma, `COLUMNS` or the end.
fn read_keyword_arguments(reader: &mut Reader, operands: &mut Vec<Expr>, function: &str, call: &mut Call) -> Read<()> {
    loop {
        if reader.input.eat_all(&["version", "no", "value"])
            || reader.input.eat_all(&["no", "value"])
            || reader.input.eat_all(&["by", "value"])
            || reader.input.eat_any(OPTIONS)
        {
            continue;
        }
        if reader.input.eat_any(BEFORE_EXPRESSION) || reader.input.eat_kind(Kind::Colon) {
            let _ = reader.input.eat_all(&["by", "ref"]) || reader.input.eat_all(&["by", "value"]);
            call.args.push(reader.element(operands)?);
        } else if reader.input.eat("returning") || (function == "xmlserialize" && reader.input.eat("as")) {
            reader.take(TokenCursor::type_name)?;
        } else if reader.input.eat("as") {
            reader.label()?;
        } else if read_order_by(reader, operands)? {
            call.ordered = true;
        } else {
            return Ok(());
        }
    }
}

/// The columns of `XMLTABLE` or `JSON_TABLE`.
fn read_table_columns(reader: &mut Reader, operands: &mut Vec<Expr>, call: &mut Call) -> Read<()> {
    let column = |reader: &mut Reader| {
        let nested = reader.input.is("nested") && reader.input.next_has(Kind::String);
        if reader.input.advance_if(nested, 1) || reader.input.eat_all(&["nested", "path"]) {
            reader.expect_kind(Kind::String)?;
            reader.after(&["as"], Reader::label)?;
            reader.expect(&["columns"])?;
            return reader.parenthesised(|reader| read_table_columns(reader, operands, call));
        }
        reader.take(TokenCursor::identifier)?;
        if reader.input.eat_all(&["for", "ordinality"]) {
            return Ok(());
        }
        reader.take(TokenCursor::type_name)?;
        read_keyword_arguments(reader, operands, "", call)
    };
    reader.list(column).map(drop)
}
