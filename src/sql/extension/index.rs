//! `CREATE INDEX`, and the indexes that a table's definition has inline.

use super::key::{KeyClause, SpreadClause, syntax_error};
use crate::error::{Result, SqlError};
use crate::sql::cursor::TokenCursor;
use crate::sql::tokens::NAME_LENGTH;
use crate::sql::tree::{Name, Span};
use crate::sql::{Kind, quote_name};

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
    /// It says `LOCAL`, or is not a B-tree.
    pub stays_local: bool,
    /// `key.spread` follows from the table's placement, and was not written.
    pub is_implied: bool,
    /// Postgres could not parse the `CREATE INDEX`, even if it has no `key.spread`.
    pub has_own_syntax: bool,
    /// The names of the `INCLUDE` columns.
    included: Vec<String>,
    /// Postgres's own clauses before the key's list, and after it.
    head: String,
    tail: String,
}

/// `input` is after `CREATE`.
pub(super) fn create(mut input: TokenCursor) -> Result<Option<NewIndex>> {
    let (mut global, mut local, unique) = (input.eat("global"), input.eat("local"), input.eat("unique"));
    global |= input.eat("global");
    local |= input.eat("local");
    let start = input;
    if !input.eat("index") {
        return Ok(None);
    }
    // Before `ON`, the word is the index's name.
    let blocks = !input.are(&["nonconcurrently", "on"]) && input.eat("nonconcurrently");
    let (concurrently, if_not_exists) = (input.eat("concurrently"), input.eat_all(&["if", "not", "exists"]));
    let name = input.identifier();
    let is_whole = input.eat("on") && !input.is("only");
    let Some(table) = input.relation_name().filter(|_| is_whole) else { return Ok(None) };
    let method = input.eat("using").then(|| input.label()).flatten();
    let is_lsm = method.as_deref() == Some("lsm");
    let method = method.filter(|method| !is_lsm && method != "btree");
    let Some(mut index) = NewIndex::read(&mut input, table, name, unique)? else { return Ok(None) };
    if global {
        index.make_global();
    }
    if local && index.key.spread.is_some() {
        return Err(syntax_error(&start, "A local index has neither a hash nor split points."));
    } else if method.is_some() && index.key.spread.is_some() {
        return Err(SqlError::refusal("a global index is always a B-tree", "Leave out the access method."));
    }
    let (stays_local, has_own_syntax) = (local || method.is_some(), index.has_own_syntax || local || blocks || is_lsm);
    let head = method.map_or(String::new(), |method| format!("USING {}", quote_name(&method)));
    Ok(Some(NewIndex { concurrently, if_not_exists, stays_local, has_own_syntax, head, ..index }))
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
        let (mut included, mut has_own_syntax) = (Vec::new(), false);
        while !input.is_done() && !input.is("where") {
            if (input.is("storing") || input.is("include")) && input.next_has(Kind::Open) {
                has_own_syntax |= input.is("storing");
                input.at += 1;
                included = TokenCursor::new(tokens, input.at).column_list().unwrap_or_default();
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
            unique,
            is_constraint: false,
            has_own_syntax,
            included,
            head,
            tail,
            ..Self::on_column(table, key)
        }))
    }

    /// Hashes the first column, or with `ASC` or `DESC` there, places by range. A spread that was written stays.
    pub fn make_global(&mut self) {
        let is_sorted = self.key.elements.first().is_some_and(|first| first.descending.is_some());
        let hashed = SpreadClause::Hash { columns: 1, buckets: None };
        self.key.spread.get_or_insert(if is_sorted { SpreadClause::Range(Vec::new()) } else { hashed });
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
            stays_local: false,
            is_implied: false,
            has_own_syntax: false,
            included: Vec::new(),
            head,
            tail,
        }
    }

    /// The name that Postgres would choose.
    pub fn chosen_name(&self, is_taken: impl Fn(&str) -> bool) -> String {
        let suffix = if self.is_constraint { "key" } else { "idx" };
        let mut labels = Vec::new();
        for label in self.key.labels().iter().chain(&self.included) {
            let numbered = (1..).map(|number| format!("{label}{number}"));
            labels.extend([label.clone()].into_iter().chain(numbered).find(|each| !labels.contains(each)));
        }
        self.name.clone().unwrap_or_else(|| index_name(&self.table.name, &labels, suffix, is_taken))
    }

    /// The `CREATE INDEX` in Postgres's own syntax.
    pub fn plain_sql(&self) -> String {
        let name = self.name.as_deref().map_or(String::new(), quote_name);
        self.sql_named(&if self.if_not_exists { format!("IF NOT EXISTS {name}") } else { name }, true)
    }

    /// The SQL for the local index on each shard. Without `enforced`, it allows duplicates, and only the global index
    /// is unique.
    pub fn sql(&self, name: &str, enforced: bool) -> String {
        self.sql_named(&quote_name(name), enforced)
    }

    fn sql_named(&self, name: &str, enforced: bool) -> String {
        let Self { table, head, tail, .. } = self;
        let keys = Vec::from_iter(self.key.elements.iter().map(|each| each.sql.as_str())).join(", ");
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
