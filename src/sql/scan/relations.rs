//! Finds the names that stand where a relation would, from the keywords around them. A name in doubt is reported.

use crate::sql::{Kind, Tokens, cursor::TokenCursor};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sql) enum Access {
    Read,
    Write,
}

/// The token at which each relation's name starts.
pub(in crate::sql) fn relations(tokens: Tokens) -> Vec<(usize, Access)> {
    let mut finder =
        RelationFinder { tokens, level: Level::default(), outer: Vec::new(), expected: None, found: Vec::new() };
    for (index, token) in tokens.list.iter().enumerate() {
        let expected = finder.expected.take();
        match token.kind {
            Kind::Open | Kind::OpenBracket => finder.open(index, expected),
            Kind::Close | Kind::CloseBracket => finder.level = finder.outer.pop().unwrap_or_default(),
            Kind::Semicolon => finder.level = Level::default(),
            Kind::Comma => finder.expected = finder.level.list,
            Kind::Word | Kind::QuotedName => finder.word(index, expected),
            _ => {}
        }
    }
    finder.found
}

/// Where in the grammar the next name would stand.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    /// In a `FROM` list, where it may be a function, and where parentheses may hold a join.
    From,
    Named(Access),
}

/// The state between one pair of brackets.
#[derive(Clone, Copy, Default)]
struct Level {
    /// Where a name after a comma would stand.
    list: Option<Place>,
    /// `FROM` separates arguments, as in `extract(year FROM d)`.
    is_arguments: bool,
    /// A `DELETE` or `MERGE` has yet to reach its `USING`.
    awaits_using: bool,
}

struct RelationFinder<'a> {
    tokens: Tokens<'a>,
    level: Level,
    outer: Vec<Level>,
    expected: Option<Place>,
    found: Vec<(usize, Access)>,
}

