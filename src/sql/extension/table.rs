//! pgweave's clauses in `CREATE TABLE` and `ALTER TABLE`.

use super::index::NewIndex;
use super::key::{KeyClause, SpreadClause, split_points, syntax_error};
use super::statement::Extension;
use crate::error::{Result, SqlError, SqlState};
use crate::sql::cursor::TokenCursor;
use crate::sql::tree::{Name, Span};
use crate::sql::{Kind, Tokens, quote_name};

/// The primary key and the indexes found so far in a table's definition.
struct TableDefinition<'a> {
    name: &'a Name,
    key: Option<KeyClause>,
    indexes: Vec<NewIndex>,
    /// Unique constraints are added afterwards, so that they can span partitions.
    defers_uniques: bool,
}

/// `input` is after `CREATE`.
pub(super) fn create(mut input: TokenCursor) -> Result<Option<Extension>> {
    let tokens = input.tokens;
    input.eat("unlogged");
    let is_table = input.eat("table");
    input.eat_all(&["if", "not", "exists"]);
    let Some(name) = input.qualified_name().filter(|_| is_table) else { return Ok(None) };
    if input.eat_all(&["partition", "of"]) {
        return partition(input);
    }
    let Some(list) = input.eat_parentheses() else { return Ok(None) };
    let read = |defers_uniques| -> Result<_> {
        let mut table = TableDefinition { name: &name, key: None, indexes: Vec::new(), defers_uniques };
        let elements = tokens.split(list).into_iter().map(|span| table.element(tokens.slice(span)));
        let elements = Vec::from_iter(elements.collect::<Result<Vec<_>>>()?.into_iter().flatten()).join(", ");
        let (mut input, mut tail, mut is_partitioned) = (input, Vec::new(), false);
        while !input.is_done() {
            let start = input.at;
            is_partitioned |= input.are(&["partition", "by"]);
            if input.are(&["split", "at"]) || input.are(&["split", "into"]) {
                let missing = || {
                    SqlError::new(SqlState::INVALID_TABLE_DEFINITION, "a table without a primary key cannot be split")
                };
                table
                    .key
                    .as_mut()
                    .ok_or_else(|| missing().hint("Add the key that it is to be placed by."))?
                    .eat_clause(&mut input)?;
            } else {
                input.at = tokens.after(start);
                tail.push(tokens.source(input.since(start)));
            }
        }
        let plain = format!("{}{elements}) {}", tokens.source(Span::new(0, list.start)), tail.join(" "));
        Ok((plain, with_placement(table.key), table.indexes, is_partitioned))
    };
    if (input.at..tokens.list.len()).any(|at| tokens.is(at, "as")) {
        return Ok(None);
    }
    let (plain, key, indexes, _) = match read(false)? {
        (_, Some(_), _, true) => read(true)?,
        other => other,
    };
    Ok((key.is_some() || !indexes.is_empty()).then_some(Extension::Table { name, plain, creates: true, key, indexes }))
}

/// `input` is after `PARTITION OF`.
fn partition(mut input: TokenCursor) -> Result<Option<Extension>> {
    let tokens = input.tokens;
    let Some(parent) = input.qualified_name() else { return Ok(None) };
    while !input.are(&["split", "at"]) && !input.are(&["split", "into"]) {
        if input.is_done() {
            return Ok(None);
        }
        input.at = tokens.after(input.at);
    }
    let (start, mut key) = (input.at, KeyClause::default());
    key.eat_clause(&mut input)?;
    let points = if let Some(SpreadClause::Range(points)) = key.spread { points } else { Vec::new() };
    Ok(Some(Extension::Partition { parent, plain: tokens.edited(&[(input.since(start), String::new())]), points }))
}

