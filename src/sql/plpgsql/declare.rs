//! Reads the `DECLARE` section of a block.

use super::ast::{PlDeclaration, PlType};
use super::reader::CodeReader;
use crate::sql::Kind;

pub(super) fn read_declarations(reader: &mut CodeReader) -> Option<Vec<(String, PlDeclaration)>> {
    let mut declarations = Vec::new();
    while !reader.input.eat("begin") {
        if !reader.input.eat("declare") {
            declarations.push((reader.input.label()?, read_declaration(reader)?));
            reader.expect_semicolon()?;
        }
    }
    Some(declarations)
}

fn read_declaration(reader: &mut CodeReader) -> Option<PlDeclaration> {
    if reader.input.eat_all(&["alias", "for"]) {
        return reader.variable().map(PlDeclaration::Alias);
    }
    if [&["cursor"][..], &["scroll", "cursor"], &["no", "scroll", "cursor"]]
        .iter()
        .any(|words| reader.input.eat_all(words))
    {
        let (tokens, list) = (reader.input.tokens, reader.input.eat_parentheses().unwrap_or_default());
        let parameter = |span| {
            let mut reader = CodeReader::new(tokens.slice(span));
            reader.input.label().zip(read_type(&mut reader))
        };
        let parameters = tokens.parts(list).map(parameter).collect::<Option<_>>()?;
        reader.input.eat_any(&["for", "is"]).then_some(())?;
        return Some(PlDeclaration::Cursor { parameters, query: reader.sql_until(&[])? });
    }
    reader.input.eat("constant");
    let (kind, is_not_null) = (read_type(reader)?, reader.input.eat_all(&["not", "null"]));
    let default = if reader.input.eat("default") || reader.eat_assignment() { reader.sql_until(&[]) } else { None };
    Some(PlDeclaration::Variable { kind, is_not_null, default })
}

fn read_type(reader: &mut CodeReader) -> Option<PlType> {
    let (tokens, start) = (reader.input.tokens, reader.input.at);
    let (path, name) = (reader.path()?, reader.input.since(start));
    if reader.input.eat_operator("%") {
        let is_row = reader.input.label()? == "rowtype";
        return Some(if is_row { PlType::Named(tokens.source(name).into()) } else { PlType::Like(path) });
    }
    if path == ["record"] && !reader.input.has(Kind::OpenBracket) {
        return Some(PlType::Record);
    }
    reader.input.at = start;
    reader.input.type_name()?;
    Some(PlType::Named(tokens.source(reader.input.since(start)).into()))
}
