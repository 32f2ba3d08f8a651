//! `FROM` lists. sqlparser sees each relation and each condition as one name, and decides how the joins nest.

use std::vec;

use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};
use sqlparser::keywords::Keyword;

use super::bridge::SqlparserInput;
use super::operand::read_primary;
use super::reader::{MAX_DEPTH, Read, Reader, disagreement, too_deep};
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::{Alias, FromItem, Join, JoinCondition, JoinKind, Relation, TableName, TableSample};
use crate::sql::{Kind, keywords, output_name};

/// The list after `keyword`, if that is next.
pub(super) fn read_from_list(reader: &mut Reader, keyword: &str) -> Read<Vec<FromItem>> {
    Ok(reader.after(&[keyword], |reader| reader.list(read_from_item))?.unwrap_or_default())
}

pub(super) fn read_from_item(reader: &mut Reader) -> Read<FromItem> {
    let mut outline = SqlparserInput::default();
    outline.name();
    let (mut relations, mut conditions) = (vec![read_relation(reader)?], Vec::new());
    // A join that still lacks its condition encloses the joins that follow, as in `a JOIN b JOIN c ON x ON y`.
    let outer_depth = reader.depth;
    loop {
        let condition = if let Some((kind, implied)) = read_join_keywords(reader)? {
            outline.keywords(kind);
            outline.name();
            reader.depth += 1;
            if reader.depth > MAX_DEPTH {
                return Err(too_deep());
            }
            relations.push(read_relation(reader)?);
            let Some(condition) = implied else { continue };
            condition
        } else if reader.depth > outer_depth {
            read_join_condition(reader)?
        } else {
            break;
        };
        reader.depth -= 1;
        outline.keywords(&[Keyword::ON]);
        outline.name();
        conditions.push(condition);
    }
    let mut parts = FromParts { relations: relations.into_iter(), conditions: conditions.into_iter() };
    let item = match parts.conditions.len() {
        0 => parts.relations.next().map(|first| FromItem { first, joins: Vec::new() }),
        _ => outline.parse(|parser| parser.parse_table_and_joins(), |tree| Ok(parts.item(tree)))?,
    };
    item.filter(|_| parts.relations.len() + parts.conditions.len() == 0).ok_or_else(disagreement)
}

/// Takes the words up to `JOIN`. Returns the keywords for sqlparser, and the condition of a cross or natural join.
fn read_join_keywords(reader: &mut Reader) -> Read<Option<(&'static [Keyword], Option<JoinCondition>)>> {
    if reader.input.eat_all(&["cross", "join"]) {
        return Ok(Some((&[Keyword::JOIN], Some(JoinCondition::Cross))));
    }
    let natural = reader.input.eat("natural");
    let kind: &[Keyword] = match &*reader.input.word() {
        "left" => &[Keyword::LEFT, Keyword::JOIN],
        "right" => &[Keyword::RIGHT, Keyword::JOIN],
        "full" => &[Keyword::FULL, Keyword::JOIN],
        "inner" | "join" => &[Keyword::JOIN],
        _ => return reader.require(!natural).map(|()| None),
    };
    if !reader.input.eat("inner") && reader.input.eat_any(&["left", "right", "full"]) {
        reader.input.eat("outer");
    }
    reader.expect(&["join"])?;
    Ok(Some((kind, natural.then_some(JoinCondition::Natural))))
}

fn read_join_condition(reader: &mut Reader) -> Read<JoinCondition> {
    if reader.input.eat("on") {
        return reader.expression().map(JoinCondition::On);
    }
    reader.expect(&["using"])?;
    let columns = reader.parenthesised(|reader| reader.take(TokenCursor::identifiers))?;
    Ok(JoinCondition::Using(columns, reader.after(&["as"], read_alias_name)?))
}

fn read_relation(reader: &mut Reader) -> Read<Relation> {
    let start = reader.input.at;
    let lateral = reader.input.eat("lateral");
    if reader.encloses_query(reader.input.at) {
        let query = Box::new(reader.parenthesised(Reader::query)?);
        Ok(Relation::Subquery { query, lateral, alias: read_alias(reader)?, span: reader.input.since(start) })
    } else if at_function(reader) {
        read_function(reader, start)
    } else if lateral {
        Err(reader.unexpected())
    } else if reader.input.has(Kind::Open) {
        let item = Box::new(reader.parenthesised(read_from_item)?);
        Ok(Relation::Nested { item, alias: read_alias(reader)?, open: Some(start) })
    } else {
        read_table(reader).map(Relation::Table)
    }
}

fn read_table(reader: &mut Reader) -> Read<TableName> {
    let start = reader.input.at;
    let (only, name) = (reader.input.is("only"), reader.relation_name()?);
    let alias = read_alias(reader)?;
    let sample = reader.after(&["tablesample"], read_sample)?;
    Ok(TableName { name, alias, only, sample, span: reader.input.since(start) })
}

