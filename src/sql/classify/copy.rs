//! The grammar of `COPY`, in its modern and its older spellings. Option names and values are validated later.

use super::option::option_value;
use crate::sql::{
    Kind,
    command::{Copy, CopyOption, CopySubject, CopyValue},
    cursor::TokenCursor,
};

pub(super) fn copy(input: &mut TokenCursor) -> Option<Copy> {
    let mut options = Vec::new();
    let subject = if input.has(Kind::Open) {
        CopySubject::Query(input.eat_parentheses().filter(|query| query.len() > 0)?)
    } else {
        options.extend(input.eat("binary").then(|| format("binary")));
        CopySubject::Table { name: input.qualified_name()?, columns: input.column_list()? }
    };
    let is_table = matches!(subject, CopySubject::Table { .. });
    let from = is_table && input.eat("from");
    (from || input.eat("to")).then_some(())?;
    let client = input.eat_any(&["stdin", "stdout"]);
    if !client {
        input.eat("program");
        input.eat_kind(Kind::String).then_some(())?;
    }
    if is_table && (input.eat_all(&["using", "delimiters"]) || input.eat("delimiters")) {
        options.push(option("delimiter", CopyValue::Text(input.string()?)));
    }
    input.eat("with");
    if input.eat_kind(Kind::Open) {
        options.extend(list(input, modern_option)?);
    } else {
        while !input.is_done() && !input.is("where") {
            options.push(old_option(input)?);
        }
    }
    let filter = if from && input.eat("where") { Some(input.rest()?) } else { None };
    Some(Copy { subject, from, client, options, filter })
}

/// Consumes a comma-separated list and its closing parenthesis.
fn list<T>(input: &mut TokenCursor, element: impl Fn(&mut TokenCursor) -> Option<T>) -> Option<Vec<T>> {
    let mut elements = vec![element(input)?];
    while input.eat_kind(Kind::Comma) {
        elements.push(element(input)?);
    }
    input.eat_kind(Kind::Close).then_some(elements)
}

fn modern_option(input: &mut TokenCursor) -> Option<CopyOption> {
    // No option's name has capitals, so a quoted name with capitals is invalid.
    let name = input.label().filter(|name| !name.bytes().any(|byte| byte.is_ascii_uppercase()))?;
    let value = match input.kind()? {
        Kind::Comma | Kind::Close => CopyValue::None,
        _ if input.eat_operator("*") => CopyValue::Star,
        _ if input.eat_kind(Kind::Open) => {
            CopyValue::Columns(list(input, |input| input.label().or_else(|| input.string()))?)
        }
        _ => CopyValue::Text(option_value(input)?),
    };
    Some(CopyOption { name, value })
}

fn old_option(input: &mut TokenCursor) -> Option<CopyOption> {
    let word = input.word();
    input.at += 1;
    Some(match &*word {
        "binary" | "csv" => format(&word),
        "freeze" | "header" => option(&word, CopyValue::None),
        "delimiter" | "null" | "quote" | "escape" => {
            input.eat("as");
            option(&word, CopyValue::Text(input.string()?))
        }
        "encoding" => option(&word, CopyValue::Text(input.string()?)),
        "force" => {
            let forms: [(&[&str], _); 3] =
                [(&["quote"], "force_quote"), (&["not", "null"], "force_not_null"), (&["null"], "force_null")];
            let (_, name) = forms.iter().find(|(words, _)| input.eat_all(words))?;
            option(
                name,
                if input.eat_operator("*") { CopyValue::Star } else { CopyValue::Columns(input.identifiers()?) },
            )
        }
        _ => return None,
    })
}

fn option(name: &str, value: CopyValue) -> CopyOption {
    CopyOption { name: name.into(), value }
}

fn format(name: &str) -> CopyOption {
    option("format", CopyValue::Text(name.into()))
}