impl RelationFinder<'_> {
    fn open(&mut self, index: usize, expected: Option<Place>) {
        let before = &*self.tokens.word(index.wrapping_sub(1));
        self.expected = expected.filter(|&place| place == Place::From || before == "only");
        self.outer.push(self.level);
        let is_arguments = matches!(before, "extract" | "substring" | "trim" | "overlay");
        self.level = Level { list: self.expected, is_arguments, awaits_using: false };
    }

    fn word(&mut self, index: usize, expected: Option<Place>) {
        let tokens = self.tokens;
        if tokens.has(index.wrapping_sub(1), Kind::Dot) {
            return;
        }
        if let Some(place) = expected {
            if matches!(&*tokens.word(index), "only" | "lateral" | "table") {
                self.expected = expected;
                return;
            }
            if tokens.starts_query(index) && place == Place::From {
                self.level.list = None;
            } else if tokens.is_identifier(index) {
                return self.name(index, place);
            }
        }
        self.keyword(index);
    }

    fn name(&mut self, index: usize, place: Place) {
        let tokens = self.tokens;
        let is_function = || {
            tokens.name_end(index).is_some_and(|end| tokens.has(end, Kind::Open))
                || tokens.are(index, &["rows", "from"])
        };
        match place {
            Place::From if is_function() => {}
            Place::From => self.found.push((index, Access::Read)),
            Place::Named(access) => self.found.push((index, access)),
        }
    }

    fn keyword(&mut self, index: usize) {
        let tokens = self.tokens;
        let (word, before) = (tokens.word(index), tokens.word(index.wrapping_sub(1)));
        // The word before is a mere label if a dot or `AS` precedes it, except that a statement may follow `AS`.
        let is_field = tokens.has(index.wrapping_sub(2), Kind::Dot);
        let before = if is_field { "" } else { &*before };
        match &*word {
            "select" => self.level = Level::default(),
            "table" | "join" | "using" | "only"
                if tokens.has(index + 1, Kind::Comma) || tokens.is(index + 1, "from") => {}
            "table" => self.table(index, before),
            "update" => self.update(index),
            "from" | "join" | "using" | "only" if before == "as" && !tokens.is(index.wrapping_sub(2), "as") => {}
            "from" if self.level.is_arguments => {}
            "from" if before == "distinct" && matches!(&*tokens.word(index.wrapping_sub(2)), "is" | "not") => {}
            "from" if before == "delete" && !starts_item(tokens, index - 1) => self.delete(index),
            "from" | "join" => self.start_list(Place::From),
            "using" if std::mem::take(&mut self.level.awaits_using) => self.start_list(Place::From),
            "into" if matches!(before, "insert" | "merge") => self.target(before == "merge"),
            "only" if before == "on" => self.expected = Some(Place::Named(Access::Read)),
            "truncate" if starts_statement(tokens, index) => self.start_list(Place::Named(Access::Write)),
            "lock" if starts_statement(tokens, index) => self.start_list(Place::Named(Access::Read)),
            "copy" if starts_statement(tokens, index) => self.copy(index),
            "view" if before == "materialized" && tokens.is(index.wrapping_sub(2), "refresh") => {
                self.name_at(index + 1 + usize::from(tokens.is(index + 1, "concurrently")), Access::Write);
            }
            "where" | "having" | "window" | "limit" | "offset" | "fetch" | "union" | "intersect" | "except"
            | "into" | "do"
                if before != "as" =>
            {
                self.level.list = None;
            }
            "returning" => self.level.list = None,
            "group" | "order" if tokens.is(index + 1, "by") => self.level.list = None,
            "for" if before != "collation" => self.level.list = None,
            // PL/pgSQL's `LOOP` is followed by a statement, unlike an alias or a column of that name.
            "loop" if tokens.is_identifier(index + 1) && !continues_expression(&tokens.word(index + 1)) => {
                self.level.list = None;
            }
            _ => {}
        }
    }

    /// The target of `DELETE FROM` counts as read too, since `SELECT a delete FROM t` is a query.
    fn delete(&mut self, from: usize) {
        let only = usize::from(self.tokens.is(from + 1, "only"));
        let parenthesis = only * usize::from(self.tokens.has(from + 2, Kind::Open));
        self.name_at(from + 1 + only + parenthesis, Access::Write);
        self.level.awaits_using = true;
        self.start_list(Place::From);
    }

    fn start_list(&mut self, place: Place) {
        self.level.list = Some(place);
        self.expected = Some(place);
    }

    fn target(&mut self, awaits_using: bool) {
        self.level = Level { awaits_using, ..Level::default() };
        self.expected = Some(Place::Named(Access::Write));
    }

    fn name_at(&mut self, index: usize, access: Access) {
        if self.tokens.is_identifier(index) {
            self.found.push((index, access));
        }
    }

    fn table(&mut self, index: usize, before: &str) {
        // DDL runs on every shard, so the table that it alters or drops does not count as read.
        if matches!(before, "alter" | "drop") && starts_statement(self.tokens, index - 1) {
            return;
        }
        let mut input = TokenCursor::new(self.tokens, index + 1);
        let place = Place::Named(Access::Read);
        if matches!(before, "drop" | "on") {
            self.level.list = Some(place);
        }
        if input.eat_all(&["if", "exists"]) || input.eat_all(&["if", "not", "exists"]) {
            input.eat("only");
            self.name_at(input.at, Access::Read);
        } else {
            self.expected = Some(place);
        }
    }

    /// `UPDATE` has many other uses. Only the `SET` after the table's name shows that it starts a statement.
    fn update(&mut self, index: usize) {
        let mut input = TokenCursor::new(self.tokens, index + 1);
        let assigns = |input: &TokenCursor| input.is("set") && !input.tokens.is_operator(input.at + 1, "=");
        if input.is("set") && !self.tokens.is(index.wrapping_sub(1), "as") {
            self.level.list = None;
        }
        if input.relation_name().is_none() {
            return;
        }
        if !assigns(&input) {
            input.eat("as");
            input.identifier();
        }
        if assigns(&input) {
            self.target(false);
        }
    }

    fn copy(&mut self, index: usize) {
        let mut input = TokenCursor::new(self.tokens, index + 1);
        input.eat("binary");
        let name = input.at;
        if input.qualified_name().is_some() {
            let reads = input.column_list().is_some() && input.is("to");
            self.name_at(name, if reads { Access::Read } else { Access::Write });
        }
    }
}

/// Whether a word here is the start of a select item, and so not of a statement.
fn starts_item(tokens: Tokens, index: usize) -> bool {
    let before = index.wrapping_sub(1);
    tokens.has(before, Kind::Comma) || tokens.is(before, "select")
}

fn continues_expression(word: &str) -> bool {
    matches!(word, "between" | "at" | "escape" | "operator")
}

/// Whether a statement of SQL or of PL/pgSQL could start here.
pub(super) fn starts_statement(tokens: Tokens, index: usize) -> bool {
    let Some(before) = index.checked_sub(1) else { return true };
    tokens.has(before, Kind::Semicolon)
        || matches!(&*tokens.word(before), "begin" | "atomic" | "then" | "else" | "loop")
        || (tokens.is(index, "notify") && matches!(&*tokens.word(before), "do" | "also" | "instead"))
        || (tokens.is(index, "notify") && tokens.has(before, Kind::Open))
}
