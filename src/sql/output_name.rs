//! The name that Postgres gives a select item without an alias, as its `FigureColname` does.

use super::{
    Kind, Tokens,
    cursor::TokenCursor,
    keywords,
    quoting::quote_name,
    tree::{Item, Query, Span},
};

const MAX_DEPTH: usize = 32;

enum Figured {
    Nothing,
    /// A name that an enclosing cast replaces with the name of its type.
    Weak(String),
    Strong(String),
}

/// The output name of the expression at `span`. `None` if the tokens do not make it certain.
pub fn output_name(tokens: Tokens, span: Span) -> Option<String> {
    let mut input = TokenCursor::new(tokens.slice(span), 0);
    match expression(&mut input, 0).filter(|_| input.is_done())? {
        Figured::Nothing => Some("?column?".into()),
        Figured::Weak(name) | Figured::Strong(name) => Some(name),
    }
}

/// Gives each item that has one of `replaced` in it the name that it has now, as an alias.
pub fn keep_output_names(tokens: Tokens, query: &Query, replaced: &[Span]) -> Vec<(Span, String)> {
    let alias = |item: &Item| match item {
        Item::Expr { expr, alias: None, expands: false } if replaced.iter().any(|&span| expr.span.contains(span)) => {
            Some((Span::at(expr.span.end), format!("AS {}", quote_name(&output_name(tokens, expr.span)?))))
        }
        _ => None,
    };
    query.items().into_iter().filter_map(alias).collect()
}

fn expression(input: &mut TokenCursor, depth: usize) -> Option<Figured> {
    let mut name = operand(input, depth)?;
    loop {
        if input.eat_kind(Kind::Cast) {
            name = cast(input, name)?;
        } else if input.eat_kind(Kind::Dot) {
            name = Figured::Strong(input.label()?);
        } else if input.has(Kind::OpenBracket) {
            input.at = input.tokens.close(input.at)? + 1;
        } else if input.eat("collate") {
            input.qualified_name()?;
        } else if input.has(Kind::Operator) {
            return operation(input);
        } else {
            return Some(name);
        }
    }
}

/// Skips the rest of an expression, from an operator on. An operator's result has no name, and of the looser operators
/// only `IS NORMALIZED` gives one.
fn operation(input: &mut TokenCursor) -> Option<Figured> {
    while !input.is_done() && !input.has(Kind::Close) && !input.is("as") {
        if input.is("normalized") || input.has(Kind::Comma) {
            return None;
        }
        input.at = match input.kind()? {
            Kind::Open | Kind::OpenBracket => input.tokens.close(input.at)? + 1,
            _ => input.at + 1,
        };
    }
    Some(Figured::Nothing)
}

fn cast(input: &mut TokenCursor, operand: Figured) -> Option<Figured> {
    let name = input.type_name()?.name.name;
    Some(if matches!(operand, Figured::Strong(_)) { operand } else { Figured::Weak(name) })
}

fn operand(input: &mut TokenCursor, depth: usize) -> Option<Figured> {
    if let Some((cast, _)) = input.typed_literal() {
        return Some(Figured::Weak(cast.name.name));
    }
    let (tokens, start, word) = (input.tokens, input.at, input.word());
    let kind = input.kind().filter(|_| depth < MAX_DEPTH)?;
    input.at += 1;
    match (kind, &*word) {
        (Kind::String, _) if tokens.token(start).starts_with(['n', 'N']) => Some(Figured::Weak("bpchar".into())),
        (Kind::String | Kind::BitString | Kind::Integer | Kind::Decimal | Kind::Parameter, _) | (_, "null") => {
            Some(Figured::Nothing)
        }
        (Kind::Open, _) => expression(input, depth + 1).filter(|_| input.eat_kind(Kind::Close)),
        (_, "cast") if input.eat_kind(Kind::Open) => {
            let operand = expression(input, depth + 1).filter(|_| input.eat("as"))?;
            cast(input, operand).filter(|_| input.eat_kind(Kind::Close))
        }
        (_, "array") => {
            input.at = tokens.close(input.at)? + 1;
            Some(Figured::Strong("array".into()))
        }
        (_, "trim") if input.has(Kind::Open) => {
            let name = match &*tokens.word(input.eat_parentheses()?.start) {
                "leading" => "ltrim",
                "trailing" => "rtrim",
                _ => "btrim",
            };
            Some(Figured::Strong(name.into()))
        }
        (_, "collation") if input.eat("for") => {
            input.eat_parentheses().map(|_| Figured::Strong("pg_collation_for".into()))
        }
        (_, "treat" | "operator" | "values") if input.has(Kind::Open) => None,
        (_, word) if keywords::is_reserved(word) && !keywords::is_clock(word) && !keywords::is_session_value(word) => {
            None
        }
        _ => {
            let (name, end) = tokens.qualified_name(start)?;
            input.at = end;
            if input.eat_parentheses().is_some() {
                for clause in [&["within", "group"][..], &["filter"], &["over"]] {
                    if input.eat_all(clause) && input.eat_parentheses().is_none() {
                        input.identifier()?;
                    }
                }
            }
            Some(Figured::Strong(name.name))
        }
    }
}
