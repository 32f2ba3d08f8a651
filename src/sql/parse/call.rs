//! Calls and windows. Every expression in a call, from its arguments to its window's frame, is an operand of its node.

use super::arguments::{read_argument, read_order_by};
use super::reader::{Read, Reader};
use super::special::read_special_arguments;
use crate::sql::Kind;
use crate::sql::tree::{Call, Expr, Over, Span};

pub(super) fn read_call(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<Call> {
    let (tokens, start) = (reader.tokens(), reader.input.at);
    let (name, open) = reader.take(|_| tokens.qualified_name(start))?;
    reader.input.at = open;
    let mut call = Call {
        name,
        span: Span::at(start),
        args: Vec::new(),
        distinct: false,
        ordered: false,
        filter: None,
        over: None,
    };
    let keyword = if open == start + 1 { tokens.word(start) } else { Default::default() };
    reader.parenthesised(|reader| match read_special_arguments(reader, operands, &keyword, &mut call)? {
        true => Ok(()),
        false => read_arguments(reader, operands, &mut call),
    })?;
    read_call_clauses(reader, operands, &mut call)?;
    Ok(Call { span: reader.input.since(start), ..call })
}

fn read_arguments(reader: &mut Reader, operands: &mut Vec<Expr>, call: &mut Call) -> Read<()> {
    if reader.input.eat_operator("*") {
        call.args.push(reader.input.since(reader.input.at - 1));
    } else if !reader.input.has(Kind::Close) {
        call.distinct = !reader.input.eat("all") && reader.input.eat("distinct");
        call.args = reader.list(|reader| read_argument(reader, operands))?;
        call.ordered = read_order_by(reader, operands)?;
    }
    Ok(())
}

fn read_call_clauses(reader: &mut Reader, operands: &mut Vec<Expr>, call: &mut Call) -> Read<()> {
    if reader.input.eat_all(&["within", "group"]) {
        call.ordered = reader.parenthesised(|reader| read_order_by(reader, operands))?;
        reader.require(call.ordered)?;
    }
    if reader.input.next_has(Kind::Open) && reader.input.eat("filter") {
        call.filter = Some(reader.parenthesised(|reader| {
            reader.expect(&["where"])?;
            reader.element(operands)
        })?);
    }
    call.over = reader.after(&["over"], |reader| match reader.input.identifier() {
        Some(_) => Ok(Over { partition: Vec::new() }),
        None => read_window(reader, operands),
    })?;
    Ok(())
}

/// Reads a window's definition, which is in parentheses.
pub(super) fn read_window(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<Over> {
    reader.parenthesised(|reader| {
        if !matches!(&*reader.input.word(), "partition" | "range" | "rows" | "groups") {
            reader.input.identifier();
        }
        let first = operands.len();
        reader.after(&["partition", "by"], |reader| reader.elements(operands))?;
        let columns = operands[first..].iter().filter_map(Expr::as_column).filter(|column| !column.star);
        let over = Over { partition: columns.cloned().collect() };
        read_order_by(reader, operands)?;
        if reader.input.eat_any(&["range", "rows", "groups"]) {
            read_frame(reader, operands)?;
        }
        Ok(over)
    })
}

fn read_frame(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<()> {
    if reader.input.eat("between") {
        read_frame_bound(reader, operands)?;
        reader.expect(&["and"])?;
    }
    read_frame_bound(reader, operands)?;
    if reader.input.eat("exclude")
        && !reader.input.eat_all(&["current", "row"])
        && !reader.input.eat_all(&["no", "others"])
    {
        reader.expect_any(&["group", "ties"])?;
    }
    Ok(())
}

fn read_frame_bound(reader: &mut Reader, operands: &mut Vec<Expr>) -> Read<()> {
    let fixed = [["current", "row"], ["unbounded", "preceding"], ["unbounded", "following"]];
    if fixed.iter().any(|bound| reader.input.eat_all(bound)) {
        return Ok(());
    }
    reader.element(operands)?;
    reader.expect_any(&["preceding", "following"])
}
