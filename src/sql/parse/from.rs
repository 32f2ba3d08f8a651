//! `FROM` lists. sqlparser is shown each relation and each condition as one name, and says how the joins nest.

use std::vec;

use sqlparser::{
    ast::{self, JoinConstraint, JoinOperator, TableFactor},
    keywords::Keyword,
};

use super::{MAX_DEPTH, Read, Reader, Unreadable, disagreement, engine::Shown, too_deep};
use crate::sql::{
    Kind,
    cursor::TokenCursor,
    keywords,
    tree::{Alias, Expr, FromItem, Join, JoinCondition, JoinKind, Relation, TableName},
};

impl Reader<'_> {
    /// The list after `keyword`, if that is next.
    pub(super) fn relations_after(&mut self, keyword: &str) -> Read<Vec<FromItem>> {
        Ok(self.after(&[keyword], |reader| reader.list(Self::joined))?.unwrap_or_default())
    }

    pub(super) fn joined(&mut self) -> Read<FromItem> {
        let mut shown = Shown::default();
        let (mut relations, mut conditions) = (vec![self.show_relation(&mut shown)?], Vec::new());
        // A join that awaits its condition encloses those that come first, as in `a JOIN b JOIN c ON x ON y`.
        let settled = self.depth;
        loop {
            let start = self.input.at;
            let condition = if let Some((kind, implied)) = self.join_keywords()? {
                shown.keywords(kind);
                self.depth += 1;
                if self.depth > MAX_DEPTH {
                    return Err(too_deep());
                }
                relations.push(self.show_relation(&mut shown)?);
                let Some(condition) = implied else { continue };
                condition
            } else if self.depth > settled {
                self.join_condition()?
            } else {
                break;
            };
            self.depth -= 1;
            shown.keywords(&[Keyword::ON]);
            shown.name(self.input.since(start));
            conditions.push(condition);
        }
        let mut parts = FromParts { relations: relations.into_iter(), conditions: conditions.into_iter() };
        let item = match parts.conditions.len() {
            0 => parts.relations.next().map(|first| FromItem { first, joins: Vec::new() }),
            _ => shown.parse(|parser| parser.parse_table_and_joins(), |tree| Ok(parts.item(tree)))?,
        };
        item.filter(|_| parts.relations.len() + parts.conditions.len() == 0).ok_or_else(disagreement)
    }

    /// Takes the words up to `JOIN`. Gives the words to show, and the condition if they imply it.
    fn join_keywords(&mut self) -> Read<Option<(&'static [Keyword], Option<JoinCondition>)>> {
        if self.input.eat_all(&["cross", "join"]) {
            return Ok(Some((&[Keyword::JOIN], Some(JoinCondition::On(Vec::new())))));
        }
        let natural = self.input.eat("natural");
        let kind: &[Keyword] = match &*self.input.word() {
            "left" => &[Keyword::LEFT, Keyword::JOIN],
            "right" => &[Keyword::RIGHT, Keyword::JOIN],
            "full" => &[Keyword::FULL, Keyword::JOIN],
            "inner" | "join" => &[Keyword::JOIN],
            _ => return self.require(!natural).map(|()| None),
        };
        if !self.input.eat("inner") && self.input.eat_any(&["left", "right", "full"]) {
            self.input.eat("outer");
        }
        self.expect(&["join"])?;
        Ok(Some((kind, natural.then_some(JoinCondition::Natural))))
    }

    fn join_condition(&mut self) -> Read<JoinCondition> {
        if self.input.eat("on") {
            return self.condition().map(JoinCondition::On);
        }
        self.expect(&["using"])?;
        let columns = self.parenthesised(|reader| reader.take(TokenCursor::identifiers))?;
        if self.input.is("as") {
            return Err(Unreadable("an alias after JOIN ... USING".into()));
        }
        Ok(JoinCondition::Using(columns))
    }

    fn show_relation(&mut self, shown: &mut Shown) -> Read<Relation> {
        let start = self.input.at;
        let relation = self.relation()?;
        shown.name(self.input.since(start));
        Ok(relation)
    }

    fn relation(&mut self) -> Read<Relation> {
        let lateral = self.input.eat("lateral");
        if self.encloses_query(self.input.at) {
            let query = Box::new(self.parenthesised(Self::query)?);
            Ok(Relation::Subquery { query, lateral, alias: self.alias()? })
        } else if self.at_function() {
            self.function()
        } else if lateral {
            Err(self.unexpected())
        } else if self.input.has(Kind::Open) {
            let item = Box::new(self.parenthesised(Self::joined)?);
            Ok(Relation::Nested { item, alias: self.alias()? })
        } else {
            self.table().map(Relation::Table)
        }
    }

    fn table(&mut self) -> Read<TableName> {
        let start = self.input.at;
        let name = self.relation_name()?;

        let alias = self.alias()?;
        let sample = self.input.is("tablesample").then(|| self.sample()).transpose()?;
        Ok(TableName { name, alias, sample, span: self.input.since(start) })
    }

    fn sample(&mut self) -> Read<Expr> {
        self.bag(|reader, draft| {
            reader.expect(&["tablesample"])?;
            reader.take(TokenCursor::qualified_name)?;
            reader.parenthesised(|reader| reader.show_elements(draft))?;
            reader.after(&["repeatable"], |reader| reader.parenthesised(|reader| reader.show_element(draft))).map(drop)
        })
    }

    fn alias(&mut self) -> Read<Option<Alias>> {
        if !self.input.eat("as") && !self.tokens().is_identifier(self.input.at) {
            return Ok(None);
        }
        Ok(Some(Alias { name: self.alias_name()?, columns: self.take(TokenCursor::column_list)? }))
    }

    pub(super) fn alias_name(&mut self) -> Read<String> {
        self.require(self.tokens().is_identifier(self.input.at))?;
        self.label()
    }

    fn at_function(&self) -> bool {
        let (tokens, word) = (self.tokens(), &*self.input.word());
        keywords::is_clock(word)
            || keywords::is_session_value(word)
            || self.input.are(&["rows", "from"])
            || (word != "only" && tokens.name_end(self.input.at).is_some_and(|end| tokens.has(end, Kind::Open)))
    }

    fn function(&mut self) -> Read<Relation> {
        let mut first = None;
        let call = if self.input.are(&["rows", "from"]) {
            self.bag(|reader, draft| {
                reader.input.at += 2;
                let element = |reader: &mut Self| {
                    first.get_or_insert(reader.show_element(draft)?);
                    reader.after(&["as"], Self::column_definitions).map(drop)
                };
                reader.parenthesised(|reader| reader.list(element)).map(drop)
            })?
        } else {
            self.lowered(Self::show_operand)?
        };
        let name = self.take(|input| input.tokens.output_name(first.unwrap_or(call.span)))?;
        self.input.eat_all(&["with", "ordinality"]);
        let alias = if self.input.next_has(Kind::Open) && self.input.eat("as") {
            Some(Alias { name: name.clone(), columns: self.column_definitions()? })
        } else if self.input.eat("as") || self.tokens().is_identifier(self.input.at) {
            let name = self.alias_name()?;
            let columns = if self.input.has(Kind::Open) { self.column_definitions()? } else { Vec::new() };
            Some(Alias { name, columns })
        } else {
            None
        };
        Ok(Relation::Function { call, name, alias })
    }

    /// The names in `(a, b)` or `(a int, b text)`.
    fn column_definitions(&mut self) -> Read<Vec<String>> {
        let column = |reader: &mut Self| {
            let name = reader.take(TokenCursor::identifier)?;
            if reader.tokens().is_label(reader.input.at) {
                reader.take(TokenCursor::type_name)?;
                reader.after(&["collate"], |reader| reader.take(TokenCursor::qualified_name))?;
            }
            Ok(name)
        };
        self.parenthesised(|reader| reader.list(column))
    }
}

/// What was shown and has not yet been met in the tree, in the order of the text.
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
                Some(Relation::Nested { item: Box::new(self.item(table_with_joins)?), alias: None })
            }
            _ => None,
        }
    }
}