fn read_sample(reader: &mut Reader) -> Read<TableSample> {
    let method = reader.take(TokenCursor::qualified_name)?.name;
    let arguments = reader.other(|reader, operands| {
        reader.parenthesised(|reader| reader.elements(operands))?;
        reader.after(&["repeatable"], |reader| reader.parenthesised(|reader| reader.element(operands))).map(drop)
    })?;
    Ok(TableSample { method, arguments })
}

fn read_alias(reader: &mut Reader) -> Read<Option<Alias>> {
    if !reader.input.eat("as") && !reader.tokens().is_identifier(reader.input.at) {
        return Ok(None);
    }
    Ok(Some(Alias { name: read_alias_name(reader)?, columns: reader.take(TokenCursor::column_list)? }))
}

pub(super) fn read_alias_name(reader: &mut Reader) -> Read<String> {
    reader.require(reader.tokens().is_identifier(reader.input.at))?;
    reader.label()
}

fn at_function(reader: &Reader) -> bool {
    let (tokens, word) = (reader.tokens(), &*reader.input.word());
    keywords::is_clock(word)
        || keywords::is_session_value(word)
        || reader.input.are(&["rows", "from"])
        || reader.input.are(&["collation", "for"])
        || (word != "only" && tokens.name_end(reader.input.at).is_some_and(|end| tokens.has(end, Kind::Open)))
}

fn read_function(reader: &mut Reader, start: usize) -> Read<Relation> {
    let mut first = None;
    let call = if reader.input.are(&["rows", "from"]) {
        reader.other(|reader, operands| {
            reader.input.at += 2;
            let element = |reader: &mut Reader| {
                first.get_or_insert(reader.element(operands)?);
                reader.after(&["as"], read_column_definitions).map(drop)
            };
            reader.parenthesised(|reader| reader.list(element)).map(drop)
        })?
    } else {
        read_primary(reader)?
    };
    let name = reader.take(|input| output_name(input.tokens, first.unwrap_or(call.span)))?;
    reader.input.eat_all(&["with", "ordinality"]);
    let alias = if reader.input.next_has(Kind::Open) && reader.input.eat("as") {
        Some(Alias { name: name.clone(), columns: read_column_definitions(reader)? })
    } else if reader.input.eat("as") || reader.tokens().is_identifier(reader.input.at) {
        let name = read_alias_name(reader)?;
        let columns = if reader.input.has(Kind::Open) { read_column_definitions(reader)? } else { Vec::new() };
        Some(Alias { name, columns })
    } else {
        None
    };
    Ok(Relation::Function { call, name, alias, span: reader.input.since(start) })
}

/// The names in `(a, b)` or `(a int, b text)`.
fn read_column_definitions(reader: &mut Reader) -> Read<Vec<String>> {
    let column = |reader: &mut Reader| {
        let name = reader.take(TokenCursor::identifier)?;
        if reader.tokens().is_label(reader.input.at) {
            reader.take(TokenCursor::type_name)?;
            reader.after(&["collate"], |reader| reader.take(TokenCursor::qualified_name))?;
        }
        Ok(name)
    };
    reader.parenthesised(|reader| reader.list(column))
}

/// The relations and conditions that have not yet been matched with sqlparser's tree, in the order of the text.
struct FromParts {
    relations: vec::IntoIter<Relation>,
    conditions: vec::IntoIter<JoinCondition>,
}

impl FromParts {
    fn item(&mut self, tree: &ast::TableWithJoins) -> Option<FromItem> {
        let first = self.relation(&tree.relation)?;
        Some(FromItem { first, joins: tree.joins.iter().map(|join| self.join(join)).collect::<Option<_>>()? })
    }

    fn join(&mut self, join: &ast::Join) -> Option<Join> {
        let kind = match join.join_operator {
            JoinOperator::Join(JoinConstraint::On(_)) => JoinKind::Inner,
            JoinOperator::Left(JoinConstraint::On(_)) => JoinKind::Left,
            JoinOperator::Right(JoinConstraint::On(_)) => JoinKind::Right,
            JoinOperator::FullOuter(JoinConstraint::On(_)) => JoinKind::Full,
            _ => return None,
        };
        Some(Join { kind, relation: self.relation(&join.relation)?, condition: self.conditions.next()? })
    }

    fn relation(&mut self, factor: &TableFactor) -> Option<Relation> {
        match factor {
            TableFactor::Table { alias: None, .. } => self.relations.next(),
            TableFactor::NestedJoin { table_with_joins, alias: None } => {
                Some(Relation::Nested { item: Box::new(self.item(table_with_joins)?), alias: None, open: None })
            }
            _ => None,
        }
    }
}
