//! `CREATE INDEX`, and the indexes that a table's definition has inline.

use super::key::{KeyClause, SpreadClause};
use crate::error::Result;
use crate::sql::cursor::TokenCursor;
use crate::sql::quote_name;
use crate::sql::tokens::NAME_LENGTH;
use crate::sql::tree::{Name, Span};

#[derive(Clone, Debug, PartialEq)]
pub struct NewIndex {
    pub name: Option<String>,
    pub table: Name,
    pub unique: bool,
    /// The index was written as a `UNIQUE` constraint.
    pub is_constraint: bool,
    pub concurrently: bool,
    pub if_not_exists: bool,
    pub key: KeyClause,
    /// Postgres's own clauses before the key's list, and after it.
    head: String,
    tail: String,
}

/// `input` is after `CREATE`.
pub(super) fn create(mut input: TokenCursor) -> Result<Option<NewIndex>> {
    let (mut global, unique) = (input.eat("global"), input.eat("unique"));
    global |= input.eat("global");
    if !input.eat("index") {
        return Ok(None);
    }
    let (concurrently, if_not_exists) = (input.eat("concurrently"), input.eat_all(&["if", "not", "exists"]));
    let name = input.identifier();
    let is_whole = input.eat("on") && !input.is("only");
    let Some(table) = input.relation_name().filter(|_| is_whole) else { return Ok(None) };
    let method = input
        .eat("using")
        .then(|| input.label())
        .flatten()
        .filter(|method| !["btree", "lsm"].contains(&method.as_str()));
    let Some(mut index) = NewIndex::read(&mut input, table, name, unique)? else { return Ok(None) };
    if global && index.key.spread.is_none() {
        let is_sorted = index.key.elements.first().is_some_and(|first| first.descending.is_some());
        index.key.spread = Some(if is_sorted {
            SpreadClause::Range(Vec::new())
        } else {
            SpreadClause::Hash { columns: 1, buckets: None }
        });
    }
    if method.is_some() && index.key.spread.is_some() {
        return Err(crate::error::SqlError::refusal(
            "a global index is always a B-tree",
            "Leave out the access method.",
        ));
    }
    let head = method.map_or(String::new(), |method| format!("USING {}", quote_name(&method)));
    Ok(Some(NewIndex { concurrently, if_not_exists, head, ..index }))
}

impl NewIndex {
    /// Reads from the key's list to the end of the input.
    pub(super) fn read(
        input: &mut TokenCursor,
        table: Name,
        name: Option<String>,
        unique: bool,
    ) -> Result<Option<Self>> {
        let (tokens, start) = (input.tokens, input.at);
        if !input.eat_all(&["nulls", "not", "distinct"]) {
            input.eat_all(&["nulls", "distinct"]);
        }
        let head = tokens.source(input.since(start)).into();
        let Some(list) = input.eat_parentheses() else { return Ok(None) };
        let (mut key, mut tail) = (KeyClause::read(tokens, list), Vec::new());
        while !input.is_done() && !input.is("where") {
            if input.eat("storing") {
                tail.push("INCLUDE");
            } else if !key.eat_clause(input)? {
                let start = input.at;
                input.at = tokens.after(start);
                tail.push(tokens.source(input.since(start)));
            }
        }
        // YugabyteDB also allows the split clause after the predicate.
        let end = (input.at..tokens.list.len())
            .find(|&at| tokens.are(at, &["split", "at", "values"]) || tokens.are(at, &["split", "into"]));
        tail.push(tokens.source(Span::new(input.at, end.unwrap_or(tokens.list.len()))));
        if let Some(end) = end {
            input.at = end;
            key.eat_clause(input)?;
            tail.extend(input.rest().map(|rest| tokens.source(rest)));
        }
        let tail = tail.join(" ").trim().into();
        Ok(Some(Self {
            name,
            table,
            unique,
            is_constraint: false,
            concurrently: false,
            if_not_exists: false,
            key,
            head,
            tail,
        }))
    }

    pub(super) fn written_as_constraint(self, is_constraint: bool) -> Self {
        Self { is_constraint, ..self }
    }

    pub(super) fn on_column(table: Name, key: KeyClause) -> Self {
        let (head, tail) = Default::default();
        Self {
            name: None,
            table,
            unique: true,
            is_constraint: true,
            concurrently: false,
            if_not_exists: false,
            key,
            head,
            tail,
        }
    }

    /// The name that Postgres would choose.
    pub fn chosen_name(&self, is_taken: impl Fn(&str) -> bool) -> String {
        let suffix = if self.is_constraint { "key" } else { "idx" };
        self.name.clone().unwrap_or_else(|| index_name(&self.table.name, &self.key.labels(), suffix, is_taken))
    }

    /// The SQL for the local index on each shard. Without `enforced`, it allows duplicates, and only the global index
    /// is unique.
    pub fn sql(&self, name: &str, enforced: bool) -> String {
        let Self { table, head, tail, .. } = self;
        let (name, keys) =
            (quote_name(name), Vec::from_iter(self.key.elements.iter().map(|each| each.sql.as_str())).join(", "));
        let unique = if self.unique && enforced { "UNIQUE " } else { "" };
        match self.is_constraint {
            true if enforced => format!("ALTER TABLE {table} ADD CONSTRAINT {name} UNIQUE {head} ({keys}) {tail}"),
            true => format!("CREATE INDEX {name} ON {table} ({keys}) {tail} {head}"),
            false => {
                let concurrently = if self.concurrently { "CONCURRENTLY " } else { "" };
                format!("CREATE {unique}INDEX {concurrently}{name} ON {table} {head} ({keys}) {tail}")
            }
        }
    }
}

pub fn index_name(table: &str, columns: &[String], suffix: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let name = |number: u32| {
        let suffix = if number == 0 { suffix.into() } else { format!("{suffix}{number}") };
        let (mut table, mut columns) = (table.to_owned(), columns.join("_"));
        while table.len() + columns.len() + suffix.len() + 2 > NAME_LENGTH {
            if table.len() > columns.len() {
                table.pop()
            } else {
                columns.pop()
            };
        }
        format!("{table}_{columns}_{suffix}")
    };
    (0..).map(name).find(|name| !is_taken(name)).unwrap_or_default()
}