/// `input` is after `ALTER TABLE` or `ALTER INDEX`.
pub(super) fn alter(mut input: TokenCursor) -> Result<Option<Extension>> {
    let tokens = input.tokens;
    let Some(name) = input.relation_name() else { return Ok(None) };
    let found = if input.eat_all(&["split", "at"]) {
        Extension::Split { relation: name, is_index: tokens.is(1, "index"), points: split_points(&mut input)? }
    } else if input.eat_all(&["alter", "primary", "key"]) {
        let list = input.eat_all(&["using", "columns"]).then(|| input.eat_parentheses()).flatten();
        let mut key = KeyClause::read(tokens, list.ok_or_else(|| syntax_error(&input, "Write USING COLUMNS (a, b)."))?);
        while key.eat_clause(&mut input)? {}
        Extension::PrimaryKey { table: name, key: with_placement(Some(key.clone())).unwrap_or(key) }
    } else {
        let head = tokens.source(Span::new(0, input.at + 1));
        let Some(rest) = input.eat("add").then(|| input.rest()).flatten().filter(|&rest| tokens.split(rest).len() == 1)
        else {
            return Ok(None);
        };
        let element = tokens.slice(rest);
        let is_key =
            ["unique", "primary"].iter().any(|word| element.is(if element.is(0, "constraint") { 2 } else { 0 }, word));
        let mut table = TableDefinition { name: &name, key: None, indexes: Vec::new(), defers_uniques: true };
        let plain = if is_key { table.element(element)? } else { None };
        return Ok(match (with_placement(table.key), table.indexes.pop()) {
            (None, index) => index.map(Extension::Index),
            (key, _) => Some(Extension::Table {
                plain: format!("{head} {}", plain.unwrap_or_default()),
                name,
                creates: false,
                key,
                indexes: Vec::new(),
            }),
        });
    };
    if input.is_done() {
        Ok(Some(found))
    } else {
        Err(syntax_error(&input, "Give other changes a statement of their own."))
    }
}

/// The primary key, if it says how the table is placed. `ASC` or `DESC` on any column asks for placement by range.
fn with_placement(key: Option<KeyClause>) -> Option<KeyClause> {
    let mut key = key?;
    key.spread = Some(key.spread.clone().or_else(|| key.is_sorted().then(|| SpreadClause::Range(Vec::new())))?);
    Some(key)
}

impl TableDefinition<'_> {
    /// Returns the column or constraint as plain SQL, or `None` if it was added to `indexes`.
    fn element(&mut self, tokens: Tokens) -> Result<Option<String>> {
        let mut input = TokenCursor::new(tokens, 0);
        let name = input.eat("constraint").then(|| input.identifier()).flatten();
        let (is_primary, unique) = (input.eat_all(&["primary", "key"]), input.eat("unique"));
        if is_primary {
            let head = tokens.source(input.since(0));
            let Some(list) = input.eat_parentheses() else { return Ok(Some(tokens.source(tokens.all()).into())) };
            let key = self.key.insert(KeyClause::read(tokens, list));
            while key.eat_clause(&mut input)? {}
            let columns = Vec::from_iter(key.labels().iter().map(|name| quote_name(name))).join(", ");
            let is_plain = key.spread.is_none() && !key.is_sorted();
            let columns = if is_plain { tokens.source(list) } else { &columns };
            return Ok(Some(format!("{head} ({columns}) {}", input.rest().map_or("", |rest| tokens.source(rest)))));
        }
        // Postgres allows a column named `index`, whose type may have a list in parentheses.
        let is_inline =
            input.is("index") && (unique || input.next_has(Kind::Open) || is_hashed(tokens)) && input.eat("index");
        if is_inline || unique {
            let name = if is_inline { input.identifier() } else { name };
            let index = NewIndex::read(&mut input, self.name.clone(), name, unique)?;
            let Some(index) = index.filter(|index| is_inline || self.defers_uniques || index.key.spread.is_some())
            else {
                return Ok(Some(tokens.source(tokens.all()).into()));
            };
            self.indexes.push(index.written_as_constraint(!is_inline));
            return Ok(None);
        }
        self.column(tokens).map(Some)
    }

    fn column(&mut self, tokens: Tokens) -> Result<String> {
        let (mut input, mut kept) = (TokenCursor::new(tokens, 0), Vec::new());
        let mut done = 0;
        while !input.is_done() {
            let (start, mut key) = (input.at, KeyClause::read(tokens, Span::new(0, 1)));
            let is_primary = input.eat_all(&["primary", "key"]);
            if !is_primary && !input.eat("unique") {
                input.at = tokens.after(start);
                continue;
            }
            let end = input.at;
            while key.eat_clause(&mut input)? {}
            let is_bare =
                input.is_done() || ["not", "null", "default", "references", "check"].iter().any(|word| input.is(word));
            let is_taken = !is_primary
                && (key.spread.is_some() || self.defers_uniques && is_bare)
                && !tokens.is(start.wrapping_sub(2), "constraint");
            kept.push(
                tokens.source(Span::new(std::mem::replace(&mut done, input.at), if is_taken { start } else { end })),
            );
            match is_primary {
                true => self.key = Some(key),
                false => self.indexes.extend(is_taken.then(|| NewIndex::on_column(self.name.clone(), key))),
            }
        }
        kept.push(tokens.source(Span::new(done, tokens.list.len())));
        Ok(kept.join(" ").trim().into())
    }
}

/// Whether the element is `INDEX name (...) USING HASH`.
fn is_hashed(tokens: Tokens) -> bool {
    tokens.close(2).is_some_and(|close| tokens.are(close + 1, &["using", "hash"]))
}
